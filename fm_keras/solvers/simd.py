"""Fixed-width float32 vectors for Numba kernels.

`load(array, at, 16)` gives a value that does arithmetic like a number, also with a
scalar. It is an LLVM vector, so it compiles to whatever registers the CPU has.
Nothing here checks bounds: `Solver` does, before it calls a kernel.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

FLOAT, INT = ir.FloatType(), ir.IntType(32)
FLAGS = ("reassoc", "contract", "nsz")  # fast maths, except that NaN and inf still spread


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"float32x{width}")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(FLOAT, vector.width))


def address_of(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    """The address of `array[at]`, for a call whose first arguments are `array, at`."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    at = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [at]), pointee.as_pointer())


def widen(context: Any, builder: Any, value: Any, value_type: Any, width: int) -> Any:
    """A vector as it is, or a scalar repeated in every lane."""
    if isinstance(value_type, Vector):
        return value
    empty = ir.Constant(ir.VectorType(FLOAT, width), None)
    first = builder.insert_element(empty, context.cast(builder, value, value_type, types.float32), INT(0))
    return shuffle(builder, (first, empty), [0] * width)


@intrinsic(prefer_literal=True)
def zeros(_: Any, width: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(ir.VectorType(FLOAT, width.literal_value), None)

    return Vector(width.literal_value)(width), emit


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, at: Any, width: Any) -> Any:
    """`array[at : at + width]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(FLOAT, width.literal_value)
        return builder.load(address_of(context, builder, signature, args, vector), align=4, typ=vector)

    return Vector(width.literal_value)(array, at, width), emit


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    """`array[at : at + width] = vector`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], address_of(context, builder, signature, args, args[2].type), align=4)

    return types.void(array, at, vector), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(FLOAT, [FLOAT, args[0].type])
        add = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{vector.width}f32")
        return builder.call(add, [FLOAT(0), args[0]], fastmath=FLAGS)

    return types.float32(vector), emit


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{vector.width}f32"), args)

    return vector(vector), emit


def shuffle(builder: Any, pair: Sequence[Any], lanes: Iterable[int]) -> Any:
    picks = list(lanes)
    return builder.shuffle_vector(*pair, ir.Constant(ir.VectorType(INT, len(picks)), picks))


@intrinsic
def unzip(_: Any, vector: Any) -> Any:
    """Records of four numbers, `abcd abcd ...`, as the four vectors `aa..`, `bb..`, `cc..`, `dd..`."""
    result = types.UniTuple(Vector(vector.width // 4), 4)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        columns = [shuffle(builder, (args[0], args[0]), range(first, vector.width, 4)) for first in range(4)]
        return context.make_tuple(builder, result, columns)

    return result(vector), emit


@intrinsic
def zip4(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Four vectors `aa..`, `bb..`, `cc..`, `dd..` as records of four numbers, `abcd abcd ...`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        halves = [shuffle(builder, args[at : at + 2], range(2 * a.width)) for at in (0, 2)]
        return shuffle(builder, halves, (column * a.width + lane for lane in range(a.width) for column in range(4)))

    return Vector(4 * a.width)(a, b, c, d), emit


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start to bring `array[at]` into the cache."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = address_of(context, builder, signature, args, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, INT, INT, INT])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, INT(0), INT(3), INT(1)])  # a read of data, to be kept close

    return types.void(array, at), emit


def _define(python_operator: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def lanewise(_: Any, left: Any, right: Any) -> Any:
        result = left if isinstance(left, Vector) else right

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = [widen(context, builder, *pair, result.width) for pair in zip(args, signature.args, strict=True)]
            return getattr(builder, instruction)(*operands, flags=FLAGS)

        return result(left, right), emit

    @overload(python_operator, strict=False)
    def on_vectors(left: Any, right: Any) -> Any:
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: lanewise(left, right)
        return None


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
