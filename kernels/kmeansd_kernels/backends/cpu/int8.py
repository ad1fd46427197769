"""Vectors as 8-bit integers, whose distances are only good enough to rule centres out.

With VNNI a CPU multiplies twice as many int8s as int16s. The integers travel in *quads*, four to an int32. They are
rounded from a vector's int16 form, and its *radius* is the most that all the rounding can add to or take from one of
its distances. docs/exactness.md derives it.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Labels, Singles
from kmeansd_kernels.backends.cpu.int16 import norm_of
from kmeansd_kernels.backends.cpu.transform import INFINITY
from kmeansd_kernels.native.jit import allocating, inline
from kmeansd_kernels.native.reader import round_up
from kmeansd_kernels.native.simd import (
    LANES,
    Memory,
    Single,
    Vector,
    add_quad_products,
    address_of,
    convert,
    least,
    load,
    maximum,
    minimum,
    multiply_add,
    pointer,
    pointer_at,
    row_minima,
    splat,
    square_root,
    stack,
    store,
    total,
)

MAX_FEATURES = 1 << 16  # Up to here no dot product overflows 32 bits, and float32 sums err by under 1%.
_CHUNK = 2 * LANES  # An int16 vector is padded to a multiple of this.
_ZERO, _ONE, _LARGEST = np.float32(0), np.float32(1), np.float32(127)
_RESIDUAL_FACTOR, _ROOT_ERROR = np.float32(1.01), np.float32(2.0**-10)
_SIGN_BITS = np.int32(0x80808080 - 2**32)


class Vectors(NamedTuple):
    quads: Labels  # (vectors, quads, and padding)
    scales: Singles
    sq_norms: Singles  # infinite until the vector is quantized
    radii: Singles
    sums: Labels  # of each one's integers


@allocating
def new_vectors(count: int, n_pairs: int) -> Vectors:
    scales, radii = np.zeros(count, np.float32), np.zeros(count, np.float32)
    quads = np.zeros((count, n_pairs // 2 | LANES), np.int32)  # An odd stride spreads over all of the cache's sets.
    return Vectors(quads, scales, np.full(count, INFINITY), radii, np.zeros(count, np.int32))


class Panels(NamedTuple):
    """Centres, transposed so that LANES of them fill a SIMD vector. Unused slots score infinity."""

    quads: Labels  # (panels, quads, LANES); 128 is added to each integer, as the instruction takes one side unsigned
    scales: Singles  # (slots,)
    sq_norms: Singles  # (slots,)
    radii: Singles  # (groups rounded up to LANES,): the largest in each group


def new_panels(n_slots: int, n_groups: int, n_features: int) -> Panels:
    quads = np.zeros((n_slots // LANES, -(-n_features // 4), LANES), np.int32)
    radii = np.zeros(round_up(n_groups, LANES), np.float32)
    return Panels(quads, np.zeros(n_slots, np.float32), np.full(n_slots, INFINITY), radii)


@inline
def quantize(address: int, n_pairs: int, scale: Single, error: Single, vectors: Vectors, at: int) -> None:
    """Round the int16 vector that has this address and scale. `error` is `int16.relative_error`."""
    shorts, peaks = pointer_at(address, np.int16), splat(_ONE, _CHUNK)
    for column in range(0, 2 * n_pairs, _CHUNK):
        peaks = maximum(peaks, abs(convert(load(shorts, column, _CHUNK), np.float32)))
    gain = _LARGEST / -least(peaks * -1)
    out = pointer_at(address_of(pointer(vectors.quads, at * vectors.quads.shape[1])), np.int8)
    residuals, squares, sums = splat(_ZERO, _CHUNK), splat(np.int32(0), _CHUNK), splat(np.int32(0), _CHUNK)
    for column in range(0, 2 * n_pairs, _CHUNK):
        values = convert(load(shorts, column, _CHUNK), np.float32) * gain
        store(out, column, convert(values, np.int8))
        rounded = convert(values, np.int32)
        residual = values - convert(rounded, np.float32)
        residuals, squares, sums = (
            multiply_add(residual, residual, residuals),
            squares + rounded * rounded,
            sums + rounded,
        )
    vectors.scales[at] = step = scale / gain
    vectors.sq_norms[at], vectors.sums[at] = np.float32(total(squares)) * step * step, total(sums)
    vectors.radii[at] = _RESIDUAL_FACTOR * np.sqrt(total(residuals)) * step + (error + _ROOT_ERROR) * norm_of(scale)


@inline
def fill_slot(panels: Panels, slot: int, group: int, center: Vectors) -> None:
    """`center` holds just one vector."""
    for quad in range(panels.quads.shape[1]):
        panels.quads[slot // LANES, quad, slot % LANES] = center.quads[0, quad] ^ _SIGN_BITS
    panels.scales[slot], panels.sq_norms[slot] = center.scales[0], center.sq_norms[0]
    panels.radii[group] = max(panels.radii[group], center.radii[0])


@inline
def least_scores(panels: Panels, first: int, stop: int, rows: Vectors, positions: Memory) -> Vector:
    """Return the least score of each of eight rows in a run of panels. A score leaves out the row's squared norm."""
    n_quads, stride = panels.quads.shape[1], rows.quads.shape[1]
    products, minima = stack(np.int32, 128), stack(np.float32, 128)
    for row in range(8):
        store(minima, row * LANES, splat(INFINITY, LANES))
    for panel in range(first, stop):
        for row in range(8):  # This cancels the 128 that was added to the centres.
            store(products, row * LANES, splat(np.int32(-128 * pointer(rows.sums, 0)[positions[row]]), LANES))
        for quad in range(n_quads):
            centers = load(panels.quads, (panel * n_quads + quad) * LANES, LANES)
            for row in range(8):
                row_quad = splat(pointer(rows.quads, positions[row] * stride)[quad], LANES)
                store(products, row * LANES, add_quad_products(load(products, row * LANES, LANES), centers, row_quad))
        factors, sq_norms = load(panels.scales, panel * LANES, LANES) * -2, load(panels.sq_norms, panel * LANES, LANES)
        for row in range(8):
            scaled = convert(load(products, row * LANES, LANES), np.float32) * factors
            scores = multiply_add(scaled, pointer(rows.scales, 0)[positions[row]], sq_norms)
            store(minima, row * LANES, minimum(load(minima, row * LANES, LANES), scores))
    return row_minima(minima, 0, LANES)


@inline
def bound_distances(panels: Panels, first: int, rows: Vectors, at: int, scores: Vector) -> tuple[Vector, Vector]:
    """Bound a row's distance to the nearest centre of LANES groups from `first` on, given its least score in each."""
    roots = square_root(maximum(scores + rows.sq_norms[at], _ZERO))
    radii = load(panels.radii, first, LANES) + rows.radii[at]
    return maximum(roots - radii, _ZERO), roots + radii
