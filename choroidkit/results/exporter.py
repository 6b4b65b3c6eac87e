"""The public base class of exporters."""

from choroidkit.analysis.scan_analysis import Analysis
from choroidkit.plugin.steps import BaseExporter
from choroidkit.results.results import Results


class Exporter(BaseExporter[Analysis, Results]):
    """Writes files for each scan, for the results as a whole, or both.

    Override `export_scan(analysis, new_file)`, `export_results(results, new_file)` or both.
    """
