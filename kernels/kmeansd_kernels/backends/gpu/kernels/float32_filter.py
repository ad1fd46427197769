"""The filter for few features: float32 differences, with the distances, the argmin and the proof in one kernel."""

import triton
import triton.language as tl

from kmeansd_kernels.backends.gpu.kernels.access import Labelling, RowList, append_rows, load_listed_rows
from kmeansd_kernels.backends.gpu.kernels.low_precision import LowPrecisionCopy, Precision, prove_labels

GROUP = tl.constexpr(4)
GREATEST_SCORE = tl.constexpr(0x7F7FFFFF)


@triton.jit
def compute_scores(
    x: tl.tuple, centers: LowPrecisionCopy, center: tl.tensor, k: tl.tensor, STRIDE: tl.constexpr
) -> tl.tensor:
    """Return scores as their bits, which keep their order: one instruction finds the least of three integers."""
    score = tl.zeros(x[0].shape, tl.float32) + tl.where(center < k, 0.0, 1e38)
    for column in tl.static_range(len(x)):
        difference = x[column] - tl.load(centers.data + center * STRIDE + column)
        score = tl.fma(difference, difference, score)
    return score.to(tl.int32, bitcast=True)


@triton.jit
def update_top_two(top_two: tl.tuple, score: tl.tensor, label: tl.tensor) -> tl.tuple:
    best, second, best_label = top_two
    return (
        tl.minimum(best, score),
        tl.minimum(second, tl.maximum(best, score)),
        tl.where(score < best, label, best_label),
    )


@triton.jit
def label_by_differences(
    stale: RowList, rows: LowPrecisionCopy, centers: LowPrecisionCopy, k: tl.tensor, precision: Precision,
    labelling: Labelling, to_scan: RowList, ROWS: tl.constexpr, COLUMNS: tl.constexpr, STRIDE: tl.constexpr,
) -> None:  # fmt: skip
    """Label the stale rows that float32 can prove, and list the others for the float64 scan.

    Ranking costs as much as a distance, so groups of centres are ranked first, and then the members of the best group.
    """
    n_rows = tl.load(stale.length)
    for start in range(tl.program_id(0) * ROWS, n_rows, tl.num_programs(0) * ROWS):
        row, valid = load_listed_rows(stale, start + tl.arange(0, ROWS), n_rows)
        x: tl.tuple = ()
        for column in tl.static_range(COLUMNS):
            x += (tl.load(rows.data + row.to(tl.int64) * STRIDE + column),)
        last = tl.full((ROWS,), GREATEST_SCORE, tl.int32)
        top_two = last, last, tl.zeros((ROWS,), tl.int32)
        for first in tl.range(0, k, GROUP, loop_unroll_factor=2):
            least = compute_scores(x, centers, first, k, STRIDE)
            for member in tl.static_range(1, GROUP):
                least = tl.minimum(least, compute_scores(x, centers, first + member, k, STRIDE))
            top_two = update_top_two(top_two, least, first)
        group = top_two[2]
        top_two = last, top_two[1], group
        for member in tl.static_range(GROUP):
            top_two = update_top_two(top_two, compute_scores(x, centers, group + member, k, STRIDE), group + member)
        best, second = top_two[0].to(tl.float32, bitcast=True), top_two[1].to(tl.float32, bitcast=True)
        is_ambiguous, _ = prove_labels(rows, centers, precision, labelling, row, valid, top_two[2], best, second)
        append_rows(to_scan, row, is_ambiguous)
