"""Learns a model's baseline from a sample of its rows.

A fit only copies the sample. It is measured, and let go, when the model is first saved or used, as most never are.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from kmeansd.inputs.preprocess.places import unwrap_longitudes
from kmeansd.inputs.preprocess.preprocessor import Prepared
from kmeansd.inputs.preprocess.tails import expand
from kmeansd.inputs.source import Picture, Table
from kmeansd.model import Model, thresholds
from kmeansd.model.anomalies import learn_radius
from kmeansd.model.baseline import Baseline, FeatureStatistics
from kmeansd.schema.errors import kernel_errors_translated
from kmeansd.schema.result import Column
from kmeansd_kernels import sparse_engine
from kmeansd_kernels.arrays import Floats, Indices, Numbers
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.segmented import DenseValues
from kmeansd_kernels.data.sparse import SparseValues
from kmeansd_kernels.resources import Resources
from kmeansd_kernels.result import Fit

_TILE_VALUES = 2**17
_SCRATCH_BYTES, _BYTES_PER_FEATURE = 2**23, 200  # a few copies of a tile, and of the statistics


@dataclass(slots=True)
class Sample:
    values: Numbers | SparseValues
    rows: Indices | slice  # which of the fit's they are
    blanks: Numbers | None  # of all the fit's rows, as in `Prepared`
    blank_rows: Indices | None
    columns: list[Column] | None
    resources: Resources
    is_whole: bool = True
    extremes: Floats | None = None  # if it is not: each feature's lowest and highest value among all rows, if known
    earlier: Baseline | None = None  # of the rows that an `online` fit went on from
    earlier_share: float = 0.0

    def __call__(self, model: Model) -> Baseline:
        with kernel_errors_translated(), np.errstate(all="ignore"):
            radius = learn_radius(self.values, model, Control(resources=self.resources))
            # Most of a sparse matrix's columns are too rare to have a usual range.
            is_compared = model.preprocessor.kind != "image" and not isinstance(self.values, SparseValues)
            features = _measure_features(self, model, radius) if is_compared else None
        unused = [column["name"] for column in self.columns or () if not column["used"]]
        baseline = Baseline(len(self.values), radius, unused, features)
        return _merge(self.earlier, baseline, self.earlier_share) if self.earlier else baseline


def count_sampled_rows(n_rows: int, n_features: int, is_table: bool) -> int:
    size = min(max(thresholds.SAMPLED_VALUES // n_features, thresholds.MIN_SAMPLED_ROWS), thresholds.MAX_SAMPLED_ROWS)
    return min(n_rows, size * thresholds.TABLE_SAMPLE_FACTOR if is_table else size)


def bound_sample_bytes(n_rows: int, n_features: int, itemsize: int, is_table: bool) -> int:
    n_values = count_sampled_rows(n_rows, n_features, is_table) * n_features
    return n_values * (itemsize + is_table) + min(64 * n_values, _SCRATCH_BYTES) + _BYTES_PER_FEATURE * n_features


def bound_sparse_sample_bytes(values: SparseValues, k: int, resources: Resources) -> int:
    """Bound a copy of the sample, and the search for its radius. The sample may have nearly all the values."""
    n_center_values = min(values.nnz, k * values.n_used_columns)
    return 32 * values.nnz + 12 * n_center_values + sparse_engine.estimate_rows(values, k, resources)


def choose_rows(n_rows: int, size: int) -> Indices:
    """Draw a row from each of `size` equal runs, which is as even as fixed steps and cannot fall in with a period."""
    return (_draw_fractions(size) * n_rows).astype(np.intp) if size < n_rows else np.arange(n_rows)


@lru_cache(16)
def _draw_fractions(size: int) -> Floats:
    return (np.arange(size) + np.random.default_rng(0).random(size)) / size


def defer_baseline(model: Model, prepared: Prepared, fitted: Fit, learnt_from: Model | None, control: Control) -> None:
    """`learnt_from` is the model whose counts an `online` fit added to. Its rows stay part of the baseline."""
    sample = model.baseline_source = _draw_sample(prepared, fitted, model, control.resources)
    if learnt_from:
        sample.earlier = learnt_from.baseline
        sample.earlier_share = min(float(learnt_from.counts.sum() / model.counts.sum()), 1)


def _draw_sample(prepared: Prepared, fitted: Fit, model: Model, resources: Resources) -> Sample:
    """Rows of no weight moved no centre, and are left out."""
    source, values, weights = prepared.source, prepared.values, prepared.weights
    n_rows, n_features = values.shape
    n_row_values = values.nnz // n_rows + 1 if isinstance(values, SparseValues) else n_features
    size = count_sampled_rows(n_rows, n_row_values, isinstance(source, Table))
    rest = prepared.blanks, prepared.blank_rows, prepared.columns, resources
    if size == n_rows and weights is None and not isinstance(values, SparseValues):
        return Sample(np.array(values), slice(None), *rest)
    if isinstance(source, Picture):  # Its values are its distinct colours, and its rows the pixels.
        pixels = choose_rows(int(source.counts.sum()), thresholds.MAX_SAMPLED_ROWS)
        rows = np.searchsorted(np.cumsum(source.counts), pixels, "right")
    elif weights is None or weights.all():
        rows = choose_rows(n_rows, size)
    else:
        rows = (weighted := np.flatnonzero(weights))[choose_rows(len(weighted), size)]
    if isinstance(values, SparseValues):
        return Sample(values.select(rows), rows, *rest)
    sample = Sample(take_rows(values, rows), rows, *rest, is_whole=size == n_rows)
    sample.extremes = None if sample.is_whole else _find_extremes(prepared, fitted, model)
    return sample


def take_rows(values: DenseValues, rows: Indices) -> Numbers:
    """`take` is several times as quick as indexing on short rows, but would first copy an array in another order."""
    return values.take(rows, axis=0) if isinstance(values, np.ndarray) and values.flags.c_contiguous else values[rows]


def _find_extremes(prepared: Prepared, fitted: Fit, model: Model) -> Floats | None:
    """The engine has measured them, which saves a pass over all but the capped and wrapped features."""
    if fitted.extremes is None:
        return None
    extremes, scaling, tails = np.array(fitted.extremes), model.scaling, model.preprocessor.tails
    extremes = expand(extremes * scaling.scale + scaling.offset if scaling else extremes, tails)
    longitudes = [place.longitude for place in model.preprocessor.places]
    for feature in longitudes + [tail.feature for tail in tails if tail.is_capped]:
        column = prepared.dense[:, feature]
        extremes[:, feature] = column.min(), column.max()
    return extremes


def compares_directions(model: Model) -> bool:
    """Under cosine a vector's length means nothing, so its features are compared at unit length."""
    return model.metric == "cosine" and not model.scaling and model.preprocessor.kind == "matrix"


