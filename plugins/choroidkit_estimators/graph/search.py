"""Sequential shortest-path searches: the RPE, then the ILM and BM, then the CSI.

Each search is constrained by the previous one. Images are (frame, column, row) on a grid of
AXIAL_UM by LATERAL_UM, so every distance is physical.
"""

import numpy as np

from choroidkit import Array, Pixels
from choroidkit_estimators.resampling import compute_running_mean
from choroidkit_estimators.shortest_path import find_shortest_paths
from choroidkit_estimators.white_padding import remove_white_padding

AXIAL_UM = 4.0
LATERAL_UM = 40.0
_MAX_CHOROID_UM = 800.0
_MAX_RETINA_UM = 800.0
# Minimum normalised intensity step from the outer nuclear layer to the outer retina.
_MIN_RPE_CONTRAST = 0.22


def to_working_grid(image: Pixels, shape: tuple[int, int]) -> Array:
    """Resize `image` to `shape` (rows, columns) and transpose it to (column, row).

    Intensities are normalised: the background is near 0 and the brightest layer near 1.
    """
    from PIL import Image

    source = Image.fromarray(remove_white_padding(image)).convert("F")
    values = np.asarray(source.resize(shape[::-1], Image.Resampling.BILINEAR)).T
    smoothed = compute_running_mean(values[::4], 2)
    black_level, white_level = np.quantile(smoothed, 0.15), np.median(smoothed.max(1))
    scaled: Array = (values - black_level) / max(white_level - black_level, 8.0)
    return scaled.astype(np.float32)


def find_boundaries(images: Array) -> Array:
    """Return the rows (ILM/BM/CSI, frame, column), with NaN where a boundary is undetected."""
    rpe, contrast = _find_rpe(images)
    retina = _flatten_images(images, rpe, -_to_rows(_MAX_RETINA_UM), _to_rows(80))
    ilm = rpe + _find_ilm(retina) - _to_rows(_MAX_RETINA_UM)
    bm = rpe + _find_bm(retina[..., -_to_rows(80) :])
    bm = (bm + compute_running_mean(bm, 1)) / 2
    bm_rows = np.rint(bm).astype(int)
    csi = (
        compute_running_mean(
            bm_rows
            + _find_csi(_flatten_images(images, bm_rows, 0, _to_rows(_MAX_CHOROID_UM)))
            - bm,
            3,
        )
        + bm
    )

    is_detected = (
        (compute_running_mean(contrast, 5) > _MIN_RPE_CONTRAST)
        & (bm - ilm > _to_rows(100))
        & (bm > _to_rows(80))
    )
    is_detected &= compute_running_mean(is_detected, 10) > 0.55
    is_detected &= _is_bscan(images, ilm, bm, is_detected)[:, None]
    has_csi = is_detected & (csi < images.shape[2] - _to_rows(25))
    return np.where([is_detected, is_detected, has_csi], [ilm, bm, csi], np.nan).astype(np.float32)


def compute_pit_depth_um(ilm: Array, bm: Array) -> Array:
    """Return the retina's thinning in each column, relative to 750 um to either side."""
    thickness = (bm - ilm) * AXIAL_UM
    radius = round(750 / LATERAL_UM)
    padded = np.pad(thickness, ((0, 0), (radius, radius)), constant_values=np.nan)
    shoulders = np.minimum(padded[:, : -2 * radius], padded[:, 2 * radius :])
    return compute_running_mean(np.nan_to_num(shoulders - thickness), 2)


def _to_rows(depth_um: float) -> int:
    return round(depth_um / AXIAL_UM)


def _average_band(images: Array, start_um: float, end_um: float) -> Array:
    """Return, for each row, the mean of the rows from `start_um` to `end_um` below it."""
    start, end, row_count = _to_rows(start_um), _to_rows(end_um), images.shape[2]
    margin = max(abs(start), abs(end))
    sums = np.pad(images, ((0, 0), (0, 0), (margin + 1, margin)), mode="edge").cumsum(2)
    band: Array = (
        sums[..., margin + end :][..., :row_count] - sums[..., margin + start :][..., :row_count]
    )
    return band / (end - start)


def _smooth_laterally(images: Array, radius: int) -> Array:
    return compute_running_mean(images.swapaxes(1, 2), radius).swapaxes(1, 2)


def _flatten_images(images: Array, reference_rows: Array, start: int, end: int) -> Array:
    """Extract rows `start` to `end`, counted from `reference_rows` (frame, column)."""
    rows = (reference_rows[..., None] + np.arange(start, end)).clip(0, images.shape[2] - 1)
    return np.take_along_axis(images, rows, 2)


