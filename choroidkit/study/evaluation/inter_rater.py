"""Agreement between two graders, on the scans that both reviewed."""

import os
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path

from choroidkit.data.arrays import Row
from choroidkit.data.options import format_unknown_name
from choroidkit.edits.actions import Edits, RejectAction
from choroidkit.errors import ScanError, UsageError
from choroidkit.io.csv_writer import save_csv
from choroidkit.io.messages import MessageCallback, ignore_message, logger, route_messages_to_say
from choroidkit.io.output_directory import lock_output_directory
from choroidkit.pipeline.refresh import resolve_result_set
from choroidkit.plugin.runtime import Runtime
from choroidkit.results.result_set import ResultSet, iter_latest_records
from choroidkit.results.results import Results
from choroidkit.results.rows import TableHeader, get_list_columns
from choroidkit.settings.job import DEFAULT_RESULTS_DIRECTORY
from choroidkit.store.analysis_loader import load_analysis
from choroidkit.study.evaluation.comparison import compare

DEFAULT_AGREEMENT_DIRECTORY = Path("choroidkit-agreement")


class _Outcome(StrEnum):
    """One grader's treatment of a scan, as `verdicts.csv` lists it."""

    ACCEPTED = "accepted as it was"
    CORRECTED = "corrected"
    REJECTED = "rejected"


@route_messages_to_say
def agreement(
    results: str | os.PathLike[str] | Results = DEFAULT_RESULTS_DIRECTORY,
    *,
    graders: Sequence[str] = (),
    out: str | os.PathLike[str] = DEFAULT_AGREEMENT_DIRECTORY,
    say: MessageCallback = ignore_message,
) -> list[Row]:
    """Compare two graders' measurements of the scans that both reviewed.

    Args:
        results: A results directory, or the return value of `open_results`.
        graders: The two graders' names; optional if `results` has edits by exactly two.
        out: An output directory for each grader's table, the verdicts, statistics and plots.
        say: Called with the counts of verdicts, and with each warning.

    Returns:
        The rows of `compare`. Differences are the second grader's values minus the first's.

    Raises:
        UsageError: If `graders` does not identify two known graders, or no scan was reviewed and
            measured by both.
    """
    result_set = resolve_result_set(results)
    store, names = result_set.store, _resolve_grader_pair(result_set, graders)
    tables: list[list[Row]] = [[], []]
    verdicts: list[Row] = []
    for record in iter_latest_records(result_set):
        edit_files = store.get_scan_directory(record.scan).edit_files
        try:
            edit_pair = [edit_files.load_for_grader(name, record.content) for name in names]
            if not all(edits.active_actions for edits in edit_pair):
                continue
            analysis = load_analysis(record, store, Runtime(), apply_edits=False)
        except ScanError as error:
            logger.warning(f"{record.source.path}: left out: {error}")
            continue
        identity = {"scan": record.scan, "source": record.source.path}
        first_outcome, second_outcome = map(_classify_outcome, edit_pair)
        verdicts.append({**identity, "first": first_outcome, "second": second_outcome})
        for table, edits in zip(tables, edit_pair, strict=True):
            analysis.apply_edits(edits)
            table += ({**identity, **row, **get_list_columns(record)} for row in analysis.rows)
    if not verdicts:
        raise UsageError(f"{store.path}: no scan was reviewed by both {' and '.join(names)}")

    with lock_output_directory(Path(out), "agreement") as output_directory:
        file_names = [f"grader-{name}.csv" for name in names]
        for file_name, table in zip(file_names, tables, strict=True):
            save_csv(output_directory, file_name, TableHeader(table).names, table)
        save_csv(output_directory, "verdicts.csv", list(verdicts[0]), verdicts)
        output_directory.remove_stale()
        logger.info(f"{len(verdicts)} scan(s) were reviewed by both {' and '.join(names)}:")
        outcome_counts = Counter((row["first"], row["second"]) for row in verdicts)
        for (first, second), count in outcome_counts.most_common():
            suffix = ", so their figures are the same" * (first == second == _Outcome.ACCEPTED)
            logger.info(f"  {count}: {names[0]} {first}, {names[1]} {second}{suffix}")
        logger.info("In each region, `n` counts those of them that have a figure from both.")
        if not any(
            first_row["thickness_px"] and second_row["thickness_px"]
            for first_row, second_row in zip(*tables, strict=True)
        ):
            raise UsageError(f"{store.path}: none of them has figures from both; see {out}")
        first_path, second_path = (output_directory.path / name for name in file_names)
        return compare(first_path, second_path, unreviewed=True, out=out, say=say)


def _classify_outcome(edits: Edits) -> _Outcome:
    if isinstance(edits.verdict, RejectAction):
        return _Outcome.REJECTED
    return _Outcome.CORRECTED if edits.corrections else _Outcome.ACCEPTED


def _resolve_grader_pair(results: ResultSet, requested_names: Sequence[str]) -> list[str]:
    """Return the two case-folded `requested_names`, or else the only two graders of `results`."""
    all_edits = (
        edits
        for scan_directory in results.store.iter_scan_directories()
        for edits in scan_directory.edit_files.load_readable()
    )
    known_names = sorted({edits.grader.casefold() for edits in all_edits if edits.active_actions})
    names = list(dict.fromkeys(name.strip().casefold() for name in requested_names)) or known_names
    for name in names:
        if name not in known_names:
            raise UsageError(format_unknown_name("grader", name, known_names))
    if len(names) != 2:
        raise UsageError(
            f"{results.directory}: name two graders with --grader; it has the work of "
            f"{', '.join(known_names) or 'none'}"
        )
    return names
