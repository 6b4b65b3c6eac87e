from functools import partial

import typer

from choroidkit.cli import flags
from choroidkit.cli.output import progress, say
from choroidkit.pipeline.refresh import load_results
from choroidkit.plugin.runtime import Runtime
from choroidkit.reporting.site import write_report
from choroidkit.settings.job import DEFAULT_RESULTS_DIRECTORY


def report(results: flags.ResultsArgument = DEFAULT_RESULTS_DIRECTORY) -> None:
    """Write HTML pages that show every result, and open without a network."""
    result_set = load_results(results)
    with progress() as on_progress:
        index_path = write_report(result_set, Runtime(on_progress=partial(on_progress, "Pages")))
    for note in result_set.notes:
        say(note)
    say(f"Report: {index_path}")
    raise typer.Exit(1 if result_set.out_of_date else 0)
