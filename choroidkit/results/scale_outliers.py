"""Detect misread scale bars. Screenshots with the same layout should have the same pixel size."""

from collections import Counter
from collections.abc import Iterable

from choroidkit.data import issue_types
from choroidkit.data.arrays import Row
from choroidkit.data.geometry import ScaleOrigin, is_same_pixel_size
from choroidkit.data.issues import Status, Verdict
from choroidkit.quality.status import RegionResult
from choroidkit.store.schema import Record, ResultKey
from choroidkit.store.stored_issues import dump_region_issues, load_region_results

SCALE_OUTLIER = issue_types.SCALE_BAR_INVALID.with_message(
    "its scale bar disagrees with those of like captures; check it, or give --axial-um"
)
# The relative tolerances for equal panel dimensions, and for equal pixel heights.
_PANEL_TOLERANCE, _SCALE_TOLERANCE = 0.04, 0.07


def find_scale_outliers(records: Iterable[Record]) -> set[ResultKey]:
    """Return the results whose pixel height differs from most others with the same layout."""
    scales = {
        record.key: (record.panel, record.facts["axial_um"])
        for record in records
        if record.panel and record.scale_origin == ScaleOrigin.SCALE_BAR
    }
    counts = Counter(scales.values())
    outliers = set()
    for panel, axial_um in counts:
        net_votes_against = 1  # cancels the screenshot's vote for its own pixel height
        for (other_panel, other_um), count in counts.items():
            if all(
                abs(size - other_size) <= _PANEL_TOLERANCE * size
                for size, other_size in zip(panel, other_panel, strict=True)
            ):
                net_votes_against += (
                    -count if is_same_pixel_size(other_um, axial_um, _SCALE_TOLERANCE) else count
                )
        outliers |= {(panel, axial_um)} if net_votes_against > 0 else set()
    return {key for key, scale in scales.items() if scale in outliers}


def flag_scale_outlier(record: Record) -> Record:
    """Return the record with `SCALE_OUTLIER` added to every row, unless it was accepted."""
    if record.facts.get("verdict") == Verdict.ACCEPTED:
        return record

    def flag_row(row: Row) -> Row:
        return RegionResult(row, ()).add_issue(SCALE_OUTLIER).row

    status, uncertainty = record.automatic
    results = (result.add_issue(SCALE_OUTLIER) for result in load_region_results(record))
    update = {
        "summary": flag_row(record.summary),
        "regions": tuple(map(flag_row, record.regions)),
        "frames": tuple(map(flag_row, record.frames)),
        "issues": dump_region_issues(results),
        "automatic": (Status.REVIEW.value if status == Status.OK else status, uncertainty),
    }
    return record.model_copy(update=update)
