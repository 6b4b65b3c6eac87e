"""The built-in readers. Each imports its third-party libraries lazily."""

from choroidkit import Reader, hookimpl
from choroidkit_readers.dicom import DicomReader
from choroidkit_readers.heidelberg.e2e import E2EReader
from choroidkit_readers.heidelberg.vol import VolReader
from choroidkit_readers.heidelberg.xml_export import XmlReader
from choroidkit_readers.image import ImageReader
from choroidkit_readers.nifti import NiftiReader
from choroidkit_readers.svision import SVisionReader
from choroidkit_readers.topcon import TopconReader
from choroidkit_readers.zeiss import ZeissReader


@hookimpl
def choroidkit_readers() -> list[type[Reader]]:
    return [
        DicomReader, TopconReader, VolReader, XmlReader, E2EReader, ZeissReader, SVisionReader,
        NiftiReader, ImageReader,
    ]  # fmt: skip
