"""Recover issues from `reason` text, which is all that formats 1 and 2 and their tables stored."""

import re
from functools import lru_cache

from choroidkit.data import issue_types
from choroidkit.data.issues import Issue, IssueType, Status
from choroidkit.plugin.registry import get_registry

# A message pattern for each issue code. The first match takes precedence.
_PATTERNS = (
    ("^(at (baseline|this visit), )?rejected in review", "rejected"),
    ("^CVI is withheld", "cvi_low_signal"),
    ("^vessels are withheld", "vessels_low_signal"),
    ("withheld", "measure_withheld"),
    ("graders disagree", "disputed"),
    ("a grader marked", "marked_unmeasurable"),
    ("the edits in .* are damaged", "edits_damaged"),
    ("too small to be", "image_too_small"),
    ("is over the limit", "scan_too_large"),
    ("picture ends above the CSI", "csi_below_image"),
    ("past the top of the picture", "retina_cut_off"),
    ("inferred from a grader", "csi_inferred_from_edits"),
    ("given fovea lies outside", "fovea_outside_scan"),
    ("^--crop (reaches|would)", "crop_invalid"),
    ("outside the scan", "outside_scan"),
    ("picture is blank or dark", "blank_image"),
    ("CSI cannot be seen", "csi_not_visible"),
    ("CSI is hidden", "csi_inferred"),
    ("thickness is uncertain", "wide_interval"),
    ("no measurable choroid|no choroid was", "no_choroid"),
    ("centre stands in", "fovea_assumed"),
    ("no fovea", "no_fovea"),
    ("cross-check", "cross_check_differs"),
    ("check the pixel height", "retina_implausible"),
    ("is impossible for this scan|look swapped", "pixel_size_impossible"),
    ("scale bar", "scale_bar_invalid"),
    ("covers a corner", "bscan_covered"),
    ("nerve fibres", "orientation_mismatch"),
    ("pixel (width|size|height) is unknown|needs both --axial-um", "pixel_size_unknown"),
    ("places are unknown|direction are unknown|needs the eye", "positions_unknown"),
    ("upside down", "upside_down"),
    ("no (retinal )?B-scan|several B-scans|colour picture|fundus image seems", "no_bscan"),
    ("the mask", "mask_invalid"),
    (
        r"do not match|turned \d+ degrees|shape differs|known direction|it is one eye",
        "visits_mismatch",
    ),
    ("have the same file", "visits_same_file"),
    ("to correct for axial length", "reference_length_unknown"),
    ("differs? between the scans", "visits_settings_differ"),
    ("measured at both visits", "visits_low_overlap"),
    ("no scan (like|of) ", "no_comparable_scan"),
    ("not measured yet", "not_measured"),
    ("worker process died", "worker_crashed"),
    ("no such file|holds no scans", "file_missing"),
    ("truncated|damaged|decoded|not a format|empty", "file_unreadable"),
)
# Reasons were joined by "; ", which these messages also contain.
_SEPARATOR = re.compile("; (?!give |see |check |save )")


@lru_cache(maxsize=4096)
def parse_reason(reason: str, status: Status) -> tuple[Issue, ...]:
    """Return the issues in the `reason` of a row with this `status`. A failed row has one."""
    if status == Status.OK or not reason:
        return ()
    messages = [reason] if status == Status.FAILED else _SEPARATOR.split(reason)
    return tuple(
        classify_message(message, issue_types.OTHER).with_severity(status) for message in messages
    )


def classify_message(message: str, default_type: IssueType) -> Issue:
    """Match the first clause of `message`, and failing that the whole of it."""
    for text in (message.split("; ")[0], message):
        for pattern, code in _PATTERNS:
            if re.search(pattern, text):
                return get_registry().get_issue_type(code).with_message(message)
    return default_type.with_message(message)
