"""What `fit` and `predict` are asked and where the answer goes, with all that can be refused before any work."""

import argparse
import io
import os
import re
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from kmeansd.inputs.body import Buffer, map_file
from kmeansd.inputs.read import detect_format
from kmeansd.inputs.shards.files import SHARD_SUFFIXES, find_shards, suffix_of
from kmeansd.outputs import FORMATS
from kmeansd.runtime.atomic import Writer, replace_file
from kmeansd.schema.errors import BadInputError, BadOptionError, quoted
from kmeansd.schema.options import FLAG_OPTIONS, Options, Output, collect

_CONTROL_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def output_for(path: str, is_image: bool) -> Output:
    suffix = ".csv" if path == "-" else Path(path).suffix.lower()
    if suffix == ".png":
        return "image" if is_image else "plot"
    for output, known in FORMATS.items():
        if known.suffix == suffix:
            return output
    suffixes = ", ".join(dict.fromkeys(known.suffix for known in FORMATS.values()))
    raise BadOptionError(f"The name {path} tells no format. End it in one of {suffixes}, or add --output.")


class Destination:
    """Where an answer goes. It is checked when it is made, so that no long fit is lost to a mistyped folder.

    A file appears whole or not at all, and a terminal gets no control codes.
    """

    def __init__(self, path: str | None, output: Output, inputs: Iterable[Path] = ()) -> None:
        self._path = Path(path) if path and path != "-" else None
        self._output = output
        if self._path:
            check_writable(self._path, inputs)
        elif sys.stdout.isatty() and output not in ("json", "csv"):
            raise BadOptionError(f"--output {output} is not text. Name a file for it with -o.")

    @property
    def is_standard_output(self) -> bool:
        return self._path is None

    def write(self, writer: Writer) -> None:
        if self._path is None:
            _write_standard_output(writer, b"\n" if self._output == "json" else b"")
        elif _is_stream(self._path):
            with self._path.open("wb") as file:
                writer(file)
        else:
            replace_file(self._path, writer)


def _is_stream(path: Path) -> bool:
    return path.is_fifo() or path.is_char_device()


def check_writable(path: Path, inputs: Iterable[Path]) -> None:
    folder = path.resolve().parent
    if _is_stream(path):
        return
    if path.is_dir():
        raise BadOptionError(f"{path} is a folder. Name a file.")
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise BadOptionError(f"{path} is the input. Write the answer to another file.")
    if not folder.is_dir():
        raise BadOptionError(f"There is no folder {path.parent} to write in.")
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise BadOptionError(f"There is no permission to write {path}.")


def _write_standard_output(writer: Writer, ending: bytes) -> None:
    if sys.stdout.isatty():
        writer(content := io.BytesIO())
        sys.stdout.buffer.write(_CONTROL_CODES.sub(_escape, content.getvalue().decode()).encode())
    else:
        writer(sys.stdout.buffer)
    sys.stdout.buffer.write(ending)
    sys.stdout.buffer.flush()


def _escape(code: re.Match[str]) -> str:
    return f"\\u{ord(code[0]):04x}"


@dataclass(frozen=True, slots=True)
class Invocation:
    path: Path | None
    shards: list[Path] | None
    body: Buffer  # empty where there are shards
    fields: dict[str, Any]
    destination: Destination | None


def add_shared_arguments(parser: argparse.ArgumentParser, options: Collection[str]) -> None:
    """Add what `fit` and `predict` have in common, except `files`."""
    parser.add_argument(
        "-o", dest="path", metavar="FILE", help="write the answer to a .csv, .parquet, .json, .npz, .png or .gif file"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON, in place of the summary")
    parser.add_argument("--server", metavar="URL", help="work on this server, with the key in KMEANSD_API_KEY")
    parser.add_argument("-q", "--quiet", action="store_true", help="print no progress and no summary")
    group = parser.add_argument_group("other options")
    for name in Options.model_fields:
        if name in options:
            _add_option(group, name)
    parser.set_defaults(unknown=[])
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # argparse takes "-2,2" for a flag


def _add_option(group: argparse._ArgumentGroup, name: str) -> None:
    field = Options.model_fields[name]
    flags = ["-k", "--k"] if name == "k" else [f"--{name.replace('_', '-')}"]
    choices = [each for each in get_args(field.annotation) if isinstance(each, str)]
    described = f"{field.description} One of {', '.join(choices)}." if choices else str(field.description)
    spelling: dict[str, Any] = {"nargs": "?", "const": "true", "metavar": "BOOL"} if name in FLAG_OPTIONS else {}
    group.add_argument(*flags, action="append", help=described.replace("%", "%%"), **spelling)
    if "_" in name:
        group.add_argument(f"--{name}", action="append", help=argparse.SUPPRESS)


def collect_fields(arguments: argparse.Namespace) -> dict[str, Any]:
    _refuse_unknown(arguments.unknown)
    return collect((name, value) for name in Options.model_fields for value in getattr(arguments, name, None) or ())


def inputs_of(arguments: argparse.Namespace) -> list[Path]:
    """Standard input may be a file too."""
    return _find_shards(arguments.files) or [Path("/dev/stdin" if arguments.files == ["-"] else arguments.files[0])]


def _find_shards(files: list[str]) -> list[Path] | None:
    if len(files) == 1:
        return find_shards(files[0])
    if not any(Path(each).is_dir() or suffix_of(Path(each)) in SHARD_SUFFIXES for each in files):
        _refuse_unknown(files[1:])
    return find_shards([Path(each) for each in files])


def parse_invocation(arguments: argparse.Namespace, fields: dict[str, Any], model: str | None) -> Invocation:
    """Read the input and check the destination, which may be neither the input nor `model`."""
    path = arguments.path
    if not path and "." in fields.get("output", ""):
        path = fields.pop("output")  # many tools take --output FILE
    options = Options.parse(fields)
    shards = _find_shards(arguments.files)
    source = None if shards or arguments.files == ["-"] else Path(arguments.files[0])
    body = b"" if shards else _read_input(source)
    if "output" in fields:
        output = options.output
    elif path:
        output = fields["output"] = output_for(path, is_image=detect_format(body)[0] == "image")
    else:
        return Invocation(source, shards, body, fields, None)
    destination = Destination(path, output, [*inputs_of(arguments), *([Path(model)] if model else [])])
    if arguments.json and destination.is_standard_output and output != "json":
        raise BadOptionError("--json takes standard output, so name a file for the other output with -o.")
    return Invocation(source, shards, body, fields, destination)


def _refuse_unknown(unknown: list[str]) -> None:
    if not unknown:
        return
    if unknown[0].startswith("-"):
        name = unknown[0].lstrip("-").partition("=")[0].replace("-", "_")
        Options.parse({name: None})  # names the nearest
        raise BadOptionError(f"Option {quoted(name)} does not belong to this command.")
    raise BadOptionError(f"Unexpected argument {quoted(unknown[0])}. Give one file, and options as --name VALUE.")


def _read_input(path: Path | None) -> Buffer:
    if path:
        return map_file(path)
    if sys.stdin.isatty():
        raise BadInputError("Name a file, or pipe the data in. See --help.")
    return sys.stdin.buffer.read()
