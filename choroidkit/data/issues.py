"""Typed issues: why a measurement is missing or needs review.

An issue's type decides what happens to a row. Its message is only shown to the user.
"""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from choroidkit.errors import ScanError

CODE_PATTERN = "[a-z][a-z0-9_-]*"


class Status(StrEnum):
    """The status of a row or a scan, from best to worst."""

    OK = "ok"
    REVIEW = "review"
    FAILED = "failed"


class Verdict(StrEnum):
    """The graders' decision on a result."""

    ACCEPTED = "accepted"
    # The acceptance refers to an estimate that has since been replaced.
    ACCEPTED_EARLIER = "accepted earlier"
    REJECTED = "rejected"
    DISPUTED = "disputed"


class Scope(Enum):
    """The measures that an issue affects, where they are not listed by column name."""

    ALL = auto()
    # Those that depend on the CSI, so not those of a quantifier with `needs_csi = False`.
    CHOROID = auto()


@dataclass(frozen=True)
class IssueType:
    """One cause of a missing or unreliable measurement.

    Attributes:
        code: The stable identifier that the column `issues` lists.
        name: A short phrase, under which exclusions are counted.
        advice: What the user should do, as whole sentences.
        template: The message, with `str.format` fields for its parameters. Defaults to `name`.
        severity: The status that it gives a row, unless `create` is given another.
        measures: The affected measures: a `Scope`, or a tuple of column names.
    """

    code: str
    name: str
    advice: str
    template: str = ""
    severity: Status = Status.REVIEW
    measures: Scope | tuple[str, ...] = Scope.ALL

    @property
    def heading(self) -> str:
        return self.name[0].upper() + self.name[1:]  # `capitalize` would lower "CSI"

    def create(self, **parameters: object) -> "Issue":
        """Return an issue whose message is `template`, formatted with `parameters`."""
        return Issue(self.template.format(**parameters) or self.name, self)

    def with_message(self, message: str) -> "Issue":
        """Return an issue with a message that is specific to one file or check."""
        return Issue(message, self)

    def create_error(self, message: str) -> ScanError:
        """Return an error that fails one scan with an issue of this type."""
        return ScanError(Issue(message, self))


class Issue(str):
    """A message with its type, valid wherever a plugin may give a plain string.

    Attributes:
        type: Its code, advice and affected measures.
        severity: `review` or `failed`.
    """

    type: IssueType
    severity: Status

    def __new__(cls, message: str, type: IssueType, severity: Status | None = None) -> "Issue":
        issue = super().__new__(cls, message)
        issue.type, issue.severity = type, severity or type.severity
        return issue

    def __reduce__(self) -> tuple[object, ...]:
        return Issue, (str(self), self.type, self.severity)

    def with_context(self, before: str = "", after: str = "") -> "Issue":
        """Return the same issue with text added around its message."""
        return Issue(f"{before}{self}{after}", self.type, self.severity)

    def with_severity(self, severity: Status) -> "Issue":
        return Issue(self, self.type, severity)


def to_issue(message: str, default_type: IssueType) -> Issue:
    """Return `message` if it is an `Issue`, and otherwise give it `default_type`."""
    return message if isinstance(message, Issue) else default_type.with_message(message)


def has_type(message: str | None, issue_type: IssueType) -> bool:
    return isinstance(message, Issue) and message.type.code == issue_type.code
