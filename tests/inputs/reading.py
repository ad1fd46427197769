"""Sample tables, and the ways the tests look at them."""

import io

import numpy as np
import openpyxl

from kmeansd import pipeline
from kmeansd.inputs.preprocess.prepare import prepare
from kmeansd.inputs.read import read_request
from kmeansd.schema.limits import DEFAULT_LIMITS

HEADER = ["name", "age", "income", "score"]
_rng = np.random.default_rng(0)
NUMBERS = np.column_stack(
    [_rng.integers(18, 80, 40), _rng.uniform(500, 90_000, 40).round(2), _rng.uniform(-9, 9, 40).round(1)]
)
ROWS = [[f"Person {chr(65 + i % 26)}", int(age), *rest] for i, (age, *rest) in enumerate(NUMBERS.tolist())]


def lines(rows=ROWS, header=HEADER, delimiter=",", spell=str):
    body = [delimiter.join(cell if isinstance(cell, str) else spell(cell) for cell in row) for row in rows]
    return [delimiter.join(header), *body] if header else body


def text(*args, **kwargs):
    return joined(lines(*args, **kwargs))


def joined(some_lines):
    return "\n".join(some_lines) + "\n"


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def read(body, limits=DEFAULT_LIMITS, **fields):
    return read_request(body.encode() if isinstance(body, str) else body, fields, limits)


def prepared(body, limits=DEFAULT_LIMITS, **fields):
    return prepare(*read(body, limits, **fields), limits=limits)


def fitted(body, start=None, **fields):
    return pipeline.run(*read(body, **fields), start=start)


def predicted(model, body, **fields):
    source, options = read(body, **fields)
    return pipeline.predict(source, model, options).result


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()
