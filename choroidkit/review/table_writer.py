"""Write edits to the tables in a background thread, so that the page never blocks on them."""

import threading
from contextvars import copy_context
from typing import Self

from choroidkit.errors import ChoroidkitError, describe
from choroidkit.io.atomic import WriteError
from choroidkit.io.hashing import get_file_signature
from choroidkit.io.messages import logger
from choroidkit.pipeline.refresh import refresh_results, refresh_rows
from choroidkit.plugin.runtime import Runtime
from choroidkit.results.result_set import ResultSet

# Seconds without an edit before, in order: the edited rows are written, a failed write is retried,
# and the methods text, which needs every record, is rewritten.
_DEBOUNCE_S, _RETRY_INTERVAL_S, _FULL_REFRESH_DELAY_S = 0.3, 2.0, 60.0


class BackgroundTableWriter:
    """A context manager for the writer thread. `error_message` is set while writes fail."""

    def __init__(self, results: ResultSet) -> None:
        self._results, self._store = results, results.store
        self._jobs_signature = self._get_jobs_signature()
        self.error_message = ""
        self._pending_scan_ids: set[str] = set()
        self._condition = threading.Condition()
        self._is_stopping = False
        self._thread = threading.Thread(
            target=copy_context().run, args=(self._run_loop,), daemon=True
        )

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._condition:
            self._is_stopping = True
            self._condition.notify()
        self._thread.join()

    def schedule_update(self, scan_id: str) -> None:
        with self._condition:
            self._pending_scan_ids.add(scan_id)
            self._condition.notify()

    def _run_loop(self) -> None:
        unwritten_scan_ids: set[str] = set()
        while not self._is_stopping:
            with self._condition:
                timeout = _RETRY_INTERVAL_S if self.error_message else _FULL_REFRESH_DELAY_S
                self._condition.wait_for(
                    lambda: self._pending_scan_ids or self._is_stopping, timeout
                )
                while (
                    self._pending_scan_ids
                    and not self._is_stopping
                    and self._condition.wait(_DEBOUNCE_S)
                ):
                    pass  # debounce until the edits stop
                unwritten_scan_ids |= self._pending_scan_ids
                self._pending_scan_ids.clear()
            if (
                unwritten_scan_ids or self._store.stale_tables_marker.exists()
            ) and self._write_tables(unwritten_scan_ids):
                unwritten_scan_ids.clear()
        if self._pending_scan_ids or unwritten_scan_ids or self._store.stale_tables_marker.exists():
            self._write_tables(set())
        if self.error_message:
            logger.warning(f"{self.error_message} `choroidkit quantify` will put them there.")

    def _write_tables(self, scan_ids: set[str]) -> bool:
        """Update the rows of `scan_ids`, and return True on success.

        Everything is refreshed if `scan_ids` is empty or another run has changed the results.
        """
        store, runtime = self._store, Runtime(threads=1)
        try:
            with store.acquire_lock(log_wait=False):
                if (
                    is_incremental := scan_ids
                    and self._jobs_signature == self._get_jobs_signature()
                ):
                    refresh_rows(self._results, scan_ids, runtime)
            if not is_incremental:
                self._results = refresh_results(store, runtime)
                self._jobs_signature = self._get_jobs_signature()
        except (ChoroidkitError, OSError) as error:
            cause = error.reason if isinstance(error, WriteError) else describe(error)
            self.error_message = f"The edits are saved, but are not in the tables yet: {cause}."
            return False
        self.error_message = ""
        return True

    def _get_jobs_signature(self) -> object:
        """Return the signature of the jobs file, which every run rewrites.

        Format 1 has no such file, so the value returned for it equals no other.
        """
        path = self._store.jobs_path
        return get_file_signature(path) if path.exists() else object()
