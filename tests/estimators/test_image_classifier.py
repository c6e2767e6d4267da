import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nested_decoder import NestedImageClassifier, NestedSearchCV, load_estimator
from nested_decoder.estimators._image_registry import PRESETS, make_candidates
from tests.support.cells import make_cells, save_random_weights
from tests.support.reference import CONVERGED_ESTIMATORS

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")

from torch import nn

from nested_decoder._backends.images import encoders, network_heads, stack, workers
from tests.support import SAVED_DIRECTORY

pytestmark = pytest.mark.filterwarnings("ignore:Some networks reached max_epochs")
MODELS = [*PRESETS, "factory"]


def make_small_network(n_channels, n_classes, width=4):
    return nn.Sequential(
        *(
            nn.Conv2d(n_channels, width, 3),
            nn.BatchNorm2d(width, momentum=0.5),
            nn.ReLU(),
            nn.Dropout(0.1),
        ),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LazyLinear(n_classes)),
    )


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    directory = tmp_path_factory.mktemp("weights")
    return {
        name: save_random_weights(name, directory)
        for name in ("test_resnet", "test_vit")
    }


@pytest.fixture
def classifier_factory(weights, monkeypatch):
    # The tolerances are those of float32; test_image_precision.py covers bfloat16.
    monkeypatch.setattr(workers, "supports_bfloat16", lambda device: False)

    def make_classifier(model, **params):
        defaults = PRESETS["lenet" if model == "factory" else model].settings
        fast_settings = {
            "max_epochs": 4,
            "hidden": 16,
            "input_size": 32,
            "learning_rate": 0.01,
            "batch_size": 16,
        }
        fixed_settings = {
            name: fast_settings[name]
            for name in fast_settings
            if name in defaults and name not in params.get("param_grid", {})
        }
        if "backbone" in defaults and "weights" not in params:
            params |= {"backbone": "test_resnet", "weights": weights["test_resnet"]}
        params = {
            "outer_cv": 2,
            "inner_cv": 2,
            "device": "cpu",
            "canvas_size": 18,
            "estimator_args": fixed_settings,
        } | params
        return NestedImageClassifier(
            make_small_network if model == "factory" else model, **params
        )

    return make_classifier


@pytest.mark.parametrize(("n_classes", "channels"), [(2, None), (3, 2)])
@pytest.mark.parametrize("model", MODELS)
def test_image_classifier_fit_predict_save_load(
    classifier_factory, model, n_classes, channels, tmp_path
):
    images, y, groups = make_cells(5, 6, n_classes, channels)
    classifier = classifier_factory(model).fit(images, y, groups, holdout_groups=4)
    auc = classifier.results_.test_scores["roc_auc"].mean()
    assert auc == 0.5 if model == "frequency" else auc > 0.75

    holdout_images = [
        image for image, group in zip(images, groups, strict=True) if group == 4
    ]
    table = classifier.results_.holdout_predictions
    probabilities = classifier.predict_proba(holdout_images)
    assert classifier.predict(holdout_images).tolist() == table["y_pred"].tolist()
    np.testing.assert_allclose(
        classifier.predict_proba(holdout_images[:1]), probabilities[:1], atol=1e-4
    )

    classifier.save(tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} == {
        ".tsv",
        ".json",
        ".safetensors",
    }
    load_params = {"model": make_small_network} if model == "factory" else {}
    loaded = NestedImageClassifier.load(tmp_path, device="cpu", **load_params)
    np.testing.assert_allclose(
        loaded.predict_proba(holdout_images), probabilities, atol=1e-5
    )
    assert loaded.best_params_ == classifier.best_params_
    assert loaded.score(holdout_images, y[groups == 4]) == pytest.approx(
        classifier.results_.holdout_scores["average_precision"].item()
    )


