"""A process pool that returns results in submission order."""

import mmap
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

from ...articles.errors import NewsdeskError

type TaskFunction = Callable[[Any, bytes], Any]
"""Maps a task and its input block to a result."""

SLOT_BYTES = 2**22

_worker_state: tuple[TaskFunction, mmap.mmap]


class OrderedProcessPool:
    """Runs `run_task` in `process_count` processes, and passes each result to `on_result` in order.

    The processes are forked, so they share the loaded model and have no start-up cost. Input
    blocks go through a ring buffer in shared memory, because a pipe copies each several times.
    """

    def __init__(
        self, process_count: int, run_task: TaskFunction, on_result: Callable[[Any], None]
    ) -> None:
        self._on_result = on_result
        self._slot_count, self._submitted_count = 2 * process_count + 1, 0
        self._shared_memory = mmap.mmap(-1, self._slot_count * SLOT_BYTES)
        self._pending: deque[Future[Any]] = deque()
        self._executor = ProcessPoolExecutor(
            process_count,
            multiprocessing.get_context("fork"),
            _initialize_worker,
            (run_task, self._shared_memory),
        )

    def submit(self, task: Any, block: bytes) -> None:
        # The next slot belongs to the oldest pending task, so that task must finish first.
        self.drain(max_pending=self._slot_count - 1)
        start = self._submitted_count % self._slot_count * SLOT_BYTES
        self._submitted_count += 1
        source: bytes | slice = block
        if len(block) <= SLOT_BYTES:
            source = slice(start, start + len(block))
            self._shared_memory[source] = block
        with _translate_broken_pool():
            self._pending.append(self._executor.submit(_execute_task, task, source))

    def drain(self, max_pending: int = 0) -> None:
        """Deliver results, oldest first, until at most `max_pending` tasks are pending."""
        while len(self._pending) > max_pending:
            with _translate_broken_pool():
                result = self._pending.popleft().result()
            self._on_result(result)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


@contextmanager
def _translate_broken_pool() -> Iterator[None]:
    try:
        yield
    except BrokenProcessPool:
        raise NewsdeskError(
            "a child process was killed, possibly out of memory: lower --jobs"
        ) from None


def _initialize_worker(run_task: TaskFunction, shared_memory: mmap.mmap) -> None:
    global _worker_state
    _worker_state = run_task, shared_memory
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _execute_task(task: Any, source: bytes | slice) -> Any:
    run_task, shared_memory = _worker_state
    return run_task(task, source if isinstance(source, bytes) else shared_memory[source])
