"""Turns a source into the features and weights that the engine is given."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from kmeansd.inputs.preprocess.geography import blank_zero_places
from kmeansd.inputs.preprocess.preprocessor import Prepared, Preprocessor
from kmeansd.inputs.preprocess.scaling import apply_preprocessor, learn_scaling
from kmeansd.inputs.preprocess.sparse import prepare_sparse
from kmeansd.inputs.source import Matrix, Picture, Source, Sparse, Table
from kmeansd.schema.errors import BadInputError, BadOptionError, counted, kernel_errors_translated
from kmeansd.schema.limits import DEFAULT_LIMITS, Limits
from kmeansd.schema.options import Options
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.device import DeviceValues, describe_refusal


def prepare(
    source: Source,
    options: Options,
    preprocessor: Preprocessor | None = None,
    limits: Limits = DEFAULT_LIMITS,
    control: Control | None = None,
) -> Prepared:
    """Apply a model's preprocessor, or learn one if none is given."""
    control = control or Control()
    if options.output == "image" and not isinstance(source, Picture):
        raise BadOptionError("output=image needs a PNG or JPEG image as the input.")
    if isinstance(source, Table):
        from kmeansd.inputs.preprocess.table import prepare_table

        with kernel_errors_translated(), _pause_collection():
            prepared = prepare_table(source, options, preprocessor, limits, control)
    elif options.columns or options.exclude or isinstance(options.weights, str):
        option = "columns" if options.columns else "exclude" if options.exclude else "weights"
        raise BadOptionError(f"Option '{option}' names a column, but only a table has named columns.")
    elif isinstance(source, Sparse):
        prepared = prepare_sparse(source, options, preprocessor)
    elif isinstance(source, Matrix):
        if isinstance(source.values, DeviceValues):
            _refuse_work_on_host(options, preprocessor)
        prepared = Prepared(source, Preprocessor("matrix", source.values.shape[1]), source.values)
    else:
        prepared = Prepared(source, Preprocessor("image", 3), source.colors, source.counts)
    if prepared.preprocessor.kind != "table" and (options.categories == "use" or not isinstance(options.missing, str)):
        option = "categories" if options.categories == "use" else "missing"
        raise BadOptionError(f"Option '{option}' applies to a table's columns, not to a matrix, vectors or an image.")
    if preprocessor:
        _adopt_preprocessor(preprocessor, prepared)
    if isinstance(options.weights, np.ndarray):
        prepared.weights = _combine_weights(prepared, options.weights)
    if isinstance(source, Sparse):
        return prepared
    with kernel_errors_translated():
        if preprocessor:
            blank_zero_places(prepared, options)
            apply_preprocessor(prepared, options, control)
        else:
            learn_scaling(prepared, options, control)
    return prepared


def _refuse_work_on_host(options: Options, preprocessor: Preprocessor | None) -> None:
    needs_host = {
        "scale=robust": options.scale == "robust",
        "include=profile": "profile" in options.include,
        "device=dask": options.device == "dask",
        "A model that logs, caps or wraps its features": preprocessor and preprocessor.compresses,
    }
    if name := next((name for name, is_asked in needs_host.items() if is_asked), None):
        raise BadOptionError(describe_refusal(name))


@contextmanager
def _pause_collection() -> Iterator[None]:
    """A wide table makes so many brief objects that Python would search the whole process for cycles, and find none."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Footprint(NamedTuple):
    """The size of the matrix that `prepare` will return."""

    rows: int
    n_features: int  # at most
    itemsize: int
    copies: int  # made of them on the way to the engine


def estimate_footprint(
    source: Source, options: Options, preprocessor: Preprocessor | None, limits: Limits
) -> Footprint:
    if isinstance(source, Sparse):  # The engine counts its copies.
        return Footprint(source.rows, preprocessor.width if preprocessor else source.values.shape[1], 8, 0)
    footprint = _estimate_features(source, options, preprocessor, limits)
    if footprint.copies < 2 and (preprocessor.compresses if preprocessor else options.scale == "robust"):
        # Logs and caps are written to a copy in float64. A table's estimate has room for it.
        return footprint._replace(itemsize=8, copies=footprint.copies + 1)
    return footprint


def _estimate_features(
    source: Matrix | Table | Picture, options: Options, preprocessor: Preprocessor | None, limits: Limits
) -> Footprint:
    if isinstance(source, Table):
        from kmeansd.inputs.preprocess.table import estimate_table_footprint

        return Footprint(source.rows, *estimate_table_footprint(source, options, preprocessor, limits))
    values = source.values if isinstance(source, Matrix) else source.colors
    is_copied = isinstance(values, np.ndarray) and not values.flags.c_contiguous
    return Footprint(len(values), values.shape[1], values.itemsize, int(is_copied))


def _adopt_preprocessor(preprocessor: Preprocessor, prepared: Prepared) -> None:
    n_rows, n_features = prepared.values.shape
    if n_features != preprocessor.width:
        hint = " One row is a list within a list." if (n_rows, n_features) == (preprocessor.width, 1) else ""
        raise BadInputError(f"The model has {preprocessor.width} features, but the data has {n_features}.{hint}")
    prepared.preprocessor = preprocessor


def _combine_weights(prepared: Prepared, weights: Floats) -> Floats:
    source = prepared.source
    if isinstance(source, Picture):
        raise BadOptionError("Option 'weights' does not apply to an image.")
    if len(weights) != source.rows:
        raise BadOptionError(
            f"Option 'weights' has {counted(len(weights), 'number')}, but the data has {counted(source.rows, 'row')}."
        )
    if prepared.weights is None:
        return weights
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise BadOptionError(f"The weight of row {bad[0]} is negative or not finite.")
    return weights * prepared.weights
