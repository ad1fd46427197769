"""The two low-precision filters. Each proves most labels, and passes on the rows that it cannot.

docs/gpu.md derives their error bounds.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.backends.gpu import tiles
from kmeansd_kernels.backends.gpu.device import GpuDevice, Launch
from kmeansd_kernels.backends.gpu.kernels.access import SHORTLIST_SIZE, DeviceMatrix, Labelling, RowList, Shortlists
from kmeansd_kernels.backends.gpu.kernels.exact import recheck_shortlists
from kmeansd_kernels.backends.gpu.kernels.float16_filter import (
    SCORE_BITS,
    TopTwo,
    build_shortlists,
    find_top_two,
    prove_top_two,
)
from kmeansd_kernels.backends.gpu.kernels.float32_filter import label_by_differences
from kmeansd_kernels.backends.gpu.kernels.low_precision import LowPrecisionCopy, Precision, write_copy
from kmeansd_kernels.backends.reference import DeviceArray
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.native.reader import round_up
from kmeansd_kernels.tuning import gpu as tuning

MAX_SCALE_EXPONENT = 400  # Beyond it, a filter would tell apart what float64 squares to 0.


class FilterTransform(NamedTuple):
    """A filter works on (point - origin) * scale. The choice affects speed, and never a label."""

    origin: DeviceArray
    scale: float


def choose_transform(device: GpuDevice, points: DenseMatrix) -> FilterTransform:
    """Bring a typical row's largest value near 32, amid the range of float16."""
    n_sampled = min(points.n_rows, tuning.TRANSFORM_SAMPLE_ROWS)
    sample = points.take(np.linspace(0, points.n_rows - 1, n_sampled, dtype=np.int64))
    sizes = np.abs(sample - points.origin).max(axis=1)
    typical = np.median(sizes[sizes > 0]) if sizes.any() else (points.high - points.low).max()
    return FilterTransform(device.xp.asarray(points.origin), 2.0 ** min(5 - math.frexp(typical)[1], MAX_SCALE_EXPONENT))


class Workspace(NamedTuple):
    """The arrays that one assignment reads and writes. Each list is empty when it starts."""

    labelling: Labelling
    stale: RowList  # rows whose slack has run out
    ambiguous: RowList  # rows whose labels the filter could not prove
    multiway: RowList  # the ambiguous rows that may have more than two centres to choose from
    to_scan: RowList  # rows that must be compared with every centre in float64
    center_maxima: DeviceArray


class Filter(ABC):
    def __init__(
        self, device: GpuDevice, points: DeviceMatrix, transform: FilterTransform, dtype: type, precision: Precision
    ) -> None:
        self._device, self._points, self._transform = device, points, transform
        self._dtype, self._precision = dtype, precision
        self._tile = tiles.choose_for_filter(device.capability, points.n_features)
        self._stride = round_up(points.n_features, max(self._tile.columns, tiles.FEW_FEATURES.columns))
        self._rows, write = self._bind_copy(points, points.n_rows, device.xp.zeros(2, np.float32))
        write()

    def bind(self, centers: DeviceMatrix, work: Workspace) -> list[Launch]:
        """Return launches that give each stale row its label and slack, or else list it for the float64 scan."""
        copy, write = self._bind_copy(centers, round_up(centers.n_rows, self._tile.centers), work.center_maxima)
        return [write, *self._bind_search(centers, copy, work)]

    @abstractmethod
    def _bind_search(self, centers: DeviceMatrix, copy: LowPrecisionCopy, work: Workspace) -> list[Launch]: ...

    def _bind_copy(self, points: DeviceMatrix, n_rows: int, maxima: DeviceArray) -> tuple[LowPrecisionCopy, Launch]:
        xp, tile = self._device.xp, tiles.choose_for_matrix(points.n_features)
        values = xp.empty((n_rows, self._stride), self._dtype)
        sq_norms, errors = xp.empty(n_rows, np.float32), xp.empty(n_rows, np.float32)
        copy = LowPrecisionCopy(values, sq_norms, errors, maxima, n_rows)
        n_steps = self._stride // tile.columns
        arguments = points, *self._transform, self._precision, n_steps, copy
        return copy, self._device.bind(write_copy, tile, n_rows, *arguments)


