"""From a file to an answer with the usual libraries. Imports are local, since some peers are timed as whole processes.

python -m benchmarks.features.peer_files NAME INPUT OUTPUT K
"""

import io
import json
import sys
from functools import cache
from pathlib import Path

import numpy as np


def read(body, form):
    """Return a frame or a matrix. `form` names a function in `forms`."""
    file = io.BytesIO(body)
    if form == "npy":
        return np.load(file)
    if form == "npz":
        return np.load(file)["arr_0"]
    if form == "json_matrix":
        from pydantic import TypeAdapter

        return np.array(TypeAdapter(dict[str, list[list[float]]]).validate_json(body)["data"])
    if form in ("sparse_npz", "matrix_market", "libsvm"):
        return _read_sparse(file, form)
    import pandas as pd

    if form == "arff":
        from scipy.io.arff import loadarff

        return pd.DataFrame(loadarff(io.TextIOWrapper(file))[0])
    if form in ("xlsx", "xls", "ods"):
        return pd.read_excel(file, engine="calamine")
    return {
        "json_records": lambda: pd.DataFrame(json.loads(body)),
        "json_columns": lambda: pd.DataFrame(json.loads(body)["data"]),
        "json_lines": lambda: pd.read_json(file, lines=True),
        "csv": lambda: pd.read_csv(file),
        "quoted_csv": lambda: pd.read_csv(file),
        "gzipped_csv": lambda: pd.read_csv(file, compression="gzip"),
        "european_csv": lambda: pd.read_csv(file, sep=";", decimal=",", encoding="cp1252"),
        "zipped_csv": lambda: pd.read_csv(file, compression="zip"),
        "parquet": lambda: pd.read_parquet(file),
        "parquet_vectors": lambda: np.stack(pd.read_parquet(file)["embedding"].to_numpy()),
        "arrow": lambda: pd.read_feather(file),
    }[form]()


def _read_sparse(file, form):
    from scipy.io import mmread
    from scipy.sparse import load_npz
    from sklearn.datasets import load_svmlight_file

    if form != "libsvm":
        return load_npz(file) if form == "sparse_npz" else mmread(file)
    matrix = load_svmlight_file(file)[0]
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)  # for KMeans
    return matrix


def read_paths(paths, form):
    """Return one matrix."""
    if form == "fvecs":
        from faiss.contrib.vecs_io import fvecs_read

        return fvecs_read(paths[0])
    if form == "npy_shards":
        return np.concatenate([np.load(path, "r") for path in paths])
    from pyarrow.parquet import read_table

    column = read_table(paths)["embedding"].combine_chunks()
    return column.flatten().to_numpy().reshape(len(column), -1)


def _fit(data, k, init="k-means++", max_iter=300, tol=1e-4, **_):
    """Return the model, the values that it was given, and its centres in the data's units. A table is standardised."""
    from sklearn.cluster import KMeans

    offset, scale = 0, 1
    if hasattr(data, "iloc"):
        data = data.filter(like="measure").to_numpy()
        data = np.where(np.isnan(data), offset := np.nanmean(data, axis=0), data)
        data = (data - offset) / (scale := data.std(axis=0))
    start = init if isinstance(init, str) else (init - offset) / scale
    model = KMeans(k, init=start, n_init=1, max_iter=max_iter, tol=tol, random_state=0).fit(data)
    return model, data, model.cluster_centers_ * scale + offset


def clusters(data, **options):
    model, _, centroids = _fit(data, **options)
    return {"centroids": centroids, "labels": model.labels_}


def as_json(data, **options):
    model, values, centroids = _fit(data, **options)
    fields = {"centroids": centroids, "labels": model.labels_, "distances": model.transform(values).min(axis=1)}
    return json.dumps({name: array.tolist() for name, array in fields.items()}).encode()


def profiled(frame, **options):
    model, values, centroids = _fit(frame, **options)
    groups = frame.assign(distance=model.transform(values).min(axis=1)).groupby(model.labels_)
    profile = groups.mean(numeric_only=True), groups["city"].value_counts(), groups["distance"].nsmallest(3)
    return {"centroids": centroids, "profile": profile}


