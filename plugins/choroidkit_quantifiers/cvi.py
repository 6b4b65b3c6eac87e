"""The choroidal vascularity index (CVI): the luminal fraction of the choroid's area."""

from collections.abc import Iterable, Mapping

import numpy as np
from pydantic import Field

from choroidkit import (
    Array,
    BScan,
    Column,
    Geometry,
    Options,
    Profiles,
    Quantifier,
    Region,
    Row,
    Segmenter,
    rows_between,
)
from choroidkit_quantifiers.cvi_validity import CVI_RPE_DISPLACED, ColumnSampler
from choroidkit_quantifiers.low_signal import CVI_LOW_SIGNAL
from choroidkit_quantifiers.lumen import FIXED_GRID_PIXEL_UM, FIXED_GRID_RADIUS_PX, Niblack
from choroidkit_quantifiers.lumen_fraction import compute_lumen_fraction, compute_lumen_map
from choroidkit_quantifiers.noise_floor import find_noise_floor_columns
from choroidkit_quantifiers.protocols import (
    IMAGEJ_RADIUS_PX,
    PROTOCOLS,
    SONODA_CITATION,
    resample_to_fixed_grid,
)

# CVI is withheld when more than this fraction of a region is at the noise floor.
MAX_NOISE_FLOOR_FRACTION = 0.25
# It is also withheld when the region's mean texture correlation is below this.
MIN_TEXTURE_CORRELATION = 0.15
# It asks for review when the RPE is displaced in more than this fraction of a region.
MAX_DISPLACED_RPE_FRACTION = 0.15
_CVI_DEFINITION = (
    "the choroidal vascularity index (Sonoda et al.; Agrawal et al.) was the luminal (dark) area "
    "over the total choroidal area."
)
AGRAWAL_CITATION = (
    "Agrawal R, Gupta P, Tan KA, Cheung CM, Wong TY, Cheng CY. Choroidal vascularity index as a "
    "measure of vascular status of the choroid: measurements in healthy eyes from a "
    "population-based study. Sci Rep. 2016;6:21090."
)


class CVIOptions(Options):
    protocol: str = Field(
        "imagej", description="What finds the lumen: imagej, sonoda, fixed-grid, or any segmenter."
    )
    radius: int | None = Field(
        None,
        ge=1,
        le=200,
        description=f"Of Niblack's window, in pixels: {IMAGEJ_RADIUS_PX}, "
        f"or {FIXED_GRID_RADIUS_PX} on the fixed grid.",
    )
    k: float = Field(0.2, ge=-5, le=5, description="Weight of the local standard deviation.")
    c: float = Field(0.0, ge=-255, le=255, description="Subtracted from the threshold.")


