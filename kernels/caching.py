"""Numba's cache of machine code, shared among processes and quick to open."""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock


class _KernelCache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load a cached kernel without first importing all that Numba can compile, which takes a while."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def use_cache(dispatcher: Any) -> None:
    """Cache a kernel on disk. A process that needs it while another compiles it waits, and then loads it."""
    dispatcher._cache = _KernelCache(dispatcher.py_func)
    compile_or_load: Callable[[Any], Any] = dispatcher.compile

    def in_turn(signature: Any) -> Any:
        lock = Path(dispatcher.stats.cache_path) / f"{dispatcher.py_func.__qualname__}.lock"
        with global_compiler_lock, _locked(lock):  # in this order, no process waits for another's unrelated kernel
            return compile_or_load(signature)

    dispatcher.compile = in_turn


def is_cached(dispatcher: Any) -> bool:
    return any(Path(dispatcher.stats.cache_path).glob(f"*{dispatcher.py_func.__qualname__}*.nbc"))


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(OSError):  # where there are no locks, each process compiles for itself
            fcntl.flock(stack.enter_context(path.open("a")), fcntl.LOCK_EX)
        yield
