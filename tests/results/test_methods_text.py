"""The methods text of a results directory."""

from pathlib import Path

import builders
import choroidkit
from choroidkit.testing import phantom


def test_methods_text_counts_the_scans_of_each_treatment(cli):
    builders.write_small_line_scan("a.dcm"), builders.write_small_line_scan("b.dcm", 280)
    builders.write_vol("c.vol", phantom().pixels), Path("d.dcm").write_bytes(b"")
    cli("quantify", "a.dcm", "d.dcm", "--cvi", "--fovea-column", 70)
    cli("quantify", "b.dcm", "c.vol", "--thickness-direction", "perpendicular", "--retina")
    builders.reject_scan("b.dcm")
    text = choroidkit.open_results().methods().to_markdown()
    for expected in (
        "4 OCT scans were",
        "Heidelberg Spectralis (1 scan)",
        "the fourth root of the raw values (1 scan)",
        "In 1 scan: Thickness was measured along the A-scans",
        "In 2 scans: Thickness was measured at right angles",
        "In 1 scan: Each 8-bit B-scan was binarised",
        "given by the authors (1 scan)",
        "located automatically (2 scans)",
        "rejected by a grader: 1",
        "the file cannot be read: 1",
        "Niblack W.", "Sonoda S,", "Agrawal R,",
    ):  # fmt: skip
        assert expected in text
    assert "Bennett" not in text
