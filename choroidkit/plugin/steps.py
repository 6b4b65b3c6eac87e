"""Base classes of the five kinds of step that a plugin can add.

In array shapes, a frame is a B-scan and a column is an A-scan. Positions are in the scan's pixels.
Methods may be called from several threads at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

import numpy as np

from choroidkit.data.arrays import Array, Row
from choroidkit.data.bscan import BScan
from choroidkit.data.estimate import Estimate
from choroidkit.data.geometry import Geometry
from choroidkit.data.issues import IssueType
from choroidkit.data.options import Options
from choroidkit.data.read_options import Reading
from choroidkit.data.scan import Scan
from choroidkit.plugin.runtime import Runtime
from choroidkit.regions import Region

Need = Literal["boundaries", "fovea"]
Profiles = Mapping[str, Array]
# `with new_file(name) as path:` yields a temporary path to write to. It is renamed to the output
# file when the block succeeds.
NewFile = Callable[[str], AbstractContextManager[Path]]
AnalysisT = TypeVar("AnalysisT")
ResultsT = TypeVar("ResultsT")


class Step:
    """The base class of all steps.

    Raise `ScanError` to fail one scan. Any other exception in a scan also fails only that scan, and
    its message names the plugin.

    Attributes:
        name: The identifier in flags and pipeline files: lower-case letters, digits, `-` or `_`.
        summary: One line of help.
        version: Increase it whenever the step's results change, to invalidate stored results.
        options_model: The `Options` class of `self.options`. Each field becomes the flag
            `--NAME-FIELD` and a pipeline key.
        citations: References for the methods text.
        issue_types: The step's own issue types. Their codes must be unique among all installed
            steps.
        options: The validated options of this instance. Defaults to `options_model()`.
    """

    name: ClassVar[str]
    summary: ClassVar[str]
    version: ClassVar[str] = "1"
    options_model: ClassVar[type[Options]] = Options
    citations: ClassVar[tuple[str, ...]] = ()
    issue_types: ClassVar[tuple[IssueType, ...]] = ()

    def __init__(self, options: Options | None = None) -> None:
        self.options: Any = options or self.options_model()

    def check(self, runtime: Runtime) -> None:
        """Validate the options and the environment before any scan is processed.

        Args:
            runtime: The device and the threads of the run.

        Raises:
            UsageError: For a condition that would make every scan fail.
        """

    def uses_gpu(self, runtime: Runtime) -> bool:
        """Return True if the step runs on a GPU under `runtime`.

        A run then uses a single process, and measures several scans concurrently in threads.
        """
        return False

    def files(self, source: Path) -> Sequence[Path]:
        """List the additional files that a result depends on, such as weights.

        Args:
            source: The path of the scan's source.

        Returns:
            The paths. A change in their content invalidates the stored result.
        """
        return ()

    def methods_text(self) -> str:
        """Return one or two sentences for the methods section of a paper."""
        return f"The step '{self.name}' (version {self.version}) was applied: {self.summary}"


@dataclass(frozen=True)
class Candidate:
    """A file that is offered to the readers.

    Attributes:
        path: The file's path.
        head: Its first 4096 bytes.
    """

    path: Path
    head: bytes


class Reader(Step, ABC):
    """Reads files into scans.

    Attributes:
        extensions: In a directory, an unreadable file with one of these suffixes fails instead of
            being skipped.
        priority: Readers with a higher priority claim their files first.
        on_request: If True, the reader runs only when the user names it, because nothing in the
            files confirms its assumptions.
    """

    extensions: ClassVar[tuple[str, ...]] = ()
    priority: ClassVar[int] = 0
    on_request: ClassVar[bool] = False

    @abstractmethod
    def accepts(self, file: Candidate) -> bool:
        """Return True if the content of `file`, judged by `file.head`, is in this format."""

    def claim(self, files: Sequence[Candidate], reading: Reading) -> list[list[Path]]:
        """Select and group the files that this reader reads.

        Args:
            files: The unclaimed files of one directory.
            reading: The user's read options.

        Returns:
            Groups of paths that must be read together. By default, one group for each file that
            `accepts` accepts.
        """
        return [[file.path] for file in files if self.accepts(file)]

    def screen(self, files: Sequence[Path]) -> None:
        """Check that a group found by searching a directory contains B-scans.

        Args:
            files: One group from `claim`.

        Raises:
            NotAScanError: If the files are valid but contain no B-scan. They are then skipped and
                counted.
        """

    def source_of(self, files: Sequence[Path]) -> Path:
        """Return the path that identifies the group `files` in the tables.

        By default this is a single file's path, or the parent directory of several.
        """
        return files[0] if len(files) == 1 else files[0].parent

    @abstractmethod
    def read(self, files: Sequence[Path], reading: Reading) -> list[Scan]:
        """Read one group of files.

        Args:
            files: One group from `claim`.
            reading: The user's read options. The core applies them to the scans afterwards.

        Returns:
            The scans, with None in `Geometry` for each value that the files do not state.

        Raises:
            ScanError: If a file is truncated, corrupt or unsupported.
        """


class Estimator(Step, ABC):
    """Estimates the choroid's thickness, and optionally its boundaries and the fovea.

    Attributes:
        gives: The optional outputs that it provides: `boundaries`, `fovea` or both.
        reads_pixels: False if the estimate does not depend on the pixels. Padding is then not
            trimmed.
        is_default: If True, it runs when no method is given, and supplies the boundaries or fovea
            that another estimator lacks.
        cross_check_method: The name of the estimator that cross-checks this one, unless
            `--no-cross-check` is given.
        mask_option: `--mask PATH` selects the estimator that declares this, and sets the option of
            this name.
    """

    gives: ClassVar[tuple[Need, ...]] = ()
    reads_pixels: ClassVar[bool] = True
    is_default: ClassVar[bool] = False
    cross_check_method: ClassVar[str | None] = None
    mask_option: ClassVar[str | None] = None

    def check_sources(self, sources: Sequence[Path]) -> None:
        """Validate the options against the sources, before any scan is processed.

        Args:
            sources: The paths of the sources that will be measured.

        Raises:
            UsageError: If the options cannot apply to these sources.
        """

    @abstractmethod
    def estimate(self, scan: Scan, runtime: Runtime) -> Estimate:
        """Estimate the choroid in one scan.

        Args:
            scan: The preprocessed scan.
            runtime: The device and the threads allocated to this scan.

        Returns:
            An estimate whose arrays have the shape (frames, columns), in pixels, with NaN for
            missing values. If it has boundaries, `thickness` must equal `csi - bm`.

        Raises:
            DeclinedError: If the scan contains nothing to measure.
        """

    def get_convention_offset_um(self) -> float:
        """Return how much thinner it reads to match a laboratory. The cross-check allows for it."""
        return 0.0

    def estimate_roughly(self, scan: Scan, runtime: Runtime) -> Estimate:
        """Return a faster approximation of `estimate`, with the same arguments and errors.

        A cross-check uses it if it clearly agrees with the checked estimate, and otherwise calls
        `estimate`. By default the two methods are identical.
        """
        return self.estimate(scan, runtime)


class Segmenter(Step, ABC):
    """Segments the vessel lumen between BM and the CSI.

    Attributes:
        neighbours: The number of frames on each side that can affect a frame's mask. An edit
            invalidates the masks within this distance.
        costly: If True, masks are cached in the results directory. Set it to False if they are
            faster to recompute than to load.
    """

    neighbours: ClassVar[int] = 0
    costly: ClassVar[bool] = True

    @abstractmethod
    def segment(
        self, scan: Scan, estimate: Estimate, frames: Sequence[int], runtime: Runtime
    ) -> Sequence[Array]:
        """Segment the lumen in some frames of a scan.

        Args:
            scan: The whole scan.
            estimate: Its boundaries, with any edits applied.
            frames: The indices of the frames to segment. A frame's mask must not depend on which
                other frames are requested.
            runtime: The device and the threads allocated to this scan.

        Returns:
            For each index in `frames`, a boolean mask of shape (rows, columns) that is True for
            lumen between BM and the CSI. Where the signal is too low to show vessels, return a
            masked array with those columns masked.
        """


@dataclass(frozen=True)
class Column:
    """The declaration of one table column.

    Attributes:
        name: The column's name, unique among the core and all installed quantifiers.
        unit: Its unit, such as `um` or `mm2`, or an empty string.
        description: Its definition in the data dictionary.
        label: Its heading on pages and maps.
        decimals: The number of decimal places on pages and maps.
        across_grids: The column that summaries use instead if the scans' pixel sizes differ.
        role: Summaries include each `measure`, skip each `auxiliary`, and never pool different
            values of a `setting`.
    """

    name: str
    unit: str
    description: str
    label: str | None = None
    decimals: int | None = None
    across_grids: str | None = None
    role: Literal["measure", "auxiliary", "setting"] = "measure"


class Quantifier(Step, ABC):
    """Measures each A-scan, and aggregates those values over each region.

    Override `summarise`, and either `profile` or `profile_scan`.

    Attributes:
        needs: The estimator outputs that it requires: `boundaries`, `fovea` or both.
        needs_csi: If False, a region has values wherever BM was detected. The quantifier must then
            declare a column `NAME_status`, which the core fills.
        columns: The columns that `summarise` returns.
        headline: The names of the columns that short tables show.
        is_primary: If True, it always runs, and supplies the columns of the estimates table.
        segmenter_option: The name of the option that selects its segmenter, which
            `measure(segmenter=...)` sets.
    """

    needs: tuple[Need, ...] = ()
    needs_csi: ClassVar[bool] = True
    columns: ClassVar[tuple[Column, ...]]
    headline: ClassVar[tuple[str, ...]] = ()
    is_primary: ClassVar[bool] = False
    segmenter_option: ClassVar[str | None] = None

    def segmenter(self) -> str | Segmenter | None:
        """Return the segmenter that computes `bscan.lumen`, its name, or None if unused."""
        return None

    def profile(self, bscan: BScan) -> Profiles:
        """Measure each A-scan of one frame.

        Args:
            bscan: The frame's pixels, boundaries and geometry.

        Returns:
            Arrays of shape (columns,) by name, with NaN for missing values. Every frame must return
            the same names.
        """
        raise NotImplementedError

    def profile_scan(self, bscans: Sequence[BScan], runtime: Runtime) -> Profiles:
        """Measure all frames together. Override it instead of `profile` for a 3D measure.

        Args:
            bscans: Every frame of the scan, in order.
            runtime: The device and the threads allocated to this scan.

        Returns:
            Arrays of shape (frames, columns) by name, with NaN for missing values.
        """
        frame_profiles = runtime.map(self.profile, bscans)
        return {
            name: np.array([profiles[name] for profiles in frame_profiles], float)
            for name in frame_profiles[0]
        }

    @abstractmethod
    def summarise(self, profiles: Profiles, region: Region, geometry: Geometry) -> Row:
        """Aggregate the profiles over one region.

        Args:
            profiles: The scan's profiles, each of shape (frames, columns).
            region: The region, with reductions such as `mean`, `section_px` and `volume_mm3`.
            geometry: The scan's pattern and pixel size.

        Returns:
            The values of the declared `columns` by name, with None for missing values. A value
            under the key `reason` sets the row's status to `review`. A plain string affects only
            this quantifier's columns; an `Issue` affects the measures that its type names.
        """

    def masks(self, bscan: BScan) -> Mapping[str, Array]:
        """Compute the masks of one frame, for overlays and exports.

        Args:
            bscan: The frame's pixels, boundaries and geometry.

        Returns:
            Boolean arrays of shape (rows, columns) by name. A name that is already in use is
            prefixed with the quantifier's. A mask `NAME-hidden` marks where `NAME` could not be
            computed.
        """
        return {}

    def maps(self, profiles: Profiles, geometry: Geometry) -> Mapping[str, Array]:
        """Compute the values to draw as en-face maps.

        Args:
            profiles: The scan's profiles, each of shape (frames, columns).
            geometry: The scan's pattern and pixel size.

        Returns:
            Arrays of shape (frames, columns), keyed by table column name. An array with any other
            key is drawn as a greyscale en-face image.
        """
        return {}

    def advise(self, rows: Iterable[Row]) -> str | None:
        """Return a warning about a run as a whole, or None.

        Args:
            rows: The `whole` row of each scan in the run.
        """
        return None


class BaseExporter(Step, Generic[AnalysisT, ResultsT]):
    """The exporter contract, generic because `Analysis` and `Results` are in higher layers.

    Plugins subclass `choroidkit.Exporter`, which binds both type parameters.

    Attributes:
        output_flags: The fields of a job's outputs, such as `export_masks`, that run this exporter
            on each measured scan.
    """

    output_flags: ClassVar[tuple[str, ...]] = ()

    def export_scan(self, analysis: AnalysisT, new_file: NewFile) -> str | None:
        """Write the files of one scan.

        Args:
            analysis: The scan's pixels, boundaries, masks and rows, with any edits applied.
            new_file: Write each file inside `with new_file(name) as path:`. The core prefixes
                `name` with the scan id and the method.

        Returns:
            A message that explains why a file was omitted, or None.

        Raises:
            ScanError: To skip this scan with a warning.
        """
        return None

    def export_results(self, results: ResultsT, new_file: NewFile) -> None:
        """Write the files that cover all scans, such as a workbook.

        Args:
            results: The results, as `open_results` returns them.
            new_file: Write each file inside `with new_file(name) as path:`.
        """


def get_status_column(quantifier: Quantifier | type[Quantifier]) -> str:
    """Return the name of the status column of a quantifier with `needs_csi = False`."""
    return f"{quantifier.name}_status"


def build_flagged_issue_type(quantifier: Quantifier | type[Quantifier]) -> IssueType:
    """Return the type of a quantifier's plain `reason`, which affects its own columns only."""
    return IssueType(
        f"{quantifier.name}_flagged",
        f"flagged by the quantifier '{quantifier.name}'",
        "Look at it in `choroidkit review`. Until you accept it, summaries leave out that "
        "quantifier's measures.",
        measures=tuple(column.name for column in quantifier.columns),
    )


def is_overridden(step: type[Step], base: type[Step], method: str) -> bool:
    """Return True if `step` overrides the optional `method` of `base`."""
    return getattr(step, method) is not getattr(base, method)
