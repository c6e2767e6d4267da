"""The public attributes and methods that all maps share."""

from __future__ import annotations

from typing import Any

import pandas as pd

from nested_decoder.results._maps import plots
from nested_decoder.results._maps.data import MapData
from nested_decoder.results._maps.report import summarize_map, write_map_report
from nested_decoder.results._reporting.page import ReportPath


class MapMethods:
    """The plots and the report of a map."""

    def _get_map_data(self) -> MapData:
        raise NotImplementedError

    def plot_map(self, kind: str = "scores", *, ax: Any = None, **options: Any) -> Any:
        """Plot the scores on the brain, with nilearn.

        Parameters
        ----------
        kind : {"scores", "pvalue", "cluster_pvalue"}, default="scores"
            Shows the scores above chance, or those with a corrected p-value of at most
            0.05, by the maximum statistic or by cluster mass.
        ax : Axes, optional
            A surface requires 3-D axes.
        **options
            Passed to nilearn's ``plot_stat_map`` or ``plot_surf_stat_map``.

        Returns
        -------
        Axes
        """
        return plots.plot_map(self._get_map_data(), kind, ax, **options)

    def plot_regions(self, *, ax: Any = None) -> Any:
        """Plot the scores of the best 40 regions, and whether each is significant.

        Parameters
        ----------
        ax : Axes, optional
            Axes to draw on. By default a new figure is created.

        Returns
        -------
        Axes
        """
        return plots.plot_regions(self._get_map_data(), ax)

    def methods(self) -> str:
        """Describe the analysis in a paragraph for a methods section.

        Returns
        -------
        str
        """
        return self._get_map_data().methods

    def report(self, path: ReportPath = None, *, overwrite: bool = False) -> str:
        """Render the HTML report, with an interactive viewer that works offline.

        Parameters
        ----------
        path : path, optional
            The file to write.
        overwrite : bool, default=False
            Whether an existing file at ``path`` is replaced.

        Returns
        -------
        str
            One self-contained HTML page.
        """
        return write_map_report(self._get_map_data(), path, overwrite)


def get_map_data(source: MapMethods) -> MapData:
    return source._get_map_data()  # noqa: SLF001


def format_map(data: MapData) -> str:
    lines = [f"{caption}: {value}" for caption, value in summarize_map(data).items()]
    return "\n".join(lines + [f"Note: {note}" for note in data.notes])


class BrainMap(MapMethods):
    """The scores of spheres or regions, and their corrected p-values."""

    def __init__(self, data: MapData) -> None:
        self._data = data

    def _get_map_data(self) -> MapData:
        return self._data

    @property
    def scores_img(self) -> Any:
        """The image of the test scores. It is 0 where nothing was scored."""
        return self._data.make_value_image(self._data.scores, 0)

    @property
    def pvalue_img(self) -> Any:
        """The p-values by the maximum statistic, with 1 where nothing was scored."""
        return self._data.make_images().get("pvalue")

    @property
    def cluster_pvalue_img(self) -> Any:
        """The p-value of each element's cluster, or 1. It is None for regions."""
        return self._data.make_images().get("cluster_pvalue")

    @property
    def cluster_table(self) -> pd.DataFrame | None:
        """The size, mass, peak and p-values of each cluster. It is None for regions."""
        return self._data.make_cluster_table()

    @property
    def region_table(self) -> pd.DataFrame | None:
        """The metrics and the p-value of each region. It is None for a searchlight."""
        return self._data.make_region_table()

    @property
    def region_pvalues(self) -> pd.Series | None:
        """The p-value of each region, by the maximum statistic."""
        table = self.region_table
        return None if table is None else table.get("pvalue")

    @property
    def null_maxima(self) -> Any:
        """The highest score under each permutation."""
        return self._data.test and self._data.test.null_maxima

    @property
    def notes(self) -> list[str]:
        """Messages that qualify the scores."""
        return self._data.notes

    def __repr__(self) -> str:
        return format_map(self._data)
