"""DICOM Ophthalmic Tomography: multi-frame objects, and series of single frames."""

from collections.abc import Sequence
from pathlib import Path

from choroidkit import Candidate, Reader, Reading, Scan


class DicomReader(Reader):
    name = "dicom"
    summary = "DICOM Ophthalmic Tomography, as one file, a series or an export folder."
    extensions = (".dcm", ".dicom")

    def accepts(self, file: Candidate) -> bool:
        return file.head[128:132] == b"DICM"

    def claim(self, files: Sequence[Candidate], reading: Reading) -> list[list[Path]]:
        paths = [file.path for file in files if self.accepts(file)]
        if len(paths) < 2:
            return [paths] if paths else []
        from choroidkit_readers.dicom.header import group_series

        return group_series(paths)

    def screen(self, files: Sequence[Path]) -> None:
        from choroidkit_readers.dicom.header import reject_non_bscan

        reject_non_bscan(files[0])

    def read(self, files: Sequence[Path], reading: Reading) -> list[Scan]:
        from choroidkit_readers.dicom.scans import read_scans

        self.screen(files)
        return read_scans(files, reading)