def compute_reference_features(canvases, weights_path, layer_names=()):
    """Return the (views, images, features) outputs of test_resnet at 32 pixels."""
    network = timm.create_model("test_resnet", checkpoint_path=weights_path).eval()
    network.reset_classifier(0)
    config, layer_means = network.pretrained_cfg, []
    mean, std = (torch.tensor(config[key])[:, None, None] for key in ("mean", "std"))
    for name in layer_names:
        network.get_submodule(name).register_forward_hook(
            lambda module, args, output: layer_means.append(output.mean(dim=(2, 3)))
        )

    @torch.no_grad()
    def encode_channel(channel):
        layer_means.clear()
        resized = nn.functional.interpolate(channel, 32, mode="bilinear")
        return torch.hstack([network((resized - mean) / std), *layer_means])

    X = torch.as_tensor(canvases)
    views = [X.rot90(k, (2, 3)) for k in range(4)] + [X.flip(3), X.flip(2)]
    features = [
        torch.hstack([encode_channel(channel) for channel in view.split(1, dim=1)])
        for view in views
    ]
    return torch.stack(features).double().numpy()


@pytest.mark.parametrize(
    ("n_classes", "channels", "params", "head_args"),
    [
        (2, 1, {}, {}),
        (3, 2, {"class_weight": None}, {"feature_weighting": 0.5}),
        (2, 1, {"augment": False}, {}),
    ],
)
def test_embedding_matches_lda_on_reference_features(
    classifier_factory, weights, n_classes, channels, params, head_args
):
    images, y, groups = (data[3:] for data in make_cells(5, 6, n_classes, channels))
    grid = {"shrinkage": [0.3]}
    classifier = classifier_factory(
        "embedding",
        param_grid=grid,
        estimator_args={"input_size": 32} | head_args,
        **params,
    ).fit(images, y, groups, holdout_groups=4)
    features = compute_reference_features(
        classifier.canvas_.transform(images),
        weights["test_resnet"],
        ["layer2", "layer3"],
    )
    X = features.mean(axis=0) if classifier.augment else features[0]
    reference = NestedSearchCV(
        "lda",
        grid,
        estimator_args={"feature_weighting": 0} | head_args,
        class_weight=classifier.class_weight,
        screening_percentile=None,
        standardize=True,
        outer_cv=2,
        inner_cv=2,
    ).fit(X, y, groups, holdout_groups=4)
    for name in ("predictions", "holdout_predictions"):
        actual, expected = (
            getattr(estimator.results_, name).filter(like="decision")
            for estimator in (classifier, reference)
        )
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-2)
    np.testing.assert_allclose(
        classifier.decision_function(images),
        reference.decision_function(X),
        rtol=1e-3,
        atol=1e-2,
    )


@pytest.mark.parametrize("average_views", [None, False, True])
def test_embedding_with_c_matches_timm_and_sklearn(
    classifier_factory, weights, average_views
):
    images, y, groups = (data[2:] for data in make_cells(channels=1))
    classifier = classifier_factory(
        "embedding", param_grid={"C": [0.01]}, average_views=average_views
    ).fit(images, y, groups)
    features = compute_reference_features(
        classifier.canvas_.transform(images), weights["test_resnet"]
    )
    table = classifier.results_.predictions.query("outer_fold == 0")
    is_test = np.isin(np.arange(len(y)), table["sample"])
    head = clone(CONVERGED_ESTIMATORS["logistic"]).set_params(
        C=0.01, class_weight="balanced"
    )
    head = make_pipeline(StandardScaler(), head)
    head.fit(np.vstack(features[:, ~is_test]), np.tile(y[~is_test], 6))
    expected = [head.decision_function(matrix[is_test]) for matrix in features]
    expected = np.mean(expected, axis=0) if average_views else expected[0]
    np.testing.assert_allclose(table["decision"], expected, atol=2e-3)


@pytest.mark.parametrize(
    ("params", "head", "is_augmented", "is_averaged"),
    [
        ({}, "discriminant", False, True),
        ({"average_views": False}, "discriminant", True, False),
        ({"augment": False}, "discriminant", False, False),
        ({"augment": False, "average_views": True}, "discriminant", False, True),
        ({"estimator_args": {"C": 0.1, "input_size": 32}}, "logistic", True, False),
        ({"param_grid": [{"C": [0.1]}, {"C": [1]}]}, "logistic", True, False),
    ],
)
def test_embedding_variants_are_described_and_reloaded(
    classifier_factory, params, head, is_augmented, is_averaged, tmp_path
):
    images, y, groups = make_cells(5)
    classifier = classifier_factory("embedding", **params)
    classifier.fit(images, y, groups, holdout_groups=4).save(tmp_path)
    methods = classifier.results_.methods()
    assert head in methods
    assert ("images were augmented" in methods) == is_augmented
    assert ("averaged" in methods) == is_averaged
    # augment applies to the next fit, and must not change the saved model.
    loaded = load_estimator(tmp_path, device="cpu", augment=not classifier.augment)
    np.testing.assert_allclose(
        loaded.decision_function(images[-12:]),
        classifier.results_.holdout_predictions["decision"],
        rtol=1e-3,
        atol=1e-2,
    )


