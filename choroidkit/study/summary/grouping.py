"""Assign each sample to a group, a subject and an eye, by the columns of the scan list."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from choroidkit.data.arrays import Array
from choroidkit.data.options import format_unknown_name
from choroidkit.errors import UsageError
from choroidkit.io.table_reader import is_number, normalise_heading
from choroidkit.study.samples import Sample, compute_natural_sort_key, format_sample_locations
from choroidkit.study.visits import map_dates_to_visits, normalise_visit_names, sort_visits

MAX_GROUPS = 200
# The relative range of one device's pixel sizes across eyes. A wider range means mixed grids.
SAME_GRID_TOLERANCES = {"axial_um": 0.05, "lateral_um": 0.3}
_GROUP_COLUMN_PATTERN = r"(^|_)(group|arm|treatment|diagnosis|condition|cohort)($|_)"
_CONTROL_LEVEL_PATTERN = re.compile(
    r"(healthy )?controls?|ctrl|placebo|sham|normals?|healthy|none|untreated|fellow|no", re.I
)
# One level for each group column. None stands for an empty cell.
Group = tuple[str | None, ...]


@dataclass(frozen=True)
class Grouping:
    """The groups that `columns` define. They are compared across the levels of the first column."""

    columns: list[str]
    # The sorted levels of each column, with the reference first.
    levels: list[list[str | None]]
    groups: list[Group]
    # These three have shape (sample,).
    group_indices: Array
    subject_indices: Array
    eye_indices: Array
    covariates: Array  # (sample, covariate), NaN where a cell is empty
    has_subjects: bool
    has_numbered_visits: bool


def find_group_column(distinct_values: Mapping[str, Collection[str]]) -> tuple[str, ...]:
    """Return the scan list's likeliest group column as a 1-tuple, or () if it has none.

    `distinct_values` maps each column to its values. A candidate has 2 to 8 of them. One that is
    named like a group is preferred to one that is only non-numeric.
    """
    candidates = [name for name, values in distinct_values.items() if 2 <= len(values) <= 8]
    name_matches = [
        name for name in candidates if re.search(_GROUP_COLUMN_PATTERN, normalise_heading(name))
    ]
    categorical = [
        name
        for name in candidates
        if normalise_heading(name) not in ("subject", "visit")
        and not any(map(is_number, distinct_values[name]))
    ]
    return tuple([*name_matches, *categorical][:1])


class GroupTable:
    """Collects each sample's cells in the columns that grouping needs."""

    def __init__(
        self,
        group_columns: Sequence[str],
        covariate_columns: Sequence[str],
        stratum_columns: Sequence[str],
    ) -> None:
        """Samples that differ in one of `stratum_columns` are never pooled."""
        self.group_columns, self.covariate_columns = group_columns, covariate_columns
        self.stratum_columns = stratum_columns
        names = (*group_columns, *covariate_columns, *stratum_columns, "subject", "eye")
        self.cells: dict[str, list[str | None]] = {
            name: [] for name in (*names, *SAME_GRID_TOLERANCES)
        }
        self._headings: dict[str, None] = {}
        # The samples with only their paths, for messages.
        self._samples: list[Sample] = []

    def add(self, sample: Sample) -> None:
        self._headings |= dict.fromkeys(sample.attributes)
        self._samples.append(Sample(sample.source, sample.list_path, {}, ()))
        for name, cells in self.cells.items():
            cells.append(sample.get_attribute_text(name))

    def list_distinct_values(self, name: str) -> list[str]:
        """Return the non-empty values of column `name`, ignoring case, each as first spelled."""
        return list({cell.casefold(): cell for cell in reversed(self.cells[name]) if cell}.values())

    def build_grouping(self, reference: str | None) -> Grouping:
        headings = {normalise_heading(heading): heading for heading in self._headings}
        for name in (*self.group_columns, *self.covariate_columns):
            if normalise_heading(name) not in headings and not self.list_distinct_values(name):
                raise UsageError(
                    f"{format_unknown_name('column', name, self._headings)} Groups and covariates "
                    "are columns of the list of scans."
                )
        has_numbered_visits = self._normalise_visits()
        has_subjects = bool(self.list_distinct_values("subject"))
        columns_by_key = {normalise_heading(name): name for name in self.group_columns}
        # Without subjects, `visit` may be only a date and no subject is counted twice, so pool it.
        columns_by_key |= {
            name: name
            for name in self.stratum_columns
            if (name != "visit" or has_subjects)
            and name not in columns_by_key
            and self.list_distinct_values(name)[1:]
        }
        columns = list(columns_by_key.values())
        levels = [
            self._sort_levels(name, None if index else reference)
            for index, name in enumerate(columns)
        ]
        # Each sample's level index in each column.
        codes = np.zeros((len(self._samples), len(columns)), int)
        for index, (name, column_levels) in enumerate(zip(columns, levels, strict=True)):
            lookup = {(level or "").casefold(): code for code, level in enumerate(column_levels)}
            codes[:, index] = [lookup[(cell or "").casefold()] for cell in self.cells[name]]
        group_codes, group_indices = np.unique(codes, axis=0, return_inverse=True)
        if len(group_codes) > MAX_GROUPS:
            raise UsageError(
                f"{' and '.join(columns)} make {len(group_codes)} groups, over the limit of "
                f"{MAX_GROUPS}; give a column such as age to --adjust, or add a column of its "
                "bands to the list"
            )
        groups = [
            tuple(column_levels[code] for column_levels, code in zip(levels, row, strict=True))
            for row in group_codes
        ]
        subject_indices = self._encode_subjects()
        laterality = np.unique([eye or "" for eye in self.cells["eye"]], return_inverse=True)[1]
        covariates = map(self._encode_covariate, self.covariate_columns)
        return Grouping(
            [headings.get(key, name) for key, name in columns_by_key.items()],
            levels,
            groups,
            group_indices.ravel(),
            subject_indices,
            subject_indices * 3 + laterality,
            np.column_stack([np.empty((len(subject_indices), 0)), *covariates]),
            has_subjects,
            has_numbered_visits,
        )

    @property
    def has_mixed_pixel_sizes(self) -> bool:
        for name, tolerance in SAME_GRID_TOLERANCES.items():
            sizes = [float(text) for text in self.list_distinct_values(name) if is_number(text)]
            if sizes and max(sizes) > min(sizes) * (1 + tolerance):
                return True
        return False

    def describe_group_conflicts(self, grouping: Grouping) -> str:
        """List the rows of eyes that are in two compared groups, which suggests an input error.

        The result is empty if at least half of the eyes are, as in a crossover design.
        """
        if not (self.group_columns and grouping.has_subjects):
            return ""
        if normalise_heading(column := self.group_columns[0]) == "visit":
            return ""
        levels_by_eye: dict[int, set[str]] = defaultdict(set)
        for eye, cell in zip(grouping.eye_indices.tolist(), self.cells[column], strict=True):
            levels_by_eye[eye] |= {cell.casefold()} if cell else set()
        eyes = [eye for eye, levels in levels_by_eye.items() if len(levels) > 1]
        if 2 * len(eyes) >= len(levels_by_eye):
            return ""
        return self._format_locations(np.isin(grouping.eye_indices, eyes))

    def _normalise_visits(self) -> bool:
        """Give each visit its canonical name. Return True if dates were replaced by numbers."""
        subjects = [subject or "" for subject in self.cells["subject"]]
        columns = [name for name in self.cells if normalise_heading(name) in ("visit", "baseline")]
        subject_visits = [
            (subject, visit)
            for name in columns
            for subject, visit in zip(subjects, self.cells[name], strict=True)
            if visit
        ]
        canonical_names = normalise_visit_names(subject_visits)
        numbered_names = map_dates_to_visits(subject_visits) if any(subjects) else {}
        for name in columns:
            self.cells[name] = [
                visit and numbered_names.get((subject, visit), canonical_names[visit.casefold()])
                for subject, visit in zip(subjects, self.cells[name], strict=True)
            ]
        return bool(numbered_names)

    def _sort_levels(self, column: str, reference: str | None) -> list[str | None]:
        """Return the levels of `column`: `reference`, then controls, the others, and None."""
        levels = sorted(self.list_distinct_values(column), key=compute_natural_sort_key)
        levels = (normalise_heading(column) == "visit" and sort_visits(levels)) or levels
        levels.sort(key=lambda level: not _CONTROL_LEVEL_PATTERN.fullmatch(level))
        if reference and self.group_columns:
            if reference.casefold() not in map(str.casefold, levels):
                raise UsageError(f"--reference: {format_unknown_name(column, reference, levels)}")
            levels.sort(key=lambda level: level.casefold() != reference.casefold())
        return [*levels, None]

    def _encode_subjects(self) -> Array:
        cells = self.cells["subject"]
        if not any(cells):
            return np.arange(len(cells))
        if not all(cells):
            locations = self._format_locations(not cell for cell in cells)
            raise UsageError(
                f"`subject` is empty for {locations}; fill it in, and run quantify again"
            )
        return np.unique([str(cell).casefold() for cell in cells], return_inverse=True)[1]

    def _encode_covariate(self, name: str) -> Array:
        """Return a numeric column unchanged, or a dummy column for each level but the first."""
        cells = [cell and cell.replace("\N{MINUS SIGN}", "-") for cell in self.cells[name]]
        has_numbers = any(cell is not None and is_number(cell) for cell in cells)
        is_text = [cell is not None and not is_number(cell) for cell in cells]
        if not any(is_text):
            if not has_numbers:
                raise UsageError(f"--adjust {name}: that column is empty")
            return np.array([[float(cell or math.nan)] for cell in cells])
        levels = list(map(str.casefold, self.list_distinct_values(name)))
        has_decimal_commas = any(re.match(r"[+-]?[0-9]+,[0-9]+$", level) for level in levels)
        if has_numbers or len(levels) > 20 or has_decimal_commas:
            raise UsageError(
                f"--adjust {name}: expected plain numbers, or a few categories, but see "
                f"{self._format_locations(is_text)}"
            )
        return np.array(
            [
                [cell.casefold() == level if cell else math.nan for level in levels[1:] or levels]
                for cell in cells
            ],
            float,
        )

    def _format_locations(self, sample_mask: Iterable[bool]) -> str:
        return format_sample_locations(itertools.compress(self._samples, sample_mask))
