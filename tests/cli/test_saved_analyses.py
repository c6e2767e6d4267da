"""Commands applied to the output of earlier releases and to saved estimators."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nested_decoder import LinearPredictor, NestedDecoder, load_estimator
from tests.support import SAVED_DIRECTORY, stored_estimators
from tests.support.commands import FAST_OPTIONS, read_predictions, run_command

pytestmark = pytest.mark.usefixtures("working_directory")


def test_report_command_loads_analysis_format_1():
    shutil.copytree(SAVED_DIRECTORY / "analysis_1", "results")
    run_command("report results --out report.html")
    html = Path("report.html").read_text(encoding="utf-8")
    stored_report = json.loads(Path("results/analysis.json").read_bytes())["report"]
    assert f"<dd>{stored_report['pvalue']:.3g}</dd>" in html
    for text in (
        stored_report["methods"],
        *stored_report["remarks"],
        *stored_report["figures"],
    ):
        assert text in html


def test_predict_command_loads_analysis_format_1():
    stored_estimators.write_command_inputs()
    shutil.copytree(SAVED_DIRECTORY / "analysis_1", "results")
    # --lag is omitted to test its recovery from the remark that release 0.1.0 stored.
    actual = read_predictions("predict results run?.nii --events run?.tsv")
    expected = pd.read_csv(SAVED_DIRECTORY / "analysis_1_predictions.tsv", sep="\t")
    assert actual["y_pred"].tolist() == expected["y_pred"].tolist()
    np.testing.assert_allclose(actual["decision"], expected["decision"], atol=1e-4)


def test_fmri_command_replaces_analysis_format_1():
    stored_estimators.write_command_inputs()
    shutil.copytree(SAVED_DIRECTORY / "analysis_1", "results")
    run_command(f"fmri run?.nii --events run?.tsv --lag 2 --overwrite {FAST_OPTIONS}")
    decoder = load_estimator("results")
    assert isinstance(decoder, NestedDecoder)
    np.testing.assert_array_equal(decoder.coef_, LinearPredictor.load("results").coef)
    assert not Path("results/null_scores.tsv").exists()


@pytest.mark.parametrize("name", ["pipeline", "filtered"])
def test_predict_command_applies_estimator_saved_from_python(name):
    case = stored_estimators.make_case(name, None)
    estimator, X = case.fit(), case.predict_arguments["X"]
    estimator.save("model")
    if name == "pipeline":
        X.iloc[:, ::-1].to_csv(path := "new.csv", index=False)
    else:
        X.to_filename(path := "new.nii")
    np.testing.assert_allclose(
        read_predictions(f"predict model {path}")["decision"],
        estimator.decision_function(X),
    )
