"""Identify generated files in output directories of format 1, which had no manifests."""

import os
from pathlib import Path

# Format 1 wrote this marker in every output directory, whatever the command.
_MARKER_FILENAME, _MARKER_CONTENT = "choroidkit.json", b'{"format": 1}'
# For each command: a glob pattern that only its output matches, and the names that it wrote.
_OUTPUTS_BY_COMMAND = {
    "results": ("scans/*/*.record.json", "scans report pipeline.toml methods.md frames.csv "
                "estimates.csv measurements.csv measurements-wide.csv"),
    "compare": ("unmatched.csv", "agreement.csv unmatched.csv plots"),
    "evaluate": ("b-scans.csv", "evaluation.csv b-scans.csv plots"),
    "export-labels": ("b-scans/*.npz", "manifest.csv b-scans"),
    "train": ("*.checkpoint", "resunet.checkpoint resunet.safetensors direct.checkpoint "
              "direct.safetensors"),
    "demo": ("simulated.dcm", "simulated.dcm"),
}  # fmt: skip


def find_format_1_outputs(directory: Path, command: str | None = None) -> set[str]:
    """Return the names in `directory` that `command`, or any command if None, wrote in format 1."""
    marker = directory / _MARKER_FILENAME
    if not os.path.isfile(marker) or marker.read_bytes() != _MARKER_CONTENT:
        return set()
    return {
        name
        for writer, (pattern, names) in _OUTPUTS_BY_COMMAND.items()
        if command in (None, writer) and any(directory.glob(pattern))
        for name in (_MARKER_FILENAME, *names.split())
        if (directory / name).exists()
    }
