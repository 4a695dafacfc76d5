"""How kernels are compiled. They release the GIL and leave threading to `threads.py`.

Numba's own `parallel=True` takes minutes to compile, and its pool would compete with PyTorch's.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Reference counts cost more than the short loops between them, so kernels allocate nothing.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: _Function) -> _Function:
    """For a function that Python calls. Its machine code is cached on disk."""
    return cast(_Function, njit(cache=True, nogil=True, **_OPTIONS)(function))


def subroutine(function: _Function) -> _Function:
    """For a function that only kernels call."""
    return cast(_Function, njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))
