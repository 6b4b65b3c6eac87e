"""The directory of one scan: its records, arrays, exports and edits."""

import itertools
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from choroidkit.data import issue_types
from choroidkit.errors import ScanError
from choroidkit.io.atomic import PARTIAL_SUFFIX, replace_atomically, write_atomically
from choroidkit.io.output_directory import OutputDirectory
from choroidkit.store.edit_files import EditFiles
from choroidkit.store.migrations import parse_record
from choroidkit.store.schema import (
    Record,
    RetainedEstimates,
    SourceState,
    StoredEstimate,
)

_RECORD_SUFFIX = ".record.json"
_RETAINED_SUFFIX = ".spares.json"
_METHOD_PATTERN = "[a-z][a-z0-9_-]*"


class CorruptFileError(ScanError):
    """A stored file cannot be parsed. The next run regenerates it."""

    def __init__(self, path: Path) -> None:
        super().__init__(issue_types.RESULT_DAMAGED.create(path=path))


class ScanDirectory:
    def __init__(self, path: Path, edits_lock_path: Path) -> None:
        self.path, self.scan_id = path, path.name
        self.edit_files = EditFiles(path / "edits", edits_lock_path)

    def list_methods(self, suffixes: Sequence[str] = (_RECORD_SUFFIX,)) -> list[str]:
        pattern = f"({_METHOD_PATTERN})({'|'.join(map(re.escape, suffixes))})"
        return sorted(
            {match[1] for name in self._list_filenames() if (match := re.fullmatch(pattern, name))}
        )

    def load_state(self) -> SourceState:
        """Return the state of the source whose first scan this is.

        If `source.json` is missing or corrupt, the state has no fingerprints, so the files are
        hashed again.
        """
        try:
            return SourceState.model_validate_json((self.path / "source.json").read_bytes())
        except (OSError, ValueError):
            later_parts = (
                self.path.with_name(f"{self.scan_id}-{part}") for part in itertools.count(2)
            )
            return SourceState(parts=1 + len(list(itertools.takewhile(Path.exists, later_parts))))

    def save_state(self, state: SourceState) -> None:
        write_atomically(self.path / "source.json", state.model_dump_json())

    def load_record(self, method: str) -> Record | None:
        path = self.path / f"{method}{_RECORD_SUFFIX}"
        try:
            return parse_record(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise CorruptFileError(path) from error

    def load_valid_record(self, method: str) -> Record | None:
        with suppress(CorruptFileError):
            return self.load_record(method)
        return None

    def load_valid_records(self) -> list[Record]:
        return list(filter(None, map(self.load_valid_record, self.list_methods())))

    def save_record(self, record: Record) -> None:
        method = record.key.method
        self._prepare_replacement(method, record.estimate)
        write_atomically(self.path / f"{method}{_RECORD_SUFFIX}", record.model_dump_json())
        self._delete_stale_files(method, record)

    def delete_record(self, method: str) -> None:
        """Delete the result of `method`, but retain the edits and any accepted estimate."""
        self._prepare_replacement(method, None)
        (self.path / f"{method}{_RECORD_SUFFIX}").unlink(missing_ok=True)
        self._delete_stale_files(method, None)
        if self._list_filenames() == ["source.json"]:
            (self.path / "source.json").unlink()
        with suppress(OSError):
            self.path.rmdir()

    def delete_all(self) -> None:
        """Delete every file that choroidkit stored for the scan, including the edits."""
        for path in [*self.edit_files.list_files(), *self.edit_files.directory.glob("*.earlier")]:
            path.unlink()
        with suppress(OSError):
            self.edit_files.directory.rmdir()
        (self.path / "source.json").unlink(missing_ok=True)
        # Arrays and exports remain without a record if an earlier deletion was interrupted.
        matches = (
            re.match(rf"(?:\.choroidkit-)?({_METHOD_PATTERN})\.", name)
            for name in self._list_filenames()
        )
        for method in sorted({match[1] for match in matches if match}):
            self.delete_record(method)
        with suppress(OSError):
            self.path.rmdir()

    def list_estimates(self, method: str) -> list[StoredEstimate]:
        """Return the estimate that the record of `method` uses, and then the retained ones."""
        record, retained = self.load_valid_record(method), RetainedEstimates()
        with suppress(OSError, ValueError):
            retained = RetainedEstimates.model_validate_json(
                (self.path / f"{method}{_RETAINED_SUFFIX}").read_bytes()
            )
        estimates = [
            *([record.estimate] if record and record.estimate else []),
            *retained.estimates,
        ]
        return list({estimate.key: estimate for estimate in reversed(estimates)}.values())[::-1]

    def list_all_estimates(self) -> list[StoredEstimate]:
        return [
            estimate
            for method in self.list_methods((_RECORD_SUFFIX, _RETAINED_SUFFIX))
            for estimate in self.list_estimates(method)
        ]

    def import_estimate(self, estimate: StoredEstimate, origin: "ScanDirectory") -> None:
        """Copy `estimate` from `origin`, which stores the same content under another scan id."""
        method = estimate.recipe["method"]
        existing = self.list_estimates(method)
        if (
            estimate.key not in (other.key for other in existing)
            and origin.get_arrays_path(estimate).exists()
        ):
            with replace_atomically(self.get_arrays_path(estimate)) as partial_path:
                shutil.copyfile(origin.get_arrays_path(estimate), partial_path)
            self._save_retained_estimates(method, [estimate, *existing])

    def get_arrays_path(self, estimate: StoredEstimate) -> Path:
        # The filename has the key, so a record can never refer to another run's arrays.
        return self.path / f"{estimate.recipe['method']}.{estimate.key[:12]}.npz"

    def get_lumens_path(self, method: str, quantifier: str) -> Path:
        return self.path / f"{method}.lumen-{quantifier}.npz"

    def open_export_directory(self, method: str) -> OutputDirectory:
        """Return the output directory for the images and masks of `method`."""
        directory, record = OutputDirectory(self.path, method), self.load_valid_record(method)
        directory.track_existing(record.exports if record else ())
        return directory

    def _list_filenames(self) -> list[str]:
        return sorted(os.listdir(self.path)) if self.path.is_dir() else []

    def _prepare_replacement(self, method: str, new_estimate: StoredEstimate | None) -> None:
        """Before a record is replaced, persist its list of exports and any accepted estimate.

        An accepted `new_estimate` is retained too, so that it survives corruption of its record.
        """
        if new_estimate is None:
            self.open_export_directory(method)
        estimates = [*([new_estimate] if new_estimate else []), *self.list_estimates(method)]
        accepted = {
            estimate.key: estimate
            for estimate in estimates
            if self.edit_files.has_accepted(estimate.key)
        }
        self._save_retained_estimates(method, list(accepted.values()))

    def _save_retained_estimates(self, method: str, estimates: list[StoredEstimate]) -> None:
        path = self.path / f"{method}{_RETAINED_SUFFIX}"
        if estimates:
            write_atomically(path, RetainedEstimates(estimates=tuple(estimates)).model_dump_json())
        else:
            path.unlink(missing_ok=True)

    def _delete_stale_files(self, method: str, record: Record | None) -> None:
        """Delete arrays and images of earlier results, which would contradict the tables."""
        retained_names = {
            self.get_arrays_path(estimate).name for estimate in self.list_estimates(method)
        }
        if record and record.estimate:
            retained_names |= {
                self.get_lumens_path(method, name).name for name in record.recipe["quantifiers"]
            }
        else:
            self.open_export_directory(method).remove_stale()
        array_pattern = re.compile(
            rf"{re.escape(method)}\.([0-9a-f]{{12}}|lumen-{_METHOD_PATTERN})\.npz"
        )
        for name in self._list_filenames():
            if (array_pattern.fullmatch(name) and name not in retained_names) or name.endswith(
                PARTIAL_SUFFIX
            ):
                (self.path / name).unlink(missing_ok=True)
