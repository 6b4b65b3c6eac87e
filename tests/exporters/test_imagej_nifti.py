"""Export and import of ImageJ ROIs and NIfTI volumes."""

import nibabel
import numpy as np
import pytest
import roifile
import tifffile

import builders
import choroidkit
from builders import build_position_group, write_dicom
from choroidkit.testing import phantom


@pytest.fixture
def volume(cli):
    """Return (pixels, estimate, rows) of a padded, inferior-first raster with an unmeasured gap."""
    synthetic = phantom(
        lambda x, y: 260 + 20 * x + 30 * y, pattern="raster", frames=4, shape=(200, 150),
        axial_um=8, lateral_um=40, tilt_deg=3,
    )  # fmt: skip
    pixels = np.pad(synthetic.pixels[::-1], ((0, 0), (11, 3), (7, 0)))
    frames = [build_position_group(1 + index / 4) for index in range(4)]
    write_dicom("a.dcm", pixels, (0.008, 0.04), frames=frames, ImageLaterality="L")
    cli("quantify", "a.dcm", "--cvi")
    builders.save_action("a.dcm", {"kind": "unmeasurable", "frame": 1, "start": 60, "end": 70})
    [result] = choroidkit.open_results().scans()
    analysis = result.analysis()
    return pixels, analysis.estimate.in_source_pixels(analysis.scan), result.rows


def export_files(exporter_name):
    return {path.name.split(".", 2)[2]: path for path in choroidkit.export(to=exporter_name)}


def test_roi_round_trip_preserves_boundaries(cli, volume):
    pixels, estimate, rows = volume
    files, boundaries = export_files("imagej"), np.full((2, 4, 157), np.nan)
    assert np.array_equal(tifffile.imread(files["scan.tif"]), pixels)
    rois = roifile.roiread(files["RoiSet.zip"])
    for roi in rois:
        if (name := roi.name.split("-")[1]) in ("BM", "CSI"):
            x, y = roi.coordinates().T
            boundaries[("BM", "CSI").index(name), roi.position - 1, x.astype(int)] = y + 0.5
    assert np.allclose(boundaries, [estimate.bm, estimate.csi], atol=0.02, equal_nan=True)
    assert any(roi.name.endswith("region inner-nasal") for roi in rois)
    reimported_row = cli.json(
        "quantify", "a.dcm", "--mask", files["RoiSet.zip"], "--out", "again"
    ).rows[0]
    assert reimported_row["thickness_um"] == pytest.approx(rows[0]["thickness_um"], abs=0.2)


def test_nifti_round_trip_preserves_scan_and_boundaries(cli, volume):
    pixels, estimate, rows = volume
    files = export_files("nifti")
    scan, choroid = (nibabel.load(files[f"{name}.nii.gz"]) for name in ("scan", "choroid"))
    assert np.array_equal(np.asarray(scan.dataobj).T, pixels) and "lumen.nii.gz" in files
    assert scan.header.get_zooms() == pytest.approx((0.04, 0.008, 0.25))
    assert nibabel.aff2axcodes(scan.affine) == ("L", "P", "S")
    assert np.array_equal(scan.affine, choroid.affine)
    for frame, mask in enumerate(np.asarray(choroid.dataobj).T):
        top, bottom = choroidkit.edges_of(mask > 0)
        assert np.nanmax(np.abs([top - estimate.bm[frame], bottom - estimate.csi[frame]])) <= 0.5
        assert np.array_equal(np.isfinite(top), estimate.measured[frame])
    [original], [reimported] = (
        choroidkit.read("a.dcm"),
        choroidkit.read("choroidkit-export/" + files["scan.nii.gz"].name),
    )
    assert reimported.geometry.eye == "left" and reimported.geometry.paths.oriented
    steps = [np.diff(loaded.geometry.paths.centres_mm, axis=0) for loaded in (original, reimported)]
    assert np.allclose(*steps)
    for source in ("a.dcm", files["scan.nii.gz"]):
        outcome = cli.json(
            "estimate", source, "--set", f"mask.path={files['choroid.nii.gz']}", "--method", "mask"
        )
        assert outcome.rows[0]["thickness_um"] == pytest.approx(rows[0]["thickness_um"], abs=1)


@pytest.mark.parametrize("axes", [(2, 1, 0), (0, 1, 2), (1, 2, 0), (2, 0, 1)])
@pytest.mark.parametrize("row_step", [1, -1])
def test_third_party_nifti_and_mask_are_reoriented_with_unknown_directions(cli, axes, row_step):
    synthetic = phantom(pattern="raster", frames=3, shape=(200, 150), axial_um=8, lateral_um=40)
    spacing = np.array([0.25, 0.008, 0.04])[list(axes)]
    for name, voxels in (
        ("a.nii.gz", synthetic.pixels),
        ("a_mask.nii.gz", synthetic.mask.astype("u1")),
    ):
        builders.write_nifti(name, voxels[:, ::row_step].transpose(axes), spacing)
    [scan] = choroidkit.read(".")
    assert np.array_equal(list(scan.frames), synthetic.pixels) and not scan.geometry.paths.oriented
    row = cli.json("quantify", ".", "--mask", ".").rows[0]
    assert (row["thickness_um"], row["lateral_um"], row["slice_um"]) == (280, 40, 250)


def test_nifti_with_unit_spacing_has_unknown_scale(line_phantom):
    [row] = choroidkit.info(builders.write_nifti("a.nii", line_phantom.pixels.T, (1, 1, 1)))
    assert (row["axial_um"], row["scale_source"]) == (None, "unknown")
