"""The error after six ground-truth CSI annotations, on simulated volumes with a hidden centre."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tifffile
import torch
from simulated_data import simulate_eyes

import choroidkit
from choroidkit.edits.actions import DrawAction
from choroidkit.pipeline.refresh import load_results
from choroidkit.review.session import ReviewSession
from choroidkit.surface.frame_suggestion import suggest_next_frame
from choroidkit_training.simulation.imaging import View, simulate_bscan

SHAPE, AXIAL_UM, WIDTH_UM = (49, 420, 384), 3.9, 6600
MAX_ANNOTATIONS = 6


def simulate_hidden_centre(rng, eye, device):
    """Return (pixels, bm, csi) of a volume whose centre has no signal below the inner choroid.

    The signal ends at one third of the choroid's thickness.
    """
    frame_count, row_count, column_count = SHAPE
    x_um = (torch.arange(column_count) + 0.5 - column_count / 2) * WIDTH_UM / column_count
    radius_um, frames = rng.uniform(1500, 2300), []
    for index, y_um in enumerate(np.linspace(WIDTH_UM / 2, -WIDTH_UM / 2, frame_count)):
        view = View(x_um, torch.full_like(x_um, y_um), row_count, AXIAL_UM, 650, 0.02, index, index)
        scan = simulate_bscan(eye, device, view)
        pixels, bm, csi = (tensor.numpy() for tensor in (scan.pixels, scan.bm, scan.csi))
        is_deep = np.arange(row_count)[:, None] > bm + (csi - bm) / 3
        background = np.resize(pixels[:40], pixels.shape)
        is_hidden = is_deep & (np.hypot(x_um.numpy(), y_um) < radius_um)
        frames.append((np.where(is_hidden, background, pixels), bm, csi))
    return map(np.stack, zip(*frames, strict=True))


def check_edit_propagation(_):
    max_errors_um, annotation_counts, empty_field_counts = [], [], []
    for rng, eye, device in simulate_eyes("hidden centres", 12, 200, 450):
        pixels, bm, csi = simulate_hidden_centre(rng, eye, device)
        with TemporaryDirectory() as directory:
            tifffile.imwrite(path := Path(directory, "a.tif"), pixels)
            scale = {"lateral_um": WIDTH_UM / SHAPE[2], "slice_um": WIDTH_UM / (SHAPE[0] - 1)}
            choroidkit.quantify(
                path, out=Path(directory, "out"), eye="right", axial_um=AXIAL_UM, **scale
            )
            session = ReviewSession(load_results(Path(directory, "out")), "truth", blind=False)
            empty_field_counts.append(
                np.isinf(compute_field_errors(session.open_scan(0).analysis, csi - bm)).sum()
            )
            for _ in range(MAX_ANNOTATIONS):
                scan_state = session.open_scan(0)
                frame = suggest_next_frame(scan_state.analysis.estimate, scan_state.analysis.scan)
                if frame is not None:
                    points = [(x + 0.5, row) for x, row in enumerate(csi[frame].tolist())]
                    action = DrawAction(frame=frame, boundary="csi", points=points, steers=True)
                    session.add_action(
                        0, action, scan_state.grader_edits.revision, scan_state.display_hash
                    )
            annotation_counts.append(len(session.open_scan(0).grader_edits.corrections))
            max_errors_um.append(
                compute_field_errors(session.open_scan(0).analysis, csi - bm).max()
            )
    print(
        f"{len(max_errors_um)} volumes, with {min(empty_field_counts)} "
        f"to {max(empty_field_counts)} of 9 fields empty; "
        f"after {min(annotation_counts)} to {max(annotation_counts)} strokes "
        f"the worst field is off by "
        f"{', '.join(f'{error_um:.1f}' for error_um in sorted(max_errors_um))} um"
    )


def compute_field_errors(analysis, true_thickness_px):
    """Return the absolute error in um of each ETDRS field, or infinity where it has no value."""
    return np.array(
        [
            abs((row["thickness_um"] or np.inf) - region.mean(true_thickness_px) * AXIAL_UM)
            for region, row in zip(analysis.regions, analysis.rows, strict=True)
            if region.name == "central"
            or (region.name.startswith(("inner", "outer")) and region.name[-4:] not in "ring half")
        ]
    )
