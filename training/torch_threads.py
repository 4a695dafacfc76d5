"""Sharing the cores between PyTorch and the kernels. PyTorch's idle threads spin, and would slow any others."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

from spikeloom.base import threads

_Result = TypeVar("_Result")
_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_run_on_team = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)  # if it was built with OpenMP


@contextmanager
def one_torch_thread(is_wanted: bool = True) -> Iterator[None]:
    """Limit PyTorch to one thread for a while, which leaves the cores to Spikeloom's own threads."""
    count = torch.get_num_threads()
    torch.set_num_threads(1 if is_wanted else count)
    try:
        yield
    finally:
        torch.set_num_threads(count)


def in_ranges(function: Callable[[int, int], _Result], count: int, size: int) -> list[_Result]:
    """Do what `threads.in_ranges` does, on PyTorch's own threads."""
    if count <= size or _run_on_team is None:
        return threads.in_ranges(function, count, size)
    starts = range(0, count, size)
    unclaimed = iter(starts)
    results: dict[int, _Result] = {}
    errors: list[BaseException] = []

    def work(_: Any) -> None:
        try:
            for start in unclaimed:
                results[start] = function(start, min(start + size, count))
        except BaseException as error:  # it cannot pass through C
            errors.append(error)

    _run_on_team(_Task(work), None, torch.get_num_threads(), 0)
    if errors:
        raise errors[0]
    return [results[start] for start in starts]
