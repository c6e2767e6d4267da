import base64
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot

from nested_decoder import NestedDecoder, NestedSearchCV, compare, permutation_test
from tests.support.reference import make_data
from tests.support.surfaces import make_surface

HTML_LABEL = "<script>document.title='run'</script><b>"
UNICODE_LABEL = r"$\顔$ дом"
FAST_PARAMS = {"screening_percentile": [10, 100], "inner_cv": 2, "outer_cv": 3}


@pytest.fixture(scope="module")
def reports(brain):
    data = (
        brain.imgs,
        np.where(brain.labels == "face", HTML_LABEL, UNICODE_LABEL),
        brain.groups,
    )
    decoder = NestedDecoder(mask=brain.mask, **FAST_PARAMS)
    result = permutation_test(decoder, *data, n_permutations=19)
    comparison = compare(
        {
            HTML_LABEL: decoder,
            UNICODE_LABEL: NestedDecoder("logistic", brain.mask, **FAST_PARAMS),
        },
        *data,
    )
    return {
        "permutation_result": result,
        "permutation": result.report(),
        "comparison": comparison.report(),
    }


def test_report_starts_with_score_summary(reports):
    result, page = reports["permutation_result"], reports["permutation"]
    header, summary = (
        page[: page.index("<h2>")],
        result.results.summary().loc["roc_auc"],
    )
    for fragment in (
        f"{summary['mean']:.3f} ± {summary['std']:.3f}",
        f"{summary.approx_low:.3f} to",
        "0.500",
        f"<dd>{result.pvalue:.3g}<",
    ):
        assert fragment in header
    assert re.findall("<h2>(.*?)<", page) == [
        "Tuning",
        "Performance on unseen groups",
        "A closer look",
        "Methods",
    ]


@pytest.mark.parametrize("report_type", ["permutation", "comparison"])
def test_report_embeds_figures_with_labels_as_text(reports, report_type):
    sources = re.findall(r'(?:src|href)="([^"]*)"', reports[report_type])
    assert all(source.startswith("data:image/svg+xml;base64,") for source in sources)
    figures = [
        ElementTree.fromstring(base64.b64decode(source.split(",")[1]))
        for source in sources
    ]
    texts = {text for figure in figures for text in figure.itertext()}
    assert {HTML_LABEL, UNICODE_LABEL} <= texts


@pytest.mark.parametrize("report_type", ["permutation", "comparison"])
def test_report_escapes_labels_in_browser(reports, report_type, tmp_path):
    browser = shutil.which("chromium")
    if browser is None:
        pytest.skip("needs chromium")
    (path := tmp_path / "report.html").write_text(reports[report_type], "utf-8")
    flags = [
        "headless",
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
        f"user-data-dir={tmp_path / 'profile'}",
        "dump-dom",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("no-sandbox")
    command = [browser, *(f"--{flag}" for flag in flags), path.as_uri()]
    dom = subprocess.run(
        command, capture_output=True, check=True, timeout=120
    ).stdout.decode()
    assert "<title>Decoding report</title>" in dom
    assert "&lt;script&gt;" in dom
    assert UNICODE_LABEL in dom
    assert not re.search("<script|<b>", re.sub(r'alt="[^"]*"', "", dom))


def test_report_supports_other_analyses_and_rejects_existing_path(brain, tmp_path):
    X, y, groups = make_data()
    regression_search = NestedSearchCV("ridge", **FAST_PARAMS).fit(
        X, X[:, 0], groups, confounds=X[:, 1]
    )
    path = tmp_path / "report.html"
    assert "Confounds alone" in regression_search.results_.report(path)
    single_class_fold_search = NestedSearchCV(
        outer_cv=12, inner_cv=2, scoring="accuracy"
    ).fit(X, y, np.arange(48) // 4)
    assert "Confusion matrix" in single_class_fold_search.report()
    surface_decoder = NestedDecoder(**FAST_PARAMS).fit(
        make_surface(brain.X), brain.labels, brain.groups
    )
    assert "Haufe pattern: house" in surface_decoder.report()
    with pytest.raises(FileExistsError):
        single_class_fold_search.report(path)
    assert not pyplot.get_fignums()


def test_report_shows_metric_names_and_keeps_class_names():
    X, y, groups = make_data()
    labels = np.where(y == y[0], "f1", "r2")
    search = NestedSearchCV(outer_cv=3, inner_cv=2).fit(X, labels, groups)
    page = search.results_.report()
    assert "We classified f1, r2 from" in page
    assert "The test ROC AUC was" in page
    assert not re.search("roc_auc|balanced_accuracy|outer_fold", page)
