"""Resample a scan's values to a fixed fovea-centred grid, left eyes mirrored, for group plots."""

from functools import cache

import numpy as np

from choroidkit.data.arrays import Array
from choroidkit.data.geometry import Eye, compute_unit_vector
from choroidkit.regions.coordinates import FoveaCoordinates

HALF_EXTENT_MM = 6.0
# The stored shape of a line whose direction is unknown. It keeps its column order.
UNORIENTED_SHAPE = "unsided"


def get_enface_shape(coordinates: FoveaCoordinates, eye: Eye | None) -> str | None:
    """Return None for an area or a circle whose orientation is unknown."""
    if coordinates.layout.paths.oriented and (eye or coordinates.shape == "vertical"):
        return coordinates.shape
    return UNORIENTED_SHAPE if coordinates.layout.pattern == "line" else None


def sample_enface_map(coordinates: FoveaCoordinates, eye: Eye | None, values: Array) -> Array:
    shape = get_enface_shape(coordinates, eye)
    assert shape is not None
    if shape == UNORIENTED_SHAPE:
        points = get_enface_positions(shape)[:, :1] * compute_unit_vector(
            coordinates.layout.paths.angles_deg[0]
        )
        return coordinates.sample(values, points)
    return coordinates.sample(values, get_enface_positions(shape) * (-1 if eye == "left" else 1, 1))


@cache
def get_enface_positions(shape: str) -> Array:
    """Return the grid's (x, y) positions in mm, for a right eye.

    An area's first row is superior. A circle starts temporally and passes superiorly first.
    """
    if shape == "area":
        offsets_mm = np.linspace(-HALF_EXTENT_MM, HALF_EXTENT_MM, 81)
        return np.stack(np.meshgrid(offsets_mm, -offsets_mm), axis=-1)
    if shape == "circle":
        return compute_unit_vector(np.linspace(180, -180, 181))
    return np.outer(
        np.linspace(-HALF_EXTENT_MM, HALF_EXTENT_MM, 241),
        compute_unit_vector(90 * (shape == "vertical")),
    )
