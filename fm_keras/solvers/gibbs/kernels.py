"""One sweep's work on the features, compiled by Numba.

Every short vector here has the linear part in lane 0 and the k factors after it, padded with zeros to `width`:

    a feature's parameters   (w, v)
    an id's sum              (its linear terms and the pairs among its own entries, the sum of its x * v)
    a row's slope            (1, the sum of the partners' x * v), which is how its score changes with either

Paper: Rendle, "Scaling Factorization Machines to Relational Data", VLDB 2013, has the sums by id.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy import float32 as f32

from fm_keras.core.compiling import compiled
from fm_keras.solvers.kernels import OPTIONS, inlined
from fm_keras.solvers.lists import Lists
from fm_keras.solvers.simd import load, prefetch, store, total, zeros
from fm_keras.solvers.weights import round_up

STAGED_ROWS = 64  # whose slopes wait together, so that the sums of their products can stay in registers
AHEAD = 8  # rows
# Many exact rows make a feature's precision so large that float32's rounding outweighs its prior, and the draw would
# explode. So the diagonal grows by a share that is nothing for usual precisions, and that stops at MOST_DAMPING.
DAMPING_PER_PRECISION, MOST_DAMPING = 1e-9, 1e-2


class Rows(NamedTuple):
    places: np.ndarray  # (rows, sides): where in `sums` each row's ids are
    sums: np.ndarray
    errors: np.ndarray  # target - score
    roots: np.ndarray  # of the targets' precisions


class Features(NamedTuple):
    parameters: np.ndarray
    noise: np.ndarray  # standard normal, one for each parameter
    groups: np.ndarray  # which prior each has
    prior_means: np.ndarray
    prior_precisions: np.ndarray


class Scratch(NamedTuple):
    first_lane: np.ndarray  # (1, 0, 0, ...)
    staged: np.ndarray
    precision: np.ndarray  # of one feature's parameters
    pull: np.ndarray  # the gradient of their log-likelihood
    change: np.ndarray


class Kernels(NamedTuple):
    sum_up: Callable[..., None]
    score_rows: Callable[..., None]
    weigh_ids: Callable[..., None]
    draw_by_id: Callable[..., None]
    draw_by_row: Callable[..., None]
    move_errors: Callable[..., None]


def lanes(k: int) -> int:
    return round_up(k + 1, 8 if k >= 4 else 4)


@cache
def kernels_for(k: int) -> Kernels:
    size, width = k + 1, lanes(k)
    square = width * width
    kernel = compiled(f"k{k}", **OPTIONS)

    @kernel
    def sum_up(entries: Lists, parameters: np.ndarray, scratch: Scratch, sums: np.ndarray) -> None:
        """The sum of each list of entries."""
        first = load(scratch.first_lane, 0, width)
        for number in range(len(entries.starts) - 1):
            summed, squared = zeros(width), zeros(width)
            for entry in range(entries.starts[number], entries.starts[number + 1]):
                term = entries.values[entry] * load(parameters, entries.members[entry] * width, width)
                summed += term
                squared += term * term
            store(sums, number * width, summed + first * pairs(first, summed, squared))

    @kernel
    def score_rows(rows: Rows, scratch: Scratch, scores: np.ndarray) -> None:
        first = load(scratch.first_lane, 0, width)
        for row in range(len(scores)):
            summed, squared = zeros(width), zeros(width)
            for side in range(rows.places.shape[1]):
                term = load(rows.sums, rows.places[row, side] * width, width)
                summed += term
                squared += term * term
            scores[row] = total(first * summed) + pairs(first, summed, squared)

    @kernel
    def weigh_ids(
        rows: Rows, side: int, rows_of: Lists, scratch: Scratch, precisions: np.ndarray, pulls: np.ndarray
    ) -> None:
        """Gather each id's precision and gradient from its rows, while the other sides hold still."""
        first = load(scratch.first_lane, 0, width)
        for number in range(len(rows_of.starts) - 1):
            pull, stop = zeros(width), rows_of.starts[number + 1]
            clear(precisions, number * square, width)
            for start in range(rows_of.starts[number], stop, STAGED_ROWS):
                count = min(stop - start, STAGED_ROWS)
                for staged in range(count):
                    row = row_with_look_ahead(rows, rows_of, start + staged)
                    slope = rows.roots[row] * slope_of(rows, row, side, first, width)
                    store(scratch.staged, staged * width, slope)
                    pull += rows.roots[row] * rows.errors[row] * slope
                add_products(scratch.staged, count, precisions, number * square, width)
            store(pulls, number * width, pull)

    @kernel
    def draw_by_id(
        features: Features,
        own: np.ndarray,
        ids_of: Lists,
        sums: np.ndarray,
        precisions: np.ndarray,
        pulls: np.ndarray,
        scratch: Scratch,
    ) -> None:
        """Draw a side's `own` features without looking at a row. `sums` are that side's."""
        first, staged = load(scratch.first_lane, 0, width), scratch.staged
        for position, feature in enumerate(own):
            old, pull = load(features.parameters, feature * width, width), zeros(width)
            clear(scratch.precision, 0, width)
            for entry in range(ids_of.starts[position], ids_of.starts[position + 1]):
                number, x = ids_of.members[entry], ids_of.values[entry]
                at = number * square
                # The feature's vector also moves lane 0 of the sum, through its pairs within the id.
                partner = (f32(1) - first) * (load(sums, number * width, width) - x * old)
                through_first = load(precisions, at, width) + precisions[at] * partner
                store(staged, 0, partner)
                for i in range(size):
                    line = load(precisions, at + i * width, width) + staged[i] * through_first
                    line += precisions[at + i] * partner
                    store(scratch.precision, i * width, load(scratch.precision, i * width, width) + x * x * line)
                pull += x * (load(pulls, number * width, width) + pulls[number * width] * partner)

            change = draw(features, feature, pull, scratch, size, width)
            for entry in range(ids_of.starts[position], ids_of.starts[position + 1]):
                number, x = ids_of.members[entry], ids_of.values[entry]
                store(staged, 0, move_sum(sums, number, x, old, change, first, width))
                spent = zeros(width)
                for i in range(size):
                    spent += staged[i] * load(precisions, number * square + i * width, width)
                store(pulls, number * width, load(pulls, number * width, width) - spent)

    @kernel
    def move_errors(rows: Rows, side: int, moves: np.ndarray, scratch: Scratch) -> None:
        """Correct the rows' errors for the `moves` of one side's sums, which are laid out as all sums are."""
        first = load(scratch.first_lane, 0, width)
        for row in range(len(rows.errors)):
            move = load(moves, rows.places[row, side] * width, width)
            rows.errors[row] -= total(move * slope_of(rows, row, side, first, width))

    @kernel
    def draw_by_row(
        features: Features, own: np.ndarray, rows_of: Lists, rows: Rows, slopes: np.ndarray, scratch: Scratch
    ) -> None:
        """Draw the `own` features of the last side, where every row is an id. `slopes` are its sums, and are spent."""
        first = load(scratch.first_lane, 0, width)
        for row in range(len(rows.errors)):  # with all of a row's entries as partners
            store(slopes, row * width, slope_of(rows, row, -1, first, width))

        for position, feature in enumerate(own):
            vector, pull = (f32(1) - first) * load(features.parameters, feature * width, width), zeros(width)
            begin, stop = rows_of.starts[position], rows_of.starts[position + 1]
            clear(scratch.precision, 0, width)
            for start in range(begin, stop, STAGED_ROWS):
                count = min(stop - start, STAGED_ROWS)
                for staged in range(count):
                    row, x = rows_of.members[start + staged], rows_of.values[start + staged]
                    slope = rows.roots[row] * x * (load(slopes, row * width, width) - x * vector)
                    store(scratch.staged, staged * width, slope)
                    pull += rows.roots[row] * rows.errors[row] * slope
                add_products(scratch.staged, count, scratch.precision, 0, width)

            change = draw(features, feature, pull, scratch, size, width)
            for entry in range(begin, stop):
                row, x = rows_of.members[entry], rows_of.values[entry]
                slope = load(slopes, row * width, width)
                rows.errors[row] -= x * total((slope - x * vector) * change)
                store(slopes, row * width, slope + x * (f32(1) - first) * change)

    return Kernels(sum_up, score_rows, weigh_ids, draw_by_id, draw_by_row, move_errors)


