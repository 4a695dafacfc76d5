"""SIMD vectors of 16 numbers (lanes) for Numba kernels, with the usual operators.

Rows of a few dozen channels are too short for the compiler's own vectoriser, whose loops spend their time
in set-up and remainders. These compile to whatever vector instructions the processor has. A scalar operand
takes the type of the vector beside it, and nothing is bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
WIDE = 32  # for narrow integers; such vectors begin with `load_wide` or `as_mask`

Lanes: TypeAlias = Any


class _Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.count))


def repeated(builder: Any, scalar: Any, count: int = LANES) -> Any:
    empty = ir.VectorType(scalar.type, count)(ir.Undefined)
    first = builder.insert_element(empty, scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, count)(None))


def call_llvm(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def address(context: Any, builder: Any, array_type: Any, array: Any, place: Any, kind: Any) -> Any:
    fields = context.make_array(array_type)(context, builder, array)
    return builder.bitcast(cgutils.get_item_pointer(context, builder, array_type, fields, place), kind.as_pointer())


def _operands(context: Any, builder: Any, kinds: Any, values: Any, vector: _Vector) -> list[Any]:
    return [
        value
        if isinstance(kind, _Vector)
        else repeated(builder, context.cast(builder, value, kind, vector.dtype), vector.count)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _common_vector(*kinds: Any) -> Any:
    vectors = {kind for kind in kinds if isinstance(kind, _Vector)}
    return vectors.pop() if len(vectors) == 1 else None


def _define(function: Any, emit: Callable[[Any, bool, Any, Any], Any], compares: bool = False) -> None:
    def typer(left: Any, right: Any) -> Any:
        vector = _common_vector(left, right)
        return _Vector(types.boolean, vector.count) if vector is not None and compares else vector

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _common_vector(*signature.args)
        operands = _operands(context, builder, signature.args, arguments, vector)
        return emit(builder, isinstance(vector.dtype, types.Float), *operands)

    type_callable(function)(lambda _: typer)
    for kinds in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
        lower_builtin(function, *kinds)(lower)


def _instruction(integer: str, real: str = "") -> Any:
    return lambda builder, is_real, left, right: getattr(builder, real if is_real else integer)(left, right)


def _comparison(sign: str) -> Any:
    return lambda builder, is_real, a, b: (builder.fcmp_ordered if is_real else builder.icmp_signed)(sign, a, b)


def _extreme(sign: str) -> Any:
    return lambda builder, is_real, a, b: builder.select(_comparison(sign)(builder, is_real, a, b), a, b)


def maximum(left: Lanes, right: Lanes) -> Lanes:
    raise NotImplementedError("only kernels can call this")


def minimum(left: Lanes, right: Lanes) -> Lanes:
    raise NotImplementedError("only kernels can call this")


_define(operator.add, _instruction("add", "fadd"))
_define(operator.sub, _instruction("sub", "fsub"))
_define(operator.mul, _instruction("mul", "fmul"))
_define(operator.truediv, _instruction("", "fdiv"))
_define(operator.lshift, _instruction("shl"))
_define(operator.rshift, _instruction("ashr"))
_define(operator.or_, _instruction("or_"))
_define(operator.and_, _instruction("and_"))
_define(operator.ge, _comparison(">="), compares=True)
_define(operator.ne, _comparison("!="), compares=True)
_define(maximum, _extreme(">"))
_define(minimum, _extreme("<"))


def _builtin(typer: Callable[..., Any]) -> Callable[..., Lanes]:
    return intrinsic(typer)  # type: ignore[no-any-return]


def _same_bits(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


@_builtin
def where(_: Any, mask: Any, chosen: Any, other: Any) -> Any:
    vector = _common_vector(chosen, other)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = _operands(context, builder, signature.args[1:], arguments[1:], vector)
        return builder.select(arguments[0], *values)

    return vector(mask, chosen, other), emit


@_builtin
def convert(_: Any, value: Any, number_class: Any) -> Any:
    """Broadcast a scalar to every lane, or convert integer or boolean lanes to another type."""
    dtype = number_class.dtype
    vector = _Vector(dtype, getattr(value, "count", LANES))

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (lanes,) = _operands(context, builder, [value], arguments[:1], vector)
        target = context.get_value_type(signature.return_type)
        if lanes.type == target:
            return lanes
        is_signed = getattr(value.dtype, "signed", False)
        if isinstance(dtype, types.Float):
            return (builder.sitofp if is_signed else builder.uitofp)(lanes, target)
        if target.element.width < lanes.type.element.width:
            return builder.trunc(lanes, target)
        return (builder.sext if is_signed else builder.zext)(lanes, target)

    return vector(value, number_class), emit


@_builtin
def reinterpret(_: Any, lanes: Any, number_class: Any) -> Any:
    return _Vector(number_class.dtype, lanes.count)(lanes, number_class), _same_bits


@_builtin
def floor(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call_llvm(builder, f"llvm.floor.v{LANES}f32", arguments[0].type, arguments[0])

    return lanes(lanes), emit


@_builtin
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Compute `left · right + addend` for float32 lanes, in one instruction where there is one."""
    vector = _common_vector(left, right, addend)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = _operands(context, builder, signature.args, arguments, vector)
        return call_llvm(builder, f"llvm.fmuladd.v{LANES}f32", operands[0].type, *operands)

    return vector(left, right, addend), emit


