"""What a fit leaves behind: enough to label new rows, or to carry on. docs/storage.md describes the file."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from kmeansd.inputs.preprocess.preprocessor import Preprocessor
from kmeansd.model.baseline import Baseline
from kmeansd.runtime.archive import check_version, pack, unpack
from kmeansd.schema import result
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.config import Scaling
from kmeansd_kernels.metric import MetricName

_VERSION = 2


@dataclass(slots=True, weakref_slot=True)
class Model:
    centroids: Floats  # in the data's units
    centers: Floats  # after caps, logs and scaling; under haversine, unit vectors in three dimensions
    counts: Floats  # the weight behind each centre
    metric: MetricName
    scaling: Scaling | None
    preprocessor: Preprocessor
    prices: Floats | None = field(default=None, kw_only=True)  # if size limits moved the borders
    names: list[str] | None = field(default=None, kw_only=True)  # of the clusters, if the fit made a profile
    sizes: list[int] | None = field(default=None, kw_only=True)  # their rows, likewise; `counts` has their weight
    # A fresh fit leaves a function that learns it. A model from 0.1.0 has none.
    baseline_source: "Baseline | Callable[[Model], Baseline] | None" = field(default=None, kw_only=True, repr=False)

    @property
    def baseline(self) -> Baseline | None:
        if callable(source := self.baseline_source):
            source = self.baseline_source = source(self)
        return source

    def __reduce__(self) -> tuple[Callable[[bytes], "Model"], tuple[bytes]]:
        """A pickle is the model's file, so that it too holds none of the rows that a baseline is learnt from."""
        return Model.from_bytes, (self.to_bytes(),)

    def describe_scaling(self) -> result.Scaling | None:
        """Return the `scaling` of a result, with arrays of its own."""
        if not self.scaling:
            return None
        described = result.Scaling(offset=self.scaling.offset.copy(), scale=self.scaling.scale.copy())
        names = self.preprocessor.feature_names if self.preprocessor.tails or self.preprocessor.places else []
        for tail in self.preprocessor.tails:
            name = names[tail.feature]
            if tail.is_capped:
                described.setdefault("caps", []).append(result.Cap(feature=name, low=tail.low, high=tail.high))
            if tail.divisor:
                described.setdefault("logs", []).append(result.Log(feature=name, divisor=tail.divisor))
        for place in self.preprocessor.places:
            described.setdefault("wraps", []).append(result.Wrap(feature=names[place.longitude], west=place.west))
        return described

    def describe_segments(self) -> dict[str, Any]:
        """Return the `names` and `sizes`, if the model has them."""
        return {name: value for name, value in (("names", self.names), ("sizes", self.sizes)) if value is not None}

    def _choose_version(self) -> int:
        """A model that format 1 holds whole is written in it, so that 0.1.0 can still read it."""
        is_new = self.preprocessor.kind == "table" or self.preprocessor.tails or self.metric == "haversine"
        return _VERSION if is_new or self.prices is not None or self.centers is self.centroids else 1

    def to_bytes(self) -> bytes:
        """The optional arrays go first, since a damaged archive can lose its last entries unnoticed."""
        arrays = baseline.to_dict() if (baseline := self.baseline) else {}
        arrays |= {"offset": self.scaling.offset, "scale": self.scaling.scale} if self.scaling else {}
        arrays |= {} if self.prices is None else {"prices": self.prices}
        arrays |= {"centroids": self.centroids, "centers": self.centers, "counts": self.counts}
        if self.centers is self.centroids:  # They are, after a sparse fit, and may take gigabytes.
            del arrays["centers"]
        fields = {"version": self._choose_version(), "metric": self.metric, "recipe": self.preprocessor}
        return pack(fields | self.describe_segments() | arrays)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        stored = unpack(content)
        check_version(stored, _VERSION, "model")
        scaling = Scaling(stored["offset"], stored["scale"]) if stored.keys() & {"offset", "scale"} else None
        preprocessor = Preprocessor.from_dict(stored["recipe"])
        arrays = stored["centroids"], stored.get("centers", stored["centroids"]), stored["counts"]
        extras: dict[str, Any] = {name: stored.get(name) for name in ("prices", "names", "sizes")}
        baseline = Baseline.from_dict(stored)
        return cls(*arrays, stored["metric"], scaling, preprocessor, baseline_source=baseline, **extras)
