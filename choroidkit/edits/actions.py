"""A grader's edits, stored as a list of actions that are replayed on the automatic estimate.

Coordinates are in source image pixels, so they stay valid with any crop and any weights. Field
names are stored keys, and are hashed into each record.
"""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt

from choroidkit.data.options import Options


def _define_optional_field(default: Any) -> Any:
    """Return a field that is omitted when empty, so that edits without it keep their hash."""
    return Field(default, exclude_if=lambda value: not value)


class _Action(Options):
    time: str = ""


class DrawAction(_Action):
    kind: Literal["draw"] = "draw"
    frame: NonNegativeInt
    # The method whose estimate was displayed.
    method: str = ""
    boundary: Literal["bm", "csi"]
    points: list[tuple[float, float]] = Field(min_length=1, max_length=20_000)  # column, row
    # If True, the correction propagates to adjacent frames, and nearby gaps are interpolated.
    steers: bool = _define_optional_field(False)
    # If True, this is the method's low-confidence CSI, applied only where none was visible.
    suggested: bool = _define_optional_field(False)


class UnmeasurableAction(_Action):
    kind: Literal["unmeasurable"] = "unmeasurable"
    frame: NonNegativeInt
    start: float
    end: float


class MoveFoveaAction(_Action):
    kind: Literal["fovea"] = "fovea"
    frame: NonNegativeInt
    column: float


class AcceptAction(_Action):
    kind: Literal["accept"] = "accept"
    # The key of the estimate that the grader saw.
    estimate_key: str = ""
    # True if that estimate has `predates_assumed_fovea`, but the grader saw it with its regions.
    covers_assumed_fovea: bool = _define_optional_field(False)


class RejectAction(_Action):
    kind: Literal["reject"] = "reject"
    reason: str = Field(min_length=1, max_length=500)


class ResetAction(_Action):
    """Discards all of the grader's earlier actions."""

    kind: Literal["reset"] = "reset"


class AdjudicateAction(_Action):
    """Selects the grader, `chosen`, whose edits apply when graders disagree."""

    kind: Literal["settle"] = "settle"
    chosen: str
    # `hash_grader_actions` at the time. Any further action invalidates the adjudication.
    between: str = ""


CorrectionAction = DrawAction | UnmeasurableAction | MoveFoveaAction
Action = Annotated[
    CorrectionAction | AcceptAction | RejectAction | ResetAction | AdjudicateAction,
    Field(discriminator="kind"),
]


class Edits(Options):
    """One grader's actions on one scan, whose content hash is `content`."""

    grader: str
    content: str
    revision: int = 0
    saved: str = ""
    actions: tuple[Action, ...] = ()
    undone: tuple[Action, ...] = ()
    # Set only on effective edits: the graders who disagree, or the adjudicator.
    disputed_by: tuple[str, ...] = _define_optional_field(())
    settled_by: str = _define_optional_field("")

    @property
    def active_actions(self) -> list[CorrectionAction | AcceptAction | RejectAction]:
        """The corrections and review decisions since the last reset."""
        active: list[CorrectionAction | AcceptAction | RejectAction] = []
        for action in self.actions:
            if isinstance(action, ResetAction):
                active.clear()
            elif not isinstance(action, AdjudicateAction):
                active.append(action)
        return active

    @property
    def verdict(self) -> AcceptAction | RejectAction | None:
        verdicts = [
            action
            for action in self.active_actions
            if isinstance(action, AcceptAction | RejectAction)
        ]
        return verdicts[-1] if verdicts and not self.disputed_by else None

    @property
    def corrections(self) -> list[CorrectionAction]:
        return [
            action
            for action in self.active_actions
            if not isinstance(action, AcceptAction | RejectAction)
        ]

    def filter_for_method(self, method: str) -> "Edits":
        """Return the edits without the boundaries drawn on estimates of other methods."""
        actions = tuple(
            action
            for action in self.actions
            if not isinstance(action, DrawAction) or action.method == method
        )
        return self.model_copy(update={"actions": actions})
