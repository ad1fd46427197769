"""A source to the features and weights that the engine is given."""

from kmeansd.errors import BadOptionError
from kmeansd.inputs.recipe import Prepared, Recipe
from kmeansd.inputs.source import Matrix, Source
from kmeansd.limits import DEFAULT_LIMITS, Limits
from kmeansd.options import Options

_MATRIX = Recipe("matrix")


def prepare(
    source: Source, options: Options, recipe: Recipe | None = None, limits: Limits = DEFAULT_LIMITS
) -> Prepared:
    """With a model's recipe, follow it; without, make one."""
    assert isinstance(source, Matrix)
    if isinstance(options.weights, str):
        raise BadOptionError("A matrix has no named columns, so 'weights' must be one number for each row.")
    return Prepared(source, recipe or _MATRIX, source.values, options.weights)


def shape_and_memory(source: Source, options: Options) -> tuple[int, int, int, int]:
    return source.rows, len(source.names), 0, 0
