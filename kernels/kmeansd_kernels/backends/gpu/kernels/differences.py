"""The filter for few columns: float32 differences, with distance, argmin and proof fused."""

import triton
import triton.language as tl

from kmeansd_kernels.backends.gpu.kernels.access import Labelling, RowList, append_rows, listed_rows
from kmeansd_kernels.backends.gpu.kernels.proof import judge
from kmeansd_kernels.backends.gpu.kernels.sketch import Precision, Sketch

GROUP = tl.constexpr(4)
GREATEST_SCORE = tl.constexpr(0x7F7FFFFF)


@triton.jit
def scores_to(ours: tl.tuple, centers: Sketch, center: tl.tensor, k: tl.tensor, STRIDE: tl.constexpr) -> tl.tensor:
    """As their bits, which keep their order: there is an instruction for the least of three integers."""
    score = tl.zeros(ours[0].shape, tl.float32) + tl.where(center < k, 0.0, 1e38)
    for column in tl.static_range(len(ours)):
        difference = ours[column] - tl.load(centers.cells + center * STRIDE + column)
        score = tl.fma(difference, difference, score)
    return score.to(tl.int32, bitcast=True)


@triton.jit
def contested(leaders: tl.tuple, score: tl.tensor, label: tl.tensor) -> tl.tuple:
    best, second, leader = leaders
    return tl.minimum(best, score), tl.minimum(second, tl.maximum(best, score)), tl.where(score < best, label, leader)


@triton.jit
def label_by_differences(
    unsettled: RowList, rows: Sketch, centers: Sketch, k: tl.tensor, precision: Precision, labelling: Labelling,
    undecided: RowList, ROWS: tl.constexpr, COLUMNS: tl.constexpr, STRIDE: tl.constexpr,
) -> None:  # fmt: skip
    """Ranking costs as much as measuring, so centres compete in groups, and only the winning group's one by one."""
    count = tl.load(unsettled.length)
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        row, live = listed_rows(unsettled, start + tl.arange(0, ROWS), count)
        ours: tl.tuple = ()
        for column in tl.static_range(COLUMNS):
            ours += (tl.load(rows.cells + row.to(tl.int64) * STRIDE + column),)
        last = tl.full((ROWS,), GREATEST_SCORE, tl.int32)
        leaders = last, last, tl.zeros((ROWS,), tl.int32)
        for first in tl.range(0, k, GROUP, loop_unroll_factor=2):
            least = scores_to(ours, centers, first, k, STRIDE)
            for member in tl.static_range(1, GROUP):
                least = tl.minimum(least, scores_to(ours, centers, first + member, k, STRIDE))
            leaders = contested(leaders, least, first)
        group = leaders[2]
        leaders = last, leaders[1], group
        for member in tl.static_range(GROUP):
            leaders = contested(leaders, scores_to(ours, centers, group + member, k, STRIDE), group + member)
        best, second = leaders[0].to(tl.float32, bitcast=True), leaders[1].to(tl.float32, bitcast=True)
        in_doubt, _ = judge(rows, centers, precision, labelling, row, live, leaders[2], best, second)
        append_rows(undecided, row, in_doubt)
