"""The measure columns of the tables, and the columns derived for their changes."""

from collections.abc import Sequence

from choroidkit.plugin.registry import get_registry
from choroidkit.plugin.steps import Column, Quantifier, get_status_column

# The regions of short tables and figures, in the order that papers report them.
MAIN_REGIONS = ("subfoveal", "3mm", "6mm", "central", "whole")


def get_measure_columns() -> dict[str, Column]:
    """Return the quantifiers' columns with the role `measure`, then their change columns."""
    columns = [
        column
        for quantifier in get_registry().get_steps(Quantifier).values()
        for column in quantifier.columns
        if column.role == "measure" and column.name != get_status_column(quantifier)
    ]
    return {column.name: column for column in [*columns, *map(_build_change_column, columns)]}


def get_protocol_columns() -> list[str]:
    """Return the names of the quantifiers' text columns that identify a protocol."""
    return [
        column.name
        for quantifier in get_registry().get_steps(Quantifier).values()
        for column in quantifier.columns
        if column.role == "setting"
    ]


def get_fixed_grid_substitutes() -> dict[str, str]:
    """Map each measure that depends on the pixel size to its fixed-grid substitute."""
    columns = get_measure_columns()
    return {name: column.across_grids for name, column in columns.items() if column.across_grids}


def is_change(measure: str) -> bool:
    """Return True if `measure` is the change in a measure, and not a column of a quantifier."""
    return measure not in get_registry().columns


def is_in_pixels(measure: str) -> bool:
    return get_measure_columns()[measure].unit == "px"


def get_headline_measures() -> list[str]:
    names = get_registry().headline_columns
    return [*names, *map(get_change_column_name, names)]


def select_main_measures(names: Sequence[str]) -> list[str]:
    """Return the headline measures in `names`, and the fixed-grid substitutes of absent ones."""
    headline = get_headline_measures()
    substitutes = [
        substitute
        for name, substitute in get_fixed_grid_substitutes().items()
        if name in headline and name not in names
    ]
    return [name for name in names if name in headline or name in substitutes]


def select_main_regions(regions: Sequence[str], preferred: Sequence[str] = ()) -> list[str]:
    """Return up to three of `regions` for a short table or a figure, `preferred` ones first."""
    main_regions = [region for region in (*preferred, *MAIN_REGIONS) if region in regions]
    return list(dict.fromkeys(main_regions or regions))[:3]


def get_change_column_name(measure: str, bound: str = "") -> str:
    """Return the column of the change in `measure`, or of its `low` or `high` interval `bound`."""
    suffix = bound and f"_{bound}"
    return f"change{suffix}_um" if measure == "thickness_um" else f"change_{measure}{suffix}"


def decapitalise_text(text: str) -> str:
    """Lower the first letter of `text`, unless it starts with an abbreviation."""
    return text if text[1:2].isupper() else text[:1].lower() + text[1:]


def _build_change_column(column: Column) -> Column:
    label = decapitalise_text(column.label or column.name)
    description = f"The change in {column.description}"
    substitute = column.across_grids and get_change_column_name(column.across_grids)
    name = get_change_column_name(column.name)
    return Column(name, column.unit, description, f"Change in {label}", column.decimals, substitute)
