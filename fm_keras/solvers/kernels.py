"""Per-row AdaGrad for LR, FM and FFM, compiled by Numba.

With slope = weight * dLoss/dScore, one row changes each of its features like this:

    g = slope * dScore/dv          G += mean(g^2)          step = rate / sqrt(G)
    v = (v - step * g) / (1 + step * (weight * l2 + prior / n))

`plain.step` does the same in NumPy. n is how often the feature occurs.
It has one accumulator G for its vector and one for its linear weight. L2 divides
instead of joining the gradient, which is the same for small steps and stable for any.

A row takes several short loops rather than one long one. That lets `plan_steps` take the square
roots and divisions of eight entries at once, and keeps every chain of dependent operations short.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy import float32 as f32
from numpy import uint64 as u64  # an unsigned index skips Numba's test for negative ones

from fm_keras.core.compiling import compiled
from fm_keras.solvers.simd import FLAGS, load, prefetch, sqrt, store, total, unzip, zeros, zip4
from fm_keras.solvers.tiles import by_row, load_tile, store_tile, sum_of_rows, transposed
from fm_keras.solvers.weights import LINE, LINEAR, LINEAR_G, padded_size, round_up, tile_side

LANES = 8  # entries whose steps are planned together
RECORDS = 4 * LANES
FLOOR = f32(1e-12)  # added to vectors, so that L2 never shrinks them to denormals, which are slow

OPTIONS: dict[str, Any] = {"fastmath": set(FLAGS), "error_model": "numpy", "_nrt": False}
inlined = njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)  # only kernels call these

LINKS = ("linear", "sigmoid", "exp")
Kernel = Callable[..., None]


class Rows(NamedTuple):
    indptr: np.ndarray
    fields: np.ndarray
    ids: np.ndarray
    values: np.ndarray
    value_step: int  # 0 when `values` is the single 1 that all entries share
    targets: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    offset_step: int  # 0 when no row has one


class Tables(NamedTuple):
    vectors: np.ndarray  # flat: one padded vector a slot
    scalars: np.ndarray  # flat: four a slot
    slots: np.ndarray  # where this thread keeps each feature, and last the bias


class Scratch(NamedTuple):
    """One thread's notes on the current row, by entry."""

    slots: np.ndarray
    next_slots: np.ndarray
    scalars: np.ndarray  # four an entry: a copy of its feature's, then their changes
    values: np.ndarray
    squares: np.ndarray  # |p|^2 of the partner vector p, where g = slope * x * p
    keeps: np.ndarray
    steps: np.ndarray  # the vector becomes keep * v - step * p
    selves: np.ndarray  # FFM: k an entry, x * v in its own field, to take back the step that it took as its own partner
    field_squares: np.ndarray  # FFM: k a field, which sum to its partner's square
    field_keeps: np.ndarray  # FFM: keeps and steps by field
    field_steps: np.ndarray
    sums: np.ndarray  # FFM: where in `Tables.vectors` each field's sum of x * v is
    spare_slot: int  # FFM: this thread's slot of zeros, followed by one for each field's sum


class Rule(NamedTuple):
    learns: bool
    link: int  # a position in LINKS
    rate: f32
    linear_rate: f32
    bias_rate: f32
    l2: f32
    prior: f32
    linear_l2: f32
    linear_prior: f32
    offset: f32  # added to every score
    weight_scale: f32
    center: float  # a target is first moved by this, and divided by the unit
    per_unit: float


