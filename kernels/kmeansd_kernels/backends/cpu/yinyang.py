"""Yinyang k-means in int16, for many features and many centres.

Y. Ding and others, "Yinyang K-Means: A Drop-In Replacement of the Classic K-Means with Consistent Speedup", 2015.

The centres are split into groups of near neighbours. Each row keeps an upper bound on the distance to its own centre
and, for each group, a lower bound on the distance to that group's other centres. A centre's *shift* is the distance
that it has moved. The upper bound grows by its centre's shift, and each lower bound shrinks by the largest shift in its
group. A group whose lower bound is still above the upper bound cannot hold the nearest centre. The paper calls these
tests *filters*; in the rest of this package, a filter is a whole kernel. `_label_batch` has the steps of a pass.

This departs from the paper in three ways:
- Distances are bounded from int16 *scores* (see `int16`), and rows that those leave ambiguous are rechecked in float64.
  Here a score leaves out the row's own squared norm, which is the same for every centre.
- There is no local filter. A whole group is scored at once, since a SIMD vector of centres costs no more than one.
- Lower bounds are never shrunk in memory. Each group sums its largest shifts into a *drift*, and a bound is stored with
  the drift at that time added. The bound now is the stored value less the drift now.

A fresh pass has no bounds to go by, and a prediction or a last labelling is nothing else. So it first makes loose ones:
- From a guess at the row's label. No centre is nearer to the row than it is to the guess, less the row's own distance.
- By *screening* the groups in int8 (see `int8`), where the CPU does that twice as fast.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from kmeansd_kernels.arrays import Indices, Labels, Numbers, Singles
from kmeansd_kernels.backends.cpu import int8, int16, passes
from kmeansd_kernels.backends.cpu.int16 import MAX_ROWS_AHEAD
from kmeansd_kernels.backends.cpu.passes import Pass
from kmeansd_kernels.backends.cpu.recheck import Candidates, choose_candidate, new_candidates
from kmeansd_kernels.backends.cpu.transform import INFINITY, ROUND_DOWN, ROUND_UP
from kmeansd_kernels.metric import EUCLIDEAN
from kmeansd_kernels.native.distances import sq_dist_between
from kmeansd_kernels.native.jit import allocating, implements, inline
from kmeansd_kernels.native.parallel import Parts
from kmeansd_kernels.native.reader import CACHE_LINE, prefetch, prefetch_row, round_up
from kmeansd_kernels.native.simd import (
    HAS_VNNI,
    LANES,
    Memory,
    Single,
    Vector,
    add_pair_products,
    address_of,
    bits,
    convert,
    first_bits,
    least,
    list_bits,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    pointer,
    pointer_at,
    row_minima,
    splat,
    stack,
    store,
    where,
)
from kmeansd_kernels.native.sums import count_sum_parts
from kmeansd_kernels.resources import Resources
from kmeansd_kernels.tuning import cpu as tuning
from kmeansd_kernels.tuning import fresh_pass

_BATCH_BYTES = 1 << 18  # A batch's quantized rows should stay in the second-level cache.
_NOT_SCORED = INFINITY  # stands for the least score of a group that a row has skipped
_NO_OTHER_CENTER = np.float32(1e37)  # is above any score, but does not mark its group as skipped
Int32s = Labels  # Packed features and positions have the labels' type.
_LANE_NUMBERS = np.arange(LANES, dtype=np.int32)


class Groups(NamedTuple):
    """The quantized centres, in grouped order.

    A centre's *slot* is its position in that order, so its group is `slot // group_size`. A *panel* is LANES slots in a
    row, which fill one SIMD vector. A group is a whole number of panels. Unused slots at the end score infinity.
    A *pair* is two int16 features packed into one int32.
    """

    group_size: int
    center_at: Labels  # (slots,)
    slot_of: Labels  # (k,)
    pairs: Int32s  # (slots, pairs): for scoring one centre
    panels: Int32s  # (panels, pairs, LANES): the same, transposed for scoring a panel
    scales: Singles  # (slots,)
    sq_norms: Singles  # (slots,)
    drift: Singles  # (groups rounded up to LANES,)
    max_norm: Singles  # (1,): of any centre
    screen: int8.Panels  # the centres of the last fresh pass; empty if screening does not pay


class Yinyang(NamedTuple):
    groups: Groups
    n_groups: int
    upper: Singles  # (rows,)
    lower: Singles  # (rows × groups, and padding): see `_lower_bounds_of`
    error: Single  # see `int16.relative_error`
    guesses: Labels  # (rows,) in a fresh pass that has them, and otherwise empty
    center_bounds: Singles  # with the guesses: `lower`, for the centres as rows

    @staticmethod
    def create(n_rows: int, n_features: int, k: int, resources: Resources) -> "Yinyang":
        max_groups = max(1, _max_bounds_bytes(resources) // (4 * n_rows))
        size = round_up(max(-(-k // max_groups), tuning.group_size(k, n_features)), LANES)
        n_slots, n_groups = round_up(k, size), -(-k // size)
        screens = HAS_VNNI and n_features <= int8.MAX_FEATURES and n_groups >= fresh_pass.MIN_GROUPS_TO_SCREEN
        groups = Groups(
            size,
            center_at=np.zeros(n_slots, np.int32),
            slot_of=np.zeros(k, np.int32),
            pairs=np.zeros((n_slots, int16.count_pairs(n_features)), np.int32),
            panels=np.zeros((n_slots // LANES, -(-n_features // 2), LANES), np.int32),
            scales=np.zeros(n_slots, np.float32),
            sq_norms=np.full(n_slots, INFINITY),
            drift=np.zeros(round_up(n_groups, LANES), np.float32),
            max_norm=np.zeros(1, np.float32),
            screen=int8.new_panels(n_slots * screens, n_groups, n_features),
        )
        error, no_guesses, no_bounds = int16.relative_error(n_features), np.empty(0, np.int32), np.empty(0, np.float32)
        return Yinyang(groups, n_groups, *_new_bounds(n_rows, n_groups), error, no_guesses, no_bounds)

    @staticmethod
    def estimate_bytes(n_rows: int, n_features: int, k: int, resources: Resources) -> int:
        """With many centres, the scores are nearly all of each thread's batch."""
        bounds = min(n_rows * k // 2, max(_max_bounds_bytes(resources), 4 * n_rows))  # 4 bytes for a group of 8
        n_threads = min(resources.threads, count_sum_parts(n_rows, n_features, k))
        batch_size = int(_batch_size(-(-n_features // 2)))
        scores = 4 * k * batch_size
        center_bounds = bounds // fresh_pass.MIN_ROWS_PER_CENTER_FOR_GUESSES
        screen = (k + n_threads * batch_size) * (n_features + 128)
        return int16.cache_bytes(n_rows, n_features, resources) + bounds + center_bounds + screen + n_threads * scores

    def with_rows(self, n_rows: int) -> "Yinyang":
        """Return a filter for other rows, which shares these groups."""
        upper, lower = _new_bounds(n_rows, self.n_groups)
        return self._replace(upper=upper, lower=lower)

    def renumber(self, order: Indices) -> None:
        self.groups.slot_of[:] = self.groups.slot_of[order]
        self.groups.center_at[self.groups.slot_of] = np.arange(len(order))


def _new_bounds(n_rows: int, n_groups: int) -> tuple[Singles, Singles]:
    return np.empty(n_rows, np.float32), np.empty(n_rows * n_groups + (n_rows // 64 + 1) * LANES, np.float32)


def _max_bounds_bytes(resources: Resources) -> int:
    return min(tuning.MAX_BOUNDS_BYTES, resources.memory_bytes // tuning.MEMORY_DIVISOR)


class Batch(NamedTuple):
    """One thread's rows that the global filter could not skip. Below, `at` is always a position in the batch."""

    rows: Indices  # (size, and some more to prefetch)
    addresses: Indices  # (size,): of each row's quantized pairs
    factors: Singles  # (size,): -2 × the row's scale, as it enters a score
    norms: Singles  # (size,)
    sq_norms: Singles  # (size,)
    own_scores: Singles  # (size,): against the row's own centre; infinite if it has none
    own_centers: Labels  # (size,): the centre that the row had, or in a fresh pass its guess, or -1
    needs: Numbers  # (groups / LANES, size): a bit for each group that the row must be scored against
    scores: Singles  # (panels, size, LANES); valid only for those groups
    group_minima: Singles  # (size, groups): the least score in each group, or _NOT_SCORED
    positions: Int32s  # the rows that need the group at hand
    spare: Int32s  # (size, pairs): room for rows that are not in the cache
    values: Singles  # room for one row in float32
    candidates: Candidates
    screened: int8.Vectors  # (size,): the rows in int8; empty if this pass does not screen


@register_jitable  # type: ignore[untyped-decorator]
def _batch_size(n_pairs: int) -> int:
    return min(max(_BATCH_BYTES // (4 * n_pairs) // 64, 2), 8) * 64


@implements(passes.new_scratch, Yinyang, allocates=True)
def _new_batch(state: Yinyang, current: Pass) -> Batch:
    groups, n_pairs = state.groups, state.groups.pairs.shape[1]
    size = _batch_size(n_pairs)
    # `+ 1` and `| LANES` make a stride an odd number of vectors, which spreads over all of the cache's sets.
    return Batch(
        rows=np.empty(size + 64, np.int64),
        addresses=np.empty(size, np.int64),
        factors=np.empty(size, np.float32),
        norms=np.empty(size, np.float32),
        sq_norms=np.empty(size, np.float32),
        own_scores=np.empty(size, np.float32),
        own_centers=np.empty(size, np.int32),
        needs=np.zeros((len(groups.drift) // LANES, size), np.int16),
        scores=np.empty((len(groups.panels), size + 1, LANES), np.float32),
        group_minima=np.full((size, len(groups.drift) | LANES), _NOT_SCORED),
        positions=np.empty(size + 8, np.int32),
        spare=np.empty((size, n_pairs | LANES), np.int32),
        values=np.zeros(2 * n_pairs, np.float32),
        candidates=new_candidates(len(groups.scales), current.reader.padded),
        screened=int8.new_vectors(size if current.fresh and len(groups.screen.scales) else 0, n_pairs),
    )


@implements(passes.update_centers, Yinyang, allocates=True)
def _update_centers(state: Yinyang, current: Pass) -> None:
    """Quantize the centres that have moved, and add each group's largest shift to its drift."""
    groups, shifts, n_pairs = state.groups, current.centers.shifts, state.groups.pairs.shape[1]
    if current.fresh:
        _group_centers(current.centers.transformed, groups)
    values, max_sq_norm = np.zeros(2 * n_pairs, np.float32), np.float32(0)
    for group in range(state.n_groups):
        max_shift = np.float32(0)
        for slot in range(group * groups.group_size, min((group + 1) * groups.group_size, len(shifts))):
            center, pairs = groups.center_at[slot], pointer(groups.pairs, slot * n_pairs)
            if current.fresh or shifts[center] > 0:
                scale, sq_norm = int16.quantize_center(current.centers, center, values, pairs)
                groups.scales[slot], groups.sq_norms[slot] = scale, sq_norm
                for pair in range(groups.panels.shape[1]):
                    groups.panels[slot // LANES, pair, slot % LANES] = pairs[pair]
            max_shift, max_sq_norm = max(max_shift, shifts[center]), max(max_sq_norm, groups.sq_norms[slot])
        groups.drift[group] = 0 if current.fresh else (groups.drift[group] + max_shift) * ROUND_UP
    groups.max_norm[0] = int16.max_norm_of(max_sq_norm)
    if current.fresh and len(groups.screen.scales):
        _fill_screen(groups, state.error)


@allocating
def _fill_screen(groups: Groups, error: Single) -> None:
    n_pairs = groups.pairs.shape[1]
    center = int8.new_vectors(1, n_pairs)
    groups.screen.radii.fill(0)
    for slot in range(len(groups.slot_of)):
        int8.quantize(address_of(pointer(groups.pairs, slot * n_pairs)), n_pairs, groups.scales[slot], error, center, 0)
        int8.fill_slot(groups.screen, slot, slot // groups.group_size, center)


@allocating
def _group_centers(centers: Singles, groups: Groups) -> None:
    """Make each group from the first centre that is left and those nearest to it. Any grouping would be correct."""
    order, (k, stride) = groups.center_at, centers.shape
    sq_dists = np.full(k + 64, INFINITY)
    for slot in range(k):
        order[slot] = slot
    for first in range(0, k - groups.group_size, groups.group_size):
        seed = order[first] * stride
        for slot in range(first + 1, k):
            sq_dists[slot] = sq_dist_between(centers, seed, centers, order[slot] * stride, stride, 8, EUCLIDEAN)
        for slot in range(first + 1, first + groups.group_size):  # This is a selection sort that stops early.
            nearest = _find_least(sq_dists, slot, k)
            order[slot], order[nearest] = order[nearest], order[slot]
            sq_dists[nearest] = sq_dists[slot]
    for slot in range(k):
        groups.slot_of[order[slot]] = slot


@inline
def _find_least(values: Singles, start: int, stop: int) -> int:
    """Return the first position of the least value. `values` goes on with 64 infinities."""
    minima = load(values, start, 64)
    for first in range(start + 64, stop, 64):
        minima = minimum(minima, load(values, first, 64))
    lowest = least(minima)
    while bits(load(values, start, 64) <= lowest) == 0:
        start += 64
    return int(start + lowest_bit(bits(load(values, start, 64) <= lowest)))


@implements(passes.label_batch, Yinyang)
def _label_batch(state: Yinyang, current: Pass, batch: Batch, parts: Parts, part: int, start: int, stop: int) -> int:
    # 1. The global filter: skip each row whose bounds rule out every group, without reading the row.
    next_row, n_listed = _fill_batch(state, current, batch, start, stop)
    # 2. Score each remaining row against its own centre.
    for at in range(n_listed):
        _quantize_row(current, batch, at)
        _score_own_center(state, current, batch, at)
    # 3. The group filter: tighten the upper bound with that score, and mark the groups that it still allows.
    for at in range(n_listed):
        state.upper[batch.rows[at]] = _to_upper_bound(state, batch, at, batch.own_scores[at])
        if current.fresh:
            _start_lower_bounds(state, batch, at)
        _mark_needed_groups(state, batch, at)
    if len(batch.screened.scales):
        _screen_groups(state, batch, n_listed)
    # 4. Score group by group, so that a group's centres stay in the first-level cache for all the rows that need it.
    for group in range(state.n_groups):
        _score_group(state.groups, batch, group, n_listed)
    # 5. Label each row that needed a group, and renew its bounds.
    for at in range(n_listed):
        if current.fresh:  # Every row is about to be added to a sum.
            prefetch_row(current.reader, batch.rows[at + 4])
        _label_row(state, current, batch, part, at)
    return next_row


# The bounds.


@inline
def _lower_bounds_of(state: Yinyang, row: int) -> Memory:
    """Return the address of the row's lower bounds."""
    return pointer(state.lower, _locate_bounds(state, row))


@inline
def _locate_bounds(state: Yinyang, row: int) -> int:
    """A row's last vector of bounds runs on into the next row's, which it rewrites unchanged.

    Threads' parts are multiples of 64 rows, so a vector of padding after every 64 keeps them off each other's bounds.
    """
    return row * state.n_groups + (row >> 6) * LANES


@inline
def _existing_groups(state: Yinyang, first: int) -> int:
    """Return a bit for each of the LANES groups from `first` on that exists."""
    return (1 << min(state.n_groups - first, LANES)) - 1


@inline
def _groups_within(state: Yinyang, row: int, first: int, distance: Single) -> int:
    """Return a bit for each of the LANES groups from `first` on that may hold another centre within this distance."""
    stored, drift = load(_lower_bounds_of(state, row), first, LANES), load(state.groups.drift, first, LANES)
    return int(bits(stored <= drift + distance) & _existing_groups(state, first))


@inline
def _to_upper_bound(state: Yinyang, batch: Batch, at: int, score: Single) -> Single:
    """Return an upper bound on the distance that has this score. `int16` works on vectors, hence the single lane."""
    return least(int16.max_distance(splat(score + batch.sq_norms[at], 1), batch.norms[at], state.error))


@inline
def _to_stored_lower_bounds(state: Yinyang, batch: Batch, at: int, scores: Vector, drift: Vector) -> Vector:
    return (int16.min_distance(scores + batch.sq_norms[at], batch.norms[at], state.error) + drift) * ROUND_DOWN


# Steps 1 to 3.


@inline
def _fill_batch(state: Yinyang, current: Pass, batch: Batch, row: int, stop: int) -> tuple[int, int]:
    """Loosen upper bounds, and list the rows that need a group. Return the next row to look at, and the count."""
    upper, labels, shifts = pointer(state.upper, 0), pointer(current.labels, 0), pointer(current.centers.shifts, 0)
    n_listed = 0
    while row < stop and n_listed + 64 <= len(batch.addresses):
        n_tested = min(64, stop - row)
        listed = first_bits(n_tested) if current.fresh else 0
        for bit in range(0 if current.fresh else n_tested):
            distance, near = (upper[row + bit] + shifts[labels[row + bit]]) * ROUND_UP, 0
            for first in range(0, state.n_groups, LANES):
                near |= _groups_within(state, row + bit, first, distance)
            upper[row + bit] = distance
            listed |= int(near != 0) << bit
        n_listed = list_bits(listed, row, pointer(batch.rows, 0), n_listed)
        row += n_tested
    store(batch.rows, n_listed, splat(row - 1, MAX_ROWS_AHEAD))  # Prefetching reads past the list's end.
    return row, n_listed


@inline
def _quantize_row(current: Pass, batch: Batch, at: int) -> None:
    rows, row_bytes = pointer(batch.rows, at), 4 * current.cache.pairs.shape[1]
    coming = int16.prefetch_scaling(current.cache, rows[int16.rows_to_prefetch(row_bytes)])
    for byte in range(0, row_bytes, CACHE_LINE):
        prefetch(coming + byte)
    spare = pointer(batch.spare, at * batch.spare.shape[1])
    address, scale, sq_norm = int16.quantize_row(
        current.reader, current.transform, current.cache, rows, batch.values, spare
    )
    batch.addresses[at], batch.factors[at] = address, np.float32(-2) * scale
    batch.norms[at], batch.sq_norms[at] = int16.norm_of(scale), sq_norm


@inline
def _score_own_center(state: Yinyang, current: Pass, batch: Batch, at: int) -> None:
    groups, known = state.groups, state.guesses if current.fresh else current.labels
    if len(known) == 0:
        batch.own_centers[at], batch.own_scores[at] = -1, INFINITY
        return
    batch.own_centers[at] = center = known[batch.rows[at]]
    slot, n_pairs = groups.slot_of[center], groups.pairs.shape[1]
    row_pairs = pointer_at(batch.addresses[at], np.int32)
    product = int16.dot_product(row_pairs, pointer(groups.pairs, slot * n_pairs), n_pairs)
    batch.own_scores[at] = product * groups.scales[slot] * batch.factors[at] + groups.sq_norms[slot]


@inline
def _start_lower_bounds(state: Yinyang, batch: Batch, at: int) -> None:
    """Set the bounds from those of the row's guess, or else to zero. There is no drift yet."""
    row, guess = batch.rows[at], batch.own_centers[at]
    lower, lanes = _lower_bounds_of(state, row), load(_LANE_NUMBERS, 0, LANES)
    for first in range(0, state.n_groups, LANES):
        bounds = splat(np.float32(0), LANES)
        if guess >= 0:
            from_guess = load(state.center_bounds, _locate_bounds(state, guess) + first, LANES)
            bounds = maximum((from_guess - state.upper[row]) * ROUND_DOWN, bounds)
        store(lower, first, where(lanes < state.n_groups - first, bounds, load(lower, first, LANES)))


@inline
def _mark_needed_groups(state: Yinyang, batch: Batch, at: int) -> None:
    row = batch.rows[at]
    for first in range(0, state.n_groups, LANES):
        batch.needs[first // LANES, at] = _groups_within(state, row, first, state.upper[row])


@inline
def _screen_groups(state: Yinyang, batch: Batch, n_listed: int) -> None:
    """Score the marked groups in int8, tighten the bounds with that, and mark the groups that they still allow."""
    groups, n_pairs, n_panels = state.groups, state.groups.pairs.shape[1], state.groups.group_size // LANES
    for at in range(n_listed):
        scale = batch.factors[at] * np.float32(-0.5)
        int8.quantize(batch.addresses[at], n_pairs, scale, state.error, batch.screened, at)
    for group in range(state.n_groups):
        for first in range(0, _list_rows_needing(batch, group, n_listed), 8):
            positions = pointer(batch.positions, first)
            minima = int8.least_scores(
                groups.screen, group * n_panels, (group + 1) * n_panels, batch.screened, positions
            )
            _store_minima(batch, group, positions, minima)
    for at in range(n_listed):
        row, minima_of_row = batch.rows[at], pointer(batch.group_minima, at * batch.group_minima.shape[1])
        lower, uppers = _lower_bounds_of(state, row), splat(state.upper[row], LANES)
        for first in range(0, state.n_groups, LANES):
            scores = load(minima_of_row, first, LANES)
            at_least, at_most = int8.bound_distances(groups.screen, first, batch.screened, at, scores)
            store(lower, first, where(scores < _NOT_SCORED, at_least, load(lower, first, LANES)))
            store(minima_of_row, first, splat(_NOT_SCORED, LANES))
            uppers = minimum(uppers, at_most)
        state.upper[row] = least(uppers)
        _mark_needed_groups(state, batch, at)


# Step 4.


@inline
def _score_group(groups: Groups, batch: Batch, group: int, n_listed: int) -> None:
    """Fill `batch.scores` and `batch.group_minima` for the rows that need this group, eight rows at a time."""
    scores, n_panels = stack(np.float32, 128), groups.group_size // LANES
    for first in range(0, _list_rows_needing(batch, group, n_listed), 8):
        positions, minima = pointer(batch.positions, first), splat(INFINITY, 8)
        for panel in range(group * n_panels, (group + 1) * n_panels):
            _score_panel(groups, batch, panel, positions, scores)
            minima = minimum(minima, row_minima(scores, 0, LANES))
        _store_minima(batch, group, positions, minima)


@inline
def _store_minima(batch: Batch, group: int, positions: Memory, minima: Vector) -> None:
    by_row = stack(np.float32, 8)
    store(by_row, 0, minima)
    for row in range(8):
        pointer(batch.group_minima, group)[positions[row] * batch.group_minima.shape[1]] = by_row[row]


@inline
def _list_rows_needing(batch: Batch, group: int, n_listed: int) -> int:
    """Fill `batch.positions`, and return how many there are. The last is repeated, to make up a set of eight."""
    positions, n_found = pointer(batch.positions, 0), 0
    for first in range(0, n_listed, 64):
        needs = load(batch.needs, group // LANES * batch.needs.shape[1] + first, 64)
        found = bits((needs & (1 << group % LANES)) != 0) & first_bits(n_listed - first)
        n_found = list_bits(found, first, positions, n_found)
    if n_found:
        store(positions, n_found, splat(positions[n_found - 1], 8))
    return n_found


@inline
def _score_panel(groups: Groups, batch: Batch, panel: int, positions: Memory, scores: Memory) -> None:
    """Score eight rows against one panel, into both `scores` (8, LANES) and `batch.scores`.

    This is the innermost loop. Each row has one register of dot products, with a lane for each centre.
    """
    n_pairs, products, addresses = groups.panels.shape[1], stack(np.int32, 128), pointer(batch.addresses, 0)
    for row in range(8):
        store(products, row * LANES, splat(np.int32(0), LANES))
    for pair in range(n_pairs):
        centers = load(groups.panels, (panel * n_pairs + pair) * LANES, LANES)
        for row in range(8):
            row_pair = splat(pointer_at(addresses[positions[row]], np.int32)[pair], LANES)
            store(products, row * LANES, add_pair_products(load(products, row * LANES, LANES), row_pair, centers))
    # score = centre's squared norm - 2 × row's scale × centre's scale × dot product
    scales, sq_norms = load(groups.scales, panel * LANES, LANES), load(groups.sq_norms, panel * LANES, LANES)
    for row in range(8):
        scaled = convert(load(products, row * LANES, LANES), np.float32) * scales
        store(scores, row * LANES, multiply_add(scaled, pointer(batch.factors, 0)[positions[row]], sq_norms))
    for row in range(8):
        store(_scores_of(batch, panel, positions[row]), 0, load(scores, row * LANES, LANES))


@inline
def _scores_of(batch: Batch, panel: int, at: int) -> Memory:
    return pointer(batch.scores, (panel * batch.scores.shape[1] + at) * LANES)


# Step 5.


@inline
def _label_row(state: Yinyang, current: Pass, batch: Batch, part: int, at: int) -> None:
    minima, lane_minima = pointer(batch.group_minima, at * batch.group_minima.shape[1]), splat(_NOT_SCORED, LANES)
    for first in range(0, state.n_groups, LANES):
        lane_minima = minimum(lane_minima, load(minima, first, LANES))
    if least(lane_minima) == _NOT_SCORED:  # The tightened upper bound ruled out every group.
        passes.set_label(current, part, batch.rows[at], batch.own_centers[at])
        return
    row, norm, best = batch.rows[at], batch.norms[at], min(least(lane_minima), batch.own_scores[at])
    old_label = batch.own_centers[at]
    state.upper[row] = upper = _to_upper_bound(state, batch, at, best)

    # The nearest centre's score is within a margin of the best. Usually only one centre's is.
    cutoff = best + least(int16.score_margin(splat(upper, 1), norm, state.groups.max_norm[0], state.error))
    n_candidates = _list_candidates(state, batch, at, minima, old_label, cutoff)
    label = batch.candidates.centers[0]
    if n_candidates > 1:
        _describe_candidates(state.groups, batch, at, old_label, n_candidates)
        label = choose_candidate(current, row, batch.candidates, n_candidates, upper, norm, state.error)
    _renew_lower_bounds(state, batch, at, minima, old_label, label)
    passes.set_label(current, part, row, label)


@inline
def _list_candidates(state: Yinyang, batch: Batch, at: int, minima: Memory, old_label: int, cutoff: Single) -> int:
    """List the centres that score no more than the cutoff, and return how many they are.

    The row's old centre goes by its own score, since its group may have been skipped.
    """
    groups, candidates = state.groups, pointer(batch.candidates.centers, 0)
    candidates[0] = old_label
    n_candidates = int(batch.own_scores[at] <= cutoff)
    for first in range(0, state.n_groups, LANES):
        near_groups = bits(load(minima, first, LANES) <= cutoff)
        while near_groups:
            start = (first + lowest_bit(near_groups)) * groups.group_size
            near_groups &= near_groups - 1
            for slot in range(start, start + groups.group_size, LANES):
                near = bits(load(_scores_of(batch, slot // LANES, at), 0, LANES) <= cutoff)
                near &= bits(load(groups.center_at, slot, LANES) != old_label)
                while near:
                    candidates[n_candidates] = pointer(groups.center_at, slot)[lowest_bit(near)]
                    n_candidates += 1
                    near &= near - 1
    return n_candidates


@inline
def _describe_candidates(groups: Groups, batch: Batch, at: int, old_label: int, n_candidates: int) -> None:
    """Look up the scores and norms that `choose_candidate` needs."""
    candidates = batch.candidates
    for index in range(n_candidates):
        center = candidates.centers[index]
        slot = groups.slot_of[center]
        score = batch.own_scores[at] if center == old_label else batch.scores[slot // LANES, at, slot % LANES]
        candidates.scores[index], candidates.norms[index] = score, int16.norm_of(groups.scales[slot])


@inline
def _renew_lower_bounds(state: Yinyang, batch: Batch, at: int, minima: Memory, old_label: int, label: int) -> None:
    """Set the bounds of the groups that were scored, and reset `minima` for the next batch."""
    groups, lower = state.groups, _lower_bounds_of(state, batch.rows[at])
    # A group's bound leaves out the row's own centre.
    group = groups.slot_of[label] // groups.group_size
    if minima[group] < _NOT_SCORED:
        minima[group] = _least_other_score(groups, batch, at, group, label)
    for first in range(0, state.n_groups, LANES):
        scores = load(minima, first, LANES)
        renewed = _to_stored_lower_bounds(state, batch, at, scores, load(groups.drift, first, LANES))
        store(lower, first, where(scores < _NOT_SCORED, renewed, load(lower, first, LANES)))
        store(minima, first, splat(_NOT_SCORED, LANES))
    # So when the row leaves a centre, that group's bound must take it in.
    if old_label >= 0 and old_label != label:
        group = groups.slot_of[old_label] // groups.group_size
        bound = _to_stored_lower_bounds(state, batch, at, splat(batch.own_scores[at], 1), load(groups.drift, group, 1))
        lower[group] = min(lower[group], least(bound))


@inline
def _least_other_score(groups: Groups, batch: Batch, at: int, group: int, center: int) -> Single:
    """Return the row's least score in the group, leaving out this centre."""
    minima = splat(_NO_OTHER_CENTER, LANES)
    for slot in range(group * groups.group_size, (group + 1) * groups.group_size, LANES):
        scores = load(_scores_of(batch, slot // LANES, at), 0, LANES)
        minima = minimum(minima, where(load(groups.center_at, slot, LANES) == center, INFINITY, scores))
    return least(minima)
