"""What is timed: each feature once, on an interface that suits it, and on data of some awkward kind."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from benchmarks.features import data, forms, interfaces, judges
from benchmarks.features import peer_files as files
from benchmarks.features import peer_fits as fits

SIZES = {"small": 0.01, "usual": 1, "tenfold": 10}
SKLEARN, PANDAS = "scikit-learn", "pandas, scikit-learn"
GIVEN = object()  # as `init`: rows of the data, the same for both sides and at every size


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable
    shape: tuple[int, int]  # at the usual size
    options: dict
    peer_name: str = "reading the bytes"
    peer: Callable | None = None
    judge: Callable | None = judges.loss
    form: Callable | None = None  # None: the data is handed over as it is
    through: Callable = interfaces.python
    peer_at_tenfold: bool = False
    sizes: dict = field(default_factory=SIZES.copy)

    def rows_at(self, size):
        return max(round(self.shape[0] * self.sizes[size]), min(self.shape[0], 200))

    def options_for_run(self):
        if self.options.get("init") is not GIVEN:
            return self.options
        rows = data.numbers_in(self.make(1000, self.shape[1]))
        distinct = np.random.default_rng(0).permutation(np.unique(rows, axis=0))
        return self.options | {"init": distinct[: self.options["k"]]}


def steps(count, k=12, **options):
    return {"algorithm": "batch", "k": k, "init": GIVEN, "max_iter": count, "tol": 0} | options


def algorithms():
    usual, wide = (100_000, 16), (5_000, 1_000)
    yield Case("auto", data.skewed, usual, {"k": 12}, f"{SKLEARN}, 10 starts", fits.ten_restarts)
    for make, shape in (data.heavy_tailed, usual), (data.duplicated, usual), (data.float32, wide):
        yield Case("auto", make, shape, {"k": 12}, f"{SKLEARN}, 1 start", fits.kmeans)
    loop = f"{SKLEARN}, a loop over k"
    yield Case("k=auto", data.float64, (20_000, 8), {"k_max": 20}, loop, fits.best_silhouette, judges.k)
    for make, shape in (data.in_order, usual), (data.integer, usual), (data.float64, wide):
        yield Case("batch", make, shape, steps(20), SKLEARN, fits.kmeans)
    sampled = steps(50, algorithm="sampled", sample_rate=0.1)
    yield Case("sampled", data.float32, usual, sampled, "MiniBatchKMeans", fits.minibatches)
    unpruned = "as many of our own passes, skipping no row"
    yield Case("sampled", data.float32, (200_000, 32), sampled | {"k": 256}, unpruned, fits.unpruned_passes, None)
    for make, shape in (data.skewed, usual), (data.float32, wide):
        yield Case("online", make, shape, steps(1, algorithm="online"), "MiniBatchKMeans", fits.partial_fits)
    medians, manhattan = steps(10, algorithm="medians"), judges.loss_in("cityblock")
    for make, shape in (data.heavy_tailed, usual), (data.integer, (2_000, 1_000)):
        yield Case("medians", make, shape, medians, "SciPy", fits.numpy_medians, manhattan)
    for metric, make, shape, judge in (
        ("euclidean", data.skewed, (5_000, 16), judges.loss_in("euclidean")),
        ("manhattan", data.integer, (5_000, 16), manhattan),
        ("cosine", data.float32, (3_000, 384), judges.loss_in("cosine")),
    ):
        options = {"algorithm": "medoids", "k": 12, "metric": metric}
        yield Case(f"medoids, {metric}", make, shape, options, "FasterPAM", fits.fasterpam, judge)
    cosine = steps(20, k=50, metric="cosine")
    yield Case("cosine", data.float32, (20_000, 384), cosine, "faiss", fits.spherical_faiss, judges.loss_in("cosine"))
    options = {"k": 50, "metric": "haversine"}
    on_vectors = f"{SKLEARN} on unit vectors, 1 start"
    yield Case("haversine", data.places, (100_000, 2), options, on_vectors, fits.on_unit_vectors, judges.squared_arcs)
    yield Case("one column", data.skewed, (100_000, 1), {"k": 12}, "ckmeans", fits.optimal_groups)
    large = {"usual": 1, "tenfold": 10}  # A hundredth has fewer rows than clusters.
    yield Case("many clusters", data.patches, (50_000, 100), {"k": 1024}, "faiss's e-means", fits.e_means, sizes=large)
    options = {"k": 12, "balanced": True}
    yield Case("size limits", data.float64, (5_000, 16), options, "k-means-constrained", fits.balanced, judges.inertia)
    yield Case("sparse rows", data.documents, (20_000, 5_000), steps(20, k=50), SKLEARN, fits.kmeans)


def starts():
    for init, make, shape, peer in (
        ("k-means++", data.heavy_tailed, (100_000, 16), fits.kmeans),
        ("k-means++", data.float32, (10_000, 384), fits.kmeans),
        ("rows", data.duplicated, (100_000, 16), fits.kmeans),
        ("uniform", data.integer, (100_000, 16), fits.from_uniform),
        ("partition", data.in_order, (100_000, 16), fits.from_partition),
        ("farthest", data.float64, (100_000, 16), fits.from_farthest),
    ):
        yield Case(f"init={init}", make, shape, steps(1, k=50, init=init), SKLEARN, peer)


def inputs():
    """Two iterations, so that most of the time is reading. The peers are spared HTTP, so most of these are too."""
    case = partial(Case, options=steps(2), peer_name=PANDAS, peer=files.clusters)
    table = partial(case, make=data.customers, shape=(100_000, 10))
    yield case("NPY", data.integer, (200_000, 16), form=forms.npy, peer_name=SKLEARN, through=interfaces.http)
    yield case("NPZ", data.integer, (200_000, 16), form=forms.npz, peer_name=SKLEARN)
    matrix = partial(case, form=forms.json_matrix, peer_name=f"pydantic, {SKLEARN}", through=interfaces.http)
    yield matrix("JSON matrix", data.float64, (95_000, 16))
    yield table("JSON records", shape=(20_000, 10), form=forms.json_records)
    yield table("JSON columns", shape=(20_000, 10), form=forms.json_columns)
    yield table("JSON Lines", shape=(20_000, 10), form=forms.json_lines)
    yield table("CSV", form=forms.csv)
    yield table("CSV, gzipped", form=forms.gzipped_csv)
    yield table("CSV, zipped", form=forms.zipped_csv)
    yield table("CSV, European", form=forms.european_csv)
    yield table("CSV, quoted", form=forms.quoted_csv)
    yield table("CSV, wide", shape=(200, 5_000), form=forms.csv)
    yield table("XLSX", shape=(4_000, 10), form=forms.xlsx)
    yield table("XLS", shape=(4_000, 10), form=forms.xls)
    yield table("ODS", shape=(4_000, 10), form=forms.ods)
    yield table("ARFF", shape=(20_000, 10), form=forms.arff, peer_name=f"SciPy, {SKLEARN}")
    yield table("Parquet", form=forms.parquet)
    yield table("Arrow", form=forms.arrow)
    yield case("Parquet of vectors", data.float32, (10_000, 384), form=forms.parquet_vectors)
    yield table("pandas frame")
    vectors = partial(case, make=data.float32, shape=(20_000, 128), peer_name=SKLEARN)
    yield vectors("tensor", through=interfaces.dlpack)
    on_disk = partial(vectors, through=interfaces.paths)
    yield on_disk("NPY shards", form=forms.npy_shards)
    yield on_disk("Parquet shards", form=forms.parquet_shards, peer_name=f"Arrow, {SKLEARN}")
    yield on_disk("fvecs", form=forms.fvecs, peer_name=f"faiss's reader, {SKLEARN}")
    sparse = partial(case, make=data.documents, shape=(10_000, 5_000), peer_name=f"SciPy, {SKLEARN}")
    yield sparse("sparse NPZ", form=forms.sparse_npz)
    yield sparse("Matrix Market", form=forms.matrix_market)
    yield sparse("LIBSVM", form=forms.libsvm, peer_name=SKLEARN)


def outputs():
    for make, shape in (data.skewed, (10_000, 16)), (data.float32, (5_000, 1_000)):
        yield Case("include=metrics", make, shape, steps(2, include="metrics"), SKLEARN, fits.scored, judges.silhouette)
    table = partial(Case, make=data.customers, shape=(100_000, 10), peer_name=PANDAS)
    yield table("include=profile", options=steps(2, include="profile"), peer=files.profiled)
    yield Case(
        "include=projection", data.skewed, (20_000, 64), steps(2, include="projection"), SKLEARN, files.projected
    )
    yield Case("include=history", data.float32, (100_000, 16), steps(20, include="history"), SKLEARN, fits.kmeans)
    options = {"k": 12, "include": "stability"}
    yield Case("include=stability", data.float64, (20_000, 16), options, SKLEARN, fits.bootstrapped, judges.stability)
    options = {"k": 256, "init": GIVEN, "nearest": 10}
    yield Case(
        "nearest", data.float32, (20_000, 128), options, "faiss", fits.nearest_centers, judges.distances,
        through=interfaces.local_predict,
    )  # fmt: skip
    served = partial(Case, form=forms.npy, through=interfaces.http)
    yield served("include=distances", data.float64, (200_000, 4), steps(2, include="distances"), SKLEARN, files.as_json)
    table = partial(table, form=forms.parquet, through=interfaces.http, judge=judges.distance)
    yield table("output=csv", options=steps(2, output="csv"), peer=files.labelled_csv)
    yield table("output=parquet", options=steps(2, output="parquet"), peer=files.labelled_parquet)
    for output, peer in ("plot", files.plot), ("steps", files.steps):
        options = steps(10, output=output)
        yield served(f"output={output}", data.skewed, (50_000, 8), options, f"{SKLEARN}, Matplotlib", peer, None)
    image = {"k": 16, "output": "image"}
    yield served(
        "output=image", data.photo, (10**6, 3), image, "Pillow", files.pillow_image, judges.error, form=forms.png
    )


def other_interfaces():
    matrix = data.float32, (100_000, 64), steps(20, k=50)
    yield Case("KMeans", data.float64, (100_000, 16), {"k": 12}, SKLEARN, fits.kmeans, through=interfaces.estimator)
    yield Case("client, output=npz", *matrix, SKLEARN, fits.kmeans, through=interfaces.client)
    yield Case("job", *matrix, SKLEARN, fits.kmeans, through=interfaces.job)
    yield Case("upload", data.customers, (100_000, 10), {}, judge=None, form=forms.csv, through=interfaces.upload)
    predict = partial(
        Case, make=data.customers, options={"k": 12}, peer_name=PANDAS, peer=files.predictions, judge=None
    )
    yield predict("predict a named row", shape=(1, 10), form=forms.json_records, through=interfaces.predict)
    yield predict("predict by alias", shape=(1, 10), form=forms.json_records, through=interfaces.alias)
    file = partial(predict, shape=(100_000, 10), form=forms.csv, through=interfaces.predict)
    yield file("predict a file")
    yield file("include=anomalies", options={"k": 12, "include": "anomalies"})
    command = partial(Case, through=interfaces.command, peer_at_tenfold=True)
    yield command(
        "start-up", data.customers, (344, 4), {}, "importing sklearn.cluster", files.only_import, None, forms.csv,
        sizes={"usual": 1},
    )  # fmt: skip
    csv, image = {"k": 8, "output": "csv"}, {"k": 16, "output": "image"}
    yield command(
        "label a CSV", data.customers, (225_000, 10), csv, PANDAS, files.labelled_csv, judges.distance, forms.csv
    )
    yield command(
        "reduce a photo", data.photo, (1_200_000, 3), image, SKLEARN, files.kmeans_image, judges.error, forms.jpeg
    )


GROUPS = {
    "algorithms": algorithms,
    "starts": starts,
    "inputs": inputs,
    "outputs": outputs,
    "interfaces": other_interfaces,
}
