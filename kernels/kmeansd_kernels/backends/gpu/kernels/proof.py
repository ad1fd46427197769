"""What the scores between sketches prove about the true distances."""

import triton
import triton.language as tl

from kmeansd_kernels.backends.gpu.kernels.access import Labelling, relabel
from kmeansd_kernels.backends.gpu.kernels.sketch import Precision, Sketch


@triton.jit
def score_error(precision: Precision, ours: tl.tensor, theirs: tl.tensor) -> tl.tensor:
    return precision.product * ours * theirs + precision.summing * (ours * ours + theirs * theirs)


@triton.jit
def judge(
    rows: Sketch, centers: Sketch, precision: Precision, labelling: Labelling,
    row: tl.tensor, live: tl.tensor, label: tl.tensor, best: tl.tensor, second: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Set the margins and labels that each row's two least scores prove.

    Returns which rows are left in doubt, and for each a cutoff that its nearest centre's score cannot pass.
    """
    longest, worst_residual = tl.load(centers.extremes), tl.load(centers.extremes + 1)
    length = tl.sqrt(tl.load(rows.squares + row))
    blur = tl.load(rows.residuals + row) + precision.floor

    error = score_error(precision, length, tl.sqrt(tl.load(centers.squares + label)))
    upper = (tl.sqrt(best + error) + blur + tl.load(centers.residuals + label)) * (1 + precision.slack)

    # Only a centre nearer than the second score says could break this bound, and none of those is beyond `reach`.
    reach = tl.minimum(longest, length + tl.sqrt(second))
    lower = tl.sqrt(tl.maximum(second - score_error(precision, length, reach), 0.0)) * (1 - precision.slack)
    margin = lower - blur - tl.minimum(precision.rounding * reach, worst_residual) - upper

    # The nearest centre is within `upper`, which limits its length and so its score.
    reach = tl.minimum(longest, (length + blur + upper) * 1.01)
    farthest = upper + blur + tl.minimum(precision.rounding * reach, worst_residual)
    cutoff = (farthest * farthest + score_error(precision, length, reach)) * (1 + precision.slack)

    tl.store(labelling.margins + row, margin, live)
    relabel(labelling, row, label, live & (margin > 0))
    return live & (margin <= 0), cutoff
