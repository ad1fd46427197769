"""Each centre's nearest centres."""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Labels, Numbers
from kmeansd_kernels.control import Control
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, run_parts
from kmeansd_kernels.native.simd import (
    LANES,
    Memory,
    bits,
    load,
    lowest_bit,
    multiply_add,
    pointer,
    splat,
    stack,
    store,
)

_MAX_RANGE = 1e4  # Float32 orders a centre's neighbours well if the centre is within this many times their distance.


class Neighbours(NamedTuple):
    centers: Labels  # (k, m): the centre itself, and then the others, nearest first
    sq_dists: Floats  # (k, m)


def find_neighbours(centers: Floats, origin: Floats, n_neighbours: int, control: Control) -> Labels:
    """List each centre and its nearest, by direct differences between all pairs. `origin` lies amid most centres."""
    points = centers - origin
    points /= float(np.abs(points).max()) / 2**40 or 1.0  # This keeps their squares within float32's range.
    sq_norms = np.einsum("ij,ij->i", points, points)
    for dtype in (np.float32, np.float64):
        found = _compare_all(points.astype(dtype), n_neighbours, control)
        if (found.sq_dists[:, -1] * _MAX_RANGE**2 > sq_norms).all():
            break
    return found.centers


def _compare_all(points: Numbers, n_neighbours: int, control: Control) -> Neighbours:
    k, n_features = points.shape
    panels = np.full((-(-k // LANES), LANES, n_features), np.inf, points.dtype)
    panels.reshape(-1, n_features)[:k] = points
    found = Neighbours(np.zeros((k, n_neighbours), np.int32), np.full((k, n_neighbours), np.inf))
    found.centers[:, 0], found.sq_dists[:, 0] = np.arange(k), 0
    run_parts(
        _fill_lists, k, -(-k // 64), k * k * n_features / 16, control, points, panels.transpose(0, 2, 1).copy(), found
    )
    return found


@kernel
def _fill_lists(parts: Parts, points: Numbers, panels: Numbers, found: Neighbours) -> None:
    """A part is 64 centres. Centres with nearby numbers are often near, so the panels are taken from their own on."""
    part, k, n_panels = first_part(parts), len(points), len(panels)
    sq_dists = np.empty((8, LANES))
    while part >= 0:
        for step in range(n_panels):
            panel = (part * 64 // LANES + step) % n_panels
            for first in range(part * 64, min(part * 64 + 64, k), 8):
                _measure_panel(points, first, panels, panel, sq_dists)
                for each in range(min(8, k - first)):
                    _insert_nearer(found, first + each, panel * LANES, pointer(sq_dists, each * LANES))
        part = next_part(parts)


@inline
def _measure_panel(points: Numbers, first: int, panels: Numbers, panel: int, sq_dists: Floats) -> None:
    """Measure eight centres against the LANES of a panel."""
    (k, n_features), sums = points.shape, stack(points.dtype.type, 128)
    for each in range(8):
        store(sums, each * LANES, splat(points.dtype.type(0), LANES))
    for column in range(n_features):
        others = load(panels, (panel * n_features + column) * LANES, LANES)
        for each in range(8):
            step = others - pointer(points, min(first + each, k - 1) * n_features)[column]
            store(sums, each * LANES, multiply_add(step, step, load(sums, each * LANES, LANES)))
    for each in range(8):
        for lane in range(LANES):
            pointer(sq_dists, each * LANES)[lane] = sums[each * LANES + lane]


@inline
def _insert_nearer(found: Neighbours, center: int, first: int, sq_dists: Memory) -> None:
    last = found.centers.shape[1] - 1
    listed, listed_sq_dists = pointer(found.centers, center * (last + 1)), pointer(found.sq_dists, center * (last + 1))
    nearer = bits(load(sq_dists, 0, LANES) < listed_sq_dists[last])
    while nearer:
        lane, at = lowest_bit(nearer), last
        nearer &= nearer - 1
        if first + lane != center and sq_dists[lane] < listed_sq_dists[last]:
            while listed_sq_dists[at - 1] > sq_dists[lane]:
                listed[at], listed_sq_dists[at] = listed[at - 1], listed_sq_dists[at - 1]
                at -= 1
            listed[at], listed_sq_dists[at] = first + lane, sq_dists[lane]
