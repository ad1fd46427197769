"""A sweep over k: the inertia curve on a sample, the silhouette at each k, and the knees that they show."""

import math
from functools import cached_property

import numpy as np

from kmeansd_kernels.algorithms.auto.pca import Projection, project
from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.init.coreset import build_coreset
from kmeansd_kernels.algorithms.scores import score_rows
from kmeansd_kernels.algorithms.select_k.curve import InertiaCurve
from kmeansd_kernels.algorithms.select_k.sampling import count_observations, restart_stream, sample_evenly
from kmeansd_kernels.backends.host import load_subset
from kmeansd_kernels.result import KScore
from kmeansd_kernels.tuning import select_k as tuning


class Sweep:
    """`ks` are those tried from `k_min` to `k_max`, but for 1. A `thorough` sweep takes more rows and searches more."""

    def __init__(self, context: FitContext, k_min: int, k_max: int, thorough: bool = False) -> None:
        self.k_min, self.k_max, self.n_rows = k_min, k_max, count_observations(context)
        size = tuning.curve_rows(k_max, context.matrix.n_features, thorough)
        self.curve = _trace_on_coreset(build_coreset(restart_stream(context, 1), size, k_max), k_min, k_max)
        self._is_whole = self.curve.coreset.matrix.n_rows == context.matrix.n_rows
        self._is_largest = size == tuning.curve_rows(k_max, context.matrix.n_features, thorough=True)

    @property
    def ks(self) -> list[int]:
        if self.curve.is_exact(1):
            return []
        return [k for k in self.curve.ks if max(self.k_min, 2) <= k <= self.k_max]

    def refine(self, context: FitContext) -> "Sweep":
        """Return a sweep in which slight bends can be trusted: it has more rows, and better minima for a small k."""
        is_enough = self._is_whole or self._is_largest or not context.rows.has_time()
        refined = self if is_enough else Sweep(context, self.k_min, self.k_max, thorough=True)
        refined.curve.polish(tuning.POLISHED_K_MAX)
        refined.silhouettes = refined._score_silhouettes(tuning.REFINED_SILHOUETTE_ROWS)
        return refined

    def refine_far_bends(self) -> None:
        """Past the usual range the curve skips values of k, so its two sharpest bends there get a closer look."""
        bends = [(self.curve.sharpness(k), k) for k in self.ks if k > tuning.USUAL_K_MAX]
        for sharpness, k in sorted(bends)[-2:]:
            if sharpness >= max(tuning.POSSIBLE_KNEE, max(bends)[0] / 3):
                self.curve.refine_around(k)

    @cached_property
    def silhouettes(self) -> dict[int, float]:
        return self._score_silhouettes(tuning.SILHOUETTE_ROWS)

    def _score_silhouettes(self, min_rows: int) -> dict[int, float]:
        curve, ks = self.curve, self.ks
        if not ks:
            return {}
        picked = sample_evenly(restart_stream(curve.context, 2), min(max(10 * ks[-1], min_rows), 2000), self.n_rows)
        rows = load_subset(curve.context.rows, picked, None, ks[-1])
        labelings = np.empty((len(ks), len(picked)), np.int64)
        for labels, k in zip(labelings, ks, strict=True):
            rows.assign(curve.minima[k].centers)
            labels[:] = rows.labels()
        scores = score_rows(curve.coreset.rows, picked, labelings)
        return {k: score or 0.0 for k, score in zip(ks, scores, strict=True)}

    def list_knees(self, min_sharpness: float = tuning.KNEE) -> list[int]:
        """Return the knees at which the clusters are also apart, best first by the Calinski-Harabasz score."""
        knees = [k for k in self.ks if self.curve.sharpness(k) >= min_sharpness and self._are_apart(k)]
        return sorted(knees, key=self._rate_knee, reverse=True)

    @property
    def best_silhouette(self) -> float:
        return max(self.silhouettes.values())

    def _are_apart(self, k: int) -> bool:
        is_sure = self.curve.sharpness(k) >= tuning.SURE_KNEE
        share = tuning.SURE_KNEE_SILHOUETTE_SHARE if is_sure else tuning.KNEE_SILHOUETTE_SHARE
        return self.silhouettes[k] >= share * self.best_silhouette

    def _rate_knee(self, k: int) -> float:
        return math.inf if self.curve.is_exact(k) else self.curve.calinski_harabasz(k, self.n_rows) or 0

    def score(self, k: int) -> KScore:
        return KScore(k, self.curve.inertia(k), self.curve.calinski_harabasz(k, self.n_rows), self.silhouettes.get(k))


def _trace_on_coreset(coreset: FitContext, k_min: int, k_max: int) -> InertiaCurve:
    """Trace the curve after PCA, unless that may hide clusters and all the columns show a sharper knee."""
    origin = np.median(coreset.rows.take(coreset.draw_rows(63)), axis=0)  # The matrix's own depends on the rows' order.
    reduced = InertiaCurve(coreset, project(coreset, k_max, with_residual=True, origin=origin), k_min, k_max)
    sharpness, k = reduced.find_sharpest(k_max)
    early_k = reduced.ks[: min(k // 2 + 1, 6)][-1]  # Later centres may gain little on any data.
    if not reduced.projection.may_hide_clusters(reduced.minima[early_k]) or not coreset.rows.has_time():
        return reduced
    full = InertiaCurve(coreset, Projection(coreset), k_min, k_max)
    return full if full.find_sharpest(k_max)[0] > max(sharpness, tuning.NOISE_KNEE) else reduced
