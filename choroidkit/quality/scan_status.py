"""One status for a scan, which the terminal, the wide table, the report and review all show."""

from collections.abc import Sequence
from typing import NamedTuple

from choroidkit.data import issue_types
from choroidkit.data.arrays import Row
from choroidkit.data.issues import Issue, IssueType, Status
from choroidkit.quality.status import (
    RegionResult,
    build_status_columns,
    derive_status,
    read_issue_types,
    select_main_cause,
)

_MAX_LISTED_NAMES = 3
# With these, the central field fails because of the scan's extent or metadata, not its quality.
_NOT_COVERED = (
    issue_types.OUTSIDE_SCAN, issue_types.PIXEL_SIZE_UNKNOWN, issue_types.POSITIONS_UNKNOWN,
)  # fmt: skip


class ScanStatus(NamedTuple):
    issues: tuple[Issue, ...]
    # Empty when every region failed, since `issues` then explains them all.
    failed_regions: tuple[str, ...]

    @property
    def status(self) -> Status:
        return derive_status(self.issues)

    @property
    def reason(self) -> str:
        return str(build_status_columns(self.issues)["reason"] or "")

    @property
    def cause(self) -> IssueType:
        return select_main_cause([issue.type for issue in self.issues])

    @property
    def failed_regions_text(self) -> str:
        """A sentence that names the regions with no values."""
        names = format_names(self.failed_regions)
        return f"No figure for {names}." if names else ""


def format_names(names: Sequence[str]) -> str:
    """Join the first three names, and count the rest."""
    omitted_count = len(names) - _MAX_LISTED_NAMES
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(names[:_MAX_LISTED_NAMES]) + suffix


def find_main_row(rows: Sequence[Row], pattern: object) -> Row | None:
    """Return a volume's `central` row if the scan covers that field, and otherwise `subfoveal`."""
    rows_by_region = {row.get("region"): row for row in rows}
    central = rows_by_region.get("central")
    if central and pattern != "line" and set(read_issue_types(central)).isdisjoint(_NOT_COVERED):
        return central
    return rows_by_region.get("subfoveal")


def derive_scan_status(results: Sequence[RegionResult], pattern: object) -> ScanStatus:
    """Combine the issues of `whole`, which is the first result, with those of the main region."""
    whole, *others = results
    failed = tuple(str(row["region"]) for row, _ in others if row["status"] == Status.FAILED)
    if whole.row["status"] == Status.FAILED:
        return ScanStatus(whole.issues, ("whole", *failed) if len(failed) < len(others) else ())
    main_row = find_main_row([result.row for result in results], pattern)
    shared_issues = {(issue.type, issue) for issue in whole.issues}
    main_issues = [
        # A scan with no fovea in it, such as one of the disc, has not failed.
        issue.with_severity(Status.REVIEW) if issue.type == issue_types.NO_FOVEA else issue
        for result in others
        if result.row is main_row
        for issue in result.issues
        if (issue.type, issue) not in shared_issues
    ]
    if not (main_row and main_issues):
        return ScanStatus(whole.issues, failed)
    main_types = {issue.type for issue in main_issues}
    main_issues[0] = main_issues[0].with_context(f"{main_row['region']}: ")
    whole_issues = (issue for issue in whole.issues if issue.type not in main_types)
    return ScanStatus((*main_issues, *whole_issues), failed)
