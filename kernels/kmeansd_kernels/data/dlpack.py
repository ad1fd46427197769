"""Takes any object with `__dlpack__`, such as a tensor of PyTorch, CuPy or JAX, without importing its library."""

import ctypes
import importlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from kmeansd_kernels.arrays import Numbers
from kmeansd_kernels.data.device import COPY_ADVICE, INSTALL_ADVICE, DeviceValues, widen_bfloat16
from kmeansd_kernels.errors import BadDataError, DeviceUnavailableError

# These numbers, and the structures below, are those of dlpack.h.
_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_UINT, _BFLOAT, _BOOL = 1, 4, 6
_EXPORT_ERRORS = (AttributeError, BufferError, RuntimeError, TypeError, ValueError)  # Libraries differ.

_get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """This is the start of a `DLTensor`, as far as its type."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


class _Export:
    """Hands a tensor to NumPy or CuPy, with bfloat16 and booleans relabelled as unsigned integers of the same size.

    NumPy has no bfloat16. The label belongs to one export, so the caller's tensor is not touched.
    """

    def __init__(self, tensor: Any, **requests: Any) -> None:
        self._tensor, self._requests, self.is_bfloat16 = tensor, requests, False

    def __dlpack_device__(self) -> Any:
        return self._tensor.__dlpack_device__()

    def __dlpack__(self, **requests: Any) -> Any:
        capsule = self._tensor.__dlpack__(**requests | self._requests)
        address = _get_pointer(capsule, name := _get_name(capsule))
        if name == b"dltensor":
            described = _Tensor.from_address(address)
        elif name == b"dltensor_versioned" and (versioned := _VersionedTensor.from_address(address)).major == 1:
            described = versioned.tensor
        else:
            return capsule  # The consumer refuses it.
        self.is_bfloat16 = (described.code, described.bits) == (_BFLOAT, 16)
        if self.is_bfloat16 or described.code == _BOOL:
            described.code = _UINT
        return capsule


def is_tensor(data: Any) -> bool:
    """Arrow's arrays do not count, since DLPack cannot describe their nulls or text."""
    if isinstance(data, np.ndarray):
        return _is_bfloat16(data)
    return _is_sparse_jax(data) or (hasattr(data, "__dlpack__") and not hasattr(data, "__arrow_c_array__"))


def _is_bfloat16(array: Numbers) -> bool:
    """JAX hands NumPy this type, which the package ml_dtypes defines."""
    return array.dtype.kind == "V" and array.dtype.name == "bfloat16"


def _is_sparse_jax(data: Any) -> bool:
    return hasattr(data, "nse") and hasattr(data, "todense")


def read_tensor(tensor: Any, to_host: bool = False) -> Numbers | DeviceValues:
    """Return a view of a tensor on the host or on a CUDA card. One on any other device is copied to the host."""
    if isinstance(tensor, np.ndarray):
        return widen_bfloat16(tensor.view(np.uint16)) if _is_bfloat16(tensor) else tensor
    if _is_sparse_jax(tensor) or "sparse" in str(getattr(tensor, "layout", "")):
        raise BadDataError("A sparse tensor cannot be read. Pass a SciPy sparse matrix, or a dense tensor.")
    # PyTorch will not export a tensor that requires grad, and would drop a pending negation.
    if hasattr(tensor, "resolve_neg"):
        tensor = tensor.detach().resolve_neg()
    with _explaining_failure(tensor):
        try:
            kind, card = tensor.__dlpack_device__()
            if to_host or kind not in (_CUDA, _CUDA_MANAGED):
                return _read_on_host(tensor, kind in (_CPU, _CUDA_HOST))
        except _EXPORT_ERRORS:
            # DLPack cannot describe a JAX array that spans devices, which JAX itself can gather.
            with suppress(*_EXPORT_ERRORS):
                return read_tensor(np.asarray(tensor.__array__()))
            raise
        return _view_on_card(tensor, int(card))


def read_on_host(tensor: Any) -> Numbers:
    return np.asarray(read_tensor(tensor, to_host=True))


def read_tensors_within(data: Any) -> Any:
    """Bring to the host the tensors that are a list's rows or a dict's columns. Anything else is returned as it is."""
    if isinstance(data, list | tuple) and data and is_tensor(data[0]):
        return [read_on_host(row) if is_tensor(row) else row for row in data]
    if isinstance(data, dict):
        return {name: read_on_host(column) if is_tensor(column) else column for name, column in data.items()}
    return data


def _read_on_host(tensor: Any, is_there: bool) -> Numbers:
    if is_there:
        export = _Export(tensor)
    else:  # Older versions of PyTorch cannot be asked for a device through DLPack.
        export = _Export(tensor.cpu()) if hasattr(tensor, "cpu") else _Export(tensor, dl_device=(_CPU, 0))
    array: Numbers = np.from_dlpack(export)
    return widen_bfloat16(array) if export.is_bfloat16 else array


def _view_on_card(tensor: Any, card: int) -> DeviceValues:
    """CuPy names its current stream on that card to the producer, which makes the stream wait for the values."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else "cannot be imported"
        raise DeviceUnavailableError(
            f"A tensor on a GPU needs CuPy, which {problem}. {INSTALL_ADVICE} {COPY_ADVICE}"
        ) from error
    export = _Export(tensor)
    with cupy.cuda.Device(card):
        array = cupy.from_dlpack(export)
    return DeviceValues(cupy, array, card, export.is_bfloat16)


@contextmanager
def _explaining_failure(tensor: Any) -> Iterator[None]:
    try:
        yield
    except _EXPORT_ERRORS as error:
        kind = f"type {getattr(tensor, 'dtype', 'unknown')}, on device {getattr(tensor, 'device', 'unknown')}"
        raise BadDataError(f"The tensor ({kind}) cannot be read through DLPack: {str(error)[:200]}") from error
