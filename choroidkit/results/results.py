"""The public view of stored results."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from choroidkit.analysis.scan_analysis import Analysis
from choroidkit.data.arrays import Row
from choroidkit.plugin.registry import get_registry
from choroidkit.plugin.runtime import Runtime
from choroidkit.plugin.steps import Column
from choroidkit.results.methods_text import MethodsText
from choroidkit.results.result_set import ResultSet
from choroidkit.results.rows import build_rows
from choroidkit.store.analysis_loader import load_analysis
from choroidkit.store.schema import Record
from choroidkit.store.store import Store


@dataclass(frozen=True)
class Result:
    """The result of one method on one scan."""

    _record: Record = field(repr=False)
    _store: Store = field(repr=False)
    rows: list[Row]

    @property
    def scan(self) -> str:
        return self._record.scan

    @property
    def method(self) -> str:
        return self._record.key.method

    @property
    def source(self) -> Path:
        return Path(self._record.source.path)

    def analysis(self, runtime: Runtime | None = None) -> Analysis:
        """Load the scan's pixels, boundaries and masks, with the edits applied.

        Args:
            runtime: The device and threads to use. The default is `Runtime()`.

        Returns:
            The analysis of the stored estimate. No estimator runs.

        Raises:
            ScanError: If the result has no estimate, or its scan cannot be read or has changed.
        """
        return load_analysis(self._record, self._store, runtime or Runtime())


class Results:
    """An iterable of flat rows with identical keys, so `pandas.DataFrame(results)` works.

    Rows are read from the results directory on each iteration. Take `list(results)` to retain them
    before another run writes to it.

    Attributes:
        notes: The messages that the command would have printed.
        unreachable: Failure records of inputs that could not be reached, which are in no table.
    """

    def __init__(self, result_set: ResultSet) -> None:
        self._result_set = result_set
        self.notes = result_set.notes
        self.unreachable = result_set.unreachable_records

    @property
    def folder(self) -> Path:
        return self._result_set.directory

    @property
    def out_of_date(self) -> list[str]:
        """The reasons why the results may not match the current inputs. Empty if they do."""
        return self._result_set.out_of_date

    @property
    def columns(self) -> list[str]:
        return self._result_set.columns

    @property
    def display_names(self) -> dict[str, str]:
        """Each scan's display name, by scan id."""
        return self._result_set.display_names

    def scans(self) -> Iterator[Result]:
        """Yield one `Result` for each scan and method."""
        result_set = self._result_set
        for record in result_set.iter_records():
            yield Result(
                record,
                result_set.store,
                build_rows(record, result_set.table_name, result_set.store),
            )

    def list_columns(self) -> dict[str, set[str]]:
        """Return the distinct values of each user column of the scan lists."""
        return self._result_set.collect_list_columns()

    def dictionary(self) -> dict[str, Column]:
        """Return the definition of each column that choroidkit writes, by name."""
        return dict(get_registry().columns)

    @property
    def headline(self) -> list[str]:
        """The main measures, which short tables show."""
        return list(get_registry().headline_columns)

    @property
    def status_columns(self) -> dict[str, str]:
        """For each measure that does not depend on the CSI, the column that holds its status."""
        return dict(get_registry().status_columns)

    def methods(self) -> MethodsText:
        """Return the `paragraphs` and `citations` that describe how the results were computed."""
        return self._result_set.build_methods_text()

    def __iter__(self) -> Iterator[Row]:
        rows = (row for result in self.scans() for row in result.rows)
        return ({name: row.get(name) for name in self.columns} for row in rows)


def unwrap_results(results: Results) -> ResultSet:
    """Return the internal `ResultSet` behind `results`. It is no part of the public API."""
    return results._result_set
