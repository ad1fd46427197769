"""Sparse matrices as objects and as files, and what is written about them."""

import gzip
import io
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import sparse
from scipy.io import mmwrite
from sklearn.datasets import dump_svmlight_file

import kmeansd
from kmeansd import outputs, pipeline
from kmeansd.inputs.source import Sparse
from kmeansd.schema.errors import BadInputError, KmeansdError, TooLargeError
from kmeansd.schema.options import Options
from tests.inputs.reading import fitted, npy, predicted, read
from tests.kernels.test_sparse import make_documents

MATRIX = sparse.csr_matrix(make_documents(120, 90, 3)[0].toarray())
MARKET = "%%MatrixMarket matrix coordinate real general\n"


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def as_npz(matrix, **options):
    return written(lambda file: sparse.save_npz(file, matrix, **options))


def as_libsvm(matrix, **options):
    return written(lambda file: dump_svmlight_file(matrix, np.arange(matrix.shape[0]) % 2 * 99, file, **options))


def npz_of(**changes):
    arrays = {"format": "csc", "shape": (3, 3), "data": [1.0, 2], "indices": [0, 1], "indptr": [0, 1, 2, 2]}
    return written(lambda file: np.savez(file, **arrays | changes))


def values_of(body):
    return read(body).source.values.to_dense()


FILES = {
    **{kind: as_npz(MATRIX.asformat(kind)) for kind in ("csr", "csc", "coo", "bsr")},
    "array": as_npz(sparse.coo_array(MATRIX), compressed=False),
    "market": written(lambda file: mmwrite(file, MATRIX)),
    "gzipped": gzip.compress(as_libsvm(MATRIX)),
    "one-based": as_libsvm(MATRIX, zero_based=False, query_id=np.arange(120), comment="é").replace(b"\n", b"\r\n"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_read_as_it_was_written(name):
    assert values_of(FILES[name]) == pytest.approx(MATRIX.toarray(), rel=1e-15)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool])
def test_every_scipy_format_is_clustered_as_its_dense_form(kind, dtype):
    matrix = sparse.csr_array(MATRIX * 9).astype(dtype).asformat(kind)
    found, wanted = (kmeansd.fit(data, algorithm="batch", init=MATRIX[:3]) for data in (matrix, matrix.toarray()))
    assert np.array_equal(found.labels, wanted.labels)
    assert np.array_equal(kmeansd.predict(found, matrix.toarray()).labels, found.labels)
    assert np.array_equal(kmeansd.predict(wanted, matrix, nearest=2).nearest_labels[:, 0], found.labels)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("# Column indices are zero-based\r\n#\r\n+1\r\n-1 qid:3 2:+1e-3 # a note\r\n", [[0, 0, 0], [0, 0, 1e-3]]),
        (" 1 1:0.5\n-1 2:3\n", [[0.5, 0], [0, 3]]),
        (MARKET[1:] + "1 2 1\r\n\r\n 1\t2 -.5E1 \r\n", [[0, -5]]),
        ("0 1:0.5\r1 2:3\r", [[0.5, 0], [0, 3]]),
        ("\ufeff0 1:10 2:20\n\n1,2\t2:1  1:2 2:3 \n 1:5", [[10, 20], [2, 4], [5, 0]]),
        ("\ufeff%%MatrixMarket matrix coordinate pattern symmetric\n% note\n2 2 2\n2 1\n2 2 ", [[0, 1], [1, 1]]),
    ],
)
def test_the_corners_of_the_text_formats(body, expected):
    assert values_of(body).tolist() == expected


def test_matrix_market_may_be_dense():
    body = "%%MatrixMarket matrix array real general\n2 2\n1\n2\n3\n4\n"
    assert read(body).source.values.tolist() == [
        [1, 3],
        [2, 4],
    ]


def test_the_label_of_libsvm_is_no_feature():
    result = fitted("0 1:0.1 2:0.2\n1 1:0.2 2:0.1\n0 1:9.1 2:9.0\n1 1:9.2 2:8.9\n", k=2).result
    assert result.centroids[result.labels] == pytest.approx(np.repeat([[0.15, 0.15], [9.15, 8.95]], 2, axis=0))


@pytest.mark.parametrize("zero_based", [True, False])
@pytest.mark.parametrize("fitted_on_libsvm", [True, False])
def test_an_index_names_the_same_feature_in_a_file_that_lacks_the_first_and_last(zero_based, fitted_on_libsvm):
    model = fitted(as_libsvm(MATRIX, zero_based=zero_based) if fitted_on_libsvm else FILES["csr"], k=3).model
    model, inner = type(model).from_bytes(model.to_bytes()), MATRIX.toarray()
    inner[:, :2] = inner[:, -5:] = 0
    found, wanted = predicted(model, as_libsvm(inner, zero_based=zero_based)), predicted(model, npy(inner))
    assert found.distances == pytest.approx(wanted.distances)
    assert bool(found.warnings) == (zero_based and not fitted_on_libsvm)


