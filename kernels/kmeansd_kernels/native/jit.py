"""How functions are compiled."""

import functools
import logging
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numba
from llvmlite import binding
from numba.core import compiler, cpu, pythonapi
from numba.extending import overload

from kmeansd_kernels.native.cache import CodeCache

Function = TypeVar("Function", bound=Callable[..., Any])

KERNELS: dict[str, Any] = {}  # by their caches' names
_COMPILING = "kmeansd is compiling its kernels for this CPU, which takes up to a minute. Later runs reuse them."
_notifiers = [functools.cache(lambda: logging.getLogger("kmeansd").warning(_COMPILING))]


def kernel(function: Function) -> Function:
    """Compile a function that Python can call. It releases the GIL, and is cached on disk."""
    compiled: Any = numba.njit(
        function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, pipeline_class=_SignalSafeCompiler
    )
    compiled._cache = CodeCache(function, on_miss=lambda: _notifiers[-1]())
    KERNELS[compiled._cache.name] = compiled
    return compiled  # type: ignore[no-any-return]


def routine(function: Function) -> Function:
    """Compile a function for compiled callers. It cannot allocate, so it counts no references, which slows threads."""
    return _internal(function, _nrt=False)


def inline(function: Function) -> Function:
    """Compile a `routine` that is copied into each caller."""
    return _internal(function, _nrt=False, forceinline=True)


def allocating(function: Function) -> Function:
    """Compile a function for compiled callers that may make arrays."""
    return _internal(function, _nrt=True)


def implements(declared: Callable[..., Any], owner: type, allocates: bool = False) -> Callable[[Function], Function]:
    """Make compiled calls of `declared` run this function when their first argument is the named tuple `owner`.

    Numba cannot cache a kernel that takes a function as an argument, so generic kernels dispatch on a type instead.
    """

    def register(function: Function) -> Function:
        options = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": allocates, "forceinline": not allocates}
        resolve = overload(declared, jit_options=options, strict=False)
        resolve(lambda first, *_: function if first.instance_class is owner else None)
        return function

    return register


def _internal(function: Function, **options: bool) -> Function:
    compiled: Function = numba.njit(
        function, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, **options
    )
    return compiled


@contextmanager
def on_first_compile(notify: Callable[[], None]) -> Iterator[None]:
    """Call `notify` once, just before a kernel is compiled. Outside this context, a warning is logged instead."""
    _notifiers.append(notify_once := functools.cache(notify))
    try:
        yield
    finally:
        _notifiers.remove(notify_once)


# Returning results without running Python code.
#
# Numba runs Python to build each array or named tuple that it returns, and crashes if a signal handler raises there, as
# Ctrl-C's does. Our kernels call C functions instead. Other users of Numba in the process are not affected.

_BUILTINS = {"kmeansd_unpickle": functools.cache(pickle.loads), "kmeansd_new_tuple": tuple.__new__}
for _name, _function in _BUILTINS.items():
    binding.add_symbol(_name, id(_function))


class _PythonApi(pythonapi.PythonAPI):  # type: ignore[misc]
    def unserialize(self, pickled: Any) -> Any:
        fields = self.builder.load(pickled)
        address, length = (self.builder.extract_value(fields, index) for index in (0, 1))
        content = self.bytes_from_string_and_size(address, self.builder.zext(length, self.py_ssize_t))
        unpickled = self.call_function_objargs(self.get_c_object("kmeansd_unpickle"), [content])
        self.decref(content)
        return unpickled

    def call(self, named_tuple: Any, items: Any) -> Any:
        """Build a named tuple, which is the only thing that a kernel's wrapper calls for."""
        return self.call_function_objargs(self.get_c_object("kmeansd_new_tuple"), [named_tuple, items])


class _Context(cpu.CPUContext):  # type: ignore[misc]
    def get_python_api(self, builder: Any) -> _PythonApi:
        return _PythonApi(self, builder)


class _SignalSafeCompiler(compiler.Compiler):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.targetctx.__class__ = _Context  # This context is the compiler's own copy.
