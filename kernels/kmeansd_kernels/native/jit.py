"""How functions are compiled, and where the machine code is kept."""

import functools
import os
import pickle
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching, event

from kmeansd_kernels.native.boxing import SignalSafeCompiler
from kmeansd_kernels.native.digest import source_digest

Function = TypeVar("Function", bound=Callable[..., Any])

# A folder that is unreadable, read-only or full, or a file cut short by a power failure, only costs compile time.
_CACHE_TROUBLE = OSError, EOFError, pickle.UnpicklingError


def kernel(function: Function) -> Function:
    """Callable from Python; releases the GIL; cached on disk."""
    compiled: Any = numba.njit(
        function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, pipeline_class=SignalSafeCompiler
    )
    compiled._cache = _Cache(function)
    return compiled  # type: ignore[no-any-return]


def routine(function: Function) -> Function:
    """For other compiled code. It cannot allocate, and in return counts no references, which threads fight over."""
    return _internal(function, _nrt=False)


def inline(function: Function) -> Function:
    """A `routine` that is small enough to copy into each caller."""
    return _internal(function, _nrt=False, forceinline=True)


def allocating(function: Function) -> Function:
    """For kernels to call, where arrays must be made."""
    return _internal(function, _nrt=True)


def _internal(function: Function, **options: bool) -> Function:
    compiled: Function = numba.njit(
        function, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, **options
    )
    return compiled


def on_first_compile(notify: Callable[[], None]) -> AbstractContextManager[object]:
    """Within this context, `notify` is called once, just before a function that is not cached is compiled."""
    notify_once = functools.cache(notify)

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, started: Any) -> None:
            # Numba also compiles helpers of its own while it loads from the cache.
            if isinstance(started.data["dispatcher"]._cache, _Cache):
                notify_once()

        def on_end(self, ended: Any) -> None:
            pass

    listening: AbstractContextManager[object] = event.install_listener("numba:compile", Listener())
    return listening


def _cache_folder() -> Path:
    if chosen := os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME"):
        return Path(chosen) / "kmeansd"
    try:
        return Path.home() / ".cache" / "kmeansd"
    except RuntimeError:  # This user has no home. In a shared folder such as /tmp, others could plant machine code.
        return Path(__file__).with_name("__pycache__")


class _Locator(caching._CacheLocator):  # type: ignore[misc]
    """Files code under its source's digest, so reinstalls and checkouts share it and versions never clash."""

    def __init__(self, function: Any, file: str) -> None:
        self._py_file = file
        self._line = function.__code__.co_firstlineno
        self._digest = source_digest(Path(file))

    def get_cache_path(self) -> str:
        return str(_cache_folder() / f"numba-{numba.__version__}" / self._digest)

    def get_source_stamp(self) -> str:
        return self._digest

    def get_disambiguator(self) -> str:
        return str(self._line)

    @classmethod
    def from_function(cls, function: Any, file: str) -> "_Locator":
        return cls(function, file)


class _CacheImpl(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _CacheImpl

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except _CACHE_TROUBLE:
            with suppress(OSError):
                self.flush()  # empties the index, which saving would read again
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(*_CACHE_TROUBLE):
            super().save_overload(signature, compiled)
