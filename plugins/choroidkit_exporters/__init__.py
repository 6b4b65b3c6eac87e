"""Exporters of PNG images, masks, ImageJ ROIs, NIfTI volumes and Excel workbooks."""

from choroidkit import Exporter, hookimpl
from choroidkit_exporters.imagej import ImageJExporter
from choroidkit_exporters.masks import MaskExporter
from choroidkit_exporters.nifti import NiftiExporter
from choroidkit_exporters.png import PngExporter
from choroidkit_exporters.workbook import WorkbookExporter


@hookimpl
def choroidkit_exporters() -> list[type[Exporter]]:
    return [PngExporter, MaskExporter, ImageJExporter, NiftiExporter, WorkbookExporter]
