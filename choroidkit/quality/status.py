"""Derive a row's status, reason and usable measures from its issues. No other module does."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from choroidkit.data import issue_types
from choroidkit.data.arrays import Row, Value
from choroidkit.data.issues import Issue, IssueType, Scope, Status, Verdict
from choroidkit.plugin.registry import get_registry

# The measure that a row's status speaks for when no other is named.
MAIN_MEASURE = "thickness_um"
_STATUS_ORDER = list(Status)
_GENERIC_TYPES = {
    Scope.ALL: issue_types.SCAN_FLAGGED,
    Scope.CHOROID: issue_types.BOUNDARIES_FLAGGED,
}


class RegionResult(NamedTuple):
    """A region's row, and the issues that its `status`, `reason` and `issues` were derived from."""

    row: Row
    issues: tuple[Issue, ...]

    def add_issue(self, issue: Issue) -> "RegionResult":
        """Return the result with one more issue, which affects all its measures."""
        row = self.row | {
            name: issue.severity.value
            for name in get_registry().status_columns.values()
            if self.row.get(name) == Status.OK
        }
        if row["status"] == Status.FAILED:
            return RegionResult(row, self.issues)
        reason = "; ".join(filter(None, [str(row["reason"] or ""), issue]))
        codes = _join_codes([*read_issue_types(row), issue.type])
        row |= {"status": issue.severity.value, "reason": reason, "issues": codes}
        return RegionResult(row, (*self.issues, issue))


def derive_status(issues: Iterable[Issue]) -> Status:
    """Return the worst severity among `issues`, or `ok` if there are none."""
    return max((issue.severity for issue in issues), key=_STATUS_ORDER.index, default=Status.OK)


def build_status_columns(issues: Sequence[Issue]) -> Row:
    """Return a row's `status`, `reason` and `issues`."""
    return {
        "status": derive_status(issues).value,
        "reason": "; ".join(dict.fromkeys(issues)) or None,
        "issues": _join_codes(issue.type for issue in issues),
    }


def read_issue_types(row: Mapping[str, Value]) -> list[IssueType]:
    """Return the type of each code in the row's column `issues`."""
    codes = (code.strip() for code in str(row.get("issues") or "").split(";"))
    return [get_registry().get_issue_type(code) for code in codes if code]


def is_affected(measure: str, issue_type: IssueType) -> bool:
    if issue_type.measures is Scope.CHOROID:
        return measure not in get_registry().status_columns
    return issue_type.measures is Scope.ALL or measure in issue_type.measures


def is_measure_usable(
    row: Mapping[str, Value], verdict: Value, measure: str = MAIN_MEASURE
) -> bool:
    """Return True if the value of `measure` in `row` may enter a summary.

    It may if no issue affects it, or if a grader accepted the result. `status` takes precedence
    over `issues`, so that a user can include or exclude a row by editing that cell of a table.
    """
    if own_status := row.get(get_registry().status_columns.get(measure, "")):
        return own_status == Status.OK
    if row["status"] != Status.REVIEW:
        return row["status"] == Status.OK
    types = read_issue_types(row)
    if verdict == Verdict.ACCEPTED:
        # An accepted row has this issue only if the grader never saw its region.
        return issue_types.FOVEA_ASSUMED not in types
    return bool(types) and not any(is_affected(measure, issue_type) for issue_type in types)


def find_cause(types: Sequence[IssueType], measure: str = MAIN_MEASURE) -> IssueType | None:
    """Return the first of `types` that affects `measure`."""
    return next((issue_type for issue_type in types if is_affected(measure, issue_type)), None)


def select_main_cause(types: Sequence[IssueType]) -> IssueType:
    """Return the type whose advice is shown: one that affects the thickness, if any does."""
    return find_cause(types) or (types[0] if types else issue_types.OTHER)


def _join_codes(types: Iterable[IssueType]) -> str | None:
    """Add the core's code of the same scope to a plugin's, so that a table needs no plugin."""
    codes = []
    for issue_type in types:
        codes.append(issue_type.code)
        if isinstance(issue_type.measures, Scope) and issue_type.code not in issue_types.CORE_TYPES:
            codes.append(_GENERIC_TYPES[issue_type.measures].code)
    return ";".join(dict.fromkeys(codes)) or None
