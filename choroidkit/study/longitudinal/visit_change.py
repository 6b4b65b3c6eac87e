"""One eye's change between two visits, over the positions that all of their scans measured."""

import datetime
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from choroidkit.analysis.scan_analysis import Analysis
from choroidkit.analysis.step_factory import StepSet
from choroidkit.data import issue_types
from choroidkit.data.arrays import Array, Row
from choroidkit.data.geometry import is_same_pixel_size
from choroidkit.data.issues import Issue, Status, Verdict, to_issue
from choroidkit.data.rows import format_percent
from choroidkit.errors import ScanError
from choroidkit.quality.status import MAIN_MEASURE, build_status_columns, is_measure_usable
from choroidkit.regions import Region
from choroidkit.regions.coordinates import FoveaCoordinates
from choroidkit.regions.enface_map import get_enface_shape, sample_enface_map
from choroidkit.regions.region import MIN_COVERAGE
from choroidkit.store.schema import Record
from choroidkit.store.stored_issues import load_issue
from choroidkit.study.longitudinal.alignment import Alignment, Landmarks, align_scans
from choroidkit.study.measures import get_change_column_name, get_measure_columns

# Most of a scan's error recurs at the next visit, and so cancels. The remainder is modelled from
# the scans' interval half-widths, the standard deviation of their difference along the scan, and
# the change itself. The coefficients were fitted on real line scans with simulated rescans.
INTERVAL_COEFFICIENT, DIFFERENCE_SD_COEFFICIENT, CHANGE_COEFFICIENT = 0.28, 0.6, 0.15
# A real acquisition adds an error that no simulated rescan has. This is its half-width for one
# scan, fitted so that the changes along two crossed lines of one eye agree within their intervals.
_ACQUISITION_HALF_WIDTH_UM = 6.4
# These two limits are an offset in um plus a fraction of the thickness.
# If the standard deviation of two scans' difference is larger, their eye or position may differ.
_MAX_DIFFERENCE_SD = (10.0, 0.05)
# A larger change is more often caused by confusing two eyes than by the choroid.
_MAX_PLAUSIBLE_CHANGE = (25.0, 0.15)
# The maximum difference between the visits' pixel sizes, as a fraction of the smaller: 3% and 16%.
_PIXEL_SIZE_TOLERANCES = {"axial_um": math.expm1(0.03), "lateral_um": math.expm1(0.15)}


@dataclass(frozen=True)
class VisitScan:
    """A loaded scan whose A-scan positions are known."""

    record: Record
    landmarks: Landmarks

    @property
    def analysis(self) -> Analysis:
        return self.landmarks.analysis

    @cached_property
    def rows(self) -> dict[str, Row]:
        return {
            row["region"]: row
            for row in self.record.regions or [self.record.summary | {"region": "whole"}]
        }

    def is_region_usable(self, region: str, measure: str = MAIN_MEASURE) -> bool:
        verdict = self.record.facts.get("verdict")
        return region in self.rows and is_measure_usable(self.rows[region], verdict, measure)

    def is_excluded_alone(self, region: str, measure: str) -> bool:
        """Return True if `measure` is not usable in `region`, though the thickness is."""
        return self.is_region_usable(region) and not self.is_region_usable(region, measure)

    def to_um(self, depths_px: Array | None) -> Array:
        scan = self.analysis.scan
        if depths_px is None:
            return scan.blank()
        return depths_px * (scan.geometry.axial_um or math.nan)


