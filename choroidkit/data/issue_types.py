"""The table of issue types: each code with its message, severity, affected measures and advice.

Codes are stored with results, so they never change. A plugin adds its own in `Step.issue_types`.
"""

from functools import partial

from choroidkit.data.issues import Issue, IssueType, Scope, Status
from choroidkit.errors import describe, is_access_error

CORE_TYPES: dict[str, IssueType] = {}


def _define_type(
    severity: Status,
    code: str,
    name: str,
    advice: str,
    template: str = "",
    measures: Scope | tuple[str, ...] = Scope.ALL,
) -> IssueType:
    CORE_TYPES[code] = IssueType(code, name, advice, template, severity, measures)
    return CORE_TYPES[code]


_define_review = partial(_define_type, Status.REVIEW)
_define_failure = partial(_define_type, Status.FAILED)
_DRAW_CSI = "Draw the CSI in `choroidkit review`, or scan again with enhanced depth imaging."
_REVIEW = "Look at it in `choroidkit review`, and accept, correct or reject it."
_RERUN = "Run `choroidkit quantify`."
_FIX_AND_RERUN = "Put right what the reason names, and run `choroidkit quantify` again."

# Graders
REJECTED = _define_failure(
    "rejected",
    "rejected by a grader",
    "Undo that in `choroidkit review`, if it was a slip.",
    "rejected in review: {reason}",
)
DISPUTED = _define_review(
    "disputed",
    "the graders disagree",
    "Choose whose work to keep in `choroidkit review`. With `--blind` that is not offered.",
    "the graders disagree ({graders})",
)
ACCEPTED_RESULT_REPLACED = _define_review(
    "accepted_result_replaced",
    "an accepted result had to be measured again",
    "Look at the new result in `choroidkit review`, and accept it again.",
    "a grader accepted an earlier result, which had to be measured again",
)
MARKED_UNMEASURABLE = _define_failure(
    "marked_unmeasurable",
    "marked unmeasurable by a grader",
    "Draw the CSI there in `choroidkit review`, if that was a slip.",
    "a grader marked {part} unmeasurable",
    Scope.CHOROID,
)
CSI_INFERRED_FROM_EDITS = _define_review(
    "csi_inferred_from_edits",
    "mostly inferred from a grader's lines",
    "Step through the B-scans in `choroidkit review`, and accept the scan.",
    "{fraction:.0%} of the CSI is inferred from a grader's lines nearby",
    Scope.CHOROID,
)

# Boundaries
CSI_BELOW_IMAGE = _define_failure(
    "csi_below_image",
    "the picture ends above the CSI",
    "Export the whole depth of the B-scan, or scan again with the retina higher in the frame.",
    measures=Scope.CHOROID,
)
RETINA_CUT_OFF = _define_failure(
    "retina_cut_off",
    "the retina is cut off or folded at the top",
    "Export the whole depth of the B-scan, or scan again with the retina lower in the frame.",
    "the retina runs past the top of the picture",
)
BLANK_IMAGE = _define_failure(
    "blank_image",
    "part of the scan is blank or dark",
    "A blink or a floater may be the cause. Scan again, or export it without blank B-scans.",
    "the picture is blank or dark",
)
CSI_NOT_VISIBLE = _define_failure(
    "csi_not_visible", "the CSI cannot be seen", _DRAW_CSI, measures=Scope.CHOROID
)
CSI_INFERRED = _define_review(
    "csi_inferred",
    "the CSI is mostly inferred",
    _DRAW_CSI,
    "the CSI is hidden in {fraction:.0%} of it, and inferred from around it",
    Scope.CHOROID,
)
WIDE_INTERVAL = _define_review(
    "wide_interval",
    "the thickness is uncertain",
    _REVIEW,
    "the thickness is uncertain: its interval reaches {fraction:.0%} to either side",
    Scope.CHOROID,
)
NO_CHOROID = _define_failure(
    "no_choroid",
    "no measurable choroid",
    f"The disc, a fold or the picture's edge may lie there. {_REVIEW}",
    "{part} has no measurable choroid",
)
CROSS_CHECK_DIFFERS = _define_review(
    "cross_check_differs",
    "the cross-check disagrees",
    _REVIEW,
    "the cross-check ({method}) differs by {difference}",
    Scope.CHOROID,
)
CROSS_CHECK_MISSING = _define_review(
    "cross_check_missing",
    "the cross-check found no choroid to compare",
    f"A very thin choroid can be read far too thick. {_REVIEW}",
    "the cross-check ({method}) gave no value to confirm the thickness",
    Scope.CHOROID,
)
MASK_INVALID = _define_review(
    "mask_invalid",
    "the mask is unusable or in doubt",
    "Correct the mask, or pick its value with `--mask-label`.",
    measures=Scope.CHOROID,
)
BOUNDARIES_FLAGGED = _define_review(
    "boundaries_flagged", "flagged by the method", _REVIEW, measures=Scope.CHOROID
)

