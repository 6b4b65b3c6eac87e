"""Progress display, output and exit status of `estimate`, `quantify` and `run`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import typer

from choroidkit.cli.output import OutputFormat, print_rows, progress, say
from choroidkit.data import issue_types
from choroidkit.data.arrays import Row
from choroidkit.data.issues import Status, Verdict
from choroidkit.pipeline.executors import Execution
from choroidkit.plugin.registry import get_registry
from choroidkit.plugin.runtime import Device, Runtime
from choroidkit.quality.scan_status import find_main_row, format_names
from choroidkit.quality.status import read_issue_types, select_main_cause
from choroidkit.results.result_set import ResultSet, ResultStatus
from choroidkit.results.results import Results, unwrap_results
from choroidkit.results.rows import build_rows

_MAX_TABLE_SCANS = 60
# Above this scan count, the table has one line for each scan: its whole and main regions.
_MAX_DETAILED_SCANS = 3


def run_and_print(
    run_command: Callable[[Execution], Results],
    output_format: OutputFormat,
    device: Device,
    worker_count: int | None,
    scheduler: str | None,
) -> None:
    with progress() as on_progress:
        runtime = Runtime(device, on_progress=partial(on_progress, "This scan"))
        results = run_command(
            Execution(runtime, worker_count, scheduler, say, partial(on_progress, "Scans"))
        )
    result_set = unwrap_results(results)
    if output_format == "table":
        _print_short_table(result_set)
    else:
        print_rows(results, result_set.columns, output_format)
    failures = [
        result
        for result in result_set.result_statuses
        if result.status.status == Status.FAILED and result.verdict != Verdict.REJECTED
    ]
    _print_reasons(failures, result_set)
    for cause in dict.fromkeys(result.status.cause for result in failures):
        if cause != issue_types.OTHER:
            say(f"{cause.heading}. {cause.advice}")
    if grader_note := result_set.grader_filter_note:
        say(grader_note)
    status_counts = result_set.status_counts
    counts_text = ", ".join(
        f"{status_counts[status]} {status}" for status in Status if status_counts[status]
    )
    if rejected_count := status_counts[Status.FAILED] - len(failures):
        counts_text += f" ({rejected_count} rejected in review)"
    say(f"{counts_text or 'No scans'}. Table: {result_set.directory / result_set.table_name}.csv")
    raise typer.Exit(1 if failures else 0)


def _print_short_table(result_set: ResultSet) -> None:
    """Print every measured region or, above `_MAX_DETAILED_SCANS`, one line for each scan."""
    result_statuses = result_set.result_statuses
    is_detailed, rows, messages = len(result_statuses) <= _MAX_DETAILED_SCANS, [], list[str]()
    for record, result in zip(
        result_set.iter_records(), result_statuses[:_MAX_TABLE_SCANS], strict=False
    ):
        name, status = result_set.display_names[record.scan], result.status
        region_rows = build_rows(
            record, "measurements" if record.regions else "estimates", result_set.store
        )
        main_row = find_main_row(region_rows, record.facts.get("pattern"))
        # If the main region failed the scan, print it too, so that the failure is visible.
        required_rows = (region_rows[0], main_row if status.status == Status.FAILED else None)
        printed_rows = [
            row for row in region_rows if row["status"] != Status.FAILED or row in required_rows
        ]
        if not is_detailed:
            printed_rows = [region_rows[0] | {"status": status.status, "region": None}]
            if main_row:
                printed_rows[0][f"{main_row['region']}_um"] = main_row.get("thickness_um")
        for row in printed_rows:
            thickness_px = row.get("thickness_px") if row.get("thickness_um") is None else None
            rows.append(row | {"source": name, "thickness_px": thickness_px})
        messages += (
            _describe_failed_regions(region_rows) if is_detailed and status.failed_regions else []
        )

    column_names = ["source", "eye", "method", "region", "status", "subfoveal_um", "central_um"]
    column_names += ["coverage", *get_registry().headline_columns]
    rows, title = [{name: row.get(name) for name in column_names} for row in rows], None
    if len(result_statuses) == 1:
        title = ", ".join(str(rows[0][name]) for name in column_names[:3] if rows[0][name])
        column_names = column_names[3:]
    print_rows(rows, column_names, "table", title)
    if len(result_statuses) > _MAX_TABLE_SCANS:
        say(f"Only the first {_MAX_TABLE_SCANS} scans are shown.")
    flagged_results = (
        result
        for result in result_statuses[:_MAX_TABLE_SCANS]
        if result.status.status == Status.REVIEW
    )
    _print_reasons(flagged_results, result_set)
    for message in dict.fromkeys(messages):
        say(message)


def _print_reasons(result_statuses: Iterable[ResultStatus], result_set: ResultSet) -> None:
    names_by_reason = defaultdict(list)
    for result in result_statuses:
        names_by_reason[result.status.status, result.status.reason].append(
            result_set.display_names[result.key.scan_id]
        )
    for (status, reason), names in names_by_reason.items():
        say(f"{format_names(names)}: {status}: {reason}")


def _describe_failed_regions(rows: Sequence[Row]) -> Iterator[str]:
    """Yield a sentence for each cause: its name, or the reason if nothing was measured."""
    rows_by_cause = defaultdict(list)
    for row in rows[1:]:
        if row["status"] == Status.FAILED:
            rows_by_cause[select_main_cause(read_issue_types(row))].append(row)
    for cause, failed_rows in rows_by_cause.items():
        # Other reasons give a percentage, which would make a sentence for each scan.
        is_specific = any(row["coverage"] for row in failed_rows)
        names = format_names([str(row["region"]) for row in failed_rows])
        yield f"No figure for {names}: {cause.name if is_specific else failed_rows[0]['reason']}."