@dataclass(frozen=True)
class _AlignedScan:
    """A scan with its values resampled at the A-scans of the reference scan."""

    scan: VisitScan
    alignment: Alignment

    @cached_property
    def thickness_um(self) -> Array:
        thickness_um = self.scan.to_um(self.scan.analysis.estimate.thickness)
        return self.alignment.resample_values(thickness_um)

    @cached_property
    def maps(self) -> dict[str, Array]:
        return {
            name: self.alignment.resample_values(values)
            for name, values in self.scan.analysis.maps().items()
            if name in get_measure_columns()
        }

    def is_mismatched_with(self, other: "_AlignedScan") -> bool:
        """Return True if the thickness profiles differ, or only one alignment has an issue."""
        difference_sd = _compute_difference_sd([[self], [other]])
        limit = _MAX_DIFFERENCE_SD[0] + _MAX_DIFFERENCE_SD[1] * np.nanmean(other.thickness_um)
        return bool(
            difference_sd > limit or bool(self.alignment.issue) != bool(other.alignment.issue)
        )


# The scans of the baseline, and those of the follow-up visit.
_VisitPair = Sequence[Sequence[_AlignedScan]]


class VisitChange:
    """The change in each region of `baseline_scans[0]`, to which all scans are aligned."""

    def __init__(
        self, baseline_scans: Sequence[VisitScan], follow_up_scans: Sequence[VisitScan]
    ) -> None:
        self.reference = reference = baseline_scans[0]
        self.visits = [
            [_AlignedScan(scan, align_scans(reference.landmarks, scan.landmarks)) for scan in visit]
            for visit in (baseline_scans, follow_up_scans)
        ]
        # For each region and measure, the values of each visit's repeat scans.
        self.repeats: dict[tuple[str, str], list[list[float]]] = {}
        regions = [region for region in reference.analysis.regions if region.name in reference.rows]
        self.rows = list(map(self._compute_region_row, regions))

    @property
    def enface_shape(self) -> str | None:
        return get_enface_shape(self._coordinates, self.reference.analysis.scan.geometry.eye)

    def compute_enface_maps(self) -> dict[str, Array]:
        before, after = (
            [aligned.maps for aligned in _select_repeats(visit, "whole")] for visit in self.visits
        )
        eye = self.reference.analysis.scan.geometry.eye
        return {
            get_change_column_name(name): sample_enface_map(
                self._coordinates,
                eye,
                np.mean([maps[name] for maps in after], 0)
                - np.mean([maps[name] for maps in before], 0),
            ).astype(np.float32)
            for name in before[0]
            if self.enface_shape and all(name in maps for maps in (*before, *after))
        }

    @property
    def metadata(self) -> Row:
        times = (visit[0].scan.record.facts.get("scan_time") for visit in self.visits)
        shift_mm = max(aligned.alignment.shift_mm for aligned in self.visits[1])
        return {"hours_apart": _compute_hours_apart(*times), "shift_um": round(shift_mm * 1000)}

    def iter_mismatched_repeats(self) -> Iterator[list[VisitScan]]:
        """Yield the usable scans of each visit whose repeat scans do not match each other."""
        for visit in self.visits:
            usable = [aligned for aligned in visit if aligned.scan.is_region_usable("whole")]
            if len({aligned.is_mismatched_with(usable[0]) for aligned in usable}) > 1:
                yield [aligned.scan for aligned in usable]

    @property
    def _coordinates(self) -> FoveaCoordinates:
        return self.reference.landmarks.coordinates

    def _compute_region_row(self, region: Region) -> Row:
        visits = [_select_repeats(visit, region.name) for visit in self.visits]
        aligned_scans, row = [*visits[0], *visits[1]], {"region": region.name}
        is_common = np.isfinite(np.sum([aligned.thickness_um for aligned in aligned_scans], axis=0))
        coverage = region.share(is_common)
        min_coverage = (
            0.5 * region.share(np.isfinite(aligned_scans[0].thickness_um))
            if region.open_ended
            else MIN_COVERAGE
        )
        issues = list(_find_visit_issues(visits, region.name))
        is_rejected = any(
            aligned.scan.analysis.verdict == Verdict.REJECTED for aligned in aligned_scans
        )
        if region.obstacle or is_rejected or not coverage or coverage < min_coverage - 1e-9:
            issues.append(
                issue_types.VISITS_LOW_OVERLAP.create(percentage=format_percent(coverage))
            )
            if region.obstacle:
                issues = [to_issue(region.obstacle, issue_types.OTHER)]
            return row | build_status_columns(issues)
        issues += self._find_match_issues(aligned_scans)
        mask = is_common[region.cells]
        overlap = replace(region, cells=region.cells[mask], weights=region.weights[mask])
        measurements = [
            [
                aligned.scan.analysis.figures(aligned.alignment.map_region(overlap))
                for aligned in visit
            ]
            for visit in visits
        ]
        changes: Row = {}
        for name, column in get_measure_columns().items():
            if name not in measurements[0][0] or column.unit == "px":
                continue
            if any(aligned.scan.is_excluded_alone(region.name, name) for aligned in aligned_scans):
                continue
            values = [[scan_row.get(name) for scan_row in visit] for visit in measurements]
            if all(isinstance(value, float) for visit in values for value in visit):
                before, after = (np.array(visit, float) for visit in values)
                changes[get_change_column_name(name)] = float(after.mean() - before.mean())
                changes |= {"baseline_um": before.mean()} if name == "thickness_um" else {}
                if not issues:
                    self.repeats[region.name, name] = [before.tolist(), after.tolist()]
        change = float(changes.get("change_um") or 0)
        if half_width := _compute_change_half_width(visits, region.name, change):
            changes |= {"change_low_um": change - half_width, "change_high_um": change + half_width}
        counts = {"baseline_scans": len(visits[0]), "scans": len(visits[1]), "coverage": coverage}
        review_issues = [issue.with_severity(Status.REVIEW) for issue in issues]
        return {**row, **build_status_columns(review_issues), **changes, **counts}

    def _find_match_issues(self, aligned_scans: Sequence[_AlignedScan]) -> Iterator[Issue]:
        """Yield the evidence that the scans differ in eye, position or settings."""
        create_mismatch = issue_types.VISITS_MISMATCH.with_message
        first, *others = aligned_scans
        for aligned in aligned_scans:
            if aligned.alignment.issue:
                yield aligned.alignment.issue
        if any(
            aligned.is_mismatched_with(first) and not aligned.alignment.issue
            for aligned in aligned_scans
        ):
            yield create_mismatch(
                "the choroid's shape differs, as with another eye or place, or a wrong boundary"
            )
        limit = _MAX_PLAUSIBLE_CHANGE[0] + _MAX_PLAUSIBLE_CHANGE[1] * np.nanmean(first.thickness_um)
        for aligned in others:
            differences = aligned.thickness_um - first.thickness_um
            is_large = np.isfinite(differences).any() and abs(np.nanmean(differences)) > limit
            if is_large and not (aligned.alignment.is_confirmed or aligned.alignment.issue):
                yield create_mismatch(
                    "the change is large, and the retina's vessels do not show that it is one eye"
                )
            if aligned.scan.record.content == first.scan.record.content:
                yield issue_types.VISITS_SAME_FILE.create()
        for aligned in aligned_scans:
            for difference in _iter_setting_differences(self.reference, aligned.scan):
                yield issue_types.VISITS_SETTINGS_DIFFER.create(difference=difference)


