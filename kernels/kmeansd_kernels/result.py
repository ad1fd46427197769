"""What a fit returns."""

from dataclasses import dataclass, field
from typing import Literal

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.config import Scaling

Stop = Literal["labels_unchanged", "centroids_unchanged", "max_iter", "time_limit"]


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The centres after an iteration (0 is the start), numbered like the final ones where k is the same."""

    iteration: int
    centroids: Floats
    error: float | None  # measured only for a history
    prices: Floats | None = None  # under size limits


@dataclass(frozen=True, slots=True)
class Metrics:
    """Each score is None where it is undefined."""

    silhouette: float | None
    davies_bouldin: float | None
    calinski_harabasz: float | None
    sampled: bool
    sample_size: int


@dataclass(frozen=True, slots=True)
class KScore:
    k: int
    inertia: float
    calinski_harabasz: float | None
    silhouette: float | None


@dataclass(slots=True)
class Fit:
    labels: Labels
    centroids: Floats  # in the data's units
    centers: Floats  # after scaling: what `predict` needs to repeat the labels bit for bit
    sizes: Indices  # rows in each cluster
    cluster_weights: Floats  # with `Config.init_weights` added for `online`
    error: float
    inertia: float
    iterations: int
    stopped: Stop
    device: str
    scaling: Scaling | None = None
    warnings: list[str] = field(default_factory=list)
    medoids: Indices | None = None
    k_scores: list[KScore] | None = None
    distances: Floats | None = None
    metrics: Metrics | None = None
    stability: Floats | None = None
    prices: Floats | None = None  # Under size limits, a label is the centre of least squared distance plus price.
    extremes: tuple[Floats, Floats] | None = None  # of each feature after scaling; None on the unit sphere
    path: list[Snapshot] = field(default_factory=list)  # With `Config.history`, it has the start and every iteration.

    @property
    def history(self) -> list[Snapshot]:
        return self.path[1:]

    @property
    def start(self) -> Snapshot:
        return self.path[0]
