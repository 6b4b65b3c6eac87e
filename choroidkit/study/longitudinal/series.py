"""Group a study's scans into series: the visits of one eye, with one method and scan pattern."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from choroidkit.data.options import format_unknown_name
from choroidkit.errors import UsageError
from choroidkit.store.schema import Record, ResultKey
from choroidkit.study.samples import Sample, compute_natural_sort_key, format_sample_locations
from choroidkit.study.visits import find_baseline, normalise_visit_names, sort_visits


@dataclass(frozen=True)
class SeriesEntry:
    """A reference to one scan of a series. Its record is reloaded by `key` when it is compared."""

    key: ResultKey
    sample: Sample
    pattern: str | None  # None if the scan is unreadable
    is_vertical_line: bool

    @classmethod
    def from_record(cls, record: Record) -> "SeriesEntry":
        sample = Sample.from_record(record)
        regions = {row["region"] for row in sample.rows}
        pattern = record.facts.get("pattern")
        return cls(
            record.key,
            Sample(sample.source, sample.list_path, sample.attributes, [{}]),
            pattern,
            pattern == "line" and "inner-superior" in regions,
        )

    @property
    def comparison_key(self) -> str | None:
        """The column `pattern` of `changes.csv`. Only scans with equal keys are compared."""
        return "vertical line" if self.is_vertical_line else self.pattern

    def get_text(self, column: str) -> str:
        return self.sample.get_attribute_text(column) or ""


@dataclass(frozen=True)
class Series:
    subject: str
    eye: str | None
    baseline: str
    # The baseline, then the other visits in order. Its list is empty if the eye has no such scan.
    visits: dict[str, list[SeriesEntry]]


def group_into_series(records: Iterable[Record], baseline: str | None) -> list[Series]:
    entries = list(map(SeriesEntry.from_record, records))
    for column in ("subject", "visit"):
        if incomplete := [entry.sample for entry in entries if not entry.get_text(column)]:
            raise UsageError(
                f"`{column}` is missing for {format_sample_locations(incomplete)}; give it in a "
                "column of the list of scans, and run quantify on that list"
            )
    visit_names = normalise_visit_names(
        (entry.get_text("subject"), entry.get_text("visit")) for entry in entries
    )
    if baseline and baseline.casefold() not in visit_names:
        raise UsageError(
            f"--baseline: {format_unknown_name('visit', baseline, set(visit_names.values()))}"
        )
    baseline = baseline and visit_names[baseline.casefold()]
    # Keyed by subject and method.
    groups: dict[tuple[str, str], list[SeriesEntry]] = defaultdict(list)
    for entry in entries:
        groups[entry.get_text("subject").casefold(), entry.key.method].append(entry)
    return [
        series
        for key in sorted(groups, key=lambda key: (key[1], compute_natural_sort_key(key[0])))
        for eye, eye_entries in _group_by_eye(groups[key]).items()
        for series in _iter_eye_series(eye, eye_entries, visit_names, baseline)
    ]


def _group_by_eye(entries: list[SeriesEntry]) -> dict[str | None, list[SeriesEntry]]:
    readable = [entry for entry in entries if entry.comparison_key]
    without_eye = [entry for entry in readable if not entry.get_text("eye")]
    keys = [(entry.get_text("visit").casefold(), entry.comparison_key) for entry in without_eye]
    if without_eye and (len(without_eye) < len(readable) or len(set(keys)) < len(keys)):
        raise UsageError(
            f"subject {entries[0].get_text('subject')} has several scans, and "
            f"{format_sample_locations(entry.sample for entry in without_eye)} "
            "state no eye, so two eyes may be under one key; give `eye` in the list of scans"
        )
    eyes = sorted({entry.get_text("eye") for entry in readable or entries} - {""}, reverse=True)
    # An unreadable file with no `eye` may belong to either eye, so it joins both.
    return {
        eye or None: [entry for entry in entries if entry.get_text("eye") in (eye, "")]
        for eye in eyes or [""]
    }


def _iter_eye_series(
    eye: str | None, entries: list[SeriesEntry], visit_names: dict[str, str], baseline: str | None
) -> Iterator[Series]:
    """Yield one series for each scan pattern among `entries`, which are all of one eye."""
    visits: dict[str, list[SeriesEntry]] = defaultdict(list)
    for entry in entries:
        visits[visit_names[entry.get_text("visit").casefold()]].append(entry)
    order = sort_visits(visits) or (baseline and sorted(visits, key=compute_natural_sort_key))
    if not order:
        locations = format_sample_locations(first.sample for first, *_ in visits.values())
        raise UsageError(
            f"the visits {', '.join(map(repr, visits))} cannot be put in order, in {locations}; "
            "use numbers, such as 0, 6 and 12 or V1 and V2, or dates as 2024-02-01; or name the "
            "first with --baseline"
        )
    baseline = baseline or find_baseline(order)
    patterns = dict.fromkeys(entry.comparison_key for entry in entries if entry.comparison_key)
    for pattern in patterns or [None]:
        series_visits = {}
        for visit in dict.fromkeys([baseline, *order]):
            matching = [entry for entry in visits[visit] if entry.comparison_key == pattern]
            unreadable = [entry for entry in visits[visit] if not entry.comparison_key]
            if matching or unreadable or visit == baseline:
                series_visits[visit] = matching or unreadable
        yield Series(entries[0].get_text("subject"), eye, baseline, series_visits)
