"""`kmeansd.KMeans`: scikit-learn's estimator, on our engine."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np

try:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("kmeansd.KMeans needs scikit-learn: pip install 'kmeansd[sklearn]'") from error

from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from kmeansd.estimator import parameters
from kmeansd.estimator.data import dtype_for, is_plain_matrix, make_stand_in, read_plain_data
from kmeansd.schema.errors import BadInputError, BadOptionError, KmeansdWarning, kernel_errors_translated
from kmeansd_kernels import device_engine, engine
from kmeansd_kernels.arrays import Floats, Labels, Numbers, plain
from kmeansd_kernels.config import Algorithm, Config, Device
from kmeansd_kernels.control import Control, Progress
from kmeansd_kernels.data.device import DeviceValues
from kmeansd_kernels.data.dlpack import is_tensor, read_on_host, read_tensor, read_tensors_within
from kmeansd_kernels.data.sparse import SparseValues, Values
from kmeansd_kernels.data.sphere import to_unit_vectors
from kmeansd_kernels.metric import MetricName
from kmeansd_kernels.result import Fit

_KEPT_DTYPES = [np.float64, np.float32, np.uint8]  # Any other becomes the first.


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """K-means clustering, in place of `sklearn.cluster.KMeans`. It drops no column and scales nothing.

    Parameters
    ----------
    n_clusters, init, n_init, max_iter, tol, verbose, random_state
        As in scikit-learn.
    copy_x : bool, default=True
        It has no effect, since `X` is never written.
    algorithm : str, default="auto"
        "auto" searches for a better start than k-means++ gives. "lloyd" and "elkan" iterate from the start as
        scikit-learn does. "sampled", "online", "medians" and "medoids" are those of `kmeansd.fit`.
    metric : {"euclidean", "cosine", "manhattan", "haversine"}, default="euclidean"
        The distance by which rows are labelled, and which `transform` returns.
    size_min, size_max : float, default=None
        Hard limits on each cluster's rows, or on its total `sample_weight`.
    balanced : bool, default=False
        Whether the clusters' sizes differ by at most one row.
    device : {"auto", "cpu", "gpu", "dask"}, default="auto"
        Where to compute.
    n_jobs : int, default=None
        The number of threads, which never changes an answer. None takes as many as scikit-learn would, and -1 all.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_, n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    _parameter_constraints = parameters.CONSTRAINTS

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        copy_x: bool = True,
        algorithm: Algorithm | str = "auto",
        metric: MetricName = "euclidean",
        size_min: float | None = None,
        size_max: float | None = None,
        balanced: bool = False,
        device: Device = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.size_min = size_min
        self.size_max = size_max
        self.balanced = balanced
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        self._fit(*self._check_first_data(X, sample_weight))
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Labels:
        """Cluster the rows of `X`, and return their labels."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Numbers:
        """Cluster the rows of `X`, and return the distance from each to every centre."""
        self.fit(X, sample_weight=sample_weight)
        return self._measure_all(self._check_data(X, reset=False))

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take one step of mini-batch k-means: each centre moves to the mean of all the rows that it has ever won.

        Unless `init` gives the first centres, the first call is a whole `fit` of its batch.
        """
        parameters.check_parameters(self)
        config = parameters.build_config(self)
        _check_stepwise(config)
        if self.__sklearn_is_fitted__():
            X = self._check_data(X, reset=False)
            self._step(X, _check_weights(sample_weight, X))
        elif parameters.gives_starts(self):
            X, weights = self._check_first_data(X, sample_weight)
            start = next(parameters.list_starts(self, X, weights))
            centers = _convert_centers(start, config.metric)
            self._keep_centers(centers.astype(dtype_for(X)), centers, np.zeros(len(start)), config.metric)
            self._step(X, weights)
        else:
            self._fit(*self._check_first_data(X, sample_weight))
        self.n_steps_: int = getattr(self, "n_steps_", 0) + 1
        return self

    def predict(self, X: Any) -> Labels:
        """Return the label of each row's nearest centre. After size limits, it follows the fit's borders instead."""
        return self._label(self._check_data(X, reset=False))

    def transform(self, X: Any) -> Numbers:
        """Return the distance from each row to every centre."""
        return self._measure_all(self._check_data(X, reset=False))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the inertia of these rows, negated so that more is better."""
        X = self._check_data(X, reset=False)
        return -self._label_and_measure(X, _check_weights(sample_weight, X))[1]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _check_first_data(self, X: Any, sample_weight: Any) -> tuple[Any, Floats | None]:
        parameters.check_parameters(self)
        X = self._check_data(X, reset=True)
        if X.shape[0] < self.n_clusters:
            raise ValueError(f"n_samples={X.shape[0]} should be >= n_clusters={self.n_clusters}.")
        return X, _check_weights(sample_weight, X)

    def _check_data(self, X: Any, reset: bool) -> Any:
        """Do what scikit-learn's `validate_data` does, but call it only for unusual data, or to word a complaint."""
        if not reset and not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if is_tensor(X):
            with kernel_errors_translated():
                X = read_tensor(X, to_host=self.device == "cpu")
            if isinstance(X, DeviceValues):
                validate_data(self, make_stand_in(X), reset=reset, dtype="numeric", ensure_all_finite=False)
                return X
        elif isinstance(X, list | tuple):
            with kernel_errors_translated():
                X = read_tensors_within(X)
        rows, names = read_plain_data(X)
        known_names = list(getattr(self, "feature_names_in_", ()))
        if rows is not None and reset and (names or not known_names):
            self.n_features_in_ = rows.shape[1]
            if names:
                self.feature_names_in_ = np.array(names, object)
            return rows
        if rows is not None and names == known_names and rows.shape[1] == getattr(self, "n_features_in_", None):
            return rows
        return validate_data(
            self, X, reset=reset, accept_sparse="csr", dtype=_KEPT_DTYPES, order="C", ensure_all_finite=False
        )

    def _fit(self, X: Any, weights: Floats | None) -> None:
        config, best = parameters.build_config(self), None
        for start in parameters.list_starts(self, X, weights) if parameters.gives_starts(self) else [None]:
            with self._running_on(X) as (rows, control):
                fitted = engine.cluster(
                    rows, config if start is None else replace(config, init=start), weights, control
                )
            if self.verbose:
                _print_stop(fitted, self.tol)
            if best is None or _cost_of(fitted, config) < _cost_of(best, config) * (1 - engine.COST_ROUNDING):
                best = fitted
        assert best is not None
        # Copies of the first centre stand in for any that the data has no rows for. They lose every tie with it.
        shown, centers, behind = best.centroids, best.centers, best.cluster_weights
        if n_missing := self.n_clusters - len(centers):
            kept = np.pad(np.arange(len(centers)), (0, n_missing))
            shown, centers, behind = shown[kept], centers[kept], np.pad(behind, (0, n_missing))
        self._keep_centers(shown.astype(dtype_for(X), copy=False), centers, behind, config.metric)
        has_prices = best.prices is not None and best.prices.any()
        self._prices = (best.prices, self.cluster_centers_.copy()) if has_prices else (None, ())
        self.labels_, self.inertia_, self.n_iter_ = best.labels, best.inertia, max(best.iterations, 1)
        self.__dict__.pop("n_steps_", None)
        _warn_of(best, self.n_clusters)

    def _keep_centers(self, shown: Numbers, centers: Floats, weights: Floats, metric: MetricName) -> None:
        """Rounding or converting the engine's centres could change a label, so they are kept beside those shown."""
        self.cluster_centers_, self._cluster_weights, self._fitted_metric = shown, weights, metric
        are_alike = shown.dtype == np.float64 and metric in ("euclidean", "manhattan")
        self._exact = None if are_alike else (shown.copy(), centers.copy())

    def _get_shown(self) -> Numbers:
        shown = self.cluster_centers_
        return read_on_host(shown) if is_tensor(shown) else np.asarray(shown)

    def _get_centers(self) -> Floats:
        """Programs reorder and replace `cluster_centers_`, so it has the last word."""
        shown, exact = self._get_shown(), getattr(self, "_exact", None)
        if exact and np.array_equal(shown, exact[0]):
            return exact[1]  # type: ignore[no-any-return]
        if not (is_plain_matrix(shown) and np.isfinite(shown).all()):
            shown = check_array(shown, input_name="cluster_centers_")
        return _convert_centers(plain(shown), self._get_metric())

    def _get_prices(self) -> Floats | None:
        """Prices belong to the fitted centres, and lapse if a program replaces those."""
        prices, priced = getattr(self, "_prices", (None, ()))
        return prices if prices is not None and np.array_equal(self.cluster_centers_, priced) else None

    def _get_metric(self) -> MetricName:
        return getattr(self, "_fitted_metric", self.metric)

    def _step(self, X: Any, weights: Floats | None) -> None:
        centers, labels, metric = self._get_centers(), self._label(X), self._get_metric()
        shares = np.ones(len(labels)) if weights is None else np.asarray(weights, np.float64)
        added = plain(np.bincount(labels, shares, len(centers)))
        earlier: Floats = getattr(self, "_cluster_weights", added[:0])
        behind = earlier + added if len(earlier) == len(centers) else added  # A program may have set other centres.
        pulls = self._sum_by_label(X, labels, len(centers), shares) - centers * added[:, None]
        centers = _convert_centers(centers + pulls / np.where(behind > 0, behind, 1)[:, None], metric)
        self._keep_centers(centers.astype(dtype_for(self._get_shown())), centers, behind, metric)
        (self.labels_, self.inertia_), self.n_iter_ = self._label_and_measure(X, weights), 1

    def _sum_by_label(self, X: Any, labels: Labels, k: int, weights: Floats) -> Any:
        if isinstance(X, DeviceValues):
            with self._running_on(X) as (_, control):
                return device_engine.sum_by_label(X, labels, k, weights, self._get_metric(), control)
        members = sparse.csc_array((weights, labels, np.arange(len(labels) + 1)), (k, len(labels)))
        sums = members @ (normalize(X) if self._get_metric() == "cosine" else X)
        return sums.toarray() if sparse.issparse(sums) else sums

    def _label(self, X: Any) -> Labels:
        with self._running_on(X) as (rows, control):
            arguments = rows, self._get_centers(), self._get_metric(), None, self.device, control
            return engine.predict(*arguments, False, self._get_prices())[0]

    def _label_and_measure(self, X: Any, weights: Floats | None) -> tuple[Labels, float]:
        with self._running_on(X) as (rows, control):
            arguments = rows, self._get_centers(), self._get_metric(), None, self.device, control
            labels, distances = engine.predict(*arguments, True, self._get_prices())
        squares = np.square(distances, out=distances)
        return labels, float((squares if weights is None else squares * weights).sum())

    def _measure_all(self, X: Any) -> Numbers:
        in_float32 = X.dtype == np.float32 == self._get_shown().dtype
        with self._running_on(X) as (rows, control):
            return engine.measure_all(rows, self._get_centers(), self._get_metric(), in_float32, control)

    @contextmanager
    def _running_on(self, X: Any) -> Iterator[tuple[Values, Control]]:
        """The engine finds values that are not finite, and scikit-learn then words the error as its users know it."""
        control = Control(None, _print_iteration if self.verbose else None, parameters.choose_resources(self.n_jobs))
        try:
            with kernel_errors_translated():
                yield X if isinstance(X, np.ndarray | DeviceValues) else SparseValues.from_scipy(X), control
        except BadInputError:
            if not isinstance(X, DeviceValues):
                with np.errstate(invalid="ignore"):
                    assert_all_finite(X, estimator_name=type(self).__name__, input_name="X")
            raise


