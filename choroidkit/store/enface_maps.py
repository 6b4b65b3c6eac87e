"""Encode en-face maps as compact text, so that a cohort's plots need only its records."""

import base64
import zlib

import numpy as np

from choroidkit.analysis.scan_analysis import Analysis
from choroidkit.data.arrays import Array
from choroidkit.plugin.registry import get_registry
from choroidkit.regions.coordinates import FoveaCoordinates
from choroidkit.regions.enface_map import get_enface_positions, get_enface_shape, sample_enface_map
from choroidkit.store.schema import StoredEnfaceMaps


def encode_enface_maps(analysis: Analysis) -> StoredEnfaceMaps | None:
    coordinates = FoveaCoordinates.from_scan(analysis.scan, analysis.estimate.fovea)
    eye = analysis.scan.geometry.eye
    if coordinates is None or not (shape := get_enface_shape(coordinates, eye)):
        return None
    encoded = {
        name: base64.b64encode(
            zlib.compress(sample_enface_map(coordinates, eye, values).astype("<f2").tobytes(), 1)
        )
        for name, values in analysis.maps().items()
        if name in get_registry().columns
    }
    return StoredEnfaceMaps(
        shape=shape, values={name: text.decode() for name, text in encoded.items()}
    )


def decode_enface_maps(stored: StoredEnfaceMaps) -> dict[str, Array]:
    array_shape = get_enface_positions(stored.shape).shape[:-1]
    return {
        name: np.frombuffer(zlib.decompress(base64.b64decode(text)), "<f2").reshape(array_shape)
        for name, text in stored.values.items()
    }
