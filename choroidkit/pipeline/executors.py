"""Execute tasks in this process, in threads, in worker processes or on a Dask cluster.

A batch is all the tasks of one source. They write to one scan directory, so one worker runs them
sequentially. Each executor yields a completed batch with its result, or None if its worker crashed.
"""

import importlib
import itertools
import logging
import multiprocessing
import os
import pickle
import signal
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from choroidkit.analysis.step_factory import get_step_set
from choroidkit.errors import ChoroidkitError, UsageError, describe
from choroidkit.io.messages import Message, MessageCallback, defer_messages, ignore_message, logger
from choroidkit.pipeline.worker import TaskOutcome, handle_worker_crash, run_task
from choroidkit.plugin.runtime import Runtime, map_in_threads
from choroidkit.store.store import Store
from choroidkit.store.tasks import Task
from choroidkit.version import __version__

# Minimum count of tasks, or of large tasks, per worker process that amortises its start-up time.
_MIN_TASKS_PER_WORKER, _MIN_LARGE_TASKS_PER_WORKER = 40, 3
_LARGE_TASK_BYTES = 4 * 2**20
_MAX_AUTOMATIC_WORKERS = 8
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True)
class Execution:
    """How a run is executed. No attribute affects the results.

    Attributes:
        runtime: The device and the number of threads.
        jobs: The number of worker processes. With None, it is chosen from the tasks.
        scheduler: The address of a Dask scheduler on which to run the tasks.
        say: Called with each message for the user.
        on_progress: Called with the numbers of completed sources and of all sources to measure.
    """

    runtime: Runtime = field(default_factory=Runtime)
    jobs: int | None = 1
    scheduler: str | None = None
    say: MessageCallback = ignore_message
    on_progress: Callable[[int, int], None] = lambda *_: None


class BatchResult(NamedTuple):
    outcomes: list[TaskOutcome]
    # The messages that the tasks logged, which the calling thread logs again.
    messages: list[Message]


class TaskBatch(NamedTuple):
    tasks: list[Task]
    store: Store
    remeasure: bool

    def run(self, runtime: Runtime) -> BatchResult:
        if not self.store.path.is_dir():
            raise ChoroidkitError(
                f"a worker cannot see {self.store.path}; use a folder that all share"
            )
        with defer_messages() as messages:
            outcomes = [run_task(task, self.store, runtime, self.remeasure) for task in self.tasks]
        return BatchResult(outcomes, messages)


CompletedBatches = Iterator[tuple[TaskBatch, BatchResult | None]]


def execute_tasks(
    tasks: Sequence[Task], store: Store, execution: Execution, remeasure: bool
) -> Iterator[tuple[Task, TaskOutcome]]:
    """Run `tasks` with the executor that `execution` selects, and yield each with its outcome."""
    tasks_by_source = defaultdict(list)
    for task in tasks:
        tasks_by_source[task.source.id].append(task)
    batches = [
        TaskBatch(source_tasks, store, remeasure) for source_tasks in tasks_by_source.values()
    ]
    runtime = execution.runtime
    worker_count = execution.jobs or _choose_worker_count(tasks, runtime)
    completed_batches: CompletedBatches = ((batch, batch.run(runtime)) for batch in batches)
    if batches and execution.scheduler:
        if (execution.jobs or 1) > 1:
            logger.warning("--jobs was not used, since the cluster of --scheduler has its workers.")
        completed_batches = _run_on_cluster(batches, runtime, execution.scheduler)
    elif worker_count > 1 and not execution.jobs and _uses_gpu(tasks, runtime):
        completed_batches = _run_in_threads(batches, runtime, worker_count)
    elif batches and worker_count > 1:
        completed_batches = _run_in_processes(batches, runtime, min(worker_count, len(batches)))
    execution.on_progress(0, len(batches))
    for completed_count, (batch, result) in enumerate(completed_batches, 1):
        outcomes, messages = result or (
            [handle_worker_crash(task, store, remeasure) for task in batch.tasks],
            [],
        )
        for message in messages:
            logger.log(message.level, message.text)
        yield from zip(batch.tasks, outcomes, strict=True)
        execution.on_progress(completed_count, len(batches))


def _choose_worker_count(tasks: Sequence[Task], runtime: Runtime) -> int:
    max_workers = min(runtime.threads, _MAX_AUTOMATIC_WORKERS)
    if len(tasks) >= max_workers * _MIN_TASKS_PER_WORKER:
        return max_workers
    large_task_count = sum(_sum_file_sizes(task) > _LARGE_TASK_BYTES for task in tasks)
    return min(
        max_workers,
        len(tasks) // _MIN_TASKS_PER_WORKER + large_task_count // _MIN_LARGE_TASKS_PER_WORKER,
    )


def _sum_file_sizes(task: Task) -> int:
    with suppress(OSError):
        return sum(path.stat().st_size for path in task.source.files)
    return 0


def _uses_gpu(tasks: Sequence[Task], runtime: Runtime) -> bool:
    configs = {id(task.config): task.config for task in tasks}.values()
    return any(step.uses_gpu(runtime) for config in configs for step in get_step_set(config))


