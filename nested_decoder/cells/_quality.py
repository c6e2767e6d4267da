"""A filter for crops that contain no usable cell."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.stats import entropy


@dataclass(frozen=True)
class QualityFilter:
    """A filter that drops flat, dim and oversized crops.

    The defaults are those of Wang et al. (2020), for 8-bit T cells.

    Parameters
    ----------
    min_entropy : float, default=4.0
        A crop is flat if the Shannon entropy of its values, in bits, is below this.
    dim_entropy : float, default=4.7
        A crop is dim if its entropy is below ``dim_entropy`` and the sum of its pixels
        is below ``dim_sum``.
    dim_sum : float, default=3500
        The threshold of the pixel sum, in 8-bit units. 16-bit values, and floats up
        to 1, are rescaled to these units.
    max_size : int, default=82
        A crop is oversized if its height or width, in pixels, exceeds this.
    """

    min_entropy: float = 4.0
    dim_entropy: float = 4.7
    dim_sum: float = 3500
    max_size: int = 82

    def __call__(self, image: np.ndarray) -> str | None:
        """Return the reason to drop ``image``, or None to keep it.

        Parameters
        ----------
        image : ndarray of shape (height, width) or (channels, height, width)
            The crop.

        Returns
        -------
        {"flat", "dim", "oversized"} or None
        """
        entropy_bits = entropy(np.unique(image, return_counts=True)[1], base=2)
        if entropy_bits < self.min_entropy:
            return "flat"
        if entropy_bits < self.dim_entropy and _compute_8_bit_sum(image) < self.dim_sum:
            return "dim"
        return "oversized" if max(image.shape[-2:]) > self.max_size else None


def _compute_8_bit_sum(image: np.ndarray) -> float:
    total = float(image.sum(dtype=float))
    if image.dtype == np.uint16:
        return total / 257
    return total * 255 if image.dtype.kind == "f" and image.max() <= 1 else total