class CVIQuantifier(Quantifier):
    name = "cvi"
    version = "2"
    summary = "Choroidal vascularity index, with the total, luminal and stromal areas."
    options_model = CVIOptions
    segmenter_option = "protocol"
    needs = ("boundaries",)
    citations = (SONODA_CITATION, AGRAWAL_CITATION)
    columns = (
        Column(
            "tca_mm2",
            "mm2",
            "Total choroidal area in a B-scan; for many, in the mean one",
            "TCA (mm²)",
        ),
        Column("la_mm2", "mm2", "Luminal area, likewise", "LA (mm²)"),
        Column("sa_mm2", "mm2", "Stromal area: `tca_mm2` minus `la_mm2`", "SA (mm²)"),
        Column("cvi", "fraction", "Luminal over total area", "CVI", 3, "cvi_fixed_grid"),
        Column("stromal_index", "fraction", "Stromal over total area"),
        Column("luminal_volume_mm3", "mm3", "`cvi` times the choroid's volume"),
        Column(
            "cvi_fixed_grid",
            "fraction",
            "CVI after resampling to pixels of {:g} x {:g} um, with a radius of {} pixels".format(
                *FIXED_GRID_PIXEL_UM, FIXED_GRID_RADIUS_PX
            ),
            "CVI, fixed grid",
            3,
        ),
        Column("cvi_protocol", "", "The protocol and its settings", role="setting"),
        Column("cvi_window_axial_um", "um", "Height of Niblack's window", role="auxiliary"),
        Column("cvi_window_lateral_um", "um", "Width of Niblack's window", role="auxiliary"),
    )
    issue_types = (CVI_LOW_SIGNAL, CVI_RPE_DISPLACED)
    headline = ("cvi",)

    def __init__(self, options: Options | None = None) -> None:
        super().__init__(options)
        options = self.options
        self.uses_fixed_grid = options.protocol == "fixed-grid"
        radius = options.radius or (
            FIXED_GRID_RADIUS_PX if self.uses_fixed_grid else IMAGEJ_RADIUS_PX
        )
        self.niblack = Niblack(radius, options.k, options.c)
        self.fixed_grid_niblack = (
            self.niblack
            if self.uses_fixed_grid
            else Niblack(FIXED_GRID_RADIUS_PX, options.k, options.c)
        )

    def segmenter(self) -> str | Segmenter:
        protocol = PROTOCOLS.get(self.options.protocol)
        return protocol(niblack=self.niblack) if protocol else str(self.options.protocol)

    def methods_text(self) -> str:
        if self.options.protocol not in PROTOCOLS:
            return (
                f"Lumen was marked by the segmenter '{self.options.protocol}', "
                f"and {_CVI_DEFINITION}"
            )
        preprocessing_text = PROTOCOLS[self.options.protocol].preprocessing_text
        return (
            f"Each 8-bit B-scan was binarised, {preprocessing_text}, by Niblack's method as "
            f"ImageJ's Auto Local Threshold implements it (radius {self.niblack.radius} pixels, "
            f"k = {self.niblack.k:g}, c = {self.niblack.c:g}), and {_CVI_DEFINITION}"
        )

    def profile(self, bscan: BScan) -> Profiles:
        bm, csi = bscan.curve("bm"), bscan.curve("csi")
        nan_profile = np.full(len(bm), np.nan)
        profiles = {"thickness": csi - bm}
        profiles |= dict.fromkeys(("noise floor", "texture", "displaced rpe"), nan_profile)
        profiles |= dict.fromkeys(("lumen", "choroid", "fixed lumen", "fixed choroid"), nan_profile)
        if np.isnan(csi - bm).all():
            return profiles
        one_or_nan = np.where(np.isfinite(csi - bm), 1.0, np.nan)
        if self.uses_fixed_grid or (bscan.geometry.axial_um and bscan.geometry.lateral_um):
            grid = resample_to_fixed_grid(bscan, self.fixed_grid_niblack)
            lumen = self.fixed_grid_niblack.segment_lumen(grid.image, grid.bm, grid.csi)
            counts = _count_pixels(lumen, grid.bm, grid.csi)[:, grid.column_indices] * one_or_nan
            profiles["fixed lumen"], profiles["fixed choroid"] = counts
        sampler = ColumnSampler(bscan)
        profiles["texture"] = sampler.compute_texture_correlation()
        profiles["displaced rpe"] = sampler.find_displaced_rpe()
        is_at_noise_floor = find_noise_floor_columns(bscan)
        if not self.uses_fixed_grid:
            is_at_noise_floor |= ~bscan.shows_lumen
            counts = _count_pixels(bscan.lumen, bm, csi) * np.where(
                bscan.shows_lumen, one_or_nan, np.nan
            )
        profiles["lumen"], profiles["choroid"] = counts
        return profiles | {"noise floor": is_at_noise_floor * one_or_nan}

    def masks(self, bscan: BScan) -> Mapping[str, Array]:
        return {"lumen": bscan.lumen}

    def summarise(self, profiles: Profiles, region: Region, geometry: Geometry) -> Row:
        axial_um, lateral_um, row = (
            geometry.axial_um,
            geometry.lateral_um,
            self._describe_protocol(geometry),
        )
        if region.length_px == 0:  # a point has no area
            return row
        area_px = region.section_px(profiles["thickness"])
        total_area_mm2 = (
            area_px * axial_um * lateral_um / 1e6 if area_px and axial_um and lateral_um else None
        )
        row["tca_mm2"] = total_area_mm2
        cvi = compute_lumen_fraction(region, profiles["lumen"], profiles["choroid"])
        if (region.mean(profiles["noise floor"]) or 0) > MAX_NOISE_FLOOR_FRACTION:
            return row | {"reason": CVI_LOW_SIGNAL.create()}
        if cvi is None:
            return row
        if (region.mean(profiles["texture"]) or 0) < MIN_TEXTURE_CORRELATION:
            message = "CVI is withheld: no vessels stand out from the noise in the choroid"
            return row | {"reason": CVI_LOW_SIGNAL.with_message(message)}
        displaced_fraction = region.mean(profiles["displaced rpe"]) or 0
        if displaced_fraction > MAX_DISPLACED_RPE_FRACTION:
            row["reason"] = CVI_RPE_DISPLACED.create(fraction=displaced_fraction)
        volume = region.volume_mm3(profiles["thickness"])
        return row | {
            "la_mm2": total_area_mm2 and total_area_mm2 * cvi,
            "sa_mm2": total_area_mm2 and total_area_mm2 * (1 - cvi),
            "cvi": cvi,
            "stromal_index": 1 - cvi,
            "luminal_volume_mm3": volume * axial_um / 1000 * cvi if volume and axial_um else None,
            "cvi_fixed_grid": compute_lumen_fraction(
                region, profiles["fixed lumen"], profiles["fixed choroid"]
            ),
        }

    def _describe_protocol(self, geometry: Geometry) -> Row:
        name, niblack = self.options.protocol, self.niblack
        if name not in PROTOCOLS:
            return {"cvi_protocol": name}
        row: Row = {
            "cvi_protocol": f"{name} (radius {niblack.radius}, k {niblack.k:g}, c {niblack.c:g})"
        }
        pixel_um = (
            FIXED_GRID_PIXEL_UM
            if self.uses_fixed_grid
            else (geometry.axial_um, geometry.lateral_um)
        )
        for direction, size_um in zip(("axial", "lateral"), pixel_um, strict=True):
            row[f"cvi_window_{direction}_um"] = (
                size_um * (2 * niblack.radius + 1) if size_um else None
            )
        return row

    def maps(self, profiles: Profiles, geometry: Geometry) -> Mapping[str, Array]:
        return {"cvi": compute_lumen_map(profiles["lumen"], profiles["choroid"], geometry)}

    def advise(self, rows: Iterable[Row]) -> str | None:
        window_sizes_um = [
            (row["cvi_window_axial_um"], row["cvi_window_lateral_um"])
            for row in rows
            if row.get("cvi_fixed_grid") is not None and row["cvi_window_axial_um"]
        ]
        # The lateral tolerance is larger: one device's pixel width differs between eyes.
        if (
            window_sizes_um
            and (np.ptp(np.log(np.array(window_sizes_um, float)), axis=0) > (0.05, 0.15)).any()
        ):
            return (
                "These scans have different pixel grids, which shift CVI: pool on cvi_fixed_grid."
            )
        return None


def _count_pixels(lumen: Array, bm: Array, csi: Array) -> Array:
    """Return the lumen and choroid pixel counts of each column, with shape (2, column)."""
    start_rows, end_rows = rows_between(bm, csi, len(lumen))
    cropped_lumen = lumen[
        start_rows[end_rows > start_rows].min(initial=len(lumen)) : end_rows.max()
    ]
    return np.stack([cropped_lumen.sum(0, dtype=np.int16), end_rows - start_rows])
