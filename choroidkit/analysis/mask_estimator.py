"""An estimator that takes its boundaries from an in-memory mask."""

from choroidkit.data.arrays import Array
from choroidkit.data.estimate import Estimate
from choroidkit.data.scan import Scan
from choroidkit.inputs.masks import MaskFile
from choroidkit.plugin.runtime import Runtime
from choroidkit.plugin.steps import Estimator


class InMemoryMaskEstimator(Estimator):
    name = "mask"
    summary = "The user's own choroid mask."
    gives = ("boundaries",)
    reads_pixels = False

    def __init__(self, mask: Array, label: str) -> None:
        super().__init__()
        self._mask, self._label = mask, str(label)

    def estimate(self, scan: Scan, runtime: Runtime) -> Estimate:
        return MaskFile(self._mask, self._label).estimate(scan, runtime)
