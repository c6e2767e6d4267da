"""The sentences of a methods paragraph on the preprocessing of fMRI runs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nested_decoder.results._formatting import format_range, join_unique
from nested_decoder.results._tables import AnalysisSettings

_RUN_OUTPUT_PHRASES = {
    "volumes": "the volumes of each event",
    "blocks": "the mean volume of each event",
    "betas": "betas",
}
_BETA_METHOD_PHRASES = {
    "lss": "least squares separate, LSS",
    "lsa": "least squares all, LSA",
    "run": "one per condition and run",
}


def describe_runs(settings: AnalysisSettings) -> Iterator[str]:
    options = settings.get("run_preprocessing")
    if not options:
        return
    steps = ["detrended"]
    if options.get("high_pass"):
        steps.append(f"high-pass filtered at {options['high_pass']:.3g} Hz by cosines")
    if confounds_text := _describe_confounds(options):
        steps.append(f"cleared of confounds ({confounds_text})")
    t_r_text = (
        f" (TR {join_unique(options['used_t_rs'])} s)" if "used_t_rs" in options else ""
    )
    yield (
        f"Each whole run{t_r_text}, test runs included, was {', '.join(steps)} and "
        "z-scored, without labels."
    )
    yield from _describe_censoring(options)
    samples_text = _RUN_OUTPUT_PHRASES.get(
        options.get("output", ""), "taken from the events"
    )
    if options.get("output") == "betas":
        method_text = _BETA_METHOD_PHRASES.get(
            options.get("beta_method", ""), "mixed methods"
        )
        samples_text += (
            f" ({method_text}; {options.get('hrf_model', 'mixed')} response)"
        )
    lag_text = f"a lag of {options['lag']:g} s" if "lag" in options else "several lags"
    yield f"Samples were {samples_text}, at {lag_text}."
    if any(options.get("start_times", ())):
        yield f"First volumes were timed at {join_unique(options['start_times'])} s."
    yield from _describe_labels(options)


def _describe_confounds(options: dict[str, Any]) -> str:
    phrases = list(options.get("confound_columns") or [])
    if parameters := dict(options.get("confound_strategy") or {}):
        name = parameters.pop("denoise_strategy", None) or " + ".join(
            parameters.pop("strategy")
        )
        settings = "".join(f", {key}={value}" for key, value in parameters.items())
        phrases.insert(0, f"nilearn's strategy '{name}'{settings}")
    text = join_unique(phrases)
    counts = options.get("confound_counts")
    if counts and ("*" in text or options.get("confound_strategy")):
        text += f"; {format_range(counts)} regressors per run"
    return text


def _describe_censoring(options: dict[str, Any]) -> Iterator[str]:
    if not {"volume_count", "non_steady_count", "censored_count"} <= set(options):
        return
    counts = {
        "non-steady-state volumes": options["non_steady_count"],
        "outlier volumes": options["censored_count"] - options["non_steady_count"],
    }
    if phrases := [f"{count} {name}" for name, count in counts.items() if count]:
        yield (
            f"Before that, {' and '.join(phrases)} of {options['volume_count']} were "
            "censored."
        )


def _describe_labels(options: dict[str, Any]) -> Iterator[str]:
    if options.get("label_column", "trial_type") != "trial_type":
        yield f"Labels were read from the events column {options['label_column']}."
    if isinstance(conditions := options.get("conditions"), dict):
        merges = [
            f"{join_unique(values)} as {label}"
            for label, values in conditions.items()
            if values != [label]
        ]
        if merges:
            yield f"Conditions were relabeled: {'; '.join(merges)}."
    if options.get("group_by") == "session":
        yield "Each session was one group."
