"""Define the named image models, and validate their settings and grids."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Literal

from sklearn.model_selection import ParameterGrid

from nested_decoder._backends.protocol import Candidate
from nested_decoder._utils.validation import (
    check_positive,
    check_unit_interval,
    suggest_closest_match,
)
from nested_decoder.estimators._grid import get_complexity_key

Grid = dict[str, list[Any]]
_FACTORY_ARGUMENTS = ("input_shape", "n_channels", "n_classes")
_INTEGER_SETTINGS = (
    "batch_size",
    "patience",
    "max_epochs",
    "hidden",
    "depth",
    "input_size",
)


@dataclass(frozen=True)
class ImageModelPreset:
    """A frozen ``encoder``, a trainable ``head``, and their settings and grids."""

    encoder: Literal[
        "constant", "pixels", "size", "measurements", "pooled", "multilayer", "trunk"
    ]
    head: Literal["prior", "l1", "l2", "lda", "mlp", "lenet", "finetuned", "factory"]
    settings: dict[str, Any] = field(default_factory=dict)
    grid: Grid = field(default_factory=dict)
    study_grid: Grid | None = None  # of Wang et al. (2020)

    @property
    def has_backbone(self) -> bool:
        return self.encoder in ("pooled", "multilayer", "trunk")


def _make_log_grid(min_exponent: int, max_exponent: int) -> list[float]:
    return [
        float(f"1e{exponent}") for exponent in range(min_exponent, max_exponent + 1)
    ]


_TRAINING_SETTINGS = {
    "learning_rate": 1e-3,
    "batch_size": 32,
    "patience": 20,
    "max_epochs": 300,
}
_LEARNING_RATE_GRID = {"learning_rate": [1e-4, 1e-3]}
# A fit prefers bfloat16. This default applies to saved models that state no precision.
_BACKBONE_SETTINGS = {"input_size": None, "precision": "float32"}
_PRECISIONS = ("float32", "bfloat16")
_INCEPTION_SETTINGS = _TRAINING_SETTINGS | {
    "backbone": "inception_v3.tv_in1k",
    **_BACKBONE_SETTINGS,
    "hidden": 1024,
    "patience": 10,
}
_INCEPTION_STUDY_GRID: Grid = {
    "learning_rate": [1e-3, 1e-2],
    "batch_size": [16, 32],
    "input_size": [299],
}
_LOGISTIC_SETTINGS = {"C": 1.0}
_EMBEDDING_SETTINGS = {
    "backbone": ("resnet18.a1_in1k", "vit_small_patch14_dinov2.lvd142m"),
    **_BACKBONE_SETTINGS,
}
# "embedding", if C is tuned or fixed.
_LOGISTIC_EMBEDDING = ImageModelPreset(
    "pooled", "l2", _LOGISTIC_SETTINGS | _EMBEDDING_SETTINGS
)

PRESETS = {
    "embedding": ImageModelPreset(
        "multilayer",
        "lda",
        {"shrinkage": 0.5, "feature_weighting": 0.0} | _EMBEDDING_SETTINGS,
        # Ties go to the first value, so the grid starts at its center.
        {"shrinkage": [0.3, 0.5, 0.1, 0.7, 0.01, 0.9]},
    ),
    "frequency": ImageModelPreset("constant", "prior", study_grid={}),
    "logistic_pixels": ImageModelPreset(
        "pixels",
        "l1",
        _LOGISTIC_SETTINGS,
        {"C": _make_log_grid(-3, -1)},
        {"C": _make_log_grid(-4, 0)},
    ),
    "logistic_size_intensity": ImageModelPreset(
        "size",
        "l1",
        _LOGISTIC_SETTINGS,
        {"C": _make_log_grid(-2, 2)},
        {"C": _make_log_grid(-4, 3)},
    ),
    "logistic_features": ImageModelPreset(
        "measurements",
        "l1",
        _LOGISTIC_SETTINGS,
        {"C": _make_log_grid(-2, 1)},
        {"C": _make_log_grid(-4, 3)},
    ),
    "mlp": ImageModelPreset(
        "pixels",
        "mlp",
        _TRAINING_SETTINGS | {"hidden": 128},
        _LEARNING_RATE_GRID,
        {
            "hidden": [32, 64, 128, 512, 1024],
            "learning_rate": _make_log_grid(-5, -1),
            "batch_size": [8, 16, 32, 64],
        },
    ),
    "lenet": ImageModelPreset(
        "pixels",
        "lenet",
        _TRAINING_SETTINGS,
        {"learning_rate": [1e-3, 3e-3]},
        {
            "learning_rate": _make_log_grid(-5, -1),
            "batch_size": [4, 8, 16, 32, 64, 128],
        },
    ),
    "pretrained": ImageModelPreset(
        "pooled", "mlp", _INCEPTION_SETTINGS, _LEARNING_RATE_GRID, _INCEPTION_STUDY_GRID
    ),
    "finetuned": ImageModelPreset(
        "trunk",
        "finetuned",
        _INCEPTION_SETTINGS | {"depth": 1},
        {"learning_rate": [1e-4]},
        _INCEPTION_STUDY_GRID | {"depth": [1, 2]},
    ),
}


def _is_named_grid(param_grid: Any) -> bool:
    return param_grid is None or isinstance(param_grid, str)


def get_setting_names(param_grid: Any, fixed_settings: Mapping[str, Any]) -> set[str]:
    """Return the names of the settings that the user tunes or fixes."""
    points = [] if _is_named_grid(param_grid) else ParameterGrid(param_grid)
    return set(fixed_settings).union(*points)


def get_preset(model: Any, setting_names: Collection[str]) -> ImageModelPreset:
    if isinstance(model, str):
        if model == "embedding" and "C" in setting_names:
            if "shrinkage" in setting_names:
                raise ValueError(
                    "model='embedding' takes shrinkage for LDA or C for logistic "
                    "regression, but got both. Use compare to choose between them."
                )
            return _LOGISTIC_EMBEDDING
        if model not in PRESETS:
            raise ValueError(
                f"Unknown model {model!r}."
                f"{suggest_closest_match(model, list(PRESETS))} Use one of "
                f"{list(PRESETS)}, or a function that returns an nn.Module."
            )
        return PRESETS[model]
    if not callable(model) or (
        hasattr(model, "forward") and not inspect.isclass(model)
    ):
        raise TypeError(
            "model must be a name, or a function or class that returns a new nn.Module "
            f"for each fit; got an instance of {type(model).__name__}."
        )
    factory_defaults = {
        name: parameter.default
        for name, parameter in inspect.signature(model).parameters.items()
        if name not in _FACTORY_ARGUMENTS
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    return ImageModelPreset(
        "pixels", "factory", factory_defaults | _TRAINING_SETTINGS, _LEARNING_RATE_GRID
    )


def make_candidates(
    preset: ImageModelPreset, param_grid: Any, fixed_settings: Mapping[str, Any]
) -> list[Candidate]:
    """Return candidates with complete settings, in the order that breaks ties.

    That is the order of a named grid, and increasing complexity for any other.
    """
    if _is_named_grid(param_grid):
        preset_grid = {None: preset.grid, "study": preset.study_grid}.get(param_grid)
        if preset_grid is None:
            raise ValueError(
                f"param_grid={param_grid!r} is not defined for this model. The only "
                "named grid is 'study', for the eight models of Wang et al. (2020)."
            )
        param_grid = {
            name: preset_grid[name]
            for name in preset_grid
            if name not in fixed_settings
        }
        points = list(ParameterGrid(param_grid))
    else:
        points = sorted(ParameterGrid(param_grid), key=get_complexity_key)
    tuned_names = list(dict.fromkeys(name for point in points for name in point))
    for name in [*tuned_names, *fixed_settings]:
        if name not in preset.settings:
            valid_names = list(preset.settings)
            raise ValueError(
                f"This model has no parameter {name!r}."
                f"{suggest_closest_match(name, valid_names)} Its parameters are "
                f"{valid_names}."
            )
        if name in tuned_names and name in fixed_settings:
            raise ValueError(
                f"The parameter {name!r} is both fixed and in param_grid. Set it only "
                "once."
            )
    candidate_settings = [
        preset.settings | dict(fixed_settings) | point for point in points
    ]
    for settings in candidate_settings:
        _check_settings(settings, preset)
    return [
        Candidate({name: settings[name] for name in tuned_names}, settings, None)
        for settings in candidate_settings
    ]


def _check_settings(settings: dict[str, Any], preset: ImageModelPreset) -> None:
    for name, value in settings.items():
        if value is inspect.Parameter.empty:
            raise ValueError(
                f"The factory needs {name!r}, which has no default. Set it in "
                "estimator_args or param_grid, or rename it to one of "
                f"{_FACTORY_ARGUMENTS}."
            )
        is_factory_setting = preset.head == "factory" and name not in _TRAINING_SETTINGS
        if (
            is_factory_setting
            or name == "backbone"
            or (name == "input_size" and value is None)
        ):
            continue
        if name == "precision":
            if value not in _PRECISIONS:
                raise ValueError(
                    f"precision must be one of {_PRECISIONS}, got {value!r}."
                )
        elif name in ("shrinkage", "feature_weighting"):
            check_unit_interval(name, value)
        else:
            check_positive(name, value)
        if name in _INTEGER_SETTINGS and not isinstance(value, Integral):
            raise ValueError(f"{name} must be an integer, got {value!r}.")
