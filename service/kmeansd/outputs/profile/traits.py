"""Finds each cluster's means, and the numeric features on which it stands out."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from kmeansd.inputs.preprocess.places import unwrap_longitudes
from kmeansd.inputs.preprocess.preprocessor import Prepared
from kmeansd.outputs.outcome import AnyOutcome
from kmeansd.outputs.profile.phrases import NOTABLE, describe_level
from kmeansd.outputs.wording import list_feature_names
from kmeansd.runtime.cancellation import cancellable
from kmeansd.schema.result import Trait
from kmeansd_kernels.arrays import Floats, Indices, Numbers
from kmeansd_kernels.data.segmented import DenseValues
from kmeansd_kernels.data.sparse import SparseValues

_MAX_TRAITS = 5
_MIN_ALIKE_FEATURES, _NEARLY_ALL = 6, 0.9
_CHUNK_VALUES = 2**16
_CLUSTERS_AT_ONCE = 1024
_WEIGHT_OF_A_BLANK = 1e-30  # Its estimate counts only where a cluster has no other value.


class Moments(NamedTuple):
    means: Floats  # (k, features)
    overall: Floats  # (features,)
    deviations: Floats  # (k, features), in overall standard deviations
    names: list[str] | None = None  # of the features, if they are not all the model's


def has_plain_means(prepared: Prepared) -> bool:
    """Only a table's profile lists every mean. For wide vectors they would double the reply."""
    return prepared.preprocessor.kind == "table"


def count_blank_rows(outcome: AnyOutcome) -> Indices:
    """Count each cluster's rows with nothing but blanks."""
    rows = outcome.prepared.blank_rows
    return np.bincount(outcome.labels[slice(0) if rows is None else rows], minlength=outcome.result.k)


def compute_moments(outcome: AnyOutcome) -> Moments:
    """Means are plain, but deviations follow the logs and caps: beside a long tail, no plain mean would seem low."""
    prepared = outcome.prepared
    if isinstance(prepared.values, SparseValues):
        return _measure_sparse(prepared.values, outcome)
    plain = _measure(prepared.values, outcome)
    if prepared.compressed is None:
        return plain
    compressed, places = _measure(prepared.compressed, outcome), prepared.preprocessor.places
    longitudes = [place.longitude for place in places]  # Their plain means would break at the date line.
    plain.means[:, longitudes] = unwrap_longitudes(compressed.means, places)[:, longitudes]
    plain.overall[longitudes] = unwrap_longitudes(compressed.overall[None], places)[0, longitudes]
    return plain._replace(deviations=compressed.deviations)


def list_directions(prepared: Prepared) -> dict[str, tuple[str, str]]:
    """Return the words for low and high in each coordinate."""
    directions, places = {}, prepared.preprocessor.places
    names = list_feature_names(prepared) if places else []
    for place in places:
        directions[names[place.latitude]] = "southerly", "northerly"
        directions[names[place.longitude]] = "westerly", "easterly"
    return directions


