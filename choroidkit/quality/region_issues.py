"""Find the issues of each region of an estimate: its coverage, inferred CSI and interval width."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from choroidkit.data import issue_types
from choroidkit.data.arrays import Array
from choroidkit.data.estimate import SCAN_CENTRE, Estimate
from choroidkit.data.issues import Issue, Scope, Status, to_issue
from choroidkit.data.rows import format_percent
from choroidkit.data.scan import Scan
from choroidkit.regions.region import MIN_COVERAGE, Region
from choroidkit.surface.grid import get_approximate_pixel_um

# Limits on the fraction of the A-scans with choroid in which the CSI is not visible.
REVIEW_LOST_FRACTION = 0.1
MAX_INVISIBLE_CSI_FRACTION = 0.5
REVIEW_INFERRED_FRACTION = 0.5
# A region needs review when the half-width of its mean's interval exceeds this many um plus this
# fraction of the thickness, or exceeds MAX_OK_HALF_WIDTH_UM.
OK_HALF_WIDTH = (20.0, 0.1)
MAX_OK_HALF_WIDTH_UM = 50.0
# The thickness that is assumed for those limits when the pixel height is unknown.
TYPICAL_THICKNESS_UM = 250.0
# Errors are correlated within this distance, so only a longer mean is more precise than an A-scan.
ERROR_CORRELATION_LENGTH_UM = 600.0
# If choroid is visible to within this distance of the image's lower edge, the CSI lies below it.
_BOTTOM_MARGIN_UM = 90.0
# If BM ends within this distance of the image's top, the retina does not fit above it.
_TOP_MARGIN_UM = 250.0


class RegionChecker:
    """Checks regions against one estimate.

    Args:
        scan: The measured scan.
        estimate: Its estimate, with the grader's edits applied.
        scan_issues: The issues that apply to every region. One of severity `failed` fails them all.
        is_accepted: Whether a grader accepted the estimate, which clears the issues that only ask
            for a visual check.
        is_fovea_accepted: Whether that acceptance also covers an assumed fovea.
    """

    def __init__(
        self,
        scan: Scan,
        estimate: Estimate,
        scan_issues: Sequence[Issue],
        is_accepted: bool,
        is_fovea_accepted: bool,
    ) -> None:
        self._scan, self._estimate = scan, estimate
        self._scan_issues, self._is_accepted = scan_issues, is_accepted
        self._is_fovea_accepted = is_fovea_accepted
        self.measured, self.csi_not_visible, self.inferred = (
            estimate.measured,
            estimate.lost,
            estimate.bridged,
        )
        high = scan.blank() if estimate.thickness_high is None else estimate.thickness_high
        self._half_widths = high - estimate.thickness
        self._has_interval = np.isfinite(self._half_widths)

    def find_failure(self, region: Region) -> Issue | None:
        """Return the issue that leaves `region` without choroid measurements, if there is one."""
        failures = (issue for issue in self._scan_issues if issue.severity == Status.FAILED)
        issue = next(failures, None) or region.obstacle or self._check_coverage(region)
        return to_issue(issue, issue_types.OTHER).with_severity(Status.FAILED) if issue else None

    def find_review_issues(self, region: Region) -> Iterator[Issue]:
        """Yield the issues of a region for which `find_failure` found none."""
        if not self._is_accepted:
            yield from self._scan_issues
        lost_fraction = self._compute_lost_fraction(region)
        if region.open_ended and lost_fraction > REVIEW_LOST_FRACTION:
            issue = self._describe_lost_csi(region, lost_fraction).with_severity(Status.REVIEW)
            yield issue.with_context(after=", so the mean may read thin")
        if self._is_accepted:
            yield from self._check_accepted_fovea(region)
            return
        if self._is_fovea_assumed(region) and not self._has_fovea_scan_issue:
            yield issue_types.FOVEA_ASSUMED.create()
        if (fraction := self._compute_inferred_fraction(region)) > REVIEW_INFERRED_FRACTION:
            is_from_edits = 2 * region.share(self._estimate.steered) > region.share(self.inferred)
            issue_type = (
                issue_types.CSI_INFERRED_FROM_EDITS if is_from_edits else issue_types.CSI_INFERRED
            )
            yield issue_type.create(fraction=fraction)
        yield from self._check_interval(region)

    def find_issues_without_csi(self, region: Region) -> Iterator[Issue]:
        """Yield the issues of the measures that need only BM, such as the retina's thickness."""
        if self._is_accepted:
            yield from self._check_accepted_fovea(region)
            return
        for issue in self._scan_issues:
            if issue.type.measures is Scope.ALL:
                yield issue.with_severity(Status.REVIEW)
        if self._is_fovea_assumed(region):
            yield issue_types.FOVEA_ASSUMED.create()
        if self._is_retina_cut_off:
            yield issue_types.RETINA_CUT_OFF.create().with_severity(Status.REVIEW)

    def compute_error_fraction(self, region: Region) -> float:
        """Return the fraction of the A-scans' interval width that the region's mean retains."""
        length_um = (region.length_px or 0) * get_approximate_pixel_um(self._scan)[1]
        variance_fraction = ERROR_CORRELATION_LENGTH_UM / max(
            length_um, ERROR_CORRELATION_LENGTH_UM
        )
        # The errors of an interpolated gap are fully correlated, so averaging does not reduce them.
        variance_fraction = max(variance_fraction, self._compute_inferred_fraction(region))
        return combine_error_fractions(self._estimate.shared_error, variance_fraction)

    def _check_accepted_fovea(self, region: Region) -> Iterator[Issue]:
        """Yield `fovea_assumed` if `region` depends on a fovea that the acceptance omits."""
        depends_on_fovea = self._has_fovea_scan_issue or self._is_fovea_assumed(region)
        if depends_on_fovea and not self._is_fovea_accepted:
            yield issue_types.FOVEA_ASSUMED.create()

    def _check_coverage(self, region: Region) -> Issue | None:
        coverage = region.share(self.measured)
        if region.open_ended:
            if (lost_fraction := self._compute_lost_fraction(region)) > MAX_INVISIBLE_CSI_FRACTION:
                return self._attribute_to_cut_off_retina(
                    self._describe_lost_csi(region, lost_fraction)
                )
            return None if coverage else issue_types.NO_CHOROID.with_message("no choroid was found")
        if coverage >= MIN_COVERAGE - 1e-9:
            return None
        part = "the rest" if coverage else "it"
        lost_csi = self._classify_lost_csi(region)
        no_choroid = issue_types.NO_CHOROID.create(part=part)
        if self._is_retina_cut_off:
            cut_off = issue_types.RETINA_CUT_OFF.create()
            no_choroid = cut_off.with_context(f"{no_choroid}, since ")
        # Each cause, with the fraction of the region that it accounts for.
        causes = [
            (issue_types.OUTSIDE_SCAN.create(), 1 - float(region.weights.sum())),
            (
                lost_csi.with_context(after=" in the rest" * (coverage > 0)),
                region.share(self.csi_not_visible),
            ),
            (issue_types.MARKED_UNMEASURABLE.create(part=part), region.share(self._unmeasurable)),
        ]
        causes.append((no_choroid, 1 - coverage - sum(fraction for _, fraction in causes)))
        issue, _ = max(causes, key=lambda cause: cause[1])
        prefix = f"only {format_percent(coverage)} was measured: " if coverage else ""
        return issue.with_context(prefix)

    def _check_interval(self, region: Region) -> Iterator[Issue]:
        thickness, half_width = (
            region.mean(self._estimate.thickness),
            region.mean(self._half_widths),
        )
        is_mostly_drawn = 2 * region.share(self._has_interval) < region.share(self.measured)
        if not (thickness and half_width) or is_mostly_drawn:
            return
        half_width *= region.error_share
        axial_um = self._scan.geometry.axial_um or TYPICAL_THICKNESS_UM / thickness
        limit_um = OK_HALF_WIDTH[0] + OK_HALF_WIDTH[1] * thickness * axial_um
        if half_width * axial_um > min(limit_um, MAX_OK_HALF_WIDTH_UM):
            yield issue_types.WIDE_INTERVAL.create(fraction=half_width / thickness)

    def _attribute_to_cut_off_retina(self, issue: Issue) -> Issue:
        """Attribute a lost CSI to a retina that is cut off, unless the image also ends early."""
        if not self._is_retina_cut_off:
            return issue
        cut_off = issue_types.RETINA_CUT_OFF.create()
        if issue.type == issue_types.CSI_BELOW_IMAGE:
            return issue.with_context(f"{cut_off}, and ")
        return cut_off.with_context(after=f", and {issue}")

    def _describe_lost_csi(self, region: Region, lost_fraction: float) -> Issue:
        extent = f" in {lost_fraction:.0%} of the A-scans with choroid"
        return self._classify_lost_csi(region).with_context(after=extent)

    def _classify_lost_csi(self, region: Region) -> Issue:
        majority, ilm = region.share(self.csi_not_visible) / 2, self._estimate.ilm
        if region.share(self._csi_below_image) > majority:
            return issue_types.CSI_BELOW_IMAGE.create()
        if ilm is not None and region.share(self.csi_not_visible & np.isnan(ilm)) > majority:
            return issue_types.BLANK_IMAGE.create()
        return issue_types.CSI_NOT_VISIBLE.create()

    def _compute_lost_fraction(self, region: Region) -> float:
        lost = region.share(self.csi_not_visible)
        return lost / (region.share(self.measured) + lost) if lost else 0.0

    def _compute_inferred_fraction(self, region: Region) -> float:
        return region.share(self.inferred) / region.share(self.measured)

    def _is_fovea_assumed(self, region: Region) -> bool:
        fovea = self._estimate.fovea
        return bool(fovea and fovea.source == SCAN_CENTRE and not region.open_ended)

    @cached_property
    def _has_fovea_scan_issue(self) -> bool:
        return any(issue.type == issue_types.FOVEA_ASSUMED for issue in self._scan_issues)

    @cached_property
    def _unmeasurable(self) -> Array:
        return self._estimate.unmeasurable & ~self.csi_not_visible

    @cached_property
    def _is_retina_cut_off(self) -> bool:
        if (bm := self._estimate.bm) is None:
            return False
        end_rows = np.fmin(bm[:, 1:], bm[:, :-1])[np.diff(np.isnan(bm), axis=1)]
        return bool((end_rows * get_approximate_pixel_um(self._scan)[0] < _TOP_MARGIN_UM).any())

    @cached_property
    def _csi_below_image(self) -> Array:
        bm, min_thickness = self._estimate.bm, self._estimate.thickness_at_least
        if bm is None or min_thickness is None:
            return np.zeros_like(self.csi_not_visible)
        margin_px = self._scan.frames.shape[1] - bm - min_thickness
        return self.csi_not_visible & (
            margin_px * get_approximate_pixel_um(self._scan)[0] < _BOTTOM_MARGIN_UM
        )


def combine_error_fractions(shared_fraction: float, variance_fraction: float) -> float:
    """Return a mean's interval width as a fraction of an A-scan's.

    The mean retains the error that all A-scans share, and `variance_fraction` of the rest.
    """
    return math.sqrt(shared_fraction**2 + (1 - shared_fraction**2) * variance_fraction)
