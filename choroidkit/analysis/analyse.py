"""The single code path from a scan to its rows, for commands, the API, `evaluate` and review."""

from collections.abc import Iterator
from dataclasses import replace

from choroidkit.analysis.estimation import estimate_scan
from choroidkit.analysis.fovea import is_fovea_specified, select_fovea
from choroidkit.analysis.scan_analysis import Analysis
from choroidkit.analysis.step_factory import StepSet
from choroidkit.data.estimate import DETECTED_BY, Estimate
from choroidkit.data.read_options import Reading
from choroidkit.data.scan import Scan
from choroidkit.inputs.loading import preprocess_scan
from choroidkit.plugin.runtime import Runtime
from choroidkit.quality.plausibility import find_anatomy_issues
from choroidkit.regions.grids import POSTERIOR_POLE
from choroidkit.settings.processing_config import OutputOptions


def analyse_scan(
    scan: Scan,
    read_options: Reading,
    steps: StepSet,
    runtime: Runtime,
    stored: Estimate | None = None,
    detect_fovea: bool = True,
) -> Analysis:
    """Preprocess `scan`, as its reader returned it, and return its analysis.

    If `stored` is given, the estimator does not run. Its arrays are in source image pixels, and its
    fovea is in the preprocessed scan's pixels. If `detect_fovea` is True, the fovea estimator of
    `steps` supplies a missing fovea.
    """
    file_geometry = scan.geometry
    scan = preprocess_scan(scan, read_options, steps.estimator.reads_pixels)
    scan = replace(scan, notes=(*scan.notes, *_iter_unused_flag_notes(steps.config.outputs, scan)))
    if stored is None:
        computed = estimate_scan(scan, steps.estimator, runtime, steps.cross_check_estimator)
        # Round as the store does, so that a later run reproduces the same digits.
        stored = replace(computed.in_source_pixels(scan), fovea=computed.fovea)
    estimate = replace(stored.in_scan_pixels(scan), fovea=stored.fovea)
    lacks_fovea = not (estimate.fovea or is_fovea_specified(scan, read_options))
    has_regions = scan.geometry.pattern != "circle" and estimate.measured.any()
    if (detector := steps.fovea_estimator) and detect_fovea and lacks_fovea and has_regions:
        fovea = estimate_scan(scan, detector, runtime).fovea
        estimate = replace(
            estimate, fovea=fovea and fovea._replace(source=DETECTED_BY + detector.name)
        )
    fovea = select_fovea(scan, estimate, read_options)
    issues = find_anatomy_issues(scan, estimate, fovea, file_geometry)
    scan = replace(scan, doubts=(*scan.doubts, *issues))
    return Analysis(scan, estimate, steps, read_options, runtime)


def _iter_unused_flag_notes(outputs: OutputOptions, scan: Scan) -> Iterator[str]:
    if outputs.point_mm and scan.geometry.pattern != "line":
        yield "the flag --point-mm was not used: it is for single lines"
    if outputs.grid and scan.geometry.pattern not in ("raster", "radial"):
        yield "the flag --grid was not used: it is for rasters and radial sets"
    if outputs.grid_mm and outputs.grid in (None, POSTERIOR_POLE):
        yield "the flag --grid-mm was not used: it needs --grid with a number"
    if outputs.width_mm and scan.geometry.pattern == "circle":
        yield "the flag --width-mm was not used: a circle has no fovea"
