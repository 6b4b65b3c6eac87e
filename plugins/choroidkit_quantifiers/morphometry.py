"""The diameter and depth of the large vessels in one B-scan."""

import numpy as np

from choroidkit import Array

GRID_SPACING_UM = 8.0
# A vessel is large if its radius is at least this fraction of the largest in its neighbourhood.
MIN_RELATIVE_RADIUS = 0.62
NEIGHBOURHOOD_RADIUS_UM = 900.0


def measure_large_vessels(
    lumen: Array, thickness_um: Array, pixel_um: tuple[float, float]
) -> Array:
    """Return the diameter and top depth of the nearest large vessel, in um, as (2, column).

    `lumen` is a (depth, column) mask whose row 0 is BM, and `pixel_um` is (axial, lateral). A
    diameter is that of the largest inscribed circle, since an oblique section of a tube is longer
    but no wider. Columns with no large vessel within `NEIGHBOURHOOD_RADIUS_UM` are NaN.
    """
    from scipy import ndimage
    from skimage.feature import peak_local_max

    row_count, column_count = lumen.shape
    row_indices = (
        np.arange(GRID_SPACING_UM / 2, row_count * pixel_um[0], GRID_SPACING_UM) / pixel_um[0]
    ).astype(int)
    column_indices = (
        np.arange(GRID_SPACING_UM / 2, column_count * pixel_um[1], GRID_SPACING_UM) / pixel_um[1]
    ).astype(int)
    padded = np.pad(lumen[row_indices][:, column_indices], 1)
    radii_um = ndimage.distance_transform_edt(padded)[1:-1, 1:-1] * GRID_SPACING_UM
    depths_um = (np.arange(len(row_indices))[:, None] + 0.5) * GRID_SPACING_UM
    radii_um *= depths_um > thickness_um[column_indices] / 3
    max_radii_um, max_radius_rows = (
        radii_um.max(0, initial=0),
        radii_um.argmax(0) if radii_um.size else column_indices,
    )
    peak_columns = np.sort(
        peak_local_max(max_radii_um, 3, threshold_abs=GRID_SPACING_UM, exclude_border=False)[:, 0]
    )
    if not peak_columns.size:
        return np.full((2, column_count), np.nan)

    # The true centre lies between grid points, where the inscribed radius is slightly larger.
    peak_radii_um, x_um = (
        max_radii_um[peak_columns] + GRID_SPACING_UM / 4,
        (peak_columns + 0.5) * GRID_SPACING_UM,
    )
    is_neighbour = np.abs(x_um[:, None] - x_um) < NEIGHBOURHOOD_RADIUS_UM
    is_large = peak_radii_um >= MIN_RELATIVE_RADIUS * (is_neighbour * peak_radii_um).max(1)
    measurements = np.stack(
        [2 * peak_radii_um, depths_um[max_radius_rows[peak_columns], 0] - peak_radii_um]
    )[:, is_large]
    distances_um = np.abs((np.arange(column_count)[:, None] + 0.5) * pixel_um[1] - x_um[is_large])
    return np.where(
        distances_um.min(1) < NEIGHBOURHOOD_RADIUS_UM,
        measurements[:, distances_um.argmin(1)],
        np.nan,
    )
