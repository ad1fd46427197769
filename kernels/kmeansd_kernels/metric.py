"""The metrics. Compiled code knows each by its number, and everything else by its `Metric`."""

from typing import Literal, NamedTuple

MetricName = Literal["euclidean", "cosine", "manhattan", "haversine"]
MANHATTAN, EUCLIDEAN, COSINE = 1, 2, 3


class Metric(NamedTuple):
    name: MetricName
    code: int

    @property
    def norm(self) -> int:
        """A back end compares sums of differences to this power."""
        return 1 if self.code == MANHATTAN else 2

    @property
    def spherical(self) -> bool:
        """Whether rows and centres have unit length, so that the nearest centre is the one at the least angle."""
        return self.code == COSINE

    @property
    def distance_code(self) -> int:
        """What the kernels that only measure distances compute. Places are measured by their chords."""
        return EUCLIDEAN if self.name == "haversine" else self.code


METRICS: dict[MetricName, Metric] = {
    metric.name: metric
    for metric in (
        Metric("manhattan", MANHATTAN),
        Metric("euclidean", EUCLIDEAN),
        Metric("cosine", COSINE),
        Metric("haversine", COSINE),  # The engine turns places into unit vectors.
    )
}
