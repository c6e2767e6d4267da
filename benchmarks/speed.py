"""Time every feature against its fastest baseline, on simulated data.

    python benchmarks/speed.py [suite ...]

The output is Markdown tables. All worker processes are started before timing.
"""

from __future__ import annotations

import argparse
import os
import warnings

import commands
import features
import matplotlib
import models
import numpy as np
import peers
import scale
import wrappers

from nested_decoder import NestedSearchCV


def start_workers() -> None:
    rows = np.arange(120)
    data = rows[:, None] % 7.0, rows % 2, rows // 10
    peers.run_nested_grid_search(peers.MODELS["svc"], {}, [100], *data)
    NestedSearchCV("svc_l1", n_jobs=2).fit(*data)


def main() -> None:
    modules = (models, features, wrappers, commands, scale)
    suites = {
        name: suite for module in modules for name, suite in module.SUITES.items()
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(suites)}")
    parser.add_argument("--skip", nargs="*", default=[], help="estimators to leave out")
    options = parser.parse_args()
    requested_suites = options.suites or list(suites)
    models.SKIPPED_ESTIMATORS.update(options.skip)
    if set(requested_suites) - set(suites):
        parser.error(f"the suites are {', '.join(suites)}")
    warnings.simplefilter("ignore")
    os.environ["PYTHONWARNINGS"] = "ignore"
    matplotlib.use("Agg")
    for name in requested_suites:
        start_workers()
        suites[name]()


if __name__ == "__main__":
    main()
