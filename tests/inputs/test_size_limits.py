"""Inputs that exceed a limit or are cyclic fail with a reason, and other inputs still run."""

import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from pydicom import uid

import builders
from choroidkit.io.table_reader import Table

PIXELS = np.full((1, 32, 32), 9, np.uint8)


def write_cyclic_tiff():
    content = bytearray(builders.write_tiff_stack("invalid.tif", PIXELS).read_bytes())
    [ifd_offset] = struct.unpack_from("<I", content, 4)
    [tag_count] = struct.unpack_from("<H", content, ifd_offset)
    struct.pack_into("<I", content, ifd_offset + 2 + 12 * tag_count, ifd_offset)
    Path("invalid.tif").write_bytes(content)
    return "invalid.tif"


def write_text_file(name, text):
    Path(name).write_text(text)
    return name


def write_patched_workbook(old, new):
    workbook = openpyxl.Workbook()
    workbook.active.append(["path"]), workbook.active.append(["a.png"])
    workbook.save("plain.xlsx")
    with (
        zipfile.ZipFile("plain.xlsx") as original,
        zipfile.ZipFile("invalid.xlsx", "w", zipfile.ZIP_DEFLATED) as patched,
    ):
        for name in original.namelist():
            patched.writestr(name, original.read(name).replace(old, new))
    return "invalid.xlsx"


INVALID_FILE_WRITERS = {
    "its pages run in a circle": write_cyclic_tiff,
    "over 32 levels": lambda: write_text_file("invalid.xml", "<HEDX>" + "<Series>" * 100_000),
    "1,000,000 tags": lambda: write_text_file("invalid.xml", "<HEDX>" + "<a/>" * 1_000_001),
    "Deflated": lambda: builders.write_dicom(
        "invalid.dcm", PIXELS, syntax=uid.DeflatedExplicitVRLittleEndian
    ),
    "over the limit": lambda: write_text_file("invalid.csv", "path\n" + "a.png\n" * 100_001),
    "more rows than": lambda: write_text_file("invalid.csv", "path\n" + "\n" * 2**21),
    "rows of this width": lambda: write_patched_workbook(b'<row r="2"', b'<row r="2000000000"'),
    "more than 64 MiB": lambda: write_patched_workbook(
        b"<sheetData>", b"<sheetData>" + b" " * 2**26
    ),
}


@pytest.mark.parametrize("expected_reason", INVALID_FILE_WRITERS)
def test_invalid_file_fails_without_affecting_other_inputs(cli, expected_reason):
    invalid_path = INVALID_FILE_WRITERS[expected_reason]()
    rows = cli.json(
        "estimate", builders.write_small_line_scan("a.dcm"), invalid_path, "--method", "graph"
    ).rows
    reasons = {Path(row["source"]).name: row["reason"] for row in rows}
    assert reasons["a.dcm"] is None and expected_reason in reasons[str(invalid_path)]


def test_mask_with_cyclic_tiff_pages_fails(cli):
    outcome = cli.json(
        "quantify", builders.write_small_line_scan("a.dcm"), "--mask", write_cyclic_tiff()
    )
    assert outcome.exit_code == 1 and "invalid.tif" in outcome.rows[0]["reason"]


@pytest.mark.parametrize("value", ["[" * 100_000, "9" * 100_000])
def test_oversized_toml_value_is_usage_error(cli, value):
    outcome = cli("run", write_text_file("invalid.toml", f"job = {value}"))
    assert outcome.exit_code == 2 and "invalid.toml" in outcome.stderr


def test_reader_claim_exception_does_not_affect_other_formats(cli, monkeypatch):
    def claim_or_raise(self, files, reading):
        if any(file.path.suffix == ".xml" for file in files):
            raise MemoryError
        return []

    monkeypatch.setattr("choroidkit_readers.XmlReader.claim", claim_or_raise)
    builders.write_small_line_scan("a.dcm"), write_text_file("invalid.xml", "<HEDX>")
    rows = cli.json("estimate", ".", "--method", "graph").rows
    assert [row["status"] for row in rows] == ["ok", "failed"]


def test_table_at_row_limit_is_read_despite_empty_rows():
    path = Path(write_text_file("list.csv", "path\na.png\nb.png\n\n,\n"))
    assert len(Table(path, ["path"], max_rows=2).rows) == 2


def test_workbook_over_column_limit_is_rejected_not_truncated(cli):
    workbook = openpyxl.Workbook()
    workbook.active.append(["path", *[None] * 2500, "eye"])
    workbook.active.append([str(builders.write_small_line_scan("a.dcm")), *[None] * 2500, "left"])
    workbook.save("list.xlsx")
    outcome = cli("info", "list.xlsx")
    assert outcome.exit_code != 0 and "list.xlsx: has 2,502 columns" in outcome.stderr


@pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10_000, 20_000])
@pytest.mark.parametrize("arguments", [("large.png",), ("a.dcm", "--mask", "large.png")])
def test_oversized_png_is_reported_as_over_the_limit(cli, side, arguments):
    builders.write_small_line_scan("a.dcm")
    content = bytearray(Path(builders.write_image("large.png", PIXELS[0])).read_bytes())
    struct.pack_into(">II", content, 16, side, side)
    struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    Path("large.png").write_bytes(content)
    outcome = cli.json("estimate", *arguments)
    assert f"{side} rows and {side} columns is over the limit" in outcome.rows[0]["reason"]
    assert "damaged" not in outcome.stderr and "from the device again" not in outcome.stderr
