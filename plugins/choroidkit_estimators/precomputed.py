"""Estimators that return precomputed boundaries: the device's, or those of a user's mask."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import Field

from choroidkit import (
    MASK_SUFFIXES,
    DeclinedError,
    Estimate,
    Estimator,
    MaskFile,
    Options,
    Runtime,
    Scan,
    UsageError,
    issue_types,
)


class DeviceEstimator(Estimator):
    name = "device"
    summary = "The boundaries that the device stored in the file."
    gives = ("boundaries",)
    reads_pixels = False

    def methods_text(self) -> str:
        return "Bruch's membrane and the choroid-sclera interface were the device's own."

    def estimate(self, scan: Scan, runtime: Runtime) -> Estimate:
        boundaries = scan.boundaries
        missing = [
            name for name in ("bm", "csi") if not np.isfinite(boundaries.get(name, np.nan)).any()
        ]
        if missing:
            names = " and no ".join(name.upper() for name in missing)
            raise DeclinedError(f"the file stores no {names}; use another --method")
        bm = boundaries["bm"]
        csi = np.where(boundaries["csi"] > bm, boundaries["csi"], np.nan)
        thickness_lower_bound = np.where(np.isfinite(bm) & np.isnan(csi), 0.0, np.nan)
        return Estimate(
            csi - bm, boundaries.get("ilm"), bm, csi, thickness_at_least=thickness_lower_bound
        )


class MaskOptions(Options):
    path: Path | None = Field(None, description="The same as --mask.")
    label: str = Field(
        "nonzero", description="The choroid's value or colour (230, #ff0000), or its ROIs' name."
    )


class MaskEstimator(Estimator):
    name = "mask"
    summary = "Your own choroid mask, given with --mask."
    options_model = MaskOptions
    mask_option = "path"
    gives = ("boundaries",)
    reads_pixels = False

    def methods_text(self) -> str:
        return "The choroid was delineated by masks that the authors supplied."

    def check(self, runtime: Runtime) -> None:
        if self.options.path is None or not self.options.path.exists():
            raise UsageError(f"--mask {self.options.path or ''}: no such file or folder")

    def check_sources(self, sources: Sequence[Path]) -> None:
        if not self.options.path.is_dir() and len(set(sources)) > 1:
            raise UsageError(
                f"--mask {self.options.path}: one mask cannot serve {len(set(sources))} scans; "
                "give a folder of masks named as the scans"
            )
        source_by_mask: dict[Path, Path] = {}
        for source in sources:
            mask = self._find_mask(source)
            if mask and source_by_mask.setdefault(mask, source) != source:
                raise UsageError(
                    f"{source_by_mask[mask]} and {source} would both take the mask {mask}; "
                    "put each mask in a folder named as its scan's folder is"
                )

    def files(self, source: Path) -> Sequence[Path]:
        if mask := self._find_mask(source):
            return [mask]
        raise issue_types.MASK_INVALID.create_error(
            f"{self.options.path} has no mask named {source.stem} or {source.stem}_mask"
        )

    def _find_mask(self, source: Path) -> Path | None:
        mask_path: Path = self.options.path
        if not mask_path.is_dir():
            return mask_path
        candidates = (
            directory / f"{source.stem.removesuffix('.nii')}{stem_suffix}{suffix}"
            for directory in (mask_path / source.parent.name, mask_path)
            for stem_suffix in ("", "_mask", "_RoiSet", ".RoiSet", "/RoiSet")
            for extension in MASK_SUFFIXES
            for suffix in (extension, extension.upper())
        )
        return next((path for path in candidates if path.exists() and path != source), None)

    def estimate(self, scan: Scan, runtime: Runtime) -> Estimate:
        [path] = self.files(scan.source or Path())
        return MaskFile(path, self.options.label, scan.source).estimate(scan, runtime)
