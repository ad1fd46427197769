"""A table to its matrix of features, by a recipe."""

from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.errors import BadInputError, counted, quoted
from kmeansd.inputs.column_names import Choice, choose, match_model
from kmeansd.inputs.decimal_marks import choose_marks, marks_by_evidence
from kmeansd.inputs.numbers import column_to_floats, is_numeric, is_text, to_floats, to_words
from kmeansd.inputs.parallel import map_batches
from kmeansd.inputs.recipe import Ingredient, Prepared, Recipe
from kmeansd.inputs.source import Table
from kmeansd.inputs.survey import is_mostly_numbers, sample_text, survey
from kmeansd.inputs.vectors import from_vectors, vector_column
from kmeansd.limits import Limits
from kmeansd.options import Options
from kmeansd.result import Column
from kmeansd_kernels.arrays import Floats, Indices, Numbers

_NAMED = 5
_BATCH_VALUES = 2**18  # a batch's features stay in the cache while its columns are written


def prepare_table(table: Table, options: Options, recipe: Recipe | None, limits: Limits) -> Prepared:
    choice, decimal = choose(table, options), options.decimal or table.decimal
    if (recipe is None or recipe.kind != "table") and (vectors := vector_column(table, choice)):
        prepared = from_vectors(table, vectors, choice)
    else:
        if recipe is None:
            recipe, columns, warnings, parsed = survey(table, choice, decimal, limits)
            names = [each.name for each in recipe.ingredients]
            marks = [each.decimal for each in recipe.ingredients]
        else:
            recipe = recipe if recipe.kind == "table" else _every_numeric_column(table, recipe, choice, decimal, limits)
            names = match_model(table, [each.name for each in recipe.ingredients])
            marks, warnings = _marks_for_model(table, names, recipe, decimal), []
            columns, parsed = _columns_for_model(table, set(names)), {}
        prepared = _follow(table, recipe, names, marks, parsed)
        prepared.columns, prepared.warnings = columns, warnings + prepared.warnings
    prepared.warnings[:0] = table.warnings
    if choice.weights:
        weights = _weights_from(table, choice.weights, decimal)
        prepared.weights = weights if prepared.weights is None else weights * prepared.weights
    return prepared


def most_features(table: Table, options: Options, recipe: Recipe | None, limits: Limits) -> int:
    if recipe:
        return recipe.width
    choice = choose(table, options)
    if vectors := vector_column(table, choice):
        return len(pc.list_flatten(table.cells[vectors])) // table.rows + 1
    if choice.columns is None:
        return len(table.names)
    samples = sample_text(table, list(choice.columns))
    words = [name for name, cells in samples.items() if not is_mostly_numbers(cells)]
    return len(choice.columns) + sum(min(len(table.cells[name].unique()), limits.categories) for name in words)


def _every_numeric_column(table: Table, recipe: Recipe, choice: Choice, decimal: str | None, limits: Limits) -> Recipe:
    """A matrix's model knows no names. New rows may be few, so that a column is constant or counts up by chance."""
    if choice.columns is None and len(table.names) == recipe.width:
        choice = choice._replace(columns=dict.fromkeys(table.names))
    return survey(table, choice, decimal, limits).recipe


def _marks_for_model(table: Table, names: list[str], recipe: Recipe, decimal: str | None) -> list[str]:
    if decimal:
        return [decimal] * len(names)
    known = {
        name: each.decimal for name, each in zip(names, recipe.ingredients, strict=True) if each.categories is None
    }
    marks = marks_by_evidence(sample_text(table, list(known)))
    return [marks.get(name) or known.get(name, ".") for name in names]


def _columns_for_model(table: Table, used: set[str]) -> list[Column]:
    return [
        Column(name=name, used=True) if name in used else Column(name=name, used=False, reason="not in the model")
        for name in table.names
    ]


