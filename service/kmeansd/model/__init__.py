"""What a fit leaves behind: enough to label new rows, or to carry on. docs/storage.md describes the file."""

from dataclasses import dataclass
from typing import Self

from kmeansd.inputs.preprocess.preprocessor import Preprocessor
from kmeansd.runtime.archive import check_version, pack, unpack
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.config import Scaling
from kmeansd_kernels.metric import MetricName

_VERSION = 1


@dataclass(slots=True, weakref_slot=True)
class Model:
    centroids: Floats  # in the data's units
    centers: Floats  # after scaling
    counts: Floats  # the weight behind each centre
    metric: MetricName
    scaling: Scaling | None
    preprocessor: Preprocessor

    def to_bytes(self) -> bytes:
        """The optional arrays go first, since a damaged archive can lose its last entries unnoticed."""
        arrays = {"offset": self.scaling.offset, "scale": self.scaling.scale} if self.scaling else {}
        arrays |= {"centroids": self.centroids, "centers": self.centers, "counts": self.counts}
        return pack({"version": _VERSION, "metric": self.metric, "recipe": self.preprocessor, **arrays})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        stored = unpack(content)
        check_version(stored, _VERSION, "model")
        scaling = Scaling(stored["offset"], stored["scale"]) if stored.keys() & {"offset", "scale"} else None
        preprocessor = Preprocessor.from_dict(stored["recipe"])
        return cls(stored["centroids"], stored["centers"], stored["counts"], stored["metric"], scaling, preprocessor)
