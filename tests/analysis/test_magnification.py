"""Correction of lateral distances for axial length."""

import pytest

import builders


def test_axial_length_scales_lateral_distances_only_and_only_once(cli, line_phantom):
    factor = (27 - 1.82) / (24.39 - 1.82)
    builders.write_topcon("a.fda", line_phantom.pixels)
    builders.write_vol("b.vol", line_phantom.pixels)
    builders.write_dicom("c.dcm", line_phantom.pixels, AxialLengthOfTheEye=27)
    options = ("--cvi", "--method", "graph")
    uncorrected = cli.json("quantify", "a.fda", *options).rows[0]
    for _ in range(2):
        corrected = cli.json("quantify", "--axial-length-mm", 27).rows[0]
        assert (corrected["axial_length_mm"], corrected["lateral_factor"]) == pytest.approx(
            (27, factor)
        )
        assert corrected["thickness_um"] == uncorrected["thickness_um"]
        assert corrected["tca_mm2"] == pytest.approx(uncorrected["tca_mm2"] * factor)
    device_corrected = cli.json(
        "quantify", "b.vol", *options, "--axial-length-mm", 27, "--reference-length-mm", 24
    ).rows[0]
    assert (device_corrected["lateral_um"], device_corrected["lateral_factor"]) == (12, 1)

    assert (
        "--reference-length-mm"
        in cli.json("quantify", "c.dcm", *options, "--axial-length-mm", 26, "--override").rows[0][
            "reason"
        ]
    )
    options += ("--unset", "axial-length-mm")
    without_reference = cli.json("quantify", "c.dcm", *options)
    assert (
        without_reference.rows[0]["lateral_factor"] is None
        and "--reference-length-mm" in without_reference.stderr
    )
    mixed = cli.json("quantify", "c.dcm", "a.fda", *options, "--reference-length-mm", 24.39)
    assert (
        mixed.rows[-1]["lateral_factor"] == pytest.approx(factor) and "Only 1 of 2" in mixed.stderr
    )
