"""The scan demo: run the normal pipeline on a simulated volume, and compare with the truth."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

import choroidkit
from choroidkit import Device, Execution, Row, Runtime
from choroidkit_training.simulation import imaging
from choroidkit_training.simulation.anatomy import Eye
from choroidkit_training.simulation.dicom import encode_raster_dicom

logger = logging.getLogger("choroidkit.demo")

EYE = Eye(seed=11, choroid_um=300)
FRAME_COUNT, ROW_COUNT, COLUMN_COUNT = 49, 496, 560
AXIAL_UM, LATERAL_UM, SLICE_UM = 3.9, 11.5, 130.0


def run_scan_demo(
    output_directory: Path,
    device: Device,
    on_progress: Callable[[str, int, int], None],
) -> tuple[list[Row], Path]:
    """Return a table of measured and true values per region, and the report's path."""
    choroidkit.claim_folder(output_directory, ["simulated.dcm"], "demo")
    logger.info("Simulating an eye. Nothing here comes from a real scan.")
    x_um = (torch.arange(COLUMN_COUNT) + 0.5 - COLUMN_COUNT / 2) * LATERAL_UM
    frames = []
    for frame in range(FRAME_COUNT):
        y_um = torch.full_like(x_um, (FRAME_COUNT // 2 - frame) * SLICE_UM)
        view = imaging.View(x_um, y_um, ROW_COUNT, AXIAL_UM, 850.0, seed=frame, section=frame)
        frames.append(imaging.simulate_bscan(EYE, imaging.Device(), view))
        on_progress("Simulating", frame + 1, FRAME_COUNT)
    pixels = torch.stack([frame.pixels for frame in frames]).numpy()
    source = output_directory / "simulated.dcm"
    choroidkit.write_atomically(source, encode_raster_dicom(pixels, AXIAL_UM, LATERAL_UM, SLICE_UM))

    runtime = Runtime(device, on_progress=partial(on_progress, "Measuring"))
    measured = choroidkit.quantify(
        source, cvi=True, out=output_directory, execution=Execution(runtime, say=logger.info)
    )
    [scan] = choroidkit.read(source)
    true_masks = [
        choroidkit.mask_between(bscan.bm.numpy(), bscan.csi.numpy(), ROW_COUNT) for bscan in frames
    ]
    window, (_, row_count, column_count) = scan.window, scan.frames.shape
    cropped_masks = [
        mask[window.top : window.top + row_count, window.left : window.left + column_count]
        for mask in true_masks
    ]
    truth = choroidkit.measure(
        scan,
        mask=cropped_masks,
        cvi=True,
        fovea_column=COLUMN_COUNT / 2,
        fovea_frame=FRAME_COUNT // 2,
    )
    table: list[Row] = [
        {
            "region": row["region"],
            "status": row["status"],
            "thickness_um": row["thickness_um"],
            "true_thickness_um": true_row["thickness_um"],
            "cvi": row["cvi"],
            "cvi_of_true_choroid": true_row["cvi"],
            "data": "simulated",
        }
        for row, true_row in zip(measured, truth.rows, strict=True)
        if not str(row["region"]).endswith(("ring", "half"))
    ]
    return table, choroidkit.report(output_directory)
