"""The columns that the core writes. Quantifiers declare their own."""

from choroidkit.plugin.steps import Column

LEADING_COLUMNS = (
    Column("scan", "", "Stable id, made from the source's name and full path"),
    Column("source", "", "Absolute path of the file, or of the folder for a scan of many files"),
    Column("eye", "", "`left` or `right`; empty when unknown"),
    Column("method", "", "The estimator that gave the boundaries or thickness"),
    Column("region", "", "See the list of regions"),
    Column("frame", "", "Index of the B-scan, from 0; in `frames.csv` only"),
    Column("status", "", "`ok`, `review` (measured, but a person should look) or `failed`"),
    Column("reason", "", "Why the status is not `ok`"),
    Column("issues", "", "The [code](reasons.md) of each reason, joined by `;`"),
    Column("failed_regions", "", "The regions with no figures; in `measurements-wide.csv` only"),
    Column("out_of_date", "", "Why the row no longer holds; present only while some row does not"),
    Column(
        "coverage",
        "fraction",
        "Share of the region that has a thickness, seen or inferred",
        "Coverage",
    ),
    Column(
        "inferred",
        "fraction",
        "Share of the region whose CSI was bridged, or follows a grader's line nearby",
        "Inferred",
    ),
)
TRAILING_COLUMNS = (
    Column(
        "thickness_at_least_um",
        "um",
        "Lower bound on the mean, where the CSI was lost",
        "At least (µm)",
        1,
    ),
    Column("pattern", "", "`line`, `raster`, `radial`, `circle` or `stack`"),
    Column("frames", "", "Number of B-scans"),
    Column("axial_um", "um", "Height of a pixel"),
    Column("lateral_um", "um", "Width of a pixel, after any correction for axial length"),
    Column("slice_um", "um", "Median distance between the B-scans of a raster"),
    Column("scale_source", "", "Where the pixel size came from"),
    Column("axial_length_mm", "mm", "The eye's axial length, if given or stored"),
    Column("lateral_factor", "ratio", "Correction applied for axial length; empty if none was"),
    Column("fovea_frame", "", "B-scan through the fovea, from 0"),
    Column("fovea_column", "px", "Its distance from the left edge of the source image", decimals=1),
    Column(
        "fovea_source",
        "",
        "`detected`, `detected by` another method, `user`, `grader`, or else the `scan centre`",
    ),
    Column(
        "signal_quality_db",
        "dB",
        "Contrast of the retina over its speckle; higher is clearer",
        "Signal (dB)",
        1,
    ),
    Column("cross_check_um", "um", "The cross-check's thickness minus this method's", decimals=1),
    Column("cross_check_px", "px", "The same in pixels", decimals=1),
    Column("instrument", "", "The device's model, if the file names it"),
    Column("intensity", "", "How the stored values became 8 bits"),
    Column("scan_time", "", "Time of day of the scan, as the file states it"),
    Column("scan_date", "", "Its date; only with `--scan-date`"),
    Column("grader", "", "Whose edits or verdict were applied"),
    Column("edited", "", "`yes` when a person changed a boundary or the fovea"),
    Column(
        "verdict",
        "",
        "`accepted`, `rejected`, `disputed`, or `accepted earlier` for an older estimate",
    ),
    Column("settled_by", "", "Who chose between graders; present only where someone has"),
    Column(
        "table_of", "", "Whose edits alone the table takes; only with `--grader` or `--no-edits`"
    ),
    Column("notes", "", "How the scan was read, where that is worth knowing"),
    Column("result", "", "Absolute path of the `.npz`; in `estimates.csv` only"),
)
CORE_COLUMN_NAMES = frozenset(column.name for column in (*LEADING_COLUMNS, *TRAILING_COLUMNS))