def projected(data, **options):
    from sklearn.decomposition import PCA

    _, values, centroids = _fit(data, **options)
    return {"centroids": centroids, "projection": PCA(2).fit_transform(values[:: len(values) // 5000 + 1])}


def _labelled(frame, **options):
    model, values, _ = _fit(frame, **options)
    return frame.assign(cluster=model.labels_, distance=model.transform(values).min(axis=1))


def labelled_csv(frame, **options):
    return _labelled(frame, **options).to_csv(index=False).encode()


def labelled_parquet(frame, **options):
    return _labelled(frame, **options).to_parquet()


def _scatter(values, rows, size):
    """Return axes, and the rows to draw, on the first two principal components."""
    from matplotlib.figure import Figure
    from sklearn.decomposition import PCA

    shown = slice(None, None, -(-len(values) // rows))
    plane = PCA(2).fit(values[shown])
    return Figure(size, 100).add_subplot(), shown, plane.transform


def plot(data, **options):
    model, values, _ = _fit(data, **options)
    axes, shown, flat = _scatter(values, 20_000, (14, 8.6))
    dots = axes.scatter(*flat(values[shown]).T, c=model.labels_[shown], s=7, cmap="tab10", linewidths=0)
    axes.scatter(*flat(model.cluster_centers_).T, c="black", s=250)
    axes.legend(*dots.legend_elements())
    axes.figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()


def steps(values, k, init, max_iter, **_):
    from tempfile import NamedTemporaryFile

    from matplotlib.animation import PillowWriter

    axes, shown, flat = _scatter(values, 4_000, (10, 7.2))
    dots = axes.scatter(*flat(values[shown]).T, s=14, cmap="tab10", c=np.zeros(len(values[shown])), vmin=0, vmax=k)
    centers, writer = axes.scatter(*flat(init).T, c="black", s=250), PillowWriter(2)
    with NamedTemporaryFile(suffix=".gif") as file:
        with writer.saving(axes.figure, file.name, 100):
            for _ in range(max_iter):
                model, _, init = _fit(values, k, init, 1)
                dots.set_array(model.labels_[shown])
                centers.set_offsets(flat(init))
                writer.grab_frame()
        return file.read()


def _png(image):
    image.save(file := io.BytesIO(), "PNG", compress_level=3)
    return file.getvalue()


def kmeans_image(body, k, **_):
    from PIL import Image

    image = Image.open(io.BytesIO(body))
    model, _, colors = _fit(np.asarray(image, np.float32).reshape(-1, 3), k)
    indexed = Image.frombytes("P", image.size, model.labels_.astype(np.uint8).tobytes())
    indexed.putpalette(colors.round().astype(np.uint8).tobytes())
    return _png(indexed)


def pillow_image(body, k, **_):
    from PIL import Image

    return _png(Image.open(io.BytesIO(body)).quantize(k))


@cache
def _pipeline(columns, k):
    from sklearn.cluster import KMeans
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from benchmarks.features.data import customers

    steps = SimpleImputer(), StandardScaler(), KMeans(k, random_state=0)
    pipeline = make_pipeline(*steps)
    distances = pipeline.fit_transform(customers(1000, columns).filter(like="measure"))
    return pipeline, np.quantile(distances.min(axis=1), 0.99)


def predictions(frame, k, include=None, **_):
    measures = frame.filter(like="measure")
    pipeline, usual_distance = _pipeline(measures.shape[1], k)
    distances = pipeline.transform(measures)
    fields = {"labels": distances.argmin(axis=1), "distances": distances.min(axis=1)}
    if include == "anomalies":
        fields["anomaly_scores"] = fields["distances"] / usual_distance
    return json.dumps({name: array.tolist() for name, array in fields.items()}).encode()


def only_import(*_, **__):
    import sklearn.cluster  # noqa: F401

    return b""


if __name__ == "__main__":
    name, source, target, k = sys.argv[1:]
    body = Path(source).read_bytes()
    Path(target).write_bytes(globals()[name](read(body, "csv") if name == "labelled_csv" else body, k=int(k)))
