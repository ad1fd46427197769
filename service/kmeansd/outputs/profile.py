"""Builds a profile: the figures that set each cluster apart, and a name and a sentence made from them."""

from collections import Counter
from operator import itemgetter

import numpy as np

from kmeansd.inputs.preprocess.preprocessor import Prepared
from kmeansd.inputs.source import Picture, Table
from kmeansd.outputs.outcome import AnyOutcome, Outcome
from kmeansd.outputs.palette import list_hex_colors
from kmeansd.outputs.wording import format_column, list_feature_names, percent, rounded, row_noun, shortened
from kmeansd.runtime.cancellation import cancellable
from kmeansd.schema.errors import counted
from kmeansd.schema.result import CommonValue, Result, Segment, Trait
from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers
from kmeansd_kernels.control import Control

_MAX_TRAITS = 5
_TYPICAL_ROWS = 3
_MAX_NAMED = 1000  # for a legend, which shows far fewer
_CHUNK_VALUES = 2**16

_NAMED_TRAITS = 2
_NOTABLE, _CLEAR, _EXTREME = 0.3, 0.5, 1.5  # standard deviations
_MOSTLY, _CLEAR_EXCESS = 0.6, 0.2  # shares of a cluster's rows


def build_profile(outcome: Outcome[Result]) -> list[Segment]:
    sizes, k, control = outcome.result.sizes, outcome.result.k, outcome.control
    traits, common, typical = _find_traits(outcome, k), _find_common_values(outcome, k), _find_typical_rows(outcome)
    names, examples = _choose_names(outcome, traits, common), _find_examples(outcome, typical)
    shares = sizes / sizes.sum()
    segments = [
        Segment(
            cluster=cluster,
            name=names[cluster] if size else "Empty",
            summary="",
            size=size,
            share=share,
            traits=_keep_notable(traits[cluster]),
            common_values=common[cluster],
            typical_rows=typical[cluster],
            examples=examples[cluster],
        )
        for cluster, (size, share) in cancellable(enumerate(zip(sizes.tolist(), shares.tolist(), strict=True)), control)
    ]
    for segment in cancellable(segments, control):
        segment["summary"] = _summarize(segment, row_noun(outcome.prepared))
    return segments


def name_clusters(outcome: AnyOutcome) -> list[str]:
    """Name the first clusters, for a legend."""
    n_clusters = min(outcome.result.k, _MAX_NAMED)
    return _choose_names(outcome, _find_traits(outcome, n_clusters), _find_common_values(outcome, n_clusters))


def _choose_names(outcome: AnyOutcome, traits: list[list[Trait]], common: list[list[CommonValue]]) -> list[str]:
    if isinstance(outcome.prepared.source, Picture):
        return list_hex_colors(outcome, len(traits))
    return _make_distinct_names(traits, common, outcome.control)


def _find_common_values(outcome: AnyOutcome, n_clusters: int) -> list[list[CommonValue]]:
    if not isinstance(source := outcome.prepared.source, Table):
        return [[] for _ in range(n_clusters)]
    from kmeansd.outputs.profile_text import count_common_values

    return count_common_values(source, outcome.prepared, outcome.labels, n_clusters, outcome.control)


def _find_examples(outcome: AnyOutcome, rows: list[list[int]]) -> list[list[str]]:
    if not isinstance(source := outcome.prepared.source, Table):
        return [[] for _ in rows]
    from kmeansd.outputs.profile_text import name_rows

    return name_rows(source, outcome.prepared, cancellable(rows, outcome.control))


def _find_traits(outcome: AnyOutcome, n_clusters: int) -> list[list[Trait]]:
    """For each of the first clusters, find the numeric features whose means are farthest from the overall ones."""
    means, overall, stds = _compute_moments(outcome)
    names, is_comparable = list_feature_names(outcome.prepared), _is_numeric(outcome.prepared) & (stds > 0)
    traits = []
    for cluster_means in cancellable(means[:n_clusters], outcome.control):
        deviations = np.divide(cluster_means - overall, stds, out=np.zeros_like(overall), where=is_comparable)
        strongest = np.argsort(-np.abs(deviations), kind="stable")[:_MAX_TRAITS]
        traits.append(
            [
                Trait(
                    column=names[feature],
                    level=_describe_level(deviation),
                    mean=float(cluster_means[feature]),
                    overall_mean=float(overall[feature]),
                    deviations=deviation,
                )
                for feature in strongest.tolist()
                if (deviation := float(deviations[feature]))
            ]
        )
    return traits


def _is_numeric(prepared: Prepared) -> Numbers:
    flags = [each.categories is None for each in prepared.preprocessor.column_specs for _ in each.features]
    return np.array(flags or [True])


