"""Correct lateral distances for the eye's axial length, by Bennett's formula."""

from dataclasses import replace

from choroidkit.data import issue_types
from choroidkit.data.read_options import Reading
from choroidkit.data.scan import Scan

# The distance from the cornea to the eye's second principal point.
PRINCIPAL_POINT_MM = 1.82


def correct_magnification(scan: Scan, read_options: Reading) -> tuple[Scan, float | None]:
    """Return `scan` with corrected lateral distances, and the factor, or None if none applies."""
    geometry = scan.geometry
    length_mm = read_options.choose("axial_length_mm", geometry.axial_length_mm)
    if length_mm is None:
        return scan, None
    scan = replace(scan, geometry=replace(geometry, axial_length_mm=length_mm))
    if geometry.eye_specific:
        return scan.noting(
            "the device's scale already allows for this eye; not corrected again"
        ), 1.0
    if geometry.lateral_um is None:
        return scan.noting("not corrected for axial length: give --lateral-um"), None
    reference_mm = read_options.choose("reference_length_mm", geometry.stated_reference_mm)
    if reference_mm is None:
        advice = "give the length that the file's lateral scale assumes with --reference-length-mm"
        if read_options.axial_length_mm == length_mm:
            raise issue_types.REFERENCE_LENGTH_UNKNOWN.create_error(
                f"to correct for axial length, {advice}"
            )
        return scan.noting(f"not corrected for the axial length in the file: {advice}"), None
    factor = (length_mm - PRINCIPAL_POINT_MM) / (reference_mm - PRINCIPAL_POINT_MM)
    paths = geometry.paths
    geometry = replace(
        scan.geometry,
        lateral_um=geometry.lateral_um * factor,
        paths=paths and replace(paths, centres_mm=paths.centres_mm * factor),
        eye_specific=True,
    )
    return replace(scan, geometry=geometry), factor
