"""One column's step in the sum that makes a distance."""

from kmeansd_kernels.native.jit import inline
from kmeansd_kernels.native.vectors import Vector, multiply_add

MANHATTAN, EUCLIDEAN = 1, 2  # the norms
LEAST_FUSED_WIDTH = 8
ORDER_MATTERS = 1 + 1e-11  # gaps this close may swap places when summed in another order


@inline
def add_step(gap: Vector, step: Vector, norm: int) -> Vector:
    return gap + abs(step) if norm == MANHATTAN else multiply_add(step, step, gap)


@inline
def add_deciding_step(gap: Vector, step: Vector, norm: int, width: int) -> Vector:
    """For a gap that decides a label, which every tuned back end sums column by column.

    With few columns this rounds exactly as NumPy does. With more, NumPy's order differs anyway, and fusing is faster.
    """
    return gap + step * step if norm != MANHATTAN and width < LEAST_FUSED_WIDTH else add_step(gap, step, norm)
