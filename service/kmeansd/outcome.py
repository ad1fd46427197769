"""Everything that a writer may draw on, after a fit or a prediction."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from kmeansd.inputs.recipe import Prepared
from kmeansd.model import Model
from kmeansd.result import Prediction, Result, Step
from kmeansd_kernels.arrays import Floats, Labels

AnswerT = TypeVar("AnswerT", bound=Result | Prediction, covariant=True)


@dataclass(slots=True)
class Outcome(Generic[AnswerT]):
    result: AnswerT
    prepared: Prepared
    model: Model
    labels: Labels  # for each row of `prepared.values`: for a picture, each distinct colour
    distances: Floats | None  # likewise; there whenever the output or the profile needs them
    history: list[Step] | None = None  # there after a fit whose output is a plot or its steps
    start: Step | None = None  # with `history`: where its first iteration began


AnyOutcome = Outcome[Result | Prediction]
