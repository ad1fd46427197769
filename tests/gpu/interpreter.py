"""A stand-in for the CUDA driver. It takes a real cubin, checks each launch against it, and interprets its source.

Triton's interpreter is made stricter on the way: memory is bounds-checked, and products round as on tensor cores.
"""

import ctypes
import dataclasses
import operator
import re
import threading
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import numba
import numpy as np
import triton
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

COMPILED = {}  # by cubin
INTERPRETING = threading.RLock()  # the interpreter patches `triton.language`, so nothing else may use that meanwhile
BUILDER = interpreter.interpreter_builder
BUILDER.options = dataclasses.replace(BUILDER.options, sanitize_overflow=False)
TENSOR_CORE_DEPTH = 16
_SHAPED = {}
_C_FMA = ctypes.CFUNCTYPE(*4 * [ctypes.c_double])(("fma", ctypes.CDLL("libm.so.6")))


def compile_and_note(source, compile_kernel=triton.compile, **how):
    with INTERPRETING:
        compiled = compile_kernel(source, **how)
    COMPILED[compiled.asm["cubin"]] = compiled
    return compiled


triton.compile = compile_and_note


class Module:
    def __init__(self, device):
        self.device = device

    def load(self, cubin):
        self.compiled = COMPILED[cubin]
        assert self.compiled.metadata.target.arch == self.device.capability

    def get_function(self, name):
        assert name == self.compiled.name
        self.device.kernels.append(Function(self.compiled, self.device))
        return self.device.kernels[-1]


class Function:
    def __init__(self, compiled, device):
        self.device = device
        self.compiled, self.name, self.ptr = compiled, compiled.name, self
        self.card = device.card
        self.shared_limit = 48 * 1024
        self.parameters = re.findall(rf"\.param \.\w(\d+)( \.ptr)?[^\n]* {self.name}_param_\d+", compiled.asm["ptx"])
        self.threads = int(re.search(r"\.reqntid (\d+)", compiled.asm["ptx"])[1])

    def __call__(self, *launch):
        self.device.queue(lambda: self._run(*launch))

    def _run(self, grid, block, arguments, shared):
        metadata, source = self.compiled.metadata, self.compiled.src
        assert self.card == self.device.card, "A kernel was launched on a card that had not loaded it"
        assert block == (self.threads,)
        assert metadata.shared <= shared <= self.shared_limit
        assert grid[0] >= 1
        assert not metadata.global_scratch_size
        assert not metadata.profile_scratch_size
        given = [_parameter_for(each) for each in arguments[:-2]] + [(64, True)] * 2
        assert given == [(int(bits), bool(pointer)) for bits, pointer in self.parameters]
        assert [each.tobytes() for each in arguments[-2:]] == [bytes(8)] * 2  # null pointers
        leaves = iter(arguments)
        named = {name: _bind(kind, leaves) for name, kind in source.signature.items() if kind != "constexpr"}
        named |= {source.fn.arg_names[position]: value for (position,), value in source.constants.items()}
        if self.device.dry:
            return
        with INTERPRETING, _emulation(self.device, [each.host for each in arguments if getattr(each, "ndim", 0)]):
            BUILDER.set_grid_dim(grid[0], 1, 1)
            for program in reversed(range(grid[0])):  # no kernel may count on an order
                BUILDER.set_grid_idx(program, 0, 0)
                source.fn(**named)


def _parameter_for(argument):
    if isinstance(argument, np.ndarray):
        raise TypeError("A host array was passed to a kernel")
    return (8 * argument.itemsize, False) if isinstance(argument, np.generic) else (64, True)


def _bind(kind, leaves):
    if isinstance(kind, tuple):
        return type(kind)(*(_bind(each, leaves) for each in kind))
    leaf, triton_type = next(leaves), tl.str_to_ty(kind, None)
    if triton_type.is_ptr():
        host = leaf.host
        assert host.dtype == interpreter._get_np_dtype(triton_type.element_ty)
        assert host.flags.c_contiguous
        assert host.ctypes.data % 16 == 0
        return tl.tensor(TensorHandle(np.array([host.ctypes.data], np.uint64), triton_type), triton_type)
    assert leaf.dtype == interpreter._get_np_dtype(triton_type)
    return tl.tensor(TensorHandle(np.array([leaf]), triton_type), triton_type)


