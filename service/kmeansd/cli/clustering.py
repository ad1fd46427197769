"""`kmeansd fit` and `kmeansd predict`."""

import argparse
from pathlib import Path

from kmeansd.cli.console import deliver, run_command, wants_summary
from kmeansd.cli.execute import fit_locally, fit_remotely, predict_locally, predict_remotely
from kmeansd.cli.invocation import add_shared_arguments, check_writable, collect_fields, inputs_of, parse_invocation
from kmeansd.cli.summary import describe_prediction, describe_result
from kmeansd.inputs.read import detect_format
from kmeansd.model.file import check_model_name
from kmeansd.schema.errors import BadOptionError
from kmeansd.schema.options import FIT_OPTIONS, PREDICT_OPTIONS

_DATA_HELP = "the data: a file, or a folder, glob or list of shards"


def add_fit_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE [-k N] [-o FILE] [--save NAME.model] [--json] [--server URL] [option ...]"
    parser.add_argument(
        "files", nargs="*", default=["-"], metavar="FILE", help=f"{_DATA_HELP}; - or none for standard input"
    )
    add_shared_arguments(parser, FIT_OPTIONS - {"save"})
    parser.add_argument(
        "--save",
        dest="model",
        nargs="?",
        const="",
        metavar="NAME.model",
        help="keep the model, for predict and --start-from: in this file or, with --server, there under an id",
    )


def run_fit(arguments: argparse.Namespace) -> int:
    with run_command(arguments) as progress:
        fields = collect_fields(arguments)
        model_file = _choose_model_file(arguments)
        if arguments.server and arguments.model is not None:
            fields["save"] = True
        invocation, with_summary = (
            parse_invocation(arguments, fields, fields.get("start_from")),
            wants_summary(arguments),
        )
        if arguments.server:
            answer = fit_remotely(invocation, with_summary, arguments.server, progress)
        else:
            answer = fit_locally(invocation, with_summary, model_file, progress)
        summary = describe_result(answer.result) if with_summary else None
        if with_summary and "profile" not in fields.get("include", ""):
            answer.result.profile = None
        if with_summary and "stability" not in fields.get("include", ""):
            answer.result.stability = None
        deliver(answer, summary, invocation, arguments.json, progress)
    return 0


def _choose_model_file(arguments: argparse.Namespace) -> Path | None:
    if arguments.server and arguments.model:
        raise BadOptionError("With --server, the model stays there and gets an id: give --save alone.")
    if arguments.server or arguments.model is None:
        return None
    check_model_name(path := Path(arguments.model))
    check_writable(path, inputs_of(arguments))
    return path


def add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL FILE [-o FILE] [--json] [--server URL] [option ...]"
    parser.add_argument(
        "model", metavar="MODEL", help="a file from fit --save or, with --server, a model's id or alias"
    )
    parser.add_argument("files", nargs="+", metavar="FILE", help=f"{_DATA_HELP}; - for standard input")
    add_shared_arguments(parser, PREDICT_OPTIONS)


def run_predict(arguments: argparse.Namespace) -> int:
    with run_command(arguments) as progress:
        invocation = parse_invocation(arguments, collect_fields(arguments), arguments.model)
        if arguments.server:
            answer = predict_remotely(invocation, arguments.model, arguments.server, progress)
        else:
            answer = predict_locally(invocation, Path(arguments.model), progress)
        is_picture = detect_format(invocation.body)[0] == "image"
        summary = describe_prediction(answer.result, is_picture) if wants_summary(arguments) else None
        deliver(answer, summary, invocation, arguments.json, progress)
    return 0
