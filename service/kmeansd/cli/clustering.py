"""`kmeansd fit` and `kmeansd predict`, and the summaries that they print."""

import argparse
from pathlib import Path

import numpy as np

from kmeansd.cli.console import deliver, run_command, wants_summary
from kmeansd.cli.execute import fit_locally, fit_remotely, predict_locally, predict_remotely
from kmeansd.cli.invocation import add_shared_arguments, check_writable, collect_fields, inputs_of, parse_invocation
from kmeansd.inputs.read import detect_format
from kmeansd.model.file import check_model_name
from kmeansd.outputs.wording import percent, printable, rounded, shortened
from kmeansd.schema.errors import BadOptionError, counted
from kmeansd.schema.options import FIT_OPTIONS, PREDICT_OPTIONS
from kmeansd.schema.result import Column, Prediction, Result

_MAX_SEGMENTS = 30
_MAX_COLUMNS = 8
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
        summary = _describe_result(answer.result) if with_summary else None
        if with_summary and "profile" not in fields.get("include", ""):
            answer.result.profile = None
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
    parser.add_argument("model", metavar="MODEL", help="a file from fit --save or, with --server, a model's id")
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
        summary = _describe_prediction(answer.result, is_picture) if wants_summary(arguments) else None
        deliver(answer, summary, invocation, arguments.json, progress)
    return 0


def _describe_result(result: Result) -> str:
    noun = "pixel" if result.palette else "row"
    chosen = " (k chosen automatically)" if result.k_scores else ""
    title = f"{counted(len(result.labels), noun)} in {counted(result.k, 'cluster')}{chosen}"
    lines = [f"{title}, error {rounded(result.error)}", *_describe_columns(result.columns or []), ""]
    segments = [(each["size"], each["name"]) for each in result.profile or []]
    lines += _format_table(segments, noun, "segment", "--json --include profile")
    if result.metrics:
        scores = (f"{name} {rounded(score)}" for name, score in result.metrics.items() if isinstance(score, float))
        lines += ["", f"Metrics: {', '.join(scores) or 'undefined'}"]
    if result.model:
        lines += ["", f"Saved as {printable(result.model)}"]
    return "\n".join(lines)


def _describe_prediction(prediction: Prediction, is_picture: bool) -> str:
    count, noun = len(prediction.labels), "pixel" if is_picture else "row"
    title = f"{counted(count, noun)} labelled with {counted(prediction.k, 'cluster')}"
    sizes = [(size, "") for size in np.bincount(prediction.labels, minlength=prediction.k).tolist()]
    return "\n".join([f"{title}, error {rounded(prediction.error)}", "", *_format_table(sizes, noun, "", "--json")])


def _describe_columns(columns: list[Column]) -> list[str]:
    used = [shortened(each["name"], 32) for each in columns if each["used"]]
    unused = [f"{shortened(each['name'], 32)} ({printable(each['reason'])})" for each in columns if not each["used"]]
    return [f"{title}: {_join_names(names)}" for title, names in (("Used", used), ("Left out", unused)) if names]


def _join_names(names: list[str]) -> str:
    more = len(names) - _MAX_COLUMNS
    return ", ".join(names[:_MAX_COLUMNS]) + (f" and {more:,} more" if more > 0 else "")


def _format_table(clusters: list[tuple[int, str]], noun: str, heading: str, flags_for_all: str) -> list[str]:
    """Tabulate each cluster's size and name. The name comes last, since its width on a screen is unknown."""
    total = sum(size for size, _ in clusters)
    rows = [("cluster", f"{noun}s", "share", heading)]
    rows += [
        (str(cluster), f"{size:,}", percent(size / total), printable(name))
        for cluster, (size, name) in enumerate(clusters[:_MAX_SEGMENTS])
    ]
    width = max(len(size) for _, size, _, _ in rows)
    lines = [f"{cluster:>7}  {size:>{width}}  {share:>5}  {name}".rstrip() for cluster, size, share, name in rows]
    more = len(clusters) - _MAX_SEGMENTS
    return lines + [f"and {counted(more, 'more cluster')}; {flags_for_all} has them all"] * (more > 0)
