"""Whether a model that came from outside is one that a fit could have left. The kernels check no bounds."""

from functools import cache
from itertools import accumulate
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike
from pydantic import TypeAdapter

from kmeansd.inputs.preprocess.impute import Imputer
from kmeansd.inputs.preprocess.preprocessor import ColumnSpec, Preprocessor
from kmeansd.inputs.preprocess.tails import Tail
from kmeansd.model import Model
from kmeansd.model.baseline import Baseline
from kmeansd.runtime.archive import to_json
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.data.sphere import to_degrees, to_unit_vectors
from kmeansd_kernels.metric import MetricName
from kmeansd_kernels.validate import LARGEST_VALUE, SMALLEST_SPREAD

_LEAST_DIVISOR = 1e-200  # Any value or distance can be divided by it.
_MAX_PRICE = 1e250  # Any squared distance can be added to it.
_ROUNDING = 1e-4  # between a centre and its centroid; far more than float32 leaves
_TILE_VALUES = 2**16
_MAX_FACTORS = 64  # of an imputer; a row with blanks costs the cube of their number
_MAX_LOADING = 1e6  # A fit's are at most ten times the root of the number of features.


def is_consistent(model: Model) -> bool:
    """A field of the wrong type may raise `TypeError` or `ValueError` instead."""
    preprocessor = model.preprocessor
    _adapter().validate_json(to_json(preprocessor), strict=True)
    return (
        model.metric in get_args(MetricName)
        and preprocessor.first_index in (None, 0, 1)
        and _has_sound_arrays(model)
        and _has_sound_prices(model)
        and _is_one_per_cluster(model.names, str, model)
        and _is_one_per_cluster(model.sizes, int, model)
        and min(model.sizes or [0]) >= 0
        and _has_sound_columns(preprocessor)
        and all(_is_sound_tail(tail, preprocessor.width) for tail in preprocessor.tails)
        and _has_sound_places(preprocessor)
        and _has_matching_centroids(model)
        and (preprocessor.imputer is None or _is_sound_imputer(preprocessor.imputer, preprocessor.width))
        and (model.baseline is None or _is_sound_baseline(model.baseline, preprocessor.width))
    )


@cache
def _adapter() -> TypeAdapter[Preprocessor]:
    return TypeAdapter(Preprocessor)


def _holds(values: ArrayLike, shape: tuple[int, ...], low: float = -LARGEST_VALUE, high: float = LARGEST_VALUE) -> bool:
    array = np.asarray(values)
    return array.shape == shape and array.size > 0 and bool(low <= array.min() <= array.max() <= high)


def _has_sound_arrays(model: Model) -> bool:
    k, n_features, scaling = len(model.centers), model.preprocessor.width, model.scaling
    arrays = [model.centroids, model.centers, model.counts, *([scaling.offset, scaling.scale] if scaling else [])]
    if not all(isinstance(each, np.ndarray) and each.dtype == np.float64 for each in arrays):
        return False
    if scaling and not (
        _holds(scaling.offset, (n_features,))
        and _holds(scaling.scale, (n_features,), SMALLEST_SPREAD, 2 * LARGEST_VALUE)
    ):
        return False
    is_on_globe = model.metric == "haversine"
    if is_on_globe and (n_features != 2 or scaling):
        return False
    has_centers = _holds(model.centers, (k, 3 if is_on_globe else n_features))
    return has_centers and _holds(model.centroids, (k, n_features)) and _holds(model.counts, (k,), low=0)


def _has_sound_prices(model: Model) -> bool:
    if (prices := model.prices) is None:
        return True
    is_array = isinstance(prices, np.ndarray) and prices.dtype == np.float64 and model.metric != "manhattan"
    return is_array and _holds(prices, (len(model.centers),), -_MAX_PRICE, _MAX_PRICE)