def _select_repeats(visit: Sequence[_AlignedScan], region: str) -> list[_AlignedScan]:
    """Return the scans of `visit` that are usable in `region` and aligned without a mismatch.

    If there are none, return one scan: preferably a usable one, or else one with a thickness.
    """
    usable = [aligned for aligned in visit if aligned.scan.is_region_usable(region)]
    if matching := [aligned for aligned in usable if not aligned.alignment.issue]:
        return matching
    measured = [
        aligned for aligned in visit if aligned.scan.rows.get(region, {}).get("thickness_px")
    ]
    return [*usable, *measured, *visit][:1]


def _find_visit_issues(visits: _VisitPair, region: str) -> Iterator[Issue]:
    """Yield the issues of each visit whose thickness is not usable in `region`."""
    for prefix, (first, *_) in zip(("at baseline, ", "at this visit, "), visits, strict=True):
        if not first.scan.is_region_usable(region):
            for index, stored in enumerate(first.scan.record.issues.get(region, ())):
                yield load_issue(stored).with_context("" if index else prefix)


def _compute_difference_sd(visits: _VisitPair) -> float:
    """Return the standard deviation over A-scans of the change in um; inf if none overlap."""
    before, after = (np.mean([aligned.thickness_um for aligned in visit], 0) for visit in visits)
    differences = (after - before)[np.isfinite(after - before)]
    return float(differences.std()) if differences.size else math.inf


