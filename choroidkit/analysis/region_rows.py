"""Build each region's row: its coverage, the quantifiers' measurements, and its status."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from choroidkit.data import issue_types
from choroidkit.data.arrays import Row
from choroidkit.data.estimate import Estimate
from choroidkit.data.issues import Issue, Status
from choroidkit.data.rows import normalise_row
from choroidkit.data.scan import Scan
from choroidkit.plugin.registry import wrap_plugin_errors
from choroidkit.plugin.steps import (
    Profiles,
    Quantifier,
    build_flagged_issue_type,
    get_status_column,
)
from choroidkit.quality.region_issues import RegionChecker
from choroidkit.quality.status import RegionResult, build_status_columns, derive_status
from choroidkit.regions.region import MIN_COVERAGE, Region


class RowBuilder:
    """Builds the rows of one estimate.

    Args:
        scan: The measured scan.
        estimate: Its estimate, with the grader's edits applied.
        profiles: Each quantifier with its profiles, or with None if it had nothing to measure.
        scan_issues: The issues that apply to every region.
        is_accepted: Whether a grader accepted the estimate.
        is_fovea_accepted: Whether that acceptance also covers an assumed fovea.
    """

    def __init__(
        self,
        scan: Scan,
        estimate: Estimate,
        profiles: Sequence[tuple[Quantifier, Profiles | None]],
        scan_issues: Sequence[Issue],
        is_accepted: bool,
        is_fovea_accepted: bool,
    ) -> None:
        self._scan, self._estimate, self._profiles = scan, estimate, profiles
        checker = RegionChecker(scan, estimate, scan_issues, is_accepted, is_fovea_accepted)
        self._checker = checker
        self._is_rejected = any(issue.type == issue_types.REJECTED for issue in scan_issues)
        self._lower_bounds = estimate.thickness
        if estimate.thickness_at_least is not None:
            bounds = np.fmin(estimate.thickness, estimate.thickness_at_least)
            is_visible = checker.measured & ~checker.inferred
            self._lower_bounds = np.where(is_visible, estimate.thickness, bounds)

    def build_result(self, region: Region) -> RegionResult:
        checker = self._checker
        row: Row = {
            "coverage": region.share(checker.measured),
            "inferred": region.share(checker.inferred),
            **{column.name: None for step, _ in self._profiles for column in step.columns},
            "thickness_at_least_um": self._compute_lower_bound_um(region),
        }
        issues_without_csi: list[Issue] = []
        for quantifier, profiles in self._profiles:
            if not quantifier.needs_csi:
                values, quantifier_issues = self._measure_without_csi(region, quantifier, profiles)
                row |= values
                issues_without_csi += quantifier_issues

        if failure := checker.find_failure(region):
            issues = [failure]
        else:
            region = replace(region, error_share=checker.compute_error_fraction(region))
            issues = list(checker.find_review_issues(region))
            for quantifier, profiles in self._profiles:
                if profiles is not None and quantifier.needs_csi:
                    values, quantifier_issues = summarise_region(
                        quantifier, profiles, region, self._scan
                    )
                    row |= values
                    issues += quantifier_issues
        issues += issues_without_csi
        row = {"region": region.name, **build_status_columns(issues), **row}
        return RegionResult(normalise_row(row), tuple(issues))

    def _compute_lower_bound_um(self, region: Region) -> float | None:
        """Return a lower bound on the mean thickness if part of the CSI is not visible."""
        axial_um = self._scan.geometry.axial_um
        not_visible_fraction = region.share(self._checker.csi_not_visible)
        if not (not_visible_fraction > 0 and axial_um) or self._is_rejected:
            return None
        if (
            not region.open_ended
            and region.share(self._checker.measured) + not_visible_fraction < MIN_COVERAGE
        ):
            return None
        return (region.mean(self._lower_bounds) or 0.0) * axial_um

    def _measure_without_csi(
        self, region: Region, quantifier: Quantifier, profiles: Profiles | None
    ) -> tuple[Row, list[Issue]]:
        """Return the columns of a quantifier that needs only BM, and the issues that it raised."""
        bm, status_column = self._estimate.bm, get_status_column(quantifier)
        coverage = 0 if bm is None or self._is_rejected else region.share(np.isfinite(bm))
        if profiles is None or coverage <= (0 if region.open_ended else MIN_COVERAGE - 1e-9):
            return {status_column: Status.FAILED}, []
        values, issues = summarise_region(quantifier, profiles, region, self._scan)
        status = derive_status([*issues, *self._checker.find_issues_without_csi(region)])
        return values | {status_column: status if values else Status.FAILED}, issues


def summarise_region(
    quantifier: Quantifier, profiles: Profiles, region: Region, scan: Scan
) -> tuple[Row, list[Issue]]:
    """Call `quantifier.summarise`, and return its validated values and its issue, if it has one."""
    with wrap_plugin_errors(quantifier):
        values = dict(quantifier.summarise(profiles, region, scan.geometry))
        reason = values.pop("reason", None)
        if undeclared := set(values) - {column.name for column in quantifier.columns}:
            raise ValueError(f"it wrote undeclared columns: {', '.join(sorted(undeclared))}")
        for name, value in values.items():
            if not (value is None or np.isscalar(value)):
                raise ValueError(f"'{name}' is {type(value).__name__}, not a number or text")
    if not reason:
        return values, []
    issue_type = build_flagged_issue_type(quantifier)
    known_types = (*quantifier.issue_types, *issue_types.CORE_TYPES.values())
    if isinstance(reason, Issue) and reason.type in known_types:
        issue_type = reason.type
    return values, [Issue(str(reason), issue_type, Status.REVIEW)]
