"""The dense `Matrix`: the user's array, seen through its scaling, without a scaled copy."""

from dataclasses import dataclass, replace

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Numbers
from kmeansd_kernels.data.device import DeviceValues
from kmeansd_kernels.data.segmented import DenseValues, select_rows


@dataclass(frozen=True, slots=True)
class DenseMatrix:
    """Row i is `(float64(values[i]) - offset) * gain * row_gain[i]`, rounded in that order on every back end.

    `validate_matrix` makes one. All values are finite, and small enough to square and sum in float64.
    """

    values: DenseValues  # (n_rows, n_features) of any real type, never written; on the host, in C order
    weights: Floats | None  # (n_rows,), none negative
    offset: Floats  # (n_features,)
    gain: Floats  # (n_features,)
    row_gain: Floats | None  # (n_rows,), under cosine: it brings each row to unit length
    # The rest describe the scaled rows, as `Matrix` explains. A subset inherits them.
    low: Floats  # (n_features,)
    high: Floats
    origin: Floats  # Subtract it before dropping precision.
    origin_spacing: float = 0.0

    @property
    def n_rows(self) -> int:
        return len(self.values)

    @property
    def n_features(self) -> int:
        return int(self.values.shape[1])

    @property
    def is_on_device(self) -> bool:
        return isinstance(self.values, DeviceValues)

    def on_host(self) -> "DenseMatrix":
        """Return rows that the CPU can read. Those on a GPU are downloaded, so they should be a sample."""
        return replace(self, values=self.values[:]) if self.is_on_device else self

    def take(self, which: Indices | slice) -> Floats:
        taken = self.scaled(self.values[which])
        if self.row_gain is not None:
            taken *= self.row_gain[which, None]
        return taken

    def take_unscaled(self, which: Indices) -> Floats:
        return self.values[which].astype(np.float64)

    def subset(self, which: Indices | slice, weights: Floats | None) -> "DenseMatrix":
        """A slice gives a view, and indices give a copy."""
        values = select_rows(self.values, which)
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

    def without_unit_length(self) -> "DenseMatrix":
        return replace(self, row_gain=None)

    def pass_work(self, k: int) -> int:
        return self.n_rows * (k + 4) * (self.n_features + 2)