# Regions
OUTSIDE_SCAN = _define_failure(
    "outside_scan",
    "the region reaches outside the scan",
    "Use a smaller region, or a longer scan.",
    "it reaches outside the scan",
)
NO_FOVEA = _define_failure(
    "no_fovea",
    "no fovea was found",
    "Place it in `choroidkit review`, or give `--fovea-column` with that one file.",
    "no fovea was found; give --fovea-column (and --fovea-frame) if the scan shows one",
)
FOVEA_ASSUMED = _define_review(
    "fovea_assumed",
    NO_FOVEA.name,
    NO_FOVEA.advice,
    "no fovea was found, so the scan's centre stands in; give --fovea-column, or place it in "
    "review",
)
FOVEA_OUTSIDE_SCAN = _define_failure(
    "fovea_outside_scan",
    "the given fovea lies outside the scan",
    "Correct `--fovea-column` or `--fovea-frame`, or that cell of your list.",
    "the given fovea lies outside the scan's {frame_count} frame(s) of {column_count} A-scans",
)
POSITIONS_UNKNOWN = _define_failure(
    "positions_unknown",
    "the B-scans' places are unknown",
    "Give the flags that the reason names.",
    "the B-scans' places are unknown; give --pattern, and --slice-um for a raster",
)

# Scale and orientation
PIXEL_SIZE_UNKNOWN = _define_failure(
    "pixel_size_unknown", "the pixel size is unknown", "Give `--axial-um` and `--lateral-um`."
)
PIXEL_SIZE_IMPOSSIBLE = _define_failure(
    "pixel_size_impossible",
    "the pixel size is impossible",
    "Give the right `--axial-um` and `--lateral-um`, in micrometres for one pixel.",
)
RETINA_IMPLAUSIBLE = _define_review(
    "retina_implausible",
    "the retina's thickness is implausible",
    "Check `--axial-um` or the scale bar. Accept it if the retina really is so, as in oedema.",
    "the retina would be {thickness_um:.0f} um thick, so check the pixel height",
)
SCALE_BAR_INVALID = _define_review(
    "scale_bar_invalid",
    "the scale bar is missing or in doubt",
    "Capture it again with the bar clear, or give `--axial-um` and `--lateral-um`.",
)
REFERENCE_LENGTH_UNKNOWN = _define_failure(
    "reference_length_unknown",
    "the device's reference length is unknown",
    "Give `--reference-length-mm`. To keep the lengths only for `--adjust`, call their column "
    "`eye_length`.",
)
ORIENTATION_MISMATCH = _define_review(
    "orientation_mismatch",
    "the picture contradicts the eye or direction",
    "Correct `eye` or `first_angle_deg` in your list. Accept it if they are right.",
)
UPSIDE_DOWN = _define_failure(
    "upside_down",
    "the scan is upside down",
    "Save it with the vitreous at the top.",
    "the scan seems to be upside down; save it with the vitreous at the top",
)

