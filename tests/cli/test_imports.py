"""The libraries that ``predict`` and ``report`` import, each in a new process."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from nested_decoder import LinearPredictor, load_estimator
from tests.support import SAVED_DIRECTORY, stored_estimators
from tests.support.commands import FAST_OPTIONS, run_command

pytestmark = pytest.mark.usefixtures("working_directory")

COMMAND_SCRIPT = """
import pathlib, sys
from nested_decoder.cli import main

main(standalone_mode=False)
pathlib.Path("modules.txt").write_text("\\n".join(sys.modules))
"""
NEUROIMAGING_MODULES = {"nibabel", "nilearn"}
CELL_IMAGE_MODULES = {"imagecodecs", "skimage", "tifffile", "timm", "torch"}
REPORT_MODULES = {"jinja2", "matplotlib"}
UNUSED_FOR_TABLES = NEUROIMAGING_MODULES | CELL_IMAGE_MODULES | REPORT_MODULES
# nilearn's maskers import jinja2.
UNUSED_FOR_VOLUMES = CELL_IMAGE_MODULES | {"matplotlib", "nilearn.plotting", "skops"}


def list_imported_modules(command_line):
    subprocess.run(
        [sys.executable, "-c", COMMAND_SCRIPT, *command_line.split()], check=True
    )
    return set(Path("modules.txt").read_text().splitlines())


def list_prediction_modules(arguments):
    """Run ``predict``, and check its output against that of the test process."""
    modules = list_imported_modules(f"predict {arguments} --out predictions.tsv")
    expected = run_command(f"predict {arguments}")
    assert Path("predictions.tsv").read_text("utf-8") == expected
    return modules


def copy_saved_directory(name):
    shutil.copytree(SAVED_DIRECTORY / name, "results")


def write_table():
    stored_estimators.make_table(1).assign(
        label=stored_estimators.LABELS, group=stored_estimators.GROUPS
    ).to_csv("table.csv", index=False)


@pytest.mark.parametrize(
    "name", ["analysis_1", "embedding_1", "estimator_1/svr", "version_1"]
)
def test_report_command_imports_no_modeling_library(name):
    copy_saved_directory(name)
    modules = list_imported_modules("report results --out report.html")
    assert modules >= REPORT_MODULES
    assert not modules & (NEUROIMAGING_MODULES | CELL_IMAGE_MODULES)
    assert not modules & {"matplotlib.pyplot", "scipy.stats", "sklearn", "skops"}


@pytest.mark.parametrize("directory", ["results", "weights"])
def test_predict_command_on_table_imports_no_image_library(directory):
    write_table()
    run_command(f"table table.csv {FAST_OPTIONS}")
    LinearPredictor.from_estimator(load_estimator("results")).save("weights")
    modules = list_prediction_modules(f"{directory} table.csv")
    assert not modules & {*UNUSED_FOR_TABLES, "skops"}


def test_predict_command_with_pipeline_imports_no_image_library():
    write_table()
    stored_estimators.make_case("pipeline", None).fit().save("results")
    modules = list_prediction_modules("results table.csv")
    assert "skops" in modules
    # skops imports all of scikit-learn, and with it PyTorch and Dask, if installed.
    assert not modules & {*NEUROIMAGING_MODULES, "matplotlib", "timm"}


def test_predict_command_on_volumes_imports_no_plotting_library():
    stored_estimators.write_command_inputs()
    copy_saved_directory("estimator_1/volumes")
    assert not list_prediction_modules("results run0.nii") & UNUSED_FOR_VOLUMES


@pytest.mark.parametrize("is_released_format", [False, True])
def test_predict_command_on_events_imports_no_plotting_library(is_released_format):
    stored_estimators.write_command_inputs()
    inputs = "run?.nii --events run?.tsv"
    if is_released_format:
        copy_saved_directory("analysis_1")
    else:
        run_command(f"fmri {inputs} --lag 2 {FAST_OPTIONS}")
    modules = list_prediction_modules(f"results {inputs}")
    assert not modules & {*UNUSED_FOR_VOLUMES, "nilearn.glm"}


def test_predict_command_on_cells_imports_no_neuroimaging_library():
    pytest.importorskip("timm")
    copy_saved_directory("embedding_1")
    Image.fromarray(stored_estimators.make_crops(2)[0]).save("cell.png")
    modules = list_prediction_modules("results cell.png")
    assert not modules & {*NEUROIMAGING_MODULES, *REPORT_MODULES, "skops"}
