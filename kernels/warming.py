"""Compiling a kernel in another process while this one reads its data. A thread would not do: Numba holds the GIL."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from spikeloom.base.progress import log
from spikeloom.base.threads import thread_count

_PROGRAM = """
import importlib, json, sys
sys.path[:] = json.loads(sys.argv[1])
getattr(importlib.import_module(sys.argv[2]), sys.argv[3])()
"""


@contextmanager
def compiling_aside(kernel: Any, exercise: Callable[[], object]) -> Iterator[None]:
    """Unless the kernel is in the cache, the function `exercise` puts it there by the end of the block.

    Should that fail, the kernel compiles when it is first called, as it would have anyway.
    """
    is_cached = any(Path(kernel.stats.cache_path).glob(f"*{kernel.py_func.__qualname__}*.nbc"))
    if is_cached or thread_count() == 1:
        yield
        return
    log.info("Compiling the kernels, which is needed only once")
    line = [sys.executable, "-I", "-c", _PROGRAM, json.dumps(sys.path), exercise.__module__, exercise.__name__]
    nothing = subprocess.DEVNULL
    with subprocess.Popen(line, stdin=nothing, stdout=nothing, stderr=nothing) as process:
        try:
            yield
            process.wait()
        finally:
            process.kill()
