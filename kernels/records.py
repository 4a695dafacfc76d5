"""Any number of like named tuples for a kernel. A tuple of them would be compiled anew, and slowly, for each length."""

import zlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Generic, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from typing_extensions import NamedTuple

from spikeloom.base.arrays import Array
from spikeloom.kernels.compiling import kernel
from spikeloom.kernels.lanes import address

_Value = TypeVar("_Value")
_WORDS = 512  # for each value


class Records(NamedTuple, Generic[_Value]):
    """`first` tells the kernel their type. `memory` has a row for each."""

    first: _Value
    memory: Array


def as_records(values: Sequence[_Value]) -> Records[_Value]:
    """They only point to the values' arrays, which the caller must keep."""
    memory = np.empty((len(values), _WORDS), np.int64)
    hold = _holder(type(values[0]).__module__)
    if len({hold(value, memory, place) for place, value in enumerate(values)}) > 1:
        raise TypeError("the records differ in type")
    return Records(values[0], memory)


def _row(context: Any, builder: Any, memory_type: Any, memory: Any, place: Any, value_type: Any) -> Any:
    kind = context.get_value_type(value_type)
    assert context.get_abi_sizeof(kind) <= 8 * _WORDS
    return address(context, builder, memory_type, memory, (place, cgutils.intp_t(0)), kind)


@intrinsic  # type: ignore[untyped-decorator]
def recall(_: Any, records: Any, place: Any) -> Any:
    """In a kernel, the value at that place."""
    value_type, memory_type = records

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
    """A kernel for that module's types. Numba cannot read a cache that names a type which an upgrade has removed."""

    def hold(value: Any, memory: Array, place: int) -> int:
        checksum_of_type: int = _write(value, memory, place)
        return checksum_of_type

    return kernel(hold, module)
