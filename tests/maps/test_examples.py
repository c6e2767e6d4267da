import runpy
from pathlib import Path

import pytest
from matplotlib import pyplot

EXAMPLE_PATHS = sorted((Path(__file__).parents[2] / "examples/maps").glob("plot_*.py"))


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("path", EXAMPLE_PATHS, ids=lambda path: path.stem)
def test_map_example_finds_an_effect(path, real_data, monkeypatch):
    monkeypatch.setenv("NESTED_DECODER_DATA", str(real_data.resolve()))
    result = runpy.run_path(str(path))["result"]
    is_group_map = path.stem == "plot_group_map"
    assert (
        result.pvalue_img.get_fdata().min() if is_group_map else result.pvalue
    ) <= 0.05
    assert pyplot.get_fignums()
