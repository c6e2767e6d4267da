"""Estimators, with simulated inputs, that cover every part of a stored model.

Only released names are used, so that an earlier commit can write its files for them:

    python -m tests.support.stored_estimators <output_directory>

Run it in a checkout of that commit, to which tests/support was copied.

The inputs must not change, because the files in tests/saved were fitted on them.
"""

import gzip
import os
import pickle
import sys
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from nilearn.maskers import NiftiMasker
from nilearn.surface import InMemoryMesh, SurfaceImage
from scipy.spatial import ConvexHull
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nested_decoder as nd

MATRIX_CASES = (
    *("table", "group_zscore", "confounds", "svr", "forest", "pipeline"),
    *("volumes", "filtered", "surface", "regressor"),
)
IMAGE_CASES = (
    *("frequency", "logistic_size_intensity", "logistic_features", "mlp"),
    *("factory", "embedding", "finetuned", "lenet", "measurements"),
)
BACKBONE = "test_efficientnet"
FOLDS = {"outer_cv": 3, "inner_cv": 3}
GROUPS = np.repeat(np.arange(6), 12)
CODES = np.tile(np.repeat(np.arange(3), 4), 6)
LABELS = np.array(["cat", "face", "house"])[CODES]
BINARY_LABELS = np.where(CODES == 1, "face", "other")
AFFINE = np.diag([3.0, 3, 3, 1])


class Case(NamedTuple):
    estimator: Any
    fit_arguments: dict
    predict_arguments: dict

    def fit(self):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Some networks reached max_epochs")
            return self.estimator.fit(**self.fit_arguments)

    def compute_outputs(self, estimator):
        """Return the decision values or, in regression, the predictions."""
        method = getattr(estimator, "decision_function", estimator.predict)
        return method(**self.predict_arguments)


def make_features(seed, column_count=80):
    effects = np.random.default_rng(0).normal(size=(3, column_count))
    noise = np.random.default_rng(seed).normal(size=(len(CODES), column_count))
    return 50 + noise + 0.5 * effects[CODES]


def make_table(seed):
    columns = [f"Intensity_{name}" for name in "abcdefgh"]
    return pd.DataFrame(make_features(seed, 8), columns=columns)


def make_volumes(seed):
    return Nifti1Image(make_features(seed, 120).T.reshape(6, 5, 4, -1), AFFINE)


def make_surface(seed):
    points = np.random.default_rng(0).normal(size=(40, 3))
    points *= 10 / np.linalg.norm(points, axis=1, keepdims=True)
    mesh = InMemoryMesh(points, ConvexHull(points).simplices)
    left, right = np.split(make_features(seed).T, 2)
    return SurfaceImage({"left": mesh, "right": mesh}, {"left": left, "right": right})


def make_crops(seed):
    rng = np.random.default_rng(seed)
    return [rng.integers(0, 80 + 60 * code, (16, 14), np.uint8) for code in CODES]


def make_network(input_shape, n_classes):
    from torch import nn

    return nn.Sequential(nn.Flatten(), nn.Linear(np.prod(input_shape), n_classes))


