"""The schema of the store's JSON files, in format 3.

The fields are plain data, so that a change elsewhere cannot change the format. Field names are
stored keys. Keys that a later version adds are ignored.
"""

from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

FORMAT_VERSION = 3
JsonObject = dict[str, Any]
# An issue's code, severity and message.
StoredIssue = tuple[str, str, str]


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True)


class ResultKey(NamedTuple):
    """Identifies a result. A results directory has one for each scan and method."""

    scan_id: str
    method: str


class JobList(Stored):
    """The requested jobs, oldest first. The tables contain the results of these jobs."""

    # The path of the results directory when this list was saved.
    folder: str
    jobs: tuple[JsonObject, ...]
    # Path and content fingerprints of the sources that `forget` excluded.
    forgotten: tuple[str, ...] = ()
    # The settings of each scan that a run has covered, grouped in the form of jobs.
    scan_settings: tuple[JsonObject, ...] = ()
    # By source id, the content that `scan_settings` describe, where it is not yet the measured one.
    # It stops the run after an interrupted one from moving the same read options again.
    content_hashes: dict[str, str] = Field(default_factory=dict)


class SourceState(Stored):
    # By filename: the size, the two modification times, and the SHA-256 at that time.
    stamps: dict[str, tuple[int, int, int, str]] = Field(default_factory=dict)
    parts: int = 1
    latest_method: str = ""


class StoredSource(Stored):
    path: str
    files: tuple[str, ...] = ()
    reader: str | None = None
    reading: JsonObject = Field(default_factory=dict)
    listed_in: str | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    problem: str = ""


class Provenance(Stored):
    """Informational only. Cache validation does not use it."""

    inputs: dict[str, str] = Field(default_factory=dict)  # file name: SHA-256
    files: dict[str, str] = Field(default_factory=dict)  # the same for weights and masks
    steps: dict[str, str] = Field(default_factory=dict)
    libraries: dict[str, str] = Field(default_factory=dict)
    device: str = ""
    methods_text: tuple[str, ...] = ()
    citations: tuple[str, ...] = ()


class StoredEstimate(Stored):
    """The inputs from which the arrays in `METHOD.KEY.npz` were computed."""

    key: str
    content: str
    reading: JsonObject
    recipe: JsonObject
    # Each step's name with its version, and the hashes of the steps' files.
    tools: tuple[str, ...]
    revision: int = 0
    # Frame, column in the scan's pixels, and source. Another method may have detected it.
    fovea: tuple[int, float, str] | None = None
    has_boundaries: bool = False
    # The reader now gives another `revision`, so only an acceptance keeps this estimate in use.
    has_older_revision: bool = False
    # It replaced an accepted estimate, and the user has not asked for `--remeasure` since.
    replaced_accepted: bool = False
    # It was stored with no fovea, by a version that did not substitute the scan's centre.
    predates_assumed_fovea: bool = False
    provenance: Provenance = Field(default_factory=Provenance)


class RetainedEstimates(Stored):
    """Estimates that a grader accepted, or that were imported when a source file moved."""

    estimates: tuple[StoredEstimate, ...] = ()


class StoredEnfaceMaps(Stored):
    """Each measure at fixed positions around the fovea: float16, deflated, in base64."""

    shape: str
    values: dict[str, str]


class Record(Stored):
    """The result of one method on one scan. The tables are built from records."""

    format: int = FORMAT_VERSION
    scan: str
    part: int = 0
    source: StoredSource
    recipe: JsonObject
    # The hash of the source's files and the part.
    content: str = ""
    # None if the scan could not be read, or a step raised an error.
    estimate: StoredEstimate | None = None
    # The versions and file hashes of the steps after the estimate, and the effective edits' hash.
    tools: tuple[str, ...] = ()
    edits: str = ""
    # True if a grader's corrections were propagated to other A-scans.
    steered: bool = False
    # The status without edits, and an uncertainty score: the interval's relative width plus the
    # fraction of the CSI that is not visible.
    automatic: tuple[str, float] = ("failed", 0.0)
    # The row and column counts of the source image, and then of the part that was measured.
    panel: tuple[int, ...] = ()
    exports: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    facts: JsonObject = Field(default_factory=dict)
    summary: JsonObject
    regions: tuple[JsonObject, ...] = ()
    frames: tuple[JsonObject, ...] = ()
    # The issues of each region that has any. If there are no `regions`, `whole` has the summary's.
    issues: dict[str, tuple[StoredIssue, ...]] = Field(default_factory=dict)
    # A `ScaleOrigin`: the kind of source that the fact `scale_source` describes.
    scale_origin: str = "file"
    footprints: StoredEnfaceMaps | None = None
    provenance: Provenance = Field(default_factory=Provenance)

    @property
    def key(self) -> ResultKey:
        return ResultKey(self.scan, self.recipe["method"])

    @property
    def whole_row(self) -> JsonObject:
        """The row of the region `whole`, or the summary if there are no regions."""
        return self.regions[0] if self.regions else self.summary
