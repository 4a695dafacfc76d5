"""Compiles kernels in other processes while this one does other work. A thread would not do: Numba holds the GIL."""

import json
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from spikeloom.base.progress import log
from spikeloom.base.threads import thread_count
from spikeloom.kernels.caching import is_cached

_PROGRAM = """
import gc, importlib, json, sys
gc.disable()
sys.path[:] = json.loads(sys.argv[1])
importlib.import_module(sys.argv[2]).warm_up()
"""


class WarmUp(NamedTuple):
    """A kernel's warm-up: a module whose function `warm_up` calls the kernel with the types of real work."""

    kernel: Any
    module: str


@contextmanager
def compiling_aside(warm_ups: Iterable[WarmUp]) -> Iterator[None]:
    """Compile the kernels that are not cached yet on spare cores, in this order, while the block runs.

    Any other kernel, or one whose warm-up fails, compiles when it is first called.
    """
    modules = [module for kernel, module in warm_ups if not is_cached(kernel)][: thread_count() - 1]
    if modules:
        log.info("Compiling the kernels, which is needed only once")
    nothing = subprocess.DEVNULL
    with ExitStack() as stack:
        for module in modules:
            line = [sys.executable, "-I", "-c", _PROGRAM, json.dumps(sys.path), module]
            process = stack.enter_context(subprocess.Popen(line, stdin=nothing, stdout=nothing, stderr=nothing))
            stack.callback(process.kill)
        yield
