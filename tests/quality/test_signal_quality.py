"""The signal quality of a scan."""

import numpy as np
import pytest

import choroidkit


def test_noise_lowers_the_signal_quality(line_phantom):
    noisy = (
        (line_phantom.pixels[0] + np.random.default_rng(0).normal(0, 27, (400, 560)))
        .clip(0, 255)
        .astype(np.uint8)
    )
    clean_db, noisy_db = (
        choroidkit.measure(image, method="graph").rows[0]["signal_quality_db"]
        for image in (line_phantom.pixels[0], noisy)
    )
    assert clean_db - noisy_db == pytest.approx(10, abs=2.5)  # three times the noise
