"""The files in tests/saved/pickles were written by commit 1dfe5c2."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn

from nested_decoder import NestedDecoder, QualityFilter, load_estimator, migrate_pickle
from tests.support import SAVED_DIRECTORY
from tests.support import stored_estimators as cases
from tests.support.assertions import assert_estimators_equal

PICKLE_DIRECTORY = SAVED_DIRECTORY / "pickles"
with np.load(PICKLE_DIRECTORY / "expected.npz") as arrays:
    EXPECTED = dict(arrays)

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"
)


@pytest.fixture(autouse=True)
def _use_python_strings():
    """The pickles were written without pyarrow, which changes the string storage."""
    with pd.option_context("mode.string_storage", "python"):
        yield


@pytest.mark.parametrize("name", [*cases.MATRIX_CASES, *cases.IMAGE_CASES])
def test_migrate_pickle_restores_released_estimator(name, tmp_path):
    if name in ("forest", "pipeline") and not sklearn.__version__.startswith("1.9."):
        pytest.skip("fitted scikit-learn objects require the version that pickled them")
    is_image_case = name in cases.IMAGE_CASES
    if is_image_case:
        pytest.importorskip("torch")
    case = cases.make_case(name, tmp_path)
    migrated = migrate_pickle(PICKLE_DIRECTORY / f"{name}.joblib")
    tolerance = 1e-3 if is_image_case else 1e-9
    np.testing.assert_allclose(
        case.compute_outputs(migrated), EXPECTED[name], rtol=tolerance, atol=tolerance
    )
    np.testing.assert_array_equal(
        migrated.results_.test_scores, EXPECTED[f"{name}_scores"]
    )
    # Models of that release lack these attributes, and read the class's defaults.
    attributes = set(vars(case.fit()))
    new_attributes = attributes & {"_input_scale", "_fill_values", "_importances"}
    assert {*vars(migrated), *new_attributes} == attributes

    migrated.save(tmp_path / "model")
    factory = {"model": cases.make_network} if name == "factory" else {}
    loaded = load_estimator(tmp_path / "model", **factory)
    vars(migrated).update(dict.fromkeys(new_attributes))
    assert_estimators_equal(loaded, migrated, case)


def test_migrate_pickle_restores_maps_and_report():
    decoder = migrate_pickle(PICKLE_DIRECTORY / "volumes.joblib")
    for name, image in (
        ("volumes_pattern", decoder.pattern_img_["cat"]),
        ("volumes_selection", decoder.selection_img_),
    ):
        np.testing.assert_array_equal(image.get_fdata(), EXPECTED[name])
    assert decoder.best_params_["C"] == decoder.estimator_.C
    assert "Haufe pattern: cat" in decoder.report()


@pytest.mark.parametrize("file_name", ["table.pkl", "uncompressed.joblib"])
def test_migrate_pickle_reads_uncompressed_files(file_name):
    migrated = migrate_pickle(PICKLE_DIRECTORY / file_name)
    outputs = cases.make_case("table", None).compute_outputs(migrated)
    np.testing.assert_allclose(outputs, EXPECTED["table"])


def test_migrate_pickle_restores_other_public_objects():
    objects = migrate_pickle(PICKLE_DIRECTORY / "objects.pkl.gz")
    assert objects["permutation_test"].estimator is objects["estimator"]
    assert objects["permutation_test"].pvalue == EXPECTED["pvalue"]
    assert objects["cohort"].table["pvalue"].item() == EXPECTED["pvalue"]
    assert "All estimators" in objects["comparison"].report()
    assert objects["quality_filter"] == QualityFilter(max_size=10)
    outputs = cases.make_case("table", None).compute_outputs(objects["predictor"])
    np.testing.assert_allclose(outputs, EXPECTED["table"])


def test_migrate_pickle_reads_current_pickles(tmp_path):
    case, path = cases.make_case("volumes", None), tmp_path / "model.pkl"
    path.write_bytes(pickle.dumps([case.fit(), NestedDecoder(cv=3)]))
    fitted, unfitted = migrate_pickle(path)
    assert_estimators_equal(fitted, case.estimator, case)
    assert unfitted.cv == 3


@pytest.mark.parametrize("file_name", ["table.pkl", "volumes.joblib"])
@pytest.mark.parametrize("fraction", [0, 0.5, 0.99])
def test_migrate_pickle_refuses_truncated_file(file_name, fraction, tmp_path):
    content = (PICKLE_DIRECTORY / file_name).read_bytes()
    (tmp_path / file_name).write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(ValueError, match=f"{file_name} cannot be unpickled"):
        migrate_pickle(tmp_path / file_name)
