"""`Rows.shortlist`, which lists each row's cheapest centres under prices: what it returns, and its plain form."""

from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Labels
from kmeansd_kernels.control import Control

CHUNK_VALUES = 1 << 22  # of rows or of scores, held at once: 32 MiB
_ORIGIN_SAMPLE = 31


class Shortlists(NamedTuple):
    """Each row's m centres of least squared distance plus price, cheapest first. Ties go to the lowest index."""

    labels: Labels  # (n_rows, m)
    sq_dists: Floats  # (n_rows, m), without the prices


def join_shortlists(parts: Iterable[Shortlists]) -> Shortlists:
    return Shortlists(*map(np.concatenate, zip(*parts, strict=True)))


def list_chunks(n_rows: int, centers: Floats, control: Control) -> Iterator[slice]:
    step = max(1, CHUNK_VALUES // max(centers.shape))
    for start in range(0, n_rows, step):
        control.check()
        yield slice(start, min(start + step, n_rows))


def shortlist_chunks(xp: ModuleType, chunks: Iterable[Any], centers: Floats, prices: Floats, m: int) -> Shortlists:
    """Shortlist chunks of scaled rows, in NumPy or CuPy. Only the lists leave the device."""
    origin = np.median(centers[:: -(-len(centers) // _ORIGIN_SAMPLE)], axis=0)
    on_device = xp.asarray(centers), xp.asarray(prices), xp.asarray(origin)
    found = (_shortlist_chunk(xp, chunk, *on_device, m) for chunk in chunks)
    return join_shortlists(Shortlists(*(each if xp is np else each.get() for each in part)) for part in found)


def _shortlist_chunk(xp: ModuleType, points: Any, centers: Any, prices: Any, origin: Any, m: int) -> tuple[Any, Any]:
    """Products bound every squared distance from below. Centres are measured in that order, until none can enter."""
    rows, others = points - origin, centers - origin
    shrink = 1 - (points.shape[1] + 16) * 2.0**-51
    bounds = rows @ (others.T * -2.0) + ((others * others).sum(axis=1) * shrink + prices - xp.abs(prices) * 2.0**-50)
    bounds += ((rows * rows).sum(axis=1) * shrink)[:, None]
    labels = xp.zeros((len(points), m), np.int32)
    sq_dists = xp.full((len(points), m), np.inf)
    active = xp.arange(len(points))
    for _ in range(len(centers)):
        chosen = bounds[active].argmin(axis=1)
        may_enter = xp.flatnonzero(bounds[active, chosen] <= sq_dists[active, m - 1] + prices[labels[active, m - 1]])
        if not len(may_enter):
            break
        active, chosen = active[may_enter], chosen[may_enter]
        bounds[active, chosen] = np.inf
        differences = points[active] - centers[chosen]
        measured = (differences * differences).sum(axis=1)
        for rank in range(m):  # The new centre sinks to its place, and pushes the later ones down.
            held, held_sq_dists = labels[active, rank], sq_dists[active, rank]
            priced, held_priced = measured + prices[chosen], held_sq_dists + prices[held]
            precedes = xp.where(priced == held_priced, chosen < held, priced < held_priced)
            labels[active, rank] = xp.where(precedes, chosen, held)
            sq_dists[active, rank] = xp.where(precedes, measured, held_sq_dists)
            chosen, measured = xp.where(precedes, held, chosen), xp.where(precedes, held_sq_dists, measured)
    return labels, sq_dists
