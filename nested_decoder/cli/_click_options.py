"""The options that commands share, and the lazy call of an implementation."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import click


class UserPath(click.Path):
    """Path type that expands ``~``. Shells do not in quotes or in ``--out=~/x``."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)


# These exceptions report invalid input or a lack of resources, and need no traceback.
USER_ERRORS = (ValueError, TypeError, OSError, ImportError, MemoryError)
PATH = UserPath(path_type=Path)
EXISTING_FILE = UserPath(exists=True, dir_okay=False, path_type=Path)
EXISTING_DIRECTORY = UserPath(exists=True, file_okay=False, path_type=Path)


def split_commas(context: Any, option: Any, text: str | None) -> list[str] | None:
    return None if text is None else [item.strip() for item in text.split(",")]


def parse_numbers(
    context: Any, option: Any, text: str | None
) -> float | list[float] | None:
    if text is None:
        return None
    try:
        numbers = [float(item) for item in text.split(",")]
    except ValueError as error:
        raise click.BadParameter(f"expected numbers, got {text!r}.") from error
    return numbers if len(numbers) > 1 else numbers[0]


def combine_options(*options: Callable[..., Any]) -> Callable[..., Any]:
    def add_options(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options


OVERWRITE_OPTION = click.option(
    "--overwrite", is_flag=True, help="Replace existing output."
)
FIT_OPTIONS = combine_options(
    OVERWRITE_OPTION,
    click.option(
        "--dry-run",
        is_flag=True,
        help="Print the splits and the number of fits, and exit.",
    ),
    click.option(
        "--outer-folds",
        type=int,
        help="Number of outer folds.  [default: 5, or set by the groups]",
    ),
    click.option(
        "--inner-folds",
        type=int,
        help="Number of inner folds.  [default: 5, or set by the groups]",
    ),
    click.option(
        "--grid",
        multiple=True,
        metavar="NAME=A,B",
        help="Candidate values of a hyperparameter; repeatable.",
    ),
    click.option(
        "--scoring", help="Name of the scikit-learn scorer for model selection."
    ),
    click.option("--pos-label", help="Label of the positive class."),
    click.option(
        "--holdout",
        callback=split_commas,
        metavar="A,B",
        help="Groups to hold out for the final test.",
    ),
    click.option(
        "--train-on",
        metavar="COLUMN=A,B",
        help="Cross-decoding: tune and fit only on samples with these metadata values.",
    ),
    click.option(
        "--test-on",
        metavar="COLUMN=A,B",
        help="Cross-decoding: test only on samples with these metadata values.",
    ),
    click.option(
        "--permutations",
        type=click.IntRange(0),
        default=0,
        help="Number of permutations for the p-value.",
    ),
    click.option(
        "--permute",
        default="auto",
        help="Permutation scheme: auto, blocks, groups, shifts or samples.",
    ),
    click.option(
        "--seed",
        type=click.IntRange(0),
        default=0,
        help="Random seed for permutations and network training.",
    ),
    click.option(
        "--jobs", type=int, default=1, help="Number of workers; -1 uses all cores."
    ),
    click.option(
        "--device", default="auto", help="auto, cpu, or a PyTorch device such as cuda."
    ),
    click.option(
        "--scheduler",
        metavar="ADDRESS",
        help="Address of a Dask scheduler, or its .json scheduler file.",
    ),
    click.option(
        "--checkpoint",
        type=UserPath(file_okay=False, path_type=Path),
        help="Persistent checkpoint directory. The default checkpoint is deleted when "
        "the command succeeds.",
    ),
    click.option("--no-checkpoint", is_flag=True, help="Disable checkpointing."),
)
ANALYSIS_OPTIONS = combine_options(
    click.option(
        "--out",
        type=PATH,
        default="results",
        show_default=True,
        help="Output directory.",
    ),
    FIT_OPTIONS,
)
LINEAR_MODEL_OPTIONS = combine_options(
    click.option(
        "--estimator",
        "models",
        callback=split_commas,
        default="auto",
        help="Classifier (lda, svc, logistic, ridge_classifier, svc_l1, logistic_l1) "
        "or regressor (ridge, lasso, svr). A comma-separated list runs a comparison.  "
        "[default: lda, or svc if --grid names C]",
    ),
    click.option(
        "--percentiles",
        callback=split_commas,
        metavar="A,B",
        help="Candidate percentages of features to keep in screening.",
    ),
    click.option(
        "--standardize",
        type=click.Choice(["train", "group", "none"]),
        default="train",
        help="Standardize features by training set, by group, or not at all.",
    ),
    click.option(
        "--balanced", is_flag=True, help="Weight classes by inverse frequency."
    ),
)
CONDITIONS_OPTION = click.option(
    "--conditions", callback=split_commas, metavar="A,B", help="Labels to keep."
)
COLUMN_OPTIONS = combine_options(
    click.option(
        "--label-column",
        default="label",
        show_default=True,
        help="Name of the label column, or its 1-based index if there is no header.",
    ),
    click.option(
        "--group-column",
        default="group",
        show_default=True,
        help="Name of the group column, or its 1-based index if there is no header.",
    ),
    click.option(
        "--strata-column",
        help="Column of strata, such as sites, within which labels are permuted.",
    ),
    CONDITIONS_OPTION,
)
RUN_OPTIONS = combine_options(
    click.option("--task", help="Task label in a BIDS directory."),
    click.option(
        "--space",
        help="Output space of fMRIPrep, if it has several; fsaverage5 or fsnative "
        "select surfaces.",
    ),
    click.option(
        "--filter",
        multiple=True,
        metavar="ENTITY=A,B",
        help="Values of a BIDS entity to keep; repeatable.",
    ),
    click.option(
        "--exclude-runs",
        callback=split_commas,
        metavar="A,B",
        help="Run numbers, or entities such as sub-05_ses-1_run-3.",
    ),
    click.option(
        "--merge",
        multiple=True,
        metavar="LABEL=A,B",
        help="Conditions to keep under one label; repeatable.",
    ),
    click.option(
        "--group-by",
        type=click.Choice(["run", "session"]),
        help="Unit that the folds keep together.  [default: run]",
    ),
    click.option(
        "--derivatives", type=EXISTING_DIRECTORY, help="fMRIPrep output directory."
    ),
    click.option(
        "--confound-columns",
        callback=split_commas,
        metavar="A,B",
        help="Confounds to regress out, as column names or wildcard patterns.",
    ),
    click.option(
        "--confound-strategy",
        callback=split_commas,
        metavar="NAME",
        help="nilearn's denoising strategy: simple, scrubbing, compcor or ica_aroma, "
        "or components such as motion,high_pass.",
    ),
    click.option(
        "--confound-option",
        multiple=True,
        metavar="NAME=VALUE",
        help="Parameter of the strategy, such as fd_threshold=0.2; repeatable.",
    ),
    click.option(
        "--keep-non-steady-state",
        is_flag=True,
        help="Keep the initial volumes that fMRIPrep flags.",
    ),
    click.option("--lag", type=float, help="Hemodynamic lag in seconds.  [default: 5]"),
    click.option(
        "--t-r",
        type=float,
        help="Repetition time in seconds.  [default: from the sidecar or header]",
    ),
    click.option(
        "--samples",
        type=click.Choice(["volumes", "blocks", "betas"]),
        help="Type of samples to extract from each event.  [default: volumes]",
    ),
    click.option(
        "--beta-method",
        type=click.Choice(["lss", "lsa", "run"]),
        help="Estimation method for betas.  [default: lss]",
    ),
    click.option(
        "--hrf-model",
        type=click.Choice(["glover", "spm"]),
        help="Hemodynamic response function.  [default: glover]",
    ),
    click.option(
        "--high-pass",
        type=float,
        help="High-pass cutoff in hertz; 0 disables it.  [default: 1/128 for betas]",
    ),
)
EVENT_OPTIONS = combine_options(
    click.option(
        "--events",
        multiple=True,
        help="BIDS events files: a quoted glob pattern, or one option per run.",
    ),
    click.option("--subject", help="Subject label; required with a BIDS directory."),
    RUN_OPTIONS,
)


def run_command(module_name: str, function_name: str, options: dict[str, Any]) -> None:
    """Import and call a command's function, printing errors without a traceback."""

    def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        click.echo(f"Warning: {message}", err=True)

    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label that stdout cannot encode must not abort the analysis.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            getattr(import_module(f"{__package__}.{module_name}"), function_name)(
                options
            )
    except USER_ERRORS as error:
        raise click.ClickException(str(error) or type(error).__name__) from error
