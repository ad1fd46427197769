"""`cluster_means` on the device, so that the centres need not leave it."""

import triton
import triton.language as tl

from kmeansd_kernels.backends.gpu.kernels.margins import Centers


@triton.jit
def aim_at_means(
    totals: tl.tensor, spherical: tl.tensor, centers: Centers, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> None:  # fmt: skip
    """Sets the coming centres. After the counts in `totals` go their movements, then their shadows on a line."""
    weights = totals + tl.cast(centers.k, tl.int64) * centers.n_features
    for start in range(tl.program_id(0) * ROWS, centers.k, tl.num_programs(0) * ROWS):
        center = start + tl.arange(0, ROWS)[:, None]
        live = center < centers.k
        column = tl.arange(0, COLUMNS)[None, :]
        cell = center.to(tl.int64) * centers.n_features + column
        weight = tl.load(weights + center, live, 0.0)
        divisor = weight
        if spherical:
            squares = tl.zeros((ROWS, COLUMNS), tl.float64)
            for first in range(0, centers.n_features, COLUMNS):
                summed = tl.load(totals + first + cell, live & (first + column < centers.n_features), 0.0)
                squares += summed * summed
            divisor = tl.sqrt(tl.sum(squares, 1, keep_dims=True))
        moves = divisor > weight * 1e-12
        movements = tl.zeros((ROWS, COLUMNS), tl.float64)
        shadows = movements
        for first in range(0, centers.n_features, COLUMNS):
            inside = live & (first + column < centers.n_features)
            current = tl.load(centers.current + first + cell, inside, 0.0)
            mean = tl.where(moves, tl.load(totals + first + cell, inside, 0.0) / tl.where(moves, divisor, 1.0), current)
            tl.store(centers.coming + first + cell, mean, inside)
            movements += (mean - current) * (mean - current)
            shadows += mean * (first + column + 1)
        tl.store(weights + 2 * centers.k + 2 + center, tl.sum(shadows, 1, keep_dims=True) / centers.n_features, live)
        tl.store(weights + centers.k + 2 + center, weight * tl.sum(movements, 1, keep_dims=True), live)