@inlined
def look_ahead(rows: Rows, order: np.ndarray, position: int, tables: Tables, slots: np.ndarray, stride: int) -> None:
    """Find the slots of the row at `position`, and prefetch what it and later rows will need."""
    last = len(order) - 1
    row, soon = order[min(position, last)], order[min(position + 1, last)]
    near, far = order[min(position + 3, last)], order[min(position + 6, last)]
    prefetch(rows.indptr, far)
    prefetch(rows.targets, far)
    prefetch(rows.weights, far)
    prefetch(rows.offsets, far * rows.offset_step)
    for entry in range(rows.indptr[near], rows.indptr[near + 1] + LINE - 1, LINE):
        prefetch(rows.ids, entry)
        prefetch(rows.values, entry * rows.value_step)
    for entry in range(rows.indptr[soon], rows.indptr[soon + 1]):
        prefetch(tables.slots, rows.ids[u64(entry)])
    start = rows.indptr[row]
    for entry in range(rows.indptr[row + 1] - start):
        slot = tables.slots[u64(rows.ids[u64(start + entry)])]
        slots[u64(entry)] = slot
        prefetch(tables.scalars, slot * 4)
        prefetch(tables.vectors, slot * stride)


@inlined
def note_entry(rows: Rows, start: int, entry: int, tables: Tables, slot: int, scratch: Scratch) -> tuple[f32, f32]:
    """Copy an entry's value and scalars to the scratch. Returns the value and the linear weight."""
    x = scratch.values[u64(entry)] = rows.values[u64((start + entry) * rows.value_step)]
    store(scratch.scalars, entry * 4, load(tables.scalars, slot * 4, 4))
    return x, tables.scalars[u64(slot * 4 + LINEAR)]


@inlined
def learn_bias(tables: Tables, rule: Rule, score: f32, target: float, weight: f32) -> f32:
    """Step the bias, and return the slope."""
    prediction = score
    if rule.link == 1:
        prediction = f32(1) / (f32(1) + np.exp(-score))
    elif rule.link == 2:
        prediction = np.exp(min(score, f32(40)))  # whose square is still finite
    slope = weight * (prediction - f32((target - rule.center) * rule.per_unit))
    at = tables.slots[-1] * 4
    tables.scalars[at + LINEAR_G] += slope * slope
    tables.scalars[at + LINEAR] -= rule.bias_rate * slope / np.sqrt(tables.scalars[at + LINEAR_G])
    return slope


@inlined
def plan_steps(scratch: Scratch, count: int, rule: Rule, slope: f32, weight: f32, per_weight: f32) -> None:
    """Work out how each entry's scalars change and how its vector moves."""
    for entry in range(0, count, LANES):
        linear, linear_g, vector_g, rarity = unzip(load(scratch.scalars, entry * 4, RECORDS))
        gradient = slope * load(scratch.values, entry, LANES)

        linear_gain = gradient * gradient
        l2 = weight * rule.linear_l2 + rule.linear_prior * rarity
        change = -rule.linear_rate * (gradient + l2 * linear) / (sqrt(linear_g + linear_gain) + rule.linear_rate * l2)

        vector_gain = linear_gain * per_weight * load(scratch.squares, entry, LANES)
        root = sqrt(vector_g + vector_gain)
        scale = f32(1) / (root + rule.rate * (weight * rule.l2 + rule.prior * rarity))

        store(scratch.scalars, entry * 4, zip4(change, linear_gain, vector_gain, zeros(LANES)))
        store(scratch.keeps, entry, root * scale)
        store(scratch.steps, entry, rule.rate * gradient * scale)


@inlined
def step_scalars(tables: Tables, slot: int, scratch: Scratch, entry: int) -> tuple[f32, f32]:
    """Add the planned changes to a feature's scalars. Returns keep and step for its vector."""
    store(tables.scalars, slot * 4, load(tables.scalars, slot * 4, 4) + load(scratch.scalars, entry * 4, 4))
    return scratch.keeps[u64(entry)], scratch.steps[u64(entry)]


@inlined
def prefetch_tiles(vectors: np.ndarray, slots: np.ndarray, f: int, g: int, stride: int, side: int, k: int) -> None:
    """Ask for a tile of the next row and its mirror image. A little at a time keeps memory busy without a queue."""
    for i in range(side):
        for line in range(0, side * k, LINE):
            prefetch(vectors, slots[u64(f + i)] * stride + g * k + line)
            prefetch(vectors, slots[u64(g + i)] * stride + f * k + line)