def _run_in_threads(
    batches: Sequence[TaskBatch], runtime: Runtime, worker_count: int
) -> CompletedBatches:
    """Run `batches` in threads, since each process that uses the GPU takes 0.5 GB of its memory."""
    worker_runtime = replace(
        runtime, threads=max(1, runtime.threads // worker_count), on_progress=None
    )
    return map_in_threads(lambda batch: (batch, batch.run(worker_runtime)), batches, worker_count)


def _run_in_processes(
    batches: Sequence[TaskBatch], runtime: Runtime, worker_count: int
) -> CompletedBatches:
    """Run `batches` in processes. Each has its own pool, so a crash fails only its own batch."""
    worker_runtime = replace(
        runtime, threads=max(1, runtime.threads // worker_count), on_progress=None
    )
    pending_batches = iter(batches)
    running_batches: dict[Future[BatchResult], tuple[TaskBatch, ProcessPoolExecutor]] = {}

    def submit_next_batch(pool: ProcessPoolExecutor | None) -> None:
        if (batch := next(pending_batches, None)) is None:
            if pool:
                pool.shutdown(wait=False)
            return
        if pool:
            with suppress(BrokenProcessPool):  # the worker may have crashed, even while idle
                running_batches[pool.submit(batch.run, worker_runtime)] = batch, pool
                return
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _watch_parent_process)
        with _set_single_thread_environment(), _mask_sigint():
            running_batches[pool.submit(batch.run, worker_runtime)] = batch, pool

    try:
        for _ in range(worker_count):
            submit_next_batch(None)
        while running_batches:
            for future in wait(running_batches, return_when=FIRST_COMPLETED).done:
                batch, pool = running_batches.pop(future)
                has_crashed = isinstance(future.exception(), BrokenProcessPool)
                result = None if has_crashed else future.result()
                submit_next_batch(pool)
                yield batch, result
    finally:
        # Workers must not write after the store's lock is released.
        for _, pool in running_batches.values():
            for process in list(pool._processes.values()):
                process.terminate()
            pool.shutdown()


def _run_on_cluster(
    batches: Sequence[TaskBatch], runtime: Runtime, address: str
) -> CompletedBatches:
    try:
        import distributed
    except ImportError:
        raise UsageError('--scheduler needs Dask: run pip install "dask[distributed]"') from None
    try:
        client = distributed.Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"no Dask scheduler answers at {address} ({describe(error)})") from error
    worker_runtime = replace(runtime, threads=1, on_progress=None)
    pending_batches, running_batches = iter(batches), {}
    with _suppress_dask_client_errors(), client:
        completed = distributed.as_completed(loop=client.loop)
        run_payload = _create_payload_runner()

        def submit_batches(count: int) -> None:
            for batch in itertools.islice(pending_batches, count):
                payload = pickle.dumps(partial(batch.run, worker_runtime))
                future = client.submit(run_payload, payload, pure=False)
                running_batches[future.key] = batch
                completed.add(future)

        try:
            if not client.nthreads():
                logger.info(f"Waiting for a worker to join the Dask scheduler at {address}")
            submit_batches(512)  # saturates a large cluster without overloading the scheduler
            for future in completed:
                has_crashed = isinstance(future.exception(), distributed.KilledWorker)
                result = None if has_crashed else future.result()
                submit_batches(1)
                yield running_batches.pop(future.key), result
        except ImportError as error:
            raise ChoroidkitError(
                f"a Dask worker of {address} cannot run choroidkit {__version__} "
                f"({describe(error)}); install that version and its plugins on every worker"
            ) from error
        except Exception as error:
            is_disconnection = isinstance(error, CancelledError | distributed.comm.CommClosedError)
            if client.status == "running" and not is_disconnection:
                raise
            raise ChoroidkitError(
                f"the connection to the Dask scheduler at {address} was lost; run the command "
                "again. Finished work is kept"
            ) from error


@contextmanager
def _suppress_dask_client_errors() -> Iterator[None]:
    """Dask logs a traceback for each coroutine or write that a lost connection interrupts."""
    dask_loggers = list(map(logging.getLogger, ("distributed.client", "distributed.batched")))

    def has_no_traceback(record: logging.LogRecord) -> bool:
        return record.levelno < logging.ERROR and not record.exc_info

    for dask_logger in dask_loggers:
        dask_logger.addFilter(has_no_traceback)
    try:
        yield
    finally:
        for dask_logger in dask_loggers:
            dask_logger.removeFilter(has_no_traceback)


def _create_payload_runner() -> Callable[[bytes], BatchResult]:
    """Return a function that Dask pickles by value, and that calls a pickled function.

    Dask can unpickle it without choroidkit. So the scheduler needs none, and a worker that lacks
    it fails the task, where Dask would otherwise restart the worker or wait indefinitely.
    """
    expected_version = __version__

    def run_payload(payload: bytes):  # type: ignore[no-untyped-def]  # annotations are pickled too
        if (version := importlib.import_module("choroidkit").__version__) != expected_version:
            raise ImportError(f"it has version {version}")
        return pickle.loads(payload)()

    return run_payload


@contextmanager
def _mask_sigint() -> Iterator[None]:
    """Mask SIGINT. Workers spawned in the block inherit the mask, and ignore Ctrl-C at start-up."""
    set_signal_mask = getattr(signal, "pthread_sigmask", None)  # Windows has none
    previous_mask = set_signal_mask and set_signal_mask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        if set_signal_mask:
            set_signal_mask(signal.SIG_SETMASK, previous_mask)


@contextmanager
def _set_single_thread_environment() -> Iterator[None]:
    """Set each unset variable of `_THREAD_VARIABLES` to 1, for workers spawned in the block.

    Libraries size their thread pools on import, so a worker must inherit the variables.
    """
    added_names = [name for name in _THREAD_VARIABLES if name not in os.environ]
    os.environ.update(dict.fromkeys(added_names, "1"))
    try:
        yield
    finally:
        for name in added_names:
            del os.environ[name]


def _watch_parent_process() -> None:
    """Make this worker process exit when its parent process ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def wait_for_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()
