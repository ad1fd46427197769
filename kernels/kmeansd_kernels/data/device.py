"""Rows that already lie on a GPU, as a CuPy view of the caller's tensor."""

from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kmeansd_kernels.arrays import Numbers

INSTALL_ADVICE = "Run `make serve`, or `pip install '.[gpu]'`, in the kmeansd folder."
COPY_ADVICE = "Set device=cpu to copy the tensor to the host."
_ALIGNMENT = 16  # bytes: the Triton kernels are compiled for arrays that start at a multiple of this


@dataclass(frozen=True, slots=True, eq=False)
class DeviceValues:
    """It has a NumPy array's shape and type, and indexing it downloads just those values. They are never written."""

    xp: ModuleType
    array: Any  # with any strides
    card: int  # CUDA's number for the GPU
    is_bfloat16: bool = False  # `array` then holds the bits as uint16, and the values are read as float32.

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(self.array.size)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.is_bfloat16 else self.array.dtype)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, which: Any) -> Numbers:
        with self.xp.cuda.Device(self.card):
            taken: Numbers = self.select(which).array.get()
        return widen_bfloat16(taken) if self.is_bfloat16 else taken

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Numbers:
        return np.asarray(self[:], dtype)

    def select(self, which: Any) -> "DeviceValues":
        """Index the values and leave them on the card. A slice gives a view, and indices give a copy."""
        with self.xp.cuda.Device(self.card):
            return replace(self, array=self.array[self.xp.asarray(which) if isinstance(which, np.ndarray) else which])

    def reshape(self, *shape: int) -> "DeviceValues":
        with self.xp.cuda.Device(self.card):
            return replace(self, array=self.array.reshape(shape))

    def is_usable_as(self, dtype: DTypeLike) -> bool:
        """Tell whether kernels can read the values where they lie."""
        return bool(
            self.array.dtype == dtype and self.array.flags.c_contiguous and not self.array.data.ptr % _ALIGNMENT
        )

    def convert(self, dtype: DTypeLike) -> Any:
        """Return a CuPy array that kernels can read, copied only if need be. The card must be the current one."""
        if self.is_usable_as(dtype):
            return self.array
        if self.is_bfloat16:
            return widen_bfloat16(self.array).astype(dtype, copy=False)
        return self.array.astype(dtype, order="C")


def describe_refusal(name: str) -> str:
    return f"{name} needs every row on the host, so it cannot take a tensor on a GPU. {COPY_ADVICE}"


def widen_bfloat16(bits: Any) -> Any:
    """Return float32, in NumPy or CuPy. A bfloat16 is the upper half of one, so this is exact."""
    wide = bits.astype(np.uint32, order="C")
    wide <<= 16
    return wide.view(np.float32)
