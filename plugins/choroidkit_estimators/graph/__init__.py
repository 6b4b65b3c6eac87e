"""The classical estimator: gradient costs and shortest paths, with no weights or torch."""

import numpy as np

from choroidkit import Array, Estimate, Estimator, Runtime, Scan
from choroidkit_estimators.fovea import discard_false_fovea, locate_fovea
from choroidkit_estimators.graph.search import (
    AXIAL_UM,
    LATERAL_UM,
    compute_pit_depth_um,
    find_boundaries,
    to_working_grid,
)
from choroidkit_estimators.input_checks import diagnose_rejection
from choroidkit_estimators.pixel_size import estimate_pixel_size_um
from choroidkit_estimators.resampling import resample_columns

_BATCH_SIZE = 8
_MIN_PIT_DEPTH_UM = 45.0


class GraphEstimator(Estimator):
    name = "graph"
    version = "2"
    summary = "Gradient costs and shortest paths, with no learning."
    gives = ("boundaries", "fovea")

    def methods_text(self) -> str:
        return (
            "Bruch's membrane and the choroid-sclera interface were located as shortest paths "
            "through costs made from vertical intensity gradients."
        )

    def estimate(self, scan: Scan, runtime: Runtime) -> Estimate:
        _, row_count, column_count = scan.frames.shape
        axial_um, lateral_um = estimate_pixel_size_um(scan)
        grid_shape = (
            max(16, round(row_count * axial_um / AXIAL_UM)),
            max(8, round(column_count * lateral_um / LATERAL_UM)),
        )
        boundaries = _search_scan(scan, grid_shape, runtime)
        if np.isnan(boundaries[1]).all():
            raise diagnose_rejection(
                scan, lambda flipped: np.isfinite(_search_scan(flipped, grid_shape, Runtime())[1])
            )
        ilm, bm, csi = resample_columns(boundaries * (row_count / grid_shape[0]), column_count)
        csi = np.maximum(csi, bm)
        estimate = Estimate(
            csi - bm,
            ilm,
            bm,
            csi,
            thickness_at_least=np.where(np.isfinite(bm) & np.isnan(csi), 0.0, np.nan),
            fovea=locate_fovea(
                compute_pit_depth_um(boundaries[0], boundaries[1]),
                _MIN_PIT_DEPTH_UM,
                scan,
                lateral_um,
            ),
        )
        return discard_false_fovea(estimate, scan, lateral_um)


def _search_scan(scan: Scan, grid_shape: tuple[int, int], runtime: Runtime) -> Array:
    """Return the rows (ILM/BM/CSI, frame, column) on a working grid of `grid_shape`."""
    frame_count = len(scan.frames)

    def search_batch(start: int) -> Array:
        frames = (
            scan.frames[index] for index in range(start, min(frame_count, start + _BATCH_SIZE))
        )
        return find_boundaries(np.stack([to_working_grid(frame, grid_shape) for frame in frames]))

    return np.concatenate(runtime.map(search_batch, range(0, frame_count, _BATCH_SIZE)), axis=1)
