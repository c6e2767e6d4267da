"""The scores of spheres or regions. The field names are keys of map.json."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from nilearn.surface import SurfaceImage

from nested_decoder.fmri._regions.geometry import (
    flatten_image,
    get_coordinates,
    make_image,
)


@dataclass(eq=False)
class MapTest:
    """Family-wise corrected p-values. Arrays have one item per sphere or region."""

    pvalues: np.ndarray
    null_maxima: np.ndarray  # one per permutation
    null_maps: np.ndarray  # of the first permutations, for a group map
    cluster_threshold: float | None = None  # None for regions
    cluster_labels: np.ndarray | None = None  # -1 outside the clusters
    cluster_pvalues: np.ndarray | None = None


@dataclass(eq=False)
class MapData:
    # The index of the sphere or region that each element displays, or -1. It is None
    # for regions of subjects that have different grids.
    index_img: Any
    scores: np.ndarray
    scoring: str
    chance: float  # NaN if it is unknown
    methods: str
    notes: list[str]
    region_names: list[Any] | None = None  # None for a searchlight
    region_columns: dict[str, np.ndarray] = field(default_factory=dict)
    test: MapTest | None = None

    @property
    def is_surface(self) -> bool:
        return isinstance(self.index_img, SurfaceImage)

    def find_elements(self) -> np.ndarray:
        """Return the scored elements, which for a searchlight are its centers."""
        return np.flatnonzero(flatten_image(self.index_img) >= 0)

    def make_value_image(self, values: np.ndarray | None, background: float) -> Any:
        if values is None or self.index_img is None:
            return None
        table = np.append(values, background).astype(float)
        return make_image(table[flatten_image(self.index_img)], self.index_img)

    def make_images(self) -> dict[str, Any]:
        """Return the images that exist, by the name of their file and of their plot."""
        images = {"scores": self.make_value_image(self.scores, 0)}
        if self.test is not None:
            images["pvalue"] = self.make_value_image(self.test.pvalues, 1)
            images["cluster_pvalue"] = self.make_value_image(
                self.test.cluster_pvalues, 1
            )
        return {name: image for name, image in images.items() if image is not None}

    def make_region_table(self) -> pd.DataFrame | None:
        if self.region_names is None:
            return None
        table = pd.DataFrame(
            self.region_columns, pd.Index(self.region_names, name="region")
        )
        return table if self.test is None else table.assign(pvalue=self.test.pvalues)

    def make_cluster_table(self) -> pd.DataFrame | None:
        test = self.test
        if test is None or test.cluster_labels is None:
            return None
        elements = self.find_elements()
        table = pd.DataFrame(
            get_coordinates(self.index_img, elements), columns=list("xyz")
        )
        if self.is_surface:
            parts = self.index_img.data.parts
            names = np.repeat(list(parts), list(map(len, parts.values())))
            table.insert(0, "hemisphere", names[elements])
        table = table.assign(
            peak_score=self.scores,
            peak_pvalue=test.pvalues,
            cluster_pvalue=test.cluster_pvalues,
        )[test.cluster_labels >= 0]
        clusters = table["peak_score"].groupby(test.cluster_labels[table.index])
        peaks = table.loc[clusters.idxmax()]
        peaks.insert(0, "size", clusters.size().to_numpy())
        peaks.insert(
            1,
            "mass",
            (clusters.sum() - clusters.size() * test.cluster_threshold).to_numpy(),
        )
        peaks = peaks.sort_values("mass", ascending=False, kind="stable")
        return peaks.set_axis(pd.RangeIndex(1, len(peaks) + 1, name="cluster"))
