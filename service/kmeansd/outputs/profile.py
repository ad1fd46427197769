"""What sets each cluster apart."""

import numpy as np

from kmeansd.inputs.preprocess.preprocessor import Prepared
from kmeansd.inputs.source import Picture, Table
from kmeansd.outputs.outcome import AnyOutcome, Outcome
from kmeansd.outputs.palette import hex_colors
from kmeansd.outputs.profile_words import distinct_names, level_of, notable, summary_of
from kmeansd.outputs.wording import feature_names, row_noun
from kmeansd.runtime.cancellation import cancellable
from kmeansd.schema.result import CommonValue, Result, Segment, Trait
from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers
from kmeansd_kernels.control import Control

_MAX_TRAITS = 5
_TYPICAL_ROWS = 3
_MAX_NAMED = 1000  # for a legend, which shows far fewer
_CHUNK_VALUES = 2**16


def profile_of(outcome: Outcome[Result]) -> list[Segment]:
    sizes, k, control = outcome.result.sizes, outcome.result.k, outcome.control
    traits, common, typical = _traits(outcome, k), _common_values(outcome, k), _typical_rows(outcome)
    names, examples = _names(outcome, traits, common), _examples(outcome, typical)
    shares = sizes / sizes.sum()
    segments = [
        Segment(
            cluster=cluster,
            name=names[cluster] if size else "Empty",
            summary="",
            size=size,
            share=share,
            traits=notable(traits[cluster]),
            common_values=common[cluster],
            typical_rows=typical[cluster],
            examples=examples[cluster],
        )
        for cluster, (size, share) in cancellable(enumerate(zip(sizes.tolist(), shares.tolist(), strict=True)), control)
    ]
    for segment in cancellable(segments, control):
        segment["summary"] = summary_of(segment, row_noun(outcome.prepared))
    return segments


def cluster_names(outcome: AnyOutcome) -> list[str]:
    """Of the first clusters."""
    count = min(outcome.result.k, _MAX_NAMED)
    return _names(outcome, _traits(outcome, count), _common_values(outcome, count))


def _names(outcome: AnyOutcome, traits: list[list[Trait]], common: list[list[CommonValue]]) -> list[str]:
    if isinstance(outcome.prepared.source, Picture):
        return hex_colors(outcome, len(traits))
    return distinct_names(traits, common, outcome.control)


def _common_values(outcome: AnyOutcome, count: int) -> list[list[CommonValue]]:
    if not isinstance(source := outcome.prepared.source, Table):
        return [[] for _ in range(count)]
    from kmeansd.outputs.profile_text import common_values

    return common_values(source, outcome.prepared, outcome.labels, count, outcome.control)


def _examples(outcome: AnyOutcome, rows: list[list[int]]) -> list[list[str]]:
    if not isinstance(source := outcome.prepared.source, Table):
        return [[] for _ in rows]
    from kmeansd.outputs.profile_text import row_names

    return row_names(source, outcome.prepared, cancellable(rows, outcome.control))


def _traits(outcome: AnyOutcome, count: int) -> list[list[Trait]]:
    """For each of the first clusters, the numeric features whose means are farthest from the overall ones."""
    means, overall, spreads = _moments(outcome)
    names, is_measured = feature_names(outcome.prepared), _is_numeric(outcome.prepared) & (spreads > 0)
    traits = []
    for cluster_means in cancellable(means[:count], outcome.control):
        deviations = np.divide(cluster_means - overall, spreads, out=np.zeros_like(overall), where=is_measured)
        strongest = np.argsort(-np.abs(deviations), kind="stable")[:_MAX_TRAITS]
        traits.append(
            [
                Trait(
                    column=names[place],
                    level=level_of(deviation),
                    mean=float(cluster_means[place]),
                    overall_mean=float(overall[place]),
                    deviations=deviation,
                )
                for place in strongest.tolist()
                if (deviation := float(deviations[place]))
            ]
        )
    return traits


def _is_numeric(prepared: Prepared) -> Numbers:
    flags = [each.categories is None for each in prepared.preprocessor.ingredients for _ in each.features]
    return np.array(flags or [True])


def _moments(outcome: AnyOutcome) -> tuple[Floats, Floats, Floats]:
    """Each cluster's means, and the overall means and standard deviations. Not every method's centroids are means."""
    values, weights, k = outcome.prepared.values, outcome.prepared.weights, outcome.result.k
    width = values.shape[1]
    origin = values[0 if weights is None else weights.argmax()].astype(np.float64)
    sums, squares, step = np.zeros(k * width), np.zeros(width), max(_CHUNK_VALUES // width, 1)
    for start in cancellable(range(0, len(values), step), outcome.control):
        rows = slice(start, start + step)
        shifted = values[rows] - origin
        weighted = shifted if weights is None else shifted * weights[rows, None]
        places = outcome.labels[rows, None].astype(np.intp) * width + np.arange(width)
        np.add.at(sums, places.ravel(), weighted.ravel())
        squares += np.einsum("rc,rc->c", weighted, shifted)
    totals, by_cluster = np.bincount(outcome.labels, weights, k)[:, None], sums.reshape(k, width)
    overall = by_cluster.sum(axis=0) / totals.sum()
    means = np.divide(by_cluster, totals, out=np.tile(overall, (k, 1)), where=totals > 0)
    spreads = np.sqrt((squares / totals.sum() - overall**2).clip(0))
    return means + origin, overall + origin, spreads


def _typical_rows(outcome: Outcome[Result]) -> list[list[int]]:
    """The rows nearest to each centre, among those that count."""
    assert outcome.distances is not None
    labels, weights, source = outcome.labels, outcome.prepared.weights, outcome.prepared.source
    distances = outcome.distances.copy() if weights is None else np.where(weights > 0, outcome.distances, np.inf)
    typical: list[list[int]] = [[] for _ in range(outcome.result.k)]
    near = np.flatnonzero(distances <= _cutoffs(labels, distances, len(typical))[labels])
    near = _nearest_few(near, labels[near], distances[near], len(typical), outcome.control)
    rows = source.first_pixels(near) if isinstance(source, Picture) else near
    for cluster, row in zip(labels[near].tolist(), rows.tolist(), strict=True):
        typical[cluster].append(row)
    return typical


def _nearest_few(rows: Indices, labels: Labels, distances: Floats, k: int, control: Control) -> Indices:
    """Each cluster's nearest row, then each one's second, and so on. Sorting would be slow where most rows tie."""
    found: list[Indices] = []
    for _ in cancellable(range(_TYPICAL_ROWS), control):
        least, first = np.full(k, np.inf), np.full(k, len(rows))
        np.minimum.at(least, labels, distances)
        tied = np.flatnonzero(distances == least[labels])
        np.minimum.at(first, labels[tied], tied)
        found.append(first[np.isfinite(least)])
        distances[found[-1]] = np.inf
    return rows.take(np.concatenate(found))


def _cutoffs(labels: Labels, distances: Floats, k: int) -> Floats:
    """A distance that enough of each cluster's rows are within: the largest of the minima of a few slices."""
    least = np.full((_TYPICAL_ROWS, k), np.inf)
    for part, minima in enumerate(least):
        np.minimum.at(minima, labels[part::_TYPICAL_ROWS], distances[part::_TYPICAL_ROWS])
    cutoffs: Floats = least.max(axis=0)
    return cutoffs
