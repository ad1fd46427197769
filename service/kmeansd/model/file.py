"""A model in a file that a user names, which may be any file."""

import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO, get_args
from zipfile import BadZipFile, ZipFile

import numpy as np

from kmeansd.model import Model
from kmeansd.runtime.atomic import replace_file
from kmeansd.schema.errors import BadInputError, BadOptionError
from kmeansd.schema.ids import kind_of
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.metric import MetricName

_SUFFIX = ".model"
_DAMAGE_ERRORS = (BadZipFile, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError, zlib.error)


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
    with path.open("rb") as file, suppress(*_DAMAGE_ERRORS):
        if path.is_file() and _is_intact(file):
            file.seek(0)
            if _is_consistent(model := Model.from_bytes(file.read())):
                return model
    raise BadInputError(f"{path} is not a whole model. 'kmeansd fit --save NAME.model' writes one.")


def _is_intact(file: IO[bytes]) -> bool:
    """Another kind of file is left unread. NumPy alone would skip the checksum of an array whose header is damaged."""
    with ZipFile(file) as archive:
        return "fields.npy" in archive.namelist() and archive.testzip() is None


def _is_consistent(model: Model) -> bool:
    """Check the shapes and values, since the kernels check no bounds."""
    k, n_features = len(model.centers), model.preprocessor.width
    shaped: list[tuple[Floats, tuple[int, ...]]]
    shaped = [(model.centroids, (k, n_features)), (model.centers, (k, n_features)), (model.counts, (k,))]
    if model.scaling:
        shaped += [(model.scaling.offset, (n_features,)), (model.scaling.scale, (n_features,))]
    if imputer := model.preprocessor.imputer:
        shaped += [
            (np.array(each), (n_features,)) for each in (imputer.mean, imputer.spread, imputer.low, imputer.high)
        ]
        shaped.append((loadings := np.array(imputer.loadings), (n_features, *loadings.shape[-1:])))
    if not all(tail.feature in range(n_features) for tail in model.preprocessor.tails):
        return False
    fits = all(np.shape(array) == shape and np.isfinite(array).all() for array, shape in shaped)
    return fits and k > 0 and model.metric in get_args(MetricName)
