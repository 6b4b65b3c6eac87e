"""A reader for a custom format: `numpy.savez(path, bscans=..., pixel_um=[axial, lateral])`."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from choroidkit import Candidate, Frames, Geometry, Reader, Reading, Scan, ScanError


class NpzReader(Reader):
    name = "lab-npz"
    summary = "NumPy archives with the arrays bscans and pixel_um."

    def accepts(self, file: Candidate) -> bool:
        # The name of a zip file's first member starts at byte 30.
        return file.head.startswith(b"PK") and file.head[30:40] in (b"bscans.npy", b"pixel_um.n")

    def read(self, files: Sequence[Path], reading: Reading) -> list[Scan]:
        try:
            with np.load(files[0]) as archive:
                pixels, (axial_um, lateral_um) = archive["bscans"], archive["pixel_um"].tolist()
        except (zipfile.BadZipFile, KeyError, ValueError) as error:
            raise ScanError(f"not a whole archive of bscans and pixel_um: {error}") from error
        return [Scan(Frames.of(pixels), Geometry("line", axial_um, lateral_um, self.name))]
