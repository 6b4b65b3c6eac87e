"""An exporter that writes the boundaries as CSV files."""

import numpy as np

from choroidkit import Analysis, Exporter, NewFile


class CurvesExporter(Exporter):
    name = "curves"
    summary = "BM and the CSI as CSV files with a line for each B-scan, in the source's pixels."

    def export_scan(self, analysis: Analysis, new_file: NewFile) -> str | None:
        estimate = analysis.estimate.in_source_pixels(analysis.scan)
        if estimate.bm is None or estimate.csi is None:
            return "no curves were exported: the method gave no boundaries"
        for name, boundary in (("bm", estimate.bm), ("csi", estimate.csi)):
            with new_file(f"{name}.csv") as path:
                np.savetxt(path, boundary, "%.2f", ",")
        return None
