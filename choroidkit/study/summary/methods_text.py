"""The methods section's paragraphs on change and on statistics."""

from collections import Counter
from collections.abc import Iterator

from choroidkit.data.issues import Status
from choroidkit.quality.status import read_issue_types, select_main_cause
from choroidkit.results.methods_text import format_count, format_list
from choroidkit.study.longitudinal.cohort_change import CohortChange
from choroidkit.study.longitudinal.repeatability import REPEAT_SCANS_BASIS, SIMULATED_RESCANS_BASIS
from choroidkit.study.measures import (
    decapitalise_text,
    get_fixed_grid_substitutes,
    get_measure_columns,
    select_main_regions,
)
from choroidkit.study.stats.group_tests import (
    BELL_MCCAFFREY_CITATION,
    CLUSTERED_TEST,
    PAIRED_TEST,
    WELCH_TEST,
)
from choroidkit.study.summary.group_summary import Summary

_TEST_DESCRIPTIONS = {
    WELCH_TEST: "Welch's t-test on each subject's mean",
    PAIRED_TEST: "a paired t-test on each subject's means",
    CLUSTERED_TEST: (
        "linear regression on each subject's mean in each group (generalised least squares where "
        "subjects were in both), with standard errors clustered by subject (Bell and McCaffrey)"
    ),
}
_INTERVAL_DESCRIPTIONS = {
    REPEAT_SCANS_BASIS: "the within-visit standard deviation of this study's repeat scans",
    SIMULATED_RESCANS_BASIS: (
        "the scans' own uncertainty, scaled on real scans that were rescanned in software, "
        "and widened for the variation between real acquisitions"
    ),
}
_PATTERNS_BY_ALIGNMENT = {
    "lines and rasters by the retina's shape and its vessels' shadows": {"line", "raster"},
    "radial sets on the fovea": {"radial"},
    "circles as the device placed them": {"circle"},
}


def format_change_paragraph(changes: CohortChange) -> str:
    return " ".join(_iter_change_sentences(changes))


def _iter_change_sentences(changes: CohortChange) -> Iterator[str]:
    whole_rows = [row for row in changes.rows if row["region"] == "whole"]
    baselines = list(dict.fromkeys(str(row["baseline"]) for row in whole_rows))
    baseline = f"the visit '{baselines[0]}'" if len(baselines) == 1 else "each eye's first visit"
    eye_count = len({(row["subject"], row["eye"]) for row in whole_rows})
    counts = f"{format_count(eye_count, 'eye')}, in {format_count(len(whole_rows), 'comparison')}"
    yield f"Change from {baseline} was sought in {counts}."
    if changes.series_without_follow_up:
        yield (
            f"Another {format_count(len(changes.series_without_follow_up), 'eye')} had no "
            "comparable second visit."
        )
    alignments = format_list(
        [
            text
            for text, patterns in _PATTERNS_BY_ALIGNMENT.items()
            if patterns & changes.scan_patterns
        ]
    )
    yield (
        "Only places measured at both visits were compared, after aligning "
        f"{alignments or 'the scans'}."
    )
    if any(
        int(row.get(name) or 0) > 1 for row in whole_rows for name in ("scans", "baseline_scans")
    ):
        yield (
            "Repeat scans within a visit were averaged, leaving out any that remained flagged for "
            "review beside one that did not."
        )
    sources = [
        text
        for basis, text in _INTERVAL_DESCRIPTIONS.items()
        if any(row["interval_source"] == basis for row in changes.rows)
    ]
    if sources:
        yield (
            "The 90% interval of each change in thickness came from "
            f"{', or else from '.join(sources)}."
        )
    if causes := Counter(
        select_main_cause(read_issue_types(row)).name
        for row in whole_rows
        if row["status"] != Status.OK
    ):
        cause_text = "; ".join(f"{name}: {count}" for name, count in causes.most_common())
        yield (
            f"Over the whole scan, {causes.total()} of these comparisons failed or were flagged "
            f"for review ({cause_text})."
        )


def format_statistics_paragraph(summary: Summary) -> str:
    return " ".join(_iter_statistics_sentences(summary))


def list_statistics_citations(summary: Summary) -> list[str]:
    uses_regression = any(row["test"] == CLUSTERED_TEST for row in summary.rows)
    return [BELL_MCCAFFREY_CITATION] if uses_regression else []


def _iter_statistics_sentences(summary: Summary) -> Iterator[str]:
    columns, covariates = summary.grouping.columns, list(summary.request.covariate_columns)
    grouping_text = f" by {format_list(columns)}" if columns else ""
    yield (
        f"Measurements were summarised{grouping_text} over the regions that passed all automatic "
        "checks or that a grader accepted."
    )
    if summary.grouping.has_numbered_visits:
        yield "Each subject's visits were numbered in the order of their dates."
    [region, *_] = select_main_regions([str(row["region"]) for row in summary.rows])
    key = (region, next(row["measure"] for row in summary.rows if row["region"] == region))
    included_count = sum(
        int(row["n"] or 0) for row in summary.rows if (row["region"], row["measure"]) == key
    )
    causes = Counter[str]()
    for row in summary.exclusions:
        causes[str(row["cause"])] += int(row["n"] or 0) * ((row["region"], row["measure"]) == key)
    cause_text = "; ".join(f"{name}: {count:,}" for name, count in (+causes).most_common())
    yield (
        f"For the region '{region}' that was {included_count:,} of "
        f"{included_count + causes.total():,}{f' (left out: {cause_text})' if cause_text else ''}."
    )
    measures = {row["measure"] for row in summary.rows}
    for name, substitute in get_fixed_grid_substitutes().items():
        if substitute in measures and name not in measures:
            description = get_measure_columns()[substitute].description
            text = decapitalise_text(description.replace(" um", " µm"))
            yield f"So that pixel sizes could be pooled, the summary gives instead {text}."
    unit = "subjects" if summary.grouping.has_subjects else "scans"
    yield f"The 95% intervals of means treated {unit} as the independent units."
    used_tests = {row["test"] for row in summary.rows}
    if tests := [text for name, text in _TEST_DESCRIPTIONS.items() if name in used_tests]:
        reference = next(row["versus"] for row in summary.rows if row["versus"])
        adjustment = f", adjusted for {format_list(covariates)}," if covariates else ""
        test_text = " or, depending on which subjects were in both groups, by ".join(tests)
        yield f"Differences from '{reference}'{adjustment} were assessed by {test_text}."
        if scan_count := summary.missing_covariate_count:
            yield f"They left out {format_count(scan_count, 'scan')} with no value to adjust for."
        yield "P values were not corrected for multiple comparisons."
