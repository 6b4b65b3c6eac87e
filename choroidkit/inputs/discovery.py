"""Resolve INPUT arguments (files, directories and scan lists) to sources."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from choroidkit.data import issue_types
from choroidkit.data.issue_types import classify_error
from choroidkit.data.read_options import Reading, format_flag
from choroidkit.data.sorting import SortKey, make_natural_sort_key
from choroidkit.errors import NotAScanError, ScanError, TableError
from choroidkit.inputs.scan_list import read_scan_list
from choroidkit.inputs.source import Source
from choroidkit.io.output_directory import find_generated_paths
from choroidkit.io.table_reader import TABLE_SUFFIXES, UNSUPPORTED_SPREADSHEET_SUFFIXES
from choroidkit.plugin.registry import get_registry, wrap_plugin_errors
from choroidkit.plugin.steps import Candidate, Reader
from choroidkit.settings.job import InputEntry
from choroidkit.settings.precedence import apply_list_options

_FILE_MISSING_ISSUE = issue_types.FILE_MISSING.create()
_HEAD_BYTES = 4096


def _make_sort_key(path: Path) -> SortKey:
    return make_natural_sort_key(path.name)


class SourceDiscovery:
    """Find the sources of input entries, whose paths must be absolute.

    Args:
        step_options: Each step's options, by step name.
        strict: If True, an invalid scan list that is the only entry raises `TableError`. Otherwise
            it becomes a source with an `error_message`.

    Attributes:
        searched_directories: The input directories that were searched and contained scans.
        unopened_sources: Skipped files and links that could not be opened, and might be scans.
    """

    def __init__(self, step_options: Mapping[str, Mapping[str, Any]], strict: bool = True) -> None:
        reader_names = get_registry().get_steps(Reader)
        readers = [get_registry().create_step(Reader, name, step_options) for name in reader_names]
        self._readers = sorted(readers, key=lambda reader: -reader.priority)
        self._step_options, self._strict = step_options, strict
        self._skipped_counts: Counter[str] = Counter()
        self._overridden_flag_counts: Counter[str] = Counter()
        self._generated_paths: set[Path] = set()
        self.searched_directories: list[Path] = []
        self.unopened_sources: list[Source] = []

    def find_sources(self, entries: Sequence[InputEntry], flag_options: Reading) -> list[Source]:
        """Return the sources of `entries`. An entry's read options override `flag_options`."""
        sources: list[Source] = []
        # Explicit files in one directory, as from a shell glob, may be the frames of one scan.
        siblings: dict[Path, list[Path]] = defaultdict(list)
        for entry in entries:
            if not entry.files and self._is_scan_list(entry.path):
                sources += self._iter_list_sources(
                    entry.path, self._resolve_read_options(entry, flag_options), len(entries) == 1
                )
            elif entry.with_siblings and os.path.isfile(entry.path):
                siblings[entry.path.parent].append(entry.path)
            else:
                sources += self._iter_entry_sources(entry, flag_options)
        for files in siblings.values():
            sources += self._group_into_sources(
                list(dict.fromkeys(files)), flag_options, is_explicit=True
            )
        return list(map(_validate_path_encoding, sources))

    def iter_warnings(self) -> Iterator[str]:
        """Yield a message for each reason to skip files, and each flag that rows overrode."""
        for reason, count in sorted(self._skipped_counts.items()):
            yield f"Skipped {count} file(s): {reason}."
        for name, count in sorted(self._overridden_flag_counts.items()):
            yield f"{format_flag(name)} was not used for {count} row(s) that give their own."

    def _skip_unopened(self, source: Source) -> None:
        self.unopened_sources.append(source)
        self._skipped_counts[source.error_message] += 1

    def _is_scan_list(self, path: Path) -> bool:
        if path.suffix.lower() == ".txt" and os.path.isfile(path):
            return self._group_into_sources([path], Reading(), is_explicit=True)[0].reader is None
        return path.suffix.lower() in (*TABLE_SUFFIXES, *UNSUPPORTED_SPREADSHEET_SUFFIXES)

    def _resolve_read_options(self, entry: InputEntry, flag_options: Reading) -> Reading:
        entry_options = entry.given()
        self._overridden_flag_counts.update(
            name
            for name, value in flag_options.given().items()
            if entry_options.get(name, value) != value
        )
        return apply_list_options(flag_options, entry)

    def _iter_list_sources(
        self, path: Path, flag_options: Reading, is_only_entry: bool
    ) -> Iterator[Source]:
        try:
            entries = read_scan_list(path)
        except TableError as error:
            if self._strict and is_only_entry and path.exists():
                raise
            error_message = error.detail
            if path.suffix.lower() == ".txt":
                error_message = (
                    f"not a format that any installed reader knows, nor a list: {error_message}"
                )
            yield Source(
                path,
                error_message=error_message if path.exists() else _FILE_MISSING_ISSUE,
                is_unreachable=True,
            )
            return
        for entry in entries:
            yield from (
                replace(source, list_path=path)
                for source in self._iter_entry_sources(entry, flag_options)
            )

    def _iter_entry_sources(self, entry: InputEntry, flag_options: Reading) -> Iterator[Source]:
        path, read_options = entry.path, self._resolve_read_options(entry, flag_options)
        sources: Iterable[Source]
        if not all(map(os.path.exists, entry.files)):
            # A scan with a missing frame must fail, not be read from the remaining files.
            sources = [
                replace(
                    _build_unreachable_source(path, read_options, _FILE_MISSING_ISSUE),
                    files=entry.files,
                )
            ]
        elif entry.files:
            sources = self._group_into_sources(entry.files, read_options, is_explicit=True)
        elif os.path.isdir(path):
            sources = list(self._walk_directory(path, read_options, set()))
            self.searched_directories += (
                [path] if any(not source.is_unreachable for source in sources) else []
            )
            # An empty directory may be the mount point of an unmounted drive.
            sources = sources or [
                _build_unreachable_source(
                    path, read_options, issue_types.FILE_MISSING.with_message("holds no scans")
                )
            ]
        else:
            sources = self._group_into_sources([path], read_options, is_explicit=True)
        return (
            replace(source, columns=entry.columns, list_read_options=entry) for source in sources
        )

    def _walk_directory(
        self, directory: Path, read_options: Reading, visited: set[Path]
    ) -> Iterator[Source]:
        if directory.resolve() in visited:
            return
        visited.add(directory.resolve())
        try:
            with os.scandir(directory) as listing:
                is_link_by_name = {entry.name: entry.is_symlink() for entry in listing}
            self._generated_paths |= find_generated_paths(directory, is_link_by_name)
        except OSError as error:
            yield _build_unreachable_source(directory, read_options, classify_error(error))
            return
        files, subdirectories = list[Path](), list[Path]()
        for path in (directory / name for name in is_link_by_name if not name.startswith(".")):
            if path in self._generated_paths:
                self._skipped_counts["written by choroidkit"] += 1
            elif is_link_by_name[path.name] and not _has_link_target(path):
                self._skip_unopened(
                    _build_unreachable_source(path, read_options, "a link that leads to nothing")
                )
            else:
                (subdirectories if os.path.isdir(path) else files).append(path)
        yield from self._group_into_sources(files, read_options, is_explicit=False)
        for subdirectory in sorted(subdirectories, key=_make_sort_key):
            yield from self._walk_directory(subdirectory, read_options, visited)

    def _group_into_sources(
        self, paths: Sequence[Path], read_options: Reading, is_explicit: bool
    ) -> list[Source]:
        """Let the readers claim `paths`, which are files of one directory, in priority order.

        If `is_explicit`, the user named the files, so none is skipped.
        """
        if read_options.reader:
            readers = [get_registry().create_step(Reader, read_options.reader, self._step_options)]
        else:
            readers = [reader for reader in self._readers if not reader.on_request]
        extensions = {extension for reader in readers for extension in reader.extensions}
        sources, unclaimed, issues_by_suffix = [], [], {}
        for path in sorted(paths, key=_make_sort_key):
            try:
                unclaimed.append(Candidate(path, _read_head(path)))
            except OSError as error:
                issue = (
                    _FILE_MISSING_ISSUE
                    if isinstance(error, FileNotFoundError)
                    else classify_error(error)
                )
                source = replace(
                    _build_unreachable_source(path, read_options, issue), files=(path,)
                )
                if is_explicit or path.suffix.lower() in extensions:
                    sources.append(source)
                else:
                    self._skip_unopened(source)
                if os.path.exists(path):
                    issues_by_suffix[path.suffix] = issue.with_context(f"{path.name}: ")
        for reader in readers:
            claimed_sources = _claim_files(reader, unclaimed, read_options) if unclaimed else []
            for source in claimed_sources:
                if reason := _find_skip_reason(reader, source.files, is_explicit):
                    self._skipped_counts[reason] += len(source.files)
                elif len(source.files) > 1 and (
                    sibling_issue := issues_by_suffix.get(source.files[-1].suffix)
                ):
                    # The file that cannot be opened may be one of this scan's frames.
                    sources.append(
                        replace(source, error_message=sibling_issue, is_unreachable=True)
                    )
                else:
                    sources.append(source)
            claimed_paths = {path for source in claimed_sources for path in source.files}
            unclaimed = [
                candidate for candidate in unclaimed if candidate.path not in claimed_paths
            ]
        unknown_format_message = (
            f"not a format that {read_options.reader or 'any installed reader'} knows"
        )
        for candidate in unclaimed:
            if is_explicit or candidate.path.suffix.lower() in extensions:
                message = unknown_format_message if candidate.head else "the file is empty"
                issue = issue_types.FILE_UNREADABLE.with_message(message)
                sources.append(
                    Source(
                        candidate.path,
                        (candidate.path,),
                        read_options=read_options,
                        error_message=issue,
                    )
                )
            else:
                self._skipped_counts["not a scan format"] += 1
        return sorted(sources, key=lambda source: _make_sort_key(source.files[0]))


