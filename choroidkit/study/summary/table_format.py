"""Format the main rows of a summary or a comparison as a table for a paper."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from choroidkit.data.arrays import Row, Value
from choroidkit.study.measures import (
    get_headline_measures,
    get_measure_columns,
    select_main_measures,
    select_main_regions,
)

_SIGNED_COLUMNS = ("mean ± SD", "difference (95% CI)")


def format_summary_table(
    rows: Sequence[Row], all_regions: bool = False, all_measures: bool = False
) -> list[Row]:
    regions = list(dict.fromkeys(str(row["region"]) for row in rows))
    measures = list(dict.fromkeys(str(row["measure"]) for row in rows))
    regions = regions if all_regions else select_main_regions(regions)
    measures = measures if all_measures else select_main_measures(measures) or measures
    selected_rows = [row for row in rows if row["region"] in regions and row["measure"] in measures]
    selected_rows.sort(
        key=lambda row: (measures.index(str(row["measure"])), regions.index(str(row["region"])))
    )
    return list(map(_format_summary_row, selected_rows))


def format_paper_table(rows: Sequence[Row], all_measures: bool) -> list[Row]:
    """Use the Unicode minus sign, since a spreadsheet parses a leading hyphen as a formula."""
    return [
        row
        | {name: str(row[name] or "").replace("-", "\N{MINUS SIGN}") for name in _SIGNED_COLUMNS}
        for row in format_summary_table(rows, True, all_measures)
    ]


def format_interval(value: Value, low: Value, high: Value, decimals: int) -> str | None:
    """Return `value (low to high)`, or only `value` if `low` is None."""
    if value is None:
        return None
    bounds = "" if low is None else f" ({low:.{decimals}f} to {high:.{decimals}f})"
    return f"{value:.{decimals}f}{bounds}"


def format_p_value(p: Value) -> str | None:
    return None if p is None else "<0.001" if float(p) < 0.001 else f"{p:.3f}"


def _format_summary_row(row: Row) -> Row:
    column = get_measure_columns()[str(row["measure"])]
    decimals = 3 if column.decimals is None else column.decimals
    group_columns = itertools.takewhile(lambda name: name != "region", row)
    mean, sd = (format_interval(row[name], None, None, decimals) for name in ("mean", "sd"))
    return {
        "measure": column.label or column.name,
        "region": row["region"],
        **{name: row[name] or "(blank)" for name in group_columns},
        "n": row["n"],
        "missing": row["missing"],
        "mean ± SD": f"{mean} ± {sd}" if sd else mean,
        "median": format_interval(row["median"], None, None, decimals),
        "difference (95% CI)": format_interval(
            row["difference"], row["difference_low"], row["difference_high"], decimals
        ),
        "p": format_p_value(row["p"]),
    }


def format_agreement_table(rows: Sequence[Row]) -> list[Row]:
    """Condense the `rows` of `compare` to one for each main measure and region."""
    statistics_by_key: dict[tuple[str, str], dict[str, Row]] = defaultdict(dict)
    for row in rows:
        key = str(row["measure"]), str(row["region"] or "")
        statistics_by_key[key][str(row["statistic"])] = row
    regions = select_main_regions([region for _, region in statistics_by_key], ("whole",))
    measures = [measure for measure, _ in statistics_by_key]
    measures = [measure for measure in measures if measure in get_headline_measures()] or measures
    table: list[Row] = []
    for (measure, region), statistics in statistics_by_key.items():
        if measure in measures and region in regions:
            column = get_measure_columns().get(measure)
            decimals = 3 if column is None or column.decimals is None else column.decimals
            bias, icc = statistics["mean_error"], statistics["icc_2_1"]
            limits = [
                format_interval(statistics[name]["value"], None, None, decimals)
                for name in ("lower_limit", "upper_limit")
            ]
            table.append(
                {
                    "measure": measure,
                    "region": region or None,
                    "n": statistics["mae"]["n"],
                    "bias (95% CI)": format_interval(
                        bias["value"], bias["low"], bias["high"], decimals
                    ),
                    "p": format_p_value(statistics["paired_t_p"]["value"]),
                    "limits of agreement": " to ".join(filter(None, limits)) or None,
                    "ICC (95% CI)": format_interval(icc["value"], icc["low"], icc["high"], 3),
                }
            )
    return table
