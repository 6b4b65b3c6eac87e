"""Segmenters, exporters and whole-scan quantifiers, as instances and as installed plugins."""

from pathlib import Path

import numpy as np
import pytest

import builders
import choroidkit
from choroidkit import Column, Estimate, Estimator, Exporter, Quantifier, Segmenter
from choroidkit.testing import check_exporter, check_quantifier, check_segmenter, phantom
from choroidkit_exporters import MaskExporter, PngExporter
from choroidkit_quantifiers import PROTOCOLS

GRAPH_FLAGS = ("--method", "graph")


class FlatEstimator(Estimator):
    name, summary, gives = "flat", "Rows 100 to 150.", ("boundaries", "fovea")

    def estimate(self, scan, runtime):
        bm = np.nan_to_num(scan.blank(), nan=100)
        return Estimate(bm / 2, bm=bm, csi=bm + 50)


class StripeSegmenter(Segmenter):
    name, summary, call_count = "fourth", "Every fourth row, even outside the choroid.", 0

    def files(self, source):
        return list(Path().absolute().glob("fourth.weights"))

    def segment(self, scan, estimate, frames, runtime):
        StripeSegmenter.call_count += 1
        row_period = int(Path("fourth.weights").read_text()) if self.files(None) else 4
        return [np.indices(scan.frames.shape[1:])[0] % row_period == 0 for _ in frames]


class GradientQuantifier(Quantifier):
    name, summary = "step", "How thickness changes from frame to frame."
    columns = (Column("step_px", "px", "The mean change", "Step size", 4),)

    def profile_scan(self, bscans, runtime):
        return {"step": np.gradient([bscan.curve("thickness") for bscan in bscans], axis=0)}

    def summarise(self, profiles, region, geometry):
        return {"step_px": region.mean(profiles["step"])}

    def masks(self, bscan):
        return {"lumen": bscan.choroid}


class RowCountExporter(Exporter):
    name, summary = "count", "How many rows there are."

    def export_results(self, results, new_file):
        with new_file("count.txt") as path:
            path.write_text(str(len(list(results))))


def test_built_in_segmenters_and_exporters_satisfy_contracts():
    for protocol in PROTOCOLS.values():
        check_segmenter(protocol())
    assert len(check_exporter(MaskExporter())) == 2 and check_exporter(PngExporter())
    assert check_exporter(RowCountExporter())["count.txt"].isdigit()
    with pytest.raises(AssertionError, match="outside the choroid"):
        check_segmenter(StripeSegmenter())


def test_check_exporter_propagates_exception_from_export_scan():
    class FaultyExporter(RowCountExporter):
        def export_scan(self, analysis, new_file):
            raise KeyError("missing_mask")

    with pytest.raises(KeyError, match="missing_mask"):
        check_exporter(FaultyExporter())


def test_measure_accepts_unregistered_step_instances():
    sample = phantom(lambda x, y: 280 + 40 * y, pattern="raster", frames=5, shape=(300, 100))
    analysis = choroidkit.measure(sample.scan, method=FlatEstimator(), segmenter=StripeSegmenter())
    whole_row = analysis.rows[0]
    assert (whole_row["thickness_um"], whole_row["cvi"], whole_row["cvi_protocol"]) == (
        200,
        13 / 50,
        "fourth",
    )
    analysis = choroidkit.measure(
        sample.scan, mask=sample.mask, quantifiers=[GradientQuantifier()], cvi=True
    )
    assert analysis.rows[0]["step_px"] == pytest.approx(-2.5, abs=0.2)
    masks = analysis.masks(0)
    assert masks["lumen"].sum() < masks["step-lumen"].sum() == masks["choroid"].sum()