def _find_best_path(rewards: Array, max_step: int, step_penalty: float) -> Array:
    costs = np.ascontiguousarray(-rewards.transpose(1, 2, 0), np.float32)
    path: Array = find_shortest_paths(costs, max_step, step_penalty)
    return path


def _find_rpe(images: Array) -> tuple[Array, Array]:
    """Return the RPE's rows and its contrast with the outer nuclear layer, each (frame, column).

    The path follows a bright band under the dark nuclear layer, with retina above that.
    """
    contrast = _average_band(images, -36, 12) - _average_band(images, -112, -64)
    retina_above = np.minimum(_average_band(images, -200, -80), 0.2)
    reward = (
        _average_band(images, -16, 16)
        - 0.3 * _average_band(images, 30, 70)
        + contrast / 2
        + 3 * retina_above
    )
    path = _find_best_path(reward, 12, 0.0007)
    return path, np.take_along_axis(contrast, path[..., None], 2)[..., 0]


def _find_ilm(retina: Array) -> Array:
    """Find the rise in intensity that has only dark vitreous above it."""
    clipped = np.minimum(retina, 0.45)
    reward = (
        _average_band(clipped, 0, 16)
        - _average_band(clipped, -16, 0)
        - _average_band(clipped, -120, 0)
    )
    return _find_best_path(reward[..., : -_to_rows(80 + 70)], 6, 0.004)


def _find_bm(below_rpe: Array) -> Array:
    """Find the steepest fall in intensity just below the RPE."""
    smoothed = _smooth_laterally(below_rpe, 2)
    reward = _average_band(smoothed, -8, 0) - _average_band(smoothed, 0, 8)
    return compute_running_mean(_find_best_path(reward[..., : _to_rows(56)], 3, 0.01), 2)


def _find_csi(choroid: Array) -> Array:
    """Find the rise in intensity from lumens to sclera, near the end of the vessel texture."""
    smoothed = _smooth_laterally(choroid, 4)
    gradient = _average_band(smoothed, 0, 40) - _average_band(smoothed, -40, 0)
    texture = (
        _smooth_laterally(np.abs(_average_band(choroid - _smooth_laterally(choroid, 8), -4, 4)), 8)
        + 1e-4
    )
    texture_profile = texture.mean(1, keepdims=True)
    vessel_texture = np.quantile(texture_profile[..., : _to_rows(300)], 0.9, axis=2, keepdims=True)
    background_texture = np.maximum(
        np.quantile(texture_profile, 0.2, axis=2, keepdims=True), 0.03 * vessel_texture
    )
    log_texture_range = np.log(vessel_texture / background_texture).clip(0.2)
    vascularity = (np.log(texture / background_texture) / log_texture_range).clip(0, 1)
    # The signal attenuates with depth, so normalise the gradient by the texture just above it.
    texture_above = np.maximum(_average_band(texture, -200, 0), background_texture)
    edge = (gradient / (texture_above + 0.15 * vessel_texture)).clip(-1, 3)
    reward = edge + 0.015 * (vascularity - 0.75).cumsum(2)
    reward[..., : _to_rows(32)] = -10
    # The stroma ends a little below the last lumen.
    return _find_best_path(reward, 4, 0.4) + 12 / AXIAL_UM


def _is_bscan(images: Array, ilm: Array, bm: Array, is_detected: Array) -> Array:
    """Test each frame for a vitreous much darker than the retina, and layers parallel to BM."""
    ilm_rows = np.rint(ilm).astype(int)
    vitreous = _flatten_images(images, ilm_rows, -_to_rows(100), -_to_rows(20)).mean(2)
    inner_retina = _flatten_images(images, ilm_rows, _to_rows(8), _to_rows(90)).mean(2)
    layers = _flatten_images(images, np.rint(bm).astype(int), -_to_rows(200), _to_rows(20))
    weight = is_detected / np.maximum(is_detected.sum(1, keepdims=True), 1)
    mean_profile = (layers * weight[..., None]).sum(1)
    variance = (layers.var(2) * weight).sum(1)
    is_layered = mean_profile.var(1) > 0.35 * variance
    # Smooth blobs can resemble layers, but have no edge as sharp as the RPE's.
    is_layered &= np.abs(np.diff(mean_profile, 2)).max(1) > 0.02
    is_bscan: Array = (
        is_layered
        & (is_detected.mean(1) > 0.25)
        & (((inner_retina - vitreous) * weight).sum(1) > 0.15)
    )
    is_bscan &= (vitreous * weight).sum(1) < 0.2
    return is_bscan
