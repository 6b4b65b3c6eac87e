"""Locate the B-scan panel in a screenshot or an exported image.

A box grows from a seed in the retina until it reaches a straight edge or a line of text, so the
rest of the image needs no classification.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from choroidkit import Array, block_means, issue_types
from choroidkit_readers.image.block_features import (
    BLOCK_SIZE_PX,
    MAX_BACKGROUND_CONTRAST,
    BlockFeatures,
    compute_window_sums,
)
from choroidkit_readers.image.files import Box

# Height and width of the window that searches for a seed in the retina.
_SEED_WINDOW_BLOCKS = (5, 16)
_MIN_PANEL_SIDE_PX = 96
_MAX_PANELS = 4
# Rows by which the tops of letters, with their JPEG ringing, extend past their detected strokes.
_TEXT_MARGIN_PX = 7


class Panel(NamedTuple):
    box: Box
    # True if something covers a corner of the B-scan, so that `box` contains only part of it.
    is_partial: bool


def find_panel(image: Array) -> Panel | None:
    """Return the B-scan's panel, or None if only padding surrounds the B-scan in `image`.

    Raise ScanError if `image` is a screenshot with no B-scan, or with several.
    """
    if min(image.shape[:2]) < _MIN_PANEL_SIDE_PX:
        return None
    features = BlockFeatures(image)
    layering = compute_window_sums(features.layering, 3, 7).clip(0)
    scores = {
        box: layering[_build_block_mask(box, features)].sum() for box in _iter_panel_boxes(features)
    }
    boxes = sorted(scores, key=lambda box: -scores[box])
    if not boxes:
        if _has_text(features, True) and (features.flatness > 0.9).mean() > 0.05:
            raise issue_types.NO_BSCAN.create_error(
                "a screen capture in which no B-scan was found; give it with --crop"
            )
        return None
    if not _has_content_outside(features, boxes[0]):
        return None
    candidate_boxes = [box for box in boxes if scores[box] > 0.6 * scores[boxes[0]]]
    if len(candidate_boxes) > 1:
        crops = (
            f"{left},{top},{right - left},{bottom - top}"
            for top, bottom, left, right in sorted(candidate_boxes)
        )
        raise issue_types.NO_BSCAN.create_error(
            f"it shows several B-scans; choose one with --crop {' or '.join(crops)}"
        )
    return Panel(boxes[0], _has_retina_beyond_box(features, boxes[0]))


def _has_retina_beyond_box(features: BlockFeatures, box: Box) -> bool:
    """Return True if the retina continues past the left or right of `box`, as beside a dialog."""
    top, bottom, left, right = (edge // BLOCK_SIZE_PX for edge in box)
    for inner_column, outer_column in ((left + 2, left - 2), (right - 2, right + 2)):
        if 0 <= outer_column < features.brightness.shape[1]:
            inner_profile, outer_profile = (
                features.brightness[top + 1 : bottom, column]
                for column in (inner_column, outer_column)
            )
            has_speckle = features.speckle_mask[top + 1 : bottom]
            is_bright = inner_profile > np.quantile(inner_profile, 0.3) + 30
            is_tissue = is_bright & has_speckle[:, inner_column]
            is_similar = (np.abs(inner_profile - outer_profile) < 30) & has_speckle[:, outer_column]
            is_dark = inner_profile < np.quantile(inner_profile, 0.4)
            if (
                is_similar[is_tissue].sum() > max(3, 0.3 * is_tissue.sum())
                and is_similar[is_dark].sum() > 0.3 * is_dark.sum()
                and np.ptp(outer_profile[is_similar]) > 50
            ):
                return True
    return False


def _iter_panel_boxes(features: BlockFeatures) -> Iterator[Box]:
    """Yield candidate boxes, each grown from the highest `layering` that is not yet visited."""
    unvisited_mask = np.ones(features.layering.shape, bool)
    for _ in range(_MAX_PANELS):
        sums = compute_window_sums(features.layering * unvisited_mask, *_SEED_WINDOW_BLOCKS)
        scores = sums / np.prod(_SEED_WINDOW_BLOCKS)
        if scores.max() < 2:
            return
        row, column = (
            BLOCK_SIZE_PX * int(index) for index in np.unravel_index(scores.argmax(), scores.shape)
        )
        box = _expand_box(features, row, column)
        box_mask = _build_block_mask(box, features)
        is_large = min(box[1] - box[0], box[3] - box[2]) >= _MIN_PANEL_SIDE_PX
        if is_large and unvisited_mask[box_mask].mean() > 0.5 and _has_tissue_band(features, box):
            yield box
        unvisited_mask &= ~box_mask
        unvisited_mask &= ~_build_block_mask(
            (max(0, row - 24), row + 24, max(0, column - 64), column + 64), features
        )


def _has_tissue_band(features: BlockFeatures, box: Box) -> bool:
    """Return True if most columns in `box` are background with a band of tissue.

    This distinguishes a B-scan from a fundus image.
    """
    top, bottom, left, right = (edge // BLOCK_SIZE_PX for edge in box)
    interior = np.s_[top + 1 : bottom, left + 1 : right]
    levels = features.brightness[interior]
    levels = 255 - levels if np.median(levels) > 170 else levels
    low, middle, high = np.quantile(levels, [0.1, 0.4, 0.96], axis=0)
    has_band = (high - middle > 30) & (high - middle > 1.3 * (middle - low))
    return bool(has_band.mean() > 0.5 and features.colour_fraction[interior].mean() < 0.25)


def _has_text(features: BlockFeatures, block_mask: Array | bool) -> bool:
    return bool((features.text_mask & block_mask).sum() >= 3)


def _has_content_outside(features: BlockFeatures, box: Box) -> bool:
    """Return True if anything but padding or more of the same scan lies outside `box`."""
    outside_mask = ~_build_block_mask(box, features)
    if not outside_mask.any():
        return False
    padding_mask = (features.brightness < 8) | (features.brightness > 247)
    background_level = np.quantile(features.brightness[~outside_mask], 0.3)
    image_mask = (
        features.speckle_mask & (features.brightness > background_level + 25) & ~padding_mask
    )
    top, bottom, left, right = box
    for side_box in ((top, bottom, 0, left), (top, bottom, right, features.intensity.shape[1])):
        side_mask = _build_block_mask(side_box, features)
        if side_box[3] - side_box[2] > 3 * BLOCK_SIZE_PX and (
            _has_tissue_band(features, side_box)
            or (features.speckle_mask & ~image_mask)[side_mask].mean() > 0.75
        ):
            image_mask &= ~side_mask  # the optic disc's edge can be as sharp as a panel's
    widget_mask = ((features.flatness > 0.9) & ~padding_mask) | (features.colour_fraction > 0.7)
    content_mask = compute_window_sums((image_mask | widget_mask) & outside_mask, 2, 8) == 16
    return _has_text(features, outside_mask) or bool(content_mask.any())


def _expand_box(features: BlockFeatures, seed_row: int, seed_column: int) -> Box:
    left, right = max(0, seed_column - 40), seed_column + 40
    for _ in range(2):  # alternate, since each span refines the other
        top, bottom = _find_row_span(features, seed_row, left, right)
        if (top, left, bottom, right) == (0, 0, *features.intensity.shape):
            return top, bottom, left, right
        span = _find_column_span(features, seed_column, top, bottom)
        if span == (left, right):
            return top, bottom, left, right
        left, right = span
    return *_find_row_span(features, seed_row, left, right), left, right


def _find_row_span(
    features: BlockFeatures, seed_row: int, left: int, right: int
) -> tuple[int, int]:
    """Return the top and bottom of the panel at `seed_row`, within columns `left` to `right`."""
    pixel_slice = np.s_[:, left + 3 : right]
    block_slice = np.s_[:, left // BLOCK_SIZE_PX : right // BLOCK_SIZE_PX]
    if right - left < 3 * BLOCK_SIZE_PX:
        return seed_row, seed_row
    sample_slice = np.s_[:, left + 3 : right : max(1, (right - left) // 96)]
    intensity, colour_mask = features.intensity[sample_slice], features.colour_mask[sample_slice]
    is_uniform = (
        np.abs(features.horizontal_gradient[sample_slice]) <= MAX_BACKGROUND_CONTRAST
    ).mean(1) > 0.45
    stroke_counts = np.minimum(
        features.rising_edges[pixel_slice].sum(1), features.falling_edges[pixel_slice].sum(1)
    )
    # Coarse speckle has strokes in every row, whereas a line of text is a local peak.
    local_means = np.pad(compute_window_sums(stroke_counts[:, None], 9, 1)[:, 0] / 9, 18, "edge")
    stroke_counts *= stroke_counts > 4 * np.minimum(local_means[:-36], local_means[36:])
    is_layered = compute_window_sums(features.layering[block_slice] > 6, 3, 1).mean(1) > 0.12
    stroke_counts *= ~is_layered[
        (np.arange(len(intensity)) // BLOCK_SIZE_PX).clip(max=len(is_layered) - 1)
    ]
    # Require 9 coloured rows: a line overlaid on the scan is thinner, or is not straight.
    is_colour = compute_window_sums(colour_mask.mean(1)[:, None] > 0.8, 9, 1)[:, 0] == 9
    edges = _detect_straight_edges(intensity, colour_mask)
    row_medians = np.median(intensity, axis=1)

    def count_panel_rows(rows: Array, is_text: Array, edges: Array) -> int:
        is_border = is_colour[rows]
        for index in np.flatnonzero(edges) + 1:
            # A flattened retina has straight edges too, but between tissue and speckle.
            preceding_medians = row_medians[rows[max(0, index - 24) : index]]
            following_rows = rows[index + 1 : index + 13]
            is_background = (
                index > 64
                and np.quantile(preceding_medians, 0.8) < row_medians[rows[:index]].min() + 12
            )
            is_border[index] |= is_background or is_uniform[following_rows].all()
        text_indices = np.flatnonzero(is_text[rows])[:1] - _TEXT_MARGIN_PX
        return max(
            0, min([len(rows), *np.flatnonzero(is_border)[:1].tolist(), *text_indices.tolist()])
        )

    is_text_on_uniform = (
        (np.abs(intensity - row_medians[:, None]) <= MAX_BACKGROUND_CONTRAST).mean(1) > 0.6
    ) & (stroke_counts >= 5)
    # Text on speckle ends the box only above the retina. Below, it may overlay the choroid.
    count_above = count_panel_rows(
        np.arange(seed_row, -1, -1),
        is_text_on_uniform | (stroke_counts >= 20),
        edges[:seed_row][::-1],
    )
    count_below = count_panel_rows(
        np.arange(seed_row, len(intensity)), is_text_on_uniform, edges[seed_row:]
    )
    return seed_row - count_above + 1, seed_row + count_below


def _find_column_span(
    features: BlockFeatures, seed_column: int, top: int, bottom: int
) -> tuple[int, int]:
    """Return the left and right of the panel at `seed_column`, within rows `top` to `bottom`."""
    bin_height = max(4, (bottom - top) // 32)
    if bottom - top < 2 * bin_height:
        return seed_column, seed_column
    greyscale_mask = ~features.colour_mask[top:bottom]
    greyscale_fractions = block_means(greyscale_mask, bin_height, 1)
    profiles = (
        block_means(features.intensity[top:bottom] * greyscale_mask, bin_height, 1)
        / greyscale_fractions.clip(0.01)
    ).T
    is_scan = (np.ptp(profiles, axis=1) > 12) & (greyscale_fractions.mean(0) > 0.4)
    count_left = _count_scan_columns(profiles[seed_column::-1], is_scan[seed_column::-1])
    count_right = _count_scan_columns(profiles[seed_column:], is_scan[seed_column:])
    return seed_column - count_left + 1, seed_column + count_right


def _count_scan_columns(profiles: Array, is_scan: Array) -> int:
    """Return the number of columns, from the first, that belong to one B-scan.

    `profiles` is (column, depth bin) intensity, and `is_scan` is (column,). A gap in `is_scan`,
    such as a cursor or a blink, is skipped if the profiles on its two sides match.
    """
    scan_columns = np.flatnonzero(is_scan)
    if len(scan_columns) < 8:
        return 0
    differences = np.abs(np.diff(profiles[scan_columns], axis=0)).mean(1)
    padded = np.pad(differences, 4, "maximum", stat_length=4)
    running_max = np.maximum.reduce([padded[:-2], padded[1:-1], padded[2:]])
    baseline = np.minimum(running_max[:-6], running_max[6:])
    for index in np.flatnonzero((differences > 2 * baseline + 3) | (np.diff(scan_columns) > 1)) + 1:
        profile_before = profiles[scan_columns[max(0, index - 9) : max(1, index - 3)]].mean(0)
        profile_after = (
            profiles[scan_columns[index + 3 : index + 9]].mean(0)
            if index + 9 < len(scan_columns)
            else -profile_before
        )
        gap_level = (
            np.median(profiles[scan_columns[index - 1] + 1 : scan_columns[index]])
            if scan_columns[index] - scan_columns[index - 1] > 4
            else 0
        )
        correlation = np.corrcoef(
            profile_before, profile_after + 1e-3 * np.arange(len(profile_after))
        )[0, 1]
        if (
            correlation < 0.75
            or np.abs(profile_before - profile_after).mean() > 14
            or gap_level > np.median(profile_before)
        ):
            return int(scan_columns[index - 1]) + 1
    return int(scan_columns[-1]) + 1


def _detect_straight_edges(intensity: Array, colour_mask: Array) -> Array:
    """Return whether each pair of adjacent rows has an intensity step too sharp for tissue."""
    means = block_means(intensity, 1, 6)
    steps = np.abs(np.diff(means, axis=0))
    padded = np.pad(steps, ((4, 4), (0, 0)))
    max_step_above = np.maximum.reduce([padded[shift : shift + len(steps)] for shift in (1, 2, 3)])
    max_step_below = np.maximum.reduce([padded[shift : shift + len(steps)] for shift in (5, 6, 7)])
    baseline = np.minimum(max_step_above, max_step_below)
    is_sharp = ((steps > 10) & (steps > 3 * baseline)).mean(1) > 0.8
    is_overlay_line = colour_mask.mean(1) > 0.5
    return is_sharp & ~is_overlay_line[1:] & ~is_overlay_line[:-1]


def _build_block_mask(box: Box, features: BlockFeatures) -> Array:
    top, bottom, left, right = box
    mask = np.zeros(features.colour_fraction.shape, bool)
    mask[
        top // BLOCK_SIZE_PX : bottom // BLOCK_SIZE_PX + 1,
        left // BLOCK_SIZE_PX : right // BLOCK_SIZE_PX + 1,
    ] = True
    return mask
