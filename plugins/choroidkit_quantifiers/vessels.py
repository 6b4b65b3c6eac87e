"""The choroid's vessel fraction, overall and by depth, and the size of its large vessels."""

from collections.abc import Mapping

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
    rows_between,
)
from choroidkit_quantifiers.low_signal import VESSELS_LOW_SIGNAL
from choroidkit_quantifiers.lumen_fraction import compute_lumen_fraction, compute_lumen_map
from choroidkit_quantifiers.morphometry import measure_large_vessels
from choroidkit_quantifiers.noise_floor import find_noise_floor_columns

DEPTH_THIRDS = ("inner", "middle", "outer")
# A region has vessel measurements only if vessels are visible in this fraction of its choroid.
MIN_VESSEL_COVERAGE = 0.75
# In a dense raster, the large vessels are measured on frames about this far apart.
MORPHOMETRY_STEP_UM = 100.0
# With B-scans further apart than this, an interpolated en-face map would show false vessels.
MAX_EN_FACE_STEP_UM = 135.0


class VesselOptions(Options):
    segmenter: str = Field("learned", description="What finds the lumen: any segmenter's name.")


class VesselQuantifier(Quantifier):
    name = "vessels"
    summary = "Vessel fraction and volume (3-D CVI, CVV), large-vessel diameter and Haller's layer."
    options_model = VesselOptions
    segmenter_option = "segmenter"
    needs = ("boundaries",)
    columns = (
        Column(
            "vessel_fraction",
            "fraction",
            "Lumen over all the choroid; in a volume, the 3-D CVI",
            "Vessel fraction",
            3,
        ),
        Column(
            "vessel_coverage", "fraction", "Share of the choroid in which vessels could be seen"
        ),
        Column("vessel_area_mm2", "mm2", "Area of lumen in a B-scan; for many, in the mean one"),
        Column("stroma_area_mm2", "mm2", "Area of the rest of the choroid, likewise"),
        Column("vessel_volume_mm3", "mm3", "Choroidal vessel volume (CVV)", "CVV (mm³)"),
        Column("stroma_volume_mm3", "mm3", "Volume of the rest of the choroid"),
        *(
            Column(
                f"{third}_third_vessel_fraction",
                "fraction",
                f"The fraction in the {third} third of the depth",
                f"{third.title()} third",
                2,
            )
            for third in DEPTH_THIRDS
        ),
        Column(
            "large_vessel_diameter_um",
            "um",
            "Mean diameter of the large vessels, on B-scans about 100 um apart",
            "Large vessels (µm)",
            0,
        ),
        Column(
            "haller_thickness_um",
            "um",
            "From the top of the large vessels to the CSI",
            "Haller (µm)",
            0,
        ),
        Column(
            "sattler_thickness_um",
            "um",
            "From BM to there: Sattler's layer and the choriocapillaris",
            "Sattler (µm)",
            0,
        ),
        Column("vessel_segmenter", "", "What found the lumen", role="setting"),
    )
    issue_types = (VESSELS_LOW_SIGNAL,)
    headline = ("vessel_fraction",)

    def segmenter(self) -> str:
        return str(self.options.segmenter)

    def methods_text(self) -> str:
        return (
            "The vessel fraction was the luminal over the total choroid; a vessel's diameter was "
            "that of the widest circle inside its lumen, and Haller's layer ran from the top of "
            "the large vessels to the choroid-sclera interface."
        )

    def masks(self, bscan: BScan) -> Mapping[str, Array]:
        is_visible = _find_visible_columns(bscan)
        return {"vessels": bscan.lumen & is_visible, "vessels-hidden": bscan.choroid & ~is_visible}

    def profile(self, bscan: BScan) -> Profiles:
        geometry = bscan.geometry
        row_count, column_count = bscan.lumen.shape
        thickness = bscan.curve("thickness")
        start_rows, end_rows = rows_between(bscan.curve("bm"), bscan.curve("csi"), row_count)
        depth = np.arange(max(1, int((end_rows - start_rows).max())), dtype=np.int32)[:, None]
        # Flatten the mask, so that row 0 of each column is BM.
        flat_indices = (start_rows + depth).clip(max=row_count - 1) * column_count + np.arange(
            column_count
        )
        lumen = bscan.lumen.ravel().take(flat_indices) & (depth < end_rows - start_rows)

        one_or_nan = np.where((end_rows > start_rows) & _find_visible_columns(bscan), 1.0, np.nan)
        third_edges = np.rint((end_rows - start_rows) * np.arange(4)[:, None] / 3).astype(int)
        cumulative_counts = np.pad(lumen.cumsum(0, dtype=np.int16), ((1, 0), (0, 0)))
        lumen_counts = np.diff(np.take_along_axis(cumulative_counts, third_edges, 0), axis=0)
        choroid_counts = np.diff(third_edges, axis=0)
        profiles = {
            "thickness": thickness,
            "visible thickness": np.nan_to_num(one_or_nan) * thickness,
        }
        profiles |= {
            "lumen": lumen_counts.sum(0) * one_or_nan,
            "choroid": choroid_counts.sum(0) * one_or_nan,
        }
        for index, third in enumerate(DEPTH_THIRDS):
            profiles |= {
                f"{third} lumen": lumen_counts[index] * one_or_nan,
                third: choroid_counts[index] * one_or_nan,
            }

        diameter_um = haller_fraction = np.full(column_count, np.nan)
        frame_step = max(1, round(MORPHOMETRY_STEP_UM / (geometry.slice_um or np.inf)))
        if geometry.axial_um and geometry.lateral_um and bscan.frame % frame_step == 0:
            thickness_um = thickness * geometry.axial_um
            pixel_um = (geometry.axial_um, geometry.lateral_um)
            diameter_um, top_depth_um = (
                measure_large_vessels(lumen, thickness_um, pixel_um) * one_or_nan
            )
            haller_fraction = (1 - top_depth_um / thickness_um.clip(1)).clip(0, 1)
        return profiles | {"diameter": diameter_um, "haller fraction": haller_fraction}

    def summarise(self, profiles: Profiles, region: Region, geometry: Geometry) -> Row:
        row: Row = {"vessel_segmenter": self.options.segmenter}
        if region.length_px == 0:  # a point has no area
            return row
        row["vessel_coverage"] = coverage = compute_lumen_fraction(
            region, profiles["visible thickness"], profiles["thickness"]
        )
        fraction = compute_lumen_fraction(region, profiles["lumen"], profiles["choroid"])
        if fraction is None or coverage is None or coverage < MIN_VESSEL_COVERAGE:
            return row | {"reason": VESSELS_LOW_SIGNAL.create(fraction=coverage or 0)}
        row["vessel_fraction"] = fraction
        for third in DEPTH_THIRDS:
            third_fraction = compute_lumen_fraction(
                region, profiles[f"{third} lumen"], profiles[third]
            )
            row[f"{third}_third_vessel_fraction"] = third_fraction
        if geometry.axial_um and geometry.lateral_um:
            row |= _compute_sizes(
                profiles, region, fraction, geometry.axial_um, geometry.lateral_um
            )
        return row

    def maps(self, profiles: Profiles, geometry: Geometry) -> Mapping[str, Array]:
        en_face_maps = {
            f"{third}-third-vessels": profiles[f"{third} lumen"] / profiles[third].clip(1)
            for third in DEPTH_THIRDS
            if (geometry.slice_um or np.inf) <= MAX_EN_FACE_STEP_UM
        }
        return {
            "vessel_fraction": compute_lumen_map(profiles["lumen"], profiles["choroid"], geometry),
            **en_face_maps,
        }


