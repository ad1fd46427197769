import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from kmeansd import BadInputError, KmeansdError, TooLargeError
from kmeansd.schema.limits import Limits
from tests.inputs.reading import HEADER, NUMBERS, ROWS, joined, lines, prepared, read, text, workbook


def continental(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def quoted(spell):
    return lambda number: f'"{spell(number)}"'


def with_lines(index, *extra):
    return joined([*lines()[:index], *extra, *lines()[index:]])


SUMS = ",".join(f"{total:.2f}" for total in NUMBERS.sum(0))
QUIET = {
    "each line in one cell": joined(f'"{line}"' for line in lines()),
    "each line in a workbook's cell": workbook(sheet=[[line] for line in lines(delimiter=";")]),
    "printed by pandas": pd.DataFrame(NUMBERS, columns=HEADER[1:]).to_string(),
    "semicolons": text(delimiter=";"),
    "tabs": text(delimiter="\t"),
    "pipes": text(delimiter="|"),
    "padded": text(delimiter=" , "),
    "space before quotes": text(delimiter=", ", spell=quoted("{:,}".format)),
    "aligned by spaces": text([row[1:] for row in ROWS], HEADER[1:], " ", "{:>12}".format),
    "savetxt": text([row[1:] for row in ROWS], ["#", *HEADER[1:]], " ", "{:.18e}".format),
    "crlf": text().replace("\n", "\r\n"),
    "cr": text().replace("\n", "\r"),
    "no last line end": text().rstrip(),
    "no header": text(header=None),
    "bom": text().encode("utf-8-sig"),
    "utf-16": text(delimiter="\t").encode("utf-16"),
    "excel hint": "sep=;\n" + text(delimiter=";"),
    "decimal commas": text(delimiter=";", spell=continental),
    "decimal commas, no header": text(header=None, delimiter=";", spell=lambda n: str(n).replace(".", ",")),
    "quoted decimal commas": text(spell=quoted(continental)),
    "thousands spaces": text(delimiter=";", spell=lambda n: continental(n).replace(".", "\u202f")),
    "thousands apostrophes": text(spell=lambda n: f"{n:,}".replace(",", "'")),
    "dollars": text(spell=quoted(lambda n: f"-${-n:,}" if n < 0 else f"${n:,}")),
    "accounting": text(spell=quoted(lambda n: f"(${-n:,})" if n < 0 else f" $ {n:,} ")),
    "euros": text(delimiter=";", spell=lambda n: f"{continental(n)} €"),
    "a unit": text().replace("\n", " km/h\n"),
    "percent": text(spell="{}%".format),
    "true minus": text(spell=lambda n: str(n).replace("-", "\u2212")),
    "blank lines": with_lines(9, "", "   ") + "\n\n",
    "empty rows at the end": text() + ",,,\n,,,\n",
    "empty columns at the end": text().replace("\n", ",,\n"),
    "rows end in a delimiter": joined([lines()[0], *(line + "," for line in lines()[1:])]),
    "row names from R": text([[f"r{i}", *row[1:]] for i, row in enumerate(ROWS)], HEADER[1:]),
    "line break in a cell": text().replace("Person C", '"Person\n""C"", Jr"'),
    "prose with numbers": text().replace("Person", "Paid 12 for 3 of the 100 and 45 to"),
    "inch mark": text().replace("Person C", 'Person 5" C'),
}
WARNED = {
    "title": ("Sales report,,,\n,,,\n" + text(), "Skipped 1 row"),
    "title, no header": ("Sales report\n\n" + text(header=None), "Skipped 1 row"),
    "comments": ("# exported, by a, b, c, d\n# rows: 40\n" + text(), "Skipped 2 rows"),
    "metadata": ("Rows:,40\nSource:,CRM\n\n" + text(), "Skipped 2 rows"),
    "title with a year": ("Report,2024,Q1\n" + text(), "Skipped 1 row"),
    "rule of dashes": (with_lines(1, "---,---,---,---"), "Skipped 1 row"),
    "group names": ("Who,Values,,\n" + text(), "Skipped 1 row"),
    "units": (with_lines(1, ",years,USD,-"), "Skipped 1 row"),
    "repeated header": (with_lines(20, lines()[0].upper()), "1 repeat of the header"),
    "second section": (with_lines(20, ",,,", "North region,,,", lines()[0]), "'North region'"),
    "footer": (text() + "\nSource: the CRM\n", "'Source: the CRM'"),
    "padded footer": (text() + ",,,\nSource: the CRM,,,\n", "'Source: the CRM'"),
    "total": (text() + "Total,1900,1800000,3\n", "'Total'"),
    "total in another language": (text() + f"Totaal,{SUMS}\n", "'Totaal'"),
    "total with no label": (text() + f",{SUMS}\n", "totals"),
    "total first": (with_lines(1, f"Everyone,{SUMS}"), "'Everyone'"),
    "total and average": (text() + ",,,\nTotal,1900,1800000,3\nAverage,47,45000,0\n", "'Total', 'Average'"),
    "subtotal": (with_lines(20, "Subtotal,900,800000,3"), "'Subtotal'"),
    "totals of groups": (with_lines(20, "North Total,900,800000,3") + f"Grand Total,{SUMS}\n", "'North Total'"),
    "footer of pairs": (text() + ",,,\nExported by,Ann,,\nRows,40,,\n", "'Exported by Ann', 'Rows 40'"),
    "a survey's questions": (with_lines(1, "Who?,How old?,What pay?,Rate us", "{q0},{q1},{q2},{q3}"), "Skipped 2 rows"),
    "types": (with_lines(1, "string,int,float,float"), "Skipped 1 row"),
    "doubled tabs": (text(delimiter="\t").replace("Person C\t", "Person C\t\t"), "doubled delimiters"),
    "pandas' numbered header": (
        text([row[1:] for row in ROWS], ["0", "1", "2"], spell="{:.2f}".format),
        "header=false",
    ),
    "years as names": (text(header=["Ann", "1850", "2020", "1990"]), "header=false"),
}


@pytest.mark.parametrize("name", QUIET)
def test_a_table_reads_the_same_however_it_is_saved(name):
    table = prepared(QUIET[name])
    assert_array_equal(table.values, NUMBERS)
    assert table.warnings == []


@pytest.mark.parametrize("name", WARNED)
def test_rows_that_are_no_data_are_skipped_and_named(name):
    body, warning = WARNED[name]
    table = prepared(body)
    assert_array_equal(table.values, NUMBERS)
    assert warning in " ".join(table.warnings)


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        *(
            ("cp1252", word)
            for word in ("Größe", "Größe in £", "âge", "año", "durée", "Höhe", "°C", "€", "Città", "µg")
        ),
        ("cp1251", "возраст"),
        ("cp1253", "ηλικία"),
        ("cp1254", "yaş"),
        ("cp932", "年齢と収入"),
        ("cp932", "年齢と収入 男"),
        ("gbk", "年龄和收入"),
        ("utf-8", "возраст"),
    ],
)
def test_usual_encodings_are_recognised(encoding, word):
    assert prepared(text().replace("age", word).encode(encoding)).preprocessor.features[0] == word


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("price", ["£{}", "{} €", "(£{})", "{} °C"])
@pytest.mark.parametrize("names", ["Smith Jones", "Hélène François", "Muñoz Peña José", "Müller Groß"])
def test_symbols_beside_numbers_are_not_taken_for_another_alphabet(encoding, price, names):
    rows = [[name, price.format(row[2]), row[1]] for name, row in zip(names.split() * 20, ROWS, strict=False)]
    table = prepared(text(rows, ["name", "spend", "visits"]).encode(encoding))
    assert table.source.cells.to_pylist()[0] == {"name": rows[0][0], "spend": rows[0][1], "visits": str(rows[0][2])}
    assert table.preprocessor.features == ["spend", "visits"]


