"""Parsing of scan lists in CSV and Excel variants, and escaping of output tables."""

import sys
import unicodedata
from pathlib import Path

import openpyxl
import pytest

import builders

PLAIN_CSV = "path,eye,axial_um,lateral_um,subject,refraction\nscans/a.png,left,3.875,12,007,-2.25\n"
CSV_VARIANTS = {
    "byte-order mark and CRLF": "\ufeff" + PLAIN_CSV.replace("\n", "\r\n"),
    "semicolons and decimal commas": (
        "path;eye;axial_um;lateral_um;subject;refraction\nscans/a.png;left;3,875;12;007;-2,25\n"
    ),
    "tabs": PLAIN_CSV.replace(",", "\t"),
    "title and empty rows": "Study 12, baseline\n\n" + PLAIN_CSV.replace("\n", "\n,,,,,\n\n"),
    "letter case, units and spaces": (
        "File, Eye, Axial (µm), LATERAL_UM, subject, refraction\nscans\\a.png, OS, 3.875, 12, "
        "007, -2.25\n"
    ),
    "separator hint": "sep=;\n" + PLAIN_CSV.replace(",", ";"),
    "quoted by R": '"path","eye","axial_um","subject","refraction","note"\n'
    '"scans/a.png","left",3.875,"007",-2.25,"tired; moved"\n',
    "old Mac line ends": PLAIN_CSV.replace("\n", "\r"),
    "trailing commas": PLAIN_CSV.replace("\n", ",,\n"),
}


@pytest.fixture
def estimate_list(cli, line_phantom):
    builders.write_image("study/scans/a.png", line_phantom.pixels[0])

    def run_estimate(text, name="list.csv"):
        if text is not None:
            Path("study", name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return cli.json("estimate", f"study/{name}", "--method", "graph")

    return run_estimate


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_parse_identically(estimate_list, variant):
    [row] = estimate_list(CSV_VARIANTS[variant]).rows
    assert [row[name] for name in ("status", "eye", "axial_um", "subject", "refraction")] == [
        "ok",
        "left",
        3.875,
        "007",
        "-2.25",
    ]


def test_workbook_gives_same_rows_as_csv(estimate_list):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet()
    for row in (
        ["Baseline"],
        [],
        PLAIN_CSV.splitlines()[0].split(","),
        ["scans/a.png", "left", 3.875, 12.0, "007", -2.25],
    ):
        sheet.append(row)
    workbook.save("study/list.xlsx")
    assert estimate_list(None, "list.xlsx").rows == estimate_list(PLAIN_CSV).rows


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (
            PLAIN_CSV.replace("3.875", '"3,875"'),
            "row 2, column 'axial_um': '3,875' may hold thousands",
        ),
        (PLAIN_CSV.replace("3.875", "3,9"), "row 2: more cells"),
        (PLAIN_CSV.replace("3.875", "four"), "is not a number"),
        (PLAIN_CSV.replace("3.875", "24.2"), "row 2: axial_um: impossible"),
        (PLAIN_CSV.replace("left", "both"), "row 2: eye"),
        (PLAIN_CSV.replace("subject", "axial_lenght_mm"), "meant to be 'axial_length_mm'"),
        (PLAIN_CSV.replace("subject", "Eye"), "two columns"),
        (PLAIN_CSV.replace("path", "where"), "no header row"),
        (PLAIN_CSV + PLAIN_CSV.splitlines()[1], "row 3: scans/a.png is listed twice"),
        (PLAIN_CSV.replace("007", "Müller").encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_invalid_list_error_names_file_and_cause(estimate_list, text, expected_message):
    outcome = estimate_list(text)
    assert (
        outcome.exit_code == 2
        and "list.csv" in outcome.stderr
        and expected_message in outcome.stderr
    )


def test_cell_overrides_flag_and_missing_file_keeps_row(cli, line_phantom, read_output_table):
    builders.write_image("a.png", line_phantom.pixels[0])
    builders.write_image("b.png", line_phantom.pixels[0])
    Path("list.csv").write_text(
        "path,axial_um,visit,status\na.png,4.2,1,case\nb.png,,2,control\ngone.png,,3,case\n"
    )
    cli("estimate", "list.csv", "--axial-um", 4, "--method", "graph")
    assert cli("quantify").exit_code == 1
    rows = [row for row in read_output_table() if row["region"] == "whole"]
    assert [(row["axial_um"], row["visit"], row["list_status"]) for row in rows] == [
        ("4.2", "1", "case"),
        ("4.0", "2", "control"),
        ("", "3", "case"),
    ]
    assert rows[2]["status"] == "failed"


def test_output_csv_escapes_formulas_and_has_bom(cli, line_phantom, read_output_table):
    builders.write_image("=cmd 眼.png", line_phantom.pixels[0])
    Path("list.csv").write_text(
        "path,note,@who,sphere\n=cmd 眼.png,=1+1,-A1,-2.5\n", encoding="utf-8"
    )
    outcome = cli.json("quantify", "list.csv", "--method", "graph", *builders.SCALE_FLAGS)
    assert outcome.rows[0]["note"] == "=1+1"
    for name in ("estimates", "measurements", "measurements-wide"):
        assert Path(f"choroidkit-out/{name}.csv").read_bytes().startswith(b"\xef\xbb\xbf")
        row = read_output_table(name)[0]
        assert (row["note"], row["'@who"], row["sphere"]) == ("'=1+1", "'-A1", "-2.5")
        assert row["scan"].startswith("cmd-") and row["source"].endswith("=cmd 眼.png")
    [wide_row] = read_output_table("measurements-wide")
    assert float(wide_row["thickness_um_1_5mm"]) == outcome.rows_by_region["1.5mm"]["thickness_um"]


def test_tab_separated_txt_is_read_as_list(estimate_list):
    assert estimate_list(CSV_VARIANTS["tabs"], "list.txt").rows == estimate_list(PLAIN_CSV).rows


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("list.txt", CSV_VARIANTS["tabs"].encode("utf-16"), "CSV UTF-8"),
        ("list.xls", b"\xd0\xcf\x11\xe0", "as .xlsx"),
    ],
)
def test_unsupported_list_format_error_names_supported_format(estimate_list, name, content, advice):
    outcome = estimate_list(content, name)
    assert outcome.exit_code == 2 and name in outcome.stderr and advice in outcome.stderr


