"""What every filter is given for a pass over the rows, and what they all do in one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends.cpu.frame import Centers, Frame, move_centers
from kmeansd_kernels.backends.interface import Totals
from kmeansd_kernels.backends.means import cluster_means, leaves_empty
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.parallel import Parts, may_reopen
from kmeansd_kernels.native.reader import Reader, locate, prefetch
from kmeansd_kernels.native.simd import Memory, lowest_bit, pointer
from kmeansd_kernels.native.sums import Ledger, move_row, settle


class Hurry(NamedTuple):
    """Lloyd's steps that a kernel may take by itself, since Python between passes costs as much as a small pass."""

    centers: Floats  # (k, width): where they have led
    steps_left: Indices  # (1,)
    least_movement: float


NO_HURRY = Hurry(np.empty((0, 0)), np.zeros(1, np.int64), 0.0)
TIED, EXACT_SQ_DISTS, MOVED = range(3)


class Pass(NamedTuple):
    """One assignment, as the kernels see it."""

    reader: Reader
    frame: Frame
    centers: Centers
    ledger: Ledger
    labels: Labels  # -1 before the first
    notes: Indices  # about how many rows were tied and gaps taken in float64, and a hurry's last moves
    norm: int
    fresh: bool  # the bounds hold nothing yet
    hurry: Hurry


class Filter(ABC):
    """Finds labels in low precision, for fixed rows in a fixed frame. Every filter moves the same rows in one order."""

    @abstractmethod
    def __init__(self, reader: Reader, k: int, seen: bool) -> None:
        """`seen` says that these rows have been assigned before."""

    @abstractmethod
    def prepare(self, current: Pass) -> tuple[Callable[..., None], tuple[Any, ...]]:
        """Take in the centres' moves. Returns the kernel for the threads, and its arguments after the pass."""

    @abstractmethod
    def renumber(self, order: Indices) -> None:
        """Keep the bounds valid, now that centre i is the one that was order[i]."""


@kernel
def steps_on(parts: Parts, current: Pass) -> bool:
    """After a pass: whether this thread has moved the centres to their means, and should begin another."""
    centers, steps_left, least_movement = current.hurry
    if steps_left[0] == 0 or current.fresh or not may_reopen(parts):
        return False
    sums, weights, moved, spoiled = settle(current.ledger, current.reader.n_features)
    totals = Totals(sums, weights, moved, 0, 0.0)
    means, movement = cluster_means(centers, totals, False)
    if spoiled or movement <= least_movement or leaves_empty(totals):
        current.notes[MOVED] = moved
        return False
    for at in range(means.size):
        pointer(centers, 0)[at] = pointer(means, 0)[at]
    steps_left[0] -= 1
    return bool(steps_left[0] > 0 and move_centers(current.centers, centers, current.frame, current.norm))


@inline
def set_label(current: Pass, part: int, row: int, label: int) -> None:
    slot = pointer(current.labels, row)
    if slot[0] != label:
        move_row(current.reader, current.ledger, part, row, slot[0], label)
        slot[0] = label


@inline
def prefetch_row(reader: Reader, row: int) -> None:
    """Its start, from which the CPU reads on by itself."""
    address = locate(reader, row).address
    for byte in range(0, min(reader.n_features * reader.itemsize + 63, 512), 64):
        prefetch(address + byte)


@inline
def first_bits(count: int) -> int:
    return (1 << count) - 1 if count < 64 else -1


@inline
def list_bits(mask: int, first: int, listed: Memory, count: int) -> int:
    """Append `first` plus the position of each set bit, and return the new count.

    Testing 64 rows and then listing them beats doing both in one loop, where each load waits for the last store.
    """
    while mask:
        listed[count] = first + lowest_bit(mask)
        count += 1
        mask &= mask - 1
    return count
