"""The precision of a backbone is chosen in ``fit``, and then belongs to the model."""

import pickle

import joblib
import numpy as np
import pytest

from nested_decoder import NestedImageClassifier, load_estimator, migrate_pickle
from tests.support import SAVED_DIRECTORY
from tests.support.cells import make_cells, save_random_weights
from tests.support.stored_estimators import make_crops

pytest.importorskip("torch")
pytest.importorskip("timm")

from nested_decoder._backends.images import encoding, workers

pytestmark = pytest.mark.filterwarnings("ignore:Some networks reached max_epochs")
CELLS = make_cells(per_class=4)
IMAGES = CELLS[0]


@pytest.fixture
def set_bfloat16_support(monkeypatch):
    def set_support(is_supported):
        for module in (encoding, workers):
            monkeypatch.setattr(module, "supports_bfloat16", lambda _: is_supported)

    return set_support


@pytest.fixture
def fit_classifier(tmp_path):
    weights = save_random_weights("test_resnet", tmp_path)

    def fit(model="embedding", checkpoint=None, **settings):
        if model != "embedding":
            settings |= {"hidden": 8, "max_epochs": 2, "learning_rate": 0.01}
        return NestedImageClassifier(
            model,
            estimator_args={"input_size": 32} | settings,
            backbone="test_resnet",
            weights=weights,
            outer_cv=2,
            inner_cv=2,
            device="cpu",
            checkpoint=checkpoint,
        ).fit(*CELLS)

    return fit


@pytest.mark.parametrize("model", ["embedding", "pretrained", "finetuned"])
def test_bfloat16_model_keeps_precision_where_supported(
    model, fit_classifier, set_bfloat16_support, tmp_path
):
    set_bfloat16_support(True)
    classifier = fit_classifier(model)
    assert "'precision': 'bfloat16'" in classifier.results_.methods()
    expected = classifier.predict_proba(IMAGES)
    classifier.save(tmp_path / "model")
    loaded = load_estimator(tmp_path / "model", device="cpu")
    for restored in (loaded, pickle.loads(pickle.dumps(classifier))):
        np.testing.assert_array_equal(restored.predict_proba(IMAGES), expected)

    set_bfloat16_support(False)
    float32_probabilities = loaded.predict_proba(IMAGES)
    assert not np.array_equal(float32_probabilities, expected)
    np.testing.assert_allclose(float32_probabilities, expected, atol=0.05)


def test_float32_is_default_without_support_and_can_be_requested(
    fit_classifier, set_bfloat16_support
):
    set_bfloat16_support(False)
    classifier = fit_classifier()
    assert "'precision': 'float32'" in classifier.results_.methods()
    expected = classifier.decision_function(IMAGES)
    with pytest.raises(ValueError, match="precision='bfloat16' requires"):
        fit_classifier(precision="bfloat16")

    set_bfloat16_support(True)
    for model in (classifier, fit_classifier(precision="float32")):
        np.testing.assert_array_equal(model.decision_function(IMAGES), expected)


@pytest.mark.parametrize("name", ["embedding", "finetuned"])
def test_released_models_stay_in_float32(name, set_bfloat16_support):
    decisions = []
    for is_supported in (False, True):
        set_bfloat16_support(is_supported)
        models = [
            load_estimator(SAVED_DIRECTORY / f"{name}_1", device="cpu"),
            migrate_pickle(SAVED_DIRECTORY / "pickles" / f"{name}.joblib"),
        ]
        decisions.append([model.decision_function(make_crops(2)) for model in models])
    np.testing.assert_array_equal(*decisions)


def test_checkpoint_does_not_mix_precisions(
    fit_classifier, set_bfloat16_support, tmp_path
):
    def fit_decisions(**params):
        return fit_classifier(**params).results_.predictions["decision"]

    decisions = []
    for is_supported in (True, False):
        set_bfloat16_support(is_supported)
        decisions.append(fit_decisions(checkpoint=tmp_path / "checkpoint"))
        np.testing.assert_array_equal(decisions[-1], fit_decisions())
    assert not np.array_equal(*decisions)


@pytest.mark.parametrize("unsupported_name", [None, 0, 1])
def test_bfloat16_requires_every_worker(unsupported_name, monkeypatch):
    distributed = pytest.importorskip("distributed")

    def supports_bfloat16(device, dask_worker=None):
        return (dask_worker or distributed.get_worker()).name != unsupported_name

    monkeypatch.setattr(workers, "supports_bfloat16", supports_bfloat16)
    with (
        distributed.LocalCluster(
            n_workers=2,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address=None,
        ) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        assert workers.all_workers_support_bfloat16("cpu") == (unsupported_name is None)
