"""Write the report: an overview of the cohort, and a page for each scan."""

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from choroidkit.data.issues import Status
from choroidkit.io.atomic import PARTIAL_SUFFIX, write_atomically
from choroidkit.io.hashing import hash_values
from choroidkit.plugin.runtime import Runtime
from choroidkit.reporting.histogram import build_histograms
from choroidkit.reporting.overview import Overview, OverviewEntry
from choroidkit.reporting.rendering import render_template
from choroidkit.reporting.scan_page import remove_stale_pages, write_scan_page
from choroidkit.reporting.study_page import build_study_sections, find_study_columns
from choroidkit.results.result_set import ResultSet
from choroidkit.store.schema import ResultKey
from choroidkit.store.store import Store

_STATIC_DIRECTORY = Path(__file__).parent / "static"
_REPORT_DIRECTORY = "report"


def has_report(store: Store) -> bool:
    return (
        store.open_output_directory().is_tracked(_REPORT_DIRECTORY)
        and (store.path / _REPORT_DIRECTORY).exists()
    )


def prune_report(store: Store, retained_keys: Collection[ResultKey]) -> None:
    """Delete every file that could show a result that is not in `retained_keys`.

    The report is incomplete until `write_report` runs again.
    """
    report_directory = store.path / _REPORT_DIRECTORY
    remove_stale_pages(report_directory / "scans", {".".join(key) for key in retained_keys})
    for pattern in (
        "index.html",
        "scans.js",
        "study.html",
        "study-*.png",
        f"**/.*{PARTIAL_SUFFIX}",
    ):
        for path in report_directory.glob(pattern):
            path.unlink()


def write_report(results: ResultSet, runtime: Runtime) -> Path:
    """Write the report into the results directory, and return the path of `index.html`."""
    store, keys, display_names = results.store, results.result_keys, results.display_names
    report_directory = store.path / _REPORT_DIRECTORY
    # With fewer scans than threads, parallelise over frames; otherwise only over scans.
    has_few_scans = len(keys) < runtime.threads
    page_runtime = replace(
        runtime, on_progress=None, threads=runtime.threads if has_few_scans else 1
    )

    def write_page(key: ResultKey) -> tuple[OverviewEntry, str]:
        record, name = results.load_record(key), display_names[key.scan_id]
        return OverviewEntry.from_record(record, name), write_scan_page(
            record, name, store, report_directory / "scans", page_runtime
        )

    with store.acquire_lock():
        store.open_output_directory().claim([_REPORT_DIRECTORY])
        pages = runtime.map(write_page, keys)
        overview, failures = Overview([entry for entry, _ in pages]), defaultdict(list)
        remove_stale_pages(report_directory / "scans", {entry.page for entry in overview.entries})
        for path in _STATIC_DIRECTORY.iterdir():
            write_atomically(report_directory / path.name, path.read_bytes())
        scan_table = json.dumps(overview.to_script_data())
        write_atomically(report_directory / "scans.js", f"const SCAN_TABLE = {scan_table};")
        for entry in overview.entries:
            if entry.status.status == Status.FAILED:
                failures[entry.status.cause].append(entry)
        html = render_template(
            "index.html",
            title=store.path.name,
            warnings=[*results.out_of_date, *filter(None, [results.grader_filter_note])],
            overview=overview,
            status_counts=results.status_counts,
            failures=failures,
            histograms=list(build_histograms(overview)),
            methods=results.build_methods_text(),
            has_study=_write_study_page(
                results, hash_values([fingerprint for _, fingerprint in pages]), runtime
            ),
        )
        write_atomically(report_directory / "index.html", html)
    return report_directory / "index.html"


def _write_study_page(results: ResultSet, records_hash: str, runtime: Runtime) -> bool:
    """Write `study.html` unless it is up to date. Return False without groups or visits."""
    report_directory, columns = results.directory / _REPORT_DIRECTORY, find_study_columns(results)
    page_path, fingerprint = (
        report_directory / "study.html",
        f"<!-- {hash_values(records_hash, results.out_of_date)} -->",
    )
    if page_path.exists() and page_path.read_bytes().endswith(fingerprint.encode()):
        return True
    for stale_path in (page_path, *report_directory.glob("study-*.png")):
        stale_path.unlink(missing_ok=True)
    if columns:
        sections = list(build_study_sections(results, columns, report_directory, runtime))
        html = render_template(
            "study.html",
            title=results.directory.name,
            warnings=results.out_of_date,
            sections=sections,
        )
        write_atomically(page_path, html + fingerprint)
    return bool(columns)