@compiled(**OPTIONS)
def blend(mine: np.ndarray, theirs: np.ndarray, share: f32) -> None:
    for i in range(min(len(mine), len(theirs))):
        mine[i] += share * (theirs[i] - mine[i])


@cache
def fm_kernel(k: int) -> Kernel:
    """The kernel for FM with k factors. A row costs O(entries * k)."""
    stride = padded_size(k)

    @compiled(f"k{k}", **OPTIONS)
    def run_fm(rows: Rows, order: np.ndarray, tables: Tables, rule: Rule, scratch: Scratch, scores: np.ndarray) -> None:
        vectors, scalars, values = tables.vectors, tables.scalars, scratch.values
        slots, next_slots = scratch.slots, scratch.next_slots
        look_ahead(rows, order, 0, tables, next_slots, stride)
        for position, row in enumerate(order):
            slots, next_slots = next_slots, slots
            look_ahead(rows, order, position + 1, tables, next_slots, stride)
            start, weight = rows.indptr[row], rows.weights[row] * rule.weight_scale
            count = rows.indptr[row + 1] - start

            score = rule.offset + rows.offsets[row * rows.offset_step] + scalars[tables.slots[-1] * 4 + LINEAR]
            summed, squared = zeros(k), zeros(k)
            for entry in range(count):
                slot = slots[u64(entry)]
                x, linear = note_entry(rows, start, entry, tables, slot, scratch)
                xv = x * load(vectors, slot * stride, k)
                summed += xv
                squared += xv * xv
                score += x * linear
            score += f32(0.5) * total(summed * summed - squared)
            scores[position] = score
            if not rule.learns or weight == 0:
                continue

            slope = learn_bias(tables, rule, score, rows.targets[row], weight)
            for entry in range(count):
                partner = summed - values[u64(entry)] * load(vectors, slots[u64(entry)] * stride, k)
                scratch.squares[u64(entry)] = total(partner * partner)
            plan_steps(scratch, count, rule, slope, weight, f32(1 / k))
            for entry in range(count):
                slot = slots[u64(entry)]
                v, x = load(vectors, slot * stride, k), values[u64(entry)]
                keep, step = step_scalars(tables, slot, scratch, entry)
                store(vectors, slot * stride, keep * v + FLOOR - step * (summed - x * v))

    return run_fm


