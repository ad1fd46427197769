"""The steps that follow a matrix of features: learning its logs and caps, filling its blanks, and scaling it."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kmeansd.inputs.preprocess import thresholds
from kmeansd.inputs.preprocess.geography import (
    blank_zero_places,
    learn_places,
    scale_together,
    set_aside_half_known_places,
)
from kmeansd.inputs.preprocess.impute import choose_sample, count_tile_rows, find_rows_with_blanks, learn_imputer
from kmeansd.inputs.preprocess.preprocessor import Prepared, Preprocessor
from kmeansd.inputs.preprocess.tails import Tail, learn_caps, learn_tail
from kmeansd.schema.errors import counted, quoted
from kmeansd.schema.options import Options
from kmeansd_kernels.arrays import Floats, Numbers
from kmeansd_kernels.config import Scale, Scaling
from kmeansd_kernels.control import Control
from kmeansd_kernels.validate import validate_matrix

_TILE_VALUES = 2**16
_DIGITS = re.compile(r"\d+")
_SHOWN = 5
# A column within both of these has no long tail and no wild value, so it need not be sorted.
_PLAIN_SKEWNESS, _PLAIN_DEVIATIONS = 1.0, 5.0


class _Shapes(NamedTuple):
    """Each feature's statistics, with its blanks at the mean."""

    range: Floats
    variance: Floats
    skewness: Floats
    farthest: Floats  # in standard deviations from the mean


def learn_scaling(prepared: Prepared, options: Options, control: Control) -> None:
    """Do what the `scale` option asks, and record it in the preprocessor. Only `auto` and `robust` impute."""
    scale, is_table = options.scale, prepared.preprocessor.kind == "table"
    if not is_table and scale in ("auto", "none"):
        return
    if is_table:
        learn_places(prepared, options)
        blank_zero_places(prepared, options)
    on_globe = prepared.preprocessor.on_globe
    is_scaled = is_table and options.metric != "cosine" and not on_globe
    with np.errstate(all="ignore"):  # The engine refuses numbers that overflow, and says where they are.
        if scale == "robust" or (scale == "auto" and is_scaled):
            shapes = _measure_shapes(prepared, control)
            if options.init_range:  # It is one range for all columns, which logs would put in different units.
                scale = "standard"
            elif scale == "robust" or not _is_on_one_scale(prepared.preprocessor, shapes):
                scale, prepared.flags = "robust", _learn_tails(prepared, shapes, control)
        if is_table and (options.scale in ("auto", "robust") or on_globe) and prepared.preprocessor.width > 1:
            _learn_imputer(prepared, control)
    apply_preprocessor(prepared, options, control)
    if scale != "auto" and scale != "none":
        prepared.scale = "standard" if scale == "robust" else scale


def apply_preprocessor(prepared: Prepared, options: Options, control: Control) -> None:
    """Fill the blanks, and then apply the wraps, caps and logs."""
    values, blanks, preprocessor = prepared.dense, prepared.blanks, prepared.preprocessor
    with np.errstate(all="ignore"):
        if blanks is not None and preprocessor.imputer:
            assert isinstance(values, np.ndarray)  # Only a table has blanks.
            partial, step = find_rows_with_blanks(blanks), count_tile_rows(preprocessor.width)
            for start in range(0, len(partial), step):
                control.check()
                rows = partial[start : start + step]
                tile, is_blank = values.take(rows, axis=0), blanks.take(rows, axis=0)
                estimates = preprocessor.imputer.estimate(preprocessor.compress(tile), is_blank)
                values[rows] = np.where(is_blank, preprocessor.expand(estimates), tile)
        if preprocessor.on_globe:
            set_aside_half_known_places(prepared, options)
        elif preprocessor.compresses:
            prepared.compressed = preprocessor.compress(values)


