"""How functions are compiled, and where the machine code is kept."""

import functools
import hashlib
import os
import pickle
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching, event, serialize

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent.parent
_OWN_IMPORT = re.compile(r"^from kmeansd_kernels\.([\w.]+) import", re.MULTILINE)
# A folder that is unreadable, read-only or full, or a file cut short by a power failure, only costs compile time.
_CACHE_TROUBLE = OSError, EOFError, pickle.UnpicklingError

# Numba calls this for each array or named tuple that it returns, and crashes if Ctrl-C interrupts it. Behind a cache
# that is written in C, no Python runs there.
serialize._numba_unpickle = functools.cache(serialize._numba_unpickle)


def kernel(function: Function) -> Function:
    """Callable from Python; releases the GIL; cached on disk."""
    compiled: Any = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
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
    user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache) / "kmeansd"


@functools.cache
def _source_digest(path: Path) -> str:
    """Covers imports too: Numba's own stamp misses a change to a helper in another file."""
    source = path.read_text(encoding="utf-8")
    modules = [_PACKAGE.joinpath(*name.split(".")) for name in _OWN_IMPORT.findall(source)]
    files = [module / "__init__.py" if module.is_dir() else module.with_suffix(".py") for module in modules]
    return hashlib.sha256("".join([source, *map(_source_digest, files)]).encode()).hexdigest()[:16]


class _Locator(caching._CacheLocator):  # type: ignore[misc]
    """Files code under its source's digest, so reinstalls and checkouts share it and versions never clash."""

    def __init__(self, function: Any, file: str) -> None:
        self._py_file = file
        self._line = function.__code__.co_firstlineno
        self._digest = _source_digest(Path(file))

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
