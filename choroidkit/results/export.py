"""Run exporters on one scan or on a whole result set."""

from collections.abc import Sequence
from pathlib import Path

from choroidkit.analysis.scan_analysis import Analysis
from choroidkit.errors import ScanError, describe
from choroidkit.io.messages import logger
from choroidkit.io.output_directory import OutputDirectory, lock_output_directory
from choroidkit.plugin.registry import wrap_plugin_errors
from choroidkit.plugin.runtime import Runtime
from choroidkit.plugin.steps import BaseExporter, is_overridden
from choroidkit.results.results import Results


def export_scan(
    analysis: Analysis,
    exporters: Sequence[BaseExporter[Analysis, Results]],
    directory: OutputDirectory,
    prefix: str,
) -> list[str]:
    """Run `exporters` on `analysis`, and return their notes on what they omitted."""
    notes = []
    for exporter in exporters:
        with wrap_plugin_errors(exporter):
            notes.append(
                exporter.export_scan(analysis, lambda name: directory.create_file(prefix + name))
            )
    return [note for note in notes if note]


def export_results(
    results: Results,
    exporters: Sequence[BaseExporter[Analysis, Results]],
    output_directory: Path,
    runtime: Runtime,
) -> list[Path]:
    """Run `exporters` on `results`, and return the paths of the files that they wrote."""
    written_paths = []
    for exporter in exporters:
        with lock_output_directory(output_directory, f"export-{exporter.name}") as directory:
            exports_scans = is_overridden(type(exporter), BaseExporter, "export_scan")
            for result in results.scans() if exports_scans else ():
                try:
                    prefix = f"{result.scan}.{result.method}."
                    notes = export_scan(result.analysis(runtime), [exporter], directory, prefix)
                    directory.remove_stale(prefix)
                except ScanError as error:
                    notes = [f"left out: {describe(error)}"]
                for note in notes:
                    logger.warning(f"{result.source}: {note}.")
            with wrap_plugin_errors(exporter):
                exporter.export_results(results, directory.create_file)
            written_paths += [output_directory / name for name in sorted(directory.written_names)]
    return written_paths