def _measure(values: DenseValues, outcome: AnyOutcome) -> Moments:
    weights, blanks, k = outcome.prepared.weights, outcome.prepared.blanks, outcome.result.k
    n_features = values.shape[1]
    origin = values[0 if weights is None else weights.argmax()].astype(np.float64)
    sums, squares, step = np.zeros((k, n_features)), np.zeros(n_features), max(_CHUNK_VALUES // n_features, 1)
    totals = np.bincount(outcome.labels, weights, k)[:, None] if blanks is None else np.zeros((k, n_features))
    for start in cancellable(range(0, len(values), step), outcome.control):
        rows = slice(start, start + step)
        shifted = values[rows] - origin
        flat_indices = (outcome.labels[rows, None].astype(np.intp) * n_features + np.arange(n_features)).ravel()
        cell_weights = None if weights is None else weights[rows, None]
        if blanks is not None:
            cell_weights = np.where(blanks[rows], _WEIGHT_OF_A_BLANK, 1) * (1 if cell_weights is None else cell_weights)
            np.add.at(totals.reshape(-1), flat_indices, cell_weights.ravel())
        weighted = shifted if cell_weights is None else shifted * cell_weights
        np.add.at(sums.reshape(-1), flat_indices, weighted.ravel())
        squares += np.einsum("rc,rc->c", weighted, shifted)
    means, overall, deviations, _ = _compare_means(sums, squares, totals)
    return Moments(means + origin, overall + origin, deviations)


def _measure_sparse(values: SparseValues, outcome: AnyOutcome) -> Moments:
    """Measure only the columns that hold values."""
    prepared, k = outcome.prepared, outcome.result.k
    rows = values.to_scipy().astype(np.float64)
    rows.sum_duplicates()
    is_used = values.mark_used_columns() | (np.arange(values.shape[1]) == 0)
    columns, n_used = (np.cumsum(is_used) - 1)[rows.indices], int(is_used.sum())
    lengths = np.diff(rows.indptr)
    weighted = rows.data if prepared.weights is None else rows.data * prepared.weights.repeat(lengths)
    sums = np.bincount(outcome.labels.repeat(lengths) * np.int64(n_used) + columns, weighted, k * n_used)
    squares, totals = (
        np.bincount(columns, weighted * rows.data, n_used),
        np.bincount(outcome.labels, prepared.weights, k),
    )
    names = [f"#{index}" for index in np.flatnonzero(is_used).tolist()]
    return _compare_means(sums.reshape(k, n_used), squares, totals[:, None])._replace(names=names)


def _compare_means(sums: Numbers, squares: Numbers, totals: Numbers) -> Moments:
    total = totals.sum(axis=0)
    overall = sums.sum(axis=0) / total
    means = np.divide(sums, totals, out=np.tile(overall, (len(sums), 1)), where=totals > 0)
    stds = np.sqrt((squares / total - overall**2).clip(0))
    return Moments(means, overall, np.divide(means - overall, stds, out=np.zeros_like(means), where=stds > 0))


def find_shared_levels(moments: Moments) -> dict[int, str]:
    """Find the clusters that lie to one side on nearly all of many features, so that naming two would mislead."""
    deviations = moments.deviations
    if deviations.shape[1] < _MIN_ALIKE_FEATURES:
        return {}
    shares = np.maximum((deviations >= NOTABLE).mean(axis=1), (deviations <= -NOTABLE).mean(axis=1))
    clusters = np.flatnonzero(shares >= _NEARLY_ALL).tolist()
    return dict(zip(clusters, map(describe_level, np.median(deviations[clusters], axis=1)), strict=True))


def find_traits(
    outcome: AnyOutcome, moments: Moments, n_clusters: int, skipped: Collection[str]
) -> Iterator[list[Trait]]:
    """For each of the first clusters, yield the features whose means are farthest from the overall ones."""
    names, overall = moments.names or list_feature_names(outcome.prepared), moments.overall.tolist()
    is_wanted = np.array([name not in skipped for name in names])
    step = min(max(_CHUNK_VALUES // len(names), 1), _CLUSTERS_AT_ONCE)
    for start in cancellable(range(0, n_clusters, step), outcome.control):
        clusters = slice(start, min(start + step, n_clusters))
        deviations = moments.deviations[clusters] * is_wanted
        strongest = np.argsort(-np.abs(deviations), kind="stable")[:, :_MAX_TRAITS]
        figures = (np.take_along_axis(each, strongest, 1).tolist() for each in (moments.means[clusters], deviations))
        for of_cluster in zip(strongest.tolist(), *figures, strict=True):
            yield [
                Trait(
                    column=names[feature],
                    level=describe_level(deviation),
                    mean=mean,
                    overall_mean=overall[feature],
                    deviations=deviation,
                )
                for feature, mean, deviation in zip(*of_cluster, strict=True)
                if deviation
            ]
