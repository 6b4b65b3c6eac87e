"""Save and load estimates and lumen masks as `.npz` files."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from choroidkit.data import issue_types
from choroidkit.data.arrays import Array, open_npz
from choroidkit.data.estimate import Estimate, Fovea, Patch
from choroidkit.data.issues import to_issue
from choroidkit.io.atomic import replace_atomically
from choroidkit.store.migrations import migrate_estimate_metadata
from choroidkit.store.stored_issues import dump_issue, load_issue


def is_complete_archive(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return bool(archive.namelist()) and archive.testzip() is None
    except Exception:  # a corrupt archive raises many exception types
        return False


def save_estimate(path: Path, estimate: Estimate) -> None:
    """Write `estimate`, whose arrays must be in the source image's pixel coordinates."""
    arrays = estimate.arrays()
    if estimate.patches:
        arrays["patches"] = np.array(estimate.patches, np.float32)
    names = ("fovea", "shared_error", "doubts", "device", "figures")
    metadata = {name: getattr(estimate, name) for name in names}
    issues = (to_issue(text, issue_types.BOUNDARIES_FLAGGED) for text in estimate.doubts)
    metadata["issues"] = list(map(dump_issue, issues))
    _save_archive(path, {"about": np.array(json.dumps(metadata, default=float)), **arrays})


def load_estimate(path: Path) -> Estimate:
    with open_npz(path) as archive:
        arrays = dict(archive)
    metadata = migrate_estimate_metadata(json.loads(str(arrays.pop("about"))))
    patches = arrays.pop("patches", np.empty(0)).tolist()
    return Estimate(
        **arrays,
        shared_error=metadata["shared_error"],
        fovea=metadata["fovea"] and Fovea(*metadata["fovea"]),
        patches=tuple(Patch(int(frame), *rest) for frame, *rest in patches),
        doubts=tuple(map(load_issue, metadata["issues"])),
        device=metadata["device"],
        figures=metadata["figures"],
    )


def save_lumens(path: Path, key: str, packed_lumens: Mapping[int, Array]) -> None:
    _save_archive(
        path, {"key": np.array(key), **{str(frame): bits for frame, bits in packed_lumens.items()}}
    )


def load_lumens(path: Path, key: str) -> dict[int, Array]:
    """Return the packed masks by frame index, or none unless they were saved with `key`."""
    if not is_complete_archive(path):
        return {}
    with open_npz(path) as archive:
        frames = [name for name in archive if name != "key"] if archive["key"] == key else []
        return {int(name): archive[name] for name in frames}


def _save_archive(path: Path, arrays: Mapping[str, Array]) -> None:
    with replace_atomically(path) as partial_path, partial_path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
