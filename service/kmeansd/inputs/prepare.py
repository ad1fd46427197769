"""A source to the features and weights that the engine is given."""

import numpy as np

from kmeansd.errors import BadInputError, BadOptionError, counted
from kmeansd.inputs.recipe import Prepared, Recipe
from kmeansd.inputs.source import Matrix, Picture, Source, Table
from kmeansd.limits import DEFAULT_LIMITS, Limits
from kmeansd.options import Options
from kmeansd_kernels.arrays import Floats


def prepare(
    source: Source, options: Options, recipe: Recipe | None = None, limits: Limits = DEFAULT_LIMITS
) -> Prepared:
    """With a model's recipe, follow it; without, make one."""
    if options.output == "image" and not isinstance(source, Picture):
        raise BadOptionError("output=image needs a PNG or JPEG image as the input.")
    if isinstance(source, Table):
        from kmeansd.inputs.features import prepare_table

        prepared = prepare_table(source, options, recipe, limits)
    elif options.columns or options.exclude or isinstance(options.weights, str):
        option = "columns" if options.columns else "exclude" if options.exclude else "weights"
        raise BadOptionError(f"Option '{option}' names a column, but only a table has named columns.")
    elif isinstance(source, Matrix):
        prepared = Prepared(source, Recipe("matrix", source.values.shape[1]), source.values)
    else:
        prepared = Prepared(source, Recipe("image", 3), source.colors, source.counts)
    if recipe:
        _hold_to(recipe, prepared)
    if isinstance(options.weights, np.ndarray):
        prepared.weights = _with_weights(prepared, options.weights)
    return prepared


def shape_of(source: Source, options: Options, recipe: Recipe | None, limits: Limits) -> tuple[int, int]:
    """The rows that `prepare` will give, and at most how many features."""
    if isinstance(source, Table):
        from kmeansd.inputs.features import most_features

        return source.rows, most_features(source, options, recipe, limits)
    rows, width = (source.values if isinstance(source, Matrix) else source.colors).shape
    return rows, width


def values_of(source: Source, options: Options, recipe: Recipe | None) -> tuple[int, int]:
    """The bytes in each value that the engine will read, and how many copies of them are made."""
    if isinstance(source, Table):
        from kmeansd.inputs.column_names import choose
        from kmeansd.inputs.vectors import vector_column

        if (recipe and recipe.kind == "table") or not (name := vector_column(source, choose(source, options))):
            return 8, 2  # its parsed columns, then its features
        return source.cells[name].type.value_type.byte_width, int(source.cells[name].num_chunks > 1)
    values = source.values if isinstance(source, Matrix) else source.colors
    return values.itemsize, int(not values.flags.c_contiguous)


def _hold_to(recipe: Recipe, prepared: Prepared) -> None:
    rows, width = prepared.values.shape
    if width != recipe.width:
        hint = " One row is a list within a list." if (rows, width) == (recipe.width, 1) else ""
        raise BadInputError(f"The model has {recipe.width} features, but the data has {width}.{hint}")
    prepared.recipe = recipe


def _with_weights(prepared: Prepared, weights: Floats) -> Floats:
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
