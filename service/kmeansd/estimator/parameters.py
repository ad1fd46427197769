"""scikit-learn's parameters, checked as it checks them, and turned into the engine's terms."""

import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, check_random_state
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions, make_constraint

from kmeansd.estimator.data import dtype_for, is_plain_matrix
from kmeansd.runtime.process import local_resources
from kmeansd.schema.errors import BadOptionError
from kmeansd.schema.options import STARTS, Options
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.config import Algorithm, Config, Device
from kmeansd_kernels.data.device import DeviceValues, describe_refusal
from kmeansd_kernels.data.dlpack import is_tensor, read_on_host
from kmeansd_kernels.metric import MetricName
from kmeansd_kernels.resources import DEFAULT_RESOURCES, Resources

_COUNT, _AMOUNT = Interval(Integral, 1, None, closed="left"), Interval(Real, 0, None, closed="left")
_DRAWN_STARTS = 10  # what n_init="auto" means for a random or callable `init`

CONSTRAINTS: dict[str, list[Any]] = {
    "n_clusters": [_COUNT],
    "init": [StrOptions(set(STARTS)), callable, "array-like", HasMethods("__dlpack__")],
    "n_init": [StrOptions({"auto"}), _COUNT],
    "max_iter": [_COUNT],
    "tol": [_AMOUNT],
    "verbose": ["verbose"],
    "random_state": ["random_state"],
    "copy_x": ["boolean"],
    "algorithm": [StrOptions({*get_args(Algorithm), "lloyd", "elkan"})],
    "metric": [StrOptions(set(get_args(MetricName)))],
    "size_min": [None, _AMOUNT],
    "size_max": [None, _AMOUNT],
    "balanced": ["boolean"],
    "device": [StrOptions(set(get_args(Device)))],
    "n_jobs": [None, _COUNT, Interval(Integral, None, -1, closed="right")],
}
_CHECKS = {name: list(map(make_constraint, allowed)) for name, allowed in CONSTRAINTS.items()}
_SCALARS = {int, float, str, bool, type(None)}


def check_parameters(estimator: Any) -> None:
    """scikit-learn's own check inspects the signature, which takes longer than a small fit, so it only words errors."""
    for name in _CHECKS:
        value = getattr(estimator, name)
        if not (_is_allowed_scalar if type(value) in _SCALARS else _is_allowed)(name, value):
            estimator._validate_params()


def _is_allowed(name: str, value: Any) -> bool:
    return any(constraint.is_satisfied_by(value) for constraint in _CHECKS[name])


_is_allowed_scalar = lru_cache(maxsize=1024, typed=True)(_is_allowed)


@lru_cache(maxsize=256, typed=True)
def _parse_options(**named: Any) -> tuple[Options, Algorithm, MetricName]:
    options = Options.parse({name: value for name, value in named.items() if value is not None})
    return options, *options.resolve_defaults(None)


def build_config(estimator: Any) -> Config:
    """Return the fit to run. Where `gives_starts`, each start replaces its `init`."""
    is_given = gives_starts(estimator)
    options, algorithm, metric = _parse_options(
        k=int(estimator.n_clusters),
        algorithm="batch" if estimator.algorithm == "elkan" else estimator.algorithm,
        metric=None if estimator.algorithm == "medians" and estimator.metric == "euclidean" else estimator.metric,
        init=None if is_given else estimator.init,
        size_min=estimator.size_min,
        size_max=estimator.size_max,
        balanced=bool(estimator.balanced) or None,
        device=estimator.device,
    )
    has_limits = estimator.balanced or estimator.size_min is not None or estimator.size_max is not None
    is_plain_lloyd = algorithm in ("auto", "batch") and metric == "euclidean" and not has_limits
    return Config(
        k=int(estimator.n_clusters),
        algorithm=algorithm,
        metric=metric,
        init=options.init,
        seed=0 if is_given and is_plain_lloyd else _draw_seed(estimator.random_state),
        n_init=1 if is_given or estimator.n_init == "auto" else int(estimator.n_init),
        brief_search=True,
        max_iter=min(int(estimator.max_iter), sys.maxsize),
        shift_tol=float(estimator.tol),
        empty="relocate" if is_given and is_plain_lloyd else "reseed",
        size_min=estimator.size_min,
        size_max=estimator.size_max,
        balanced=bool(estimator.balanced),
        device=options.device,
        reports_cost=bool(estimator.verbose),
    )


def gives_starts(estimator: Any) -> bool:
    """Return whether the first centres come from `list_starts`, rather than from the engine."""
    return not isinstance(estimator.init, str) or estimator.init == "random"


def list_starts(estimator: Any, X: Any, weights: Floats | None) -> Iterator[Floats]:
    """Yield the starts that scikit-learn would take, with the same draws from `random_state`."""
    init, k = estimator.init, estimator.n_clusters
    if not isinstance(init, str) and not callable(init):
        if estimator.n_init not in ("auto", 1):
            message = "Explicit initial center position passed: performing only one init in KMeans instead of n_init="
            warnings.warn(f"{message}{estimator.n_init}.", RuntimeWarning, stacklevel=4)
        yield _check_start(init, k, X)
        return
    random_state = check_random_state(estimator.random_state)
    n_starts = _DRAWN_STARTS if estimator.n_init == "auto" else estimator.n_init
    if isinstance(init, str):
        shares = np.ones(X.shape[0], dtype_for(X)) if weights is None else weights
        for _ in range(n_starts):
            yield _check_start(X[random_state.choice(X.shape[0], k, replace=False, p=shares / shares.sum())], k, X)
        return
    if isinstance(X, DeviceValues):
        raise BadOptionError(describe_refusal("A function as init"))
    # scikit-learn centres dense rows before it shows them to a function.
    is_centred = estimator.metric == "euclidean" and not sparse.issparse(X)
    middle = X.mean(axis=0, dtype=dtype_for(X)) if is_centred else 0
    shown = X - middle if is_centred else X
    for _ in range(n_starts):
        yield _check_start(init(shown, k, random_state=random_state), k, X) + middle


def choose_resources(n_jobs: int | None) -> Resources:
    """Unset, it takes the threads that scikit-learn would, which joblib's workers and threadpoolctl limit."""
    cores = DEFAULT_RESOURCES.threads
    if n_jobs is None:
        return local_resources(min(_openmp_effective_n_threads(only_physical_cores=False), cores))
    return local_resources(int(n_jobs) if n_jobs > 0 else max(cores + 1 + int(n_jobs), 1))


def _check_start(start: Any, k: int, X: Any) -> Floats:
    start = start.toarray() if sparse.issparse(start) else read_on_host(start) if is_tensor(start) else start
    if not is_plain_matrix(start):
        start = check_array(start, input_name="init")
    for size, expected, noun in zip(start.shape, (k, X.shape[1]), ("clusters", "features of the data"), strict=True):
        if size != expected:
            raise ValueError(
                f"The shape of the initial centers {start.shape} does not match the number of {noun} {expected}."
            )
    return np.array(start, np.float64, order="C")


def _draw_seed(random_state: Any) -> int:
    """A number gives the seed that a `RandomState` made from it would. None draws from NumPy's global state."""
    if isinstance(random_state, Integral):
        return _draw_first_seed(int(random_state))
    return int(check_random_state(random_state).randint(2**31))


@lru_cache(maxsize=1024)  # Making a `RandomState` takes as long as a small fit.
def _draw_first_seed(number: int) -> int:
    return _draw_seed(np.random.RandomState(number))