@pytest.mark.parametrize("average_views", [None, False])
@pytest.mark.parametrize("has_groups", [True, False])
def test_embedding_is_at_chance_and_not_confident_on_noise(
    classifier_factory, has_groups, average_views
):
    images = list(np.random.default_rng(0).uniform(size=(120, 12, 12)))
    y, groups = np.arange(120) % 2, np.arange(120) // 20
    cv = 3 if has_groups else StratifiedKFold(3)
    classifier = classifier_factory(
        "embedding",
        average_views=average_views,
        outer_cv=cv,
        inner_cv=cv,
        canvas_size=None,
    ).fit(images, y, groups if has_groups else None)
    results = classifier.results_
    assert results.test_scores["roc_auc"].mean() == pytest.approx(0.5, abs=0.15)
    assert results.predictions["decision"].abs().median() < 1


def test_embedding_ties_select_center_of_default_grid(classifier_factory):
    classifier = classifier_factory("embedding").fit(*make_cells())
    scores = classifier.results_.final_validation_scores
    means = scores.groupby("shrinkage")["score"].mean()
    tied_values = means.index[means == means.max()]
    assert tied_values.min() < classifier.best_params_["shrinkage"] < tied_values.max()


def test_network_training_excludes_held_out_images_and_duplicates(
    classifier_factory, monkeypatch
):
    images, y, groups = make_cells(5, 8)
    images[1] = np.rot90(images[0])  # a duplicate within one group
    # Encode a cell ID in the maximum pixel value, which is the same in every view.
    cell_ids = np.r_[0, 0, np.arange(2, len(y))]
    images = [
        np.where(image == image.max(), 1000 + cell_id, image.astype(int))
        for image, cell_id in zip(images, cell_ids, strict=True)
    ]
    trained_ids, training_sets = set(), []
    train_batch = stack.NetworkStack.train_batch
    make_job_result = network_heads.NetworkHeads._make_job_result

    def record_trained_ids(self, inputs, *args):
        batch_ids = inputs.amax(dim=(-3, -2, -1)).flatten() * 2000 - 1000
        trained_ids.update(batch_ids.round().int().tolist())
        train_batch(self, inputs, *args)

    def check_trained_ids(self, job, state):
        validation_rows = state.data.validation.rows
        assert not trained_ids & set(
            cell_ids[np.r_[job.test_rows, validation_rows, np.flatnonzero(groups == 4)]]
        )
        assert trained_ids | set(cell_ids[validation_rows]) == set(
            cell_ids[job.train.rows]
        )
        trained_ids.clear()
        training_sets.append(job.train.rows.tobytes())
        return make_job_result(self, job, state)

    monkeypatch.setattr(stack.NetworkStack, "train_batch", record_trained_ids)
    monkeypatch.setattr(
        network_heads.NetworkHeads, "_make_job_result", check_trained_ids
    )
    monkeypatch.setattr(network_heads, "compute_stack_size", lambda *_: 1)
    classifier = classifier_factory(
        "mlp", outer_cv=None, inner_cv=None, intensity_range=(0, 2000)
    )
    classifier.fit(images, y, groups, holdout_groups=4)
    # Nested leave-one-out on 4 groups trains on 6 pairs, 4 triples and all groups.
    assert len(training_sets) == len(set(training_sets)) == 6 + 4 + 1


