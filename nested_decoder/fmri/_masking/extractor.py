"""Fit a masker, and extract a feature matrix from images with per-run filtering."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
from nibabel import Nifti1Image
from nilearn import signal
from nilearn.maskers import NiftiMasker, SurfaceMasker
from nilearn.surface import SurfaceImage

from nested_decoder._utils.warn import emit_warning
from nested_decoder.fmri._masking.images import open_images, read_volumes
from nested_decoder.fmri._masking.provenance import read_brain_mask
from nested_decoder.fmri._masking.surfaces import (
    compute_finite_vertex_mask,
    extract_surfaces,
)
from nested_decoder.fmri._masking.volumes import compute_mean_volume, extract_volumes

# In mm³. nilearn defines screening_percentile relative to this volume.
_MNI152_BRAIN_VOLUME = 1_882_989
_SURFACE_SETTINGS = ("smoothing_fwhm", "memory", "memory_level")
_VOLUME_SETTINGS = (
    *_SURFACE_SETTINGS,
    "target_affine",
    "target_shape",
    "mask_strategy",
    "mask_args",
)
_TEMPORAL_SETTINGS = ("detrend", "low_pass", "high_pass")


@dataclass(frozen=True)
class FeatureExtractor:
    masker: NiftiMasker | SurfaceMasker  # fitted
    cleaning: dict[str, Any]  # arguments of nilearn.signal.clean; empty to skip it

    def transform(
        self,
        images: list[Any],
        runs: np.ndarray | None,
        is_training: np.ndarray,
        n_threads: int,
    ) -> np.ndarray:
        """Return the masked data, of shape (n_samples, n_features).

        Only samples where ``is_training`` is True determine how missing values are
        handled in other samples.
        """
        fwhms = [self.masker.smoothing_fwhm or 0]
        return self.extract_matrices(images, fwhms, runs, is_training, n_threads)[0]

    def extract_matrices(
        self,
        images: list[Any],
        fwhms: Sequence[float],
        runs: np.ndarray | None,
        is_training: np.ndarray,
        n_threads: int,
    ) -> list[np.ndarray]:
        """Return the result of ``transform`` for each of ``fwhms``, from one read."""
        mask = self.masker.mask_img_
        _check_same_image_type(mask, images[0])
        if isinstance(mask, SurfaceImage):
            matrices = extract_surfaces(images, mask, fwhms, is_training)
        else:
            matrices = extract_volumes(
                images, self.masker, fwhms, is_training, n_threads
            )
        if self.cleaning:
            runs = np.zeros(len(is_training)) if runs is None else runs
            for X, run in product(matrices, np.unique(runs)):
                X[runs == run] = self._clean_run(X[runs == run])
        return matrices

    def with_smoothing(self, fwhm: float) -> FeatureExtractor:
        return replace(
            self, masker=copy(self.masker).set_params(smoothing_fwhm=fwhm or None)
        )

    def _clean_run(self, X: np.ndarray) -> np.ndarray:
        message = (
            "detrend, low_pass and high_pass apply to each run separately, and cannot "
            f"be applied to a run of {len(X)} volumes"
        )
        if len(X) < 3:
            raise ValueError(f"{message}: at least 3 volumes are required.")
        try:
            cleaned: np.ndarray = signal.clean(X, standardize=None, **self.cleaning)
        except ValueError as error:
            raise ValueError(f"{message}: {error}") from error
        return cleaned

    @property
    def brain_to_mask_ratio(self) -> float:
        mask = self.masker.mask_img_
        if isinstance(mask, SurfaceImage):
            return float(mask.mesh.n_vertices / self.masker.n_elements_)
        voxel_volume = abs(np.linalg.det(mask.affine[:3, :3]))
        return float(_MNI152_BRAIN_VOLUME / (voxel_volume * self.masker.n_elements_))


def fit_extractor(
    mask: Any, settings: dict[str, Any], images: list[Any], is_training: np.ndarray
) -> FeatureExtractor:
    """Fit a feature extractor with the decoder parameters in ``settings``.

    If ``mask`` is a masker, its parameters that are not None override ``settings``.
    """
    if isinstance(mask, NiftiMasker | SurfaceMasker):
        masker_params = mask.get_params(deep=False)
        for name in ("runs", "high_variance_confounds"):
            if masker_params.get(name) is not None and masker_params[name] is not False:
                raise ValueError(
                    f"A masker with {name} is not supported. Pass the runs as groups, "
                    "and remove confounds from each run before calling fit."
                )
        if (
            masker_params["standardize"]
            and masker_params["standardize"] != settings["standardize"]
        ):
            emit_warning(
                "The masker's standardize is ignored, because it would pool training "
                "and test samples. The decoder's standardize applies instead."
            )
        settings = settings | {
            name: value for name, value in masker_params.items() if value is not None
        }
        mask = getattr(mask, "mask_img_", mask.mask_img)

    is_surface = isinstance(images[0], SurfaceImage)
    _check_fwhm(settings["smoothing_fwhm"])
    for name in ("target_affine", "target_shape") * is_surface:
        if settings[name] is not None:
            raise ValueError(
                f"{name} must be None when X contains surface images, because it "
                f"resamples volumes; got {settings[name]!r}."
            )
    if mask is None and settings["mask_strategy"] in ("background", "epi"):
        # Both strategies use the mean image, which has no contrast after z-scoring.
        mask = read_brain_mask(images)
    cleaning = _make_cleaning_args(settings)
    if mask is not None:
        mask = _read_mask(mask)
        _check_same_image_type(mask, images[0])
    if is_surface:
        mask = compute_finite_vertex_mask(images, is_training) if mask is None else mask
        masker_class, setting_names, mean_image = SurfaceMasker, _SURFACE_SETTINGS, None
    else:
        mean_image = compute_mean_volume(images, is_training) if mask is None else None
        masker_class = NiftiMasker
        setting_names = _VOLUME_SETTINGS  # type: ignore[assignment]
    masker = masker_class(
        mask_img=mask,
        standardize=None,
        # NiftiMasker fails to fit a target_shape with reports=False.
        reports=settings["target_shape"] is not None,
        **{name: settings.get(name) for name in setting_names},
    )
    if cleaning:
        # Only for masker_.transform: FeatureExtractor filters each run separately.
        filter_params = {name: cleaning[name] for name in (*_TEMPORAL_SETTINGS, "t_r")}
        masker.set_params(**filter_params, clean_args=settings.get("clean_args"))
    return FeatureExtractor(masker.fit(mean_image), cleaning)


def parse_tuned_fwhms(argument: Any, mask: Any) -> list[float] | None:
    """Return the sorted values of a list of ``smoothing_fwhm``; None for one value."""
    if isinstance(argument, str) or not np.iterable(argument):
        return None
    if isinstance(argument, tuple) and len(argument) == 3:
        raise ValueError(
            f"smoothing_fwhm must be a number, or a list to tune; got {argument!r}. "
            "For a width per axis, apply nilearn.image.smooth_img beforehand."
        )
    if not len(values := list(argument)):
        raise ValueError("smoothing_fwhm must not be an empty list.")
    for value in values:
        _check_fwhm(value)
    if getattr(mask, "smoothing_fwhm", None) is not None:
        raise ValueError(
            f"smoothing_fwhm={argument!r} conflicts with the smoothing_fwhm of the "
            f"masker in mask, {mask.smoothing_fwhm!r}. Set only one of them."
        )
    return sorted({np.asarray(value or 0).item() for value in values})


def _check_fwhm(fwhm: Any) -> None:
    if fwhm is not None and not (isinstance(fwhm, Real) and 0 <= float(fwhm) < np.inf):
        raise ValueError(
            "smoothing_fwhm must be None or a finite, non-negative number of "
            f"millimeters, got {fwhm!r}."
        )


def _make_cleaning_args(settings: dict[str, Any]) -> dict[str, Any]:
    if not any(settings.get(name) for name in _TEMPORAL_SETTINGS):
        return {}
    if (settings["low_pass"] or settings["high_pass"]) and settings["t_r"] is None:
        raise ValueError(
            "low_pass and high_pass require t_r, the repetition time in seconds; got "
            "t_r=None."
        )
    cleaning = {name: settings.get(name) for name in (*_TEMPORAL_SETTINGS, "t_r")}
    cleaning["detrend"] = bool(cleaning["detrend"])
    return cleaning | (settings.get("clean_args") or {})


def _read_mask(mask: Any) -> Any:
    mask, *extra_images = open_images(mask)
    if isinstance(mask, SurfaceImage):
        values = np.concatenate([data.ravel() for data in mask.data.parts.values()])
    else:
        values = read_volumes(mask)
        if extra_images or values.shape[3] > 1:
            raise ValueError(
                f"mask must be a single 3-D image, got {1 + len(extra_images)} "
                f"image(s), the first of shape {mask.shape}."
            )
    nonzero_values = np.unique(values[np.isfinite(values) & (values != 0)])
    if not len(nonzero_values):
        raise ValueError("The mask is empty: all its values are 0 or non-finite.")
    if len(nonzero_values) > 1:
        raise ValueError(
            f"The mask must be binary, but has {len(nonzero_values)} distinct "
            "nonzero values. Threshold it, for example with "
            "nilearn.image.binarize_img."
        )
    if isinstance(mask, SurfaceImage):
        hemispheres = {
            name: data.ravel() == nonzero_values[0]
            for name, data in mask.data.parts.items()
        }
        return SurfaceImage(mask.mesh, hemispheres)
    return Nifti1Image(
        (values[..., 0] == nonzero_values[0]).astype(np.uint8), mask.affine
    )


def _check_same_image_type(mask: Any, image: Any) -> None:
    if isinstance(mask, SurfaceImage) != isinstance(image, SurfaceImage):
        raise TypeError(
            "The mask and the images must both be volumes, or both surfaces; got "
            f"{type(mask).__name__} and {type(image).__name__}."
        )
