"""Detect holes in the retina, which a method's ILM crosses as if they were tissue."""

import numpy as np

from choroidkit import Array, Pixels

# The sampling step in depth, and the lateral radius of the window that averages out speckle.
_STEP_UM, _RADIUS_UM = 8.0, 15.0
# The heights above the ILM at which the vitreous, and a roof over any fluid, are sampled.
_VITREOUS_HEIGHTS_UM = np.arange(36.0, 100.0, _STEP_UM)[:, None]
_ROOF_HEIGHTS_UM = np.arange(-28.0, 21.0, _STEP_UM)[:, None]
# The RPE and the photoreceptors' bright bands lie within this height above BM.
_OUTER_BANDS_UM = 60.0
# The maximum intensities of fluid, and of the gap in its roof. The vitreous is 0 and the retina 1.
_MAX_FLUID_INTENSITY, _MAX_OPENING_INTENSITY = 0.33, 0.22
# The minimum total height of fluid below the ILM in an A-scan of a hole.
_MIN_FLUID_HEIGHT_UM = 80.0
# A thinner retina is bare RPE, where the ILM follows the floor of a wide hole.
_BARE_RPE_UM = 45.0
# The minimum length of retina on either side of a hole, which a B-scan's dim edge lacks.
_MIN_RIM_UM = 200.0
# The ILM is also unreliable within this distance of a hole.
_MARGIN_UM = 40.0


def find_retinal_holes(
    image: Pixels, ilm: Array, bm: Array, pixel_um: tuple[float, float]
) -> Array:
    """Find the A-scans with bare RPE, or with fluid below the ILM that is open to the vitreous.

    A cyst or a detachment under an intact roof is not open. A shadow is not fluid, because it also
    darkens the RPE.

    Args:
        image: One B-scan, with shape (rows, columns).
        ilm: The ILM's row coordinate in each column, or NaN. Shape (columns,).
        bm: The row coordinate of Bruch's membrane, likewise.
        pixel_um: The pixel's height and width, which may be approximate.

    Returns:
        A boolean mask with shape (columns,), which includes a margin around each hole.
    """
    axial_um, lateral_um = pixel_um
    retina_um = (bm - ilm) * axial_um
    has_retina = retina_um > _OUTER_BANDS_UM
    length_um = np.cumsum(has_retina) * lateral_um
    is_interior = np.minimum(length_um, length_um[-1] - length_um) > _MIN_RIM_UM
    is_fluid = _find_open_fluid(image, ilm, bm, has_retina & is_interior, pixel_um)
    is_bare = is_interior & (retina_um < _BARE_RPE_UM)
    is_hole = is_bare | (is_fluid.sum(0) * _STEP_UM >= _MIN_FLUID_HEIGHT_UM)
    return _average_neighbours(is_hole, round(_MARGIN_UM / lateral_um)) > 0


def _find_open_fluid(
    image: Pixels, ilm: Array, bm: Array, column_mask: Array, pixel_um: tuple[float, float]
) -> Array:
    """Return the mask (height, column) of the fluid in `column_mask` that is open to the vitreous.

    Its rows are `_STEP_UM` apart, and run from the top of the outer bands up to the ILM.
    """
    axial_um, lateral_um = pixel_um
    no_fluid = np.zeros((1, len(bm)), bool)
    if not column_mask.any():
        return no_fluid
    ilm, bm, columns = np.nan_to_num(ilm), np.nan_to_num(bm), np.arange(len(bm))

    def sample(rows: Array) -> Array:
        return image.take(rows.astype(int).clip(0, len(image) - 1) * len(bm) + columns)

    def sample_smoothly(rows: Array) -> Array:
        """Average over 3 rows, which drops the first and the last, and over nearby columns."""
        values = _average_neighbours(sample(rows).T, round(_RADIUS_UM / lateral_um)).T
        smoothed: Array = (values[:-2] + values[1:-1] + values[2:]) / 3
        return smoothed

    retina_rows = np.linspace(ilm, bm - _OUTER_BANDS_UM / axial_um, 10)[1:-1]
    vitreous_level, retina_level = (
        np.median(sample(rows).mean(0)[column_mask])
        for rows in (ilm - _VITREOUS_HEIGHTS_UM / axial_um, retina_rows)
    )
    contrast = retina_level - vitreous_level
    roof_levels = sample_smoothly(ilm - _ROOF_HEIGHTS_UM / axial_um).max(0) - vitreous_level
    is_opening = column_mask & (roof_levels < _MAX_OPENING_INTENSITY * contrast)
    if not is_opening.any():
        return no_fluid
    from scipy import ndimage  # Its import takes 0.25 s, and most scans never need it.

    retina_um = (bm - ilm) * axial_um
    heights_um = np.arange(-_STEP_UM, retina_um[column_mask].max() + 2 * _STEP_UM, _STEP_UM)[
        :, None
    ]
    samples, heights_um = sample_smoothly(bm - heights_um / axial_um), heights_um[1:-1]
    is_outer_band = heights_um[:, 0] <= _OUTER_BANDS_UM
    is_fluid = samples < vitreous_level + _MAX_FLUID_INTENSITY * contrast
    is_fluid &= column_mask & (samples[is_outer_band].max(0) > retina_level)
    is_fluid &= (heights_um > _OUTER_BANDS_UM / 2) & (heights_um < retina_um)
    labels, _ = ndimage.label(is_fluid)
    is_seed = is_fluid & is_opening & (heights_um > retina_um - 2 * _STEP_UM)
    is_open: Array = np.isin(labels, labels[is_seed])[~is_outer_band]
    return is_open


def _average_neighbours(values: Array, radius: int) -> Array:
    """Return the moving mean over `2 * radius + 1` elements along the first axis."""
    padded = values[np.arange(-radius, len(values) + radius).clip(0, len(values) - 1)]
    shifted = [padded[start:][: len(values)] for start in range(2 * radius + 1)]
    means: Array = np.mean(shifted, 0, dtype="f4")
    return means