@pytest.mark.parametrize("cell", ["1\xa0{}", "18\u2013{}", "{}°C", "{} µg", "Forlì"])
@pytest.mark.parametrize("header", ["name,Größe,Höhe", "nom,année,coût", "name,a,b"])
def test_a_repeated_symbol_does_not_outvote_the_headings(header, cell):
    body = joined([header, *(f"{cell.format(100 + row)},{row % 7},{row % 5}" for row in range(300))])
    table = read(body.encode("cp1252")).source
    assert (table.names, table.cells[0][0].as_py()) == (header.split(","), cell.format(100))


@pytest.mark.parametrize("place", [1, 20, 41])
def test_a_stray_byte_in_utf8_is_refused(place):
    rows = [line.encode() for line in lines(header=["名", "Größe", "année", "b"])]
    rows.insert(place, b"Ren\xe9,1,2,3")
    with pytest.raises(BadInputError, match="not valid utf-8"):
        read(b"\n".join(rows))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["€1.5M", "€900K", "€0", "-€2bn"], [1.5e6, 9e5, 0, -2e9]),
        (["$1,200k", "($2.5 m)", "$1.25B"], [1.2e6, -2.5e6, 1.25e9]),
        (["1,5 M€", "900 k€", "2,25 Mrd. €"], [1.5e6, 9e5, 2.25e9]),
        (["1.2k", "3M", "1.5B", "900"], [1200, 3e6, 1.5e9, 900]),
        (["300K", "280K", "77K"], [300, 280, 77]),
    ],
)
def test_thousands_and_millions_as_letters(cells, values):
    table = prepared(joined(["5K\t10K", *(f"{cell}\t{row % 2}" for row, cell in enumerate(cells))]))
    assert (table.preprocessor.features, table.values[:, 0].tolist()) == (["5K", "10K"], values)


