"""The matrix that is clustered. Algorithms see it only as a `Matrix`; a back end knows how it is stored."""

from typing import Protocol

from kmeansd_kernels.arrays import Floats, Indices, Numbers


class Matrix(Protocol):
    """Rows after scaling and, under cosine, at unit length. Whatever takes a pass over them is a method of `Rows`."""

    @property
    def n_rows(self) -> int: ...
    @property
    def n_features(self) -> int: ...
    @property
    def weights(self) -> Floats | None: ...
    @property
    def low(self) -> Floats: ...  # No value in a column is below this, or above `high`.
    @property
    def high(self) -> Floats: ...
    @property
    def origin(self) -> Floats: ...  # This point lies amid most rows, whatever the outliers.
    @property
    def origin_spacing(self) -> float: ...  # Clusters are summed about a grid of this spacing: see `native.origins`.

    def take(self, which: Indices | slice) -> Floats:
        """Return these rows as a dense float64 array."""

    def take_unscaled(self, which: Indices) -> Floats:
        """Return these rows exactly as the user gave them."""

    def subset(self, which: Indices | slice, weights: Floats | None) -> "Matrix":
        """Return these rows with new weights."""

    def weights_of(self, which: Indices | slice) -> Floats | None: ...

    def scaled(self, values: Numbers) -> Floats:
        """Convert points from the user's units."""

    def without_unit_length(self) -> "Matrix":
        """Return the same rows at the lengths that they had after scaling."""

    def pass_work(self, k: int) -> int:
        """Count the work of comparing every row with k centres. Unlike a time, it is the same on every machine."""
