"""A baseline is what a model records of the rows that it was fitted on, to compare new rows with. It holds no row."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from kmeansd_kernels.arrays import Floats


class FeatureStatistics(NamedTuple):
    """Each has a number for every feature, in the data's units. Counts are among the baseline's `n_rows`."""

    low: Floats  # A usual value lies from `low` to `high`, and is 0 or at least `least` in magnitude.
    high: Floats
    least: Floats
    n_unusual: Floats
    far_low: Floats  # No fitted row came near these. They are infinite where that is not known.
    far_high: Floats
    n_blank: Floats
    excess_blanks: Floats  # the most by which any run of rows passed the share of blanks that is tolerated


@dataclass(frozen=True, slots=True)
class Baseline:
    n_rows: int  # that were measured: all, or a sample
    radius: float  # 99% of them lay this near a centre, with no caps
    unused_columns: list[str]
    features: FeatureStatistics | None  # None where single features are not compared

    def to_dict(self) -> dict[str, Any]:
        fields = {"baseline": {"n_rows": self.n_rows, "radius": self.radius, "unused_columns": self.unused_columns}}
        return fields | {"baseline_features": np.array(self.features or [])}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self | None:
        if "baseline" not in stored:
            return None
        features = stored["baseline_features"]
        return cls(**stored["baseline"], features=FeatureStatistics(*features) if len(features) else None)
