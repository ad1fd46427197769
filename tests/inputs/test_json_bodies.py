import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from kmeansd import BadInputError, CancelledError, KmeansdError, TooLargeError
from kmeansd.inputs.read import read_request
from kmeansd.schema.limits import Limits
from kmeansd_kernels.control import Control
from tests.inputs.reading import HEADER, NUMBERS, ROWS, prepared, read

RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
LARGE = np.random.default_rng(0).normal(size=(20_000, 3))
finite = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(10**25), 10**25)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.integers(1, 4).flatmap(lambda n: st.lists(st.lists(finite, min_size=n, max_size=n), min_size=1)))
def test_numbers_are_read_exactly(rows):
    assert_array_equal(read(json.dumps(rows)).source.values, np.array(rows, float))


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("data", [LARGE, LARGE.ravel()], ids=["nested", "flat"])
def test_a_large_body_with_options_on_both_sides(data, indent):
    weights = np.arange(len(data)) / 7
    body = {"seed": 3, "weights": weights.tolist(), "data": data.tolist(), "init_range": [0, 1], "init": "uniform"}
    source, options = read(json.dumps(body, indent=indent), k="2", seed="9")
    assert_array_equal(source.values, data.reshape(len(data), -1))
    assert_array_equal(options.weights, weights)
    assert (options.k, options.seed, options.init_range) == (2, 3, (0, 1))


