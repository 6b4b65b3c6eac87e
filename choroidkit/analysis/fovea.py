"""Select the regions' centre: the user's fovea, else the detected one, else the scan's centre."""

from choroidkit.data import issue_types
from choroidkit.data.estimate import SCAN_CENTRE, Estimate, Fovea
from choroidkit.data.read_options import Reading
from choroidkit.data.scan import Scan
from choroidkit.errors import ScanError


def is_fovea_specified(scan: Scan, read_options: Reading) -> bool:
    is_frame_implied = len(scan.frames) == 1 or scan.geometry.pattern == "radial"
    return read_options.fovea_column is not None and (
        is_frame_implied or read_options.fovea_frame is not None
    )


def select_fovea(scan: Scan, estimate: Estimate, read_options: Reading) -> Fovea | None:
    frame_count, _, column_count = scan.frames.shape
    pattern, frame, column = (
        scan.geometry.pattern,
        read_options.fovea_frame,
        read_options.fovea_column,
    )
    if pattern == "circle":
        return None
    default = estimate.fovea or Fovea(
        0 if pattern == "radial" else frame_count // 2, column_count / 2, SCAN_CENTRE
    )
    if frame is None and column is None:
        return default if estimate.fovea or estimate.measured.any() else None
    frame = default.frame if frame is None else frame
    column = default.column if column is None else column - scan.window.left
    if frame >= frame_count or not 0 <= column <= column_count:
        raise ScanError(
            issue_types.FOVEA_OUTSIDE_SCAN.create(
                frame_count=frame_count, column_count=column_count
            )
        )
    is_partly_assumed = estimate.fovea is None and not is_fovea_specified(scan, read_options)
    return Fovea(frame, column, SCAN_CENTRE if is_partly_assumed else "user")
