"""Mean choroidal thickness and volume."""

from collections.abc import Mapping
from typing import Literal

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
    issue_types,
)

# Standard deviation of the Gaussian window of a slope's fit, which smooths a mask's pixel steps.
SLOPE_SIGMA_UM = 120.0


class ThicknessOptions(Options):
    direction: Literal["vertical", "perpendicular"] = Field(
        "vertical", description="Down each A-scan, or at right angles to Bruch's membrane."
    )


class ThicknessQuantifier(Quantifier):
    name = "thickness"
    version = "2"
    summary = "Mean thickness with its 90% interval, and volume."
    options_model = ThicknessOptions
    is_primary = True
    columns = (
        Column(
            "thickness_um",
            "um",
            "Mean distance from Bruch's membrane to the CSI",
            "Thickness (µm)",
            1,
        ),
        Column(
            "thickness_low_um",
            "um",
            "Lower end of its 90% interval",
            "90% from",
            1,
            role="auxiliary",
        ),
        Column(
            "thickness_high_um",
            "um",
            "Upper end of its 90% interval",
            "90% to",
            1,
            role="auxiliary",
        ),
        Column("thickness_px", "px", "The mean in pixel heights", "Thickness (px)", 1),
        Column(
            "thickness_low_px", "px", "Lower end of its 90% interval", decimals=1, role="auxiliary"
        ),
        Column(
            "thickness_high_px", "px", "Upper end of its 90% interval", decimals=1, role="auxiliary"
        ),
        Column("thickness_direction", "", "`vertical` or `perpendicular`", role="setting"),
        Column(
            "volume_mm3",
            "mm3",
            "Volume of the choroid under a field of a raster or radial set",
            "Volume (mm³)",
        ),
    )
    headline = ("thickness_um", "thickness_px")

    def __init__(self, options: Options | None = None) -> None:
        super().__init__(options)
        self.needs = ("boundaries",) if self.options.direction == "perpendicular" else ()

    def methods_text(self) -> str:
        if self.options.direction == "vertical":
            return "Thickness was measured along the A-scans."
        return "Thickness was measured at right angles to Bruch's membrane, in the B-scan's plane."

    def profile(self, bscan: BScan) -> Profiles:
        vertical = thickness = bscan.curve("thickness")
        if self.options.direction == "perpendicular":
            axial_um, lateral_um = bscan.geometry.axial_um, bscan.geometry.lateral_um
            if axial_um is None or lateral_um is None:
                raise issue_types.PIXEL_SIZE_UNKNOWN.create_error(
                    "perpendicular thickness needs both --axial-um and --lateral-um"
                )
            bm, csi = bscan.curve("bm") * axial_um, bscan.curve("csi") * axial_um
            thickness = compute_perpendicular_thickness(bm, csi, lateral_um) / axial_um
        return {
            "thickness": thickness,
            "vertical": vertical,
            "lower margin": vertical - bscan.curve("thickness_low"),
            "upper margin": bscan.curve("thickness_high") - vertical,
        }

    def summarise(self, profiles: Profiles, region: Region, geometry: Geometry) -> Row:
        mean, lower_margin, upper_margin = (
            region.mean(profiles[name]) for name in ("thickness", "lower margin", "upper margin")
        )
        lengths_px = {"thickness": mean, "thickness_low": None, "thickness_high": None}
        # Hand-drawn columns have no interval. The mean has one only if at least half of the
        # measured columns do.
        interval_coverage = region.share(np.isfinite(profiles["upper margin"]))
        thickness_coverage = region.share(np.isfinite(profiles["thickness"]))
        if (
            mean is not None
            and lower_margin is not None
            and upper_margin is not None
            and 2 * interval_coverage >= thickness_coverage
        ):
            lengths_px["thickness_low"] = max(0.0, mean - region.error_share * lower_margin)
            lengths_px["thickness_high"] = mean + region.error_share * upper_margin
        row: Row = {f"{name}_px": value for name, value in lengths_px.items()}
        if axial_um := geometry.axial_um:
            row |= {f"{name}_um": value and value * axial_um for name, value in lengths_px.items()}
            volume = region.volume_mm3(profiles["vertical"])
            row["volume_mm3"] = volume and volume * axial_um / 1000
        return row | {"thickness_direction": self.options.direction}

    def maps(self, profiles: Profiles, geometry: Geometry) -> Mapping[str, Array]:
        if geometry.axial_um is None:
            return {"thickness_px": profiles["thickness"]}
        return {"thickness_um": profiles["thickness"] * geometry.axial_um}


def compute_perpendicular_thickness(bm_um: Array, csi_um: Array, lateral_um: float) -> Array:
    """Return each column's distance in um along BM's normal to the CSI, found by bisection."""
    is_valid = np.isfinite(csi_um - bm_um)
    if is_valid.sum() < 2:
        return csi_um - bm_um
    x = np.arange(len(bm_um)) * lateral_um
    slope = np.nan_to_num(_fit_local_slopes(bm_um, lateral_um))
    normal_x, normal_z = -slope / np.hypot(1, slope), 1 / np.hypot(1, slope)
    end_slopes = np.nan_to_num(_fit_local_slopes(csi_um, lateral_um)[is_valid][[0, -1]])
    # A normal near either end may meet the CSI outside the scan, so extrapolate the CSI linearly.
    csi_x = np.concatenate([[x[is_valid][0] - 1e4], x[is_valid], [x[is_valid][-1] + 1e4]])
    csi_z = np.concatenate(
        [
            [csi_um[is_valid][0] - 1e4 * end_slopes[0]],
            csi_um[is_valid],
            [csi_um[is_valid][-1] + 1e4 * end_slopes[1]],
        ]
    )
    lower, upper = np.zeros(len(x)), np.nan_to_num(3 * (csi_um - bm_um))
    for _ in range(20):
        middle = (lower + upper) / 2
        is_below_csi = bm_um + middle * normal_z > np.interp(x + middle * normal_x, csi_x, csi_z)
        lower, upper = np.where(is_below_csi, lower, middle), np.where(is_below_csi, middle, upper)
    return np.where(is_valid, (lower + upper) / 2, np.nan)


def _fit_local_slopes(depth_um: Array, lateral_um: float) -> Array:
    """Return each column's slope by Gaussian-weighted regression, unbiased at gaps and ends."""
    radius = int(3 * SLOPE_SIGMA_UM / lateral_um) + 1
    offsets = np.arange(-radius, radius + 1) * lateral_um
    weights = np.exp(-0.5 * (offsets / SLOPE_SIGMA_UM) ** 2)
    is_valid, depth = np.isfinite(depth_um).astype(float), np.nan_to_num(depth_um)

    def compute_moment(values: Array, power: int) -> Array:
        return np.correlate(np.pad(values, radius), weights * offsets**power)

    weight_sum, first_moment, second_moment = (
        compute_moment(is_valid, power) for power in range(3)
    )
    determinant = weight_sum * second_moment - first_moment**2
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(
            determinant > 1e-6,
            (weight_sum * compute_moment(depth, 1) - first_moment * compute_moment(depth, 0))
            / determinant,
            np.nan,
        )
