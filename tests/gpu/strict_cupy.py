"""A stand-in for CuPy, over NumPy, that refuses whatever real CuPy refuses or gets silently wrong.

Device and host arrays never mix or convert by themselves. A name or keyword is allowed only if the installed CuPy has
it. Fresh memory holds junk, memory is limited, and every wait for the device is counted. A thread stands for a stream.
An array or a kernel may be used only while the card that it was made on is the current one.
"""

import inspect
import re
import threading
import weakref
from functools import partial
from types import ModuleType, SimpleNamespace

import cupy as real
import numpy as np

from tests.gpu.interpreter import Module

# Compute capability: multiprocessors are few so that programs must stride; shared memory is the real device's.
SHARED_BYTES = {75: 65536, 80: 166912, 89: 101376, 90: 232448, 100: 232448, 120: 101376}
PROCESSORS = 1
CPU, CUDA, LEGACY_STREAM = 1, 2, 1  # as DLPack numbers them
WAITING = {"flatnonzero", "bincount", "nonzero", "unique", "argsort"}


def check_keywords(function, keywords):
    try:
        allowed = inspect.signature(function).parameters
    except ValueError:  # compiled, with its signature as its docstring's first line
        allowed = re.findall(r"(\w+)=", function.__doc__.splitlines()[0])
    if unknown := set(keywords) - set(allowed):
        raise TypeError(f"CuPy's {function.__name__} takes no {unknown}")


def unwrap(value):
    if isinstance(value, DeviceArray):
        return value.host
    if isinstance(value, np.ndarray):
        raise TypeError("A host array was mixed with device arrays")
    return type(value)(map(unwrap, value)) if isinstance(value, list | tuple) else value


class DeviceArray:
    __array_ufunc__ = None

    def __init__(self, device, host):
        self.device, self._host, self._thread = device, np.asarray(host), threading.get_ident()
        self.card = device.card
        if self.host.base is None:
            device.charge(self.host)

    @property
    def host(self):
        assert threading.get_ident() == self._thread, "An array was used on a stream other than the one that made it"
        assert self.card == self.device.card, "An array was used while another card was the current one"
        return self._host

    def __array__(self, *arguments, **keywords):
        raise TypeError("A device array was converted to a host array implicitly")

    def __dlpack_device__(self):
        return CUDA, self.card

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """The capsule is NumPy's, so only `StrictCupy.from_dlpack` may take it, unless a download was asked for."""
        if dl_device == (CPU, 0):
            self.device.downloaded += self.nbytes
            return self._host.copy().__dlpack__(max_version=max_version)
        assert stream == LEGACY_STREAM, "The consumer of a device array named no stream"
        assert self.card == self.device.card, "PyTorch exports only from the current card"
        return self._host.__dlpack__(max_version=max_version)

    def __getattr__(self, name):
        model = getattr(real.ndarray, name)
        if name in {"shape", "dtype", "ndim", "size", "nbytes", "flags"}:
            return getattr(self._host, name)
        if name == "data":
            return _like(real.cuda.MemoryPointer, ptr=self._host.ctypes.data)
        if name == "T":
            return DeviceArray(self.device, self.host.T)
        return self.device.lift(getattr(self.host, name), model)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[position] for position in range(len(self)))

    def __getitem__(self, index):
        return DeviceArray(self.device, self.host[unwrap(index)])

    def __setitem__(self, index, value):
        self.host[unwrap(index)] = unwrap(value)

    def get(self, out=None):
        self.device.wait()
        self.device.downloaded += self.nbytes
        if out is None:
            return self.host.copy()
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        out[...] = self.host
        return out

    def fill(self, value):
        self.device.queue(partial(self.host.fill, value))

    def set(self, array):
        assert (type(array), array.shape, array.dtype) == (np.ndarray, self.shape, self.dtype)
        assert self.host.flags.c_contiguous
        self.device.uploaded += array.nbytes
        self.host[...] = array


def _forward(name):
    def method(self, *others):
        return DeviceArray(self.device, getattr(self.host, name)(*unwrap(others)))

    def in_place(self, other):
        getattr(self.host, name)(unwrap(other))
        return self

    setattr(DeviceArray, name, in_place if name in ("__iadd__", "__ilshift__") else method)


_ARITHMETIC = ["add", "iadd", "sub", "mul", "rmul", "truediv", "floordiv", "matmul", "ilshift", "invert"]
for _name in [*_ARITHMETIC, "and", "eq", "ne", "lt", "gt", "le", "ge"]:
    _forward(f"__{_name}__")
for _kind in [int, float, bool]:
    setattr(DeviceArray, f"__{_kind.__name__}__", lambda self, kind=_kind: kind(self.get()[()]))


class Stream:
    """While it captures, the thread's launches and fills are kept for the graph, and nothing else may be done."""

    def __init__(self, device, **keywords):
        check_keywords(real.cuda.Stream.__init__, keywords)
        self.device = device

    def use(self):
        return self

    __enter__ = use

    def __exit__(self, *_):
        pass

    def synchronize(self):
        self.device.wait()

    def begin_capture(self):
        self.device.captured[threading.get_ident()] = []

    def end_capture(self):
        work = self.device.captured.pop(threading.get_ident())
        return _like(real.cuda.Graph, launch=lambda: [each() for each in work])