@pytest.mark.parametrize("years", [["2019", "2020", "2021"], ["2020", "2010", "2000"]])
def test_years_beside_a_word_are_names_with_no_warning(years):
    table = prepared(text(header=["Country Name", *years]))
    assert (table.preprocessor.features, table.warnings) == (years, [])


def test_a_file_of_two_encodings_is_warned_of_or_refused_until_one_is_named():
    body = text().replace("Person A", "Café").encode().replace(b"Person B", b"Bob (new)\xa0")
    assert "set 'encoding'" in prepared(body).warnings[0]
    assert_array_equal(prepared(body, encoding="cp1252").values, NUMBERS)
    with pytest.raises(BadInputError, match="'encoding'"):
        read(b"name,x\n" + "Café,1\n".encode() * 5000 + b"Bob\xa0,2\n")


def test_a_number_with_an_exponent_groups_no_thousands():
    table = prepared("a;b\n1.661E+03;7,5\n2.500E+03;9\n")
    assert (table.values[0].tolist(), table.warnings) == ([1661, 7.5], [])


@pytest.mark.parametrize("padding", range(3))
@pytest.mark.parametrize("encoding", ["utf-8", "cp932"])
def test_long_lines_of_wide_letters_keep_their_encoding(encoding, padding):
    notes = [f"{'東京の顧客は若い' * 200}{row}" for row in range(150)]
    body = joined(["x" * (1 + padding) + ",note", *(f"{row}.5,{note}" for row, note in enumerate(notes))])
    assert read(body.encode(encoding)).source.cells["note"].to_pylist() == notes


@pytest.mark.parametrize("row", ["Total Recall,79,89999,9", "Zoe,refused,refused,refused", "Sum 41,20,600,1"])
@pytest.mark.parametrize("index", [1, 41])
def test_rows_that_only_look_like_totals_or_headings_stay(row, index):
    assert read(with_lines(index, row)).source.rows == 41


def test_two_rows_of_headings_name_the_columns_together():
    frame = pd.DataFrame(NUMBERS[:, 1:], [f"g{i // 2}" for i in range(40)], ["pay", "score"]).rename_axis("group")
    table = prepared(frame.groupby("group").agg(["min", "max"]).to_csv())
    assert (table.preprocessor.features, len(table.values)) == (["pay min", "pay max", "score min", "score max"], 20)


def test_pairs_above_a_table_of_two_columns_are_not_its_header():
    table = prepared("Station,1234\nElevation,12.5\n\n" + text([row[2:] for row in ROWS], HEADER[2:]))
    assert (table.preprocessor.features, len(table.values)) == (HEADER[2:], 40)


def test_names_that_may_be_over_the_wrong_columns_are_warned_of():
    assert "4 names, but the rows have 5" in prepared(text().replace("Person ", "Doe, ")).warnings[0]


def test_an_accountants_dash_is_zero():
    assert prepared("a,b\n $ 5.00 ,1\n $ -   ,2\n$-,4\n-,3\n").values[:3, 0].tolist() == [5, 0, 0]


def test_options_decide_the_reading():
    body = text(header=["имя", "возраст", "a", "b"], delimiter=":").encode("cp1251")
    assert prepared(body, encoding="cp1251", delimiter=":").preprocessor.features[0] == "возраст"
    assert read("1,2\n3,4\n5,7\n", header=True).source.names == ["1", "2"]
    assert read("1,2\n3,4\n5,7\n").source.rows == 3
    with pytest.raises(BadInputError, match="'encoding'"):
        read(body, encoding="utf-8")


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("x\n1\n2.5\n9\n", [[1], [2.5], [9]]),
        ("1\n2.5\n9", [[1], [2.5], [9]]),
        ("net weight\n1,5\n2,25\n9\n", [[1.5], [2.25], [9]]),
        ("1,5\n2,25\n", [[1, 5], [2, 25]]),
        ("x,y\n1,5\n2,25\n", [[1, 5], [2, 25]]),
        ("100 200\n300 450\n", [[100, 200], [300, 450]]),
        ("x,y\n1,5\n", [[1, 5]]),
    ],
)
def test_tiny_tables(body, values):
    assert_array_equal(prepared(body).values, values)


