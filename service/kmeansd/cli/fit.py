"""`kmeansd fit`: cluster a file, here or on a server, and say what the segments are."""

import argparse
from pathlib import Path

from kmeansd.cli import here, remote, request
from kmeansd.cli.answer import deliver, running, wants_summary
from kmeansd.cli.destination import check_writable
from kmeansd.cli.report import describe_result
from kmeansd.model_file import check_model_name
from kmeansd.schema.errors import BadOptionError
from kmeansd.schema.options import NAMES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE [-k N] [-o FILE] [--save NAME.model] [--json] [--server URL] [option ...]"
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="the data; - or none for standard input")
    request.add_arguments(parser, NAMES - {"save"})
    parser.add_argument(
        "--save",
        dest="model",
        nargs="?",
        const="",
        metavar="NAME.model",
        help="keep the model, for predict and --start-from: in this file or, with --server, there under an id",
    )


def run(arguments: argparse.Namespace) -> int:
    with running(arguments) as status:
        fields = request.fields_of(arguments)
        model_file = _model_file(arguments)
        if arguments.server and arguments.model is not None:
            fields["save"] = True
        asked, describes = request.understand(arguments, fields, fields.get("start_from")), wants_summary(arguments)
        if arguments.server:
            answer = remote.fit(asked, describes, arguments.server, status)
        else:
            answer = here.fit(asked, describes, model_file, status)
        summary = describe_result(answer.result) if describes else None
        if describes and "profile" not in fields.get("include", ""):
            answer.result.profile = None
        deliver(answer, summary, asked, arguments.json, status)
    return 0


def _model_file(arguments: argparse.Namespace) -> Path | None:
    if arguments.server and arguments.model:
        raise BadOptionError("With --server, the model stays there and gets an id: give --save alone.")
    if arguments.server or arguments.model is None:
        return None
    check_model_name(path := Path(arguments.model))
    check_writable(path, [request.input_of(arguments)])
    return path
