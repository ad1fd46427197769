"""An outcome holds everything that a writer may need after a fit or a prediction."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from kmeansd.inputs.preprocess.preprocessor import Prepared
from kmeansd.model import Model
from kmeansd.schema.result import Prediction, Result
from kmeansd_kernels.arrays import Floats, Labels
from kmeansd_kernels.config import Device, Scaling
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.sparse import Values
from kmeansd_kernels.metric import MetricName
from kmeansd_kernels.result import Snapshot

AnswerT = TypeVar("AnswerT", bound=Result | Prediction, covariant=True)
# This is the signature of `engine.predict`.
Predict = Callable[
    [Values, Floats, MetricName, Scaling | None, Device, Control, bool, Floats | None], tuple[Labels, Floats]
]


@dataclass(slots=True)
class Outcome(Generic[AnswerT]):
    result: AnswerT
    prepared: Prepared
    model: Model
    labels: Labels  # for each row of `prepared.values`: for a picture, each distinct colour
    distances: Floats | None  # likewise; there whenever the output or the profile needs them
    control: Control  # the request's, under which describing and writing go on
    path: list[Snapshot] = field(default_factory=list)  # of a fit that may be drawn, or that has a history
    predict: Predict = field(kw_only=True)  # labels the sampled rows of each drawn frame


AnyOutcome = Outcome[Result | Prediction]
