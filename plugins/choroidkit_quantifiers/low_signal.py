"""Issue types for a signal too weak to resolve vessels. Neither affects the thickness."""

from functools import partial

from choroidkit import IssueType

_define_low_signal = partial(
    IssueType,
    name="CVI or vessels are withheld, as the signal is too weak",
    advice="The thickness still counts. For vessels, scan again with more averaging.",
)
CVI_LOW_SIGNAL = _define_low_signal(
    "cvi_low_signal",
    template="CVI is withheld: the choroid's signal is at or too near the noise floor",
    measures=("la_mm2", "sa_mm2", "cvi", "stromal_index", "luminal_volume_mm3", "cvi_fixed_grid"),
)
VESSELS_LOW_SIGNAL = _define_low_signal(
    "vessels_low_signal",
    template="vessels are withheld: the signal shows them in only {fraction:.0%} of the region",
    measures=(
        "vessel_fraction", "vessel_area_mm2", "stroma_area_mm2", "vessel_volume_mm3",
        "stroma_volume_mm3", "inner_third_vessel_fraction", "middle_third_vessel_fraction",
        "outer_third_vessel_fraction", "large_vessel_diameter_um", "haller_thickness_um",
        "sattler_thickness_um",
    ),
)  # fmt: skip
