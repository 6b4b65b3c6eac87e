from pathlib import Path
from typing import Annotated

import typer

from choroidkit.cli import flags
from choroidkit.cli.output import say
from choroidkit.pipeline.refresh import load_results
from choroidkit.results.result_set import ResultSet
from choroidkit.settings.job import DEFAULT_RESULTS_DIRECTORY
from choroidkit.store.edit_files import DEFAULT_GRADER


def review(
    results: flags.ResultsArgument = DEFAULT_RESULTS_DIRECTORY,
    grader: Annotated[str, typer.Option(help="Whose edits these are.")] = DEFAULT_GRADER,
    blind: Annotated[
        bool, typer.Option("--blind", help="Hide file names and other graders' work.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
) -> None:
    """Check results in a local page, and accept, reject or correct them."""
    from choroidkit.review.server import serve_review
    from choroidkit.review.session import ReviewSession

    serve_review(ReviewSession(_load_results_with_notes(results), grader, blind), port, browser)


def export_labels(
    results: flags.ResultsArgument = DEFAULT_RESULTS_DIRECTORY,
    out: Annotated[Path, typer.Option(help="The folder for the manifest.")] = Path(
        "choroidkit-labels"
    ),
    grader: Annotated[str | None, typer.Option(help="Take only this grader's work.")] = None,
) -> None:
    """Turn reviewed scans into a manifest for `train` and `evaluate`."""
    from choroidkit.review.labels import write_manifest

    manifest_path, frame_count = write_manifest(_load_results_with_notes(results), out, grader)
    say(f"{frame_count} B-scan(s). Manifest: {manifest_path}")


def _load_results_with_notes(results_directory: Path) -> ResultSet:
    results = load_results(results_directory)
    for note in results.notes:
        say(note)
    return results
