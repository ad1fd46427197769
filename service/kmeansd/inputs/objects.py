"""What a Python caller holds, to a source."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from kmeansd.errors import BadInputError
from kmeansd.inputs.read import read_request
from kmeansd.inputs.source import Matrix, Source
from kmeansd.options import Options


def read_object(data: Any, options: Options) -> Source:
    if isinstance(data, str | os.PathLike):
        source = read_request(Path(data), options.given()).source
        if isinstance(source, str):
            raise BadInputError("A stored dataset lives on a server.")
        return source
    return Matrix.of(np.asarray(data))
