"""Each group's statistics for each region and measure, and its difference from the reference."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from choroidkit.data import issue_types
from choroidkit.data.arrays import Array, Row
from choroidkit.data.issues import IssueType, Status
from choroidkit.data.options import format_unknown_name
from choroidkit.data.rows import normalise_row
from choroidkit.errors import UsageError
from choroidkit.io.table_reader import normalise_heading
from choroidkit.quality.status import find_cause, read_issue_types, select_main_cause
from choroidkit.study.measures import (
    get_fixed_grid_substitutes,
    get_measure_columns,
    get_protocol_columns,
    is_in_pixels,
    select_main_regions,
)
from choroidkit.study.samples import Sample
from choroidkit.study.stats.group_tests import compute_ci_half_width, compute_group_difference
from choroidkit.study.summary.grouping import Grouping, GroupTable

NO_VALUE_CAUSE = "this measure has no value"
_SUMMARY_COLUMNS = (
    "region", "measure", "n", "missing", "mean", "sd", "median", "mean_low", "mean_high", "eyes",
    "subjects", "versus", "difference", "difference_low", "difference_high", "p", "test",
    "missing_at_least_um",
)  # fmt: skip


@dataclass(frozen=True)
class SummaryRequest:
    group_columns: Sequence[str] = ()
    covariate_columns: Sequence[str] = ()
    reference: str | None = None
    regions: Sequence[str] = ()
    measures: Sequence[str] = ()
    # False if the first of `group_columns` only stratifies, so its groups are not compared.
    should_compare: bool = True


@dataclass
class _SampleValues:
    """Values with their sample indices, in typed arrays because a large cohort has millions."""

    sample_indices: "array[int]" = field(default_factory=lambda: array("i"))
    values: "array[float]" = field(default_factory=lambda: array("d"))

    def add(self, sample_index: int, value: float) -> None:
        self.sample_indices.append(sample_index)
        self.values.append(value)

    def to_arrays(self) -> tuple[Array, Array]:
        return np.array(self.sample_indices, int), np.array(self.values)


class Summary:
    """The group statistics of `samples`, as specified by `request`.

    Attributes:
        rows: One for each group, region and measure.
        exclusions: One for each group, region, measure and cause of exclusion, with its count.
        notes: Warnings about the table.
    """

    def __init__(self, samples: Iterable[Sample], request: SummaryRequest) -> None:
        self.request = request
        # The usable values of each region and measure.
        self._values: dict[tuple[str, str], _SampleValues] = defaultdict(_SampleValues)
        # For each region, the issue types of each sample that has a row for it.
        self._issue_types: dict[str, dict[int, tuple[IssueType, ...]]] = defaultdict(dict)
        # The regions in which some sample's thickness is usable. They are listed first.
        self._usable_regions: dict[str, None] = {}
        # For each region, lower bounds on the thickness of the samples in which it is not usable.
        self._lower_bounds: dict[str, _SampleValues] = defaultdict(_SampleValues)
        self._unreadable_causes: dict[int, str] = {}
        # The (region, measure) pairs for which some sample has a value, usable or not.
        self._available: dict[tuple[str, str], None] = {}
        self._intensity_transforms: dict[str, None] = {}
        group_table = GroupTable(
            request.group_columns,
            request.covariate_columns,
            ["method", "pattern", "visit", "baseline", *get_protocol_columns()],
        )
        known_measures = set(get_measure_columns())
        for index, sample in enumerate(samples):
            group_table.add(sample)
            self._add_sample(index, sample, known_measures)
        if not self._available:
            raise UsageError("no scan has a result to summarise")
        self.grouping: Grouping = group_table.build_grouping(request.reference)
        baselines = group_table.list_distinct_values("baseline")
        self.baseline = baselines[0] if len(baselines) == 1 else None
        self.columns = [
            f"list_{name}" if name in _SUMMARY_COLUMNS else name for name in self.grouping.columns
        ]
        available_measures = {measure for _, measure in self._available}
        self._substitutes = {
            name: substitute
            for name, substitute in get_fixed_grid_substitutes().items()
            if {name, substitute} <= available_measures
            and group_table.has_mixed_pixel_sizes
            and not request.measures
            and self._values["whole", name] != self._values["whole", substitute]
        }
        self.rows: list[Row] = []
        self.exclusions: list[Row] = []
        for region, measure in self._select_region_measures():
            self._add_group_rows(region, measure)
        self.notes = [*self._iter_notes(group_table), *self._iter_exclusion_bias_notes()]

    def get_group_values(self, region: str, measure: str) -> list[Array]:
        """Return the usable values of `measure` in `region`, as one array for each group."""
        sample_indices, values = self._values[region, measure].to_arrays()
        group_indices = self.grouping.group_indices[sample_indices]
        return [values[group_indices == index] for index in range(len(self.grouping.groups))]

    @property
    def missing_covariate_count(self) -> int:
        return int((~np.isfinite(self.grouping.covariates).all(1)).sum())

    def _has_difference_discrepancy(self) -> bool:
        """Return True if an unadjusted `difference` is over 0.01 SD from that of the two means."""

        def build_key(row: Row, level: object) -> tuple[object, ...]:
            return level, *map(row.get, self.columns[1:]), row["region"], row["measure"]

        compared_rows = [row for row in self.rows if row["difference"] is not None]
        if self.request.covariate_columns or not compared_rows:
            return False
        means = {build_key(row, row[self.columns[0]]): row["mean"] for row in self.rows}
        return any(
            abs(
                float(row["mean"] or 0)
                - float(means[build_key(row, row["versus"])] or 0)
                - float(row["difference"] or 0)
            )
            > 0.01 * float(row["sd"] or math.inf)
            for row in compared_rows
        )

    def _add_sample(self, index: int, sample: Sample, known_measures: set[str]) -> None:
        if sample.attributes.get("pattern") is None:
            cause = select_main_cause(read_issue_types(sample.rows[0]))
            self._unreadable_causes[index] = cause.name
            return
        self._intensity_transforms[sample.get_attribute_text("intensity") or ""] = None
        measures = known_measures & set().union(*sample.rows)
        for row in sample.rows:
            region = str(row["region"])
            for measure in measures:
                if isinstance(value := row.get(measure), float | int):
                    self._available[region, measure] = None
                    if sample.is_usable(row, measure):
                        self._values[region, measure].add(index, value)
            is_ok = row["status"] == Status.OK
            types = () if is_ok else tuple(read_issue_types(row)) or (issue_types.OTHER,)
            self._issue_types[region][index] = types
            if sample.is_usable(row):
                self._usable_regions[region] = None
                continue
            lower_bound = row.get("thickness_um") or row.get("thickness_at_least_um")
            if isinstance(lower_bound, float):
                self._lower_bounds[region].add(index, lower_bound)

    def _select_region_measures(self) -> list[tuple[str, str]]:
        regions = list(dict.fromkeys([*self._usable_regions, *self._issue_types]))
        available_measures = {measure for _, measure in self._available} - set(self._substitutes)
        measures = [name for name in get_measure_columns() if name in available_measures]
        if not self.request.measures and {"thickness_um", "change_um"} & available_measures:
            measures = [name for name in measures if not is_in_pixels(name)]
        regions = _resolve_names("region", self.request.regions, regions)
        measures = _resolve_names("measure", self.request.measures, measures)
        # A region with no value in any scan is listed once, with all its samples missing.
        measured_regions = {region for region, _ in self._available}
        return [
            (region, measure)
            for region in regions
            for measure in measures
            if (region, measure) in self._available
            or (measure == measures[0] and region not in measured_regions)
        ]

    def _count_exclusions(self, region: str, measure: str) -> dict[int, Counter[str]]:
        """Return, for each group index, the number of excluded samples by cause."""
        causes, types_by_sample = dict(self._unreadable_causes), self._issue_types[region]
        # Among causes with equal counts, those that also exclude the thickness are listed first.
        excluded_indices = sorted(
            types_by_sample.keys() - self._values[region, measure].sample_indices,
            key=lambda index: (find_cause(types_by_sample[index]) is None, index),
        )
        for index in excluded_indices:
            issue_type = find_cause(types_by_sample[index], measure)
            causes[index] = issue_type.name if issue_type else NO_VALUE_CAUSE
        counts: dict[int, Counter[str]] = defaultdict(Counter)
        group_indices = self.grouping.group_indices[list(causes)].tolist()
        for group_index, cause in zip(group_indices, causes.values(), strict=True):
            counts[group_index][cause] += 1
        return counts

    def _add_group_rows(self, region: str, measure: str) -> None:
        grouping, exclusion_counts = self.grouping, self._count_exclusions(region, measure)
        sample_indices, values = self._values[region, measure].to_arrays()
        group_indices = grouping.group_indices[sample_indices]
        bounded_indices, lower_bounds = self._lower_bounds[region].to_arrays()
        for index, group in enumerate(grouping.groups):
            is_member, cause_counts = group_indices == index, exclusion_counts[index]
            members = sample_indices[is_member]
            if not (len(members) or cause_counts):
                continue
            identity: Row = dict(zip(self.columns, group, strict=True))
            identity |= {"region": region, "measure": measure}
            row = identity | dict.fromkeys(_SUMMARY_COLUMNS[2:])
            row |= _compute_descriptives(values[is_member], grouping.subject_indices[members])
            row["missing"] = cause_counts.total()
            row["eyes"] = len(np.unique(grouping.eye_indices[members]))
            row |= self._compare_with_reference(index, sample_indices, values)
            group_bounds = lower_bounds[grouping.group_indices[bounded_indices] == index]
            if measure == "thickness_um" and len(group_bounds):
                row["missing_at_least_um"] = group_bounds.mean()
            self.rows.append(normalise_row(row))
            self.exclusions += [
                identity | {"cause": cause, "n": count}
                for cause, count in cause_counts.most_common()
            ]

    def _compare_with_reference(
        self, group_index: int, sample_indices: Array, values: Array
    ) -> Row:
        """Return the difference columns of one group, or none if it cannot be compared."""
        grouping, groups = self.grouping, self.grouping.groups
        if not (self.request.group_columns and self.request.should_compare):
            return {}
        level, *strata = groups[group_index]
        reference = (groups[0][0], *strata)
        if level in (None, reference[0]) or reference not in groups:
            return {}
        group_indices = grouping.group_indices[sample_indices]
        covariates = grouping.covariates[sample_indices]
        is_included = np.isin(group_indices, (group_index, groups.index(reference)))
        is_included &= np.isfinite(covariates).all(1)
        in_second = group_indices[is_included] == group_index
        if in_second.all() or not in_second.any():
            return {}
        subjects = grouping.subject_indices[sample_indices[is_included]]
        difference = compute_group_difference(
            subjects, in_second, values[is_included], covariates[is_included]
        )
        names = ("difference", "difference_low", "difference_high", "p", "test")
        return {"versus": reference[0], **dict(zip(names, difference, strict=True))}

    def _iter_notes(self, group_table: GroupTable) -> Iterator[str]:
        grouping = self.grouping
        for name in grouping.columns[len({*map(normalise_heading, self.request.group_columns)}) :]:
            yield f"The results differ in `{name}`, so they are summarised apart."
        for name, substitute in self._substitutes.items():
            yield f"Pixel sizes differ, which shifts `{name}`; `{substitute}` takes its place."
        vascular_indices = {row["measure"] for row in self.rows} & {
            name for pair in get_fixed_grid_substitutes().items() for name in pair
        }
        is_stratified = "intensity" in map(normalise_heading, grouping.columns)
        if len(self._intensity_transforms) > 1 and vascular_indices and not is_stratified:
            yield (
                f"Grey curves differ ({'; '.join(self._intensity_transforms)}), which shifts "
                f"`{min(map(str, vascular_indices))}`. To keep them apart, add --by intensity."
            )
        if not grouping.has_subjects:
            yield (
                "No `subject` column: each scan counts as another person, which may narrow the "
                "intervals."
            )
        if grouping.has_numbered_visits and "visit" in map(normalise_heading, grouping.columns):
            yield (
                "Each subject's dates are numbered as visits. If someone missed one, name the "
                "visits in the list instead, as in `6 months`."
            )
        if conflicts := group_table.describe_group_conflicts(grouping):
            yield f"An eye has two values of `{grouping.columns[0]}` in {conflicts}; check that."
        if self._has_difference_discrepancy():
            yield (
                "A difference counts each subject once, and pairs them where it can, so it is not "
                "quite that of the two means, which count scans."
            )
        if scan_count := self.missing_covariate_count:
            yield (
                f"{scan_count} scan(s) lack a value to adjust for, and are left out of the "
                "differences."
            )
        if any(row["versus"] and row["difference"] is None for row in self.rows):
            yield "Some differences are empty, since what was adjusted for tells the groups apart."

    def _iter_exclusion_bias_notes(self) -> Iterator[str]:
        """Warn of the first main region whose excluded eyes are significantly thicker."""
        from scipy import stats

        regions = [str(row["region"]) for row in self.rows if row["measure"] == "thickness_um"]
        for region in select_main_regions(regions):
            included = self._values[region, "thickness_um"].values
            excluded = self._lower_bounds[region].values
            if len(included) > 1 and len(excluded):
                difference_um = np.mean(excluded) - np.mean(included)
                error = np.std(included, ddof=1) * math.sqrt(1 / len(included) + 1 / len(excluded))
                if difference_um > max(10, stats.t.ppf(0.9, len(included) - 1) * error):
                    yield (
                        "The eyes left out are the thick ones, so the means read thin: in "
                        f"`{region}`, the {len(excluded)} left out average at least "
                        f"{np.mean(excluded):.0f} um, against {np.mean(included):.0f} um for the "
                        "rest."
                    )
                    return


def _compute_descriptives(values: Array, subjects: Array) -> Row:
    row: Row = {"n": len(values), "subjects": len(np.unique(subjects))}
    if len(values):
        row |= {"mean": (mean := values.mean()), "median": float(np.median(values))}
        row["sd"] = values.std(ddof=1) if len(values) > 1 else None
        if (half_width := compute_ci_half_width(subjects, values)) is not None:
            row |= {"mean_low": mean - half_width, "mean_high": mean + half_width}
    return row


def _resolve_names(kind: str, requested: Sequence[str], available: Sequence[str]) -> list[str]:
    """Return the `requested` names as `available` spells them, or all if none are requested."""
    names_by_key = {normalise_heading(name): name for name in available}
    for name in requested:
        if normalise_heading(name) not in names_by_key:
            raise UsageError(format_unknown_name(kind, name, available))
    resolved = dict.fromkeys(names_by_key[normalise_heading(name)] for name in requested)
    return list(resolved or available)
