"""Samples that are stratified by cluster, so that the smallest clusters are in them too."""

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.members import group_by_label
from kmeansd_kernels.arrays import Floats, Indices, Labels


def sample_clusters(context: FitContext, labels: Labels, quotas: Indices) -> tuple[Indices, Floats]:
    """Return up to its quota of each cluster's rows, with weights that add up to the cluster's."""
    weights = context.matrix.weights
    members, starts = group_by_label(labels, weights, quotas > 0)
    sizes = np.diff(starts)
    quotas = np.minimum(quotas, sizes)
    clusters = np.repeat(np.arange(len(quotas)), quotas)
    ranks = np.arange(len(clusters)) - (np.cumsum(quotas) - quotas)[clusters]
    fractions = (ranks + context.rng.uniform(0.001, 0.999, len(ranks))) / quotas[clusters]
    evenly = members[starts[clusters] + (fractions * sizes[clusters]).astype(np.int64)]
    if weights is None:
        rows, firsts, repeats = np.unique(evenly, return_index=True, return_counts=True)
        return rows, repeats * (sizes[clusters] / quotas[clusters])[firsts]
    running = np.append(0, np.cumsum(weights[members]))
    totals = np.bincount(labels, weights, len(quotas))[clusters]
    positions = np.searchsorted(running, running[starts[clusters]] + fractions * totals, side="right") - 1
    by_weight = members[positions.clip(starts[clusters], starts[clusters + 1] - 1)]
    is_whole = (quotas == sizes)[clusters]
    rows, places = np.unique(np.where(is_whole, evenly, by_weight), return_inverse=True)
    return rows, np.asarray(np.bincount(places, np.where(is_whole, weights[evenly], totals / quotas[clusters])))