@pytest.mark.parametrize(
    "model", ["embedding", "logistic_pixels", "mlp", "finetuned", "factory"]
)
def test_model_selection_is_independent_of_test_and_holdout_images(
    classifier_factory, model
):
    images, y, groups = make_cells(5)
    other_images, other_labels, _ = make_cells(5, seed=1)
    other_labels = other_labels[::-1]

    def fit_with_replaced_groups(replaced_groups, **params):
        replacement_mask = np.isin(groups, replaced_groups)
        mixed_images = [
            255 - other_image if is_replaced else image
            for image, other_image, is_replaced in zip(
                images, other_images, replacement_mask, strict=True
            )
        ]
        return classifier_factory(model, **params).fit(
            mixed_images,
            np.where(replacement_mask, other_labels, y),
            groups,
            holdout_groups=4,
        )

    original = fit_with_replaced_groups([], canvas_size=None)
    modified = fit_with_replaced_groups([4], canvas_size=None)
    assert original.canvas_ == modified.canvas_
    np.testing.assert_allclose(
        original.predict_proba(images), modified.predict_proba(images), atol=1e-5
    )
    test_groups = original.results_.predictions.query("outer_fold == 0")[
        "group"
    ].unique()
    modified = fit_with_replaced_groups(
        test_groups, intensity_range=original.canvas_.ranges
    )
    expected, actual = (
        classifier.results_.validation_scores.query("outer_fold == 0")
        for classifier in (original, modified)
    )
    pd.testing.assert_frame_equal(expected, actual)
    assert not original.results_.predictions.equals(modified.results_.predictions)


@pytest.mark.parametrize("model", ["mlp", "lenet", "finetuned", "factory"])
def test_fit_is_reproducible_and_preserves_global_random_state(
    classifier_factory, model
):
    data, rng_state = make_cells(), torch.get_rng_state()
    predictions = classifier_factory(model).fit(*data).results_.predictions
    assert torch.equal(rng_state, torch.get_rng_state())
    torch.rand(3)
    pd.testing.assert_frame_equal(
        predictions,
        classifier_factory(model).fit(*data).results_.predictions,
        check_exact=True,
    )
    assert not predictions.equals(
        classifier_factory(model, random_state=1).fit(*data).results_.predictions
    )


def test_fit_splits_stack_after_out_of_memory_error(classifier_factory, monkeypatch):
    params = {"param_grid": {"learning_rate": [0.01, 0.003]}, "scoring": "neg_log_loss"}
    expected = classifier_factory("mlp", **params).fit(*make_cells()).results_
    train_batch, stack_sizes = stack.NetworkStack.train_batch, set()

    def train_with_little_memory(self, inputs, *args):
        stack_sizes.add(len(inputs))
        train_batch(self, inputs, *args)  # a retry must discard this step
        if len(inputs) > 3:
            raise torch.OutOfMemoryError

    monkeypatch.setattr(stack.NetworkStack, "train_batch", train_with_little_memory)
    actual = classifier_factory("mlp", **params).fit(*make_cells()).results_
    assert max(stack_sizes) > 3
    for name in ("validation_scores", "predictions"):
        pd.testing.assert_frame_equal(
            getattr(actual, name), getattr(expected, name), atol=1e-4
        )


@pytest.mark.parametrize(("name", "holdout_view_count"), [("shrinkage", 6), ("C", 1)])
def test_backbone_search_encodes_each_view_once(
    classifier_factory, weights, monkeypatch, name, holdout_view_count
):
    canvas_counts, forward = [], encoders.PooledEncoder.forward

    def count_canvases(self, canvases):
        canvas_counts.append(int(canvases.flatten(1).any(dim=1).sum()))
        return forward(self, canvases)

    data = make_cells(5)
    backbones = ["test_resnet", "test_vit", ("test_resnet", "test_vit")]
    fixed_classifier = classifier_factory(
        "embedding",
        backbone="test_vit",
        weights=weights["test_vit"],
        param_grid={name: [0.01, 0.9]},
        scoring="neg_log_loss",
    )
    expected = fixed_classifier.fit(*data, holdout_groups=4).results_.validation_scores[
        "score"
    ]
    monkeypatch.setattr(encoders.PooledEncoder, "forward", count_canvases)
    tuned_classifier = classifier_factory(
        "embedding",
        weights=weights,
        param_grid={"backbone": backbones, name: [0.01, 0.9]},
        scoring="neg_log_loss",
    )
    table = tuned_classifier.fit(*data, holdout_groups=4).results_.validation_scores
    assert sum(canvas_counts) == 3 * (48 * 6 + 12 * holdout_view_count)
    np.testing.assert_allclose(table.query("backbone == 'test_vit'")["score"], expected)


