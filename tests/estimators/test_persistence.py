import json
import pickle
import re
import shutil
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies
from matplotlib import rc_context
from nilearn.maskers import NiftiMasker
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import SVC

from nested_decoder import (
    LinearPredictor,
    NestedDecoder,
    NestedImageClassifier,
    NestedSearchCV,
    load_estimator,
)
from nested_decoder.estimators._skops import _is_trusted_by_default
from nested_decoder.estimators._state_codec import StateDecoder, StateEncoder
from tests.support import SAVED_DIRECTORY
from tests.support import stored_estimators as cases
from tests.support.assertions import assert_estimators_equal
from tests.support.stored_estimators import BINARY_LABELS, FOLDS, GROUPS, LABELS

FACTORY_NAME = "tests.support.stored_estimators.make_network"


class CustomClassifier(LogisticRegression):
    pass


class CustomSearch(NestedSearchCV):
    pass


def make_custom_network(input_shape, n_classes, activation):
    from torch import nn

    factories = activation if isinstance(activation, list) else [activation]
    layers = [factory() for factory in factories]
    return nn.Sequential(cases.make_network(input_shape, n_classes), *layers)


def make_case(name, directory):
    if name in cases.IMAGE_CASES:
        pytest.importorskip("torch")
    return cases.make_case(name, directory)


def fit_search(*args, **params):
    search = NestedSearchCV(*args, **FOLDS | params)
    return search.fit(cases.make_table(1), BINARY_LABELS, GROUPS)


@cache
def get_fitted_decoder():
    return cases.make_case("volumes", None).fit()


@pytest.mark.parametrize("name", [*cases.MATRIX_CASES, *cases.IMAGE_CASES])
def test_load_estimator_equals_original(name, tmp_path, monkeypatch):
    case = make_case(name, tmp_path)
    original = case.fit()
    for function in ("dump", "dumps", "load", "loads"):
        monkeypatch.setattr(pickle, function, None)
    original.save(tmp_path / "model")
    loaded = load_estimator(tmp_path / "model", trusted=[FACTORY_NAME], n_jobs=1)
    assert_estimators_equal(loaded, original, case)
    loaded.save(tmp_path / "copy")
    assert_estimators_equal(
        load_estimator(tmp_path / "copy", trusted=[FACTORY_NAME]), original, case
    )


@pytest.mark.parametrize("name", ["filtered", "surface", "confounds"])
def test_load_estimator_renders_same_report_and_refits(name, tmp_path):
    case = make_case(name, tmp_path)
    original = case.fit()
    original.save(tmp_path)
    loaded = load_estimator(tmp_path)
    with rc_context({"svg.hashsalt": "fixed"}):
        assert loaded.report() == original.report()
    # The refit reads the same X, which plotting must not have modified.
    assert_estimators_equal(clone(loaded).fit(**case.fit_arguments), original, case)


@pytest.mark.parametrize("name", ["confounds", "svr", "volumes", "filtered", "surface"])
def test_load_estimator_opens_format_1(name):
    case = make_case(name, None)
    loaded = load_estimator(SAVED_DIRECTORY / "estimator_1" / name)
    with np.load(SAVED_DIRECTORY / "estimator_1" / "expected.npz") as expected:
        np.testing.assert_allclose(case.compute_outputs(loaded), expected[name], 1e-6)


@pytest.mark.parametrize("name", ["embedding", "finetuned"])
def test_load_estimator_opens_released_backbone_weights(name, tmp_path):
    case = make_case(name, tmp_path)
    loaded = load_estimator(SAVED_DIRECTORY / f"{name}_1", device="cpu")
    with np.load(SAVED_DIRECTORY / "pickles" / "expected.npz") as expected:
        np.testing.assert_allclose(
            case.compute_outputs(loaded), expected[name], rtol=1e-3, atol=1e-3
        )


