"""Convert between each scan's settings and their stored form, which groups equal settings."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from choroidkit.settings.job import InputEntry, Job
from choroidkit.settings.precedence import ScanSettings

# A source's path and its first file, which together determine its id.
SourceLocation = tuple[Path, Path]


def group_scan_settings(table: Mapping[SourceLocation, ScanSettings]) -> list[Job]:
    """Return a job for each distinct pair of read options and config, in each scan's order."""
    entries: dict[tuple[int, str, str], list[InputEntry]] = defaultdict(list)
    templates = {}
    keys_by_settings: dict[ScanSettings, list[tuple[int, str, str]]] = defaultdict(list)
    for settings in set(table.values()):
        for index, config in enumerate(settings.configs):
            key = index, settings.read_options.model_dump_json(), config.model_dump_json()
            keys_by_settings[settings].append(key)
            templates[key] = settings.read_options, config
    for (path, first_file), settings in table.items():
        entry = InputEntry(path=path, files=() if first_file == path else (first_file,))
        for key in keys_by_settings[settings]:
            entries[key].append(entry)
    return [
        Job(inputs=tuple(entries[key]), reading=read_options, recipe=config)
        for key, (read_options, config) in sorted(templates.items())
    ]


def ungroup_scan_settings(groups: Iterable[Job]) -> dict[SourceLocation, ScanSettings]:
    """Invert `group_scan_settings`. Scans in the same groups share one `ScanSettings`."""
    table: dict[SourceLocation, ScanSettings] = {}
    for group in groups:
        successors: dict[ScanSettings | None, ScanSettings] = {}
        for entry in group.inputs:
            location = entry.path, (*entry.files, entry.path)[0]
            if (previous := table.get(location)) not in successors:
                configs = (*(previous.configs if previous else ()), group.recipe)
                successors[previous] = ScanSettings(group.reading, configs)
            table[location] = successors[previous]
    return table
