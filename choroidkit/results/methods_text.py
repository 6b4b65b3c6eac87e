"""Generate the methods section. A sentence that applies to only some scans states how many."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from choroidkit.data.estimate import DETECTED, SCAN_CENTRE, parse_fovea_method
from choroidkit.data.frames import AS_STORED, STRETCHED
from choroidkit.data.geometry import ScaleOrigin
from choroidkit.data.issues import Status, Verdict
from choroidkit.io.table_reader import normalise_heading
from choroidkit.plugin.registry import get_registry
from choroidkit.results import region_text
from choroidkit.results.rows import NO_GRADER, get_record_status
from choroidkit.store.schema import Record

_BENNETT_CITATION = (
    "Bennett AG, Rudnicka AR, Edgar DF. Improvements on Littmann's method of determining the size "
    "of retinal features by fundus photography. Graefes Arch Clin Exp Ophthalmol. "
    "1994;232(6):361-367. doi:10.1007/BF00175988"
)
_PATTERN_NAMES = {
    "line": "single line", "raster": "raster", "radial": "radial set",
    "circle": "peripapillary circle", "stack": "unplaced stack",
}  # fmt: skip
_SCALE_ORIGIN_TEXTS = {
    ScaleOrigin.FILE: "read from the files",
    ScaleOrigin.IMAGE_HEADER: "read from the files",
    ScaleOrigin.NOMINAL: "the device's nominal one",
    ScaleOrigin.PRESET: "that of the stated protocol",
    ScaleOrigin.SCALE_BAR: "measured on the scale bar",
    ScaleOrigin.USER: "given by the authors",
    ScaleOrigin.USER_AND_FILE: "partly given by the authors and partly read from the files",
}
_FOVEA_SOURCE_TEXTS = {
    DETECTED: "located automatically",
    "user": "given by the authors",
    "grader": "placed by a grader",
    SCAN_CENTRE: "not found, so that the scan's centre stood in",
}


class MethodsText:
    """Accumulates records into `paragraphs` and `citations`, with paragraphs for each method."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._methods: dict[str, _MethodStatistics] = defaultdict(_MethodStatistics)
        self.citations: dict[str, None] = {}
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        self._methods[record.key.method].add(record)
        self.citations |= dict.fromkeys(record.provenance.citations)
        source = str(record.facts.get("fovea_source"))
        if fovea_estimator := get_registry().steps_by_name.get(parse_fovea_method(source) or ""):
            self.citations |= dict.fromkeys(fovea_estimator.citations)
        if record.facts.get("lateral_factor") not in (None, 1):
            self.citations[_BENNETT_CITATION] = None

    @property
    def paragraphs(self) -> list[str]:
        paragraphs = []
        for method, statistics in self._methods.items():
            first, *others = statistics.iter_paragraphs()
            heading = f"By the method '{method}': " if len(self._methods) > 1 else ""
            paragraphs += [heading + first, *others]
        return paragraphs or ["No scan has been measured."]

    def to_markdown(
        self, extra_paragraphs: Sequence[str] = (), extra_citations: Sequence[str] = ()
    ) -> str:
        """Return the section, with `extra_paragraphs` and `extra_citations` after its own."""
        references = "".join(
            f"- {_escape_markdown(citation)}\n" for citation in (*self.citations, *extra_citations)
        )
        body = "\n\n".join(map(_escape_markdown, [*self.paragraphs, *extra_paragraphs]))
        return f"# Methods\n\n{body}\n" + (f"\n## References\n\n{references}" if references else "")