@cache
def ffm_kernel(n_fields: int, k: int) -> Kernel:
    """The kernel for FFM. A row costs O((entries + fields) * fields * k).

    Each field stands for the sum of x * v over its entries, and block g of its partner is block f
    of field g's sum: a transposition, done tile by tile. A lone entry of value 1
    is its own sum and is stepped where it lies, so a typical row fits in the first-level cache.
    Other sums go to spare slots, where the same loop turns them into their partners.
    """
    side = tile_side(k)
    all_fields = round_up(n_fields, side)  # those that are added stay empty
    stride = padded_size(all_fields * k)
    chunk, width = min(stride, LINE), side * k

    @compiled(f"fields{n_fields} k{k}", **OPTIONS)
    def run_ffm(
        rows: Rows, order: np.ndarray, tables: Tables, rule: Rule, scratch: Scratch, scores: np.ndarray
    ) -> None:
        vectors, scalars, values, sums = tables.vectors, tables.scalars, scratch.values, scratch.sums
        slots, next_slots = scratch.slots, scratch.next_slots
        keeps, steps, squares = scratch.field_keeps, scratch.field_steps, scratch.field_squares
        zero = scratch.spare_slot * stride
        look_ahead(rows, order, 0, tables, next_slots, stride)
        for position, row in enumerate(order):
            slots, next_slots = next_slots, slots
            look_ahead(rows, order, position + 1, tables, next_slots, stride)
            prefetch(rows.fields, rows.indptr[order[min(position + 1, len(order) - 1)]])
            start, weight = rows.indptr[row], rows.weights[row] * rule.weight_scale
            count = rows.indptr[row + 1] - start

            score = rule.offset + rows.offsets[row * rows.offset_step] + scalars[tables.slots[-1] * 4 + LINEAR]
            for field in range(all_fields):
                sums[field], keeps[field], steps[field] = zero, 0, 0
            for entry in range(count):
                slot, field = slots[u64(entry)], rows.fields[u64(start + entry)]
                x, linear = note_entry(rows, start, entry, tables, slot, scratch)
                score += x * linear
                at, so_far, spare = slot * stride, sums[u64(field)], zero + (1 + field) * stride
                sums[u64(field)] = at if so_far == zero and x == 1 else spare
                if sums[u64(field)] == spare:
                    for i in range(0, stride, chunk):
                        store(vectors, spare + i, load(vectors, so_far + i, chunk) + x * load(vectors, at + i, chunk))

            products = zeros(width)
            for f in range(0, all_fields, side):
                diagonal = load_tile(vectors, sums, f, f, side, k)
                products += f32(0.5) * sum_of_rows(diagonal * transposed(diagonal, side), side)
                own_squares = sum_of_rows(diagonal * diagonal, side)
                for g in range(0, f, side):
                    if not rule.learns:
                        prefetch_tiles(vectors, next_slots, f, g, stride, side, k)
                    mine, theirs = load_tile(vectors, sums, f, g, side, k), load_tile(vectors, sums, g, f, side, k)
                    products += sum_of_rows(mine * transposed(theirs, side), side)
                    own_squares += sum_of_rows(theirs * theirs, side)
                    store(squares, g * k, load(squares, g * k, width) + sum_of_rows(mine * mine, side))
                store(squares, f * k, own_squares)
            with_itself = zeros(k)
            for entry in range(count):  # no entry is its own partner
                field = rows.fields[u64(start + entry)]
                itself = values[u64(entry)] * load(vectors, slots[u64(entry)] * stride + field * k, k)
                whole = load(vectors, sums[u64(field)] + field * k, k)
                with_itself += itself * itself
                square = total(load(squares, field * k, k) + itself * (itself - whole - whole))
                scratch.squares[u64(entry)] = max(square, f32(0))
                store(scratch.selves, entry * k, itself)
            score += total(products) - f32(0.5) * total(with_itself)
            scores[position] = score
            if not rule.learns or weight == 0:
                continue

            slope = learn_bias(tables, rule, score, rows.targets[row], weight)
            plan_steps(scratch, count, rule, slope, weight, f32(1 / (n_fields * k)))
            for entry in range(count):
                field, slot = rows.fields[u64(start + entry)], slots[u64(entry)]
                keep, step = step_scalars(tables, slot, scratch, entry)
                keeps[u64(field)], steps[u64(field)] = (keep, step) if sums[u64(field)] < zero else (f32(0), f32(-1))
            for f in range(0, all_fields, side):
                my_keep, my_step = by_row(keeps, f, side, k), by_row(steps, f, side, k)
                for g in range(0, f + side, side):
                    prefetch_tiles(vectors, next_slots, f, g, stride, side, k)
                    mine, theirs = load_tile(vectors, sums, f, g, side, k), load_tile(vectors, sums, g, f, side, k)
                    their_keep, their_step = by_row(keeps, g, side, k), by_row(steps, g, side, k)
                    my_next = my_keep * mine + FLOOR - my_step * transposed(theirs, side)
                    their_next = their_keep * theirs + FLOOR - their_step * transposed(mine, side)
                    store_tile(vectors, sums, f, g, side, my_next)
                    store_tile(vectors, sums, g, f, side, their_next)
            for entry in range(count):
                field = rows.fields[u64(start + entry)]
                at, partner = slots[u64(entry)] * stride, sums[u64(field)]
                keep, step = scratch.keeps[u64(entry)], scratch.steps[u64(entry)]
                if partner > zero:
                    for i in range(0, stride, chunk):
                        v = load(vectors, at + i, chunk)
                        store(vectors, at + i, keep * v + FLOOR - step * load(vectors, partner + i, chunk))
                own_block = at + field * k
                store(vectors, own_block, load(vectors, own_block, k) + step * load(scratch.selves, entry * k, k))

    return run_ffm
