"""Plot a volume or surface map with nilearn."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

from nilearn.image import get_data

from nested_decoder.results._plotting.style import escape_label, get_or_create_axes


def plot_brain_map(
    image: Any, mask: Any, title: str, ax: Any, options: dict[str, Any]
) -> Any:
    from nilearn import plotting
    from nilearn.surface import SurfaceImage

    if isinstance(image, SurfaceImage):
        hemisphere = next(iter(image.data.parts))
        options = {"title": escape_label(title), "hemi": hemisphere} | options
        # nilearn centers the mesh in place, and the user's X references the same mesh.
        image = deepcopy(image)
        figure = plotting.plot_surf_stat_map(stat_map=image, axes=ax, **options)
        ax = figure.axes[0] if ax is None else ax
        for collection in ax.collections:
            collection.set_rasterized(True)  # a path per face takes megabytes of SVG
        return ax
    if ax is None:
        ax = get_or_create_axes(None, (7.5, 3))
        ax.figure.set_layout_engine("none")  # nilearn positions the axes that it adds
    ax.set_title(escape_label(title))
    if image.shape[2] == 1:
        options = {"display_mode": "z", "cut_coords": [image.affine[2, 3]]} | options
    # No background template, because the data need not be in a standard space.
    default_options = {
        "bg_img": None,
        "draw_cross": False,
        "symmetric_cbar": "vmin" not in options,
    }
    display = plotting.plot_stat_map(image, axes=ax, **default_options | options)
    if not get_data(mask).all():
        display.add_contours(mask, levels=[0.5], colors="0.6", linewidths=0.8)
    return ax
