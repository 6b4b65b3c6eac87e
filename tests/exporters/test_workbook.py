"""The Excel workbook exporter."""

import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd

import builders
from cohorts import make_uniform_scan, quantify_cohort


def test_workbook_starts_with_identifiers_and_stores_text_as_strings(cli):
    rows = [
        {
            "note": note,
            "age": 30 + index,
            "subject": f"00{index}",
            "eye": "OD",
            "scan": make_uniform_scan(240),
        }
        for index, note in enumerate(("=1+1", "#N/A", "bell\a"))
    ]
    rows[2]["scan"][1][:, 150:] = False
    quantify_cohort(cli, rows, "--cvi", "--fovea-column", 120, use_masks=True)
    assert cli("export", "--to", "xlsx", "--xlsx-regions", "subfoveal,3mm").exit_code == 0
    workbook = openpyxl.load_workbook("choroidkit-export/choroidkit.xlsx")
    assert workbook.sheetnames == ["Data", "Dictionary", "Exclusions", "Methods"]
    header, *sheet_rows = workbook["Data"].values
    records = [dict(zip(header, cells, strict=True)) for cells in sheet_rows]
    assert header[:4] == ("subject", "eye", "note", "age") and len(header) < 20
    names = ("subject", "age", "status_3mm", "thickness_um_3mm")
    assert [tuple(map(row.get, names)) for row in records] == [
        ("000", 30, "ok", 240), ("001", 31, "ok", 240), ("002", 32, "failed", None),
    ]  # fmt: skip
    assert [(cell.value, cell.data_type) for cell in workbook["Data"]["C"][1:3]] == [
        ("=1+1", "s"),
        ("#N/A", "s"),
    ]
    assert [row[0] for row in workbook["Dictionary"].values][1:] == list(header)
    assert [row[4] for row in workbook["Exclusions"].values] == ["region", "3mm"]
    assert "Niblack" in json.dumps(list(workbook["Methods"].values))


def test_workbook_contains_no_directory_name(cli):
    builders.write_small_line_scan("Jane Roe/a.dcm")
    cli("quantify", "Jane Roe", "--width-mm", 9)
    cli("export", "--to", "xlsx")
    workbook = openpyxl.load_workbook("choroidkit-export/choroidkit.xlsx")
    text = json.dumps([list(sheet.values) for sheet in workbook])
    assert text.count("a.dcm") > 1 and "Roe" not in text


def test_workbook_omits_unreviewed_values_by_default(cli):
    quantify_cohort(cli, [{"scan": make_uniform_scan(240), "axial_um": 5}])
    for flags, has_value in (((), False), (("--xlsx-unreviewed",), True)):
        cli("export", "--to", "xlsx", *flags)
        [row] = pd.read_excel(next(Path().rglob("choroidkit.xlsx"))).to_dict("records")
        assert (row["status_3mm"], np.isfinite(row["thickness_um_3mm"])) == ("review", has_value)