def test_param_grid_tunes_depth_and_factory_parameters(classifier_factory):
    for model, grid in (
        ("finetuned", {"depth": [1, 2]}),
        ("factory", {"width": [2, 5]}),
    ):
        classifier = classifier_factory(
            model, param_grid=grid, scoring="neg_log_loss"
        ).fit(*make_cells())
        mean_scores = classifier.results_.validation_scores.groupby(list(grid))[
            "score"
        ].mean()
        assert mean_scores.nunique() == 2


def test_logistic_features_ignores_position_and_metadata_columns(tmp_path):
    _, y, groups = make_cells(per_class=20)
    rng, numeric_labels = np.random.default_rng(0), (y == "b") * 1.0
    leaking_columns = [
        "Number_Object_Number",
        "Cells_Location_Center_X",
        "AreaShape_Center_Y",
        "Metadata_Well",
        "label",
    ]
    table = pd.DataFrame(
        {"Cells_AreaShape_Area": rng.normal(size=len(y))}
        | dict.fromkeys(leaking_columns, numeric_labels)
    )
    classifier = NestedImageClassifier("logistic_features").fit(table, y, groups)
    assert classifier.feature_names_ == ["Cells_AreaShape_Area"]
    assert classifier.results_.mean_score < 0.7
    classifier.save(tmp_path)
    np.testing.assert_array_equal(
        NestedImageClassifier.load(tmp_path).predict(table.iloc[:, ::-1]),
        classifier.predict(table),
    )


@pytest.mark.parametrize(("n_groups", "n_folds"), [(7, 7), (11, 5)])
def test_default_outer_cv_depends_on_group_count(n_groups, n_folds):
    results = NestedImageClassifier("frequency").fit(*make_cells(n_groups, 1)).results_
    assert len(results.test_scores) == n_folds


@pytest.mark.parametrize(
    ("model", "candidate_count"),
    [
        ("mlp", 100),
        ("lenet", 30),
        ("pretrained", 4),
        ("finetuned", 8),
        ("logistic_pixels", 5),
    ],
)
def test_study_grid_candidate_count(model, candidate_count):
    assert len(make_candidates(PRESETS[model], "study", {})) == candidate_count


def test_fit_warns_at_max_epochs(classifier_factory):
    with pytest.warns(ConvergenceWarning, match="max_epochs"):
        classifier_factory("mlp").fit(*make_cells())


IMAGES = make_cells()[0]


@pytest.mark.parametrize(
    ("params", "images", "message"),
    [
        ({"model": "lenet5"}, IMAGES, "Did you mean 'lenet'"),
        ({"model": nn.Linear(2, 2)}, IMAGES, "returns a new nn.Module"),
        ({"model": lambda: nn.Flatten()}, IMAGES, "one logit per class"),
        ({"model": lambda depth: nn.Flatten()}, IMAGES, "factory needs 'depth'"),
        (
            {"model": "mlp", "param_grid": {"learningrate": [1]}},
            IMAGES,
            "Did you mean 'learning_rate'",
        ),
        ({"model": "mlp", "param_grid": {"batch_size": [0.5]}}, IMAGES, "an integer"),
        ({"model": "mlp", "device": "gpu"}, IMAGES, "device='gpu'"),
        ({"model": "mlp", "intensity_range": (5, 5)}, IMAGES, "intensity_range"),
        ({"model": "mlp"}, [*IMAGES[:-1], IMAGES[0]], "image 0 in 0 and image 47 in 3"),
        (
            {"model": "mlp"},
            [*IMAGES[:-1], np.ones((2, 5, 5))],
            "Image 47 has 2 channels",
        ),
        (
            {"model": "mlp"},
            [*IMAGES[:-1], np.full((5, 5), np.nan)],
            "Image 47 contains NaN",
        ),
        ({"model": "mlp"}, np.ones((48, 9, 9, 3)), "channels last"),
        ({"param_grid": {"shrinkage": [2]}}, IMAGES, "shrinkage must be"),
        (
            {"param_grid": {"C": [1]}, "estimator_args": {"shrinkage": 0.5}},
            IMAGES,
            "shrinkage for LDA or C",
        ),
        ({"estimator_args": {"precision": "half"}}, IMAGES, "precision must be one of"),
        ({"backbone": "resnet81"}, IMAGES, "not a timm model"),
        ({"backbone": "test_vit", "weights": "absent.pth"}, IMAGES, "from absent.pth"),
        ({"weights": "some.pth"}, IMAGES, "which file is for which"),
    ],
)
def test_fit_rejects_invalid_input_before_training(
    params, images, message, monkeypatch
):
    monkeypatch.setattr(
        "nested_decoder.estimators._base.run_plan",
        lambda *_, **__: pytest.fail("run_plan was called"),
    )
    with pytest.raises((ValueError, TypeError), match=message):
        NestedImageClassifier(**params).fit(images, *make_cells()[1:])


