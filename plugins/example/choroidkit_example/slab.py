"""An estimator of a fixed-depth slab under the RPE, for CVI over the same depth in every eye."""

import numpy as np
from pydantic import Field

from choroidkit import DeclinedError, Estimate, Estimator, Options, Runtime, Scan


class SlabOptions(Options):
    depth_um: float = Field(100.0, gt=0, description="Depth of the slab.")


class SlabEstimator(Estimator):
    name = "slab"
    summary = "A slab of fixed depth under the RPE. Its thickness is that depth, not the choroid's."
    options_model = SlabOptions
    gives = ("boundaries",)

    def estimate(self, scan: Scan, runtime: Runtime) -> Estimate:
        from scipy import ndimage  # imported lazily, to keep `choroidkit --help` fast

        axial_um = scan.geometry.axial_um
        if axial_um is None:
            raise DeclinedError("a slab needs the pixel height; give --axial-um")

        def locate_bm(frame_index: int) -> np.ndarray:
            smoothed = ndimage.gaussian_filter(
                scan.frames[frame_index].astype(float), (6 / axial_um, 3)
            )
            peak_rows = ndimage.median_filter(smoothed.argmax(axis=0), 31)
            has_rpe = smoothed.max(axis=0) - np.median(smoothed, axis=0) > 40
            return np.where(has_rpe, peak_rows + 0.5 + 14 / axial_um, np.nan)

        bm = np.array(runtime.map(locate_bm, range(len(scan.frames))))
        if np.isnan(bm).all():
            raise DeclinedError("no bright band was found")
        csi = bm + self.options.depth_um / axial_um
        csi[csi > scan.frames.shape[1]] = np.nan
        return Estimate(csi - bm, bm=bm, csi=csi)
