"""The decorators that compile kernels with Numba. Kernels release the GIL, and leave threading to `threads.py`.

Numba's own `parallel=True` takes minutes to compile, and its pool would compete with PyTorch's.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import binding as llvm
from numba import njit, typeof
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from spikeloom.base.memory import without_collection
from spikeloom.kernels.caching import use_cache
from spikeloom.kernels.fingerprint import fingerprint

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Reference counts cost more than the short loops between them, so kernels allocate nothing.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# Numba would compile a routine once more for each constant, or other width of integer, that it is called with.
as_int: Any = np.int64
as_bool: Any = np.bool_


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """Skip Numba's pass over each function, since the kernel's own pass does the same."""
        module.data_layout = self.codegen._data_layout


class _InnerLibrary(_Library):
    """A library for a function that only kernels call. It is optimised once, as part of the kernel.

    Numba would otherwise optimise it and make machine code of it at every level of calls.
    """

    def _optimize_final_module(self) -> None:
        self._shared_module = _with_linkage(self._final_module.clone(), "linkonce_odr")  # what its callers get
        _with_linkage(self._final_module, "available_externally")


def _with_linkage(module: Any, linkage: str) -> Any:
    for function in module.functions:
        if not function.is_declaration:
            function.linkage = linkage
    return module


class _KernelLibrary(_Library):
    """A library that is optimised once, with no loop unrolling. The vector loops already fill the registers."""

    level: int

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:  # an internal one is passed only what it reads
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = "internal"
        tuning = llvm.create_pipeline_tuning_options(speed_level=self.level)
        tuning.loop_unrolling = False
        builder = llvm.create_pass_builder(self.codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class _KernelCompiler(Compiler):
    level = 2

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.level = self.level
        self.state.library.enable_object_caching()
        with without_collection():
            return super().compile_extra(function)


class _ThoroughCompiler(_KernelCompiler):
    level = 3


class _InnerCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _InnerLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


def kernel(function: _Function, *other_modules: str, compiler: type = _KernelCompiler) -> _Function:
    """Compile a function that Python calls. Its machine code is cached until its module or an import changes."""
    # Numba watches only the kernel's own file, so an upgrade of what it calls would leave stale code in use.
    function.__qualname__ += "_" + fingerprint(function.__module__, *other_modules)
    dispatcher = njit(nogil=True, pipeline_class=compiler, **_OPTIONS)(function)
    use_cache(dispatcher)
    return cast(_Function, dispatcher)


def thorough_kernel(function: _Function) -> _Function:
    """Compile a `kernel` at a higher optimisation level, which moves branches out of its loops."""
    return kernel(function, compiler=_ThoroughCompiler)


def specialised(function: _Function, *examples: Any) -> _Function:
    """Return a kernel for arguments of just these types. It skips the type checks, which saves microseconds."""
    return cast(_Function, cast(Any, function).compile(tuple(map(typeof, examples))))


def routine(function: _Function) -> _Function:
    """Compile a hot loop that only kernels call. It is not inlined, so it has the registers to itself."""
    return cast(_Function, njit(no_cpython_wrapper=True, pipeline_class=_InnerCompiler, **_OPTIONS)(function))


def subroutine(function: _Function) -> _Function:
    """Compile a function that only kernels call, and inline it."""
    return cast(
        _Function, njit(no_cpython_wrapper=True, forceinline=True, pipeline_class=_InnerCompiler, **_OPTIONS)(function)
    )