def write_backbone_weights(directory):
    """Write random weights of few distinct values, so that the files compress."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    state = timm.create_model(BACKBONE).state_dict()
    for name, tensor in state.items():
        if tensor.ndim > 1:
            state[name] = tensor.sign() * (3 / tensor[0].numel()) ** 0.5
    save_file(state, path := Path(directory) / "backbone.safetensors")
    return path


def make_matrix_estimator(name):
    """Return the estimator, the function that simulates its X, and y."""
    small = FOLDS | {"screening_percentile": [50, 100]}
    mask = Nifti1Image((np.arange(120) > 9).reshape(6, 5, 4).astype(np.uint8), AFFINE)
    targets = CODES + np.random.default_rng(0).normal(size=len(CODES)) / 4
    match name:
        case "table":
            weights = {"class_weight": {"face": 2, "other": 1}, "pos_label": "face"}
            search = nd.NestedSearchCV("logistic", **small, **weights)
            return search, make_table, BINARY_LABELS
        case "group_zscore":
            search = nd.NestedSearchCV(standardize="group", **small)
            return search, make_features, LABELS
        case "confounds":
            return nd.NestedSearchCV(**small), make_table, BINARY_LABELS
        case "svr":
            return nd.NestedSearchCV("svr", **small), make_table, targets
        case "forest":
            forest = RandomForestClassifier(3, random_state=0)
            search = nd.NestedSearchCV(forest, {"max_depth": [1, 2]}, cv=2, **small)
            return search, make_table, LABELS
        case "pipeline":
            search = nd.NestedSearchCV(
                make_pipeline(StandardScaler(), LogisticRegression()),
                {"logisticregression__C": [0.1, 1]},
                outer_cv=GroupKFold(3),
                inner_cv=2,
                scoring="neg_log_loss",
            )
            return search, make_table, BINARY_LABELS
        case "volumes":
            decoder = nd.NestedDecoder(mask=mask, smoothing_fwhm=4, cv=2, **small)
            return decoder, make_volumes, LABELS
        case "filtered":
            decoder = nd.NestedDecoder(
                mask=NiftiMasker(mask, detrend=True, standardize=None),
                target_affine=np.diag([4.0, 4, 4]),
                **small,
            )
            return decoder, make_volumes, BINARY_LABELS
        case "surface":
            decoder = nd.NestedDecoder("logistic_l1", smoothing_fwhm=6, **small)
            return decoder, make_surface, BINARY_LABELS
    return nd.NestedDecoderRegressor(mask=mask, **small), make_volumes, targets


def make_image_estimator(name, directory):
    arguments, options = {}, {}
    if name in ("mlp", "lenet", "factory", "finetuned"):
        arguments = {"max_epochs": 2, "learning_rate": 0.01}
    if name in ("mlp", "finetuned"):
        arguments["hidden"] = 4
    if name in ("embedding", "finetuned"):
        arguments["input_size"] = 32
        options = {"backbone": BACKBONE, "weights": write_backbone_weights(directory)}
    classifier = nd.NestedImageClassifier(
        {"factory": make_network, "measurements": "logistic_features"}.get(name, name),
        estimator_args=arguments,
        average_views=name == "mlp",
        device="cpu",
        **FOLDS,
        **options,
    )
    return classifier, make_table if name == "logistic_features" else make_crops, LABELS


def make_case(name, directory):
    estimator, make_X, y = (
        make_matrix_estimator(name)
        if name in MATRIX_CASES
        else make_image_estimator(name, directory)
    )
    fit_arguments = {"X": make_X(1), "y": y, "groups": GROUPS, "holdout_groups": [5]}
    predict_arguments = {"X": make_X(2), "groups": GROUPS}
    if name == "confounds":
        for seed, arguments in enumerate((fit_arguments, predict_arguments), 3):
            arguments["confounds"] = make_table(seed).iloc[:, :2]
    return Case(estimator, fit_arguments, predict_arguments)


def write_pickles(output_directory):
    """Write each case's pickle, and the values that tests expect of it."""
    expected = {}
    for name in (*MATRIX_CASES, *IMAGE_CASES):
        case = make_case(name, ".")  # a relative path, because the pickle holds it
        estimator = case.fit()
        joblib.dump(estimator, output_directory / f"{name}.joblib", compress=9)
        expected[name] = case.compute_outputs(estimator)
        expected[f"{name}_scores"] = estimator.results_.test_scores.to_numpy()
        if name == "volumes":
            expected["volumes_pattern"] = estimator.pattern_img_["cat"].get_fdata()
            expected["volumes_selection"] = estimator.selection_img_.get_fdata()
        if name in ("embedding", "finetuned"):
            estimator.save(output_directory.parent / f"{name}_1")
    Path("backbone.safetensors").unlink()

    case = make_case("table", ".")
    arguments = case.fit_arguments
    test = nd.permutation_test(case.estimator, **arguments, n_permutations=19)
    objects = {
        "estimator": test.estimator,
        "permutation_test": test,
        "cohort": nd.Cohort({"first": test}),
        "comparison": nd.compare_with_untuned(case.estimator, **arguments),
        "predictor": nd.LinearPredictor.from_estimator(test.estimator),
        "quality_filter": nd.QualityFilter(max_size=10),
    }
    expected["pvalue"] = test.pvalue
    (output_directory / "table.pkl").write_bytes(pickle.dumps(test.estimator))
    with gzip.open(output_directory / "objects.pkl.gz", "wb") as file:
        pickle.dump(objects, file, protocol=2)
    joblib.dump(test.estimator, output_directory / "uncompressed.joblib")
    np.savez_compressed(output_directory / "expected.npz", **expected)


def write_command_inputs():
    """Write runs of 72 volumes with their events, into the working directory."""
    for run in range(4):
        image = make_volumes(run)
        image.header.set_zooms((3, 3, 3, 2))
        image.header.set_xyzt_units("mm", "sec")
        image.to_filename(f"run{run}.nii")
        events = {
            "onset": np.arange(0, 144, 8),
            "duration": 4,
            "trial_type": LABELS[::4],
        }
        pd.DataFrame(events).to_csv(f"run{run}.tsv", sep="\t", index=False)


def write_command_output(output_directory):
    from nested_decoder.cli import main

    write_command_inputs()
    inputs = ["run?.nii", "--events", "run?.tsv", "--lag", "2"]
    options = "--conditions face,house --grid C=1 --percentiles 100 --outer-folds 2"
    fit = ["fmri", *inputs, *options.split(), "--permutations", "19", "--inner-folds=2"]
    main([*fit, "--out", str(output_directory)], standalone_mode=False)
    expected_path = output_directory.with_name("analysis_1_predictions.tsv")
    predict = ["predict", str(output_directory), *inputs, "--out", str(expected_path)]
    main(predict, standalone_mode=False)
    for path in Path().glob("run?.*"):
        path.unlink()


if __name__ == "__main__":
    # Imported by name, so that a pickle does not refer to __main__.make_network.
    from tests.support import stored_estimators

    os.chdir(sys.argv[1])
    Path("pickles").mkdir()
    stored_estimators.write_pickles(Path("pickles"))
    stored_estimators.write_command_output(Path("analysis_1"))
