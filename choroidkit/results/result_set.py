"""Load stored results lazily from their directory."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from choroidkit.data import issue_types
from choroidkit.data.issues import has_type
from choroidkit.inputs.source import split_scan_id
from choroidkit.planning.staleness import StalenessReport
from choroidkit.quality.scan_status import ScanStatus
from choroidkit.results.display_names import ScanNameParts, build_display_names
from choroidkit.results.methods_text import MethodsText
from choroidkit.results.rows import (
    NO_GRADER,
    TableHeader,
    TableName,
    build_rows,
    get_list_columns,
    get_record_status,
)
from choroidkit.results.scale_outliers import find_scale_outliers, flag_scale_outlier
from choroidkit.settings.processing_config import ProcessingConfig
from choroidkit.store.schema import Record, ResultKey
from choroidkit.store.store import Store
from choroidkit.store.tasks import Task


class ResultStatus(NamedTuple):
    key: ResultKey
    status: ScanStatus
    verdict: str | None


class ResultSet:
    """Reads the records of `store` on demand. `Results` is its public view."""

    def __init__(
        self,
        store: Store,
        staleness: StalenessReport,
        table: TableName = "measurements",
        selected_keys: Collection[ResultKey] | None = None,
    ) -> None:
        self.store, self.staleness, self.table_name = store, staleness, table
        self._selected_keys = selected_keys
        self.notes: list[str] = []
        self.unreachable_records: list[Record] = []

    @property
    def directory(self) -> Path:
        return self.store.path

    @property
    def out_of_date(self) -> list[str]:
        """The reasons why the results may not match the current inputs. Empty if they do."""
        return list(self.staleness.iter_warnings())

    def collect_list_columns(self) -> dict[str, set[str]]:
        """Return the distinct values of each user column of the scan lists."""
        values: dict[str, set[str]] = defaultdict(set)
        for record in self.iter_records():
            for name, value in get_list_columns(record).items():
                values[name] |= {str(value)} if value else set()
        return dict(values)

    def build_methods_text(self) -> MethodsText:
        """Return the `paragraphs` and `citations` that describe how the results were computed."""
        return MethodsText(self.iter_records())

    @cached_property
    def result_keys(self) -> list[ResultKey]:
        store, staleness = self.store, self.staleness
        # A moved file is listed once, under its old path, until it is measured again.
        moved_names = {
            Path(record.source.path).name for record in staleness.orphaned.values() if record
        }
        keys = [
            staleness.tasks[source_key].get_key(part)
            for source_key in (
                staleness.tasks if self._selected_keys is None else self._selected_keys
            )
            if not has_type(staleness.stale.get(source_key), issue_types.NOT_MEASURED)
            or staleness.tasks[source_key].source.path.name not in moved_names
            for part in range(store.get_scan_directory(source_key.scan_id).load_state().parts)
        ]
        orphaned_keys = (key for key, record in staleness.orphaned.items() if record)
        return (
            sorted([*keys, *staleness.retained, *orphaned_keys])
            if self._selected_keys is None
            else keys
        )

    def load_record(self, key: ResultKey) -> Record:
        """Return the record of `key`, with the reason in `out_of_date` if it is stale.

        A missing or corrupt record is replaced by a failure record with that cause.
        """
        source_id, part = split_scan_id(key.scan_id)
        source_key = ResultKey(source_id, key.method)
        record = self.store.get_scan_directory(key.scan_id).load_valid_record(key.method)
        cause = self.staleness.find_staleness(key)
        if record is None:
            record = self.staleness.tasks[source_key].build_failure_record(
                cause or issue_types.NOT_MEASURED.create(), part
            )
        if cause:
            record = record.model_copy(update={"facts": record.facts | {"out_of_date": str(cause)}})
        if (task := self.staleness.tasks.get(source_key)) and (
            grader_filter := _get_grader_filter(task.config)
        ):
            record = record.model_copy(update={"facts": record.facts | {"table_of": grader_filter}})
        return flag_scale_outlier(record) if key in self.scale_outliers else record

    @cached_property
    def scale_outliers(self) -> set[ResultKey]:
        scale_bar_keys = (
            key
            for key, task in self.staleness.tasks.items()
            if task.source.read_options.scale_bar_um
        )
        records = (
            self.store.get_scan_directory(key.scan_id).load_valid_record(key.method)
            for key in scale_bar_keys
        )
        return find_scale_outliers(filter(None, records))

    def get_task(self, record: Record) -> Task:
        """Return the task of `record`, with the currently requested `grader` and `edits`."""
        task = Task.from_record(record)
        source_key = ResultKey(split_scan_id(record.scan)[0], record.key.method)
        requested = self.staleness.tasks.get(source_key, task).config
        grader_filter = {"grader": requested.grader, "edits": requested.edits}
        return replace(task, config=task.config.model_copy(update=grader_filter))

    def get_method_index(self, key: ResultKey) -> int:
        """Return the request order of `key`: higher if requested later, and -1 if not at all."""
        return self.staleness.method_indices.get(
            ResultKey(split_scan_id(key.scan_id)[0], key.method), -1
        )

    def iter_records(self) -> Iterator[Record]:
        yield from map(self.load_record, self.result_keys)
        yield from self.unreachable_records

    @cached_property
    def _overview(self) -> tuple[list[str], list[tuple[ScanNameParts, ResultStatus]]]:
        """The table's column names and each result's name and status, from one pass."""
        header, statuses = TableHeader(), []
        for record in self.iter_records():
            header.add(build_rows(record, self.table_name, self.store))
            verdict = record.facts.get("verdict")
            statuses.append(
                (
                    ScanNameParts.from_record(record),
                    ResultStatus(record.key, get_record_status(record), verdict),
                )
            )
        return header.names, statuses

    @property
    def result_statuses(self) -> list[ResultStatus]:
        """Each result's status and verdict, in the order of `iter_records`."""
        return [status for _, status in self._overview[1]]

    @cached_property
    def display_names(self) -> dict[str, str]:
        """Each scan's display name, by scan id."""
        return build_display_names(name_parts for name_parts, _ in self._overview[1])

    @property
    def grader_filter_note(self) -> str | None:
        """A note for the user if the tables apply only one grader's edits, or no edits."""
        grader_filters = {
            _get_grader_filter(task.config) for task in self.staleness.tasks.values()
        } - {None}
        if not grader_filters:
            return None
        return (
            f"These results take the edits of {' or '.join(sorted(map(str, grader_filters)))}. "
            "`choroidkit quantify` takes everyone's again."
        )

    @property
    def columns(self) -> list[str]:
        return self._overview[0]

    @property
    def status_counts(self) -> Counter[str]:
        """The number of scans with each status."""
        return Counter(result.status.status.value for result in self.result_statuses)


def iter_latest_records(results: ResultSet) -> Iterator[Record]:
    """Yield each scan's latest record that has boundaries, or else its latest with an estimate."""
    for _, records in groupby(results.iter_records(), lambda record: record.scan):
        ranked = [
            (record.estimate.has_boundaries, results.get_method_index(record.key), index, record)
            for index, record in enumerate(records)
            if record.estimate
        ]
        if ranked:
            yield max(ranked)[-1]


def _get_grader_filter(config: ProcessingConfig) -> str | None:
    return config.grader if config.edits else NO_GRADER
