import runpy
from pathlib import Path

import pytest
from matplotlib import pyplot

from nested_decoder._backends.linear.backend import LinearModel

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"
# The cell examples download pretrained weights, so only the docs build runs them.
EXAMPLE_PATHS = sorted(
    set(EXAMPLES_DIRECTORY.glob("plot_*.py"))
    - {EXAMPLES_DIRECTORY / name for name in ("plot_plate.py", "plot_tcells.py")}
)


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("path", EXAMPLE_PATHS, ids=lambda path: path.stem)
def test_example_scores_above_chance_with_linear_backend(
    path, request, tmp_path, monkeypatch
):
    if "haxby" in path.name:
        data_directory = request.getfixturevalue("real_data").resolve()
        monkeypatch.setenv("NESTED_DECODER_DATA", str(data_directory))
    monkeypatch.chdir(tmp_path)
    decoder = runpy.run_path(str(path))["decoder"]
    assert decoder.results_.mean_score > 0.6
    assert isinstance(decoder._model.members[0], LinearModel)
    assert pyplot.get_fignums()
