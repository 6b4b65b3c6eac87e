"""Synthetic scans with known boundaries, and contract checks for a plugin's steps."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from choroidkit.analysis.estimation import validate_estimate
from choroidkit.analysis.scan_analysis import Analysis
from choroidkit.analysis.step_factory import StepSet
from choroidkit.api import open_results, quantify
from choroidkit.data.arrays import Array
from choroidkit.data.bscan import mask_between
from choroidkit.data.estimate import Estimate, Fovea
from choroidkit.data.frames import Frames
from choroidkit.data.geometry import Eye, Geometry, Paths, Pattern, compute_unit_vector
from choroidkit.data.read_options import Reading
from choroidkit.data.scan import Scan
from choroidkit.errors import DeclinedError, ScanError
from choroidkit.io.output_directory import OutputDirectory, lock_output_directory
from choroidkit.plugin.registry import validate_step
from choroidkit.plugin.runtime import Runtime
from choroidkit.plugin.steps import Candidate, Estimator, Quantifier, Reader, Segmenter
from choroidkit.results.exporter import Exporter
from choroidkit.results.results import Result
from choroidkit.settings.processing_config import ProcessingConfig
from choroidkit.surface.grid import get_approximate_pixel_um

# Each retinal layer's lower edge, as a fraction of the ILM-to-BM distance, and its intensity.
_RETINAL_LAYERS = (
    (0.06, 190), (0.2, 110), (0.33, 140), (0.43, 80), (0.52, 130), (0.75, 55),
    (0.78, 115), (0.82, 75), (0.87, 205), (0.91, 135), (1.0, 230),
)  # fmt: skip


@dataclass(frozen=True)
class Phantom:
    """A synthetic scan and its ground truth.

    Attributes:
        scan: The scan.
        truth: The true thickness, boundaries and fovea, in pixels.
    """

    scan: Scan
    truth: Estimate

    @property
    def pixels(self) -> Array:
        """The 8-bit frames, with shape (frames, rows, columns)."""
        return np.stack(list(self.scan.frames))

    @property
    def mask(self) -> Array:
        """The true choroid mask, with shape (frames, rows, columns)."""
        assert self.truth.bm is not None and self.truth.csi is not None
        row_count = self.scan.frames.shape[1]
        return np.stack(
            [
                mask_between(*boundaries, row_count)
                for boundaries in zip(self.truth.bm, self.truth.csi, strict=True)
            ]
        )


def phantom(
    thickness_um: float | Callable[[Array, Array], Array] = 280.0,
    *,
    pattern: Pattern = "line",
    frames: int = 1,
    shape: tuple[int, int] = (400, 560),
    axial_um: float = 4.0,
    lateral_um: float = 12.0,
    slice_um: float = 250.0,
    tilt_deg: float = 0.0,
    eye: Eye | None = "right",
    seed: int = 0,
) -> Phantom:
    """Generate a line, raster or radial scan centred on the fovea, using only NumPy.

    Args:
        thickness_um: The vertical thickness, or a function of the fundus coordinates x and y in mm.
        pattern: `line`, `raster` or `radial`.
        frames: The number of B-scans.
        shape: The (rows, columns) of each B-scan.
        axial_um: The pixel height.
        lateral_um: The pixel width.
        slice_um: The spacing of a raster's B-scans.
        tilt_deg: The slope of Bruch's membrane.
        eye: The laterality in the scan's geometry.
        seed: The random seed for the vessels and the noise.

    Returns:
        A `Phantom`, with `scan`, `truth`, `pixels` and `mask`.
    """
    row_count, column_count = shape
    paths = Paths.radial(frames) if pattern == "radial" else Paths.raster(frames, slice_um)
    offsets_mm = (np.arange(column_count) + 0.5 - column_count / 2) * lateral_um / 1000
    x, y = np.moveaxis(
        paths.centres_mm[:, None]
        + offsets_mm[:, None] * compute_unit_vector(paths.angles_deg)[:, None],
        2,
        0,
    )
    thickness = (thickness_um(x, y) if callable(thickness_um) else thickness_um) + np.zeros_like(x)
    bm = (
        0.45 * row_count * axial_um
        + offsets_mm * 1000 * np.tan(np.radians(tilt_deg))
        + np.zeros_like(x)
    )
    pit_profile = np.exp(-(x**2 + y**2) / (2 * 0.35**2))
    rng = np.random.default_rng(seed)
    depth_um = (np.arange(row_count)[:, None] + 0.5) * axial_um
    images = [
        _render_frame(depth_um - bm[frame], thickness[frame], pit_profile[frame], offsets_mm, rng)
        for frame in range(frames)
    ]
    geometry = Geometry(pattern, axial_um, lateral_um, "phantom", eye, paths)
    ilm, fovea = (
        bm - 300 + 110 * pit_profile,
        Fovea(0 if pattern == "radial" else frames // 2, column_count / 2),
    )
    truth = Estimate(
        thickness / axial_um,
        ilm / axial_um,
        bm / axial_um,
        (bm + thickness) / axial_um,
        fovea=fovea,
    )
    return Phantom(Scan(Frames.of(np.stack(images)), geometry), truth)


def _render_frame(
    below_bm: Array,
    thickness: Array,
    pit_profile: Array,
    offsets_mm: Array,
    rng: np.random.Generator,
) -> Array:
    """Render one B-scan. `below_bm` is the depth below BM in um, with shape (rows, columns).

    `thickness` (um), `pit_profile` (0 to 1) and `offsets_mm` have the shape (columns,).
    """
    # The pit thins the inner layers only.
    inner_retina_um = 156 - 110 * pit_profile
    retina_fraction = np.where(
        below_bm > -144,
        1 + below_bm / 300,
        0.52 * (below_bm + 144 + inner_retina_um) / inner_retina_um,
    )
    layer_edges, intensities = np.array(_RETINAL_LAYERS).T
    image = np.where(
        retina_fraction < 0,
        18,
        intensities[np.searchsorted(layer_edges, retina_fraction).clip(max=len(intensities) - 1)],
    )
    lateral_frequencies, axial_frequencies = rng.normal(size=(2, 24)) * [[1 / 55], [1 / 32]]
    lateral_phases = offsets_mm[:, None] * 1000 * lateral_frequencies + rng.uniform(0, 7, 24)
    axial_phases = np.arange(0, 1200, 4)[:, None] * axial_frequencies
    texture = (
        np.cos(axial_phases) @ np.cos(lateral_phases).T
        - np.sin(axial_phases) @ np.sin(lateral_phases).T
    ) / np.sqrt(12)
    vessel_field = np.take_along_axis(
        texture, (below_bm / 4).clip(0, len(texture) - 1).astype(int), 0
    )
    choroid_fraction = below_bm / np.maximum(thickness, 1)
    lumen = (
        (vessel_field > 0.5 - 1.3 * choroid_fraction) & (below_bm > 12) & (below_bm < thickness - 4)
    )
    choroid = (165 - 35 * choroid_fraction) - 65 * lumen
    sclera = 18 + 107 * np.exp(-(below_bm - thickness).clip(0) / 260)
    image = np.where(below_bm > 0, np.where(choroid_fraction < 1, choroid, sclera), image)
    image[1:-1] = (image[:-2] + 2 * image[1:-1] + image[2:]) / 4
    noisy: Array = image + rng.normal(0, 9, image.shape)
    return noisy.clip(1, 254).astype(np.uint8)


def check_reader(reader: Reader, files: Sequence[Path]) -> list[Scan]:
    """Check a reader on the files of one scan, both intact and truncated.

    Args:
        reader: The reader instance.
        files: The files of one scan.

    Returns:
        The scans read from the intact files.

    Raises:
        UsageError: If the class is not a valid reader.
        AssertionError: If a check fails.
    """
    validate_step(type(reader), "reader")
    assert reader.accepts(Candidate(files[0], files[0].read_bytes()[:4096])), (
        "accepts() returned False for files[0]"
    )
    scans = reader.read(files, Reading())
    assert scans and all(isinstance(scan, Scan) for scan in scans), (
        "read() must return a non-empty list of Scan"
    )
    for scan, repeated_scan in zip(scans, reader.read(files, Reading()), strict=True):
        frame_count, _, column_count = scan.frames.shape
        assert np.array_equal(
            scan.frames[frame_count - 1], repeated_scan.frames[frame_count - 1]
        ), "two calls of read() returned different pixels"
        assert all(
            boundary.shape == (frame_count, column_count) for boundary in scan.boundaries.values()
        )
        paths = scan.geometry.paths
        assert paths is None or len(paths.angles_deg) == frame_count, (
            "geometry.paths must have one path for each frame"
        )
    with TemporaryDirectory() as directory:
        copies = [Path(directory) / file.name for file in files]
        for file, copy in zip(files, copies, strict=True):
            copy.write_bytes(file.read_bytes())
        assert not reader.accepts(Candidate(copies[0].with_suffix(".txt"), b"")), (
            "accepts() returned True for an empty file"
        )
        content = files[0].read_bytes()
        for byte_count in (len(content) // 2, 20):
            copies[0].write_bytes(content[:byte_count])
            try:
                for scan in reader.read(copies, Reading()):
                    list(scan.frames)
            except ScanError:
                continue
            raise AssertionError(f"a file truncated to {byte_count} bytes must raise ScanError")
    return scans


def check_estimator(estimator: Estimator, tolerance_um: float | None = None) -> None:
    """Check that estimates are well formed and repeatable, and that a blank image has none.

    Args:
        estimator: The estimator instance.
        tolerance_um: If given, the maximum absolute error of the mean thickness on a phantom.

    Raises:
        UsageError: If the class is not a valid estimator.
        AssertionError: If a check fails.
        ScanError: If an estimate is malformed.
    """
    validate_step(type(estimator), "estimator")
    line, volume = (
        phantom(),
        phantom(pattern="raster", frames=3, shape=(333, 301), axial_um=5, lateral_um=20),
    )
    unscaled = replace(line.scan, geometry=Geometry())
    for scan, truth in (
        (line.scan, line.truth),
        (volume.scan, volume.truth),
        (unscaled, line.truth),
    ):
        try:
            estimate, repeated_estimate = (
                estimator.estimate(scan, Runtime("cpu", threads)) for threads in (1, 2)
            )
        except DeclinedError:
            assert tolerance_um is None, "estimate() raised DeclinedError for a clear scan"
            continue
        validate_estimate(estimate, scan, estimator)
        assert np.array_equal(estimate.thickness, repeated_estimate.thickness, equal_nan=True), (
            "estimate() is not repeatable"
        )
        if tolerance_um is not None:
            error_um = (
                abs(np.nanmean(estimate.thickness - truth.thickness))
                * get_approximate_pixel_um(scan)[0]
            )
            assert error_um <= tolerance_um, (
                f"the mean thickness error of {error_um:.1f} um exceeds tolerance_um"
            )
    blank = replace(line.scan, frames=Frames.of(np.zeros((200, 300), np.uint8)))
    try:
        assert not estimator.estimate(blank, Runtime("cpu")).measured.any(), (
            "estimate() returned a thickness for a blank image"
        )
    except DeclinedError:
        return


def check_quantifier(quantifier: Quantifier) -> None:
    """Check a quantifier on a line and a raster, with boundary gaps and without a pixel size.

    Args:
        quantifier: The quantifier instance.

    Raises:
        UsageError: If the class is not a valid quantifier.
        AssertionError: If a check fails.
    """
    validate_step(type(quantifier), "quantifier")

    def analyse_phantom(sample: Phantom) -> Analysis:
        steps = StepSet(ProcessingConfig(quantifiers=(quantifier.name,)), [quantifier])
        return Analysis(sample.scan, sample.truth, steps, Reading(), Runtime("cpu"))

    line, volume = (
        phantom(),
        phantom(
            pattern="raster", frames=5, shape=(200, 150), axial_um=8, lateral_um=44, slice_um=1600
        ),
    )
    filled_columns = {
        name
        for sample in (line, volume)
        for row in analyse_phantom(sample).rows
        for name, value in row.items()
        if value is not None
    }
    assert filled_columns & {column.name for column in quantifier.columns}, (
        "summarise() filled none of the declared columns"
    )
    assert analyse_phantom(line).rows == analyse_phantom(line).rows, "the rows are not repeatable"
    for name, mask in analyse_phantom(line).masks(0).items():
        assert mask.shape == line.scan.frames.shape[1:] and mask.dtype == bool, (
            f"mask '{name}' must be boolean, with the shape of a frame"
        )
    gapped_arrays = {name: values.copy() for name, values in volume.truth.arrays().items()}
    for values in gapped_arrays.values():
        values[0], values[:, :20] = np.nan, np.nan
    gapped = Phantom(volume.scan, replace(volume.truth, **gapped_arrays))  # type: ignore[arg-type]
    unscaled = Phantom(replace(line.scan, geometry=Geometry()), line.truth)
    assert analyse_phantom(gapped).rows[0]["coverage"]
    physical_columns = [
        column.name for column in quantifier.columns if column.unit.startswith(("um", "mm"))
    ]
    assert all(analyse_phantom(unscaled).rows[0][name] is None for name in physical_columns), (
        "columns in um or mm must be None without a pixel size"
    )


def check_segmenter(segmenter: Segmenter) -> None:
    """Check that the lumen is dark, inside the choroid, and independent of the frames requested.

    Args:
        segmenter: The segmenter instance.

    Raises:
        UsageError: If the class is not a valid segmenter.
        AssertionError: If a check fails.
    """
    validate_step(type(segmenter), "segmenter")
    volume, runtime = phantom(pattern="raster", frames=3, shape=(300, 200)), Runtime("cpu")
    masks = np.array(segmenter.segment(volume.scan, volume.truth, [0, 1, 2], runtime))
    assert masks.shape == volume.scan.frames.shape and masks.dtype == bool, (
        "each mask must be boolean, with the shape of a frame"
    )
    assert not (masks & ~volume.mask).any(), "segment() marked lumen outside the choroid"
    assert masks.any() and volume.pixels[masks].mean() < volume.pixels[volume.mask].mean(), (
        "the lumen must be non-empty, and darker than the choroid's mean"
    )
    [single_frame_mask] = segmenter.segment(volume.scan, volume.truth, [1], runtime)
    assert (single_frame_mask != masks[1]).mean() < 1e-4, (
        "a mask depends on which frames are requested"
    )
    gapped_arrays: dict[str, Any] = {
        name: values.copy() for name, values in volume.truth.arrays().items()
    }
    for values in gapped_arrays.values():
        values[0], values[:, :20] = np.nan, np.nan
    gapped_masks = np.array(
        segmenter.segment(volume.scan, replace(volume.truth, **gapped_arrays), [0, 1], runtime)
    )
    assert not (gapped_masks[0].any() or gapped_masks[1, :, :20].any()), (
        "segment() marked lumen where the boundaries are NaN"
    )


def check_exporter(exporter: Exporter) -> dict[str, bytes]:
    """Check an exporter on the results of one measured line scan and one failed scan.

    Its exceptions propagate, except a `ScanError` from `export_scan`, which skips that scan.

    Args:
        exporter: The exporter instance.

    Returns:
        The content of each written file, by file name.

    Raises:
        UsageError: If the class is not a valid exporter.
        AssertionError: If a check fails.
    """
    validate_step(type(exporter), "exporter")
    from PIL import Image

    with TemporaryDirectory() as directory_name:
        directory, runtime = Path(directory_name), Runtime()
        exporter.check(runtime)
        Image.fromarray(phantom().pixels[0]).save(directory / "line.png")
        (directory / "empty.png").touch()
        scan_paths = [directory / "line.png", directory / "empty.png"]
        quantify(
            scan_paths, out=directory / "results", method="graph", cvi=True, axial_um=4,
            lateral_um=12,
        )  # fmt: skip
        results = open_results(directory / "results")
        # The exporter is called directly, because `export` turns its exceptions into warnings.
        with lock_output_directory(directory / "out", "export") as output_directory:
            for result in results.scans():
                with suppress(ScanError):
                    exporter.export_scan(
                        result.analysis(runtime),
                        partial(_create_scan_file, output_directory, result),
                    )
            exporter.export_results(results, output_directory.create_file)
        contents = {
            Path(name).name: (output_directory.path / name).read_bytes()
            for name in sorted(output_directory.written_names)
        }
    assert contents and all(contents.values()), "the exporter wrote no file, or an empty one"
    return contents


def _create_scan_file(
    directory: OutputDirectory, result: Result, name: str
) -> AbstractContextManager[Path]:
    return directory.create_file(f"{result.scan}.{result.method}.{name}")
