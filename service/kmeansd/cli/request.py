"""What `fit` and `predict` are asked: their shared arguments, and all that can be refused before any work is done."""

import argparse
import re
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from kmeansd.cli.destination import Destination, output_for
from kmeansd.inputs.body import Buffer, map_file
from kmeansd.inputs.read import format_of
from kmeansd.schema.errors import BadInputError, BadOptionError, quoted
from kmeansd.schema.options import FLAG_OPTIONS, Options, collect


@dataclass(frozen=True, slots=True)
class Request:
    path: Path | None
    body: Buffer
    fields: dict[str, Any]
    destination: Destination | None


def add_arguments(parser: argparse.ArgumentParser, options: Collection[str]) -> None:
    """All but `file`."""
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


def fields_of(arguments: argparse.Namespace) -> dict[str, Any]:
    _refuse(arguments.unknown)
    return collect((name, value) for name in Options.model_fields for value in getattr(arguments, name, None) or ())


def input_of(arguments: argparse.Namespace) -> Path:
    """Standard input may be a file too."""
    return Path("/dev/stdin" if arguments.file == "-" else arguments.file)


def understand(arguments: argparse.Namespace, fields: dict[str, Any], model: str | None) -> Request:
    """`model` is the one that will be read."""
    path = arguments.path
    if not path and "." in fields.get("output", ""):
        path = fields.pop("output")  # many tools take --output FILE
    asked = Options.parse(fields)
    source = None if arguments.file == "-" else Path(arguments.file)
    body = _read(source)
    if "output" in fields:
        output = asked.output
    elif path:
        output = fields["output"] = output_for(path, is_image=format_of(body)[0] == "image")
    else:
        return Request(source, body, fields, None)
    destination = Destination(path, output, [input_of(arguments), *([Path(model)] if model else [])])
    if arguments.json and destination.is_standard_output and output != "json":
        raise BadOptionError("--json takes standard output, so name a file for the other output with -o.")
    return Request(source, body, fields, destination)


def _refuse(unknown: list[str]) -> None:
    if not unknown:
        return
    if unknown[0].startswith("-"):
        name = unknown[0].lstrip("-").partition("=")[0].replace("-", "_")
        Options.parse({name: None})  # names the nearest
        raise BadOptionError(f"Option {quoted(name)} does not belong to this command.")
    raise BadOptionError(f"Unexpected argument {quoted(unknown[0])}. Give one file, and options as --name VALUE.")


def _read(path: Path | None) -> Buffer:
    if path:
        return map_file(path)
    if sys.stdin.isatty():
        raise BadInputError("Name a file, or pipe the data in. See --help.")
    return sys.stdin.buffer.read()