def test_an_ambiguous_mark_is_refused_or_named():
    body = "a\tb\n1,234\t7\n2,500\t9\n"
    with pytest.raises(BadInputError, match=r"'a'.*'decimal'"):
        prepared(body)
    assert prepared(body, decimal=",").values[0, 0] == 1.234
    assert prepared(body, decimal=".").values[0, 0] == 1234
    assert prepared(body.replace("\t", ";")).values[0, 0] == 1.234
    grouped = prepared("a;b\n1.234;7\n987;9\n")
    assert grouped.values[0, 0] == 1234
    assert "'decimal'" in grouped.warnings[0]


def test_a_comma_after_a_dollar_sign_groups_thousands():
    table = prepared("a\tb\n$29,044\t7\n$2,500\t9\n")
    assert (table.values[0, 0], table.warnings) == (29_044, [])


def test_other_columns_decide_an_ambiguous_mark():
    table = prepared("a;b\n1,234;7,5\n2,500;9\n")
    assert (table.values[0, 0], table.warnings) == (1.234, [])


def test_cells_stay_as_they_were_written():
    source = read('id, =1+1 ,<script>\n007, 1.50 ,"a,""b"""\n008,2,c\n').source
    assert source.headings[2] == "<script>"
    assert source.cells.to_pylist()[0] == {"id": "007", "=1+1": " 1.50 ", "<script>": 'a,"b"'}


def test_a_short_row_is_padded_and_named():
    table = prepared(with_lines(3, "Zoe,30,1000"))
    assert table.values[2, :2].tolist() == [30, 1000]
    assert "line 4" in table.warnings[0]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("", "empty"),
        (" \n\n", "empty"),
        ("a,b,c\n", "no rows"),
        (text().replace("\n", ""), "--data-binary"),
        (text()[:-14], "truncated"),
        (with_lines(3, "Doe, Jane,30,1000,2"), "Line 4 has 5 cells"),
        (with_lines(3, '"Jane,30,1000,2'), "Line 4 opens a quote"),
        ('a,b\n1,x\n2,"y\n3,z\n4,"w\n5,v\n', "Line 3 opens a quote"),
        ("a,b\n1,5,2,5\n3,1,4,2\n5,9,2,2\n", "decimal commas"),
        ("a,b\nx,y\nz,w\n", "no numeric column"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(body, cause):
    with pytest.raises(BadInputError, match=cause):
        prepared(body)


def test_limits_on_width_and_padding():
    with pytest.raises(TooLargeError, match="columns"):
        read(text(), Limits(columns=3))
    with pytest.raises(TooLargeError):
        read(",".join(f"c{i}" for i in range(500)) + "\n" + "1,2\n" * 5000, Limits(body_bytes=100_000))


def test_a_file_of_many_blocks_keeps_its_rows_in_order():
    count = 130_000
    rows = [f'{i % 977}.5,"note {i}\n{"x" * 40}",{i * 3}' for i in range(count)]
    rows[99_999] = 'oops,"",299997'
    rows.insert(70_000, "a,note,b")
    table = prepared(joined(["a,note,b", *rows]))
    assert_array_equal(table.values[:, 1], np.arange(count) * 3)
    assert "'oops' in row 99999" in table.warnings[-1]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.text('ab ,;"\n\t|é', max_size=6), min_size=8, max_size=8), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_writes_is_read_back(notes, delimiter):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter)
    writer.writerows([["x", "note", "y"], *([i + 0.25, f"n{note}", i * 7.5] for i, note in enumerate(notes))])
    assert read(file.getvalue()).source.cells["note"].to_pylist() == [f"n{note}" for note in notes]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([*'12,,;"\n\n\r\t .-a#é\0', "NA", "Total", "1e999"]), max_size=40).map("".join))
def test_any_text_gives_finite_features_or_a_refusal(body):
    try:
        table = prepared(body)
    except KmeansdError as error:
        assert error.status in (415, 422)  # noqa: PT017
    else:
        assert table.values.size
        assert np.isfinite(table.values).all()


def test_lines_are_counted_through_blocks_of_quoted_line_breaks():
    rows = [f'{i}.5,"a ""note""\n{"x" * 80}\n",{i * 3}' for i in range(100_000)]
    with pytest.raises(BadInputError, match="Line 300002 has 4 cells"):
        read(joined(["a,note,b", *rows, "1,2,3,4"]))


def test_a_wide_file_of_several_blocks_keeps_its_rows():
    values = np.random.default_rng(0).normal(size=(150, 1500))
    assert_array_equal(prepared(text(values.tolist(), header=None)).values, values)
