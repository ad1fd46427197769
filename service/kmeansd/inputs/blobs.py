"""Generates datasets of Gaussian blobs, and writes them as NPY a block at a time."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from kmeansd.inputs.readers.npy import build_npy_header
from kmeansd.schema.limits import DEFAULT_LIMITS
from kmeansd_kernels.arrays import Floats

_BLOCK_VALUES = 2**20

Center = Annotated[list[Annotated[float, Field(ge=-1e100, le=1e100)]], Field(min_length=1)]


class Blobs(BaseModel):
    """Gaussian blobs."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, strict=True)

    centers: Annotated[int, Field(ge=1, le=2**31)] | Annotated[list[Center], Field(min_length=1)] = Field(
        3, description="A matrix, or how many to draw between -10 and 10."
    )
    columns: int = Field(2, ge=1, le=DEFAULT_LIMITS.columns, description="The length of the centres that are drawn.")
    rows_per_center: int = Field(100, ge=1, le=2**40)
    std: float = Field(1.0, ge=0, le=1e100, description="The standard deviation around each centre.")
    seed: int = Field(0, ge=0, le=2**63 - 1)

    @field_validator("centers")
    @classmethod
    def _check_rectangular(cls, centers: int | list[list[float]]) -> int | list[list[float]]:
        if isinstance(centers, list) and len(set(map(len, centers))) > 1:
            raise ValueError("must have rows of one length")
        return centers

    @property
    def center_shape(self) -> tuple[int, int]:
        if isinstance(self.centers, int):
            return self.centers, self.columns
        return len(self.centers), len(self.centers[0])

    @property
    def center_bytes(self) -> int:
        return 8 * math.prod(self.center_shape)

    def write(self, path: Path, check: Callable[[], None]) -> Floats:
        """Write the rows, and return the true centres."""
        rng = np.random.default_rng(self.seed)
        shape = n_centers, n_features = self.center_shape
        centers = rng.uniform(-10, 10, shape) if isinstance(self.centers, int) else np.array(self.centers)
        n_rows, step = n_centers * self.rows_per_center, max(_BLOCK_VALUES // n_features, 1)
        with path.open("wb") as file:
            file.write(build_npy_header(np.dtype(np.float64), (n_rows, n_features)))
            for first in range(0, n_rows, step):
                check()
                block = centers[np.arange(first, min(first + step, n_rows)) % n_centers]
                file.write((block + self.std * rng.standard_normal(block.shape)).data)
        return centers
