"""What to fit. Values arrive already validated one by one; the engine checks them against the data."""

from dataclasses import dataclass
from typing import Literal

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.metric import MetricName

Algorithm = Literal["auto", "batch", "sampled", "online", "medians", "medoids"]
Start = Literal["k-means++", "rows", "uniform", "partition", "farthest"]
EmptyPolicy = Literal["reseed", "keep", "drop", "error"]
Scale = Literal["none", "standard", "minmax"]
Device = Literal["auto", "cpu", "gpu", "dask"]


@dataclass(frozen=True, slots=True)
class Scaling:
    """A feature is clustered as (value - offset) / scale."""

    offset: Floats
    scale: Floats


@dataclass(frozen=True, slots=True)
class Config:
    k: int | None = None  # None searches for it, unless `init` is a matrix.
    k_min: int | None = None
    k_max: int | None = None
    algorithm: Algorithm = "auto"
    metric: MetricName = "euclidean"
    scale: Scale | Scaling = "none"
    init: Start | Floats = "k-means++"  # A matrix is in the data's units.
    init_weights: Floats | None = None  # the weight already behind each given centre, for `online`
    init_range: tuple[float, float] | None = None  # in the data's units
    seed: int = 0
    n_init: int = 1
    brief_search: bool = False  # `auto` aims to take less time than one plain start, not to match ten.
    max_iter: int | None = None  # None is 50 for `sampled`, and otherwise 300.
    tol: float = 1e-5
    shift_tol: float | None = None  # scikit-learn's `tol`, which replaces ours: see `algorithms/sklearn_rules.py`
    sample_rate: float | None = None
    empty: EmptyPolicy | Literal["relocate"] = "reseed"  # `relocate` is scikit-learn's rule.
    size_min: float | None = None  # of each cluster's rows, or of its weight where there are weights
    size_max: float | None = None
    balanced: bool = False  # Clusters' rows differ in number by at most one.
    search_k: bool = False  # Under `size_max`, an unset k is searched for, rather than the least that fits.
    device: Device = "auto"
    weights_are_counts: bool = False  # Each row stands for that many, so `sizes` and the order go by weight.
    distances: bool = False
    metrics: bool = False
    stability: bool = False
    history: bool = False
    reports_cost: bool = False  # Progress has each iteration's cost, which takes a pass to measure.
    max_snapshots: int = 0  # without `history`: how many iterations' centres to keep, evenly spread; 0, or at least 2

    @property
    def iteration_limit(self) -> int:
        return self.max_iter or (50 if self.algorithm == "sampled" else 300)

    @property
    def has_size_limits(self) -> bool:
        return self.balanced or self.size_min is not None or self.size_max is not None

    @property
    def given_k(self) -> int | None:
        return self.k if isinstance(self.init, str) else len(self.init)

    @property
    def likely_k(self) -> int:
        """This k sizes the work before k is chosen."""
        return self.given_k or self.k_max or max(self.k_min or 0, 20)
