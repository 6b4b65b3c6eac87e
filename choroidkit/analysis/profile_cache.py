"""Cache one quantifier's profiles of a scan, so that an edit recomputes only affected frames."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np

from choroidkit.data.arrays import Array
from choroidkit.data.bscan import BScan, mask_between, rows_between
from choroidkit.data.estimate import Estimate
from choroidkit.data.scan import Scan
from choroidkit.plugin.registry import wrap_plugin_errors
from choroidkit.plugin.runtime import Runtime
from choroidkit.plugin.steps import Profiles, Quantifier, Segmenter, is_overridden

# Frames are segmented in fixed batches, so a mask never depends on the order of requests.
_BATCH_SIZE = 16


class _LazyBScans(Sequence[BScan]):
    """A lazy sequence of B-scans, so that a volume's pixels are never all in memory."""

    def __init__(self, create_bscan: Callable[[int], BScan], frames: Sequence[int]) -> None:
        self._create_bscan, self._frames = create_bscan, frames

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: Any) -> Any:
        selected = self._frames[index]
        return (
            _LazyBScans(self._create_bscan, selected)
            if isinstance(index, slice)
            else self._create_bscan(selected)
        )


class ProfileCache:
    def __init__(
        self,
        quantifier: Quantifier,
        segmenter: Segmenter | None,
        scan: Scan,
        estimate: Estimate,
        runtime: Runtime,
    ) -> None:
        self.quantifier, self.segmenter = quantifier, segmenter
        self._scan, self._estimate, self._runtime = scan, estimate, runtime
        self._profiles: dict[str, Array] | None = None
        self._stale_frames: set[int] = set()
        # By frame index, as packed bits: the lumen mask in the choroid's rows, then `shows_lumen`.
        self.packed_lumens: dict[int, Array] = {}
        self._segmentation_lock = Lock()

    def update_estimate(self, estimate: Estimate, changed_frames: Sequence[int]) -> None:
        """Replace the estimate, and invalidate `changed_frames` and their neighbours."""
        radius = self.segmenter.neighbours if self.segmenter else 0
        frame_count = len(self._scan.frames)
        frames = {
            neighbour
            for frame in changed_frames
            for neighbour in range(max(0, frame - radius), min(frame_count, frame + radius + 1))
        }
        has_fovea_moved = (
            "fovea" in self.quantifier.needs and estimate.fovea != self._estimate.fovea
        )
        if has_fovea_moved or (
            frames and is_overridden(type(self.quantifier), Quantifier, "profile_scan")
        ):
            self._profiles = None
        self._estimate = estimate
        self._stale_frames |= frames
        for frame in frames:
            self.packed_lumens.pop(frame, None)

    def compute_profiles(self) -> Profiles | None:
        """Return the profiles, or None if the required boundaries or fovea are missing."""
        estimate = self._estimate
        required_curve = estimate.thickness if self.quantifier.needs_csi else estimate.bm
        if (
            required_curve is None
            or np.isnan(required_curve).all()
            or ("fovea" in self.quantifier.needs and not estimate.fovea)
        ):
            return None
        if self._profiles is None:
            self._profiles = self._profile_frames(range(len(self._scan.frames)))
        elif frames := sorted(self._stale_frames):
            for name, values in self._profile_frames(frames).items():
                self._profiles[name][frames] = values
        self._stale_frames.clear()
        return self._profiles

    def compute_masks(self, frame: int) -> Mapping[str, Array]:
        with wrap_plugin_errors(self.quantifier):
            return self.quantifier.masks(self._create_bscan(frame))

    def _profile_frames(self, frames: Sequence[int]) -> dict[str, Array]:
        column_count = self._scan.frames.shape[2]
        with wrap_plugin_errors(self.quantifier):
            profiles = self.quantifier.profile_scan(
                _LazyBScans(self._create_bscan, frames), self._runtime
            )
            for name, values in profiles.items():
                if np.shape(values) != (len(frames), column_count):
                    shape = np.shape(values)[1:]
                    raise ValueError(f"profile '{name}' has shape {shape}, not {(column_count,)}")
            return {name: np.asarray(values, float) for name, values in profiles.items()}

    def _create_bscan(self, frame: int) -> BScan:
        return BScan(self._scan, self._estimate, frame, self._get_lumen if self.segmenter else None)

    def _get_lumen(self, frame: int) -> tuple[Array, Array]:
        """Return the lumen mask (row, column) of `frame`, and `shows_lumen` (column,)."""
        assert self.segmenter is not None
        if frame not in self.packed_lumens:
            if self.segmenter.costly:
                batch_start = frame - frame % _BATCH_SIZE
                with self._segmentation_lock:
                    if frame not in self.packed_lumens:
                        self._segment_frames(
                            range(
                                batch_start, min(batch_start + _BATCH_SIZE, len(self._scan.frames))
                            )
                        )
            else:
                self._segment_frames([frame])
        lumen = np.zeros(self._scan.frames.shape[1:], bool)
        bits = np.unpackbits(self.packed_lumens[frame], 1, lumen.shape[1]).view(bool)
        lumen[self._find_choroid_rows(frame)] = bits[:-1]
        return lumen, bits[-1]

    def _segment_frames(self, frames: Sequence[int]) -> None:
        assert self.segmenter is not None
        silent_runtime = replace(self._runtime, on_progress=None)
        with wrap_plugin_errors(self.segmenter):
            masks = self.segmenter.segment(self._scan, self._estimate, frames, silent_runtime)
            for frame, mask in zip(frames, masks, strict=True):
                if mask.shape != self._scan.frames.shape[1:]:
                    raise ValueError(f"a mask has shape {mask.shape}, not the frame's")
                rows = self._find_choroid_rows(frame)
                bscan = BScan(self._scan, self._estimate, frame)
                choroid = mask_between(
                    bscan.curve("bm") - rows.start,
                    bscan.curve("csi") - rows.start,
                    rows.stop - rows.start,
                )
                shows_lumen = ~np.ma.getmaskarray(mask[:1])
                lumen = choroid & shows_lumen & (np.asarray(mask)[rows] != 0)
                self.packed_lumens[frame] = np.packbits(np.concatenate([lumen, shows_lumen]), 1)

    def _find_choroid_rows(self, frame: int) -> slice:
        """Return the range of rows that contains the choroid of `frame`."""
        bscan, row_count = BScan(self._scan, self._estimate, frame), self._scan.frames.shape[1]
        starts, ends = rows_between(bscan.curve("bm"), bscan.curve("csi"), row_count)
        return slice(int(starts[ends > starts].min(initial=ends.max())), int(ends.max()))
