"""Passes a list of named tuples to a kernel. Numba would compile a tuple of them anew, and slowly, for each length."""

import weakref
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Generic, TypeVar

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.extending import intrinsic
from typing_extensions import NamedTuple

from spikeloom.base.arrays import Array
from spikeloom.kernels.compiling import kernel
from spikeloom.kernels.lanes import address

_Value = TypeVar("_Value")
_WORDS = 512  # for each value
_KINDS: dict[int, Any] = {}


class Records(NamedTuple, Generic[_Value]):
    """A list of named tuples of one `kind`, with a row of `memory` for each."""

    kind: type[_Value]
    memory: Array


def as_records(values: Sequence[_Value]) -> Records[_Value]:
    memory = np.empty((len(values), _WORDS), np.int64)
    weakref.finalize(memory, list.clear, list(values))  # it points to their arrays, so they must live as long
    hold = _holder(type(values[0]).__module__)
    checksum, *others = {hold(value, memory, place) for place, value in enumerate(values)}
    if others:
        raise TypeError("the records differ in type")
    if checksum not in _KINDS:  # `typeof` is slow
        _KINDS[checksum] = typeof(values[0])
    return Records(_KINDS[checksum], memory)


def _row(context: Any, builder: Any, memory_type: Any, memory: Any, place: Any, value_type: Any) -> Any:
    kind = context.get_value_type(value_type)
    assert context.get_abi_sizeof(kind) <= 8 * _WORDS
    return address(context, builder, memory_type, memory, (place, cgutils.intp_t(0)), kind)


@intrinsic  # type: ignore[untyped-decorator]
def recall(_: Any, records: Any, place: Any) -> Any:
    """Return the record at `place`, inside a kernel."""
    kind, memory_type = records
    value_type = kind.instance_type

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = builder.extract_value(arguments[0], 1)
        return builder.load(_row(context, builder, memory_type, memory, arguments[1], value_type))

    return value_type(records, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def _write(_: Any, value: Any, memory: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[0], _row(context, builder, memory, arguments[1], arguments[2], value))
        return ir.IntType(64)(zlib.crc32(str(value).encode()))

    return types.int64(value, memory, types.intp), emit


@cache
def _holder(module: str) -> Callable[[Any, Array, int], int]:
    """Return a kernel that writes records of a module's types, and is cached under that module's fingerprint.

    Numba cannot read a cache that names a type which an upgrade has removed.
    """

    def hold(value: Any, memory: Array, place: int) -> int:
        checksum_of_type: int = _write(value, memory, place)
        return checksum_of_type

    return kernel(hold, module)
