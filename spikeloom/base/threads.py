"""Spreading work over the cores. Results never depend on how many there are."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_PREFIX = "spikeloom"


def thread_count() -> int:
    """Return OMP_NUM_THREADS, as for PyTorch, or else the cores that this process may use."""
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    if chosen.isdigit() and int(chosen):
        return int(chosen)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(threads: int, process_id: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, _PREFIX)  # one per process, as a fork inherits no threads


def parallel_map(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Map a function over items on all cores, in order, and only a few items ahead.

    Inside another call it is plain `map`.
    """
    threads = thread_count()
    if threads == 1 or threading.current_thread().name.startswith(_PREFIX):
        yield from map(function, items)
        return
    pending: deque[Future[_Result]] = deque()
    try:
        for item in items:
            pending.append(_pool(threads, os.getpid()).submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def in_ranges(function: Callable[[int, int], _Result], count: int, size: int) -> list[_Result]:
    """Call `function(start, stop)` in parallel on ranges of `size` that cover `count` items."""
    if count <= size:
        return [function(0, count)]
    return list(parallel_map(lambda start: function(start, min(start + size, count)), range(0, count, size)))
