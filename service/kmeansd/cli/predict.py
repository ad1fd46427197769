"""`kmeansd predict`: label a file's rows with a model, here or on a server."""

import argparse
from pathlib import Path

from kmeansd.cli import here, remote, request
from kmeansd.cli.answer import deliver, running, wants_summary
from kmeansd.cli.report import describe_prediction
from kmeansd.inputs.read import format_of
from kmeansd.schema.options import PREDICT_OPTIONS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL FILE [-o FILE] [--json] [--server URL] [option ...]"
    parser.add_argument("model", metavar="MODEL", help="a file from fit --save or, with --server, a model's id")
    parser.add_argument("file", metavar="FILE", help="the data; - for standard input")
    request.add_arguments(parser, PREDICT_OPTIONS)


def run(arguments: argparse.Namespace) -> int:
    with running(arguments) as status:
        asked = request.understand(arguments, request.fields_of(arguments), arguments.model)
        if arguments.server:
            answer = remote.predict(asked, arguments.model, arguments.server, status)
        else:
            answer = here.predict(asked, Path(arguments.model), status)
        is_picture = format_of(asked.body)[0] == "image"
        summary = describe_prediction(answer.result, is_picture) if wants_summary(arguments) else None
        deliver(answer, summary, asked, arguments.json, status)
    return 0