def _convert_centers(centers: Floats, metric: MetricName) -> Floats:
    """Return centres in the data's units as the engine compares them."""
    return to_unit_vectors(centers) if metric == "haversine" else normalize(centers) if metric == "cosine" else centers


def _check_weights(sample_weight: Any, X: Any) -> Floats | None:
    if is_tensor(sample_weight):
        sample_weight = read_on_host(sample_weight)
    return None if sample_weight is None else _check_sample_weight(sample_weight, X, dtype=dtype_for(X))


def _check_stepwise(config: Config) -> None:
    if config.has_size_limits:
        raise BadOptionError("partial_fit cannot keep size_min, size_max or balanced: it sees one batch at a time.")
    if config.metric not in ("euclidean", "cosine"):
        raise BadOptionError(f"partial_fit takes metric=euclidean or cosine, not {config.metric}.")
    if config.algorithm == "medoids":
        raise BadOptionError("partial_fit moves centres to means, so it cannot go with algorithm=medoids.")


def _cost_of(fitted: Fit, config: Config) -> float:
    is_squared = config.metric == "euclidean" and config.algorithm not in ("medians", "medoids")
    return fitted.inertia if is_squared else fitted.error


def _warn_of(fitted: Fit, n_clusters: int) -> None:
    if (n_distinct := np.count_nonzero(fitted.sizes)) < n_clusters:
        warnings.warn(
            f"Number of distinct clusters ({n_distinct}) found smaller than n_clusters ({n_clusters}). "
            "Possibly due to duplicate points in X.",
            ConvergenceWarning,
            stacklevel=4,
        )
    for message in fitted.warnings:
        if not message.startswith("Found "):  # That is the engine's wording of the warning above.
            warnings.warn(message, KmeansdWarning, stacklevel=4)


def _print_iteration(progress: Progress) -> None:
    if progress.cost is not None:
        if not progress.done:
            print("Initialization complete")
        print(f"Iteration {progress.done}, inertia {progress.cost}.")


def _print_stop(fitted: Fit, tol: float) -> None:
    if fitted.stopped == "labels_unchanged":
        print(f"Converged at iteration {fitted.iterations - 1}: strict convergence.")
    elif fitted.stopped == "centroids_unchanged":
        print(f"Converged at iteration {fitted.iterations - 1}: center shift is within tolerance {tol}.")
