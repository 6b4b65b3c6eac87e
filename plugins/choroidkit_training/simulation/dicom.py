"""Write a simulated raster as a DICOM Ophthalmic Tomography object."""

import io

from pydicom import Dataset, FileMetaDataset, uid

from choroidkit import Pixels


def encode_raster_dicom(
    pixels: Pixels, axial_um: float, lateral_um: float, slice_um: float
) -> bytes:
    """Encode `pixels` (frame, row, column) as a right eye's horizontal frames, superior first."""

    def make_sequence(**values: object) -> list[Dataset]:
        dataset = Dataset()
        dataset.update(values)  # type: ignore[arg-type]
        return [dataset]

    frame_count, row_count, column_count = pixels.shape
    [dataset] = make_sequence(
        SOPClassUID=uid.OphthalmicTomographyImageStorage,
        SOPInstanceUID=uid.generate_uid(entropy_srcs=["choroidkit demo"]),
        Modality="OPT",
        ManufacturerModelName="SIMULATED",
        ImageLaterality="R",
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        NumberOfFrames=frame_count,
        Rows=row_count,
        Columns=column_count,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        SharedFunctionalGroupsSequence=make_sequence(
            PixelMeasuresSequence=make_sequence(PixelSpacing=[axial_um / 1000, lateral_um / 1000]),
            PlaneOrientationSequence=make_sequence(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
        ),
        PerFrameFunctionalGroupsSequence=[
            make_sequence(
                PlanePositionSequence=make_sequence(
                    ImagePositionPatient=[0, 0, round(-frame * slice_um / 1000, 6)]
                )
            )[0]
            for frame in range(frame_count)
        ],
        PixelData=pixels.tobytes(),
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()
