"""A tensor that offers nothing but DLPack, so that tests need no PyTorch."""

import ctypes

import numpy as np

BFLOAT, FLOAT8 = 4, 10  # type codes of dlpack.h
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
_get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor:
    """It exports an array of NumPy or CuPy, under another type code if one is given."""

    def __init__(self, array, code=None):
        self._array, self._code = array, code

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, **requests):
        capsule = self._array.__dlpack__(**requests)
        if self._code:
            name = _get_name(capsule)
            ctypes.c_uint8.from_address(_get_pointer(capsule, name) + _CODE_OFFSETS[name]).value = self._code
        return capsule


class OldTensor(Tensor):
    """It knows only DLPack before version 1."""

    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


def cut_to_bfloat16(values):
    """Return the bits, and the float32 values that they stand for."""
    bits = values.astype(np.float32).view(np.uint32)
    return (bits // 65536).astype(np.uint16), (bits & 0xFFFF0000).view(np.float32)
