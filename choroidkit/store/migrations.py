"""Read what earlier formats stored. No other module knows them.

A migration happens in memory. Files are rewritten only when a run has to update them anyway.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from choroidkit.data import issue_types
from choroidkit.data.geometry import ScaleOrigin
from choroidkit.data.issues import Status
from choroidkit.io.hashing import hash_values
from choroidkit.quality.status import RegionResult, build_status_columns
from choroidkit.store.reason_migration import classify_message, parse_reason
from choroidkit.store.schema import FORMAT_VERSION, JobList, JsonObject, Record, SourceState
from choroidkit.store.stored_issues import dump_issue, dump_region_issues

SUPPORTED_FORMATS = range(1, FORMAT_VERSION + 1)
_CURRENT_PREFIX = f'{{"format":{FORMAT_VERSION},'.encode()
_FOVEA_TEXT_REPLACEMENT = (
    ", the choroid-sclera interface and the fovea",
    " and the choroid-sclera interface",
)
_SCALE_ORIGINS = (
    ("^user and", ScaleOrigin.USER_AND_FILE),
    ("^user", ScaleOrigin.USER),
    ("^scale bar", ScaleOrigin.SCALE_BAR),
    ("^preset", ScaleOrigin.PRESET),
    ("nominal", ScaleOrigin.NOMINAL),
)


def parse_record(content: bytes) -> Record:
    """Return the record in the JSON `content`, which may have any released format."""
    if content.startswith(_CURRENT_PREFIX):  # parsing the bytes directly is faster
        return Record.model_validate_json(content)
    values = json.loads(content)
    if "format" not in values:
        values = _migrate_record_to_2(values)
    if values["format"] == 2:
        values = _migrate_record_to_3(values)
    return Record.model_validate(values)


def parse_job_list(content: bytes) -> JobList:
    """Return the job list in the JSON `content`. Format 2 omitted the method `resunet`."""
    job_list = JobList.model_validate_json(content)
    jobs = (
        job | {"recipe": {"method": "resunet", **job.get("recipe", {})}} for job in job_list.jobs
    )
    return job_list.model_copy(update={"jobs": tuple(jobs)})


def migrate_estimate_metadata(metadata: JsonObject) -> JsonObject:
    """Add `issues` to the metadata of an estimate's `.npz`, if it has only `doubts`."""
    if "issues" in metadata:
        return metadata
    issues = (classify_message(text, issue_types.BOUNDARIES_FLAGGED) for text in metadata["doubts"])
    return metadata | {"issues": list(map(dump_issue, issues))}


def _migrate_record_to_3(old: JsonObject) -> JsonObject:
    """Format 3 has typed issues and a typed scale origin, where format 2 had only text."""

    def migrate_row(row: JsonObject) -> RegionResult:
        issues = parse_reason(row["reason"] or "", Status(row["status"]))
        return RegionResult(row | {"issues": build_status_columns(issues)["issues"]}, issues)

    summary, regions = migrate_row(old["summary"]), list(map(migrate_row, old["regions"]))
    scale_source = str(old["facts"].get("scale_source"))
    origins = (origin for pattern, origin in _SCALE_ORIGINS if re.search(pattern, scale_source))
    return old | {
        "format": 3,
        "summary": summary.row,
        "regions": [result.row for result in regions],
        "frames": [migrate_row(row).row for row in old["frames"]],
        "issues": dump_region_issues(regions or [summary]),
        "scale_origin": next(origins, ScaleOrigin.FILE).value,
    }


def _migrate_record_to_2(old: JsonObject) -> JsonObject:
    overrides = {
        name: value for name, value in old["source"]["reading"].items() if value is not None
    }
    # In format 1, every read option overrode the file's metadata.
    read_options = {**overrides, "overriding": list(overrides)} if overrides else {}
    provenance, config = old["provenance"], old["recipe"]
    # In format 1, a step's version ended with its package's version in brackets.
    versions = [f"{name} {text.rpartition(' (')[0]}" for name, text in provenance["steps"].items()]
    step_versions = (*versions, *provenance["files"].values())
    # its protocols are now segmenter steps
    if old["estimate_key"] and "cvi" in config["quantifiers"]:
        step_versions += (f"{config['options']['cvi']['protocol']} 1",)
    step_versions += ("pictures 1", "masks 1")
    # Format 1 credited the U-Net with the fovea, even where the user had specified it.
    texts = [text.replace(*_FOVEA_TEXT_REPLACEMENT) for text in provenance["methods_text"]]
    provenance = provenance | {"methods_text": texts}
    sentence_count = 2 if config["method"] == "resunet" and config["cross_check"] else 1
    estimate = {
        "key": old["estimate_key"],
        "content": old["content"],
        "reading": read_options,
        "recipe": config,
        "tools": step_versions,
        "fovea": old["fovea"],
        "has_boundaries": old["has_boundaries"],
        # Format 1 substituted the scan's centre for a missing fovea only in radial sets.
        "predates_assumed_fovea": not old["fovea"] and old["facts"].get("pattern") != "radial",
        "provenance": provenance | {"methods_text": provenance["methods_text"][:sentence_count]},
    }

    def add_inferred_column(row: JsonObject) -> JsonObject:
        return row | {"inferred": None if row["coverage"] is None else 0.0}

    return old | {
        "format": 2,
        "provenance": provenance,
        "source": old["source"] | {"reading": read_options},
        "estimate": estimate if old["estimate_key"] else None,
        "tools": step_versions,
        "edits": old["edits_key"],
        "notes": [old["facts"]["notes"]] if old["facts"].get("notes") else [],
        "summary": add_inferred_column(old["summary"]),
        "regions": list(map(add_inferred_column, old["regions"])),
        "frames": list(map(add_inferred_column, old["frames"])),
    }


def rebuild_job_list(
    records: Iterable[tuple[Record, SourceState]], results_directory: Path
) -> JobList:
    """Return jobs that list the source of each of `records`. Format 1 did not store the INPUTs."""
    jobs: dict[tuple[bool, str], JsonObject] = {}
    inputs: dict[tuple[bool, str], list[Any]] = defaultdict(list)
    for record, state in records:
        source = record.source
        if record.part:
            continue
        entry = {"path": source.path, "columns": source.columns}
        entry |= {"files": source.files} if len(source.files) > 1 else {}
        flags = dict(source.reading)
        if source.columns:  # from a scan list: treat its options as the list's cells
            entry |= {name: flags.pop(name) for name in flags.pop("overriding", ())}
        key = state.latest_method == record.key.method, hash_values(flags, record.recipe)
        jobs[key] = {"reading": flags, "recipe": record.recipe, "inputs": inputs[key]}
        inputs[key].append(entry)
    directory = _find_original_directory(results_directory) or str(results_directory)
    return JobList(folder=directory, jobs=tuple(jobs[key] for key in sorted(jobs)))


def _find_original_directory(results_directory: Path) -> str | None:
    """Return the results directory's original path, which format 1 stored in successful records."""
    for path in results_directory.glob("scans/*/*.record.json"):
        with suppress(ValueError, AttributeError):
            if directory := json.loads(path.read_bytes()).get("folder"):
                return str(directory)
    return None
