"""The thickness of the retina, in the choroid's regions."""

from collections.abc import Mapping

import numpy as np

from choroidkit import Array, BScan, Column, Geometry, IssueType, Profiles, Quantifier, Region, Row
from choroidkit_quantifiers.retinal_holes import find_retinal_holes

# Of the columns that have BM, the minimum fraction that must also have the ILM.
_MIN_ILM_COVERAGE = 0.9
# The pixel width that the search for holes assumes if the scan states none.
_TYPICAL_LATERAL_UM = 12.0

RETINAL_HOLE = IssueType(
    "retinal_hole",
    "the retina has a hole",
    "The choroid's measures still count. For the retina, use a region clear of the hole.",
    "the retina has a hole, where its thickness is not measured",
    measures=("retina_thickness_um",),
)


class RetinaQuantifier(Quantifier):
    name = "retina"
    version = "2"
    summary = "Retinal thickness, from the ILM to Bruch's membrane."
    needs = ("boundaries",)
    needs_csi = False
    columns = (
        Column(
            "retina_thickness_um",
            "um",
            "Mean distance from the ILM to Bruch's membrane, along the A-scans",
            "Retina (µm)",
            1,
        ),
        Column("retina_status", "", "Its own status, which a hidden or doubtful CSI leaves `ok`"),
    )
    headline = ("retina_thickness_um",)
    issue_types = (RETINAL_HOLE,)

    def methods_text(self) -> str:
        return (
            "Retinal thickness ran along the A-scans from the internal limiting membrane to "
            "Bruch's membrane, wherever both had been located, except across a retinal hole."
        )

    def profile(self, bscan: BScan) -> Profiles:
        ilm, bm, geometry = bscan.curve("ilm"), bscan.curve("bm"), bscan.geometry
        is_hole = np.zeros(len(bm), bool)
        if geometry.axial_um:
            pixel_um = geometry.axial_um, geometry.lateral_um or _TYPICAL_LATERAL_UM
            is_hole = find_retinal_holes(bscan.image, ilm, bm, pixel_um)
        return {"retina": np.where(is_hole, np.nan, bm - ilm), "bm": bm, "hole": is_hole}

    def summarise(self, profiles: Profiles, region: Region, geometry: Geometry) -> Row:
        retina_coverage, bm_coverage = (
            region.share(np.isfinite(profiles[name])) for name in ("retina", "bm")
        )
        mean_px = region.mean(profiles["retina"])
        row: Row = {"reason": RETINAL_HOLE.create()} if region.share(profiles["hole"] > 0) else {}
        if (
            mean_px is None
            or geometry.axial_um is None
            or retina_coverage < _MIN_ILM_COVERAGE * bm_coverage
        ):
            return row
        return row | {"retina_thickness_um": mean_px * geometry.axial_um}

    def maps(self, profiles: Profiles, geometry: Geometry) -> Mapping[str, Array]:
        if geometry.axial_um is None or np.isnan(profiles["retina"]).all():
            return {}
        return {"retina_thickness_um": profiles["retina"] * geometry.axial_um}