def _claim_files(
    reader: Reader, candidates: Sequence[Candidate], read_options: Reading
) -> list[Source]:
    """Return the sources that `reader` claims. If it raises, only its own files fail."""
    try:
        with wrap_plugin_errors(reader):
            groups = reader.claim(candidates, read_options)
            return [
                Source(reader.source_of(group), tuple(group), reader.name, read_options)
                for group in groups
            ]
    except ScanError as error:
        failed_sources = [
            Source(
                candidate.path,
                (candidate.path,),
                error_message=classify_error(error, issue_types.FILE_UNREADABLE),
            )
            for candidate in candidates
        ]
    if len(candidates) == 1:
        return failed_sources
    # The reader's other files fail too: they may be frames of one scan, not separate scans.
    return [
        source
        for source, candidate in zip(failed_sources, candidates, strict=True)
        if _claim_files(reader, [candidate], read_options)
    ]


def _build_unreachable_source(path: Path, read_options: Reading, error_message: str) -> Source:
    return Source(path, read_options=read_options, error_message=error_message, is_unreachable=True)


def _has_link_target(link: Path) -> bool:
    """Return True if `link` resolves to a file or a non-empty directory."""
    try:
        return link.is_file() or any(link.iterdir())
    except OSError:
        return False


def _validate_path_encoding(source: Source) -> Source:
    """Return `source`, or a failed source if a path is not UTF-8, which no table can store."""
    try:
        "".join(map(str, (source.path, *source.files))).encode()
    except UnicodeEncodeError:
        display_path = Path(os.fsencode(source.path).decode(errors="replace"))
        return Source(display_path, error_message="a name in this path is not UTF-8; rename it")
    return source


def _find_skip_reason(reader: Reader, files: Sequence[Path], is_explicit: bool) -> str | None:
    """Return why `reader` screens out `files` as not being a scan, or None."""
    try:
        if not is_explicit:
            reader.screen(files)
    except NotAScanError as error:
        return str(error)
    except Exception:
        return None  # `Reader.read` will report the error
    return None


def _read_head(path: Path) -> bytes:
    if path.exists() and not path.is_file():  # opening a pipe would block indefinitely
        return b"not a regular file"
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)
