"""The change of every eye in a cohort from its baseline, at each follow-up visit."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from choroidkit.data import issue_types
from choroidkit.data.arrays import Row
from choroidkit.data.issue_types import classify_error
from choroidkit.data.issues import Issue, Status, Verdict
from choroidkit.data.rows import normalise_row
from choroidkit.errors import ScanError, UsageError
from choroidkit.plugin.runtime import Runtime
from choroidkit.quality.status import build_status_columns
from choroidkit.regions.coordinates import FoveaCoordinates
from choroidkit.results.result_set import ResultSet
from choroidkit.results.rows import get_list_columns
from choroidkit.store.analysis_loader import load_analysis
from choroidkit.store.stored_issues import load_whole_issue
from choroidkit.study.longitudinal.alignment import Landmarks
from choroidkit.study.longitudinal.repeatability import Repeatability, ScanProtocol
from choroidkit.study.longitudinal.series import Series, SeriesEntry, group_into_series
from choroidkit.study.longitudinal.visit_change import VisitChange, VisitScan
from choroidkit.study.measures import get_measure_columns
from choroidkit.study.samples import Sample, format_sample_locations

LEADING_COLUMNS = (
    "subject", "eye", "visit", "baseline", "region", "status", "reason", "issues",
    "change_um", "change_low_um", "change_high_um", "interval_source", "baseline_um",
)  # fmt: skip
# The choroid's diurnal variation is as large as the changes that trials measure.
MAX_HOURS_APART = 2


@dataclass(frozen=True)
class _Comparison:
    """The result of comparing one visit with the baseline, without the pixel data."""

    sample: Sample
    columns: Row
    repeats: Mapping[tuple[str, str], list[list[float]]] = field(default_factory=dict)

    @property
    def protocol(self) -> ScanProtocol:
        return str(self.columns["method"]), str(self.columns["pattern"])


class CohortChange:
    """The changes from baseline in a result set.

    Attributes:
        samples: One for each eye and follow-up visit.
        rows: One for each sample and region.
        repeatability: One row for each protocol, region and measure.
        series_without_follow_up: The series of the eyes that have no comparable second visit.
        scan_patterns: The scan patterns of the follow-up visits.
        notes: Warnings about the table.
    """

    def __init__(self, results: ResultSet, baseline: str | None, runtime: Runtime) -> None:
        self._results, self._runtime = results, replace(runtime, threads=1, on_progress=None)
        self.notes: list[str] = []
        all_series = group_into_series(results.iter_records(), baseline)
        followed_series = [series for series in all_series if len(series.visits) > 1]
        if not followed_series:
            raise UsageError("no eye was scanned at two visits; check `subject`, `eye` and `visit`")
        comparisons = [
            comparison
            for series_comparisons in runtime.map(self._compare_visits, followed_series)
            for comparison in series_comparisons
        ]
        repeatability = _pool_repeat_scans(comparisons)
        self.samples: list[Sample] = []
        rows, measures = [], list(get_measure_columns())
        for comparison in comparisons:
            sample_rows = [
                normalise_row(repeatability.with_intervals(comparison.protocol, row, measures))
                for row in comparison.sample.rows
            ]
            self.samples.append(replace(comparison.sample, rows=sample_rows))
            rows += [
                row | {name: value for name, value in comparison.columns.items() if name not in row}
                for row in sample_rows
            ]
        header = list(dict.fromkeys([*LEADING_COLUMNS, *(name for row in rows for name in row)]))
        self.rows: list[Row] = [{name: row.get(name) for name in header} for row in rows]
        self.repeatability = list(repeatability.iter_rows())
        self.scan_patterns = {
            entries[0].pattern
            for series in followed_series
            for visit, entries in series.visits.items()
            if visit != series.baseline
        }
        followed_eyes = {(series.subject, series.eye) for series in followed_series}
        self.series_without_follow_up = [
            series for series in all_series if (series.subject, series.eye) not in followed_eyes
        ]
        self.notes = [*sorted(self.notes), *self._iter_cohort_notes(all_series)]

    def _compare_visits(self, series: Series) -> list[_Comparison]:
        baseline, *follow_ups = series.visits
        baseline_scans, baseline_issue = self._load_visit_scans(series.visits[baseline])
        comparisons = []
        for visit in follow_ups:
            entries = series.visits[visit]
            visit_scans, visit_issue = self._load_visit_scans(entries)
            records = [
                self._results.load_record(visit_entries[0].key)
                for visit_entries in (series.visits[baseline], entries)
                if visit_entries
            ]
            list_columns: Row = {}
            for record in records:  # users often enter the group only in the baseline's row
                list_columns |= {
                    name: value or list_columns.get(name)
                    for name, value in get_list_columns(record).items()
                }
            sample = entries[0].sample
            list_columns = {
                name: value
                for name, value in list_columns.items()
                if name not in map(sample.find_attribute_name, ("subject", "visit"))
            }
            identity: Row = {
                "subject": series.subject,
                "eye": series.eye,
                "visit": visit,
                "baseline": baseline,
                "method": entries[0].key.method,
                "pattern": entries[0].comparison_key,
                "source": sample.source,
            }
            columns = list_columns | identity
            attributes = {**records[0].facts, **columns, "verdict": None}
            if not (baseline_scans and visit_scans):
                issue = (
                    visit_issue.with_context("at this visit, ")
                    if baseline_scans
                    else baseline_issue.with_context("at baseline, ")
                ).with_severity(Status.FAILED)
                rows: list[Row] = [{"region": "whole", **build_status_columns([issue])}]
                failed_sample = replace(
                    sample, attributes=attributes | {"pattern": None}, rows=rows
                )
                metadata: Row = {"hours_apart": None, "shift_um": None}
                comparisons.append(_Comparison(failed_sample, metadata | columns))
                continue
            change = VisitChange(baseline_scans, visit_scans)
            self._add_mismatch_notes(change)
            change_sample = Sample(
                sample.source,
                sample.list_path,
                attributes,
                change.rows,
                change.enface_shape,
                change.compute_enface_maps().copy,
            )
            comparisons.append(
                _Comparison(change_sample, change.metadata | columns, change.repeats)
            )
        return comparisons

    def _load_visit_scans(self, entries: list[SeriesEntry]) -> tuple[list[VisitScan], Issue]:
        """Return a visit's comparable scans, and the issue to report if there are none.

        The scans are sorted by their number of usable regions, in descending order.
        """
        scans: dict[str, VisitScan] = {}
        issue = issue_types.NO_COMPARABLE_SCAN.create()
        for record in (self._results.load_record(entry.key) for entry in entries):
            try:
                analysis = load_analysis(record, self._results.store, self._runtime)
            except ScanError as error:
                issue = classify_error(error)
                continue
            coordinates = FoveaCoordinates.from_scan(analysis.scan, analysis.estimate.fovea)
            if not analysis.estimate.measured.any() or analysis.verdict == Verdict.REJECTED:
                issue = load_whole_issue(record)
            elif not (analysis.scan.geometry.axial_um and analysis.scan.geometry.lateral_um):
                issue = issue_types.PIXEL_SIZE_UNKNOWN.create()
            elif coordinates is None:
                issue = issue_types.POSITIONS_UNKNOWN.with_message(
                    issue_types.POSITIONS_UNKNOWN.name
                )
            else:  # keyed by content hash, since a copy of a file is not a repeat scan
                scan = VisitScan(record, Landmarks(analysis, coordinates))
                scans.setdefault(record.content, scan)
        ranked_scans = sorted(
            scans.values(), key=lambda scan: -sum(map(scan.is_region_usable, scan.rows))
        )
        return ranked_scans, issue

    def _add_mismatch_notes(self, change: VisitChange) -> None:
        for scans in change.iter_mismatched_repeats():
            locations = format_sample_locations(Sample.from_record(scan.record) for scan in scans)
            note = (
                f"{locations} are of one subject, eye and visit, but do not look alike; check that "
                "they are not two eyes."
            )
            self.notes += [] if note in self.notes else [note]

    def _iter_cohort_notes(self, all_series: Sequence[Series]) -> Iterator[str]:
        if single_visit_series := [series for series in all_series if len(series.visits) == 1]:
            locations = _format_baseline_locations(single_visit_series)
            yield f"No later scan is like {locations}, so there are no rows for them."
        [(usual_baseline, count)] = Counter(series.baseline for series in all_series).most_common(1)
        atypical_series = [
            series
            for series in all_series
            if series.baseline != usual_baseline and len(series.visits) > 1
        ]
        if atypical_series and 2 * count > len(all_series):
            yield (
                f"These are an eye's first scan, though not of the visit '{usual_baseline}', and "
                f"its change is taken from them: {_format_baseline_locations(atypical_series)}."
            )
        hours = [float(row["hours_apart"] or 0) for row in self.rows if row["region"] == "whole"]
        if visit_count := sum(value > MAX_HOURS_APART for value in hours):
            yield (
                f"{visit_count} visit(s) are over {MAX_HOURS_APART} hours from their baseline's "
                "time of day, and the choroid has a daily rhythm; see `hours_apart`."
            )
        sources = {row["interval_source"] for row in self.rows if row["change_um"] is not None}
        if source_names := sorted(map(str, filter(None, sources))):
            yield f"The 90% intervals come from {' and from '.join(source_names)}."
        if None in sources:
            yield (
                "Some changes have no interval: their method gives none, and there are too few "
                "repeat scans."
            )


def _pool_repeat_scans(comparisons: Iterable[_Comparison]) -> Repeatability:
    repeatability = Repeatability()
    for comparison in comparisons:
        columns = comparison.columns
        for (region, measure), visit_values in comparison.repeats.items():
            for visit_column, values in zip(("baseline", "visit"), visit_values, strict=True):
                visit_key = columns["subject"], columns["eye"], columns[visit_column]
                repeatability.add(comparison.protocol, region, measure, visit_key, values)
    repeatability.pool()
    return repeatability


def _format_baseline_locations(all_series: Iterable[Series]) -> str:
    return format_sample_locations(
        entry.sample for series in all_series for entry in series.visits[series.baseline][:1]
    )
