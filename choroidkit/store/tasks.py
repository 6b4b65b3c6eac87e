"""A task (one source with one processing config), and its conversion to and from records."""

from dataclasses import dataclass
from pathlib import Path

from choroidkit.data.arrays import Row
from choroidkit.data.issues import Issue, Status
from choroidkit.data.read_options import Reading
from choroidkit.inputs.source import Source
from choroidkit.plugin.registry import get_registry
from choroidkit.plugin.steps import Quantifier
from choroidkit.quality.status import build_status_columns
from choroidkit.settings.processing_config import ProcessingConfig
from choroidkit.store.schema import Record, ResultKey, StoredSource
from choroidkit.store.stored_issues import dump_issue


@dataclass(frozen=True, slots=True)
class Task:
    source: Source
    config: ProcessingConfig

    @classmethod
    def from_record(cls, record: Record) -> "Task":
        stored = record.source
        source = Source(
            Path(stored.path),
            tuple(map(Path, stored.files)),
            stored.reader,
            Reading.model_validate(stored.reading),
            Path(stored.listed_in) if stored.listed_in else None,
            stored.columns,
            error_message=stored.problem,
        )
        return cls(source, ProcessingConfig.model_validate(record.recipe))

    def get_key(self, part: int = 0) -> ResultKey:
        return ResultKey(self.source.get_scan_id(part), self.config.method)

    def to_stored_source(self) -> StoredSource:
        source = self.source
        return StoredSource(
            path=str(source.path),
            files=tuple(map(str, source.files)),
            reader=source.reader,
            reading=source.read_options.changed(),
            listed_in=str(source.list_path) if source.list_path else None,
            columns=source.columns,
            problem=str(source.error_message),
        )

    def build_failure_record(self, issue: Issue, part: int = 0, content: str = "") -> Record:
        """Return the record of a scan that has no estimate, with None for every measurement."""
        issue = issue.with_severity(Status.FAILED)
        installed = get_registry().get_steps(Quantifier)

        def build_row(*quantifiers: str) -> Row:
            columns = (
                column
                for name in quantifiers
                if name in installed
                for column in installed[name].columns
            )
            status_columns = {**build_status_columns([issue]), "coverage": None, "inferred": None}
            return {**status_columns, **dict.fromkeys(column.name for column in columns)}

        quantifiers = self.config.quantifiers
        return Record(
            scan=self.source.get_scan_id(part),
            part=part,
            source=self.to_stored_source(),
            recipe=self.config.model_dump(mode="json"),
            content=content,
            facts={"eye": self.source.read_options.eye}
            | dict.fromkeys(("axial_um", "lateral_um", "scale_source")),
            summary=build_row(get_registry().primary_quantifier),
            regions=({"region": "whole", **build_row(*quantifiers)},) if quantifiers else (),
            issues={"whole": (dump_issue(issue),)},
        )
