"""Export of the choroid's and the quantifiers' masks as calibrated ImageJ TIFF stacks."""

import numpy as np

from choroidkit import Analysis, Exporter, NewFile, Verdict
from choroidkit_exporters.stacks import write_stack


class MaskExporter(Exporter):
    name = "masks"
    summary = "The choroid and the lumen as calibrated TIFF stacks."
    output_flags = ("export_masks",)

    def export_scan(self, analysis: Analysis, new_file: NewFile) -> str | None:
        if analysis.estimate.bm is None:
            return f"no masks were exported: {analysis.steps.estimator.name} gave no boundaries"
        if analysis.verdict == Verdict.REJECTED:
            return None
        frames = range(len(analysis.scan.frames))
        for name in analysis.masks(0):
            masks = (analysis.masks(frame)[name] * np.uint8(255) for frame in frames)
            with new_file(f"{name}.tif") as path:
                write_stack(path, analysis.scan, masks)
        return None
