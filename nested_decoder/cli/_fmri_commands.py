"""The declarations of the commands for fMRI data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from nested_decoder.cli._click_options import (
    ANALYSIS_OPTIONS,
    CONDITIONS_OPTION,
    EVENT_OPTIONS,
    EXISTING_DIRECTORY,
    EXISTING_FILE,
    FIT_OPTIONS,
    LINEAR_MODEL_OPTIONS,
    PATH,
    RUN_OPTIONS,
    combine_options,
    parse_numbers,
    run_command,
)

_PARTICIPANT_FLAGS = ("--participant-label", "--participant_label")


def _make_image_options(image_type: click.Path) -> Callable[..., Any]:
    return combine_options(
        click.option(
            "--mask",
            type=image_type,
            help="Mask image.  [default: the fMRIPrep mask, or computed from the data]",
        ),
        click.option(
            "--smoothing",
            callback=parse_numbers,
            metavar="A[,B]",
            help="Smoothing FWHM in millimeters; a list is tuned.",
        ),
        click.option(
            "--searchlight",
            type=float,
            metavar="RADIUS",
            help="Decode a sphere of this radius in millimeters around each voxel.",
        ),
        click.option(
            "--atlas", type=image_type, help="Label image; each region is decoded."
        ),
        click.option(
            "--region-names",
            type=EXISTING_FILE,
            help="Table with the columns index and name, such as a BIDS dseg.tsv.",
        ),
    )


class _BidsAppCommand(click.Command):
    """Accepts several values after --participant-label, as BIDS Apps do."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        expanded_args: list[str] = []
        for argument in args:
            follows_label = any(
                flag in _PARTICIPANT_FLAGS for flag in expanded_args[-2:-1]
            )
            is_level = argument in ("participant", "group")
            if follows_label and not argument.startswith("-") and not is_level:
                expanded_args.append(_PARTICIPANT_FLAGS[0])
            expanded_args.append(argument)
        return super().parse_args(ctx, expanded_args)


@click.command()
@LINEAR_MODEL_OPTIONS
@ANALYSIS_OPTIONS
def demo(**options: Any) -> None:
    """Decode built-in simulated fMRI data."""
    run_command("_fit_fmri", "run_demo", options)


@click.command()
@click.argument("images", nargs=-1, required=True)
@_make_image_options(EXISTING_FILE)
@click.option(
    "--labels",
    type=EXISTING_FILE,
    help="Table of labels and groups, with one row per volume.",
)
@click.option(
    "--participants",
    type=EXISTING_FILE,
    help="participants.tsv, matched to IMAGES by the sub- entity of their paths.",
)
@click.option(
    "--label-column",
    help="Column of the labels or targets: a name, or a 1-based index if --labels has "
    "no header.  [default: label, or trial_type for events]",
)
@click.option(
    "--group-column",
    help="Column of the groups, given like --label-column.  [default: group, or "
    "participant_id for --participants]",
)
@click.option(
    "--site-column",
    help="Column of --participants. Each outer fold tests one of its values.",
)
@click.option(
    "--strata-column",
    help="Column of strata within which labels are permuted.  [default: --site-column]",
)
@CONDITIONS_OPTION
@EVENT_OPTIONS
@LINEAR_MODEL_OPTIONS
@ANALYSIS_OPTIONS
def fmri(**options: Any) -> None:
    """Decode IMAGES with --labels, --participants or --events, or a BIDS directory."""
    run_command("_fit_fmri", "run_fmri", options)


@click.command(cls=_BidsAppCommand)
@click.argument("bids_dir", type=EXISTING_DIRECTORY)
@click.argument("out", type=PATH)
@click.argument("analysis_level", type=click.Choice(["participant", "group"]))
@click.option(
    *_PARTICIPANT_FLAGS,
    "participant_labels",
    multiple=True,
    metavar="LABEL...",
    help="Subjects to analyze.  [default: all that have the task]",
)
@_make_image_options(PATH)
@click.option(
    "--label-column",
    help="Events column of the labels or targets.  [default: trial_type]",
)
@CONDITIONS_OPTION
@RUN_OPTIONS
@LINEAR_MODEL_OPTIONS
@FIT_OPTIONS
def bids(**options: Any) -> None:
    """Decode each subject of an fMRIPrep study, or summarize the group.

    The participant level writes OUT/sub-*/, and skips subjects that are up to date. In
    --mask and --atlas, {subject} stands for the subject's label. The group level reads
    those results and writes OUT/group/; it needs no options.
    """
    level = options["analysis_level"]
    run_command(f"_study.{level}_level", f"run_{level}_level", options)
