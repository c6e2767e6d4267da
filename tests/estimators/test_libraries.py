"""Integration with scikit-learn, joblib, nilearn, timm and PyTorch."""

import joblib
import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, class_likelihood_ratios, jaccard_score
from sklearn.naive_bayes import GaussianNB

from nested_decoder import NestedDecoder, NestedImageClassifier, NestedSearchCV
from tests.support.cells import make_cells
from tests.support.reference import make_data

SEARCH_PARAMS = {"inner_cv": 2, "outer_cv": 2, "screening_percentile": None}


@pytest.mark.parametrize("pos_label", ["a", "b"])
def test_binary_scorers_use_pos_label(pos_label):
    X, y, groups = make_data()

    def fit_and_score(scoring):
        search = NestedSearchCV(
            "logistic",
            {"C": [0.1]},
            scoring=scoring,
            pos_label=pos_label,
            **SEARCH_PARAMS,
        )
        return search.fit(X[:32], y[:32], groups[:32]), search.score(X[32:], y[32:])

    search, jaccard = fit_and_score("jaccard")
    y_true, y_pred = y[32:] == pos_label, search.predict(X[32:]) == pos_label
    probabilities = search.predict_proba(X[32:])[:, "ab".index(pos_label)]
    assert jaccard == pytest.approx(jaccard_score(y_true, y_pred))
    assert fit_and_score("neg_brier_score")[1] == pytest.approx(
        -brier_score_loss(y_true, probabilities)
    )
    assert fit_and_score("neg_negative_likelihood_ratio")[1] == pytest.approx(
        -class_likelihood_ratios(y_true, y_pred)[1]
    )


@pytest.mark.parametrize(
    "read_features", [lambda X: X[:, 0], np.asarray, lambda X: X["age"]]
)
def test_scorer_cannot_read_features(read_features):
    search = NestedSearchCV(scoring=lambda model, X, y: read_features(X).mean())
    with pytest.raises(ValueError, match="no feature values"):
        search.fit(*make_data())


def test_scorer_can_select_rows():
    def score_first_class(model, X, y):
        return np.mean(model.predict(X[y == "a"]) == "a")

    search = NestedSearchCV(scoring=score_first_class, pos_label="a", **SEARCH_PARAMS)
    scores = search.fit(*make_data()).results_.test_scores
    np.testing.assert_allclose(scores["score"], scores["recall"])


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        ("logistic", {"alpha": 5}, "no parameter 'alpha'"),
        ("logistic_l1", {"alpha": 5}, "no parameter 'alpha'"),
        ("ridge_classifier", {"C": 5}, "no parameter 'C'"),
        ("svc", {"dual": "yes"}, "dual must be"),
        ("svc", {"class_weight": "balanced_subsample"}, "class_weight must be"),
    ],
)
def test_search_rejects_invalid_estimator_args(estimator, arguments, message):
    with pytest.raises(ValueError, match=message):
        NestedSearchCV(estimator, estimator_args=arguments).dry_run(*make_data())


@pytest.mark.filterwarnings("error::FutureWarning")
def test_logistic_applies_c_with_sklearn_backend():
    def fit_coefficients(**arguments):
        search = NestedSearchCV(
            "logistic", {"C": [0.01]}, estimator_args=arguments, **SEARCH_PARAMS
        )
        return search.fit(*make_data()).coef_

    np.testing.assert_allclose(
        fit_coefficients(solver="newton-cg"), fit_coefficients(), atol=1e-4
    )


def test_search_supports_multiprocessing_backend():
    search = NestedSearchCV(GaussianNB(), **SEARCH_PARAMS)
    expected = search.fit(*make_data()).results_.mean_score
    with joblib.parallel_config("multiprocessing"):
        search.set_params(n_jobs=2).fit(*make_data())
    assert search.results_.mean_score == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [("smoothing_fwhm", "fast"), ("smoothing_fwhm", (8, 0, 4)), ("standardize", "psc")],
)
def test_decoder_error_names_invalid_parameter(brain, name, value):
    decoder = NestedDecoder(mask=brain.mask, **{name: value})
    with pytest.raises(ValueError, match=f"{name} must be"):
        decoder.fit(brain.imgs, brain.labels, brain.groups)


@pytest.mark.parametrize(
    ("modify_state", "message"),
    [
        (lambda state: state.pop("bn1.running_mean"), r"lacks 1 tensors \['bn1"),
        (lambda state: state.update({"layer9.bias": state["fc.bias"] + 1}), "layer9"),
        (lambda state: [state.pop(f"fc.{name}") for name in ("weight", "bias")], None),
        (lambda state: state.update({"AuxLogits.bias": state["fc.bias"] + 1}), None),
    ],
    ids=["missing", "unused", "no classifier", "auxiliary classifier"],
)
def test_image_classifier_validates_weight_keys(tmp_path, modify_state, message):
    timm = pytest.importorskip("timm")
    from safetensors.torch import save_file

    state = timm.create_model("test_resnet").state_dict()
    modify_state(state)
    save_file(state, path := tmp_path / "weights.safetensors")
    classifier = NestedImageClassifier(backbone="test_resnet", weights=path)
    if message is None:
        assert "outer fold 0" in classifier.dry_run(*make_cells())
    else:
        with pytest.raises(ValueError, match=message):
            classifier.dry_run(*make_cells())


@pytest.mark.filterwarnings("ignore:Some networks reached max_epochs")
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_fit_restores_torch_random_state(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("requires a GPU")

    def get_rng_states():
        return [torch.get_rng_state(), *torch.cuda.get_rng_state_all()]

    def make_network(n_classes):
        return torch.nn.Sequential(
            torch.nn.Flatten(), torch.nn.Dropout(), torch.nn.LazyLinear(n_classes)
        )

    classifier = NestedImageClassifier(
        make_network, {"max_epochs": [2]}, device=device, inner_cv=2, outer_cv=2
    )
    decisions = []
    for seed in (1, 2):
        torch.manual_seed(seed)
        expected = get_rng_states()
        decisions.append(classifier.fit(*make_cells()).results_.predictions["decision"])
        assert all(map(torch.equal, get_rng_states(), expected))
    np.testing.assert_allclose(*decisions, atol=1e-5)
