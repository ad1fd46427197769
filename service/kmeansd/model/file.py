"""A model in a file that a user names or sends, which may be any file."""

from contextlib import suppress
from pathlib import Path
from tokenize import TokenError
from zipfile import ZipFile

from kmeansd.inputs.body import Buffer, map_file
from kmeansd.inputs.zipped import has_its_promised_size, open_archive
from kmeansd.model import Model
from kmeansd.runtime.atomic import replace_file
from kmeansd.schema.errors import BadInputError, BadOptionError, KmeansdError, TooLargeError
from kmeansd.schema.ids import kind_of
from kmeansd.schema.limits import Limits

_SUFFIX = ".model"
_FIELDS = "fields.npy"
_DAMAGE_ERRORS = (ArithmeticError, AttributeError, LookupError, RuntimeError, SyntaxError, TokenError, TypeError)
# kmeansd does not compress a model. Another program may have, within these bounds.
_MAX_COMPRESSION, _SMALL_BYTES = 20, 2**20
_COPIES_OF_ARRAYS, _COPIES_OF_FIELDS = 2, 48  # The shortest JSON for an object is 3 bytes, and it is parsed twice.


def check_model_name(path: Path) -> None:
    """Require the suffix, so that saving as customers.csv, in the hope of labelled rows, replaces nobody's table."""
    if path.suffix != _SUFFIX:
        raise BadOptionError(
            f"A model is saved under a name such as segments{_SUFFIX}. For the labelled rows, use 'kmeansd fit -o'."
        )


def write_model_file(model: Model, path: Path) -> None:
    check_model_name(path)
    replace_file(path, lambda file: file.write(model.to_bytes()))


def read_model_file(path: Path) -> Model:
    if kind_of(str(path)) == "model":
        raise BadOptionError("That id names a model on a server: use --server, or kmeansd.Client.")
    content = map_file(path) if path.is_file() or not path.exists() else b""
    return parse_model_file(content, str(path), Limits.for_own_file(len(content)))


def parse_model_file(content: Buffer, name: str, limits: Limits) -> Model:
    """`name` stands for the file in a message."""
    from kmeansd.model.checks import is_consistent  # It loads Numba, which the client does without.

    try:
        with open_archive(content, limits) as archive, suppress(*_DAMAGE_ERRORS):
            if _is_intact(archive, len(content), limits) and is_consistent(model := Model.from_bytes(bytes(content))):
                return model
    except TooLargeError:
        raise
    except BadInputError:
        pass
    except KmeansdError as error:
        if type(error) is not KmeansdError:
            raise
        raise BadInputError(str(error)) from None  # A later version's file is no fault of ours.
    raise BadInputError(f"{name} is not a whole model. 'kmeansd fit --save NAME.model' writes one.")


def _is_intact(archive: ZipFile, n_bytes: int, limits: Limits) -> bool:
    """Another kind of file is left unread. NumPy alone would skip the checksum of an array whose header is damaged."""
    members, fields = archive.infolist(), archive.getinfo(_FIELDS)
    if (unpacked := sum(member.file_size for member in members)) > max(_MAX_COMPRESSION * n_bytes, _SMALL_BYTES):
        raise TooLargeError(f"The file has {n_bytes:,} bytes but unpacks to {unpacked:,}, as no model does.")
    limits.memory.add(kept=_COPIES_OF_ARRAYS * unpacked + _COPIES_OF_FIELDS * fields.file_size)
    return archive.testzip() is None and all(has_its_promised_size(archive, member) for member in members)