def test_load_estimator_opens_linear_model():
    predictor = load_estimator(SAVED_DIRECTORY / "linear_1")
    assert isinstance(predictor, LinearPredictor)


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(),
        KNeighborsClassifier(),
        HistGradientBoostingClassifier(max_iter=3),
        CalibratedClassifierCV(SVC(), cv=2),
        make_pipeline(SelectKBest(k=3), FunctionTransformer(np.log1p), SVC()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_load_estimator_trusts_scikit_learn(estimator, tmp_path):
    original = fit_search(estimator, scoring=make_scorer(f1_score, pos_label="face"))
    original.save(tmp_path)
    loaded, X = load_estimator(tmp_path), cases.make_table(2)
    assert type(loaded.best_estimator_) is type(estimator)
    assert (loaded.decision_function(X) == original.decision_function(X)).all()
    assert loaded.score(X, BINARY_LABELS) == original.score(X, BINARY_LABELS)


def test_load_estimator_restores_pipeline_of_text_columns(tmp_path):
    X = cases.make_table(1).assign(site=np.resize(["a", "b", "c"], len(GROUPS)))
    encoder = make_column_transformer(
        (OneHotEncoder(), ["site"]), remainder="passthrough"
    )
    search = NestedSearchCV(make_pipeline(encoder, SVC()), **FOLDS)
    search.fit(X, pd.Series(LABELS), GROUPS).save(tmp_path)
    loaded = load_estimator(tmp_path)
    assert loaded.classes_.dtype == search.classes_.dtype
    assert (loaded.decision_function(X) == search.decision_function(X)).all()


@pytest.mark.parametrize(
    "search", [NestedSearchCV(CustomClassifier(), standardize=True), CustomSearch()]
)
def test_load_estimator_requires_trust_in_user_classes(search, tmp_path):
    X = cases.make_table(1)
    search.set_params(**FOLDS).fit(X, LABELS, GROUPS).save(tmp_path)
    with pytest.raises(ValueError, match=r"trusted=\[.*\.Custom") as error:
        load_estimator(tmp_path)
    loaded = load_estimator(tmp_path, trusted=re.findall("'(.*?)'", str(error.value)))
    assert type(loaded) is type(search)
    assert (loaded.decision_function(X) == search.decision_function(X)).all()


@pytest.mark.parametrize(
    "name",
    [
        "os.system",
        "sklearn.base.warnings",
        "sklearn.base.defaultdict",
        "sklearn.datasets._base.fetch_file",
        "sklearn.tree._export.export_graphviz",
        "sklearn.absent.Name",
    ],
)
def test_default_trust_excludes_other_code(name):
    assert not _is_trusted_by_default(name)


def test_load_estimator_predicts_without_unsaved_scorer(tmp_path):
    original, X = fit_search(scoring=lambda model, X, y: 0.25), cases.make_table(2)
    original.save(tmp_path)
    loaded = load_estimator(tmp_path)
    assert (loaded.decision_function(X) == original.decision_function(X)).all()
    with pytest.raises(ValueError, match="Pass this parameter to load_estimator"):
        loaded.score(X, BINARY_LABELS)
    loaded = load_estimator(tmp_path, scoring=original.scoring)
    assert loaded.score(X, BINARY_LABELS) == 0.25


@pytest.mark.parametrize("is_nested", [False, True])
def test_load_estimator_requires_network_settings_that_are_code(is_nested, tmp_path):
    nn = pytest.importorskip("torch").nn
    arguments = {"max_epochs": 3, "patience": 1, "activation": lambda: nn.Tanh()}
    if is_nested:
        arguments["activation"] = [arguments["activation"]]
    case = make_case("factory", tmp_path)
    case.estimator.set_params(model=make_custom_network, estimator_args=arguments)
    original = case.fit()
    original.save(tmp_path)
    with pytest.raises(ValueError, match="requires activation"):
        load_estimator(tmp_path, model=make_custom_network)
    loaded = NestedImageClassifier.load(
        tmp_path, model=make_custom_network, estimator_args=arguments, device="cpu"
    )
    assert_estimators_equal(loaded, original, case)


def test_image_classifier_load_accepts_one_trusted_name(tmp_path):
    make_case("factory", tmp_path).fit().save(tmp_path)
    loaded = NestedImageClassifier.load(tmp_path, trusted=FACTORY_NAME)
    assert loaded.model is cases.make_network


def test_save_refuses_lambda_in_model_before_writing(tmp_path):
    search = fit_search(make_pipeline(FunctionTransformer(lambda X: X), SVC()))
    with pytest.raises(ValueError, match="top level of a module"):
        search.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_save_requires_fit(tmp_path):
    with pytest.raises(NotFittedError):
        NestedDecoder().save(tmp_path)


def test_save_stores_parameters_of_fit(tmp_path):
    splits = list(GroupKFold(3).split(GROUPS, groups=GROUPS))
    search = fit_search("logistic", outer_cv=splits, inner_cv=2)
    search.set_params(estimator="ridge").save(tmp_path)
    loaded = load_estimator(tmp_path)
    assert loaded.estimator == "logistic"
    np.testing.assert_equal(loaded.outer_cv, splits)


def test_save_keeps_only_models_of_same_results(tmp_path):
    decoder = get_fitted_decoder()
    decoder.save(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        decoder.save(tmp_path)
    LinearPredictor.from_estimator(decoder).save(tmp_path, overwrite=True)
    assert isinstance(load_estimator(tmp_path), NestedDecoder)
    fit_search().save(tmp_path, overwrite=True)
    assert isinstance(load_estimator(tmp_path), NestedSearchCV)
    assert not list(tmp_path.glob("linear_model.*"))


def test_load_estimator_needs_no_mask_file(tmp_path):
    case = make_case("volumes", None)
    case.estimator.mask.to_filename(path := tmp_path / "mask.nii.gz")
    case.estimator.set_params(mask=NiftiMasker(path, standardize=None))
    original = case.fit()
    original.save(tmp_path / "model")
    path.unlink()
    assert_estimators_equal(load_estimator(tmp_path / "model"), original, case)


def change_last_digit(content):
    match = list(re.finditer(rb"[0-8]", content))[-1]
    digit = bytes([match[0][0] + 1])
    return content[: match.start()] + digit + content[match.end() :]


@pytest.mark.parametrize("name", ["volumes", "mlp"])
def test_load_estimator_refuses_every_damaged_file(name, tmp_path):
    make_case(name, tmp_path).fit().save(original := tmp_path / "original")
    for path in sorted(original.iterdir()):
        content = path.read_bytes()
        edited = re.sub(rb'(?<=": )[0-8](?=\.\d)|(?<=": )"(cat|Nested)', b"9", content)
        variants = {
            b"",
            content[: len(content) // 2],
            change_last_digit(content),
            edited,
        }
        for variant in variants - {content}:
            damaged = shutil.copytree(original, tmp_path / "copy", dirs_exist_ok=True)
            (damaged / path.name).write_bytes(variant)
            with pytest.raises(ValueError, match=re.escape(path.name)):
                load_estimator(damaged)
        (damaged / path.name).unlink()
        with pytest.raises(FileNotFoundError, match=re.escape(path.name)):
            load_estimator(damaged)


def test_load_estimator_refuses_later_format(tmp_path):
    get_fitted_decoder().save(tmp_path)
    path = tmp_path / "estimator.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    with pytest.raises(ValueError, match="Upgrade"):
        load_estimator(tmp_path)


def test_load_estimator_refuses_results_without_model(tmp_path):
    get_fitted_decoder().results_.save(tmp_path)
    with pytest.raises(FileNotFoundError, match="no saved model"):
        load_estimator(tmp_path)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
DTYPES = numpy_strategies.scalar_dtypes() | numpy_strategies.unicode_string_dtypes()
VALUES = st.recursive(
    SCALARS
    | st.builds(range, st.integers(0, 9))
    | numpy_strategies.arrays(DTYPES, numpy_strategies.array_shapes(min_dims=0))
    | st.builds(np.float32, st.integers(0, 9))
    | st.lists(st.text()).map(lambda items: np.array(items, object)),
    lambda children: (
        st.lists(children) | st.tuples(children) | st.dictionaries(SCALARS, children)
    ),
    max_leaves=8,
)


@given(VALUES)
def test_state_codec_round_trips(value):
    encoder = StateEncoder()
    node = json.loads(json.dumps(encoder.encode(value)))
    assert repr(StateDecoder(encoder.arrays, []).decode(node)) == repr(value)
