"""Where an answer goes. A file appears whole or not at all, and a terminal gets no control codes."""

import io
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from kmeansd.outputs import FORMATS
from kmeansd.runtime.atomic import Writer, replace_file
from kmeansd.schema.errors import BadOptionError
from kmeansd.schema.options import Output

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
    """Checked when it is made, so that no long fit is lost to a mistyped folder."""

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
        sys.stdout.buffer.write(_CONTROL_CODES.sub(_escaped, content.getvalue().decode()).encode())
    else:
        writer(sys.stdout.buffer)
    sys.stdout.buffer.write(ending)
    sys.stdout.buffer.flush()


def _escaped(code: re.Match[str]) -> str:
    return f"\\u{ord(code[0]):04x}"
