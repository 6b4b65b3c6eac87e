"""A segmenter that labels pixels darker than the local mean of the choroid as lumen."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from choroidkit import Array, BScan, Estimate, Options, Runtime, Scan, Segmenter


class DarkerOptions(Options):
    smoothing_px: float = Field(1.5, ge=0, description="Blur that keeps speckle from counting.")


class DarkerSegmenter(Segmenter):
    name = "darker"
    summary = "Pixels that are darker than the mean of the choroid around them."
    options_model = DarkerOptions

    def segment(
        self, scan: Scan, estimate: Estimate, frames: Sequence[int], runtime: Runtime
    ) -> list[Array]:
        return runtime.map(lambda frame: self._segment_lumen(BScan(scan, estimate, frame)), frames)

    def _segment_lumen(self, bscan: BScan) -> Array:
        from scipy import ndimage

        weights = bscan.choroid.astype(float)

        def compute_local_mean(sigma_px: float) -> Array:
            weighted_sum = ndimage.gaussian_filter(bscan.image * weights, sigma_px)
            return np.asarray(weighted_sum / ndimage.gaussian_filter(weights, sigma_px).clip(1e-9))

        return bscan.choroid & (
            compute_local_mean(self.options.smoothing_px) < compute_local_mean(15) - 1
        )