@pytest.mark.parametrize(
    "text", ['path,visits\nscans/a.png,"1,2"\n', "path;visits\nscans/a.png;1,2\nb.png;1,2,3\n"]
)
def test_comma_in_user_column_is_preserved(estimate_list, text):
    assert estimate_list(text).rows[0]["visits"] == "1,2"


def build_workbook(*sheets):
    workbook = openpyxl.Workbook()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    return workbook, sheet


def test_workbook_keeps_leading_zeros_and_rejects_ambiguous_content(estimate_list):
    rows = [["path", "subject", "axial_um"], ["scans/a.png", 7, 4]]
    workbook, sheet = build_workbook(rows)
    sheet["B2"].number_format = "000"
    sheet["XFD2"] = "outside the table"
    workbook.save("study/list.xlsx")
    assert estimate_list(None, "list.xlsx").rows[0]["subject"] == "007"
    sheet["C2"] = "=2*2"
    workbook.save("study/list.xlsx")
    assert "cell C2: a formula" in estimate_list(None, "list.xlsx").stderr
    build_workbook(rows, rows)[0].save("study/list.xlsx")
    assert "each hold a table" in estimate_list(None, "list.xlsx").stderr


def test_user_column_is_prefixed_on_name_collision(cli, line_phantom, read_output_table):
    builders.write_dicom("a.dcm", line_phantom.pixels)
    Path("list.csv").write_text(
        "path,thickness_um_subfoveal,status,list_status,cvi_manual\na.dcm,1,2,3,4\ngone.dcm,1,2,3,4\n"
    )
    cli("quantify", "list.csv", "--method", "graph")
    measured_row, missing_row = read_output_table("measurements-wide")
    assert (
        float(measured_row["thickness_um_subfoveal"]) > 200
        and not missing_row["thickness_um_subfoveal"]
    )
    names = ("list_thickness_um_subfoveal", "list_list_status", "list_status", "cvi_manual")
    assert (
        [measured_row[name] for name in names]
        == [missing_row[name] for name in names]
        == list("1234")
    )
    outcome = cli("quantify", "choroidkit-out/measurements-wide.csv", "--out", "again")
    assert outcome.exit_code == 2 and "a table of results" in outcome.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no such names")
@pytest.mark.parametrize("name", ["a\rb.dcm", "a\\b.dcm", 'a",b.dcm'])
def test_filename_with_special_characters_gives_one_row_and_replays(cli, read_output_table, name):
    cli("estimate", builders.write_small_line_scan(name), "--method", "graph")
    cli("run", "choroidkit-out/pipeline.toml", "--out", "again")
    for directory in ("choroidkit-out", "again"):
        [row] = read_output_table("estimates", directory)
        assert (Path(row["source"]).name, row["status"]) == (name, "ok")


@pytest.mark.parametrize(("disk_form", "list_form"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_path_resolves_across_unicode_normalisation_forms(estimate_list, disk_form, list_form):
    builders.write_small_line_scan(unicodedata.normalize(disk_form, "study/Zoë/Müller.dcm"))
    assert (
        estimate_list(unicodedata.normalize(list_form, "path\nZoë/Müller.dcm\n")).rows[0]["status"]
        == "ok"
    )


@pytest.mark.parametrize(
    ("text", "expected_reason"),
    [
        ("path\n", "lists no scans"),
        ("path,axial_um\na.png,four\n", "row 2, column 'axial_um': 'four' is not a number"),
        (
            'path,crop\na.png,"1,2,3"\n',
            "row 2: crop: expected four whole numbers: x,y,width,height (given: '1,2,3')",
        ),
    ],
)
def test_invalid_list_among_other_inputs_fails_with_reason_without_path(cli, text, expected_reason):
    Path("list.csv").write_text(text)
    scan_path = builders.write_small_line_scan("a.dcm")
    rows = cli.json("estimate", scan_path, "list.csv", "--method", "graph").rows
    reasons = {Path(row["source"]).name: row["reason"] for row in rows}
    assert reasons == {"a.dcm": None, "list.csv": expected_reason}
