"""The public functions that interpret one cell of a table's row."""

import re
from dataclasses import replace

from choroidkit.data import issue_types
from choroidkit.data.issues import CODE_PATTERN, IssueType, Status
from choroidkit.quality.status import (
    MAIN_MEASURE,
    is_measure_usable,
    read_issue_types,
    select_main_cause,
)
from choroidkit.store.reason_migration import parse_reason

_CODES_PATTERN = re.compile(f"{CODE_PATTERN}(;{CODE_PATTERN})*")


def cause_of(reason: str) -> IssueType:
    """Return the main cause of a row that is not `ok`.

    Args:
        reason: The row's `issues`. Its `reason` also serves, as in tables that have no `issues`.

    Returns:
        The issue type, with a short `name` and `advice`. Text that is not recognised is its own
        `name`.
    """
    cause = select_main_cause(_parse_cell(reason))
    is_unrecognised = cause.code == issue_types.OTHER.code != reason
    return replace(cause, name=reason) if is_unrecognised and reason else cause


def is_usable(status: object, reason: object, verdict: object, measure: str = MAIN_MEASURE) -> bool:
    """Decide whether a value may enter a summary, as `summarise` does.

    Args:
        status: The row's `status`. For a measure with a status column of its own, such as
            `retina_status`, give that instead, and no `reason`.
        reason: The row's `issues`. Its `reason` also serves, as in tables that have no `issues`.
        verdict: The row's `verdict`. A grader's acceptance clears every issue that asks for review,
            except a `fovea_assumed` that the row still has.
        measure: The value's column.

    Returns:
        True if the row has not failed, and no issue that is still open affects `measure`.
    """
    cell = reason if isinstance(reason, str) else ""
    codes = ";".join(issue_type.code for issue_type in _parse_cell(cell))
    return is_measure_usable({"status": str(status), "issues": codes}, str(verdict), measure)


def _parse_cell(cell: str) -> list[IssueType]:
    if _CODES_PATTERN.fullmatch(cell):
        return read_issue_types({"issues": cell})
    return [issue.type for issue in parse_reason(cell, Status.REVIEW)]
