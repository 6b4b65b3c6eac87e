"""In a dense raster, run the network once on the mean of each group of registered frames."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from choroidkit import Array, Frames, Pixels, Scan, block_means
from choroidkit_estimators.networks.resunet.decoding import POSITION_FIELDS
from choroidkit_estimators.networks.resunet.prediction import Prediction
from choroidkit_estimators.white_padding import remove_white_padding

# Maximum spacing of groups, a little less than the network's bin width. Wider groups leave too few
# predictions of a low-SNR CSI, and the regional means become unstable.
_MAX_GROUP_SPAN_UM = 72.0
_MAX_GROUP_SIZE = 4
_STRIP_COUNT = 12
# To join its group, each strip of a frame needs this correlation with the middle frame's, at most
# this log ratio of contrast, and at most this residual from a linear shift.
_MIN_CORRELATION, _MAX_LOG_CONTRAST_RATIO, _MAX_RESIDUAL_UM = 0.85, 0.25, 6.0


def predict_in_groups(
    scan: Scan, axial_um: float, predict: Callable[[Scan], Prediction]
) -> Prediction:
    """Return the prediction for every frame of `scan`, calling `predict` on the group means.

    A frame that does not register to its group, as in a blink, is predicted separately.
    """
    paths, frame_count = scan.geometry.paths, len(scan.frames)
    group_size = min(_MAX_GROUP_SIZE, int(_MAX_GROUP_SPAN_UM / (scan.geometry.slice_um or np.inf)))
    if group_size < 2 or paths is None:
        return predict(scan)
    order = np.argsort(paths.compute_offsets_mm())
    groups = [
        order[start : start + group_size].tolist() for start in range(0, frame_count, group_size)
    ]
    # Each frame's (offset, tilt) in rows relative to its group: the downward shift at the centre,
    # and its change from the left edge to the right.
    shifts = np.full((frame_count, 2), np.nan)

    def average_group(index: int) -> Pixels:
        group, offsets_um = groups[index], paths.compute_offsets_mm()[groups[index]] * 1000
        images = [remove_white_padding(scan.frames[frame]) for frame in group]
        profiles, middle = list(map(_compute_profiles, images)), len(group) // 2
        for frame, frame_profiles, offset_um in zip(group, profiles, offsets_um, strict=True):
            if frame == group[middle]:
                shifts[frame] = 0
            elif abs(offset_um - offsets_um[middle]) <= _MAX_GROUP_SPAN_UM:
                shifts[frame] = _estimate_shift(frame_profiles, profiles[middle], axial_um)
        return _average_registered(images, shifts[group])

    frames = Frames((len(groups), *scan.frames.shape[1:]), average_group)
    group_prediction = predict(replace(scan.select([group[0] for group in groups]), frames=frames))
    prediction = {
        name: values[np.argsort(order) // group_size] for name, values in group_prediction.items()
    }
    for name in POSITION_FIELDS:
        bin_centres = _compute_bin_centres(prediction[name].shape[1])
        prediction[name] += shifts[:, :1] + shifts[:, 1:] * bin_centres
    if outlier_frames := np.flatnonzero(np.isnan(shifts[:, 0])).tolist():
        for name, values in predict(scan.select(outlier_frames)).items():
            prediction[name][outlier_frames] = values
    return prediction


def _compute_bin_centres(bin_count: int) -> Array:
    """Return the centres of `bin_count` equal bins that span -0.5 to 0.5."""
    return (np.arange(bin_count) + 0.5) / bin_count - 0.5


def _compute_profiles(image: Pixels) -> Array:
    """Return the zero-mean depth profiles (row, strip)."""
    means = block_means(image, 1, image.shape[1] // _STRIP_COUNT)[:, :_STRIP_COUNT]
    return means - means.mean(0)


def _estimate_shift(profiles: Array, reference: Array, axial_um: float) -> tuple[float, float]:
    """Return the (offset, tilt) in rows of `profiles` from `reference`, or NaNs if they differ."""
    fft_length, strips = 2 * len(profiles), np.arange(_STRIP_COUNT)
    spectra = np.fft.rfft([profiles, reference], fft_length, axis=1)
    correlations = np.fft.fftshift(
        np.fft.irfft(spectra[0] * spectra[1].conj(), fft_length, axis=0), 0
    )
    peaks = correlations[1:-1].argmax(0) + 1
    before, peak, after = (correlations[peaks + step, strips] for step in (-1, 0, 1))
    strip_shifts = (
        peaks - len(profiles) + (after - before) / (2 * (2 * peak - before - after)).clip(1e-6)
    )
    tilt, offset = np.polyfit(_compute_bin_centres(_STRIP_COUNT), strip_shifts, 1)
    norms = np.linalg.norm([profiles, reference], axis=1).clip(1e-6)
    residuals = strip_shifts - offset - tilt * _compute_bin_centres(_STRIP_COUNT)
    is_registered = (
        (peak / norms.prod(0)).min() > _MIN_CORRELATION
        and np.abs(np.log(norms[0] / norms[1])).max() < _MAX_LOG_CONTRAST_RATIO
        and np.abs(residuals).max() * axial_um < _MAX_RESIDUAL_UM
    )
    return (offset, tilt) if is_registered else (np.nan, np.nan)


def _average_registered(images: list[Pixels], shifts: Array) -> Pixels:
    """Average `images` after undoing their `shifts`. Skip an image whose shift is NaN."""
    height, width = images[0].shape
    total, is_registered = np.zeros((height, width), np.uint16), np.isfinite(shifts[:, 0])
    for index in np.flatnonzero(is_registered):
        offset, tilt = shifts[index]
        column_shifts = np.rint(offset + tilt * _compute_bin_centres(width)).astype(int)
        edges = np.flatnonzero(np.diff(column_shifts, prepend=np.inf, append=np.inf))
        for left, right in pairwise(edges):
            rows = (np.arange(height) + column_shifts[left]).clip(0, height - 1)
            total[:, left:right] += images[index][rows, left:right]
    image_count = np.uint16(is_registered.sum())
    return ((total + image_count // 2) // image_count).astype(np.uint8)
