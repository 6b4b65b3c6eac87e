"""Write the top-level files of a results directory: tables, methods text and replay pipeline."""

import marshal
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from choroidkit.data.arrays import Row
from choroidkit.data.read_options import Reading
from choroidkit.io.atomic import WriteError, create_write_error, wrap_write_errors
from choroidkit.io.csv_writer import save_csv
from choroidkit.io.output_directory import OutputDirectory
from choroidkit.planning.staleness import StalenessReport
from choroidkit.results.methods_text import MethodsText
from choroidkit.results.result_set import ResultSet
from choroidkit.results.rows import TABLE_NAMES, TableHeader, TableName, build_rows
from choroidkit.settings.job import InputEntry, Job
from choroidkit.settings.pipeline_file import serialize_pipeline
from choroidkit.store.store import Store
from choroidkit.store.tasks import Task


def write_tables(staleness: StalenessReport, store: Store) -> int:
    """Write all top-level files, and return the number of results.

    Rows are spooled to temporary files until the header is known, so memory use is constant.
    """
    outputs, methods, record_count = store.open_output_directory(), MethodsText(), 0
    headers = {table: TableHeader() for table in TABLE_NAMES}
    with ExitStack() as stack:
        paths = {table: store.path / f"{table}.csv" for table in TABLE_NAMES}
        spools = {table: stack.enter_context(_open_spool(paths[table])) for table in TABLE_NAMES}
        for record_count, record in enumerate(ResultSet(store, staleness).iter_records(), 1):  # noqa: B007
            methods.add(record)
            for table in TABLE_NAMES:
                rows = build_rows(record, table, store)
                headers[table].add(rows)
                try:
                    marshal.dump(marshal.dumps(rows), spools[table])
                except OSError as error:
                    raise create_write_error(paths[table], error) from error
        write_replay_pipeline(staleness, store, outputs)
        outputs.write("methods.md", methods.to_markdown())

        def write_table(table: TableName) -> None:
            if names := headers[table].names:
                save_csv(outputs, f"{table}.csv", names, _read_spool(spools[table], record_count))
            else:
                outputs.remove(f"{table}.csv")

        write_all_tables(outputs, TABLE_NAMES, write_table)
    store.stale_tables_marker.unlink(missing_ok=True)
    return record_count


def write_all_tables(
    outputs: OutputDirectory, tables: Iterable[TableName], write_table: Callable[[TableName], None]
) -> None:
    """Call `write_table` for each of `tables`, then raise the first `WriteError`, if any.

    A table that another program has locked thus does not leave the others stale.
    """
    errors = []
    for table in tables:
        try:
            write_table(table)
        except WriteError as error:
            errors.append(error)
    outputs.compact_manifest()
    if errors:
        raise errors[0]


def write_replay_pipeline(
    staleness: StalenessReport, store: Store, outputs: OutputDirectory
) -> None:
    """Write `pipeline.toml`. It lists each source, so a replay ignores files added later."""
    retained_records = (
        store.get_scan_directory(key.scan_id).load_valid_record(key.method)
        for key in staleness.retained
    )
    tasks = staleness.tasks | {
        record.key: Task.from_record(record)
        for record in retained_records
        if record and not record.part
    }
    outputs.write(
        "pipeline.toml",
        serialize_pipeline(_group_into_jobs(tasks[key] for key in sorted(tasks)), store.path),
    )


def _group_into_jobs(tasks: Iterable[Task]) -> list[Job]:
    settings, inputs = {}, defaultdict(list)
    for task in tasks:
        source, read_options = task.source, task.source.read_options.given()
        overrides = {name: read_options.pop(name) for name in source.read_options.overriding}
        key = task.config.model_dump_json(), repr(read_options)
        settings[key] = Reading.model_construct(None, **read_options), task.config
        files = source.files if len(source.files) > 1 else ()
        inputs[key].append(
            InputEntry(path=source.path, files=files, columns=source.columns, **overrides)
        )
    return [
        Job(inputs=tuple(inputs[key]), reading=settings[key][0], recipe=settings[key][1])
        for key in sorted(settings)
    ]


@contextmanager
def _open_spool(table_path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file for the rows of the table at `table_path`."""
    with wrap_write_errors(table_path):
        spool = TemporaryFile(dir=table_path.parent)  # noqa: SIM115
    try:
        yield spool
    finally:
        # Closing retries a failed flush, whose error would replace the `WriteError`.
        with suppress(OSError):
            spool.close()


def _read_spool(spool: IO[bytes], record_count: int) -> Iterator[Row]:
    spool.seek(0)
    for _ in range(record_count):
        yield from marshal.loads(marshal.load(spool))
