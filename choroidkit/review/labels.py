"""Export accepted and corrected frames as a manifest for `train` and `evaluate`."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from choroidkit.analysis.scan_analysis import Analysis
from choroidkit.data.arrays import Row
from choroidkit.data.bscan import BScan
from choroidkit.data.estimate import BOUNDARY_NAMES
from choroidkit.data.issues import Verdict
from choroidkit.edits.actions import MoveFoveaAction
from choroidkit.errors import ScanError, UsageError
from choroidkit.io.csv_writer import save_csv
from choroidkit.io.messages import logger
from choroidkit.io.output_directory import OutputDirectory, lock_output_directory
from choroidkit.io.table_reader import normalise_heading
from choroidkit.plugin.runtime import Runtime
from choroidkit.results.result_set import ResultSet, iter_latest_records
from choroidkit.settings.processing_config import ProcessingConfig
from choroidkit.store.analysis_loader import load_analysis
from choroidkit.store.schema import Record

# Per scan. Adjacent frames add little information, and would outweigh the single-line scans.
_MAX_ACCEPTED_FRAMES = 18


def write_manifest(results: ResultSet, output_path: Path, grader: str | None) -> tuple[Path, int]:
    """Write the manifest into `output_path`, and return its path and its row count.

    Images and curves are copied, so the manifest depends on neither the scans nor the results.
    """
    store, rows = results.store, list[Row]()
    with lock_output_directory(output_path, "export-labels") as output_directory:
        output_directory.check_writable(["manifest.csv"])
        for record in iter_latest_records(results):
            try:
                effective = store.get_scan_directory(record.scan).edit_files.load_effective(
                    record.content, ProcessingConfig(grader=grader)
                )
                if effective.edits and effective.edits.disputed_by:
                    logger.warning(
                        f"{record.source.path}: left out until the graders' disagreement is settled"
                    )
                elif effective.edits:
                    analysis = load_analysis(record, store, Runtime(), apply_edits=False)
                    analysis.apply_edits(effective.edits)
                    rows += _export_frames(record, analysis, output_directory)
            except ScanError as error:
                logger.warning(f"{record.source.path}: left out: {error}")
        if not rows:
            raise UsageError(
                f"{store.path}: there is no accepted or corrected scan that can be opened"
            )
        if any(row["subject"] == row["scan"] for row in rows):
            logger.warning(
                "Without a `subject` column each scan counts as a person: edit the manifest to "
                "join a person's scans."
            )
        save_csv(output_directory, "manifest.csv", list(rows[0]), rows)
        output_directory.remove_stale()
    return output_path / "manifest.csv", len(rows)


def _export_frames(
    record: Record, analysis: Analysis, output_directory: OutputDirectory
) -> Iterator[Row]:
    edits, scan, fovea = analysis.edits, analysis.scan, analysis.estimate.fovea
    assert edits is not None
    corrected_frames = {
        action.frame for action in edits.corrections if not isinstance(action, MoveFoveaAction)
    }
    accepted_frames = (
        scan.frames.spread(_MAX_ACCEPTED_FRAMES) if analysis.verdict == Verdict.ACCEPTED else []
    )
    subject = {normalise_heading(name): value for name, value in record.source.columns.items()}.get(
        "subject"
    )
    for frame in (
        sorted({*corrected_frames, *accepted_frames})
        if analysis.verdict != Verdict.REJECTED
        else ()
    ):
        bscan = BScan(scan, analysis.estimate, frame)
        curves = {name: bscan.curve(name) for name in BOUNDARY_NAMES}
        curves["csi"][analysis.estimate.bridged[frame]] = np.nan  # interpolated, so not a label
        if np.isnan(curves["csi"] - curves["bm"]).all():
            continue
        stem = f"b-scans/{record.scan}-{frame}"
        image_buffer, curves_buffer = io.BytesIO(), io.BytesIO()
        Image.fromarray(np.ascontiguousarray(bscan.image)).save(image_buffer, "PNG")
        fovea_column = np.array(fovea.column if fovea and fovea.frame == frame else np.nan)
        np.savez(curves_buffer, allow_pickle=False, fovea=fovea_column, **curves)
        output_directory.write(f"{stem}.png", image_buffer.getvalue())
        output_directory.write(f"{stem}.npz", curves_buffer.getvalue())
        yield {
            "image": f"{stem}.png",
            "curves": f"{stem}.npz",
            "subject": subject or record.scan,
            "axial_um": scan.geometry.axial_um,
            "lateral_um": scan.geometry.lateral_um,
            "scan": record.scan,
            "grader": edits.grader,
            "origin": (
                f"{record.key.method}, {'corrected' if frame in corrected_frames else 'accepted'}"
            ),
        }
