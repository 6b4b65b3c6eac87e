"""The compute resources that a step may use."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Literal, TypeVar

Device = Literal["auto", "cpu", "cuda", "mps"]
Item = TypeVar("Item")
Result = TypeVar("Result")


def count_available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass(frozen=True)
class Runtime:
    """The device and threads for one scan. Neither threads nor progress may affect a result.

    Attributes:
        device: The device on which networks run. `auto` selects a CUDA GPU if there is one.
        threads: The number of threads allocated to this scan.
        on_progress: Called with the completed and total item counts during `map`.
    """

    device: Device = "auto"
    threads: int = field(default_factory=count_available_cores)
    on_progress: Callable[[int, int], None] | None = None

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Apply `work` to each item on up to `threads` threads, and report the progress.

        Args:
            work: A thread-safe function of one item.
            items: The items to process.

        Returns:
            The return values of `work`, in the order of `items`.
        """
        results = []
        for result in map_in_threads(work, items, min(self.threads, len(items))):
            results.append(result)
            if self.on_progress:
                self.on_progress(len(results), len(items))
        return results


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    """Yield `function(item)` for each item, in order.

    At most `8 * thread_count` items are pending, and an exception cancels those not yet started.
    """
    if thread_count <= 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(thread_count)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(copy_context().run, function, item))
            if len(pending) >= 8 * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
