"""Choroidal thickness and vascularity from OCT scans.

This is the public API, and with `choroidkit.testing` and `choroidkit.cli` all that a plugin
may import.
"""

from choroidkit.analysis.scan_analysis import Analysis
from choroidkit.api import (
    estimate,
    export,
    forget,
    info,
    measure,
    open_results,
    quantify,
    read,
    report,
    run,
)
from choroidkit.data import issue_types
from choroidkit.data.arrays import Array, Pixels, Row
from choroidkit.data.bscan import BScan, edges_of, mask_between, rows_between
from choroidkit.data.estimate import Estimate, Fovea, Patch
from choroidkit.data.frames import MAX_FRAMES, STRETCHED, Frames, check_size, to_8_bits
from choroidkit.data.geometry import Eye, Geometry, Paths, Pattern, ScaleOrigin, is_same_pixel_size
from choroidkit.data.issues import Issue, IssueType, Scope, Status, Verdict
from choroidkit.data.options import Options
from choroidkit.data.read_options import Reading, ReadingOptions
from choroidkit.data.scan import Fundus, Scan, Window
from choroidkit.errors import (
    ChoroidkitError,
    DeclinedError,
    NotAScanError,
    ScanError,
    UsageError,
    describe,
)
from choroidkit.figures.scan_images import pictures
from choroidkit.inputs.image_file import open_image
from choroidkit.inputs.manifest import LabelledBScan, ManifestRow, read_manifest
from choroidkit.inputs.masks import MASK_SUFFIXES, MaskFile
from choroidkit.inputs.nifti import NIFTI_MARK, NiftiFile
from choroidkit.inputs.overlays import fill_overlay
from choroidkit.inputs.preprocessing import block_means
from choroidkit.io.atomic import write_atomically
from choroidkit.io.hashing import file_hash
from choroidkit.io.output_directory import claim_folder
from choroidkit.pipeline.executors import Execution
from choroidkit.plugin.hookspecs import hookimpl
from choroidkit.plugin.runtime import Device, Runtime
from choroidkit.plugin.steps import (
    Candidate,
    Column,
    Estimator,
    NewFile,
    Profiles,
    Quantifier,
    Reader,
    Segmenter,
    Step,
)
from choroidkit.quality.signal_quality import signal_levels
from choroidkit.regions import Region
from choroidkit.results.causes import cause_of, is_usable
from choroidkit.results.exporter import Exporter
from choroidkit.results.results import Result, Results
from choroidkit.results.rows import wide_name
from choroidkit.settings.pipeline_file import read_toml
from choroidkit.study.api import change, summarise
from choroidkit.study.evaluation.accuracy import evaluate, score
from choroidkit.study.evaluation.comparison import compare
from choroidkit.study.evaluation.inter_rater import agreement
from choroidkit.surface import fit_surface, is_too_wide
from choroidkit.surface.grid import get_approximate_pixel_um
from choroidkit.version import __version__

__all__ = [
    "MASK_SUFFIXES",
    "MAX_FRAMES",
    "NIFTI_MARK",
    "STRETCHED",
    "Analysis",
    "Array",
    "BScan",
    "Candidate",
    "ChoroidkitError",
    "Column",
    "DeclinedError",
    "Device",
    "Estimate",
    "Estimator",
    "Execution",
    "Exporter",
    "Eye",
    "Fovea",
    "Frames",
    "Fundus",
    "Geometry",
    "Issue",
    "IssueType",
    "LabelledBScan",
    "ManifestRow",
    "MaskFile",
    "NewFile",
    "NiftiFile",
    "NotAScanError",
    "Options",
    "Patch",
    "Paths",
    "Pattern",
    "Pixels",
    "Profiles",
    "Quantifier",
    "Reader",
    "Reading",
    "ReadingOptions",
    "Region",
    "Result",
    "Results",
    "Row",
    "Runtime",
    "ScaleOrigin",
    "Scan",
    "ScanError",
    "Scope",
    "Segmenter",
    "Status",
    "Step",
    "UsageError",
    "Verdict",
    "Window",
    "__version__",
    "agreement",
    "block_means",
    "cause_of",
    "change",
    "check_size",
    "claim_folder",
    "compare",
    "describe",
    "edges_of",
    "estimate",
    "evaluate",
    "export",
    "file_hash",
    "fill_overlay",
    "fit_surface",
    "forget",
    "get_approximate_pixel_um",
    "hookimpl",
    "info",
    "is_same_pixel_size",
    "is_too_wide",
    "is_usable",
    "issue_types",
    "mask_between",
    "measure",
    "open_image",
    "open_results",
    "pictures",
    "quantify",
    "read",
    "read_manifest",
    "read_toml",
    "report",
    "rows_between",
    "run",
    "score",
    "signal_levels",
    "summarise",
    "to_8_bits",
    "wide_name",
    "write_atomically",
]
