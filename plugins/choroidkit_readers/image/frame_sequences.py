"""Group image files into the frame sequences of scans, by the numbers in their names."""

import filecmp
import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path

from choroidkit import ScanError

_MIN_SERIES_LENGTH = 3
# If a smaller fraction of the files is in a series, the names follow no numbering scheme.
_MIN_FRACTION_IN_SERIES = 0.7


def group_frames(files: Sequence[Path]) -> list[list[Path]]:
    """Return one group per series, such as `OD_1...` and `OS_1...`.

    Files that are in no series are appended to the first group.
    """
    series, unmatched_paths = _find_series(files)
    if not series:
        return [list(files)] if files else []
    return [series[0] + unmatched_paths, *series[1:]]


def select_frames(group: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Return the frames in `group`, and the duplicates of frames that were excluded.

    Raise ScanError if a frame is missing, or if a file is neither in the series nor a duplicate.
    """
    series, unmatched_paths = _find_series(group)
    if len(series) != 1:
        _reject_gaps(group)
        return list(group), []
    [frames] = series
    for path in unmatched_paths:
        if not any(filecmp.cmp(path, frame, shallow=False) for frame in frames):
            raise ScanError(
                f"{path.name} is not numbered like the other frames, such as {frames[0].name}; "
                "rename it if it is one of them, or else move it away"
            )
    _reject_gaps(frames)
    return frames, unmatched_paths


def _find_series(files: Sequence[Path]) -> tuple[list[list[Path]], list[Path]]:
    """Return the numbered series in `files`, and the files that are in none.

    Both lists are empty if the names follow no numbering scheme.
    """
    paths_by_template: dict[str, list[Path]] = defaultdict(list)
    for path in files:
        paths_by_template[re.sub("[0-9]+", "0", path.name.casefold())].append(path)
    groups = [
        group for paths in paths_by_template.values() for group in _split_by_other_numbers(paths)
    ]
    series = [group for group in groups if len(group) >= _MIN_SERIES_LENGTH]
    if sum(map(len, series)) < _MIN_FRACTION_IN_SERIES * len(files):
        return [], []
    return series, [path for group in groups if len(group) < _MIN_SERIES_LENGTH for path in group]


def _split_by_other_numbers(files: list[Path]) -> list[list[Path]]:
    """Split `files` by their other numbers if the counter repeats: `visit1_001`, `visit2_001`."""
    fields = _parse_number_fields(files)
    if not fields or len(set(fields[0])) == len(files):
        return [files]
    groups: dict[Hashable, list[Path]] = defaultdict(list)
    for path, _, *other_numbers in zip(files, *fields, strict=True):
        groups[tuple(other_numbers)].append(path)
    return list(groups.values())


def _parse_number_fields(files: Sequence[Path]) -> list[tuple[int, ...]]:
    """Return each numeric field's values across `files`, the most varied (the counter) first."""
    numbers = [list(map(int, re.findall("[0-9]{1,30}", path.stem))) for path in files]
    fields = zip(*numbers, strict=False)
    return sorted(fields, key=lambda field: (-len(set(field)), max(field) - min(field)))


def _reject_gaps(files: Sequence[Path]) -> None:
    """Raise ScanError for a gap in evenly numbered `files`, which would shift the later frames."""
    for counter in _parse_number_fields(files)[:1] if len(files) > 2 else ():
        steps = [current - previous for previous, current in itertools.pairwise(counter)]
        modal_step = statistics.mode(sorted(steps))
        if (
            modal_step == min(steps) > 0
            and max(steps) >= 2 * modal_step
            and 2 * steps.count(modal_step) >= len(steps)
        ):
            name_before_gap = files[steps.index(max(steps))].name
            raise ScanError(
                f"a frame seems to be missing after {name_before_gap}; restore it, or renumber them"
            )
