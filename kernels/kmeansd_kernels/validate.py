"""Checking an array and its weights, and working out how it is to be scaled."""

from dataclasses import replace

import numpy as np

from kmeansd_kernels.arrays import Floats, Numbers, plain
from kmeansd_kernels.config import Scale, Scaling
from kmeansd_kernels.control import Control
from kmeansd_kernels.data import device_passes
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.data.device import DeviceValues
from kmeansd_kernels.data.segmented import DenseValues, SegmentedArray
from kmeansd_kernels.errors import BadDataError
from kmeansd_kernels.native.columns import column_moments, column_ranges, row_lengths
from kmeansd_kernels.native.extent import find_ranges, measure_extent, plain_floats
from kmeansd_kernels.native.reader import DTYPES

# Within these, squared distances times weights neither overflow nor vanish in float64.
LARGEST_VALUE = 1e100
SMALLEST_SPREAD = 1e-100
LARGEST_WEIGHT = 1e50
_ORIGIN_SAMPLE = 127
_FEW_VALUES = 16_384
_CHUNK_VALUES = 1 << 22


def validate_matrix(
    values: DenseValues, weights: Numbers | None, scale: Scale | Scaling, unit_length: bool, control: Control
) -> tuple[DenseMatrix, Scaling | None]:
    values = _convert_to_readable(values)
    zeros = np.zeros(values.shape[1])
    matrix = DenseMatrix(values, check_weights(weights, len(values)), zeros, zeros + 1.0, None, zeros, zeros, zeros)
    matrix = _measure_ranges(matrix, control)
    _check_magnitudes(matrix, control)
    scaling = scale if isinstance(scale, Scaling) else None if scale == "none" else _fit_scaling(matrix, scale, control)
    if scaling:
        matrix = replace(matrix, offset=scaling.offset, gain=1 / scaling.scale)
        low, high, origin = matrix.scaled(np.stack([matrix.low, matrix.high, matrix.origin]))
        matrix = replace(matrix, low=low, high=high, origin=origin)
        if not max(high.max(), -low.min()) <= LARGEST_VALUE:
            raise BadDataError(f"After scaling, column {np.maximum(high, -low).argmax()} passes {LARGEST_VALUE:g}.")
    return _normalize_rows(matrix, control) if unit_length else matrix, scaling


def _convert_to_readable(values: DenseValues) -> DenseValues:
    if values.ndim != 2 or values.dtype.kind not in "fiub":
        raise BadDataError("The data must be a matrix of real numbers.")
    if not values.size:
        raise BadDataError(f"The data has no {'columns' if len(values) else 'rows'}.")
    if isinstance(values, DeviceValues):
        return values
    if isinstance(values, SegmentedArray):
        return values if values.dtype in DTYPES else SegmentedArray([each.astype(float) for each in values.segments])
    native = values.dtype.newbyteorder("=")
    return np.ascontiguousarray(values, native if native in DTYPES else np.uint8 if native.kind == "b" else np.float64)


def check_weights(weights: Numbers | None, n_rows: int) -> Floats | None:
    if weights is None:
        return None
    checked = plain(weights)
    if checked.shape != (n_rows,):
        raise BadDataError(f"weights must hold one number for each of the {n_rows:,} rows, not {checked.size:,}.")
    if not 0 <= checked.min() <= checked.max() <= LARGEST_WEIGHT:
        row = np.argmin((checked >= 0) & (checked <= LARGEST_WEIGHT))
        raise BadDataError(f"The weight of row {row} is {checked[row]:g}; weights run from 0 to {LARGEST_WEIGHT:g}.")
    if checked.max() < 1 / LARGEST_WEIGHT:
        raise BadDataError(f"The weights are all 0, or below {1 / LARGEST_WEIGHT:g}: at least one row must count.")
    return checked


def _measure_ranges(matrix: DenseMatrix, control: Control) -> DenseMatrix:
    if matrix.values.size <= _FEW_VALUES and not matrix.is_on_device:  # The threaded pass takes longer to set up.
        ranges = find_ranges(values := plain_floats(matrix.values))
        low, high, origin = ranges[0], ranges[1], values[0].astype(np.float64)
    else:
        (low, high), origin = column_ranges(matrix, control), _find_origin(matrix)
    return DenseMatrix(matrix.values, matrix.weights, matrix.offset, matrix.gain, matrix.row_gain, low, high, origin)


def _find_origin(matrix: DenseMatrix) -> Floats:
    with np.errstate(invalid="ignore"):
        sample = matrix.take(slice(0, None, max(-(-matrix.n_rows // _ORIGIN_SAMPLE), min(matrix.n_rows // 15, 256), 1)))
    sample.sort(axis=0)
    median: Floats = sample[len(sample) // 2].copy()
    return median


def _check_magnitudes(matrix: DenseMatrix, control: Control) -> None:
    largest, spread = measure_extent(matrix.low, matrix.high)
    if largest > LARGEST_VALUE:
        row, column = _find_unusable(matrix, control)
        raise BadDataError(describe_unusable(row, column, float(matrix.values[row, column])))
    if 0 < spread < SMALLEST_SPREAD:
        raise BadDataError(
            f"The values differ by at most {spread:g}, too little to square. Rescale them to above {SMALLEST_SPREAD:g}."
        )


def describe_unusable(row: int, column: int, value: float) -> str:
    cause = "NaN" if np.isnan(value) else "infinite" if np.isinf(value) else f"{value:g}"
    advice = f"Rescale it to within ±{LARGEST_VALUE:g}." if np.isfinite(value) else "Every value must be finite."
    return f"The value at row {row}, column {column} (counting from 0) is {cause}. {advice}"


def _find_unusable(matrix: DenseMatrix, control: Control) -> tuple[int, int]:
    if isinstance(matrix.values, DeviceValues):
        limit = np.full(matrix.n_features, LARGEST_VALUE)
        firsts = device_passes.count_outside(matrix.values, -limit, limit, control)[1]
        return int(firsts.min()), int(firsts.argmin())
    step = max(1, _CHUNK_VALUES // matrix.n_features)
    for start in range(0, matrix.n_rows, step):
        usable = np.abs(matrix.values[start : start + step], dtype=np.float64) <= LARGEST_VALUE
        if not usable.all():
            row, column = divmod(int(usable.argmin()), matrix.n_features)
            return start + row, column
    raise BadDataError("The data changed while it was being read.")


def _fit_scaling(matrix: DenseMatrix, scale: Scale, control: Control) -> Scaling:
    low, high, mean, variance = column_moments(matrix, control)
    offset, spread = (mean, np.sqrt(variance)) if scale == "standard" else (low, high - low)
    # Differences in the last bits are rounding, which scaling would blow up into a feature.
    constant = (high - low <= 4 * np.spacing(np.abs(high))) | (spread < SMALLEST_SPREAD)
    return Scaling(np.where(constant, low, offset), np.where(constant, 1.0, spread))


def _normalize_rows(matrix: DenseMatrix, control: Control) -> DenseMatrix:
    lengths = row_lengths(matrix, control)
    if lengths.min() < SMALLEST_SPREAD:
        row = np.argmax(lengths < SMALLEST_SPREAD)
        raise BadDataError(f"Row {row} (counting from 0) has zero length, so it has no direction for metric=cosine.")
    matrix = replace(matrix, row_gain=np.reciprocal(lengths, out=lengths))
    bound = np.full(matrix.n_features, 1 + 1e-9)
    return replace(matrix, low=-bound, high=bound, origin=_find_origin(matrix))