@pytest.mark.parametrize(("base", "label"), [("zero", 1), ("one", 0)])
def test_a_file_that_suits_either_way_of_counting_must_state_its_own(base, label):
    model = fitted(as_npz(sparse.eye_array(4, format="csr")), init=np.eye(4).tolist()).model
    for body in ("0 1:1\n", "0 1:1\n" * 100, "0 1:1 9:1\n"):
        with pytest.raises(BadInputError, match="count from 0 or from 1"):
            predicted(model, body)
    assert predicted(model, f"# Column indices are {base}-based\n0 1:1\n").labels.tolist() == [label]


def test_a_models_file_holds_the_centroids_once(tmp_path):
    wide = make_documents(60, 2**16, 3)[0]
    (result := kmeansd.fit(wide, k=3)).save(path := tmp_path / "a.model")
    assert path.stat().st_size < 1.1 * result.centroids.nbytes
    assert np.array_equal(kmeansd.predict(path, wide).labels, result.labels)
    assert np.array_equal(kmeansd.fit(wide, start_from=path).labels, result.labels)


def test_a_list_of_sparse_rows_is_explained():
    with pytest.raises(BadInputError, match="vstack"):
        kmeansd.fit(list(MATRIX), k=2)


def test_indices_that_a_model_has_not_seen_are_left_out_with_a_warning():
    model = fitted("0 1:1.5\n0 2:9.5\n", k=2, init=[[1, 0], [0, 9]]).model
    prediction = predicted(model, "0 0:4 2:9.5\n0 1:1.5 70:3\n")
    assert (prediction.labels.tolist(), prediction.error) == ([1, 0], 0)
    assert prediction.warnings == ["Left out 2 values outside the model's features, whose indices run from 1 to 2."]


def test_rows_of_zeros_are_named_under_cosine():
    body = "0 1:1.5\n0\n0 2:9.5\n0 1:0\n"
    outcome = fitted(body, k=2, metric="cosine", include="profile")
    for answer in (outcome.result, predicted(outcome.model, body)):
        assert "2 rows are all zeros" in answer.warnings[0]


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("0 1:0.5\n" * 200_000 + "\n1 2:1 3\n", BadInputError, "Line 200,002 .* '3'"),
        ("0 1:0.5\n1 -2:1\n", BadInputError, "Line 2 .* '-2:1'"),
        ("0 1:0.5\n1 2:\n", BadInputError, "Line 2 .* '2:'"),
        ("0 1:0.5\n1 2:nan\n", BadInputError, "row 1, column 1 .* NaN"),
        ("0 1:0.5\n1 99999999999:1\n", TooLargeError, "the limit is"),
        (MARKET + "3 3 2\n1 1 1\n", BadInputError, "Matrix Market"),
        (MARKET + "3 3 1\n1 1 1,5\n", BadInputError, "Line 3 .* '1 1 1,5'"),
        (MARKET + "3 3 1\n1 1 1 234.5\n", BadInputError, "Line 3 .* no real entry"),
        (MARKET + "3 3 1\n1 1 1.234.567\n", BadInputError, "Line 3 .* no real entry"),
        (MARKET + "3 3 1\n1 1.0 5\n", BadInputError, "Line 3 .* no real entry"),
        (MARKET.replace("real", "integer") + "3 3 1\n1 1 1.5\n", BadInputError, "Line 3 .* no integer entry"),
        (MARKET.replace("real", "pattern") + "3 3 1\n1 1 7\n", BadInputError, "Line 3 .* no pattern entry"),
        (MARKET.replace("coordinate", "array") + "2 1\n1 2\n3 4\n", BadInputError, "Line 3 .* no real entry"),
        (MARKET + "3 3 1\n4 1 1\n", BadInputError, "Matrix Market"),
        (MARKET + "3 3 99999999999\n1 1 1\n", BadInputError, "truncated"),
        (MARKET + "99999999999 3 1\n1 1 1\n", TooLargeError, "rows but only 1 value"),
        (MARKET + "3 99999999999 1\n1 1 1\n", BadInputError, "columns; the limit is"),
        (MARKET + "900000 60000000 1\n1 1 1\n", TooLargeError, "more than this machine has"),
        (MARKET.replace("real", "complex") + "3 3 1\n1 1 1 2\n", BadInputError, "real numbers"),
        (npz_of(shape=(10**12, 3)), TooLargeError, "rows but only 2 values"),
        (npz_of(indices=[0, 10**6]), BadInputError, "damaged"),
        (npz_of(indptr=[0, 10**6, 0, 0]), BadInputError, "damaged"),
        (npz_of(format="dok"), BadInputError, "damaged"),
        (npz_of(shape=3), BadInputError, "damaged"),
    ],
    ids=lambda each: each if isinstance(each, str) and len(each) < 30 else "",
)
def test_a_bad_file_is_refused_with_its_cause(body, error, message):
    with pytest.raises(error, match=message):
        fitted(body, k=800_000 if "machine" in message else 2)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.sampled_from(["market", "one-based", "csc", "coo", "bsr"]), st.randoms(use_true_random=False))
