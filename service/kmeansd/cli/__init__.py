"""The `kmeansd` command. A subcommand's module is imported only if it is chosen."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import kmeansd
from kmeansd.runtime.process import use_system_allocator

# The module has `add_NAME_arguments` and `run_NAME`.
_COMMANDS = {
    "serve": ("serving", "Run the HTTP service, with a worker for its jobs."),
    "fit": ("clustering", "Cluster a file, here or on a server."),
    "predict": ("clustering", "Label a file's rows with the clusters of an earlier fit."),
    "worker": ("serving", "Run stored jobs, beside servers that share the database and data folder."),
}


def _spell_out_flags(words: list[str]) -> list[str]:
    """A flag may be given a value, so argparse would take the file's name in `--balanced rows.csv` for one."""
    return [
        f"{word}=true"
        if word in ("--balanced", "--header") and (following == "-" or Path(following).is_file())
        else word
        for word, following in zip(words, [*words[1:], ""], strict=False)
    ]


def main(argv: Sequence[str] | None = None) -> int:
    use_system_allocator()
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="kmeansd", description="Fast, exact k-means.")
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(title="commands")
    for name, (module_name, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            module = import_module(f"{__name__}.{module_name}")
            getattr(module, f"add_{name}_arguments")(command)
            command.set_defaults(run=getattr(module, f"run_{name}"))
    arguments, unknown = parser.parse_known_args(_spell_out_flags(words))
    if unknown and "unknown" not in arguments:  # a command that declares it explains them itself
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    arguments.unknown = unknown
    if "run" not in arguments:
        print(f"kmeansd {kmeansd.__version__}" if arguments.version else parser.format_help().rstrip())
        return 0 if arguments.version else 2
    try:
        return int(arguments.run(arguments))
    except kmeansd.KmeansdError as error:
        print(f"kmeansd: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
