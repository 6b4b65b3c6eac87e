"""The three Niblack protocols, as segmenters."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from choroidkit import (
    Array,
    BScan,
    Estimate,
    Options,
    Runtime,
    Scan,
    Segmenter,
    issue_types,
)
from choroidkit_quantifiers.lumen import (
    FIXED_GRID_PIXEL_UM,
    FIXED_GRID_RADIUS_PX,
    FixedGrid,
    Niblack,
)

IMAGEJ_RADIUS_PX = 15
NIBLACK_CITATION = "Niblack W. An Introduction to Digital Image Processing. Prentice Hall; 1986."
SONODA_CITATION = (
    "Sonoda S, Sakamoto T, Yamashita T, et al. Choroidal structure in normal eyes and after "
    "photodynamic therapy determined by binarization of optical coherence tomographic images. "
    "Invest Ophthalmol Vis Sci. 2014;55(6):3893-3899. doi:10.1167/iovs.14-14447"
)


class ImageJProtocol(Segmenter):
    """Has no options of its own: `CVIQuantifier` passes the threshold's parameters as `niblack`."""

    name = "imagej"
    summary = "Niblack's threshold, pixel for pixel as in Fiji. The default for CVI."
    costly = False
    citations = (NIBLACK_CITATION,)
    preprocessing_text: ClassVar[str] = "at its own resolution"
    radius: ClassVar[int] = IMAGEJ_RADIUS_PX

    def __init__(self, options: Options | None = None, niblack: Niblack | None = None) -> None:
        super().__init__(options)
        self.niblack = niblack or Niblack(self.radius, 0.2, 0.0)

    def segment(
        self, scan: Scan, estimate: Estimate, frames: Sequence[int], runtime: Runtime
    ) -> list[Array]:
        return runtime.map(lambda frame: self.segment_bscan(BScan(scan, estimate, frame)), frames)

    def segment_bscan(self, bscan: BScan) -> Array:
        return self.niblack.segment_lumen(bscan.image, bscan.curve("bm"), bscan.curve("csi"))


class SonodaProtocol(ImageJProtocol):
    name = "sonoda"
    version = "2"
    summary = "Niblack's threshold, with the black level raised to that of three deep lumens."
    preprocessing_text = "after its black level was raised to the mean of three large, deep lumens"

    def segment_bscan(self, bscan: BScan) -> Array:
        return self.niblack.segment_lumen_sonoda(bscan.image, bscan.curve("bm"), bscan.curve("csi"))


class FixedGridProtocol(ImageJProtocol):
    name = "fixed-grid"
    summary = "Niblack's threshold on pixels of one physical size, for pooling devices."
    preprocessing_text = "after resampling to pixels of {:g} x {:g} um".format(*FIXED_GRID_PIXEL_UM)
    radius = FIXED_GRID_RADIUS_PX

    def segment_bscan(self, bscan: BScan) -> Array:
        if not bscan.choroid.any():
            return bscan.choroid
        grid = resample_to_fixed_grid(bscan, self.niblack)
        lumen = self.niblack.segment_lumen(grid.image, grid.bm, grid.csi)
        return lumen[np.ix_(grid.row_indices, grid.column_indices)] & bscan.choroid


PROTOCOLS = {
    protocol.name: protocol for protocol in (ImageJProtocol, SonodaProtocol, FixedGridProtocol)
}


def resample_to_fixed_grid(bscan: BScan, niblack: Niblack) -> FixedGrid:
    axial_um, lateral_um = bscan.geometry.axial_um, bscan.geometry.lateral_um
    if not (axial_um and lateral_um):
        raise issue_types.PIXEL_SIZE_UNKNOWN.create_error(
            "the fixed-grid protocol needs both --axial-um and --lateral-um"
        )
    bm, csi = bscan.curve("bm"), bscan.curve("csi")
    return FixedGrid.from_image(bscan.image, bm, csi, axial_um, lateral_um, niblack.radius)
