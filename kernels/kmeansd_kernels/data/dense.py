"""The user's matrix, seen through its scaling, without a scaled copy."""

from dataclasses import dataclass

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Numbers


@dataclass(frozen=True, slots=True)
class DenseMatrix:
    """Point i is `(float64(values[i]) - offset) * gain * row_gain[i]`, rounded in that order on every back end.

    `survey.validate_matrix` makes one. All values are finite, and small enough to square and sum in float64.
    """

    values: Numbers  # (count, width), C order; float16, 32 or 64, or any integer; perhaps memory-mapped; never written
    weights: Floats | None  # (count,), none negative
    offset: Floats  # (width,)
    gain: Floats  # (width,)
    row_gain: Floats | None  # (count,), under cosine: it brings each row to unit length
    # Of the points, not of the raw values. A subset inherits these.
    low: Floats  # (width,)
    high: Floats
    origin: Floats  # a place amid most rows, whatever the outliers: subtract it before dropping precision
    origin_spacing: float = 0.0  # of the origins that clusters are summed about: see `native.origins`

    @property
    def n_rows(self) -> int:
        return len(self.values)

    @property
    def n_features(self) -> int:
        return int(self.values.shape[1])

    def take(self, which: Indices | slice) -> Floats:
        taken = self.scaled(self.values[which])
        if self.row_gain is not None:
            taken *= self.row_gain[which, None]
        return taken

    def subset(self, which: Indices | slice, weights: Floats | None) -> "DenseMatrix":
        """These rows, with new weights. A slice is a view; indices make a copy."""
        values = self.values[which] if isinstance(which, slice) else self.values.take(which, axis=0)
        row_gain = None if self.row_gain is None else self.row_gain[which]
        return DenseMatrix(
            values, weights, self.offset, self.gain, row_gain, self.low, self.high, self.origin, self.origin_spacing
        )

    def weights_of(self, which: Indices | slice) -> Floats | None:
        return None if self.weights is None else self.weights[which]

    def scaled(self, values: Numbers) -> Floats:
        scaled: Floats = np.subtract(values, self.offset, dtype=np.float64)
        scaled *= self.gain
        return scaled