def _compute_moments(outcome: AnyOutcome) -> tuple[Floats, Floats, Floats]:
    """Return each cluster's means, and the overall means and deviations. Not all centroids are means."""
    values, weights, k = outcome.prepared.values, outcome.prepared.weights, outcome.result.k
    n_features = values.shape[1]
    origin = values[0 if weights is None else weights.argmax()].astype(np.float64)
    sums, squares, step = np.zeros(k * n_features), np.zeros(n_features), max(_CHUNK_VALUES // n_features, 1)
    for start in cancellable(range(0, len(values), step), outcome.control):
        rows = slice(start, start + step)
        shifted = values[rows] - origin
        weighted = shifted if weights is None else shifted * weights[rows, None]
        flat_indices = outcome.labels[rows, None].astype(np.intp) * n_features + np.arange(n_features)
        np.add.at(sums, flat_indices.ravel(), weighted.ravel())
        squares += np.einsum("rc,rc->c", weighted, shifted)
    totals, by_cluster = np.bincount(outcome.labels, weights, k)[:, None], sums.reshape(k, n_features)
    overall = by_cluster.sum(axis=0) / totals.sum()
    means = np.divide(by_cluster, totals, out=np.tile(overall, (k, 1)), where=totals > 0)
    stds = np.sqrt((squares / totals.sum() - overall**2).clip(0))
    return means + origin, overall + origin, stds


def _find_typical_rows(outcome: Outcome[Result]) -> list[list[int]]:
    """Find the rows nearest to each centre, among those that have weight."""
    assert outcome.distances is not None
    labels, weights, source = outcome.labels, outcome.prepared.weights, outcome.prepared.source
    distances = outcome.distances.copy() if weights is None else np.where(weights > 0, outcome.distances, np.inf)
    typical: list[list[int]] = [[] for _ in range(outcome.result.k)]
    near = np.flatnonzero(distances <= _bound_nearest_distances(labels, distances, len(typical))[labels])
    near = _find_nearest_rows(near, labels[near], distances[near], len(typical), outcome.control)
    rows = source.first_pixels(near) if isinstance(source, Picture) else near
    for cluster, row in zip(labels[near].tolist(), rows.tolist(), strict=True):
        typical[cluster].append(row)
    return typical


def _find_nearest_rows(rows: Indices, labels: Labels, distances: Floats, k: int, control: Control) -> Indices:
    """Find each cluster's nearest row, then its second, and so on. Sorting is slow where most rows tie."""
    found: list[Indices] = []
    for _ in cancellable(range(_TYPICAL_ROWS), control):
        minimum, first = np.full(k, np.inf), np.full(k, len(rows))
        np.minimum.at(minimum, labels, distances)
        tied = np.flatnonzero(distances == minimum[labels])
        np.minimum.at(first, labels[tied], tied)
        found.append(first[np.isfinite(minimum)])
        distances[found[-1]] = np.inf
    return rows.take(np.concatenate(found))


def _bound_nearest_distances(labels: Labels, distances: Floats, k: int) -> Floats:
    """Bound the distance of each cluster's nearest few rows by the largest minimum of as many slices."""
    minimum = np.full((_TYPICAL_ROWS, k), np.inf)
    for part, minima in enumerate(minimum):
        np.minimum.at(minima, labels[part::_TYPICAL_ROWS], distances[part::_TYPICAL_ROWS])
    cutoffs: Floats = minimum.max(axis=0)
    return cutoffs


def _describe_level(deviations: float) -> str:
    if abs(deviations) < _NOTABLE:
        return "average"
    degree = "very " if abs(deviations) >= _EXTREME else "" if abs(deviations) >= _CLEAR else "slightly "
    return degree + ("high" if deviations > 0 else "low")


def _keep_notable(traits: list[Trait]) -> list[Trait]:
    return [each for each in traits if abs(each["deviations"]) >= _NOTABLE]


def _make_distinct_names(traits: list[list[Trait]], common: list[list[CommonValue]], control: Control) -> list[str]:
    """Make short names, and lengthen them only for the clusters that would share one."""
    names = [""] * len(traits)
    for n_traits, with_means in ((_NAMED_TRAITS, False), (_NAMED_TRAITS + 1, False), (_NAMED_TRAITS, True)):
        uses = Counter(names)
        for cluster, name in cancellable(enumerate(names), control):
            if not name or uses[name] > 1:
                named = traits[cluster] if with_means else _keep_notable(traits[cluster])
                names[cluster] = _compose_name(named[:n_traits], common[cluster], with_means)
    return names


def _compose_name(traits: list[Trait], common: list[CommonValue], with_means: bool) -> str:
    phrases = [
        f"{each['level']} {format_column(each['column'])}" + (f" ({_format_means(each)[0]})" if with_means else "")
        for each in sorted(traits, key=itemgetter("column"))  # so that names can be compared at a glance
    ]
    phrases += [
        f"mostly {shortened(each['value'], 24)} ({format_column(each['column'])})"
        for each in _keep_distinctive(common)[:1]
    ]
    name = ", ".join(phrases) or "near the overall average"
    return name[0].upper() + name[1:]


def _keep_distinctive(common: list[CommonValue]) -> list[CommonValue]:
    return [each for each in common if each["share"] >= max(_MOSTLY, each["overall_share"] + _CLEAR_EXCESS)]


def _format_means(trait: Trait) -> tuple[str, str]:
    std = (trait["mean"] - trait["overall_mean"]) / trait["deviations"]
    return rounded(trait["mean"], std), rounded(trait["overall_mean"], std)


def _summarize(segment: Segment, noun: str) -> str:
    facts = [
        "{} averages {} (overall {})".format(format_column(each["column"]), *_format_means(each))
        for each in segment["traits"][:3]
    ]
    facts += [
        f"{format_column(each['column'])} is {shortened(each['value'], 32)} in {percent(each['share'])} "
        f"(overall {percent(each['overall_share'])})"
        for each in _keep_distinctive(segment["common_values"])[:2]
    ]
    described = "; ".join(facts) or "no column is far from its overall mean"
    return f"{counted(segment['size'], noun)} ({percent(segment['share'])}): {described}."
