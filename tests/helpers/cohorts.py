"""Synthetic cohorts of known thickness, shared by the tests of studies."""

from pathlib import Path

import numpy as np
import pandas as pd

import builders
from choroidkit.testing import phantom


def write_cohort(count, directory="scans"):
    for index in range(count):
        builders.write_dicom(
            f"{directory}/eye{index}.dcm",
            phantom(200 + 8 * (index % 12), shape=(300, 300), seed=index).pixels,
        )
    return directory


PIXEL_SIZES = {"axial_um": 8, "lateral_um": 30}


def make_uniform_scan(thickness_um, seed=0, shift=0):
    """Return the pixels and mask of a 7 mm line, with the fovea `shift` columns right of centre."""
    line = phantom(thickness_um, shape=(180, 280), seed=seed, **PIXEL_SIZES)
    return line.pixels[0][:, 20 - shift : 260 - shift], line.mask[0][:, 20 - shift : 260 - shift]


def quantify_cohort(cli, rows, *flags, use_masks=False):
    """Write and quantify a scan list. Each row has its cells, and `scan`: a (pixels, mask) pair."""
    for index, row in enumerate(rows):
        pixels, mask = row.pop("scan")
        write_pixels = builders.write_image if pixels.ndim == 2 else builders.write_tiff_stack
        row["path"] = str(write_pixels(f"s{index}.{'png' if pixels.ndim == 2 else 'tif'}", pixels))
        Path("masks").mkdir(exist_ok=True)
        np.save(f"masks/s{index}.npy", mask)
    pd.DataFrame([PIXEL_SIZES | row for row in rows]).to_csv("list.csv", index=False)
    return cli("quantify", "list.csv", *(("--mask", "masks") if use_masks else ()), *flags)


def filter_rows(rows, **expected):
    return [row for row in rows if all(row[name] == value for name, value in expected.items())]
