"""A quantifier for the calibre of the choroid's vessels."""

from collections.abc import Mapping

import numpy as np

from choroidkit import Array, BScan, Column, Geometry, Profiles, Quantifier, Region, Row


class CalibreQuantifier(Quantifier):
    name = "calibre"
    summary = "Mean height of the lumens, weighted by their area."
    needs = ("boundaries",)
    columns = (
        Column(
            "calibre_um",
            "um",
            "Height of the lumen that a typical lumen pixel is in",
            "Calibre (µm)",
            1,
        ),
    )
    headline = ("calibre_um",)

    def segmenter(self) -> str:
        return "darker"

    def masks(self, bscan: BScan) -> Mapping[str, Array]:
        return {"vessels": bscan.lumen}

    def profile(self, bscan: BScan) -> Profiles:
        lumen_mask = bscan.lumen
        rows = np.arange(len(lumen_mask))[:, None]
        # Positions in a vertical run of n pixels are 1 to n, so 2 * run_position - 1 sums to n **
        # 2.
        run_position = rows - np.maximum.accumulate(np.where(lumen_mask, -1, rows))
        nan_outside_choroid = np.where(bscan.choroid.any(axis=0), 1.0, np.nan)
        return {
            "squared_heights": ((2 * run_position - 1) * lumen_mask).sum(axis=0)
            * nan_outside_choroid,
            "lumen_px": lumen_mask.sum(axis=0) * nan_outside_choroid,
        }

    def summarise(self, profiles: Profiles, region: Region, geometry: Geometry) -> Row:
        squared_heights, lumen_px = (
            region.mean(profiles["squared_heights"]),
            region.mean(profiles["lumen_px"]),
        )
        if not (squared_heights and lumen_px and geometry.axial_um):
            return {}
        return {"calibre_um": squared_heights / lumen_px * geometry.axial_um}
