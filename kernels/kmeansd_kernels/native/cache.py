"""Where machine code is kept: in the wheel, and in the user's cache folder for whatever the wheel lacks."""

import hashlib
import os
import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba.cpython.hashing  # noqa: F401  It defines symbols that loaded code may need.
from numba.core import caching, compiler, serialize
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from kmeansd_kernels.native.digest import source_digest
from kmeansd_kernels.native.target import FEATURES, PRECOMPILED, RUNTIME

# A folder that is unreadable, a file cut short by a power failure, or one that names a class that has since moved, only
# costs compile time.
_UNREADABLE = OSError, EOFError, pickle.UnpicklingError, AttributeError, ImportError


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


_TARGET = _hash(cpu_target.target_context.codegen().magic_tuple(), sorted(FEATURES))


def _find_cache_root() -> Path:
    if chosen := os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME"):
        return Path(chosen) / "kmeansd"
    try:
        return Path.home() / ".cache" / "kmeansd"
    except RuntimeError:  # This user has no home. In a shared folder such as /tmp, others could plant machine code.
        return Path(__file__).with_name("__pycache__")


class CodeCache(caching.NullCache):  # type: ignore[misc]
    """Keeps one kernel's code, a file for each signature.

    Files are named by their source's digest, so reinstalls and checkouts share them and versions never clash.
    """

    def __init__(self, function: Any, on_miss: Callable[[], None]) -> None:
        source, line = Path(function.__code__.co_filename), function.__code__.co_firstlineno
        closure = [serialize.dumps(cell.cell_contents) for cell in function.__closure__ or ()]
        self.name = (
            f"{function.__name__.strip('<>')}-{_hash(function.__module__, source_digest(source), line, closure)}"
        )
        self._folder = _find_cache_root() / RUNTIME / _TARGET
        self._on_miss = on_miss

    def locate(self, signature: Any) -> Path:
        """Return the file to which this signature's code is saved."""
        return self._folder / f"{self.name}-{_hash(*map(str, signature))}.pickle"

    def load_overload(self, signature: Any, context: Any) -> Any:
        saved = self.locate(signature)
        for file in [PRECOMPILED / saved.name, saved] if PRECOMPILED else [saved]:
            try:
                stored_signature, code = pickle.loads(file.read_bytes())
            except _UNREADABLE:
                continue
            if stored_signature == tuple(signature):
                # Numba's own cache loads the whole compiler here, and SciPy with it, which takes 0.4 s.
                rtsys.initialize(context)
                return compiler.CompileResult._rebuild(context, *code)
        self._on_miss()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # The code holds addresses in this process.
            return
        *code, environments = compiled._reduce()
        # Loading an environment imports its module. This one holds no constant, and takes 0.1 s to import SciPy.
        needed = tuple(each for each in environments if each.consts or each.globals["__name__"] != "numba.np.arraymath")
        partial = self._folder / f"{uuid.uuid4().hex}.partial"
        with suppress(OSError):  # A folder that is read-only or full only costs compile time.
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_bytes(serialize.dumps((tuple(signature), (*code, needed))))
                partial.replace(self.locate(signature))
            finally:
                partial.unlink(missing_ok=True)
