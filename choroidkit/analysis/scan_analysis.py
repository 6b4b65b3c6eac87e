"""One scan with its estimate, edits and quantifiers, from which all rows and images are derived."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from choroidkit.analysis.fovea import select_fovea
from choroidkit.analysis.magnification import correct_magnification
from choroidkit.analysis.profile_cache import ProfileCache
from choroidkit.analysis.region_rows import RowBuilder, summarise_region
from choroidkit.analysis.step_factory import StepSet
from choroidkit.data import issue_types
from choroidkit.data.arrays import Array, Row
from choroidkit.data.bscan import BScan
from choroidkit.data.estimate import SCAN_CENTRE, Estimate
from choroidkit.data.issues import Issue, Status, Verdict, to_issue
from choroidkit.data.read_options import Reading
from choroidkit.data.rows import normalise_row
from choroidkit.data.scan import Scan
from choroidkit.edits.actions import AcceptAction, Edits, RejectAction
from choroidkit.edits.apply import apply_corrections
from choroidkit.plugin.runtime import Runtime
from choroidkit.quality.status import RegionResult
from choroidkit.regions import Region
from choroidkit.regions.grids import Grid
from choroidkit.regions.placement import (
    NO_SCALE_ISSUE,
    build_scan_layout,
    build_whole_region,
    place_grid,
    place_regions,
)
from choroidkit.surface import remove_inferred

# A mask named `NAME-hidden` marks the pixels where the mask `NAME` could not be computed.
HIDDEN_MASK_SUFFIX = "-hidden"


class Analysis:
    """The estimate and measurements of one scan.

    Attributes:
        scan: The scan as it was measured: cropped, and with its lateral scale corrected.
        found: The estimate as the method returned it.
        automatic: `found` with the selected fovea, and without interpolated gaps if `infer` is off.
        estimate: `automatic` with the grader's edits applied.
        edits: The grader's edits that apply to this method, if any.
    """

    def __init__(
        self, scan: Scan, found: Estimate, steps: StepSet, read_options: Reading, runtime: Runtime
    ) -> None:
        self.scan, self.lateral_factor = correct_magnification(scan, read_options)
        self.found, self.steps = found, steps
        self.outputs = steps.config.outputs
        estimate = found if self.outputs.infer else remove_inferred(found)
        self.estimate = self.automatic = replace(
            estimate, fovea=select_fovea(scan, found, read_options)
        )
        self.edits: Edits | None = None
        # The key under which `found` is stored. An acceptance refers to it.
        self.estimate_key = ""
        # True if `found` replaced an accepted estimate in a run without `--remeasure`.
        self.replaced_accepted = False
        # True if a grader may have accepted `found` without regions around the scan's centre.
        self.predates_assumed_fovea = False
        self.profile_caches = [
            ProfileCache(step, steps.segmenters.get(step.name), self.scan, self.estimate, runtime)
            for step in steps.quantifiers
        ]

    def _filter_applicable_edits(self, edits: Edits) -> Edits:
        """Return the part of `edits` that applies to this method.

        Boundaries drawn on another method's estimate do not apply to a user's mask, or to a method
        without boundaries.
        """
        estimator = self.steps.estimator
        accepts_other_annotations = estimator.reads_pixels and "boundaries" in estimator.gives
        return edits if accepts_other_annotations else edits.filter_for_method(estimator.name)

    def apply_edits(self, edits: Edits | None) -> None:
        """Replace the applied edits with `edits`. Only the affected frames are measured again."""
        applied = self.edits.corrections if self.edits else []
        previous, self.edits = self.estimate, edits and self._filter_applicable_edits(edits)
        corrections = self.edits.corrections if self.edits else []
        if corrections != applied:
            self.estimate = apply_corrections(
                self.automatic, corrections, self.scan, self.outputs.infer
            )
        if self.estimate is previous:
            return
        if previous.fovea != self.estimate.fovea:
            self.__dict__.pop("regions", None)
        old, new, blank = previous.arrays(), self.estimate.arrays(), self.scan.blank()
        is_frame_changed = np.zeros(len(blank), bool)
        for name in old.keys() | new.keys():
            old_values, new_values = old.get(name, blank), new.get(name, blank)
            is_frame_changed |= (
                (old_values != new_values) & ~(np.isnan(old_values) & np.isnan(new_values))
            ).any(1)
        for cache in self.profile_caches:
            cache.update_estimate(self.estimate, np.flatnonzero(is_frame_changed).tolist())

    @cached_property
    def regions(self) -> list[Region]:
        outputs, fovea = self.outputs, self.estimate.fovea
        regions = place_regions(self.scan, fovea, outputs.width_mm, outputs.point_mm)
        return regions + (place_grid(self.scan, fovea, self.grid) if self.grid else [])

    @property
    def grid(self) -> Grid | None:
        geometry, grid_option = self.scan.geometry, self.outputs.grid
        if grid_option is None or geometry.pattern not in ("raster", "radial"):
            return None
        length_um = self.scan.window.source_columns * (geometry.lateral_um or 0)
        return Grid.from_options(
            grid_option, self.outputs.grid_mm, length_um / 1000 / (self.lateral_factor or 1)
        )

    @property
    def rows(self) -> list[Row]:
        """One row for each region, including the scan's metadata."""
        metadata = self.facts()
        return [row | metadata for row in self.measure(self.regions)]

    def masks(self, frame: int) -> dict[str, Array]:
        """Return the choroid mask and the quantifiers' masks of `frame`, each (row, column)."""
        choroid = BScan(self.scan, self.estimate, frame).choroid
        quantifier_masks = (
            (cache.quantifier.name, cache.compute_masks(frame)) for cache in self.profile_caches
        )
        return _merge_named_arrays([("", {"choroid": choroid}), *quantifier_masks])

    def outlines(self, frame: int) -> dict[str, Array]:
        """Return the masks of `frame` that overlays draw as outlines."""
        masks = self.masks(frame).items()
        return {
            name: mask
            for name, mask in masks
            if name != "choroid" and not name.endswith(HIDDEN_MASK_SUFFIX)
        }

    def maps(self) -> dict[str, Array]:
        """Return the quantifiers' en-face maps by name, each with shape (frame, column)."""
        return _merge_named_arrays(
            (cache.quantifier.name, cache.quantifier.maps(profiles, self.scan.geometry))
            for cache in self.profile_caches
            if (profiles := cache.compute_profiles()) is not None
        )

    @property
    def why_no_maps(self) -> str | None:
        """The reason why a multi-frame scan has no en-face layout, or None."""
        if len(self.scan.frames) == 1 or build_scan_layout(self.scan):
            return None
        return (
            issue_types.POSITIONS_UNKNOWN.create()
            if self.scan.geometry.lateral_um
            else NO_SCALE_ISSUE
        )

    @property
    def verdict(self) -> Verdict | None:
        if self.edits and self.edits.disputed_by:
            return Verdict.DISPUTED
        action = self.edits.verdict if self.edits else None
        if isinstance(action, AcceptAction):
            is_current = action.estimate_key == self.estimate_key
            return Verdict.ACCEPTED if is_current else Verdict.ACCEPTED_EARLIER
        return Verdict.REJECTED if action else None

    @property
    def _is_assumed_fovea_accepted(self) -> bool:
        action = self.edits.verdict if self.edits else None
        if self.verdict != Verdict.ACCEPTED or not isinstance(action, AcceptAction):
            return False
        return action.covers_assumed_fovea or not self.predates_assumed_fovea

    def assess(self, regions: Sequence[Region], thickness_only: bool = False) -> list[RegionResult]:
        """Return each region's row with its issues."""
        caches = self.profile_caches[:1] if thickness_only else self.profile_caches
        profiles = [(cache.quantifier, cache.compute_profiles()) for cache in caches]
        needs_fovea = any("fovea" in cache.quantifier.needs for cache in caches)
        issues = list(self._find_scan_issues(needs_fovea))
        is_accepted = self.verdict == Verdict.ACCEPTED
        builder = RowBuilder(
            self.scan, self.estimate, profiles, issues, is_accepted, self._is_assumed_fovea_accepted
        )
        return list(map(builder.build_result, regions))

    def measure(self, regions: Sequence[Region], thickness_only: bool = False) -> list[Row]:
        return [result.row for result in self.assess(regions, thickness_only)]

    def _find_scan_issues(self, needs_fovea: bool) -> Iterator[Issue]:
        """Yield the issues that apply to every region."""
        edits, estimate = self.edits, self.estimate
        if edits and isinstance(edits.verdict, RejectAction):
            yield issue_types.REJECTED.create(reason=edits.verdict.reason)
        method_issues = [to_issue(text, issue_types.BOUNDARIES_FLAGGED) for text in estimate.doubts]
        issues = [to_issue(text, issue_types.SCAN_FLAGGED) for text in self.scan.doubts]
        disputes = []
        if edits and edits.disputed_by:
            disputes.append(issue_types.DISPUTED.create(graders=", ".join(edits.disputed_by)))
        if not estimate.measured.any():
            yield from (issue.with_severity(Status.FAILED) for issue in method_issues + disputes)
        else:
            # If a grader drew what the method could not measure, its issues no longer apply.
            issues = disputes + issues + (method_issues if self.automatic.measured.any() else [])
            if self.replaced_accepted and self.verdict == Verdict.ACCEPTED_EARLIER:
                issues.append(issue_types.ACCEPTED_RESULT_REPLACED.create())
            if needs_fovea and estimate.fovea is None:
                issues.append(issue_types.NO_FOVEA.create())
            elif needs_fovea and estimate.fovea and estimate.fovea.source == SCAN_CENTRE:
                issues.append(issue_types.FOVEA_ASSUMED.create())
        yield from (issue.with_severity(Status.REVIEW) for issue in issues)

    def figures(self, region: Region) -> Row:
        """Return the quantifiers' measurements of `region`, without checking its status."""
        measurements: Row = {}
        for cache in self.profile_caches:
            if (profiles := cache.compute_profiles()) is not None:
                measurements |= summarise_region(cache.quantifier, profiles, region, self.scan)[0]
        return normalise_row(measurements)

    def compute_frame_rows(self) -> list[Row]:
        frames = range(len(self.scan.frames))
        rows = self.measure([build_whole_region(self.scan, frame) for frame in frames])
        return [{"frame": frame, **row} for frame, row in zip(frames, rows, strict=True)]

    def facts(self) -> Row:
        """Return the columns that have the same value for every region."""
        scan, fovea, edits = self.scan, self.estimate.fovea, self.edits
        metrics = dict(self.estimate.figures)
        if "cross_check_px" in metrics:
            metrics["cross_check_um"] = None
            if metrics["cross_check_px"] is not None and scan.geometry.axial_um:
                metrics["cross_check_um"] = metrics["cross_check_px"] * scan.geometry.axial_um
        return normalise_row(
            {
                **get_scan_metadata(scan, self.outputs.scan_date),
                "lateral_factor": self.lateral_factor,
                "fovea_frame": fovea.frame if fovea else None,
                "fovea_column": fovea.column + scan.window.left if fovea else None,
                "fovea_source": fovea.source if fovea else None,
                **metrics,
                "grader": edits.grader if edits and edits.active_actions else None,
                "edited": "yes" if edits and edits.corrections else None,
                "verdict": self.verdict,
                **({"settled_by": edits.settled_by} if edits and edits.settled_by else {}),
            }
        )


def get_scan_metadata(scan: Scan, include_date: bool = False) -> Row:
    geometry = scan.geometry
    metadata: Row = {
        "eye": geometry.eye,
        "pattern": geometry.pattern,
        "frames": len(scan.frames),
        "axial_um": geometry.axial_um,
        "lateral_um": geometry.lateral_um,
        "slice_um": geometry.slice_um,
        "scale_source": geometry.scale_source,
        "axial_length_mm": geometry.axial_length_mm,
        "instrument": scan.instrument,
        "intensity": scan.intensity,
        "scan_time": scan.time.isoformat("seconds") if scan.time else None,
        "notes": "; ".join(scan.notes),
    }
    if include_date:
        metadata["scan_date"] = scan.date.isoformat() if scan.date else None
    return normalise_row(metadata)


def _merge_named_arrays(
    by_quantifier: Iterable[tuple[str, Mapping[str, Array]]],
) -> dict[str, Array]:
    """Merge the quantifiers' arrays. A duplicate name is prefixed with its quantifier's name."""
    merged: dict[str, Array] = {}
    for quantifier, arrays in by_quantifier:
        for name, values in arrays.items():
            merged[f"{quantifier}-{name}" if name in merged else name] = values
    return merged
