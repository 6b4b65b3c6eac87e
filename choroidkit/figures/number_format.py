"""Format column names and values for display. Stored tables keep more digits."""

from choroidkit.data.arrays import Value
from choroidkit.data.rows import format_percent
from choroidkit.plugin.registry import get_registry


def get_column_label(name: str) -> str:
    column = get_registry().columns.get(name)
    return column.label if column and column.label else name


def format_value(name: str, value: Value) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if name in ("coverage", "inferred"):
        return format_percent(value) if name == "coverage" else f"{value:.0%}"
    column = get_registry().columns.get(name)
    if column and column.decimals is not None:
        return f"{value:.{column.decimals}f}"
    if name.endswith("_um") and not column:
        return f"{value:.1f}"
    return f"{value:.3f}" if abs(value) < 10 else f"{value:.2f}"
