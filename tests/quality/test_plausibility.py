"""A thick retina is attributed to the pixel height only if its outer bands are stretched too."""

import numpy as np
import pytest

import choroidkit
from builders import write_dicom, write_nifti
from choroidkit.testing import phantom


def test_oedema_with_normal_outer_bands_is_not_flagged():
    # Rows 105 to 155 are the retina above the outer bands. Doubling them adds 200 um.
    pixels = np.repeat(phantom().pixels, 1 + np.isin(np.arange(400), range(105, 155)), -2)
    row = choroidkit.measure(pixels, axial_um=4, lateral_um=12, retina=True).rows[0]
    assert row["retina_thickness_um"] == pytest.approx(480, abs=20)
    assert (row["status"], row["retina_status"]) == ("ok", "ok")


def test_only_a_device_file_overrides_stretched_outer_bands():
    pixels = phantom().pixels.reshape(1, 400, 560)
    (dicom,) = choroidkit.read(write_dicom("a.dcm", pixels, spacing=(0.0066, 0.012)))
    (nifti,) = choroidkit.read(write_nifti("a.nii", pixels.T, (0.012, 0.0066, 1)))
    assert choroidkit.measure(dicom).rows[0]["status"] == "ok"
    assert choroidkit.measure(nifti).rows[0]["issues"] == "retina_implausible"
    overridden = choroidkit.measure(dicom, axial_um=7, override=True)
    assert overridden.rows[0]["issues"] == "retina_implausible"
