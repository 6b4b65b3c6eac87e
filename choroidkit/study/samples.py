"""The unit of a summary: one scan, or one eye's change at one visit."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from choroidkit.data.arrays import Array, Row, Value
from choroidkit.data.sorting import SortKey, make_natural_sort_key
from choroidkit.errors import UsageError
from choroidkit.inputs.scan_list import PATH_COLUMNS
from choroidkit.io.table_reader import MISSING_VALUE_TOKENS, Table, normalise_heading
from choroidkit.quality.status import MAIN_MEASURE, is_measure_usable
from choroidkit.results.result_set import ResultSet
from choroidkit.results.rows import get_list_columns
from choroidkit.store.enface_maps import decode_enface_maps
from choroidkit.store.schema import Record

_MAX_LISTED_SAMPLES = 10
_normalise_name = lru_cache(maxsize=1024)(normalise_heading)


@dataclass(frozen=True)
class Sample:
    source: str
    list_path: str | None
    # The scan list's columns and the scan's metadata, keyed by their names in the tables.
    attributes: Mapping[str, Value]
    # One row for each region. An unreadable scan has only `whole`.
    rows: Sequence[Row]
    enface_shape: str | None = None
    load_enface_maps: Callable[[], Mapping[str, Array]] = dict

    @classmethod
    def from_record(cls, record: Record) -> "Sample":
        stored_maps = record.footprints
        return cls(
            record.source.path,
            record.source.listed_in,
            {"method": record.key.method, **record.facts, **get_list_columns(record)},
            record.regions or ({"region": "whole", **record.summary},),
            stored_maps.shape if stored_maps else None,
            lambda: decode_enface_maps(stored_maps) if stored_maps else {},
        )

    def find_attribute_name(self, name: str) -> str | None:
        """Return the key of `attributes` that equals `name` once both are normalised, or None."""
        if name in self.attributes:
            return name
        normalised = _normalise_name(name)
        return next((key for key in self.attributes if _normalise_name(key) == normalised), None)

    def get_attribute_text(self, name: str) -> str | None:
        value = self.attributes.get(self.find_attribute_name(name) or name, self.rows[0].get(name))
        text = "" if value is None else " ".join(str(value).split())
        # "None" may be a treatment's name.
        return None if text.casefold() in MISSING_VALUE_TOKENS - {"none"} else text

    def is_usable(self, row: Row, measure: str = MAIN_MEASURE) -> bool:
        """Return True if `measure` in `row`, one of `rows`, may enter a summary."""
        return is_measure_usable(row, self.attributes.get("verdict"), measure)


@dataclass(frozen=True)
class StoredSamples:
    """The samples of a result set. Each iteration reloads them, so memory use is constant."""

    results: ResultSet

    def __iter__(self) -> Iterator[Sample]:
        return map(Sample.from_record, self.results.iter_records())


def compute_natural_sort_key(text: str | None) -> SortKey:
    """Return a key that sorts `month 6` before `month 12`, and None or empty text last."""
    return make_natural_sort_key(text or "\U0010ffff", parse_decimals=True)


def format_sample_locations(samples: Iterable[Sample]) -> str:
    """List `samples` for a message: each by its row in the scan list, or else by its path."""
    samples, locations = list(samples), dict[Path | None, str]()
    listed = samples[:_MAX_LISTED_SAMPLES]
    for list_path in {sample.list_path for sample in listed if sample.list_path}:
        with suppress(UsageError):
            table = Table(Path(list_path), PATH_COLUMNS)
            path_column = table.find_column(PATH_COLUMNS) or ""
            locations |= {
                row.resolve_path(path_column): f"{table.path.name} row {row.line_number}"
                for row in table.rows
            }

    def format_location(sample: Sample) -> str:
        source = Path(sample.source)
        location = next(filter(None, map(locations.get, (source, *source.parents))), None)
        return f"{location} ({source.name})" if location else sample.source

    suffix = f" and {len(samples) - len(listed)} more" if len(samples) > len(listed) else ""
    return ", ".join(dict.fromkeys(map(format_location, listed))) + suffix
