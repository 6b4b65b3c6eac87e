"""Warnings that summarise a whole run."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from choroidkit.io.messages import logger
from choroidkit.pipeline.provenance import iter_provenance_differences
from choroidkit.plugin.registry import get_registry
from choroidkit.plugin.steps import Quantifier
from choroidkit.results.result_set import ResultSet
from choroidkit.results.results import Results
from choroidkit.store.store import Store

_MAX_NOTE_COUNT = 12


def iter_run_warnings(results: ResultSet) -> Iterator[str]:
    """Log the devices used, and yield the warnings about `results`."""
    counts, note_counts = Counter[str](), Counter[str]()
    devices, quantifiers = set[str](), set[str]()
    for record in results.iter_records():
        metadata = record.facts
        if record.estimate:
            counts["read"] += 1
            counts["no height"] += metadata["axial_um"] is None
            counts["no width"] += metadata["lateral_um"] is None
            region_suffixes = {row["region"].rpartition("-")[2] for row in record.regions}
            counts["no eye"] += "left" in region_suffixes and metadata["eye"] is None
            counts["no direction"] += "left" in region_suffixes and metadata["eye"] is not None
            counts["corrected"] += metadata["lateral_factor"] is not None
            devices.add(record.provenance.device)
            quantifiers.update(record.recipe["quantifiers"])
            note_counts.update(record.notes)
    if devices:
        logger.info(f"Device: {', '.join(sorted(devices))}.")
    for note, count in note_counts.most_common(_MAX_NOTE_COUNT):
        yield f"{count} scan(s): {note}."
    if len(note_counts) > _MAX_NOTE_COUNT:
        yield "The column `notes` has more."
    if counts["no height"]:
        yield (
            f"{counts['no height']} scan(s) state no pixel size, so their thickness is in pixels. "
            "Give it with --axial-um and --lateral-um."
        )
    elif counts["no width"]:
        yield (
            f"{counts['no width']} scan(s) state no pixel width. For regions and areas, give "
            "--lateral-um."
        )
    if counts["no eye"]:
        yield (
            f"{counts['no eye']} scan(s) state no eye, so their regions are left and right, not "
            "nasal and temporal. Give it with --eye, or in a list."
        )
    if counts["no direction"]:
        yield (
            f"{counts['no direction']} line(s) state no direction, so their regions are left and "
            "right. If they run from left to right on the fundus, give --first-angle-deg 0."
        )
    if 0 < counts["corrected"] < counts["read"]:
        yield (
            f"Only {counts['corrected']} of {counts['read']} scans are corrected for axial length: "
            "check lateral_factor before pooling them."
        )
    for name in sorted(quantifiers & get_registry().get_steps(Quantifier).keys()):
        whole_region_rows = (result.rows[0] for result in Results(results).scans() if result.rows)
        if advice := get_registry().create_step(Quantifier, name, {}).advise(whole_region_rows):
            yield advice


def iter_replay_warnings(results: ResultSet, recorded: Store) -> Iterator[str]:
    """Yield how `results` differ from those in `recorded`, whose pipeline file was replayed."""
    scan_ids_by_name = {
        (Path(record.source.path).name, record.part, record.key.method): record.scan
        for directory in recorded.iter_scan_directories()
        for record in directory.load_valid_records()
    }
    differences: dict[str, list[str]] = defaultdict(list)
    for record in results.iter_records():
        name, method = Path(record.source.path).name, record.key.method
        previous = recorded.get_scan_directory(record.scan).load_valid_record(method)
        if previous is None and (scan_id := scan_ids_by_name.get((name, record.part, method))):
            previous = recorded.get_scan_directory(scan_id).load_valid_record(method)
        for category, text in (
            iter_provenance_differences(previous.provenance, record.provenance) if previous else ()
        ):
            differences[category].append(text)
        if previous is None or (previous.summary, previous.regions) != (
            record.summary,
            record.regions,
        ):
            differences["measurements"].append(f"the figures of {name} differ")
    for texts in differences.values():
        yield f"Differs from the record: {texts[0]}" + (
            f" ({len(texts)} in all)." if texts[1:] else "."
        )
    if not differences:
        yield "The replay matches the record: the same inputs, weights, versions and figures."
