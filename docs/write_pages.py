"""Write the two pages that come from tables in the code: the columns, and the reasons."""

from pathlib import Path

from choroidkit.data.issue_types import CORE_TYPES
from choroidkit.data.issues import Scope
from choroidkit.plugin.columns import LEADING_COLUMNS, TRAILING_COLUMNS
from choroidkit_quantifiers import choroidkit_quantifiers

COLUMNS = """# Columns

A missing value is an empty cell in CSV and `null` in JSON. In `measurements-wide.csv` each figure
carries its region, as in `cvi_inner_nasal` or `thickness_um_1_5mm`, and so does each
region's status; plain `status` and `reason` are [the scan's](review.md#a-scans-status).
`python docs/write_pages.py` writes this page.
"""
REASONS = """# From a reason to what to do

Every row that is not `ok` has a `reason` in words, and a code for each cause in `issues`. The
report and the review page show the same advice beside the picture. `python docs/write_pages.py`
writes this page.

A `failed` row has no values for the choroid. In a `review` row, summaries leave out only the
measures that its issues affect, until a grader accepts the scan. "Choroid" is every measure but
the retina's thickness. A plugin's quantifier `NAME` may add `NAME_flagged`, or codes of its own,
for its own columns.

| Code | Cause | Affects | What to do |
|---|---|---|---|
"""
SCOPES = {Scope.ALL: "All", Scope.CHOROID: "Choroid", (): "None"}


def render_columns_page():
    groups = {"Every table": LEADING_COLUMNS + TRAILING_COLUMNS}
    groups |= {f"The quantifier `{step.name}`": step.columns for step in choroidkit_quantifiers()}
    parts = [COLUMNS]
    for title, columns in groups.items():
        lines = "".join(
            f"| `{column.name}` | {column.unit} | {column.description} |\n" for column in columns
        )
        parts.append(f"## {title}\n\n| Column | Unit | Meaning |\n|---|---|---|\n{lines}")
    return "\n".join(parts)


def render_reasons_page():
    types = list(CORE_TYPES.values())
    scopes = dict(SCOPES)
    for quantifier in choroidkit_quantifiers():
        types += quantifier.issue_types
        scopes |= {
            issue_type.measures: f"`--{quantifier.name}`" for issue_type in quantifier.issue_types
        }
    return REASONS + "".join(
        f"| `{issue_type.code}` | {issue_type.heading} | {scopes[issue_type.measures]} "
        f"| {issue_type.advice} |\n"
        for issue_type in types
    )


PAGES = {"columns.md": render_columns_page, "reasons.md": render_reasons_page}

if __name__ == "__main__":
    for name, render_page in PAGES.items():
        Path(__file__).with_name(name).write_text(render_page(), encoding="utf-8")