@cache
def _rewritten(function):
    return interpreter.FunctionRewriter(function).rewrite_ast()


@contextmanager
def _emulation(device, arrays):
    scope = interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    scope.set_attr(tl.tensor, "__index__", lambda self: int(self.handle.data.item()))
    scope.set_attr(triton.JITFunction, "__call__", lambda self, *given, **named: _rewritten(self.fn)(*given, **named))
    scope.set_attr(BUILDER, "create_dot", _tensor_core_dot)
    scope.set_attr(BUILDER, "create_fma", _fused)
    scope.set_attr(tl.tensor, "__init__", _make_tensor)
    scope.set_attr(tl.block_type, "__init__", _make_block_type)
    _check_bounds(scope, device, arrays)
    try:
        with np.errstate(over="ignore", under="ignore", invalid="raise"):
            yield
    finally:
        scope.restore()


def _make_block_type(self, element, shape, make=tl.block_type.__init__):
    """This and `_make_tensor` only remember what Triton works out afresh for every operation, at half the run time."""
    key = element.name, *map(operator.index, shape)
    if key not in _SHAPED:
        make(self, element, shape)
        _SHAPED[key] = vars(self)
    self.__dict__ = _SHAPED[key]


def _make_tensor(self, handle, kind, make=tl.tensor.__init__):
    if kind.name not in _SHAPED:
        make(self, None, kind)
        _SHAPED[kind.name] = vars(self)
    self.__dict__ = _SHAPED[kind.name] | {"handle": handle}


def _check_bounds(scope, device, arrays):
    """A pointer remembers nothing of its array, so all that one access touches must lie in a single argument."""
    extents = [(array.ctypes.data, array.ctypes.data + array.nbytes) for array in arrays]

    def checked(operation, pointers_at, mask_at):
        def access(*arguments):
            pointers, mask = np.broadcast_arrays(arguments[pointers_at].data, arguments[mask_at].data)
            touched = pointers[mask.astype(bool)]
            device.accesses += touched.size
            if touched.size:
                low, high = int(touched.min()), int(touched.max())
                if not any(start <= low and high < end for start, end in extents):
                    raise IndexError("A kernel reached outside its arrays")
            return operation(*arguments)

        return access

    for name, positions in {"masked_load": (0, 1), "masked_store": (0, 2), "atomic_rmw": (1, 3)}.items():
        scope.set_attr(BUILDER, f"create_{name}", checked(getattr(BUILDER, f"create_{name}"), *positions))


def _tensor_core_dot(left, right, start, *_):
    """Float32 inputs are cut to TF32, and the running sum is truncated, not rounded."""
    ours, theirs = (_to_tf32(each.data).astype(np.float64) for each in (left, right))
    total = start.data
    for first in range(0, len(theirs), TENSOR_CORE_DEPTH):
        exact = total + ours[:, first : first + TENSOR_CORE_DEPTH] @ theirs[first : first + TENSOR_CORE_DEPTH]
        total = (exact.view(np.uint64) >> 29 << 29).view(np.float64).astype(np.float32)
    return TensorHandle(total, start.dtype.scalar)


def _fused(left, right, start):
    """The interpreter rounds twice. Float64 holds a float32 product exactly; for float64, the C library is asked."""
    if start.data.dtype == np.float32:
        return TensorHandle((left.data.astype(np.float64) * right.data + start.data).astype(np.float32), tl.float32)
    return TensorHandle(_fma(left.data, right.data, start.data), tl.float64)


@numba.vectorize
def _fma(left, right, start):
    return _C_FMA(left, right, start)


def _to_tf32(values):
    return (values.view(np.uint32) >> 13 << 13).view(np.float32) if values.dtype == np.float32 else values
