"""Compare a trained vessel network with its initial weights."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from choroidkit import Array, Estimate, Frames, Geometry, LabelledBScan, Row, Runtime, Scan
from choroidkit_estimators.networks.weight_file import get_shipped_weights_path
from choroidkit_estimators.vessels import LearnedSegmenter, VesselOptions
from choroidkit_training.simulation.anatomy import Eye
from choroidkit_training.simulation.imaging import Device, View, simulate_bscan

_SIMULATED_EYE_COUNT = 12
_NOISE_SIGMA = 5.0


def compare_segmenters(
    initial_weights: Path | None,
    trained_weights: Path,
    held_out: Sequence[LabelledBScan],
    runtime: Runtime,
) -> list[Row]:
    """Return the metrics of both weight files. `initial_weights` None means the shipped ones.

    A constant output would be the most robust to noise, so Dice on simulated eyes is reported too.
    """
    baseline_weights = initial_weights or get_shipped_weights_path("learned")
    metrics = [
        _compute_metrics(path, held_out, runtime) for path in (baseline_weights, trained_weights)
    ]
    names = (
        "dice on simulated eyes",
        "share of columns with a value",
        "change under noise of SD 5",
    )
    return [
        {"measure": "vessel_fraction", "statistic": name, "before": before, "after": after}
        for name, before, after in zip(names, *metrics, strict=True)
    ]


def _compute_metrics(
    weights_path: Path, examples: Sequence[LabelledBScan], runtime: Runtime
) -> list[float | None]:
    """Return the means of Dice, column coverage and the lumen fraction's change under noise."""
    segmenter = LearnedSegmenter(VesselOptions(weights=weights_path))

    def segment_image(image: Array, geometry: Geometry, bm: Array, csi: Array) -> Array:
        estimate = Estimate((csi - bm)[None], bm=bm[None], csi=csi[None])
        return segmenter.segment(Scan(Frames.of(image), geometry), estimate, [0], runtime)[0]

    dice_scores, coverages, changes = [], [], []
    x_um = (torch.arange(400) - 200) * 12.0
    for seed in range(_SIMULATED_EYE_COUNT):
        view = View(x_um, 0 * x_um, 300, 4, 450)
        scan = simulate_bscan(Eye(seed, 140 + 25 * seed), Device(), view)
        lumen = segment_image(
            scan.pixels.numpy(), Geometry("line", 4, 12), scan.bm.numpy(), scan.csi.numpy()
        )
        predicted, truth = np.ma.filled(lumen, False), scan.lumen.numpy()
        dice_scores.append(2 * (predicted & truth).sum() / (predicted.sum() + truth.sum()))
    for example in examples:
        noise = np.random.default_rng(0).normal(0, _NOISE_SIGMA, example.image.shape)
        images = example.image, (example.image + noise).round().clip(0, 255).astype(np.uint8)
        clean, noisy = (
            segment_image(image, example.scan.geometry, example.bm, example.csi) for image in images
        )
        is_labelled = example.csi > example.bm
        is_compared = is_labelled & ~np.ma.getmaskarray(clean)[0] & ~np.ma.getmaskarray(noisy)[0]
        coverages += [is_compared.sum() / is_labelled.sum()] if is_labelled.any() else []
        if is_compared.any():
            changes.append(
                abs(clean[:, is_compared].sum() - noisy[:, is_compared].sum())
                / (example.csi - example.bm)[is_compared].sum()
            )
    return [
        float(np.mean(values)) if values else None for values in (dice_scores, coverages, changes)
    ]