def _compute_change_half_width(visits: _VisitPair, region: str, change_um: float) -> float | None:
    """Return the half-width in um of the 90% interval, or None if a scan has no interval."""
    variance = 0.0
    for visit in visits:
        rows = [aligned.scan.rows.get(region, {}) for aligned in visit]
        bounds = np.array(
            [[row.get("thickness_um"), row.get("thickness_high_um")] for row in rows], float
        )
        variance += (np.diff(bounds) ** 2).mean() / len(visit)
    half_width = math.hypot(
        INTERVAL_COEFFICIENT * math.sqrt(variance),
        DIFFERENCE_SD_COEFFICIENT * _compute_difference_sd(visits),
        CHANGE_COEFFICIENT * change_um,
        _ACQUISITION_HALF_WIDTH_UM * math.sqrt(sum(1 / len(visit) for visit in visits)),
    )
    return half_width if math.isfinite(half_width) else None


def _iter_setting_differences(first: VisitScan, second: VisitScan) -> Iterator[str]:
    metadata, other_metadata = first.record.facts, second.record.facts
    if metadata.get("instrument") != other_metadata.get("instrument"):
        yield "the device differs"
    if metadata.get("intensity") != other_metadata.get("intensity"):
        yield "the grey curve differs"
    for name, tolerance in _PIXEL_SIZE_TOLERANCES.items():
        sizes = metadata[name], other_metadata[name]
        if all(sizes) and not is_same_pixel_size(max(sizes), min(sizes), tolerance):
            yield "the pixel size differs"
    if (metadata.get("lateral_factor") is None) != (other_metadata.get("lateral_factor") is None):
        yield "the correction for axial length differs"
    sources = [Path(scan.record.source.path) for scan in (first, second)]
    if _build_settings_key(first, sources) != _build_settings_key(second, sources):
        yield "the settings or weights differ"


def _build_settings_key(scan: VisitScan, sources: Sequence[Path]) -> object:
    """Return the settings and weight hashes of `scan`, which must be equal between visits."""
    provenance = scan.record.provenance
    names = set(_iter_weight_names(scan.analysis.steps, sources))
    return (
        provenance.methods_text,
        sorted(sha for name, sha in provenance.files.items() if name in names),
        scan.record.recipe["outputs"].get("infer", True),
    )


def _iter_weight_names(steps: StepSet, sources: Sequence[Path]) -> Iterator[str]:
    """Yield the name of each file that a step declares for all of `sources` alike.

    The files of an estimator that reads no pixels, such as masks, are inputs of one scan.
    """
    estimators = [estimator for estimator in steps.estimators if estimator.reads_pixels]
    for step in (*estimators, *steps.measurement_steps):
        with suppress(ScanError):  # a file of one source is missing
            paths = set.intersection(*(set(step.files(source)) for source in sources))
            yield from (path.name for path in paths)


def _compute_hours_apart(first_time: object, second_time: object) -> float | None:
    """Return the circular difference of two `HH:MM:SS` times, from 0 to 12 hours, or None."""
    if not (first_time and second_time):
        return None
    start, end = (
        datetime.datetime.strptime(str(time), "%H:%M:%S") for time in (first_time, second_time)
    )
    hours = (end - start).total_seconds() / 3600
    return round(abs((hours + 12) % 24 - 12), 1)