def test_save_and_load_reject_overwrite_missing_factory_and_truncation(
    classifier_factory, tmp_path
):
    classifier = classifier_factory("factory").fit(*make_cells())
    classifier.save(tmp_path)
    with pytest.raises(FileExistsError):
        classifier.save(tmp_path)
    with pytest.raises(ValueError, match="pass model="):
        NestedImageClassifier.load(tmp_path)
    path = tmp_path / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(ValueError, match=r"model\.safetensors is truncated"):
        NestedImageClassifier.load(tmp_path, model=make_small_network)


@pytest.mark.parametrize("model", ["mlp", "logistic_size_intensity"])
def test_load_reads_format_version_1(model):
    loaded = NestedImageClassifier.load(SAVED_DIRECTORY / f"{model}_1")
    images, _, groups = make_cells()
    holdout_images = [
        image for image, group in zip(images, groups, strict=True) if group == 3
    ]
    np.testing.assert_allclose(
        loaded.decision_function(holdout_images),
        loaded.results_.holdout_predictions["decision"],
        atol=1e-4,
    )


def test_plot_gallery_shows_most_confident_cells(classifier_factory):
    images, y, groups = make_cells()
    y = np.char.add(y, r"$\oops$")
    y[8] = y[0]  # mislabel one bright cell
    classifier = classifier_factory("logistic_size_intensity").fit(images, y, groups)
    ax = classifier.plot_gallery(images, 3)
    ax.figure.canvas.draw()
    table = classifier.results_.predictions
    for row, sample in ((0, table["sample"][table["decision"].idxmin()]), (1, 8)):
        tile = ax.images[0].get_array()[20 * row : 20 * row + 18, :18, 0]
        expected = classifier.canvas_.transform([images[sample][None]])
        assert np.corrcoef(tile.ravel(), expected.ravel())[0, 1] > 0.99


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")
@pytest.mark.parametrize(
    "model", ["embedding", "mlp", "lenet", "pretrained", "finetuned", "factory"]
)
def test_gpu_model_loads_on_cpu(classifier_factory, model, tmp_path):
    images, y, groups = make_cells(5)
    classifier = classifier_factory(model, device="auto").fit(images, y, groups)
    assert classifier.results_.test_scores["roc_auc"].mean() > 0.75
    classifier.save(tmp_path)
    loaded = NestedImageClassifier.load(tmp_path, device="cpu", model=classifier.model)
    np.testing.assert_allclose(
        loaded.predict_proba(images), classifier.predict_proba(images), atol=0.05
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")
def test_finetuned_runs_pooling_weights_on_gpu(classifier_factory, tmp_path):
    images, y, groups = make_cells()
    path = save_random_weights("test_convnext", tmp_path)
    classifier = classifier_factory(
        "finetuned", backbone="test_convnext", weights=path, device="cuda"
    )
    classifier.fit(images, y, groups, holdout_groups=3)
    np.testing.assert_allclose(
        classifier.decision_function(images[-12:]),
        classifier.results_.holdout_predictions["decision"],
        atol=1e-3,
    )


def test_torch_is_imported_lazily_with_install_hint():
    code = """
import sys
from nested_decoder import *
assert not {"torch", "timm", "tifffile", "skimage"} & set(sys.modules)
sys.modules["torch"] = None
NestedImageClassifier().fit([], [])
"""
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    )
    assert 'pip install ".[images]"' in process.stderr
