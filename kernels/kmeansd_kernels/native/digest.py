"""Identifies the source that a kernel was compiled from."""

import ast
import functools
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
# Parsing only the import statements is ten times as quick as parsing whole files, which every start would pay for.
_IMPORT = re.compile(r"^[ \t]*((?:from [\w.]+ )?import (?:\([^)]*\)|[\w.]+(?:\\\n|[\w., ])*|\*))", re.MULTILINE)


@functools.cache
def source_digest(path: Path) -> str:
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