def test_a_damaged_file_is_read_or_refused(name, random):
    def damage(content):
        at = random.randrange(min(len(content), 300))
        patch = bytes(random.choices(b"0159 \n\r:.-e#%\0\xff", k=random.randrange(3)))
        return content[:at] + patch + content[at + random.choice([len(patch), len(patch), 10**6]) :]

    def rezip(file):
        with zipfile.ZipFile(io.BytesIO(FILES[name])) as old, zipfile.ZipFile(file, "w") as new:
            damaged = random.choice(old.namelist())
            for each in old.namelist():
                new.writestr(each, damage(old.read(each)) if each == damaged else old.read(each))

    try:
        source = read(written(rezip) if FILES[name][:2] == b"PK" else damage(FILES[name])).source
    except KmeansdError as error:
        source = error
    assert source.status < 500 if isinstance(source, KmeansdError) else source.rows > 0


@pytest.mark.parametrize("options", [{"scale": "robust"}, {"scale": "minmax"}, {"columns": ["a"]}, {"missing": [9]}])
def test_options_that_do_not_apply_are_refused_by_name(options):
    with pytest.raises(KmeansdError, match=next(iter(options))):
        kmeansd.fit(MATRIX, k=2, **options)


def test_the_profile_is_that_of_the_dense_rows():
    options = {"init": MATRIX[:3], "include": ["profile"], "weights": np.arange(120) % 3}
    for found, wanted in zip(
        *(kmeansd.fit(data, **options).profile for data in (MATRIX, MATRIX.toarray())), strict=True
    ):
        assert (found["summary"], found["typical_rows"]) == (wanted["summary"], wanted["typical_rows"])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_every_output_can_be_written(metric):
    body = as_npz(make_documents(200, 3000, 3)[0])
    outcome = fitted(body, k=3, metric=metric, include="projection,history,distances")
    for output, load in (("csv", pd.read_csv), ("parquet", pd.read_parquet)):
        table = load(io.BytesIO(outputs.write(outcome, output)))
        assert list(table) == ["row", "cluster", "distance"]
        assert (table["row"].tolist(), table["cluster"].tolist()) == ([*range(200)], outcome.labels.tolist())
    for output, kind in (("plot", "PNG"), ("steps", "GIF")):
        assert Image.open(io.BytesIO(outputs.write(outcome, output))).format == kind
    view = outcome.result.projection
    nearest = np.linalg.norm(view["points"][:, None] - view["centers"], axis=2).argmin(axis=1)
    assert np.mean(nearest == view["labels"]) > 0.95


@pytest.mark.parametrize(
    "fields",
    [{"k": 30}, {"include": "profile,metrics,stability,projection"}, {"k": 8, "algorithm": "sampled", "output": "npz"}],
    ids=str,
)
def test_memory_is_within_its_estimate_and_far_below_that_of_dense_rows(fields):
    source, options = Sparse.of(make_documents(2500, 2**15, 8)[0]), Options.parse(fields | {"metric": "cosine"})
    pipeline.run(Sparse.of(MATRIX), options)  # loads the code
    tracemalloc.start()
    try:
        outputs.write(pipeline.run(source, options), options.output)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < pipeline.memory_needed(source, options) < min(8 * peak, 8 * 2500 * 2**15 / 2)


def test_a_row_unlike_the_fitted_ones_is_an_anomaly():
    model, rows = kmeansd.fit(MATRIX, k=3), sparse.vstack([MATRIX, MATRIX[0] * 9])
    for data in (rows, rows.toarray()):
        scores = kmeansd.predict(model, data, include=["anomalies"]).anomaly_scores
        assert (np.count_nonzero(scores[:-1] > 1), scores[-1] > 3) == (1, True)