class _MethodStatistics:
    """Counts the statements that apply to the records of one method."""

    def __init__(self) -> None:
        self.scan_count = self.estimated_count = 0
        # For each topic, the number of scans to which each statement applies.
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        self.ranges: dict[str, tuple[float, float]] = {}
        self.regions: dict[tuple[str, str], None] = {}
        self.eyes: set[tuple[str, object]] = set()

    def add(self, record: Record) -> None:
        metadata, whole, counts = record.facts, record.whole_row, self.counts
        self.scan_count += 1
        scan_status = get_record_status(record)
        if (status := scan_status.status) != Status.OK:
            is_partial = status == Status.FAILED and scan_status.failed_regions
            counts["partial" if is_partial else status][scan_status.cause.name] += 1
        counts["grader filter"].update(filter(None, [metadata.get("table_of")]))
        list_cells = {
            normalise_heading(name): value for name, value in record.source.columns.items()
        }
        self.eyes.add((list_cells.get("subject", "").casefold(), metadata.get("eye")))
        if record.estimate is None:
            return
        self.estimated_count += 1
        rows, fovea = (record.summary, *record.regions), metadata.get("fovea_source")
        counts["version"][record.provenance.libraries.get("choroidkit", "")] += 1
        counts["device"][metadata.get("instrument") or "a device that the files do not name"] += 1
        counts["pattern"][metadata["pattern"]] += 1
        counts["scale"][_describe_scale_origin(record)] += 1
        counts["intensity"][_describe_intensity(str(metadata.get("intensity")))] += 1
        counts["steps"].update(record.provenance.methods_text)
        if fovea and len(record.regions) > 1:
            method = parse_fovea_method(fovea)
            text = f"located by {method}" if method else _FOVEA_SOURCE_TEXTS.get(fovea) or fovea
            counts["fovea"][text] += 1
        for name in ("axial_um", "lateral_um", "frames"):
            if (value := metadata.get(name)) and (name != "frames" or value > 1):
                low, high = self.ranges.get(name, (value, value))
                self.ranges[name] = min(low, value), max(high, value)
        self.regions |= {(metadata["pattern"], row["region"]): None for row in record.regions[1:]}
        operations = {
            "corrected": metadata.get("lateral_factor") not in (None, 1),
            "interpolated": any(row.get("inferred") for row in rows),
            "interval": whole.get("thickness_high_px") is not None,
            "edited": metadata.get("edited"),
            "propagated": record.steered,
            "adjudicated": metadata.get("settled_by"),
            "accepted": metadata.get("verdict") == Verdict.ACCEPTED,
            "cropped": record.panel[:2] != record.panel[2:] and "crop" not in record.source.reading,
        }
        counts["operations"].update(name for name, applies in operations.items() if applies)

    def iter_paragraphs(self) -> Iterator[str]:
        for sentences in (
            self._describe_scans(),
            self._describe_boundaries(),
            self._describe_regions(),
            self._describe_outcomes(),
        ):
            if text := " ".join(sentences):
                yield text

    def _describe_scans(self) -> Iterator[str]:
        subjects, counts = {subject for subject, _ in self.eyes}, self.counts
        cohort = f" of {format_count(len(subjects), 'subject')}" if "" not in subjects else ""
        if cohort and all(eye for _, eye in self.eyes):
            cohort = f" of {format_count(len(self.eyes), 'eye')}{cohort}"
        versions = "".join(
            f" {version}" for version in [format_list(list(counts["version"]))] if version
        )
        verb = "was" if self.scan_count == 1 else "were"
        yield (
            f"{format_count(self.scan_count, 'OCT scan')}{cohort} {verb} analysed with "
            f"choroidkit{versions}."
        )
        if not self.estimated_count:
            return
        patterns = [
            format_count(count, _PATTERN_NAMES[name]) for name, count in counts["pattern"].items()
        ]
        frames_text = (
            f", with {self._format_range('frames')} B-scans in a set"
            if "frames" in self.ranges
            else ""
        )
        opening = "They" if self.estimated_count == self.scan_count else "Those that could be read"
        opening = "It was" if self.scan_count == 1 else f"{opening} comprised"
        devices = self._format_statements("device")
        yield f"{opening} {format_list(patterns)}{frames_text}, from {devices}."
        yield from self._describe_operation(
            "cropped", "The B-scan was cut out of a screen capture or export."
        )
        sizes = [
            f"{self._format_range(name)} µm {side}"
            for name, side in (("axial_um", "tall"), ("lateral_um", "wide"))
            if name in self.ranges
        ]
        size_text = f" ({format_list(sizes)})" if sizes else ""
        yield f"The pixel size{size_text} was {self._format_statements('scale')}."
        yield from self._describe_operation(
            "corrected",
            "Lateral distances were corrected for axial length by the formula of Bennett et al.",
        )
        yield f"Grey levels were {self._format_statements('intensity')}."

    def _describe_boundaries(self) -> Iterator[str]:
        for sentence, count in self.counts["steps"].items():
            yield self._prefix_scan_count(count, sentence)
        yield from self._describe_operation(
            "interpolated",
            "Stretches of up to 3 mm where the interface was hidden were inferred from the visible "
            "ones around them, by Gaussian-process regression.",
        )
        yield from self._describe_operation(
            "interval",
            "The 90% interval of each thickness came from the method's own uncertainty in each "
            "A-scan.",
        )
        yield from self._describe_operation("edited", "A grader corrected a boundary or the fovea.")
        yield from self._describe_operation(
            "propagated",
            "The grader's lines were carried to nearby A-scans by Gaussian-process regression.",
        )
        yield from self._describe_operation(
            "adjudicated", "Graders disagreed, and one's work was chosen on review."
        )
        for grader in self.counts["grader filter"]:
            yield (
                "No grader's edits were applied."
                if grader == NO_GRADER
                else f"Only the edits of the grader {grader} were applied."
            )
        yield from self._describe_operation("accepted", "A grader viewed and accepted the result.")

    def _describe_regions(self) -> Iterator[str]:
        if self.counts["fovea"]:
            yield f"The fovea was {self._format_statements('fovea')}."
        if self.estimated_count:
            yield from region_text.describe_regions(self.regions)

    def _describe_outcomes(self) -> Iterator[str]:
        for status, verb in (
            (Status.FAILED, "gave no result"),
            ("partial", "gave results for some regions only"),
            (Status.REVIEW, "remained flagged for review"),
        ):
            if causes := self.counts[status]:
                cause_counts = "; ".join(
                    f"{name}: {count:,}" for name, count in causes.most_common()
                )
                yield f"{format_count(causes.total(), 'scan')} {verb} ({cause_counts})."

    def _describe_operation(self, name: str, sentence: str) -> Iterator[str]:
        if count := self.counts["operations"][name]:
            yield self._prefix_scan_count(count, sentence, sentence[0].lower() + sentence[1:])

    def _prefix_scan_count(self, count: int, sentence: str, clause: str = "") -> str:
        """`clause` is `sentence` without its capital. A plugin's text may start with a name."""
        if count == self.estimated_count:
            return sentence
        scans = format_count(count, "scan")
        return f"In {scans}, {clause}" if clause else f"In {scans}: {sentence}"

    def _format_statements(self, topic: str) -> str:
        """Return the statement on `topic` that applies to all scans, or each with its count."""
        statements = self.counts[topic].most_common()
        if statements[0][1] == self.estimated_count:
            return statements[0][0]
        return format_list(
            [f"{text} ({format_count(count, 'scan')})" for text, count in statements]
        )

    def _format_range(self, name: str) -> str:
        return " to ".join(dict.fromkeys(f"{limit:.3g}" for limit in self.ranges[name]))


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_list(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _describe_scale_origin(record: Record) -> str:
    if not record.facts.get("axial_um"):
        return "unknown, so that thickness is in pixels"
    return _SCALE_ORIGIN_TEXTS[ScaleOrigin(record.scale_origin)]


def _describe_intensity(intensity: str) -> str:
    return {
        AS_STORED: "used as stored, in 8 bits",
        STRETCHED: "stretched linearly to 8 bits",
    }.get(intensity, f"the {intensity}")


def _escape_markdown(text: str) -> str:
    """Escape `text`, so that a name from a file or a scan list cannot become a tag or a link."""
    return " ".join(text.split()).replace("<", "\\<").replace("[", "\\[")