# Files
FILE_MISSING = _define_failure(
    "file_missing",
    "the file is missing",
    "Correct its path, or connect its drive.",
    "no such file or folder",
)
FILE_INACCESSIBLE = _define_failure(
    "file_inaccessible",
    "the file cannot be opened",
    "Connect its drive, close any program that has it open, and check that you may read it.",
)
FILE_UNREADABLE = _define_failure(
    "file_unreadable",
    "the file cannot be read",
    "Put right what the reason names, or export it from the device again.",
)
IMAGE_TOO_SMALL = _define_failure(
    "image_too_small", "the picture is too small", "Export the B-scan at its full size."
)
SCAN_TOO_LARGE = _define_failure(
    "scan_too_large",
    "the scan is over the size limit",
    "Export the B-scans at the device's own size, or fewer at a time.",
)
NO_BSCAN = _define_failure(
    "no_bscan",
    "no single B-scan was found",
    "Export the B-scan alone, with the vitreous at the top, or give its place with `--crop`.",
)
BSCAN_COVERED = _define_review(
    "bscan_covered", "something covers the B-scan", "Capture it again with nothing over it."
)
CROP_INVALID = _define_failure(
    "crop_invalid", "the crop does not fit the scan", "Correct `--crop`, or that cell of your list."
)
SCAN_FLAGGED = _define_review(
    "scan_flagged", "flagged by the file's reader or another plugin", _REVIEW
)

# Stored results
NOT_MEASURED = _define_failure("not_measured", "not measured yet", _RERUN)
FILE_CHANGED = _define_failure("file_changed", "the file has changed", _RERUN)
EDITS_CHANGED = _define_failure("edits_changed", "the edits have changed", _RERUN)
OUT_OF_DATE = _define_failure("out_of_date", "the result is out of date", _RERUN)
RESULT_DAMAGED = _define_failure(
    "result_damaged", "the stored result is damaged", _RERUN, "{path} is damaged"
)
EDITS_DAMAGED = _define_failure(
    "edits_damaged",
    "a grader's edits file is damaged",
    "Restore that file from a backup, or move it away to measure the scan without those edits.",
    "the edits in {path} are damaged; restore that file or move it away",
)
WORKER_CRASHED = _define_failure(
    "worker_crashed",
    "the worker process died",
    "Run the command again. If memory ran out, add `--jobs 1`.",
    "the worker process died on this scan, perhaps out of memory; run again to retry",
)
# In results of formats 1 and 2 only, where a plugin's reason that had this word excluded nothing.
MEASURE_WITHHELD = _define_review(
    "measure_withheld", "a plugin withheld its measure", _REVIEW, measures=()
)
OTHER = _define_failure("other", "another cause", _FIX_AND_RERUN)

# Change between visits
VISITS_MISMATCH = _define_review(
    "visits_mismatch",
    "the visits may not show one eye and place",
    "Check that they do. If so, set the row to `ok` in `changes.csv`, and summarise that file.",
)
VISITS_SAME_FILE = _define_review(
    "visits_same_file",
    "two visits have the same file",
    "Correct the path in your list.",
    "both visits have the same file",
)
VISITS_SETTINGS_DIFFER = _define_review(
    "visits_settings_differ",
    "the device or settings differ between visits",
    "Measure all visits alike, or leave this one out.",
    "{difference} between the scans",
)
VISITS_LOW_OVERLAP = _define_failure(
    "visits_low_overlap",
    "too little was measured at both visits",
    "Use a smaller region, or draw the missing CSI in `choroidkit review`.",
    "only {percentage} was measured at both visits",
)
NO_COMPARABLE_SCAN = _define_failure(
    "no_comparable_scan",
    "a visit has no comparable scan",
    "Check the list's `visit` column, and `--baseline`.",
    "there is no scan like this one",
)


def classify_error(error: BaseException, default_type: IssueType = OTHER) -> Issue:
    """Return the `failed` issue for an exception, with `describe(error)` as its message.

    The type is that of the outermost exception in the `__cause__` chain that was raised with an
    `Issue` or comes from the file system, and otherwise `default_type`.
    """
    return Issue(describe(error), _find_type(error) or default_type, Status.FAILED)


def _find_type(error: BaseException) -> IssueType | None:
    if error.args and isinstance(error.args[0], Issue):
        return error.args[0].type
    if isinstance(error, OSError) and is_access_error(error):
        return FILE_MISSING if isinstance(error, FileNotFoundError) else FILE_INACCESSIBLE
    return _find_type(error.__cause__) if error.__cause__ else None
