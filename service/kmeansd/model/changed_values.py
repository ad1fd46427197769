"""Finds the features in which new rows leave a baseline's ranges.

Labelling a value takes about as long as one NumPy comparison, so only a few rows are looked at unless they show cause.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kmeansd.inputs.preprocess.preprocessor import Prepared
from kmeansd.model import Model, thresholds
from kmeansd.model.baseline import Baseline, FeatureStatistics
from kmeansd.model.sampling import choose_rows, find_unusual, take_rows, to_compared
from kmeansd_kernels import device_engine
from kmeansd_kernels.arrays import Floats, Indices, Numbers
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.device import DeviceValues
from kmeansd_kernels.data.segmented import DenseValues
from kmeansd_kernels.native.ranges import count_outside

_COUNTED_VALUES = 2**14  # Counting these is quicker than choosing among them.
_TILE_VALUES = 2**18


class Change(NamedTuple):
    share: float  # of the rows
    row: int  # one that shows it
    value: float


class _FarValues(NamedTuple):
    counts: Indices  # for each feature
    has_lone: Numbers
    examples: dict[int, tuple[int, float]]  # a row and its value, for each feature that has any


def is_significant(
    count: Numbers, total: Numbers | int, count_before: Numbers, total_before: Numbers | int, n_tests: int
) -> Numbers:
    """Run a G-test, for each feature, of whether a share has risen. Each end of the fit is given one more row."""
    cells = np.array([[count, total - count], [count_before + 2, np.maximum(total_before - count_before, 0)]], float)
    with np.errstate(all="ignore"):
        expected = cells.sum(axis=1, keepdims=True) * cells.sum(axis=0) / cells.sum(axis=(0, 1))
        half_g = np.nansum(cells * np.log(cells / expected), axis=(0, 1))
    has_risen: Numbers = (cells[0, 0] > expected[0, 0]) & (half_g > math.log(n_tests / thresholds.CHANCE))
    return has_risen


def find_far(values: Numbers, usual: FeatureStatistics) -> Numbers:
    is_far: Numbers = (values < usual.far_low) | (values > usual.far_high)
    return is_far


def find_changes(
    prepared: Prepared, model: Model, baseline: Baseline, distances: Floats, control: Control
) -> dict[int, Change]:
    """Return the change in each feature that has one. A far value shows it best."""
    assert baseline.features
    if _is_plainly_unchanged(prepared, model, baseline.features):
        return {}
    changes = dict(_find_shifts(prepared, model, baseline, baseline.features))
    values, usual = prepared.dense, baseline.features
    if isinstance(values, DeviceValues):
        tally = _tally_on_device(values, usual, control)
    else:
        tally = _tally_tiles(_iter_suspects(values, model, usual, distances > baseline.radius, control), usual)
    for feature, far in _judge_far_values(tally, len(distances), baseline, usual) if tally else ():
        changes[feature] = far._replace(share=max(far.share, changes.get(feature, far).share))
    return changes


def _is_plainly_unchanged(prepared: Prepared, model: Model, usual: FeatureStatistics) -> bool:
    """This settles nearly every small prediction, at a fifth of the cost."""
    if (values := prepared.dense).size > _COUNTED_VALUES:
        return False
    ranges = usual.low, usual.high, usual.least, usual.far_low, usual.far_high
    n_unusual, n_far = count_outside(to_compared(values[:], model), *ranges)
    enough = thresholds.MIN_UNUSUAL_SHARE * len(values) if prepared.blanks is None else 0
    return not n_far and n_unusual < max(enough, thresholds.MIN_UNUSUAL_SCREENED)


def _find_shifts(
    prepared: Prepared, model: Model, baseline: Baseline, usual: FeatureStatistics
) -> Iterator[tuple[int, Change]]:
    """Yield the features in which many values are unusual."""
    n_rows, n_features = prepared.dense.shape
    if n_rows < thresholds.MIN_UNUSUAL_SCREENED:
        return
    screened = to_compared(take_rows(prepared.dense, choose_rows(n_rows, thresholds.SCREENED_ROWS)), model)
    cells = np.flatnonzero(find_unusual(screened, usual.low, usual.high, usual.least))
    if len(cells) < thresholds.MIN_UNUSUAL_SCREENED:
        return
    if not len(features := np.flatnonzero(np.bincount(cells % n_features) >= thresholds.MIN_UNUSUAL_SCREENED)):
        return
    rows, usual = choose_rows(n_rows, thresholds.CHECKED_ROWS), FeatureStatistics(*(each[features] for each in usual))
    values = to_compared(take_rows(prepared.dense, rows), model)[:, features]
    if prepared.blanks is not None:
        values = np.where(prepared.blanks[np.ix_(rows, features)], np.nan, values)
    is_unusual = find_unusual(values, usual.low, usual.high, usual.least)
    n_unusual, n_known = is_unusual.sum(axis=0), len(rows) - np.isnan(values).sum(axis=0)
    if (is_changed := (n_unusual > usual.n_unusual) & (n_unusual >= thresholds.MIN_UNUSUAL_SHARE * n_known)).any():
        is_changed &= is_significant(n_unusual, n_known, usual.n_unusual, baseline.n_rows - usual.n_blank, n_features)
    for index in np.flatnonzero(is_changed):
        at = is_unusual[:, index].argmax()
        yield features[index], Change(n_unusual[index] / len(rows), rows[at], values[at, index])


def _iter_suspects(
    values: DenseValues, model: Model, usual: FeatureStatistics, is_suspect: Numbers, control: Control
) -> Iterator[tuple[Indices, Numbers]]:
    """Yield tiles of the rows that may have a far value. Only a log or a cap keeps such a row within the radius."""
    if values.size <= _COUNTED_VALUES:
        yield np.arange(len(values)), values[:]
        return
    for feature in (tail.feature for tail in model.preprocessor.tails):
        column = values[:, feature]
        is_suspect |= (column < usual.far_low[feature]) | (column > usual.far_high[feature])
    suspects, step = is_suspect.nonzero()[0], max(_TILE_VALUES // values.shape[1], 1)
    for start in range(0, len(suspects), step):
        control.check()
        rows = suspects[start : start + step]
        yield rows, take_rows(values, rows)


def _tally_tiles(tiles: Iterator[tuple[Indices, Numbers]], usual: FeatureStatistics) -> _FarValues | None:
    examples: dict[int, tuple[int, float]] = {}
    counts, lone = [], []
    for rows, tile in tiles:
        if np.count_nonzero(is_far := find_far(tile, usual)):
            low, high = _find_lone_range(usual)
            lone.append(((tile < low) | (tile > high)).any(axis=0))
            counts.append(is_far.sum(axis=0))
            for feature in set(np.flatnonzero(counts[-1]).tolist()) - examples.keys():
                examples[feature] = rows[at := is_far[:, feature].argmax()], tile[at, feature]
    return _FarValues(np.sum(counts, axis=0), np.any(lone, axis=0), examples) if examples else None


def _tally_on_device(values: DeviceValues, usual: FeatureStatistics, control: Control) -> _FarValues | None:
    """The rows are counted where they lie, since all of them may be suspects."""
    counts, firsts = device_engine.count_outside(values, usual.far_low, usual.far_high, control)
    if not counts.any():
        return None
    n_lone = device_engine.count_outside(values, *_find_lone_range(usual), control)[0]
    examples = {each: (firsts[each], float(values[firsts[each], each])) for each in np.flatnonzero(counts).tolist()}
    return _FarValues(counts, n_lone > 0, examples)


def _find_lone_range(usual: FeatureStatistics) -> tuple[Floats, Floats]:
    margin = thresholds.LONE_WIDTHS * (usual.far_high - usual.far_low)
    return usual.far_low - margin, usual.far_high + margin


def _judge_far_values(
    far: _FarValues, n_rows: int, baseline: Baseline, usual: FeatureStatistics
) -> Iterator[tuple[int, Change]]:
    """Yield the features whose far values are many, or of which one is so far that it is news among any number."""
    n_far = far.counts
    is_changed = far.has_lone | (n_far >= thresholds.MIN_UNUSUAL_SHARE * n_rows)
    is_changed |= is_significant(n_far, n_rows, 0 * n_far, baseline.n_rows - usual.n_blank, len(n_far))
    for feature in np.flatnonzero(is_changed).tolist():
        yield feature, Change(n_far[feature] / n_rows, *far.examples[feature])
