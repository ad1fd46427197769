"""`kmeansd fit`: cluster a file, here or on a server, and say what the segments are."""

import argparse
import atexit
import gc
import os
import re
import signal
import sys
from pathlib import Path
from typing import Any, get_args

from kmeansd.cli.destination import Destination, output_for
from kmeansd.cli.fitting import Request, fit_here, fit_on_server
from kmeansd.cli.report import describe
from kmeansd.cli.status import Status
from kmeansd.errors import BadInputError, BadOptionError, KmeansdError, quoted
from kmeansd.inputs.body import Buffer, map_file
from kmeansd.inputs.read import format_of
from kmeansd.options import FLAG_OPTIONS, Options, collect
from kmeansd.outputs import write_result
from kmeansd.outputs.wording import printable

_OBJECTS_BETWEEN_COLLECTIONS = 500_000  # imports make many, and no garbage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE [-k N] [-o FILE] [--json] [--server URL] [option ...]"
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="the data; - or none for standard input")
    parser.add_argument(
        "-o", dest="path", metavar="FILE", help="write the answer to a .csv, .parquet, .json, .npz, .png or .gif file"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON, in place of the segments")
    parser.add_argument("--server", metavar="URL", help="fit on this server, with the key in KMEANSD_API_KEY")
    parser.add_argument("-q", "--quiet", action="store_true", help="print no progress and no segments")
    _add_options(parser)
    parser.set_defaults(unknown=[])
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # argparse takes "-2,2" for a flag


def _add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("clustering options")
    for name, field in Options.model_fields.items():
        flags = ["-k", "--k"] if name == "k" else [f"--{name.replace('_', '-')}"]
        choices = [each for each in get_args(field.annotation) if isinstance(each, str)]
        described = f"{field.description} One of {', '.join(choices)}." if choices else str(field.description)
        spelling: dict[str, Any] = {"nargs": "?", "const": "true", "metavar": "BOOL"} if name in FLAG_OPTIONS else {}
        group.add_argument(*flags, action="append", help=described.replace("%", "%%"), **spelling)
        if "_" in name:
            group.add_argument(f"--{name}", action="append", help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a draft or a job is removed
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # searching every loaded module for garbage would delay the exit
    try:
        _fit(arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail too
        return 141
    except (KmeansdError, OSError, MemoryError) as error:
        raise KmeansdError(printable(_cause(error))) from None
    return 0


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return "There is not enough memory for this data." if isinstance(error, MemoryError) else str(error)


def _fit(arguments: argparse.Namespace) -> None:
    request, destination = _understand(arguments)
    prints_data = destination is not None and destination.is_standard_output
    with Status(is_shown=not arguments.quiet) as status:
        answer = fit_on_server(request, arguments.server, status) if arguments.server else fit_here(request, status)
        report = describe(answer.result) if request.shows_segments else None
        if request.shows_segments and "profile" not in request.fields.get("include", ""):
            answer.result.profile = None
        if prints_data:
            status.close()
        if destination:
            status.show("writing")
            destination.write(answer.write)
    if arguments.json and not prints_data:
        Destination(None, "json", request.path).write(lambda file: file.write(write_result(answer.result, "json")))
    for warning in answer.result.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
    if report:
        stream = sys.stderr if prints_data else sys.stdout
        print(report.encode(stream.encoding, "replace").decode(stream.encoding), file=stream, flush=True)


def _understand(arguments: argparse.Namespace) -> tuple[Request, Destination | None]:
    """Refuses all that can be refused before any work is done."""
    _refuse(arguments.unknown)
    fields = collect((name, value) for name in Options.model_fields for value in getattr(arguments, name) or ())
    path = arguments.path
    if not path and "." in fields.get("output", ""):
        path = fields.pop("output")  # many tools take --output FILE
    asked = Options.parse(fields)
    if (asked.save or asked.start_from) and not arguments.server:
        raise BadOptionError("Models live on a server: --save and --start-from need --server.")
    source = None if arguments.file == "-" else Path(arguments.file)
    request = Request(source, _read(source), fields, shows_segments=not (arguments.json or arguments.quiet))
    if "output" in fields:
        output = asked.output
    elif path:
        output = fields["output"] = output_for(path, is_image=format_of(request.body)[0] == "image")
    else:
        return request, None
    destination = Destination(path, output, source)
    if arguments.json and destination.is_standard_output and output != "json":
        raise BadOptionError("--json takes standard output, so name a file for the other output with -o.")
    return request, destination


def _refuse(unknown: list[str]) -> None:
    if not unknown:
        return
    if unknown[0].startswith("-"):
        Options.parse({unknown[0].lstrip("-").partition("=")[0].replace("-", "_"): None})  # names the nearest
    raise BadOptionError(f"Unexpected argument {quoted(unknown[0])}. Give one file, and options as --name VALUE.")


def _read(path: Path | None) -> Buffer:
    if path:
        return map_file(path)
    if sys.stdin.isatty():
        raise BadInputError("Name a file, or pipe the data in. See kmeansd fit --help.")
    return sys.stdin.buffer.read()