def to_compared(rows: Numbers, model: Model) -> Numbers:
    """Take away what the model cannot see: a vector's length, or whole turns of a longitude."""
    if compares_directions(model):
        return rows / _measure_lengths(rows)
    places = model.preprocessor.places
    return unwrap_longitudes(rows.astype(np.float64), places) if places else rows


def _measure_lengths(rows: Numbers) -> Floats:
    lengths: Floats = np.sqrt(np.einsum("rf,rf->r", rows, rows, dtype=np.float64))[:, None]
    return lengths


def find_unusual(values: Numbers, low: Floats, high: Floats, least: Floats) -> Numbers:
    """The test against `least` finds a unit that is too large in a column which reaches down to 0."""
    is_unusual: Numbers = (values < low) | (values > high) | ((values < least) & (values > -least) & (values != 0))
    return is_unusual


def tolerate_blanks(share: Floats) -> Floats:
    """Return the share of blanks from which a feature that had this share counts as changed."""
    return share + np.minimum(thresholds.MIN_ADDED_BLANK_SHARE, thresholds.MIN_LOST_VALUE_SHARE * (1 - share))


def _measure_features(sample: Sample, model: Model, radius: float) -> FeatureStatistics:
    assert isinstance(sample.values, np.ndarray)
    n_rows, n_features = sample.values.shape
    lengths = _measure_lengths(sample.values) if compares_directions(model) else 1.0
    values = to_compared(sample.values, model) if model.preprocessor.places else sample.values  # Lengths need no copy.
    measured, step = np.empty((7, n_features)), max(_TILE_VALUES // n_rows, 1)
    for start in range(0, n_features, step):
        span = slice(start, start + step)
        columns = np.divide(values[:, span], lengths, dtype=np.float64, order="F")
        if sample.blanks is not None:
            columns[sample.blanks[sample.rows, span]] = np.nan
        measured[:, span] = _measure_columns(columns)
    low, high, least, n_unusual, median = measured[:5]
    extremes = measured[5:] if sample.is_whole else sample.extremes
    if extremes is None or compares_directions(model):
        far_low, far_high = np.full(n_features, -np.inf), np.full(n_features, np.inf)
    else:
        far_low, far_high = _find_far_range(extremes, median, n_rows, model, radius)
        if not sample.is_whole:
            low, high = _stretch_range(low, high, extremes)
    for place in model.preprocessor.places:
        far_low[place.longitude], far_high[place.longitude] = -np.inf, np.inf
    has_no_range = model.preprocessor.is_one_hot | np.isnan(median)  # a category, or a column of blanks
    low, far_low = (np.where(has_no_range, -np.inf, each) for each in (low, np.minimum(far_low, low)))
    high, far_high = (np.where(has_no_range, np.inf, each) for each in (high, np.maximum(far_high, high)))
    blank_shares, excess = _measure_blanks(sample)
    return FeatureStatistics(low, high, least, n_unusual, far_low, far_high, blank_shares * n_rows, excess)


def _measure_columns(columns: Floats) -> list[Numbers]:
    """A blank is NaN, which sorts last."""
    features, last = np.arange(columns.shape[1]), np.maximum(len(columns) - np.isnan(columns).sum(axis=0) - 1, 0)
    n_trimmed = np.minimum(1 + last // thresholds.ROWS_PER_TRIMMED_VALUE, last // thresholds.FEW_ROWS)
    ordered = np.sort(columns, axis=0)
    low, high = ordered[n_trimmed, features], ordered[last - n_trimmed, features]
    low, high = _round_outward(low, high, thresholds.USUAL_MARGIN * (high - low))
    smallest = np.sort(np.where(columns == 0, np.nan, np.abs(columns)), axis=0)[n_trimmed, features]
    least = _round_down(np.nan_to_num(smallest) * (1 - thresholds.USUAL_MARGIN))
    n_unusual = find_unusual(columns, low, high, least).sum(axis=0)
    middle_and_ends = ordered[[last // 2, 0 * last, last], features]
    return [low, high, least, n_unusual, *middle_and_ends]


def _stretch_range(low: Floats, high: Floats, extremes: Floats) -> tuple[Floats, Floats]:
    """Take in the rows that the sample left out, or the top of the model's own file, once sorted, would be unusual."""
    stretch = thresholds.MAX_STRETCH * (high - low)
    reached = extremes.clip(low - stretch, high + stretch)
    lowest, highest = _round_outward(reached[0], reached[1], 0.0)
    return np.minimum(low, lowest), np.maximum(high, highest)


def _measure_blanks(sample: Sample) -> Floats:
    """Return each feature's share of blanks and its excess of them, over all rows that have any value.

    Blanks come in runs, as when a sensor is down. The worst run is a maximum subarray, found from running sums.
    """
    measured = np.zeros((2, sample.values.shape[1]))
    if sample.blanks is not None:
        for feature in np.flatnonzero(sample.blanks.any(axis=0)):
            is_blank = np.delete(sample.blanks[:, feature], [] if sample.blank_rows is None else sample.blank_rows)
            if is_blank.any():
                sums = np.cumsum(is_blank - tolerate_blanks(share := is_blank.mean()))
                measured[:, feature] = share, np.ceil((sums - np.minimum.accumulate(np.minimum(sums, 0))).max())
    return measured


def _find_far_range(
    extremes: Floats, median: Floats, n_rows: int, model: Model, radius: float
) -> tuple[Floats, Floats]:
    """A value that was capped as wild is within the range, but does not stretch it as the others do."""
    if n_rows < 3:
        return np.full_like(median, -np.inf), np.full_like(median, np.inf)
    tame, scale = extremes.copy(), model.scaling.scale if model.scaling else np.ones_like(median)
    for tail in model.preprocessor.tails:
        tame[:, tail.feature] = tail.cap(tame[:, tail.feature])
    reach = np.abs(tame - median).max(axis=0)
    # A quiet feature, such as a corner pixel, may stray by any amount that hardly changes a row's distance.
    harmless = scale * (radius if model.metric in ("euclidean", "manhattan") else np.nanmax(reach / scale))
    harmless[[tail.feature for tail in model.preprocessor.tails if tail.divisor]] = 0
    margin = np.maximum(thresholds.FAR_REACHES * (1 + thresholds.FEW_ROWS / n_rows) * reach, harmless)
    wild = extremes + (extremes - median) / 2
    return _round_outward(np.minimum(tame[0] - margin, wild[0]), np.maximum(tame[1] + margin, wild[1]), 0.0)


def _round_outward(low: Floats, high: Floats, margin: Floats | float) -> tuple[Floats, Floats]:
    """Widen a range to round numbers, which read well and give away no row's value. It keeps to its side of 0."""
    width = np.maximum(high - low, np.maximum(1e-6 * np.abs(high), 1e-100))  # Float32 rounds by less than this.
    step = 10 ** (np.floor(np.log10(width)) - 1)
    wider_low, wider_high = (np.ceil((low - margin) / step) - 1) * step, (np.floor((high + margin) / step) + 1) * step
    return np.where(low >= 0, wider_low.clip(0), wider_low), np.where(high <= 0, wider_high.clip(None, 0), wider_high)


def _round_down(magnitudes: Floats) -> Floats:
    """Round to 1 or 5 times a power of ten, or to 0."""
    power = 10 ** np.floor(np.log10(magnitudes))
    return np.where(magnitudes >= 5 * power, 5 * power, power)


def _merge(earlier: Baseline, later: Baseline, earlier_share: float) -> Baseline:
    """The usual range takes in the later rows once they are more than it would have trimmed. Counts stay as shares."""
    radius = earlier_share * earlier.radius + (1 - earlier_share) * later.radius
    if not (earlier.features and later.features) or (1 - earlier_share) * thresholds.ROWS_PER_TRIMMED_VALUE < 1:
        return replace(earlier, radius=radius)
    old, new, n_rows = earlier.features, later.features, max(earlier.n_rows, later.n_rows)
    old_weight, new_weight = earlier_share * n_rows / earlier.n_rows, (1 - earlier_share) * n_rows / later.n_rows
    low, high = np.minimum(old.low, new.low), np.maximum(old.high, new.high)
    has_far = later.n_rows >= 3
    features = FeatureStatistics(
        low,
        high,
        np.minimum(old.least, new.least),
        old_weight * old.n_unusual + new_weight * new.n_unusual,
        np.minimum(old.far_low, new.far_low if has_far else low),
        np.maximum(old.far_high, new.far_high if has_far else high),
        old_weight * old.n_blank + new_weight * new.n_blank,
        np.maximum(old.excess_blanks, new.excess_blanks),
    )
    return Baseline(n_rows, radius, earlier.unused_columns, features)