@inlined
def pairs(first: Any, summed: Any, squared: Any) -> f32:
    return f32(0.5) * total((f32(1) - first) * (summed * summed - squared))


@inlined
def slope_of(rows: Rows, row: int, left_out: int, first: Any, width: int) -> Any:
    """How a row's score changes with the sum of the side `left_out`, whose partners are all other sides."""
    summed = zeros(width)
    for side in range(rows.places.shape[1]):
        if side != left_out:
            summed += load(rows.sums, rows.places[row, side] * width, width)
    return first + (f32(1) - first) * summed


@inlined
def row_with_look_ahead(rows: Rows, rows_of: Lists, entry: int) -> int:
    soon = rows_of.members[min(entry + AHEAD, len(rows_of.members) - 1)]
    prefetch(rows.places, soon * rows.places.shape[1])
    prefetch(rows.errors, soon)
    prefetch(rows.roots, soon)
    return rows_of.members[entry]


@inlined
def move_sum(sums: np.ndarray, number: int, x: f32, old: Any, change: Any, first: Any, width: int) -> Any:
    """Let a sum follow the change of one of its features, and return how it moved."""
    summed = load(sums, number * width, width)
    move = x * (change + first * total((f32(1) - first) * (summed - x * old) * change))
    store(sums, number * width, summed + move)
    return move


