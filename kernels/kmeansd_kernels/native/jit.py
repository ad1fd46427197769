"""How functions are compiled, and where the machine code is kept."""

import ast
import functools
import hashlib
import os
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
from llvmlite import binding
from numba.core import caching, compiler, cpu, event, pythonapi
from numba.extending import overload

Function = TypeVar("Function", bound=Callable[..., Any])

# A folder that is unreadable, read-only or full, or a file cut short by a power failure, only costs compile time.
_CACHE_TROUBLE = OSError, EOFError, pickle.UnpicklingError


def kernel(function: Function) -> Function:
    """Compile a function that Python can call. It releases the GIL, and is cached on disk."""
    compiled: Any = numba.njit(
        function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, pipeline_class=_SignalSafeCompiler
    )
    compiled._cache = _Cache(function)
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


# The cache of machine code.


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
                self.flush()  # This empties the index, which saving would read again.
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(*_CACHE_TROUBLE):
            super().save_overload(signature, compiled)


_PACKAGE = Path(__file__).parent.parent
# Parsing only the import statements is ten times as quick as parsing whole files, which every start would pay for.
_IMPORT = re.compile(r"^[ \t]*((?:from [\w.]+ )?import (?:\([^)]*\)|[\w.]+(?:\\\n|[\w., ])*|\*))", re.MULTILINE)


@functools.cache
def _source_digest(path: Path) -> str:
    """Hash a file and all that it imports from this package. Numba's own stamp would miss a change in another file."""
    files, unread = {path}, [path]
    while unread:
        imported = _imported_files(unread.pop()) - files
        files |= imported
        unread += imported
    return hashlib.sha256(b"".join(sorted(map(_file_digest, files)))).hexdigest()[:16]


@functools.cache
def _file_digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


@functools.cache
def _imported_files(path: Path) -> frozenset[Path]:
    statements = "\n".join(_IMPORT.findall(path.read_text(encoding="utf-8")))
    modules = [module for node in ast.parse(statements).body for module in _named_modules(node, path)]
    return frozenset(filter(None, map(_file_of, modules)))


def _named_modules(node: ast.stmt, importer: Path) -> Iterator[Path]:
    """Yield whatever the statement may import from this package, as paths without a suffix."""
    if isinstance(node, ast.Import):
        root, names = _PACKAGE.parent, [alias.name for alias in node.names]
    else:
        assert isinstance(node, ast.ImportFrom)
        root = importer.parents[node.level - 1] if node.level else _PACKAGE.parent
        names = [node.module or "", *(f"{node.module or ''}.{alias.name}" for alias in node.names)]
    for name in names:
        if root != _PACKAGE.parent or name.startswith(_PACKAGE.name):
            yield root.joinpath(*name.split("."))


@functools.cache
def _file_of(module: Path) -> Path | None:
    return next((file for file in (module.with_suffix(".py"), module / "__init__.py") if file.is_file()), None)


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
