"""Decides what a table's latitudes and longitudes become: places on the globe, or features that are scaled together."""

from dataclasses import replace

import numpy as np

from kmeansd.inputs.preprocess.coordinates import pair_coordinates
from kmeansd.inputs.preprocess.places import Place, find_cut, is_zero_a_blank
from kmeansd.inputs.preprocess.preprocessor import Prepared
from kmeansd.inputs.preprocess.unknown_rows import list_rows, set_aside
from kmeansd.inputs.source import Table
from kmeansd.schema.errors import BadInputError, counted, quoted
from kmeansd.schema.options import Options
from kmeansd_kernels.algorithms.haversine import are_degrees, may_be_radians
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.config import Scaling

_MIN_COSINE = 0.01  # At a pole, a degree of longitude has no length.


def learn_places(prepared: Prepared, options: Options) -> None:
    """Record a table's places in its preprocessor, and whether they are clustered by haversine distance."""
    names = prepared.preprocessor.feature_names
    pairs = pair_coordinates(names)
    pairs = [pair for pair in pairs if not prepared.preprocessor.is_one_hot[list(pair)].any()]
    if options.metric == "haversine":
        _check_features(names, pairs)
        _put_on_globe(prepared, options, pairs == [(1, 0)])
    elif options.scale in ("auto", "robust") and options.metric != "cosine" and not options.init_range:
        places = tuple(place for pair in pairs if (place := _learn_or_warn(prepared, options, *pair)))
        if places and len(names) == 2 and _leaves_metric_open(options):
            _put_on_globe(prepared, options, pairs == [(1, 0)])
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


def _put_on_globe(prepared: Prepared, options: Options, longitude_is_first: bool) -> None:
    preprocessor = prepared.preprocessor
    if longitude_is_first:
        preprocessor = replace(preprocessor, ingredients=preprocessor.column_specs[::-1])
        prepared.values = prepared.dense[:, ::-1].copy()
        prepared.blanks = None if prepared.blanks is None else prepared.blanks[:, ::-1].copy()
    place = _learn(prepared, options, 0, 1)  # Without one, the engine says which value is wrong.
    prepared.preprocessor = replace(preprocessor, places=(place,) if place else (), on_globe=True)


def _learn(prepared: Prepared, options: Options, latitude: int, longitude: int) -> Place | None:
    latitudes, longitudes = prepared.dense[:, latitude], prepared.dense[:, longitude]
    if not are_degrees(latitudes, longitudes):
        return None
    is_known = np.ones(len(longitudes), bool) if prepared.blanks is None else ~prepared.blanks[:, longitude]
    zero_is_blank = options.missing == "auto" and is_zero_a_blank(latitudes[is_known], longitudes[is_known])
    if zero_is_blank:
        is_known &= (latitudes != 0) | (longitudes != 0)
    known = longitudes[is_known]
    return Place(latitude, longitude, find_cut(known), bool(known.max() > 180), zero_is_blank)


def _learn_or_warn(prepared: Prepared, options: Options, latitude: int, longitude: int) -> Place | None:
    latitudes, longitudes = prepared.dense[:, latitude], prepared.dense[:, longitude]
    if may_be_radians(latitudes, longitudes):
        fault = "their values are so near 0 that they seem to be radians, or already scaled"
    elif place := _learn(prepared, options, latitude, longitude):
        return place
    elif are_degrees(longitudes, latitudes):
        fault = "their values seem to be swapped"
    else:
        fault = "some of their values are not valid degrees"
    names = prepared.preprocessor.feature_names
    prepared.warnings.append(
        f"{quoted(names[latitude])} and {quoted(names[longitude])} were clustered as plain numbers, and not as "
        f"places: {fault}."
    )
    return None


def blank_zero_places(prepared: Prepared, options: Options) -> None:
    """Mark as blank each place at 0, 0, where the fit took that to be unknown. The imputer then fills them."""
    for place in prepared.preprocessor.places if isinstance(prepared.source, Table) else ():
        features, values = np.array([place.latitude, place.longitude]), prepared.dense
        rows = np.flatnonzero((values[:, place.latitude] == 0) & (values[:, place.longitude] == 0))
        if prepared.blanks is not None:
            rows = rows[~prepared.blanks[np.ix_(rows, features)].all(axis=1)]
        if not (place.zero_is_blank and len(rows)):
            continue
        if prepared.blanks is None:
            prepared.blanks = np.zeros(values.shape, bool)
        prepared.blanks[np.ix_(rows, features)] = True
        latitude, longitude = (quoted(prepared.preprocessor.feature_names[each]) for each in features)
        prepared.warnings.append(
            f"0, 0 in {latitude} and {longitude} was read as a blank in {counted(len(rows), 'row')}: "
            f"{list_rows(rows)}. If it is a real place, fit with 'missing' set to none."
        )
        if len(emptied := rows[prepared.blanks[rows].all(axis=1)]):
            set_aside(prepared, options, emptied, "with no known place, labelled by the mean place")
            prepared.blank_rows = np.flatnonzero(prepared.blanks.all(axis=1))


def set_aside_half_known_places(prepared: Prepared, options: Options) -> None:
    if prepared.blanks is not None and len(rows := np.flatnonzero(prepared.blanks[:, 0] != prepared.blanks[:, 1])):
        set_aside(prepared, options, rows, "with only one coordinate, labelled by an estimate of the other")


def scale_together(scaling: Scaling, place: Place, ranges: Floats) -> None:
    """Make a km count the same in both directions, and the two variances sum to 2, as any two features' do."""
    features = [place.latitude, place.longitude]
    degree_lengths = np.array([1, max(np.cos(np.radians(scaling.offset[place.latitude])), _MIN_COSINE)])
    spreads = np.where(ranges[features] > 0, scaling.scale[features], 0) * degree_lengths
    if spreads.any():
        scaling.scale[features] = np.sqrt(np.mean(spreads**2)) / degree_lengths
