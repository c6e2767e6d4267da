"""Linear maps from the cleaned volumes of a run to its betas."""

from __future__ import annotations

import numpy as np
import pandas as pd

DEFAULT_LAG = 5.0  # seconds; the HRF already includes this delay
_HRF_DURATION_SECONDS = 32.0
# Limits the inflation of noise variance by collinear regressors to a factor of 20.
_MIN_EIGENVALUE = 0.05
_SHORT_RESPONSE_ENERGY = 4.0  # seconds at unit peak
_MIN_ENERGY_FRACTION = 0.02
_MIN_PEAK_FRACTION = 0.1


def compute_responses(
    events: pd.DataFrame,
    is_retained: np.ndarray,
    t_r: float,
    lag: float,
    hrf_model: str,
) -> tuple[np.ndarray, np.ndarray]:
    """Convolve each event with the HRF.

    Return the responses in the volumes where ``is_retained`` is True, of shape
    (n_retained_volumes, n_events), and a mask of the events whose response has enough
    energy in those volumes to estimate a beta.
    """
    from nilearn.glm.first_level import compute_regressor

    volume_count = len(is_retained)
    margin = int(np.ceil(_HRF_DURATION_SECONDS / t_r))
    times = np.arange(volume_count + 3 * margin) * t_r
    onsets = events["onset"].to_numpy() + lag - DEFAULT_LAG + margin * t_r
    ends = onsets + events["duration"].to_numpy()
    onsets, ends = np.clip([onsets, ends], 0, times[-margin])
    responses = np.zeros((len(times), len(events)))
    for index, (onset, end) in enumerate(zip(onsets, ends, strict=True)):
        condition = [[onset], [end - onset], [1.0]]
        responses[:, index] = compute_regressor(condition, hrf_model, times)[0][:, 0]
    peaks = responses.max(axis=0)
    responses /= peaks
    run_responses = responses[margin : margin + volume_count][is_retained]
    min_energy = np.minimum(
        (responses**2).sum(axis=0) / 2, _SHORT_RESPONSE_ENERGY / t_r
    )
    is_observed = (run_responses**2).sum(axis=0) >= min_energy
    # An impulse among long events would otherwise get a beta far above the others.
    is_impulse = peaks < _MIN_PEAK_FRACTION * peaks.max(initial=0)
    if is_impulse.any():
        peaks[is_impulse] = np.median(peaks[~is_impulse])
    return run_responses * peaks, is_observed


def make_beta_operator(
    targets: np.ndarray,
    selected_sum: np.ndarray,
    unselected_sum: np.ndarray,
    nuisance_basis: np.ndarray,
    beta_method: str,
    run_name: str,
) -> np.ndarray:
    """Return the (n_targets, n_volumes) matrix that maps a time series to its betas.

    ``targets`` has shape (n_volumes, n_targets). ``selected_sum`` and
    ``unselected_sum`` are the summed responses of the events that are and are not in
    ``conditions``.
    """

    def remove_nuisance(values: np.ndarray) -> np.ndarray:
        return np.asarray(values - nuisance_basis @ (nuisance_basis.T @ values))

    volume_count, target_count = targets.shape
    if beta_method != "lss" and target_count + nuisance_basis.shape[1] >= volume_count:
        raise ValueError(
            f"{run_name} has {volume_count} volumes, too few for {target_count} betas "
            f"with beta_method={beta_method!r}. Use beta_method='lss'."
        )
    residuals = remove_nuisance(targets)
    energy = targets.var(axis=0) * volume_count
    if ((residuals**2).sum(axis=0) <= _MIN_ENERGY_FRACTION * energy).any():
        raise ValueError(
            f"In {run_name}, drifts and confounds explain at least "
            f"{1 - _MIN_ENERGY_FRACTION:.0%} of the response to an event, so its beta "
            "cannot be estimated. Lower high_pass, or use fewer confounds."
        )
    selected_sum = remove_nuisance(selected_sum)
    unselected_sum = remove_nuisance(unselected_sum)
    if beta_method == "lss":
        regressors = residuals.T
        columns = (regressors, selected_sum - regressors, unselected_sum)
        design = np.stack(np.broadcast_arrays(*columns), -1)
        return _invert_design(design)[:, 0]
    remainder = selected_sum - residuals.sum(axis=1)
    design = np.column_stack([residuals, remainder, unselected_sum])
    return _invert_design(design)[:target_count]


def _invert_design(design: np.ndarray) -> np.ndarray:
    """Return the pseudo-inverse, with eigenvalues clipped at ``_MIN_EIGENVALUE``."""
    norms = np.linalg.norm(design, axis=-2, keepdims=True)
    # A column that sums no events is zero up to rounding error; do not amplify it.
    norms[norms < 1e-6 * norms.max()] = np.inf
    U, singular_values, Vt = np.linalg.svd(design / norms, full_matrices=False)
    inverse_values = singular_values / np.maximum(singular_values**2, _MIN_EIGENVALUE)
    return np.asarray(((U * inverse_values[..., None, :]) @ Vt / norms).mT)
