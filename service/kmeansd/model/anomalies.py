"""Anomaly scores: a row's distance from the nearest centre, over that which 99% of the fitted rows stayed within."""

import numpy as np

from kmeansd.inputs.preprocess.preprocessor import Prepared
from kmeansd.model import Model
from kmeansd.model.baseline import Baseline
from kmeansd.schema.errors import BadOptionError
from kmeansd_kernels import engine
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.sparse import SparseValues, Values
from kmeansd_kernels.validate import SMALLEST_SPREAD

_SHARE_WITHIN = 0.99
_ROUNDING = 1e-9  # Back ends differ by far less, so a row at the radius never scores above 1.
_WILDEST = 1e90  # Only a cap lets a larger value past the engine's own limit.
_TILE_VALUES = 2**18


def require_baseline(model: Model) -> Baseline:
    if baseline := model.baseline:
        return baseline
    raise BadOptionError(
        "include=anomalies needs a record of the rows that the model was fitted on, which a model from kmeansd 0.1.0 "
        "lacks. Refit it on those rows with 'start_from', which keeps its cluster numbers."
    )


def learn_radius(rows: Values, model: Model, control: Control) -> float:
    """It is above 0 even if the rows lie on their centres, so that every score is finite."""
    radius = np.quantile(_measure_uncapped(rows, model, control), _SHARE_WITHIN, method="inverted_cdf")
    return max(float(radius) * (1 + _ROUNDING), _ROUNDING * max(float(np.ptp(model.centers)) or 1, SMALLEST_SPREAD))


def score_anomalies(prepared: Prepared, model: Model, distances: Floats, control: Control) -> Floats:
    """`distances` are the prediction's own, which serve for every row that no cap has moved."""
    scores, radius = distances.copy(), require_baseline(model).radius
    capped = [tail for tail in model.preprocessor.tails if tail.is_capped]
    step = max(_TILE_VALUES // model.preprocessor.width, 1)
    for start in range(0, len(scores), step) if capped else ():
        control.check()
        tile = prepared.dense[start : start + step]
        is_moved = np.any([model.preprocessor.find_capped(tile, tail) for tail in capped], axis=0)
        if is_moved.any():
            scores[start : start + step][is_moved] = _measure_uncapped(tile[is_moved], model, control)
    scores /= radius
    return scores


def _measure_uncapped(rows: Values, model: Model, control: Control) -> Floats:
    if model.preprocessor.compresses and not isinstance(rows, SparseValues):
        limit = _WILDEST * np.minimum(model.scaling.scale if model.scaling else 1, 1)
        rows = np.clip(model.preprocessor.compress(rows, with_caps=False), -limit, limit)
    return engine.predict(rows, model.centers, model.metric, model.scaling, "cpu", control)[1]
