"""The overview table, with one row for each result."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from choroidkit.data import issue_types
from choroidkit.data.arrays import Row
from choroidkit.figures.number_format import format_value, get_column_label
from choroidkit.io.table_reader import normalise_heading
from choroidkit.quality.scan_status import ScanStatus, find_main_row
from choroidkit.reporting.scan_page import get_page_name
from choroidkit.results.rows import get_list_columns, get_record_status
from choroidkit.store.schema import Record
from choroidkit.study.samples import compute_natural_sort_key

_WHOLE_SCAN_MEASURES = ("cvi", "vessel_fraction", "coverage", "signal_quality_db")
_THICKNESS_UNITS = {"thickness_um": "µm", "thickness_px": "px"}
# A column with more distinct values than this has no filter menu, only the text search.
_MAX_FILTER_OPTIONS = 24
_MAX_LIST_COLUMNS = 2


class Metric(NamedTuple):
    region: str
    measure: str
    # `perpendicular`, or empty.
    direction: str = ""

    @property
    def title(self) -> str:
        if self.measure in _WHOLE_SCAN_MEASURES:
            return get_column_label(self.measure)
        unit = ", ".join(filter(None, [_THICKNESS_UNITS[self.measure], self.direction]))
        return f"{self.region.capitalize()} ({unit})"


@dataclass(frozen=True)
class OverviewEntry:
    page: str
    name: str
    source: str
    status: ScanStatus
    out_of_date: str | None
    # The filterable attributes: scan metadata, and the scan list's columns.
    metadata: dict[str, str]
    list_columns: dict[str, str]
    metrics: dict[Metric, float]
    # The settings that affect CVI: its protocol, and the (axial, lateral) pixel size.
    cvi_protocol: str | None
    pixel_um: tuple[float, float]

    @classmethod
    def from_record(cls, record: Record, name: str) -> "OverviewEntry":
        scan_metadata, whole_row = record.facts, {"region": "whole", **record.whole_row}
        review_labels = filter(
            None, [scan_metadata.get("edited") and "corrected", scan_metadata.get("verdict")]
        )
        filter_values = {"Eye": scan_metadata.get("eye"), "Pattern": scan_metadata.get("pattern")}
        filter_values |= {"Method": record.key.method, "Review": ", ".join(review_labels)}
        filter_values["Grader"] = scan_metadata.get("grader")
        rows = filter(
            None, [find_main_row(record.regions, scan_metadata.get("pattern")), whole_row]
        )
        metrics = dict(map(_get_thickness_metric, rows))
        metrics |= {
            Metric("whole", name): (scan_metadata | whole_row).get(name)
            for name in _WHOLE_SCAN_MEASURES
        }
        return cls(
            get_page_name(record),
            name,
            record.source.path,
            get_record_status(record),
            scan_metadata.get("out_of_date"),
            {heading: value or "" for heading, value in filter_values.items()},
            {heading: str(value or "") for heading, value in get_list_columns(record).items()},
            {metric: value for metric, value in metrics.items() if value is not None},
            whole_row.get("cvi_protocol"),
            (scan_metadata.get("axial_um") or 0, scan_metadata.get("lateral_um") or 0),
        )

    @property
    def attributes(self) -> dict[str, str]:
        return self.list_columns | self.metadata

    @property
    def reason_text(self) -> str:
        reason = self.status.reason
        is_short = len(reason) < 60 or self.status.cause == issue_types.OTHER
        cause_text = reason and f"{reason if is_short else self.status.cause.name}."
        stale_text = self.out_of_date and f"Out of date: {self.out_of_date}."
        return " ".join(filter(None, [stale_text, cause_text, self.status.failed_regions_text]))


class Overview:
    def __init__(self, entries: Sequence[OverviewEntry]) -> None:
        self.entries = sorted(entries, key=lambda entry: compute_natural_sort_key(entry.name))
        values_by_heading: dict[str, dict[str, str]] = defaultdict(dict)
        for entry in entries:
            for heading, value in entry.attributes.items():
                values_by_heading[heading].setdefault(value.casefold(), value)
        self.filter_options = {
            heading: sorted(filter(None, distinct_values.values()), key=compute_natural_sort_key)
            for heading, distinct_values in values_by_heading.items()
            if 1 < len(distinct_values) <= _MAX_FILTER_OPTIONS
        }
        metadata = entries[0].metadata if entries else {}
        list_headings = (heading for heading in self.filter_options if heading not in metadata)
        group_headings = [
            heading
            for heading in list_headings
            if normalise_heading(heading) not in ("subject", "visit")
        ]
        filled_headings = (heading for heading in metadata if any(values_by_heading[heading]))
        self.attribute_names = group_headings[:_MAX_LIST_COLUMNS]
        self.attribute_names += (
            heading
            for heading in filled_headings
            if heading != "Grader" and (heading != "Method" or heading in self.filter_options)
        )
        order = ("subfoveal", "central", "whole", *_WHOLE_SCAN_MEASURES)
        self.metrics = sorted(
            {metric for entry in entries for metric in entry.metrics},
            key=lambda metric: (
                order.index(metric.measure if metric.measure in order else metric.region),
                metric,
            ),
        )

    def format_cells(self, entry: OverviewEntry) -> list[str]:
        metric_cells = (
            format_value(metric.measure, entry.metrics.get(metric)) for metric in self.metrics
        )
        attribute_cells = (entry.attributes.get(name, "") for name in self.attribute_names)
        return [entry.name, *attribute_cells, entry.status.status, *metric_cells, entry.reason_text]

    def to_script_data(self) -> dict[str, Any]:
        """Return the data with which the pages' scripts filter and sort the scans."""
        first_metric_index = len(self.attribute_names) + 2
        return {
            "numeric": list(range(first_metric_index, first_metric_index + len(self.metrics))),
            "scans": [
                {
                    "page": entry.page,
                    "status": entry.status.status,
                    "cells": self.format_cells(entry),
                    "traits": entry.attributes,
                    "more": f"{entry.source} {entry.status.reason}",
                }
                for entry in self.entries
            ],
        }


def _get_thickness_metric(row: Row) -> tuple[Metric, Any]:
    measure = "thickness_px" if row.get("thickness_um") is None else "thickness_um"
    direction = "perpendicular" if row.get("thickness_direction") == "perpendicular" else ""
    return Metric(str(row["region"]), measure, direction), row.get(measure)