def _find_visible_columns(bscan: BScan) -> Array:
    """Return a mask of the columns in which vessels are visible.

    Shadows are excluded, since any segmenter may classify a full shadow as one large vessel.
    """
    return bscan.shows_lumen & ~find_noise_floor_columns(bscan)


def _compute_sizes(
    profiles: Profiles, region: Region, vessel_fraction: float, axial_um: float, lateral_um: float
) -> Row:
    thickness_um = profiles["thickness"] * axial_um
    row: Row = {"large_vessel_diameter_um": region.mean(profiles["diameter"])}
    if section := region.section_px(thickness_um):
        area_mm2 = section * lateral_um / 1e6
        row |= {
            "vessel_area_mm2": area_mm2 * vessel_fraction,
            "stroma_area_mm2": area_mm2 * (1 - vessel_fraction),
        }
    if volume_mm3 := region.volume_mm3(thickness_um / 1000):
        row |= {
            "vessel_volume_mm3": volume_mm3 * vessel_fraction,
            "stroma_volume_mm3": volume_mm3 * (1 - vessel_fraction),
        }
    mean_thickness_um, haller_fraction = (
        region.mean(thickness_um),
        region.mean(profiles["haller fraction"]),
    )
    if mean_thickness_um and haller_fraction is not None:
        row |= {
            "haller_thickness_um": mean_thickness_um * haller_fraction,
            "sattler_thickness_um": mean_thickness_um * (1 - haller_fraction),
        }
    return row
