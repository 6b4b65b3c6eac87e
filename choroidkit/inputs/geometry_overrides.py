"""Apply the user's read options to a scan's geometry."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from choroidkit.data.geometry import Geometry, Paths, ScaleOrigin, compute_unit_vector
from choroidkit.data.read_options import Reading, format_flag
from choroidkit.data.scan import Scan

_NEEDS_ANGLE_AND_ROTATION = "it needs both --first-angle-deg and --rotation"


def apply_geometry_overrides(scan: Scan, read_options: Reading) -> Scan:
    """Apply `read_options` to `scan`, with a note for each that overrides or is unused."""
    file_values, notes = _get_file_values(scan.geometry), []
    applied_values = {}
    for name, user_value in read_options.given().items():
        file_value = file_values.get(name)
        if file_value is None or name in read_options.overriding:
            applied_values[name] = user_value
        if file_value is not None and not _is_same_value(file_value, user_value):
            file_text = f"{file_value:g}" if isinstance(file_value, float) else file_value
            if name in applied_values:
                notes.append(f"the given {name} replaces the file's {file_text}")
            else:
                notes.append(
                    _format_unused_note(name, "the file states it, and --override was not given")
                )
    applied_options = Reading.model_construct(None, **applied_values)
    geometry = _apply_layout(
        _apply_pixel_sizes(scan.geometry, applied_options), applied_options, len(scan.frames)
    )
    if read_options.scale_bar_um and not _uses_scale_bar(scan.geometry, geometry):
        notes.append(
            _format_unused_note("scale_bar_um", "it is for images with no pixel size of their own")
        )
    for name, reason in _iter_inapplicable_options(geometry, applied_options, len(scan.frames)):
        notes.append(_format_unused_note(name, reason))
    return replace(scan, geometry=geometry, notes=tuple(dict.fromkeys([*scan.notes, *notes])))


def _format_unused_note(name: str, reason: str) -> str:
    return f"the flag {format_flag(name)} was not used: {reason}"


def _get_file_values(geometry: Geometry) -> dict[str, Any]:
    """Return the value that the file states for each read option. None or absent if it has none."""
    pattern, paths = geometry.pattern, geometry.paths
    names = ("eye", "axial_um", "lateral_um", "slice_um", "axial_length_mm")
    values = {name: getattr(geometry, name) for name in names}
    values["reference_length_mm"] = geometry.stated_reference_mm
    if pattern in ("raster", "radial", "circle") or (paths is not None and paths.stated):
        values["pattern"] = pattern
    if paths is not None and paths.stated and paths.oriented:
        values["first_angle_deg"] = float(paths.angles_deg[0])
        y_displacement_mm = (paths.centres_mm[-1] - paths.centres_mm[0])[1]
        if pattern == "raster" and abs(y_displacement_mm) > 1e-6:
            values["first_frame"] = "inferior" if y_displacement_mm > 0 else "superior"
        elif pattern in ("radial", "circle"):
            rotation_sine = np.sin(np.radians(2 * np.diff(paths.angles_deg[:2]))).sum()
            values["rotation"] = (
                "clockwise" if paths.clockwise or rotation_sine < 0 else "anticlockwise"
            )
    return values


def _is_same_value(file_value: Any, user_value: Any) -> bool:
    if isinstance(file_value, str):
        return bool(file_value == user_value)
    return bool(np.isclose(file_value, user_value, rtol=1e-4, atol=1e-4))


def _apply_pixel_sizes(geometry: Geometry, read_options: Reading) -> Geometry:
    if not (read_options.axial_um or read_options.lateral_um):
        return geometry
    keeps_file_size = (geometry.axial_um and not read_options.axial_um) or (
        geometry.lateral_um and not read_options.lateral_um
    )
    return replace(
        geometry,
        axial_um=read_options.axial_um or geometry.axial_um,
        lateral_um=read_options.lateral_um or geometry.lateral_um,
        scale_source=f"user and {geometry.scale_source}" if keeps_file_size else "user",
        scale_origin=ScaleOrigin.USER_AND_FILE if keeps_file_size else ScaleOrigin.USER,
    )


def _apply_layout(geometry: Geometry, read_options: Reading, frame_count: int) -> Geometry:
    """Return `geometry` with the pattern, eye and paths that `read_options` specifies."""
    pattern = read_options.pattern or geometry.pattern
    if frame_count == 1 and pattern != "circle":
        pattern = "line"
    elif frame_count > 1 and pattern in ("line", "circle", "stack"):
        pattern = "raster" if read_options.slice_um and not read_options.pattern else "stack"
    paths = geometry.paths if pattern == geometry.pattern else None
    geometry = replace(geometry, pattern=pattern, eye=read_options.eye or geometry.eye, paths=paths)
    angle_deg, clockwise = read_options.first_angle_deg, read_options.rotation == "clockwise"
    is_oriented = angle_deg is not None and read_options.rotation is not None
    if pattern == "line" and (paths is None or angle_deg is not None):
        paths = Paths.line(angle_deg or 0.0)
    elif pattern == "circle" and (paths is None or is_oriented):
        paths = Paths.circle(angle_deg or 0.0, clockwise, oriented=is_oriented)
    elif pattern == "radial" and (paths is None or is_oriented):
        paths = Paths.radial(frame_count, angle_deg or 0.0, clockwise, oriented=is_oriented)
    elif pattern == "raster":
        paths = _build_raster_paths(geometry, read_options, frame_count)
    return replace(geometry, paths=paths)


def _build_raster_paths(
    geometry: Geometry, read_options: Reading, frame_count: int
) -> Paths | None:
    paths, angle_deg = geometry.paths, read_options.first_angle_deg
    step_um = read_options.slice_um or geometry.slice_um
    needs_rebuild = (
        paths is None or read_options.slice_um or read_options.first_frame or angle_deg is not None
    )
    if step_um is None or not needs_rebuild:
        return paths
    base_paths = paths or Paths.raster(frame_count, step_um)
    line_angle_deg = float(base_paths.angles_deg[0]) if angle_deg is None else angle_deg
    # Preserve uneven spacing: scale the steps so that their median is `step_um`.
    steps_mm = np.abs(np.diff(base_paths.compute_offsets_mm()))
    offsets_mm = np.append(0, steps_mm.cumsum()) / np.median(steps_mm) * step_um / 1000
    raster = Paths(
        np.outer(offsets_mm - offsets_mm[-1] / 2, compute_unit_vector(line_angle_deg - 90)),
        np.full(frame_count, line_angle_deg),
    )
    # The frame order follows `first_frame` or `base_paths`, independently of the line angle.
    frame_direction = base_paths.centres_mm[-1] - base_paths.centres_mm[0]
    if read_options.first_frame:
        frame_direction = compute_unit_vector(90 if read_options.first_frame == "inferior" else -90)
    alignment = (
        frame_direction
        @ (raster.centres_mm[-1] - raster.centres_mm[0])
        / np.hypot(*frame_direction)
    )
    oriented = (base_paths.oriented or bool(read_options.first_frame)) and abs(alignment) > 1e-6
    return replace(
        raster, centres_mm=raster.centres_mm * (np.sign(alignment) or 1), oriented=oriented
    )


def _uses_scale_bar(from_reader: Geometry, final: Geometry) -> bool:
    is_measured = from_reader.scale_origin == ScaleOrigin.SCALE_BAR
    return is_measured and final.scale_origin != ScaleOrigin.USER


def _iter_inapplicable_options(
    geometry: Geometry, read_options: Reading, frame_count: int
) -> Iterator[tuple[str, str]]:
    """Yield the name of each specified option that cannot affect this scan, with the reason."""
    pattern, specified = geometry.pattern, read_options.given()
    is_rotational, has_paths = pattern in ("radial", "circle"), geometry.paths is not None
    has_axial_length = read_options.axial_length_mm or geometry.axial_length_mm
    reasons = {
        "pattern": frame_count == 1
        and read_options.pattern in ("raster", "radial")
        and f"one frame is no {read_options.pattern}, so name its folder as the INPUT",
        "slice_um": pattern != "raster" and "it is for rasters",
        "first_frame": not geometry.slice_um and "it is for rasters whose spacing is known",
        "first_angle_deg": (
            is_rotational and "rotation" not in specified and _NEEDS_ANGLE_AND_ROTATION
        )
        or (not has_paths and "the B-scans' places are unknown"),
        "rotation": (not is_rotational and "it is for radial sets and circles")
        or ("first_angle_deg" not in specified and _NEEDS_ANGLE_AND_ROTATION),
        "reference_length_mm": not has_axial_length and "it needs --axial-length-mm",
        "fovea_column": pattern == "circle" and "a circle has no fovea",
        "fovea_frame": pattern == "circle" and "a circle has no fovea",
    }
    return ((name, reason) for name, reason in reasons.items() if reason and name in specified)