def _measure_shapes(prepared: Prepared, control: Control) -> _Shapes:
    values = prepared.dense
    n_rows, n_features = values.shape
    origin, step = values[:1][0].astype(np.float64), max(_TILE_VALUES // n_features, 16)
    low, high, sums = np.zeros(n_features), np.zeros(n_features), np.zeros((3, n_features))
    for start in range(0, n_rows, step):
        control.check()
        # NumPy is quickest with the tile's longer side contiguous.
        tile = np.subtract(values[start : start + step].T, origin[:, None], order="C" if step > n_features else "F")
        squares = tile * tile
        low, high = np.minimum(low, tile.min(axis=1)), np.maximum(high, tile.max(axis=1))
        sums += tile.sum(axis=1), squares.sum(axis=1), np.einsum("fr,fr->f", squares, tile)
    mean, second, third = sums / n_rows
    variance = second - mean**2
    skewness = (third - 3 * mean * variance - mean**3) / variance**1.5
    return _Shapes(high - low, variance, skewness, np.maximum(high - mean, mean - low) / np.sqrt(variance))


def _is_on_one_scale(preprocessor: Preprocessor, shapes: _Shapes) -> bool:
    """Detect pixels and embeddings, whose quiet columns standardising would blow up. Yearly sales have long tails."""
    specs = preprocessor.column_specs
    if len(specs) < thresholds.MIN_COLUMNS_ON_ONE_SCALE or any(spec.categories for spec in specs):
        return False
    if len({_DIGITS.sub("0", spec.name) for spec in specs}) > 1:
        return False
    skewness = np.nansum(np.abs(shapes.skewness) * shapes.variance) / shapes.variance.sum()
    is_even = shapes.range.max() <= thresholds.ONE_SCALE_RATIO * np.quantile(shapes.range, 0.25)
    return bool(is_even and skewness <= thresholds.LONG_TAIL_SKEWNESS)


def _learn_tails(prepared: Prepared, shapes: _Shapes, control: Control) -> list[int]:
    """Record the logs and caps, and return the features that are flags: one value, with rare exceptions."""
    values, blanks, weights = np.asarray(prepared.dense), prepared.blanks, prepared.weights
    is_plain = (np.abs(shapes.skewness) <= _PLAIN_SKEWNESS) & (shapes.farthest <= _PLAIN_DEVIATIONS)
    is_plain[[place.longitude for place in prepared.preprocessor.places]] = False  # `shapes` saw them unwrapped.
    is_candidate = ~is_plain & (shapes.range > 0) & np.isfinite(shapes.range) & ~prepared.preprocessor.is_one_hot
    coordinates = [each for place in prepared.preprocessor.places for each in (place.latitude, place.longitude)]
    has_weight = None if weights is None else weights > 0
    tails, flags = [], []
    for feature in np.flatnonzero(is_candidate).tolist() if len(values) >= thresholds.MIN_ROWS_TO_JUDGE else ():
        control.check()
        is_known = has_weight
        if blanks is not None:
            is_known = ~blanks[:, feature] if has_weight is None else has_weight & ~blanks[:, feature]
        column = prepared.preprocessor.read_feature(values, feature)
        ordered = (column if is_known is None else column[is_known]).astype(np.float64)
        if len(ordered) < thresholds.MIN_ROWS_TO_JUDGE:
            continue
        ordered.sort()
        if _is_flag(ordered) and feature not in coordinates:
            flags.append(feature)
        elif tail := (learn_caps if feature in coordinates else learn_tail)(feature, ordered):
            tails.append(tail)
    prepared.preprocessor = replace(prepared.preprocessor, tails=tuple(tails))
    _warn_of_wild_values(prepared, values, [tail for tail in tails if tail.is_capped])
    return flags


def _is_flag(ordered: Floats) -> bool:
    has_two_values = np.searchsorted(ordered, ordered[0], "right") >= np.searchsorted(ordered, ordered[-1])
    return bool(has_two_values or ordered[thresholds.COMPANY - 1] == ordered[-thresholds.COMPANY])


def _warn_of_wild_values(prepared: Prepared, values: Numbers, capped: list[Tail]) -> None:
    names, found = prepared.preprocessor.feature_names, []
    for tail in capped[:_SHOWN]:
        column, is_wild = values[:, tail.feature], prepared.preprocessor.find_capped(values, tail)
        rows = np.flatnonzero(is_wild if prepared.blanks is None else is_wild & ~prepared.blanks[:, tail.feature])
        cells = ", ".join(f"{column[row]:.10g} in row {row}" for row in rows[:_SHOWN])
        more = f" and {len(rows) - _SHOWN:,} more" if len(rows) > _SHOWN else ""
        found.append(f"{quoted(names[tail.feature])} has {cells}{more}")
    if len(capped) > _SHOWN:
        found.append(f"and so on in {counted(len(capped) - _SHOWN, 'more column')}")
    if found:
        prepared.warnings.append(f"Values far from all others were capped: {'; '.join(found)} (counted from 0).")


def _learn_imputer(prepared: Prepared, control: Control) -> None:
    """A fit with no blanks learns one too, since new rows may have some."""
    rows = choose_sample(np.asarray(prepared.dense), prepared.blanks)
    if prepared.weights is not None and (has_weight := prepared.weights[rows] > 0).any():
        rows = rows[has_weight]
    sample = prepared.preprocessor.compress(prepared.dense[rows])
    imputer = learn_imputer(sample, None if prepared.blanks is None else prepared.blanks[rows], control)
    prepared.preprocessor = replace(prepared.preprocessor, imputer=imputer)


def choose_scaling(prepared: Prepared, control: Control) -> Scale | Scaling:
    """Leave plain numbers to the engine. Scaling each one-hot feature would weigh a text column once for each value."""
    scale, flags, places = prepared.scale, prepared.flags, prepared.preprocessor.places
    if scale == "none" or not ((is_one_hot := prepared.preprocessor.is_one_hot).any() or flags or places):
        return scale
    values = prepared.dense if prepared.compressed is None else prepared.compressed
    matrix, scaling = validate_matrix(values, prepared.weights, scale, False, control)
    assert scaling
    scaling.scale[flags] *= np.maximum((matrix.high - matrix.low)[flags] / thresholds.MAX_FLAG_STEP, 1)
    for place in places:
        scale_together(scaling, place, matrix.high - matrix.low)
    # Unscaled, a text column's variances sum to under 1. Under minmax, a numeric column has at most 1/4.
    scaling.scale[is_one_hot] = 1 if scale == "standard" else 2
    return scaling