@inlined
def clear(matrices: np.ndarray, at: int, width: int) -> None:
    for i in range(width):
        store(matrices, at + i * width, zeros(width))


@inlined
def add_products(staged: np.ndarray, count: int, matrices: np.ndarray, at: int, width: int) -> None:
    """Add each staged vector's outer product with itself to a matrix, four lines at a time."""
    for i in range(0, width, 4):
        line = at + i * width
        a, b, c, d = zeros(width), zeros(width), zeros(width), zeros(width)  # small sums round less
        for number in range(count):
            vector, lane = load(staged, number * width, width), np.uint64(number * width + i)
            a += staged[lane] * vector
            b += staged[lane + np.uint64(1)] * vector
            c += staged[lane + np.uint64(2)] * vector
            d += staged[lane + np.uint64(3)] * vector
        store(matrices, line, load(matrices, line, width) + a)
        store(matrices, line + width, load(matrices, line + width, width) + b)
        store(matrices, line + 2 * width, load(matrices, line + 2 * width, width) + c)
        store(matrices, line + 3 * width, load(matrices, line + 3 * width, width) + d)


@inlined
def draw(features: Features, feature: int, pull: Any, scratch: Scratch, size: int, width: int) -> Any:
    """Add the prior to `scratch.precision` and `pull`, and draw the feature anew. Returns its change."""
    matrix, at, prior = scratch.precision, feature * width, features.groups[feature] * width
    old = load(features.parameters, at, width)
    from_prior = load(features.prior_precisions, prior, width) * (load(features.prior_means, prior, width) - old)
    store(scratch.pull, 0, pull + from_prior)

    damping = min(f32(DAMPING_PER_PRECISION) * matrix[0], f32(MOST_DAMPING))
    for j in range(size):
        matrix[j * width + j] *= f32(1) + damping
    for j in range(size):  # Cholesky's factor takes the place of the matrix, and the pull is divided by it
        # The data's part cannot be negative, except by rounding.
        pivot = np.sqrt(max(matrix[j * width + j], f32(0)) + features.prior_precisions[prior + j])
        line, solved = load(matrix, j * width, width) * (f32(1) / pivot), scratch.pull[j] / pivot
        store(matrix, j * width, line)
        store(scratch.pull, 0, load(scratch.pull, 0, width) - solved * line)
        for i in range(j + 1, size):
            store(matrix, i * width, load(matrix, i * width, width) - matrix[j * width + i] * line)
        matrix[j * width + j], scratch.staged[j] = pivot, solved + features.noise[at + j]

    store(scratch.change, 0, zeros(width))
    for j in range(size - 1, -1, -1):
        known = total(load(matrix, j * width, width) * load(scratch.change, 0, width))
        scratch.change[j] = (scratch.staged[j] - known) / matrix[j * width + j]
    change = load(scratch.change, 0, width)
    store(features.parameters, at, old + change)
    return change
