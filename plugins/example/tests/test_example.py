import csv

import numpy as np
import pytest

import choroidkit
from choroidkit.testing import (
    check_estimator,
    check_exporter,
    check_quantifier,
    check_reader,
    check_segmenter,
    phantom,
)
from choroidkit_example import (
    CalibreQuantifier,
    CurvesExporter,
    DarkerSegmenter,
    NpzReader,
    SlabEstimator,
)


@pytest.fixture
def archive_path(tmp_path):
    np.savez(tmp_path / "eye.npz", bscans=phantom().pixels, pixel_um=[4.0, 12.0])
    return tmp_path / "eye.npz"


def test_steps_pass_contract_checks(archive_path):
    [scan] = check_reader(NpzReader(), [archive_path])
    assert (scan.geometry.axial_um, scan.geometry.lateral_um) == (4.0, 12.0)
    check_estimator(SlabEstimator())
    check_segmenter(DarkerSegmenter())
    check_quantifier(CalibreQuantifier())


def test_exported_bm_matches_ground_truth():
    files = check_exporter(CurvesExporter())
    [bm] = (
        np.loadtxt(text.splitlines(), delimiter=",")
        for name, text in files.items()
        if "bm." in name
    )
    assert np.nanmedian(bm) == pytest.approx(phantom().truth.bm.mean(), abs=2)


def test_slab_starts_at_bruchs_membrane():
    line_phantom = phantom(tilt_deg=3)
    estimate = choroidkit.measure(line_phantom.scan, method="slab", fovea_column=280).estimate
    assert np.nanmedian(np.abs(estimate.bm - line_phantom.truth.bm)) < 1.5


def test_calibre_equals_known_vessel_height():
    image, mask = np.full((200, 300), 110, np.uint8), np.zeros((200, 300), bool)
    mask[60:160] = True
    image[80:92], image[120:132] = 40, 40
    rows = choroidkit.measure(image, mask=mask, calibre=True, axial_um=4, lateral_um=12).rows
    assert rows[0]["calibre_um"] == pytest.approx(12 * 4, abs=8.1)


def test_pipeline_uses_plugin_steps(archive_path):
    pipeline_path = archive_path.with_name("pipeline.toml")
    pipeline_path.write_text(
        'out = "results"\n[[job]]\ninputs = ["eye.npz"]\nmethod = "slab"\n'
        'quantifiers = ["calibre", "cvi"]\noptions.slab.depth_um = 150\n'
        'options.cvi.protocol = "darker"\n'
    )
    choroidkit.run(pipeline_path)
    with (archive_path.parent / "results/measurements.csv").open(encoding="utf-8-sig") as file:
        rows = {row["region"]: row for row in csv.DictReader(file)}
    assert float(rows["3mm"]["thickness_um"]) == pytest.approx(150, abs=0.01)
    assert 20 < float(rows["3mm"]["calibre_um"]) < 150
    assert rows["3mm"]["scale_source"] == "lab-npz"
    assert rows["3mm"]["cvi_protocol"] == "darker"
