"""Finds the shards in a folder, glob or list, and puts them in order."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kmeansd.inputs.body import CURL_HINT
from kmeansd.inputs.readers.vectors import VECTOR_TYPES
from kmeansd.schema.errors import BadInputError

SHARD_SUFFIXES = (".npy", ".parquet", *VECTOR_TYPES)
_SHARD_FORMATS = "NPY, Parquet, .fvecs, .bvecs or .fbin"


def find_shards(data: Any) -> list[Path] | None:
    """Return the shards that `data` names, in order, or None if it is an ordinary file or no path at all."""
    if isinstance(data, list | tuple) and data and all(map(_is_path, data)) and any(map(_names_file, data)):
        return _check_listed([shard for each in data for shard in find_shards(each) or [Path(each)]])
    if not _is_path(data):
        return None
    path = Path(data)
    if path.is_dir():
        shards = choose_shards(path.iterdir())
        advice = f" For those in its subfolders, give a pattern such as '{path}/**/*.parquet'."
        return _require_some(shards, f"The folder {path} holds no shards: {_SHARD_FORMATS} files.{advice}")
    if not path.exists() and glob.escape(pattern := str(path)) != pattern:
        matches = map(Path, glob.iglob(pattern, recursive=True))  # noqa: PTH207 (Path.glob takes no absolute pattern)
        wanted = (each for each in matches if not any(map(_is_stray, set(each.parts) - set(path.parts))))
        return _require_some(choose_shards(wanted), f"The pattern {path} matches no {_SHARD_FORMATS} file.")
    return [path] if suffix_of(path) in VECTOR_TYPES else None


def choose_shards(paths: Iterable[Path]) -> list[Path]:
    """Leave out what is no shard, and sort the rest by name, with 2 before 10."""
    shards = (
        each for each in paths if suffix_of(each) in SHARD_SUFFIXES and not _is_stray(each.name) and not each.is_dir()
    )
    return sorted(shards, key=lambda path: ([_split_numbers(part) for part in path.parts], path))


def suffix_of(path: Path) -> str:
    return path.suffix.lower()


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def _names_file(item: str | os.PathLike[str]) -> bool:
    """A list of other strings is a column of numbers as text."""
    return not isinstance(item, str) or os.sep in item or item.lower().endswith(SHARD_SUFFIXES)


def _is_stray(name: str) -> bool:
    """Spark and its kin leave markers and checksums beside the data, under such names."""
    return name.startswith(("_", "."))


def _split_numbers(name: str) -> list[str | int]:
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]+)", name))]


def _check_listed(paths: list[Path]) -> list[Path]:
    """A shell may have made the list from a folder, markers and all."""
    shards = [each for each in paths if suffix_of(each) in SHARD_SUFFIXES or not _is_stray(each.name)]
    for each in shards:
        if suffix_of(each) not in SHARD_SUFFIXES:
            raise BadInputError(f"{each} is no shard. A list of files takes {_SHARD_FORMATS}, by their suffix.")
    return _require_some(shards, f"The list holds no {_SHARD_FORMATS} file.")


def _require_some(shards: list[Path], complaint: str) -> list[Path]:
    if not shards:
        raise BadInputError(complaint)
    return shards


def are_parquet(paths: Sequence[Path]) -> bool:
    """Tell whether the shards are Parquet. They must all have one format."""
    for each in paths:
        if suffix_of(each) != suffix_of(paths[0]):
            raise BadInputError(
                f"The shards must have one format, unlike {paths[0].name} and {each.name}. "
                f"Choose by a pattern, such as '*{paths[0].suffix}'."
            )
    return suffix_of(paths[0]) == ".parquet"


@contextmanager
def naming_shard(path: Path) -> Iterator[None]:
    try:
        yield
    except BadInputError as error:
        raise type(error)(f"{path.name}: {str(error).removesuffix(CURL_HINT).rstrip()}") from None
