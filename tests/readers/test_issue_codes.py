"""A reader's error has the issue code of its cause."""

import struct
from pathlib import Path

import numpy as np
import pytest

import builders
import choroidkit

PIXELS = np.full((1, 40, 50), 9, np.uint8)


def write_file(name, content):
    Path(name).write_bytes(content)
    return name


def replace_bytes(path, old, new):
    return write_file(path, path.read_bytes().replace(old, new))


def write_e2e_over_record_limit():
    content = bytearray(builders.write_e2e("a.e2e", [(PIXELS, "R")]).read_bytes())
    struct.pack_into("<I", content, content.index(b"MDbDir") + 36, 1_000_001)
    return write_file("a.e2e", content)


WRITERS_BY_CODE = {
    "no_bscan": [
        lambda: builders.write_dicom("a.dcm", PIXELS, Modality="OP"),
        lambda: builders.write_dicom("a.dcm", PIXELS, Modality="OPTENF"),
        lambda: builders.write_e2e("a.e2e", [(PIXELS[:0], "R")]),
        lambda: replace_bytes(builders.write_topcon("a.fda", PIXELS), b"@IMG_JPEG", b"@IMG_NONE"),
        lambda: write_file("a.fda", b"FOCTFAA"),
        lambda: write_file("a.xml", b"<HEDX/>"),
        lambda: write_file("P1_Anterior Segment Cube.img", bytes(10)),
    ],
    "scan_too_large": [
        lambda: write_file("a.xml", b"<HEDX>" + b"<a/>" * 1_000_001),
        write_e2e_over_record_limit,
    ],
    # These formats fail each series separately, with `Frames.unreadable`.
    "image_too_small": [
        lambda: builders.write_e2e("a.e2e", [(PIXELS[:, :8], "R")]),
        lambda: builders.write_xml_export("export", PIXELS[:, :8]),
    ],
    "file_unreadable": [
        lambda: builders.write_e2e("a.e2e", [(PIXELS, "R")], declared_size=2),
        lambda: write_file("a.xml", b"<HEDX>"),
    ],
}


@pytest.mark.parametrize(
    ("expected_code", "write"),
    [(code, write) for code, writers in WRITERS_BY_CODE.items() for write in writers],
)
def test_reader_error_has_issue_code_of_its_cause(expected_code, write):
    [row] = choroidkit.info(write())
    assert (row["status"], row["issues"]) == ("failed", expected_code), row["reason"]