@pytest.mark.parametrize("after", ["}", ', "k": 2}', ',\n"init": [[1, 2]]}'])
def test_the_array_may_end_anywhere_near_the_end_of_a_piece(after):
    for padding in range(2**18 - 30, 2**18 + 5):
        body = '{"data": [[1,' + " " * padding + "2], [3,4] ]" + after
        assert read(body).source.values.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("NaN", "NaN"),
        ("-Infinity", "-Infinity"),
        ("1e999", "too large"),
        ("null", "null"),
        ("true", "true"),
        ('"7"', "a string"),
        ("[1]", "a list nested too deeply"),
        ("{}", "an object"),
        ("01", "not valid JSON"),
    ],
)
@pytest.mark.parametrize("row", [0, 15_000])
def test_what_is_no_number_is_named_by_its_place(cell, cause, row):
    rows = [json.dumps(each) for each in LARGE.tolist()]
    rows[row] = f"[1, {cell}, 2]"
    with pytest.raises(BadInputError, match=f"Row {row}, column 1 of 'data' is {cause}"):
        read('{"data": [' + ",".join(rows) + '], "k": 2}')


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("[[1,2],[3],[4,5,6]]", "Row 1 of 'data' has length 1, but row 0 has length 2"),
        ("[[1,2],3]", "Row 1 of 'data' is not a list"),
        ("[1,[2]]", "Row 1 of 'data' is a list"),
        ('{"data": []}', "no rows"),
        ("[[],[]]", "Row 0 of 'data' is empty"),
        ("[[1,2],[3,", "truncated"),
        ("[[1,2],[3,4]", "truncated"),
        ("[[1,2]] x", "more after the array"),
        ('{"data": [1,2], "weights": [1,null]}', "Row 1 of 'weights' is null"),
        ('{"data": [1,2], "k": }', "Invalid JSON near byte 21"),
        ('{"data": "1,2"}', "'data' must be"),
        ('{"k": 2}', "either 'data'"),
        ('{"data": [1], "dataset": "x"}', "either 'data'"),
        ('{"dataset": 7}', "either 'data'"),
        ('[{"a": 1}, 2]', "Row 1 is not an object"),
        ('[{"a": 1}, {"a"', "truncated JSON in row 1"),
        ('{"data": {"a": [1, 2], "b": [1]}}', "Column 'b' has 1 row"),
        ("[" * 100_000, "nested"),
        ('{"data": [1], "k": ' + "[" * 100_000, "nested"),
        ('[{"a": ' + "[" * 100_000, "nested"),
        ('[{"a": ' + "[" * 50 + "]" * 50 + "}]", "nested"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_json_is_refused_with_its_cause(body, cause):
    with pytest.raises(BadInputError, match=cause):
        read(body)


def test_a_row_wider_than_the_limit():
    with pytest.raises(TooLargeError, match="4 columns"):
        read("[[1,2,3,4]]", Limits(columns=3))


def test_a_dataset_is_passed_on_by_its_id():
    source, options = read('{"dataset": "abc", "weights": [1, 2]}')
    assert (source, options.weights.tolist()) == ("abc", [1, 2])


@pytest.mark.parametrize(
    "body",
    [
        json.dumps(RECORDS, indent=1),
        json.dumps({"data": RECORDS, "k": 2}),
        "\r\n".join(map(json.dumps, RECORDS)),
        json.dumps([{name: str(cell) for name, cell in record.items()} for record in RECORDS]),
        json.dumps({"data": {name: [record[name] for record in RECORDS] for name in HEADER}}),
        json.dumps({name: {row: record[name] for row, record in enumerate(RECORDS)} for name in HEADER}),
        "\n".join(map(json.dumps, NUMBERS.tolist())),
        "\ufeff " + json.dumps(NUMBERS.tolist()),
    ],
    ids=["records", "in an object", "lines", "strings", "columns", "pandas", "lines of lists", "bom"],
)
def test_every_shape_of_json_gives_the_same_numbers(body):
    assert_array_equal(prepared(body).values, NUMBERS)


def test_records_may_lack_keys_and_use_ours():
    table = prepared(
        '{"data": [{"a": 1, "weights": [1], "é": 4}, {"a": NaN, "é": 8}, {"a": 3}], "k": 1}',
        scale="none",
        exclude="weights",
    )
    assert_array_equal(table.values, [[1, 4], [2, 8], [3, 6]])


def test_a_cancelled_control_stops_a_large_parse():
    control = Control()
    control.cancel()
    with pytest.raises(CancelledError):
        read_request(json.dumps(LARGE.tolist()).encode(), {}, control=control)


@settings(max_examples=500, deadline=None, derandomize=True)
@given(
    st.lists(
        st.sampled_from(["[", "[", "]", "]", ",", ",", "1", "2.5", " ", "null", '"a"', "{", "}", ":"]), max_size=14
    )
)
def test_only_valid_json_is_accepted(tokens):
    data = "[" + "".join(tokens)
    try:
        source = read('{"data": ' + data + "}").source
    except KmeansdError as error:
        assert error.status == 422  # noqa: PT017
    else:
        assert source.rows == len(json.loads(data))


@given(
    rows=st.integers(1, 3).flatmap(
        lambda n: st.lists(st.lists(finite, min_size=n, max_size=n), min_size=1, max_size=4)
    ),
    flat=st.booleans(),
    edit=st.tuples(st.integers(0, 99), st.sampled_from(["", "", "7", " 7", ",", "[", "]", " "])),
)
def test_numbers_are_read_alike_without_simdjson(rows, flat, edit):
    text = json.dumps(rows[0] if flat else rows)
    at = 1 + edit[0] % (len(text) - 1)
    outcomes = []
    with pytest.MonkeyPatch.context() as patch:
        for _ in range(2):
            try:
                outcomes.append(read(text[:at] + edit[1] + text[at:]).source.values.tolist())
            except BadInputError as error:
                outcomes.append(str(error))
            patch.setattr("kmeansd.inputs.readers.json._HAS_SIMDJSON", False)
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("rows", ["[[1,2]3,[4,5]]", "[[1,]2,[4,5]]", "[1[,2],[4,5]]", "[[1,2],[4,]5]", "[[1,2],4[,5]]"])
def test_a_number_between_rows_is_refused_without_simdjson(rows, monkeypatch):
    monkeypatch.setattr("kmeansd.inputs.readers.json._HAS_SIMDJSON", False)
    with pytest.raises(BadInputError):
        read(rows)


@pytest.mark.parametrize("integer", [2**64 - 1, 2**64, 10**20 - 1, -(2**63) - 1, 10**30])
def test_integers_near_64_bits_are_numbers(integer):
    assert read(f"[1, {integer}]").source.values[1, 0] == float(integer)


@pytest.mark.parametrize(
    "write", [json.dumps, lambda records: "\n".join(map(json.dumps, records))], ids=["array", "lines"]
)
def test_many_records_read_as_one_by_one(write):
    records = [{"a": row / 8, "note": '}, {"' if 9000 < row < 12_000 else "é", "key": row} for row in range(20_000)]
    records[3000]["a"], records[6000]["key"], records[15_000]["late"] = float("nan"), 2**70 + 1, 1
    cells = read(write(records)).source.cells
    assert_array_equal(cells["a"], [each["a"] for each in records])
    assert cells["note"].to_pylist() == [each["note"] for each in records]
    assert (cells["key"][6000].as_py(), cells["late"].null_count) == (str(2**70 + 1), 19_999)
    with pytest.raises(BadInputError, match="in row 17000"):
        read(write(records).replace('"key": 17000', '"key" 17000'))
    with pytest.raises(BadInputError, match="nested"):
        read(write(records).replace('"key": 17000', '"key": ' + "[" * 40 + "]" * 40))


def test_a_column_of_records_may_change_type_far_down():
    records = [{"a": row, "b": None, "c": row} for row in range(3000)] + [{"c": "n/a", "b": 1.5, "a": 0.5}]
    cells = read(json.dumps(records)).source.cells
    assert cells.take([7, 3000]).to_pylist() == [{"a": 7, "b": None, "c": "7"}, {"a": 0.5, "b": 1.5, "c": "n/a"}]
