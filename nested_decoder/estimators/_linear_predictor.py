"""Export, save and load the final linear model of an estimator, without pickle.

nilearn is imported lazily, because a model of a table does not need it.
"""

from __future__ import annotations

import io
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nested_decoder._backends.linear.backend import LinearModel
from nested_decoder._backends.predictions import Predictions, decode_labels
from nested_decoder._backends.protocol import Weights
from nested_decoder.estimators._input_scale import InputScale
from nested_decoder.estimators._matrix import get_fill_values, get_input_scale
from nested_decoder.estimators._missing_values import (
    check_new_matrix,
    impute_new_matrix,
)
from nested_decoder.estimators._standardize import zscore_groups
from nested_decoder.results._results import NestedResults
from nested_decoder.results._saved_files import LINEAR_MODEL_FORMAT
from nested_decoder.results._storage import SerializedModel, read_model, save_results

if TYPE_CHECKING:
    from nilearn.maskers import NiftiMasker


@dataclass(repr=False, eq=False)
class LinearPredictor:
    """The final linear model of a decoder of volumes, or of a ``NestedSearchCV``.

    Create one with :meth:`from_estimator` or :meth:`load`.

    Attributes
    ----------
    results : NestedResults
        The results of the nested analysis.
    coef : ndarray of shape (outputs, features)
        There is one output for two classes and in regression, otherwise one per class.
    intercept : ndarray of shape (outputs,)
    masker : NiftiMasker or None
        Converts volumes to features. None for a ``NestedSearchCV``.
    feature_names : list of str, or None
        The columns of the DataFrame that was passed to ``fit``.
    """

    results: NestedResults
    coef: np.ndarray
    intercept: np.ndarray
    masker: NiftiMasker | None
    feature_names: list[str] | None
    _input_scale: InputScale | None = None
    _fill_values: np.ndarray | None = None

    @classmethod
    def from_estimator(cls, estimator: Any) -> LinearPredictor:
        """Extract the final model of a fitted estimator.

        Parameters
        ----------
        estimator : NestedDecoder, NestedDecoderRegressor or NestedSearchCV
            Its final model must be linear, and fitted without confounds,
            ``normalize_by``, temporal filtering, resampling or surface images.

        Returns
        -------
        LinearPredictor
        """
        results, masker = estimator.results_, getattr(estimator, "masker_", None)
        if reason := find_export_obstacle(estimator):
            raise ValueError(
                f"estimator cannot be exported as a LinearPredictor: {reason}. Use "
                "estimator.save instead."
            )
        feature_names = getattr(estimator, "feature_names_in_", None)
        feature_names = None if feature_names is None else feature_names.tolist()
        return cls(
            results,
            estimator.coef_,
            estimator.intercept_,
            masker,
            feature_names,
            get_input_scale(estimator),
            get_fill_values(estimator),
        )

    def predict(self, X: Any, groups: Any = None) -> np.ndarray:
        """Predict a class or a value for each sample.

        Parameters
        ----------
        X : images, array or DataFrame
            New samples, in the form that was fitted.
        groups : array of shape (samples,), optional
            Required after a fit with ``standardize="group"``.

        Returns
        -------
        ndarray of shape (samples,)
        """
        labels = compute_linear_predictions(self, X, groups).labels[0]
        return decode_labels(labels, np.array(self.results.classes))

    def decision_function(self, X: Any, groups: Any = None) -> np.ndarray:
        """Compute the decision values.

        Parameters
        ----------
        X, groups
            As in ``predict``.

        Returns
        -------
        ndarray of shape (samples, classes), or (samples,) for two classes
        """
        decision = compute_linear_predictions(self, X, groups).decision_values[0]
        return decision[:, 0] if decision.shape[1] == 1 else decision

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the results, ``linear_model.json`` and ``linear_model.npz``.

        Parameters
        ----------
        folder : path
            The output directory. It is created if necessary.
        overwrite : bool, default=False
            Whether the files of an earlier ``save`` are replaced.
        """
        arrays: dict[str, Any] = {"coef": self.coef, "intercept": self.intercept}
        if self._fill_values is not None:
            arrays["fill_values"] = self._fill_values
        if self.masker is not None:
            mask = self.masker.mask_img_
            arrays |= {
                "mask": np.asarray(mask.dataobj, np.uint8),
                "affine": mask.affine,
            }
        np.savez_compressed(buffer := io.BytesIO(), **arrays)
        description = {
            "feature_names": self.feature_names,
            "input_scale": self._input_scale and asdict(self._input_scale),
        }
        model = SerializedModel(LINEAR_MODEL_FORMAT, description, buffer.getvalue())
        save_results(
            Path(folder).expanduser(), self.results, model, overwrite=overwrite
        )

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> LinearPredictor:
        """Load a linear model.

        Parameters
        ----------
        folder : path
            Contains ``linear_model.json``.

        Returns
        -------
        LinearPredictor
        """
        directory = Path(folder).expanduser()
        model = read_model(directory, LINEAR_MODEL_FORMAT)
        description, arrays = model.description, model.read_arrays()
        results = NestedResults.load(directory)
        input_scale = description.get("input_scale")
        masker = None
        if "mask" in arrays:
            fwhm = results.settings["smoothing_fwhm"]
            masker = _make_masker(arrays["mask"], arrays["affine"], fwhm)
        return cls(
            results,
            arrays["coef"],
            arrays["intercept"],
            masker,
            description["feature_names"],
            input_scale and InputScale(**input_scale),
            arrays.get("fill_values"),
        )


def compute_linear_predictions(
    predictor: LinearPredictor, X: Any, groups: Any
) -> Predictions:
    if predictor.masker is not None:
        X = _extract_features(predictor.masker, X)
    else:
        X = check_new_matrix(
            X[predictor.feature_names]
            if predictor.feature_names and hasattr(X, "columns")
            else X,
            predictor._fill_values,
        )
    if X.shape[1] != predictor.coef.shape[1]:
        raise ValueError(
            f"X must have {predictor.coef.shape[1]} features, got {X.shape[1]}."
        )
    if predictor.results.settings["standardize"] == "group":
        X = zscore_groups(X, groups)
    X = impute_new_matrix(X, predictor._fill_values)
    if predictor._input_scale:
        predictor._input_scale.check_new_samples(
            X, per_sample=predictor.masker is not None
        )
    model = LinearModel(
        Weights(predictor.coef, predictor.intercept),
        None,
        not predictor.results.classes,
    )
    return model.predict(X)


def find_export_obstacle(estimator: Any) -> str | None:
    """Return why a fitted estimator has no ``LinearPredictor``, or None."""
    for name in ("confounds", "cleaning", "normalization"):
        if estimator.results_.settings.get(name):
            return f"it uses {name}"
    masker = getattr(estimator, "masker_", None)
    if masker is not None and not _is_exportable(masker):
        return "it uses surfaces or resampling"
    return "it is not linear" if estimator.coef_ is None else None


def _is_exportable(masker: Any) -> bool:
    from nilearn.maskers import NiftiMasker

    return isinstance(masker, NiftiMasker) and masker.target_affine is None


def _make_masker(
    mask: np.ndarray, affine: np.ndarray, fwhm: float | None
) -> NiftiMasker:
    from nibabel import Nifti1Image
    from nilearn.maskers import NiftiMasker

    mask_image = Nifti1Image(mask, affine)
    return NiftiMasker(mask_image, smoothing_fwhm=fwhm, reports=False).fit()


def _extract_features(masker: NiftiMasker, X: Any) -> np.ndarray:
    from nested_decoder.fmri._masking.extractor import FeatureExtractor
    from nested_decoder.fmri._masking.images import count_samples, open_images

    images = open_images(X)
    is_training = np.zeros(sum(map(count_samples, images)), dtype=bool)
    return FeatureExtractor(masker, {}).transform(images, None, is_training, 1)
