"""Convert issues to and from their stored form."""

from collections.abc import Iterable, Sequence

from choroidkit.data.issues import Issue, Status
from choroidkit.plugin.registry import get_registry
from choroidkit.quality.status import RegionResult
from choroidkit.store.schema import Record, StoredIssue


def dump_issue(issue: Issue) -> StoredIssue:
    return issue.type.code, issue.severity.value, str(issue)


def load_issue(stored: Sequence[str]) -> Issue:
    code, severity, message = stored
    return Issue(message, get_registry().get_issue_type(code), Status(severity))


def dump_region_issues(results: Iterable[RegionResult]) -> dict[str, tuple[StoredIssue, ...]]:
    """Return the value of `Record.issues`."""
    return {
        str(row.get("region", "whole")): tuple(map(dump_issue, issues))
        for row, issues in results
        if issues
    }


def load_region_results(record: Record) -> list[RegionResult]:
    """Return the record's rows with their issues. The first is the whole scan's."""
    return [
        RegionResult(row, tuple(map(load_issue, record.issues.get(row.get("region", "whole"), ()))))
        for row in record.regions or [record.summary]
    ]


def load_whole_issue(record: Record) -> Issue:
    """Return the issue of a record whose whole scan failed."""
    return load_issue(record.issues["whole"][0])
