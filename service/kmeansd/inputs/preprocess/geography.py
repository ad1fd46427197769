"""Decides what a table's latitudes and longitudes become: places on the globe, or features that are scaled together."""

from dataclasses import replace

import numpy as np

from kmeansd.inputs.preprocess.coordinates import pair_coordinates
from kmeansd.inputs.preprocess.places import Place, learn_place
from kmeansd.inputs.preprocess.preprocessor import Prepared
from kmeansd.schema.errors import BadInputError, counted, quoted
from kmeansd.schema.options import Options
from kmeansd_kernels.algorithms.haversine import are_degrees
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.config import Scaling

_SHOWN = 5
_MIN_COSINE = 0.01  # At a pole, a degree of longitude has no length.


def learn_places(prepared: Prepared, options: Options) -> None:
    """Record a table's places in its preprocessor, and whether they are clustered by haversine distance."""
    names = prepared.preprocessor.feature_names
    pairs = pair_coordinates(names)
    pairs = [pair for pair in pairs if not prepared.preprocessor.is_one_hot[list(pair)].any()]
    if options.metric == "haversine":
        _check_features(names, pairs)
        _put_on_globe(prepared, pairs == [(1, 0)])
    elif options.scale in ("auto", "robust") and options.metric != "cosine" and not options.init_range:
        places = tuple(place for pair in pairs if (place := _learn_or_warn(prepared, *pair)))
        if places and len(names) == 2 and _leaves_metric_open(options):
            _put_on_globe(prepared, pairs == [(1, 0)])
            latitude, longitude = map(quoted, prepared.preprocessor.feature_names)
            prepared.warnings.append(
                f"{latitude} and {longitude} were read as places on the globe, so metric is haversine, and distances "
                "are in km. Set 'metric' to choose for yourself."
            )
        elif places:
            prepared.preprocessor = replace(prepared.preprocessor, places=places)


def _leaves_metric_open(options: Options) -> bool:
    has_usual_start = isinstance(options.init, str) and options.init == "k-means++"
    return options.metric is None and options.scale == "auto" and has_usual_start and options.algorithm != "medians"


def _check_features(names: list[str], pairs: list[tuple[int, int]]) -> None:
    if len(names) != 2:
        which = " and ".join(quoted(names[index]) for index in pairs[0]) if pairs else "those two"
        raise BadInputError(
            f"metric=haversine takes two columns, latitude and longitude, but the table has "
            f"{counted(len(names), 'feature')}. Choose {which} in 'columns'."
        )


def _put_on_globe(prepared: Prepared, longitude_is_first: bool) -> None:
    preprocessor = prepared.preprocessor
    if longitude_is_first:
        preprocessor = replace(preprocessor, ingredients=preprocessor.column_specs[::-1])
        prepared.values = prepared.dense[:, ::-1].copy()
        prepared.blanks = None if prepared.blanks is None else prepared.blanks[:, ::-1].copy()
    place = _learn(prepared, 0, 1)  # Without one, the engine says which value is wrong.
    prepared.preprocessor = replace(preprocessor, places=(place,) if place else (), on_globe=True)


def _learn(prepared: Prepared, latitude: int, longitude: int) -> Place | None:
    latitudes, longitudes = prepared.dense[:, latitude], prepared.dense[:, longitude]
    if not are_degrees(latitudes, longitudes):
        return None
    known = longitudes if prepared.blanks is None else longitudes[~prepared.blanks[:, longitude]]
    return learn_place(latitude, longitude, known)


def _learn_or_warn(prepared: Prepared, latitude: int, longitude: int) -> Place | None:
    if not (place := _learn(prepared, latitude, longitude)):
        names, values = prepared.preprocessor.feature_names, prepared.dense
        is_swapped = are_degrees(values[:, longitude], values[:, latitude])
        fault = "their values seem to be swapped" if is_swapped else "some of their values are not valid degrees"
        prepared.warnings.append(
            f"{quoted(names[latitude])} and {quoted(names[longitude])} were clustered as plain numbers, and not as "
            f"places: {fault}."
        )
    return place


def ignore_half_known_places(prepared: Prepared) -> None:
    """One coordinate says too little of where a row is for it to move a centre."""
    if prepared.blanks is None or not len(rows := np.flatnonzero(prepared.blanks[:, 0] != prepared.blanks[:, 1])):
        return
    prepared.weights = np.ones(len(prepared.blanks)) if prepared.weights is None else prepared.weights.copy()
    prepared.weights[rows] = 0
    prepared.warnings.append(
        f"Found {counted(len(rows), 'row')} with only one coordinate, labelled by an estimate of the other and moving "
        f"no centre: row {', '.join(map(str, rows[:_SHOWN]))} (counted from 0)."
    )


def scale_together(scaling: Scaling, place: Place, ranges: Floats) -> None:
    """Make a km count the same in both directions, and the two variances sum to 2, as any two features' do."""
    features = [place.latitude, place.longitude]
    degree_lengths = np.array([1, max(np.cos(np.radians(scaling.offset[place.latitude])), _MIN_COSINE)])
    spreads = np.where(ranges[features] > 0, scaling.scale[features], 0) * degree_lengths
    if spreads.any():
        scaling.scale[features] = np.sqrt(np.mean(spreads**2)) / degree_lengths
