"""Export of overlays and maps as PNG files."""

from pydantic import Field

from choroidkit import Analysis, Exporter, NewFile, Options, pictures


class PngOptions(Options):
    fundus: bool = Field(False, description="Draw over the fundus image, as --fundus does.")


class PngExporter(Exporter):
    name = "pictures"
    summary = "B-scans with their boundaries, and maps under the ETDRS grid, as PNG files."
    options_model = PngOptions
    output_flags = ("pictures", "fundus")

    def export_scan(self, analysis: Analysis, new_file: NewFile) -> str | None:
        notes = [f"no maps were drawn: {analysis.why_no_maps}"] if analysis.why_no_maps else []
        for rendering in pictures(analysis, self.options.fundus, notes.append):
            with new_file(f"{rendering.name}.png") as path:
                rendering.image.save(path, "PNG", compress_level=3)
        return "; ".join(notes) or None
