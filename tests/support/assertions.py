"""Assert that a restored estimator equals a fitted one."""

from dataclasses import fields

import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from nilearn.surface import SurfaceImage
from sklearn.base import BaseEstimator

MAP_NAMES = (
    "coef_img_",
    "pattern_img_",
    "std_coef_img_",
    "selection_img_",
    "mask_img_",
)


def convert_to_comparable(value):
    if isinstance(value, Nifti1Image):
        return np.asarray(value.dataobj), value.affine
    if isinstance(value, SurfaceImage):
        meshes = value.mesh.parts.values()
        return dict(value.data.parts), [(m.coordinates, m.faces) for m in meshes]
    if isinstance(value, BaseEstimator):
        return type(value), convert_to_comparable(value.get_params(deep=False))
    if isinstance(value, dict):
        return {key: convert_to_comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), list(map(convert_to_comparable, value))
    return repr(value) if hasattr(value, "get_n_splits") else value


def assert_results_equal(actual, expected):
    for field in fields(expected):
        values = getattr(actual, field.name), getattr(expected, field.name)
        if isinstance(values[1], pd.DataFrame):
            pd.testing.assert_frame_equal(*values, check_exact=True)
        else:
            assert values[0] == values[1]


def assert_estimators_equal(actual, expected, case):
    """Compare every attribute, and the outputs on the new samples of ``case``."""
    assert type(actual) is type(expected)
    assert vars(actual).keys() == vars(expected).keys()
    assert_results_equal(actual.results_, expected.results_)
    names = [name for name in vars(expected) if not name.startswith("_")]
    for name in {*names, *MAP_NAMES, "estimator_", "masker_"} - {"results_", "device"}:
        np.testing.assert_equal(
            *(
                convert_to_comparable(getattr(e, name, None))
                for e in (actual, expected)
            ),
            err_msg=name,
        )
    arguments = case.predict_arguments
    for name in ("predict", "decision_function", "predict_proba", "score"):
        assert hasattr(actual, name) == hasattr(expected, name)
        if hasattr(expected, name):
            y = {"y": case.fit_arguments["y"]} if name == "score" else {}
            np.testing.assert_array_equal(
                *(getattr(e, name)(**arguments, **y) for e in (actual, expected))
            )
    if hasattr(expected, "masker_"):
        np.testing.assert_array_equal(
            *(e.masker_.transform(arguments["X"]) for e in (actual, expected))
        )