@_builtin
def add_up(_: Any, lanes: Any) -> Any:
    """Sum the lanes, half upon half, so that the sum rounds the same on every processor."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        add = builder.fadd if isinstance(lanes.dtype, types.Float) else builder.add
        total = arguments[0]
        while (half := total.type.count // 2) > 0:
            places = (ir.VectorType(cgutils.int32_t, half)(list(range(first, first + half))) for first in (0, half))
            total = add(*(builder.shuffle_vector(total, total, each) for each in places))
        return builder.extract_element(total, cgutils.int32_t(0))

    return lanes.dtype(lanes), emit


@_builtin
def count(_: Any, mask: Any) -> Any:
    """Count the lanes that are true."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(builder.zext(builder.bitcast(arguments[0], ir.IntType(LANES)), cgutils.intp_t))

    return types.intp(mask), emit


@_builtin
def count_bits(_: Any, word: Any) -> Any:
    """Count the set bits of a 64-bit integer, or of each lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"v{word.count}i64" if isinstance(word, _Vector) else "i64"
        return call_llvm(builder, f"llvm.ctpop.{name}", arguments[0].type, arguments[0])

    return (word if isinstance(word, _Vector) else types.int64)(word), emit


@_builtin
def as_bits(_: Any, mask: Any) -> Any:
    return types.Integer.from_bitwidth(mask.count, signed=False)(mask), _same_bits


@_builtin
def as_mask(_: Any, bits: Any) -> Any:
    return _Vector(types.boolean, bits.bitwidth)(bits), _same_bits


def _access(array: Any, place: Any, stored: Any, whole: bool, count: int) -> Any:
    vector, indices = _Vector(array.dtype, count), types.UniTuple(types.intp, len(place))

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind, index = context.get_value_type(vector), cgutils.unpack_tuple(builder, arguments[1])
        pointer = address(context, builder, array, arguments[0], index, kind)
        if whole and stored:
            builder.store(arguments[2], pointer, align=1)
        elif whole:
            return builder.load(pointer, align=1)
        else:
            fields = context.make_array(array)(context, builder, arguments[0])
            left = builder.sub(builder.extract_value(fields.shape, len(index) - 1), index[-1])
            if not stored:
                return _load_clipped(builder, pointer, left, fields if array.layout == "C" else None)
            _store_clipped(builder, pointer, left, arguments[2])
        return arguments[2]

    return (vector(array, indices, vector) if stored else vector(array, indices)), emit


def _first_lanes(builder: Any, left: Any, count: int) -> Any:
    numbers = ir.VectorType(cgutils.int8_t, count)(list(range(count)))
    return builder.icmp_signed("<", numbers, repeated(builder, builder.trunc(left, cgutils.int8_t), count))


def _masked(operation: str, kind: Any) -> str:
    return f"llvm.masked.{operation}.v{kind.count}{kind.element.intrinsic_name}.p0"


def _store_clipped(builder: Any, pointer: Any, left: Any, value: Any) -> None:
    count = value.type.count
    with builder.if_else(builder.icmp_signed(">=", left, left.type(count)), likely=True) as (full, part):
        with full:
            builder.store(value, pointer, align=1)
        with part:
            mask = _first_lanes(builder, left, count)
            call_llvm(builder, _masked("store", value.type), ir.VoidType(), value, pointer, cgutils.int32_t(1), mask)


def _load_clipped(builder: Any, pointer: Any, left: Any, contiguous: Any) -> Any:
    """Load the lanes that are left in a row. AVX2 has no narrow masked load, so a `contiguous` array is overread."""
    kind = pointer.type.pointee
    is_full = builder.icmp_signed(">=", left, left.type(kind.count))
    is_readable = is_full
    if contiguous is not None:
        end = builder.ptrtoint(builder.gep(contiguous.data, [contiguous.nitems]), left.type)
        is_readable = builder.icmp_unsigned(
            "<=", builder.ptrtoint(builder.gep(pointer, [left.type(1)]), left.type), end
        )
    result = cgutils.alloca_once(builder, kind)
    with builder.if_else(is_readable, likely=True) as (readable, last):
        with readable:
            builder.store(builder.load(pointer, align=1), result)
            with builder.if_then(builder.not_(is_full)):
                mask = _first_lanes(builder, left, kind.count)
                builder.store(builder.select(mask, builder.load(result), kind(None)), result)
        with last:
            mask = _first_lanes(builder, left, kind.count)
            builder.store(
                call_llvm(builder, _masked("load", kind), kind, pointer, cgutils.int32_t(1), mask, kind(None)), result
            )
    return builder.load(result)


@_builtin
def load(_: Any, array: Any, place: Any) -> Any:
    """Load the lanes that start at the index `place`, along the last axis, which is padded to whole vectors."""
    return _access(array, place, stored=False, whole=True, count=LANES)


@_builtin
def store(_: Any, array: Any, place: Any, lanes: Any) -> Any:
    return _access(array, place, stored=True, whole=True, count=lanes.count)


@_builtin
def load_clipped(_: Any, array: Any, place: Any) -> Any:
    """Load lanes from a row of any width. Those past its end are zero."""
    return _access(array, place, stored=False, whole=False, count=LANES)


@_builtin
def load_wide(_: Any, array: Any, place: Any) -> Any:
    """Load WIDE lanes from a row of any width. Those past its end are zero."""
    return _access(array, place, stored=False, whole=False, count=WIDE)


@_builtin
def store_clipped(_: Any, array: Any, place: Any, lanes: Any) -> Any:
    return _access(array, place, stored=True, whole=False, count=lanes.count)


@_builtin
def prefetch(_: Any, array: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        index = cgutils.unpack_tuple(builder, arguments[1])
        pointer = address(context, builder, array, arguments[0], index, cgutils.int8_t)
        to_read, second_level, is_data = map(cgutils.int32_t, (0, 2, 1))
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, to_read, second_level, is_data)

    return types.void(array, types.UniTuple(types.intp, len(place))), emit


def padded(channels: int) -> int:
    return channels + -channels % LANES
