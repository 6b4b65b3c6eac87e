"""The definition of each kind of region, for the methods section."""

import re
from collections.abc import Iterable, Iterator

from choroidkit.quality.region_issues import MAX_INVISIBLE_CSI_FRACTION
from choroidkit.regions.grids import POLE_CELL_MM
from choroidkit.regions.region import MIN_COVERAGE

# By region name pattern: the text for a line scan, and for an area scan. `{}` is replaced by the
# sizes in the regions' names.
_DEFINITIONS = {
    "subfoveal": ("the A-scan through the fovea",) * 2,
    r"([0-9.]+)mm": (
        "spans of {} mm centred on the fovea",
        "discs of {} mm diameter centred on the fovea",
    ),
    "central": ("the central 1 mm", "the central disc of 1 mm diameter"),
    "(?:inner|outer)-[a-z]+": (
        "inner (0.5 to 1.5 mm from the fovea) and outer (1.5 to 3 mm) spans on each side",
        "the inner (1 to 3 mm diameter) and outer (3 to 6 mm) rings of the ETDRS grid, whole and, "
        "where the scan's direction was known, in quadrants and halves",
    ),
    r"[a-z]+-([0-9.]+)mm": ("points {} mm to each side of the fovea",) * 2,
    "pole-.*": (f"an 8 x 8 posterior pole grid of {POLE_CELL_MM} mm squares",) * 2,
    r"grid[0-9]+-([0-9.]+)mm-.*": ("a grid of {} mm squares centred on the fovea",) * 2,
    "peripapillary-.*": ("four quadrants and four 45-degree sectors",) * 2,
}
_OPENINGS = {"line": "On lines", "circle": "On circles"}
_AREA_OPENING = "On sets of B-scans, with each place weighted by its area"


def describe_regions(regions: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Yield the sentences that define `regions`, which are (scan pattern, region name) pairs."""
    sizes_by_opening: dict[str, dict[str, dict[str, None]]] = {}
    for pattern, name in regions:
        for expression, texts in _DEFINITIONS.items():
            if match := re.fullmatch(expression, name):
                opening, text = _OPENINGS.get(pattern, _AREA_OPENING), texts[pattern != "line"]
                sizes = sizes_by_opening.setdefault(opening, {}).setdefault(text, {})
                sizes.update(dict.fromkeys(match.groups()))
                break
    for opening, sizes_by_text in sizes_by_opening.items():
        parts = (
            text.format(", ".join(sorted(sizes, key=float)))
            for text, sizes in sizes_by_text.items()
        )
        yield f"{opening}, the regions were: {'; '.join(parts)}."
    if sizes_by_opening:
        yield (
            f"Such a region was reported only when at least {MIN_COVERAGE:.0%} of it was measured."
        )
    yield (
        "The whole scan's figures were taken over all measured A-scans, unless the interface was "
        f"lost in over {MAX_INVISIBLE_CSI_FRACTION:.0%} of those with choroid."
    )
