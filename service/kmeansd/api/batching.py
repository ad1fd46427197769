"""Single rows that reach a model in one turn of the event loop are labelled together, for about the cost of one."""

import asyncio
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kmeansd import pipeline
from kmeansd.inputs.source import Matrix
from kmeansd.model import Model
from kmeansd.schema.errors import BadInputError
from kmeansd.schema.options import Options
from kmeansd.schema.result import Prediction
from kmeansd_kernels.arrays import Numbers
from kmeansd_kernels.control import Control
from kmeansd_kernels.resources import Resources

_MAX_PRODUCTS = 100_000  # a batch then runs on the back end that a lone row would, and so rounds the same
_NO_OPTIONS = Options.parse({})


@dataclass
class _Batch:
    model: Model
    control: Control
    rows: list[Numbers] = field(default_factory=list)

    @cached_property
    def prediction(self) -> Prediction | None:
        try:
            return pipeline.predict(
                Matrix(np.concatenate(self.rows)), self.model, _NO_OPTIONS, control=self.control
            ).result
        except BadInputError:
            return None


class Batcher:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._open: dict[str, _Batch] = {}

    async def label(self, identifier: str, model: Model, matrix: Matrix) -> Prediction | None:
        """None if the rows must be labelled by themselves, which is also how a bad one gets its own message."""
        if matrix.values.shape != (1, model.preprocessor.width):
            return None
        batch = self._open.get(identifier)
        if batch is None or (len(batch.rows) + 1) * model.centers.size > _MAX_PRODUCTS:
            batch = self._open[identifier] = _Batch(model, Control(resources=self._resources))
        place = slice(len(batch.rows), len(batch.rows) + 1)
        batch.rows.append(matrix.values)
        await asyncio.sleep(0)
        self._open.pop(identifier, None)
        if (whole := batch.prediction) is None:
            return None
        labels, distances = whole.labels[place], whole.distances[place]
        return Prediction(k=whole.k, error=distances.item(), model=identifier, labels=labels, distances=distances)
