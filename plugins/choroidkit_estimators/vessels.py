"""The `learned` lumen segmenter."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pydantic import Field

from choroidkit import Array, Estimate, Options, Runtime, Scan, Segmenter
from choroidkit_estimators.neural import NetworkStep


class VesselOptions(Options):
    weights: Path | None = Field(None, description="A weight file in place of the shipped one.")


class LearnedSegmenter(NetworkStep, Segmenter):
    name = "learned"
    summary = (
        "A small U-Net marks the lumen, where the signal can show it. The default for --vessels."
    )
    options_model = VesselOptions
    neighbours = 2

    def methods_text(self) -> str:
        return (
            f"Lumen was marked by a U-Net with {self.describe_weights()}, taught on simulated "
            "vessels; A-scans whose signal could not show vessels were left out."
        )

    def segment(
        self, scan: Scan, estimate: Estimate, frames: Sequence[int], runtime: Runtime
    ) -> list[Array]:
        from choroidkit_estimators.networks.devices import run_on_device
        from choroidkit_estimators.networks.vessels.inference import segment_lumen

        infer = partial(
            segment_lumen, scan, estimate, frames, self.neighbours, self.weights_path, runtime
        )
        return run_on_device(runtime.device, infer)[0]