class Card:
    def __init__(self, device, number):
        self.current, self.number = device.current, number

    def use(self):
        self.current.card = self.number

    def __enter__(self):
        self.previous = getattr(self.current, "card", 0)
        self.use()

    def __exit__(self, *_):
        self.current.card = self.previous


class StrictCupy(ModuleType):
    def __init__(self, capability=90, memory=1 << 32, dry=False):
        """A `dry` device compiles and checks each launch but runs nothing, and its fresh memory holds ones."""
        super().__init__("cupy")
        self.capability, self.memory, self.dry = capability, memory, dry
        self.used = self.held = self.waits = self.uploaded = self.downloaded = self.accesses = 0
        self.lasting_error = None  # as after an illegal access, it comes back from every call
        self.kernels = []  # every one that has been loaded
        self.captured = {}  # by thread
        self.current = threading.local()
        self._accounts = threading.RLock()
        self.cuda = _like(
            real.cuda,
            Device=partial(Card, self),
            Module=lambda: Module(self),
            Stream=partial(Stream, self),
            get_current_stream=partial(Stream, self),
            alloc_pinned_memory=lambda size: bytearray(b"\xa5" * (size + 512)),
            driver=_like(real.cuda.driver, funcSetAttribute=self._set_attribute),
            runtime=_like(
                real.cuda.runtime,
                getDevice=lambda: self.card,
                getDeviceCount=lambda: 1,
                getDeviceProperties=self._properties,
                memGetInfo=lambda: self.raise_lasting_error() or (self.memory - self.held, self.memory),
            ),
        )

    def __getattr__(self, name):
        return self.lift(getattr(np, name), getattr(real, name))

    @property
    def card(self):
        return getattr(self.current, "card", 0)

    def from_dlpack(self, producer):
        """As in CuPy, the producer's card is made current and told of its stream. The view cannot be written."""
        kind, card = producer.__dlpack_device__()
        if kind != CUDA:
            raise TypeError(f"Unsupported array type: {kind}")
        with self.cuda.Device(card):
            capsule = producer.__dlpack__(stream=LEGACY_STREAM, max_version=(1, 0), copy=None)
            view = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
            view.flags.writeable = False
            return DeviceArray(self, view)

    def queue(self, work):
        if threading.get_ident() in self.captured:
            self.captured[threading.get_ident()].append(work)
        else:
            work()

    def raise_lasting_error(self):
        if self.lasting_error:
            raise self.lasting_error()

    def wait(self):
        self.raise_lasting_error()
        assert threading.get_ident() not in self.captured, "A capturing stream was waited for"
        self.waits += 1

    def lift(self, function, model):
        def on_device(*arguments, **keywords):
            check_keywords(model, keywords)
            self.waits += function.__name__ in WAITING
            result = function(*unwrap(arguments), **{name: unwrap(value) for name, value in keywords.items()})
            return None if result is None else DeviceArray(self, result)

        return on_device

    def asarray(self, array, dtype=None, order="K"):
        if isinstance(array, DeviceArray):
            converted = np.asarray(array.host, dtype, order=order)
            return array if converted is array.host else DeviceArray(self, converted)
        assert isinstance(array, np.ndarray)
        self.uploaded += array.nbytes
        return DeviceArray(self, np.array(array, dtype, order=order))

    def empty(self, shape, dtype=np.float64):
        junk = np.nan if np.dtype(dtype).kind == "f" else np.array(0x5A5A5A5A).astype(dtype)
        return DeviceArray(self, np.full(shape, 1 if self.dry else junk, dtype))

    def get_default_memory_pool(self):
        """It holds on to whatever is freed, until it is told to let go."""
        self.raise_lasting_error()
        return _like(
            real.cuda.MemoryPool,
            used_bytes=lambda: self.used,
            free_bytes=lambda: self.held - self.used,
            free_all_blocks=lambda: setattr(self, "held", self.used),
        )

    def charge(self, host):
        assert threading.get_ident() not in self.captured, "A graph would point to memory that it does not own"
        with self._accounts:
            if self.used + host.nbytes > self.memory:
                raise real.cuda.memory.OutOfMemoryError(host.nbytes, self.used)
            self.used += host.nbytes
            self.held = max(self.held, self.used)
        weakref.finalize(host, self._refund, host.nbytes)

    def _refund(self, size):
        with self._accounts:
            self.used -= size

    def _properties(self, device):
        major, minor = divmod(self.capability, 10)
        return {"name": b"Emulated GPU", "major": major, "minor": minor, "multiProcessorCount": PROCESSORS}

    def _set_attribute(self, function, attribute, value):
        assert attribute == real.cuda.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        assert value <= SHARED_BYTES[self.capability], f"{function.name} needs more shared memory than the device has"
        function.shared_limit = value


def _like(model, **members):
    assert all(hasattr(model, name) for name in members)
    return SimpleNamespace(**members)
