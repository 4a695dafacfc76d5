"""The array type of every signature. Docstrings give shapes and element types."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

CACHE_LINE = 64


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> Array:
    """Return zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def distinct(values: Array) -> Array:
    """Return the distinct values in order. Asked for counts, NumPy sorts, which beats its hashing many times over."""
    found: Array = np.unique(values, return_counts=True)[0]
    return found


def read_only(array: Array) -> Array:
    """Return a read-only view, like that of a mapped file, so that one compiled kernel serves both."""
    view = array.view(np.ndarray)
    view.setflags(write=False)
    return view


@cache
def keep_freed_memory() -> None:
    """Spare each batch its page faults: glibc keeps up to twice the largest block below 32 MB that was freed."""
    np.empty(31_000_000, np.uint8)
