"""Determine a scan's eye from the laterality fields of its file."""

from collections.abc import Iterable
from dataclasses import replace

from choroidkit import Eye, Scan

LATERALITY_CODES: dict[str, Eye] = {"OD": "right", "R": "right", "OS": "left", "L": "left"}


def apply_laterality(scan: Scan, codes: Iterable[object]) -> Scan:
    """Return `scan` with the eye that `codes` specify.

    Values that are not in `LATERALITY_CODES` are ignored. If the others conflict, the eye stays
    unknown and the scan gets a note.
    """
    eyes = {LATERALITY_CODES.get(str(code).strip().upper()) for code in codes} - {None}
    if len(eyes) > 1:
        return scan.noting("the file states both eyes, so neither is believed; give --eye")
    return replace(scan, geometry=replace(scan.geometry, eye=eyes.pop() if eyes else None))
