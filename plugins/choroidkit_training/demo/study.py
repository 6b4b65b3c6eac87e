"""The study demo: run a simulated trial from its scans to its summary table and plot."""

import csv
import io
import logging
import statistics
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PIL import Image

import choroidkit
from choroidkit import Device, Execution, Row, Runtime
from choroidkit_training.simulation import trial

logger = logging.getLogger("choroidkit.demo")

REGION = "3mm"


def run_study_demo(
    output_directory: Path,
    device: Device,
    on_progress: Callable[[str, int, int], None],
) -> tuple[list[Row], Path]:
    """Return a table of measured and true changes, and the path of the report's study page."""
    choroidkit.claim_folder(output_directory, ["exports", "list.csv"], "demo")
    logger.info("Simulating a trial. Nothing here comes from a real scan.")
    scan_list, true_changes = io.StringIO(), defaultdict(list)
    writer = csv.writer(scan_list)
    writer.writerow(["path", "subject", "arm", "age", "eye", "visit", "axial_um", "lateral_um"])
    for number, scan in enumerate(trial.simulate_trial(), 1):
        name, png = f"exports/{number:03d}.png", io.BytesIO()
        Image.fromarray(scan.pixels).save(png, "PNG", compress_level=1)
        choroidkit.write_atomically(output_directory / name, png.getvalue())
        cells = [scan.subject, scan.arm, scan.age, scan.eye, scan.visit]
        writer.writerow([name, *cells, trial.AXIAL_UM, trial.LATERAL_UM])
        true_changes[scan.arm, scan.visit].append(scan.change_um)
        on_progress("Simulating", number, 16 * trial.SUBJECTS_PER_ARM)
    choroidkit.write_atomically(output_directory / "list.csv", scan_list.getvalue())

    execution = Execution(
        Runtime(device), say=logger.info, on_progress=partial(on_progress, "Measuring")
    )
    choroidkit.quantify(output_directory / "list.csv", out=output_directory, execution=execution)
    rows = choroidkit.summarise(
        output_directory, by="arm", change=True, out=output_directory / "summary", say=logger.info
    )
    true_means = {key: statistics.mean(values) for key, values in true_changes.items()}
    table: list[Row] = []
    for row in rows:
        if (row["region"], row["measure"]) == (REGION, "change_um"):
            arm_mean, control_mean = (
                true_means[str(arm), str(row["visit"])] for arm in (row["arm"], "control")
            )
            table.append(
                {name: row[name] for name in ("arm", "visit", "region", "n")}
                | {"change_um": row["mean"], "true_change_um": arm_mean}
                | {
                    f"difference{suffix}_um": row[f"difference{suffix}"]
                    for suffix in ("", "_low", "_high")
                }
                | {"true_difference_um": arm_mean - control_mean if row["versus"] else None}
                | {"data": "simulated"}
            )
    return table, choroidkit.report(output_directory).with_name("study.html")