def _has_matching_centroids(model: Model) -> bool:
    """Labels go by `centers`, while users see `centroids` and a refit starts from them."""
    step = max(_TILE_VALUES // model.preprocessor.width, 1)
    tiles = (slice(start, start + step) for start in range(0, len(model.centers), step))
    with np.errstate(all="ignore"):
        return all(_are_same_points(model.centroids[tile], model.centers[tile], model) for tile in tiles)


def _are_same_points(centroids: Floats, centers: Floats, model: Model) -> bool:
    """Both are capped, since a medoid is its row as it came."""
    if model.metric == "haversine":
        return np.allclose(to_unit_vectors(centroids), to_unit_vectors(to_degrees(centers)), atol=_ROUNDING)
    offset, scale = (model.scaling.offset, model.scaling.scale) if model.scaling else (0.0, 1.0)
    unscaled = model.preprocessor.expand(centers * scale + offset)
    shown, used = model.preprocessor.compress(centroids), model.preprocessor.compress(unscaled)
    return bool(np.all(np.abs(shown - used) <= _ROUNDING * (np.abs(used) + np.abs(offset) + scale)))


def _is_one_per_cluster(values: object, kind: type, model: Model) -> bool:
    if values is None:
        return True
    return isinstance(values, list) and len(values) == len(model.centers) and all(type(each) is kind for each in values)


def _has_sound_columns(preprocessor: Preprocessor) -> bool:
    specs = preprocessor.column_specs
    if preprocessor.kind != "table":
        return not specs and (preprocessor.kind == "matrix" or preprocessor.width == 3)
    has_distinct_names = len({spec.name for spec in specs}) == len(specs)
    has_its_width = sum(spec.n_features for spec in specs) == preprocessor.width
    offsets = accumulate((spec.n_features for spec in specs), initial=0)
    tails = {tail.feature: tail for tail in preprocessor.tails}
    are_sound = (_is_sound_column(spec, tails.get(offset)) for spec, offset in zip(specs, offsets, strict=False))
    return has_distinct_names and has_its_width and all(are_sound)


def _is_sound_column(spec: ColumnSpec, tail: Tail | None) -> bool:
    kinds = [spec.categories is not None, spec.scores is not None, spec.date_format is not None, spec.is_boolean]
    if sum(kinds) + bool(spec.missing) > 1 or spec.decimal not in (".", ",") or r"\E" in spec.unit:
        return False
    if spec.categories is not None:
        return _holds(spec.shares or [], (len(spec.categories),), 0, 1)
    fill = float(tail.cap(np.array(spec.fill))) if tail else spec.fill  # A mean may be as wild as any value.
    numbers = [fill, *(spec.scores or {}).values()]
    return spec.scores != {} and _holds(numbers, (len(numbers),))


def _has_sound_places(preprocessor: Preprocessor) -> bool:
    features = [index for place in preprocessor.places for index in (place.latitude, place.longitude)]
    are_features = len(set(features)) == len(features) and all(each in range(preprocessor.width) for each in features)
    has_width = preprocessor.width == 2 or not preprocessor.on_globe
    return are_features and has_width and all(abs(place.west) <= 720 for place in preprocessor.places)


def _is_sound_tail(tail: Tail, n_features: int) -> bool:
    low, high = -LARGEST_VALUE if tail.low is None else tail.low, LARGEST_VALUE if tail.high is None else tail.high
    has_sound_log = tail.divisor is None or tail.divisor >= _LEAST_DIVISOR
    return tail.feature in range(n_features) and -LARGEST_VALUE <= low <= high <= LARGEST_VALUE and has_sound_log


def _is_sound_imputer(imputer: Imputer, n_features: int) -> bool:
    n_factors = min(np.shape(imputer.loadings)[-1], _MAX_FACTORS)
    return (
        all(_holds(each, (n_features,)) for each in (imputer.mean, imputer.spread, imputer.low, imputer.high))
        and min(imputer.spread) >= _LEAST_DIVISOR
        and _holds(imputer.loadings, (n_features, n_factors), -_MAX_LOADING, _MAX_LOADING)
    )


def _is_sound_baseline(baseline: Baseline, n_features: int) -> bool:
    n_rows, names, usual = baseline.n_rows, baseline.unused_columns, baseline.features
    if not (isinstance(n_rows, int) and 0 < n_rows < 2**31 and baseline.radius >= _LEAST_DIVISOR):
        return False
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        return False
    return usual is None or (
        all(_holds(each, (n_features,), -np.inf, np.inf) and each.dtype == np.float64 for each in usual)
        and all(_holds(each, (n_features,), 0, n_rows + 1) for each in (usual.n_unusual, usual.n_blank))
        and bool(np.all((usual.far_low <= usual.low) & (usual.low <= usual.high) & (usual.high <= usual.far_high)))
    )