def _follow(table: Table, recipe: Recipe, names: list[str], marks: list[str], parsed: dict[str, Floats]) -> Prepared:
    """A row with nothing but blanks gets no weight."""
    offsets = list(accumulate((len(each.features) for each in recipe.ingredients), initial=0))
    values, is_known = np.empty((table.rows, offsets[-1])), np.zeros(table.rows, bool)

    def fill(start: int, batch: pa.RecordBatch) -> list[tuple[int, Indices]]:
        rows, odd = slice(start, start + batch.num_rows), []
        for place, (ingredient, cells) in enumerate(zip(recipe.ingredients, batch.columns, strict=True)):
            out = values[rows, offsets[place] : offsets[place + 1]]
            if ingredient.categories:
                known, faulty = _one_hot(cells, ingredient, out)
            elif names[place] in parsed:
                known, faulty = _numeric(parsed[names[place]][rows], ingredient, out)
            else:
                known, faulty = _numeric(_floats(cells, ingredient, marks[place]), ingredient, out)
            is_known[rows] |= known
            if len(faulty):
                odd.append((place, start + faulty))
        return odd

    faults: dict[int, list[Indices]] = {}
    for odd in map_batches(fill, table.cells.select(names), max(_BATCH_VALUES // recipe.width, 4096)):
        for place, rows in odd:
            faults.setdefault(place, []).append(rows)
    prepared = Prepared(table, recipe, values)
    for place, parts in sorted(faults.items()):
        prepared.warnings.append(_name_faults(table, names[place], recipe.ingredients[place], np.concatenate(parts)))
    if len(prepared.warnings) > 2 * _NAMED:
        prepared.warnings[2 * _NAMED :] = [f"{len(faults) - 2 * _NAMED:,} more columns have such cells."]
    if len(blank := np.flatnonzero(~is_known)):
        prepared.weights = is_known.astype(np.float64)
        prepared.warnings.append(
            f"Found {counted(len(blank), 'row')} with nothing but blanks, labelled by the column means and moving no "
            f"centre: row {', '.join(map(str, blank[:_NAMED]))} (counted from 0)."
        )
    return prepared


def _floats(cells: pa.Array, ingredient: Ingredient, mark: str) -> Floats:
    if not (is_text(cells.type) or is_numeric(cells.type)):
        raise BadInputError(f"Column {quoted(ingredient.name)} must hold numbers, not {str(cells.type)[:40]}.")
    return to_floats(cells, mark, ingredient.unit)


def _numeric(parsed: Floats, ingredient: Ingredient, out: Floats) -> tuple[Numbers, Indices]:
    """Writes the feature. Returns which cells have a value, and which are damaged."""
    known = np.isfinite(parsed)
    if known.all():
        out[:, 0] = parsed
        return known, np.empty(0, np.int64)
    out[:, 0] = np.where(known, parsed, ingredient.fill)
    return known, np.flatnonzero(np.isinf(parsed))


def _one_hot(cells: pa.Array, ingredient: Ingredient, out: Floats) -> tuple[Numbers, Indices]:
    """Writes the features. Returns which cells have a value, and which have one that the recipe lacks."""
    if pa.types.is_nested(cells.type):
        raise BadInputError(f"Column {quoted(ingredient.name)} must hold text, not {str(cells.type)[:40]}.")
    words = to_words(cells)
    known = np.asarray(words.is_valid())
    which = np.asarray(pc.index_in(words, pa.array(ingredient.categories)).fill_null(-1))
    out[:] = which[:, None] == np.arange(out.shape[1])
    out[~known] = ingredient.shares
    return known, np.flatnonzero(known & (which < 0))


def _name_faults(table: Table, name: str, ingredient: Ingredient, rows: Indices) -> str:
    cells = ", ".join(f"{quoted(str(table.cells[name][row].as_py()))} in row {row}" for row in rows[:_NAMED].tolist())
    fault = "that the model has not seen" if ingredient.categories else "with no valid number, read as blank"
    return f"Column {quoted(name)} has {counted(len(rows), 'cell')} {fault}: {cells} (counted from 0)."


def _weights_from(table: Table, name: str, decimal: str | None) -> Floats:
    cells = table.cells[name]
    if not (is_text(cells.type) or is_numeric(cells.type)):
        raise BadInputError(f"The weights column {quoted(name)} must hold numbers.")
    mark = decimal or choose_marks(sample_text(table, table.names), table.delimiter)[0].get(name, ".")
    weights = column_to_floats(cells, mark)
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise BadInputError(f"Row {bad[0]} of the weights column {quoted(name)} is blank, negative or not a number.")
    return weights
