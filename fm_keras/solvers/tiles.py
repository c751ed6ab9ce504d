"""Square tiles of FFM's weights, for its kernel.

Think of a row's weights as a matrix of blocks: block (f, g) is the k floats that field f uses against field g.
A tile is `side` by `side` of those blocks, held as one `simd` vector, row after row.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fm_keras.solvers.simd import FLAGS, FLOAT, Vector, shuffle, widen


@intrinsic(prefer_literal=True)
def load_tile(_: Any, array: Any, starts: Any, top: Any, left: Any, side: Any, k: Any) -> Any:
    """The tile whose first block is (top, left). Row f of the matrix begins at `array[starts[f]]`."""
    count, width = side.literal_value, side.literal_value * k.literal_value

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = _row_addresses(context, builder, signature, args, count, k.literal_value)
        return _joined(builder, [builder.load(place, align=4, typ=ir.VectorType(FLOAT, width)) for place in places])

    return Vector(count * width)(array, starts, top, left, side, k), emit


@intrinsic(prefer_literal=True)
def store_tile(_: Any, array: Any, starts: Any, top: Any, left: Any, side: Any, tile: Any) -> Any:
    """Write a tile whose first block is (top, left). Row f of the matrix begins at `array[starts[f]]`."""
    count = side.literal_value

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        places = _row_addresses(context, builder, signature, args, count, tile.width // count**2)
        for row, place in zip(_rows(builder, args[5], count), places, strict=True):
            builder.store(row, place, align=4)

    return types.void(array, starts, top, left, side, tile), emit


@intrinsic(prefer_literal=True)
def by_row(_: Any, array: Any, top: Any, side: Any, k: Any) -> Any:
    """A tile whose row i is filled with `array[top + i]`."""
    count, width = side.literal_value, side.literal_value * k.literal_value

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        numbers = _items(context, builder, signature.args[0], args[0], args[1], count)
        return _joined(builder, [widen(context, builder, number, types.float32, width) for number in numbers])

    return Vector(count * width)(array, top, side, k), emit


@intrinsic(prefer_literal=True)
def transposed(_: Any, tile: Any, side: Any) -> Any:
    """The tile with block (f, g) at (g, f), by interleaving the upper rows with the lower log2(side) times."""
    count = side.literal_value
    k, half = tile.width // count**2, count // 2

    def interleaved(builder: Any, upper: Any, lower: Any, first: int) -> Any:
        blocks = [block + row * count for block in range(first, first + half) for row in (0, 1)]
        return shuffle(builder, (upper, lower), (block * k + lane for block in blocks for lane in range(k)))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = _rows(builder, args[0], count)
        for _ in range(half.bit_length()):
            rows = [interleaved(builder, rows[i], rows[i + half], first) for i in range(half) for first in (0, half)]
        return _joined(builder, rows)

    return tile(tile, side), emit


@intrinsic(prefer_literal=True)
def sum_of_rows(_: Any, tile: Any, side: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result, *others = _rows(builder, args[0], side.literal_value)
        for row in others:
            result = builder.fadd(result, row, flags=FLAGS)
        return result

    return Vector(tile.width // side.literal_value)(tile, side), emit


def _items(context: Any, builder: Any, array_type: Any, array: Any, first: Any, count: int) -> list[Any]:
    """`array[first : first + count]`."""
    data = context.make_array(array_type)(context, builder, array).data
    return [builder.load(builder.gep(data, [builder.add(first, first.type(i))])) for i in range(count)]


def _row_addresses(context: Any, builder: Any, signature: Any, args: Any, side: int, k: int) -> list[Any]:
    """Where each row of a tile lies, for a call whose first arguments are `array, starts, top, left`."""
    array, starts, top, left = args[:4]
    data = context.make_array(signature.args[0])(context, builder, array).data
    column = builder.gep(data, [builder.mul(left, left.type(k))])
    pointer = ir.VectorType(FLOAT, side * k).as_pointer()
    offsets = _items(context, builder, signature.args[1], starts, top, side)
    return [builder.bitcast(builder.gep(column, [offset]), pointer) for offset in offsets]


def _rows(builder: Any, tile: Any, side: int) -> list[Any]:
    width = tile.type.count // side
    return [shuffle(builder, (tile, tile), range(row * width, (row + 1) * width)) for row in range(side)]


def _joined(builder: Any, rows: list[Any]) -> Any:
    while len(rows) > 1:
        rows = [shuffle(builder, rows[i : i + 2], range(2 * rows[i].type.count)) for i in range(0, len(rows), 2)]
    return rows[0]