class Float32Filter(Filter):
    """Compares by float32 differences. Few rows are left ambiguous, so those go straight to the float64 scan."""

    def __init__(self, device: GpuDevice, points: DeviceMatrix, transform: FilterTransform) -> None:
        precision = _make_precision(
            ceiling=2**50, smallest=2**-60, rounding=1.01 * 2**-24, floor=2**-55, product=0, summing=0, relative=2**-18
        )
        super().__init__(device, points, transform, np.float32, precision)

    def _bind_search(self, centers: DeviceMatrix, copy: LowPrecisionCopy, work: Workspace) -> list[Launch]:
        search = work.stale, self._rows, copy, centers.n_rows, self._precision, work.labelling, work.to_scan
        return [self._device.bind(label_by_differences, self._tile, self._points.n_rows, *search, STRIDE=self._stride)]


class Float16Filter(Filter):
    """Compares by float16 products on tensor cores. An ambiguous row gets a shortlist, to be rechecked in float64."""

    def __init__(self, device: GpuDevice, points: DeviceMatrix, transform: FilterTransform) -> None:
        precision = _make_precision(
            ceiling=65504,
            smallest=2**-14,
            rounding=1.01 * 2**-11,
            floor=2**-14 * math.sqrt(points.n_features),
            # Tensor cores truncate as they add: allow two units in the last place for each column, twice over
            # because the score doubles the product.
            product=2**-21 * (points.n_features + 16),
            summing=2**-21,
            relative=2**-15,  # Half of this covers the bits that a key takes from its score.
        )
        super().__init__(device, points, transform, np.float16, precision)
        xp, n_rows = device.xp, points.n_rows
        self._top_two = TopTwo(*(xp.empty(n_rows, dtype) for dtype in 2 * [np.int32] + 3 * [np.float32]))
        self._shortlists = Shortlists(xp.empty((n_rows, SHORTLIST_SIZE.value), np.int32), xp.empty(n_rows, np.int32))
        self._cutoffs = xp.empty(n_rows, np.float32)

    def _bind_search(self, centers: DeviceMatrix, copy: LowPrecisionCopy, work: Workspace) -> list[Launch]:
        bind, n_rows, k = self._device.bind, self._points.n_rows, centers.n_rows
        n_steps = self._stride // self._tile.columns
        search = work.stale, self._rows, copy, k, n_steps, SCORE_BITS.value, self._top_two
        scores = work.stale, self._top_two, self._rows, copy, self._precision, work.labelling
        ambiguities = work.ambiguous, self._shortlists, work.multiway, self._cutoffs
        tile = tiles.choose_for_shortlists(self._tile)
        second_search = work.multiway, self._rows, copy, k, self._stride // tile.columns, self._cutoffs
        recheck = self._points, work.ambiguous, self._shortlists, centers.data, work.labelling, work.to_scan
        return [
            bind(find_top_two, self._tile, n_rows, *search, ONE_STEP=n_steps == 1),
            bind(prove_top_two, tiles.PROOF, n_rows, *scores, *ambiguities),
            bind(build_shortlists, tile, n_rows * -(-k // tile.centers), *second_search, self._shortlists),
            bind(recheck_shortlists, tiles.MANY_FEATURES, n_rows, *recheck),
        ]


def make_filter(device: GpuDevice, points: DeviceMatrix, transform: FilterTransform) -> Filter:
    filter_type = Float32Filter if points.n_features <= tiles.MAX_FLOAT32_FEATURES else Float16Filter
    return filter_type(device, points, transform)


def _make_precision(**limits: float) -> Precision:
    return Precision(**{name: np.float32(limit) for name, limit in limits.items()})
