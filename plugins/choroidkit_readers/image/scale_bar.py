"""Measure Heidelberg's burnt-in scale bar: a thin L whose arms have equal physical length."""

import numpy as np

from choroidkit import Array, issue_types, to_8_bits
from choroidkit_readers.image.files import Box
from choroidkit_readers.image.greyscale import to_greyscale

_MIN_BAR_SHAPE_PX = (14, 6)
_MAX_LINE_WIDTH_PX = 5
_ADVICE = "give --axial-um and --lateral-um"


def measure_scale_bar_px(image: Array, panel_box: Box | None, is_exact: bool) -> tuple[int, int]:
    """Return the outer height and width of the bar, which is white on black or black on white.

    Unless `is_exact` is True, the search extends below and left of `panel_box`, because a detected
    panel may exclude a bar on a blank background. Raise ScanError unless exactly one complete bar
    is found.
    """
    from scipy import ndimage

    top, bottom, left, right = panel_box or (0, len(image), 0, image.shape[1])
    bottom_margin, left = (
        (0, left) if is_exact else ((bottom - top) // 3, max(0, left - (right - left) // 16))
    )
    search_image = to_8_bits(
        to_greyscale(image[top : bottom + bottom_margin, left:right], reject_colour=False)
    )
    candidates = {}
    for polarity_image in (search_image, ~search_image):
        labels, _ = ndimage.label(polarity_image >= 200)
        for label, box in enumerate(ndimage.find_objects(labels), 1):
            size = (box[0].stop - box[0].start, box[1].stop - box[1].start)
            if (
                size[0] >= _MIN_BAR_SHAPE_PX[0]
                and size[1] >= _MIN_BAR_SHAPE_PX[1]
                and _is_l_shaped(labels[box] == label)
            ):
                candidates[size] = polarity_image, box
    # Letters are smaller than the bar, and a fundus image's bar has equal arms.
    max_height = max((size[0] for size in candidates), default=0)
    sizes = [
        size
        for size in candidates
        if size[0] > 0.5 * max_height and not _is_in_word(*candidates[size])
    ]
    sizes = [size for size in sizes if size[0] > size[1] + 1] or sizes
    if len(sizes) > 1:
        raise issue_types.SCALE_BAR_INVALID.create_error(
            f"several L-shaped scale bars were found; {_ADVICE}"
        )
    if not sizes:
        raise issue_types.SCALE_BAR_INVALID.create_error(
            f"no L-shaped scale bar was found whole in the B-scan; {_ADVICE}"
        )
    if _is_covered(*candidates[sizes[0]]):
        raise issue_types.SCALE_BAR_INVALID.create_error(
            f"the scale bar is partly covered or cut off; {_ADVICE}"
        )
    return sizes[0]


def _is_l_shaped(mask: Array) -> bool:
    vertical_arm, horizontal_arm = mask.mean(0) > 0.9, mask.mean(1) > 0.9
    is_thin = all(
        1 <= arm.sum() <= min(_MAX_LINE_WIDTH_PX, len(arm) // 3)
        for arm in (vertical_arm, horizontal_arm)
    )
    is_at_edges = (vertical_arm[:3].any() or vertical_arm[-3:].any()) and (
        horizontal_arm[:3].any() or horizontal_arm[-3:].any()
    )
    return bool(is_thin and is_at_edges and mask[~horizontal_arm][:, ~vertical_arm].mean() < 0.03)


def _is_in_word(image: Array, box: tuple[slice, slice]) -> bool:
    """Return True if the L at `box` has a neighbour of the same height, as a letter does."""
    rows, columns = box
    height = rows.stop - rows.start
    neighbour_mask = (
        image[rows, max(0, columns.start - height // 2) : columns.stop + height // 2] >= 150
    )
    neighbour_mask[:, min(columns.start, height // 2) :][:, : columns.stop - columns.start] = False
    return height < 32 and bool(neighbour_mask.any(1).mean() > 0.65)


def _is_covered(image: Array, box: tuple[slice, slice]) -> bool:
    """Return True if either arm ends at the edge of `image` or of an overlay."""
    for view, (arm_slice, cross_slice) in ((image, box), (image.T, box[::-1])):
        bar_mask = view[arm_slice, cross_slice] >= 200
        arm_column = cross_slice.start + int(bar_mask.sum(0).argmax())
        # Flip the view if necessary, so that the arm's free end points down.
        if bar_mask[-_MAX_LINE_WIDTH_PX:].sum() > bar_mask[:_MAX_LINE_WIDTH_PX].sum():
            view, end = view[::-1], len(view) - arm_slice.start
        else:
            end = arm_slice.stop
        if end + 2 > len(view):
            return True
        strip = view[:, max(0, arm_column - 5) : arm_column + 9].astype(int)
        before_end, after_end = strip[max(0, end - 6) : end - 1], strip[end : end + 7]
        background_level = np.median(before_end)
        has_intensity_step = np.abs(np.median(after_end, axis=1) - background_level).max() > 45
        # A dark overlay has no speckle, or differs in intensity from the background.
        is_uniform = (
            len(after_end) > 4 and np.median(np.abs(after_end[2:] - np.median(after_end[2:]))) <= 1
        )
        speckle_contrast = np.median(np.abs(before_end - background_level))
        hides_speckle = is_uniform and speckle_contrast >= 2 > np.ptp(after_end[2:])
        if (
            has_intensity_step
            or hides_speckle
            or (is_uniform and abs(np.median(after_end[2:]) - background_level) > 12)
        ):
            return True
    return False