def test_segmenter_masks_are_cached_until_weights_change(cli, line_phantom, install_steps):
    install_steps(StripeSegmenter)
    Path("fourth.weights").write_text("2")
    arguments = (
        "quantify",
        builders.write_dicom("a.dcm", line_phantom.pixels),
        *GRAPH_FLAGS,
        "--cvi-protocol",
        "fourth",
    )
    assert cli.json(*arguments).rows[0]["cvi"] == pytest.approx(0.5, abs=0.01)
    call_count = StripeSegmenter.call_count
    cli("quantify", "--point-mm", 1, "--export-masks"), cli("report")
    assert StripeSegmenter.call_count == call_count
    Path("fourth.weights").write_text("5")
    assert cli("report").exit_code == 1
    assert cli.json("quantify").rows[0]["cvi"] == pytest.approx(0.2, abs=0.01)
    assert "did you mean 'sonoda'" in cli("quantify", "--cvi-protocol", "sonada").stderr


def test_whole_scan_quantifier_reflects_edit_and_labels_its_column(cli, install_steps):
    install_steps(GradientQuantifier)
    sample = phantom(pattern="raster", frames=3, shape=(300, 100))
    builders.write_tiff_stack("mask.tif", sample.mask.astype(np.uint8))
    cli(
        "quantify",
        builders.write_tiff_stack("a.tif", sample.pixels),
        "--mask",
        "mask.tif",
        "--step",
        "--per-frame",
    )
    draw_action = {"kind": "draw", "frame": 2, "boundary": "csi", "points": [(0, 215), (100, 215)]}
    builders.save_action("a.tif", draw_action)
    cli("report")
    rows = builders.read_table("choroidkit-out/frames.csv")
    assert [float(row["step_px"]) for row in rows] == [0, 5, 10]
    page = next(Path("choroidkit-out/report/scans").glob("*.html")).read_text(encoding="utf-8")
    assert "Step size" in page and "5.0000" in page


def test_results_are_preserved_after_plugins_are_uninstalled(cli, read_output_table, install_steps):
    install_steps(GradientQuantifier, FlatEstimator)
    builders.write_tiff_stack("a.tif", phantom(pattern="raster", frames=3, shape=(300, 100)).pixels)
    for method in ("flat", "graph"):
        cli("quantify", "a.tif", "--method", method, "--step")
    original_rows = read_output_table()
    install_steps()
    result = cli("quantify")
    assert (
        "'step' is not installed" in result.stderr and "unknown estimator 'flat'" in result.stderr
    )
    cli("report")
    assert read_output_table() == original_rows and list(
        Path("choroidkit-out/report").rglob("*.graph.*.jpg")
    )
    install_steps(GradientQuantifier, FlatEstimator)
    assert "1 of 1 already" in cli("quantify").stderr and read_output_table() == original_rows


def test_export_matches_run_outputs_with_edits_applied(cli, line_phantom, install_steps):
    install_steps(RowCountExporter)
    cli("quantify", builders.write_dicom("a.dcm", line_phantom.pixels), *GRAPH_FLAGS, "--cvi")
    builders.save_action("a.dcm", {"kind": "unmeasurable", "frame": 0, "start": 0, "end": 30})
    assert cli("export", "--to", "masks", "--to", "pictures", "--to", "count").exit_code == 0
    rows = cli.json("quantify", "--export-masks", "--pictures").rows
    assert Path("choroidkit-export/count.txt").read_text() == str(len(rows))
    for name in ("choroid.tif", "lumen.tif", "frame-0.png"):
        [exported], [run_output] = (
            Path(directory).rglob(f"*{name}")
            for directory in ("choroidkit-export", "choroidkit-out")
        )
        assert exported.read_bytes() == run_output.read_bytes()
    assert "did you mean 'masks'" in cli("export", "--to", "mask").stderr


def test_quantifier_without_profile_method_is_rejected():
    class IncompleteQuantifier(GradientQuantifier):
        profile_scan = Quantifier.profile_scan

    with pytest.raises(choroidkit.UsageError, match="lacks profile or profile_scan"):
        check_quantifier(IncompleteQuantifier())
