"""Everything to run on a machine with a GPU: the back-end suite, times beside peers, whole fits, and tile sizes.

    PYTHONPATH=kernels python -m benchmarks.gpu [tests] [peers] [fits] [many] [tiles] [--minutes 7.5]

It needs NumPy, Numba, CuPy, Triton and pytest. PyTorch and flash-kmeans are timed where they are installed. Every
side starts with its rows on the device and makes 25 iterations from one start; flash-kmeans gets float16, its fastest.
`many` times the default fit beside faiss's `Emeans`, and gives the error on held-out rows. `Emeans` needs PyTorch,
and on an H100 or H200 the CuTe packages that faiss's contrib/e_means/README.md lists.
Work that has not begun when the minutes run out is skipped, and named.
"""

import argparse
import functools
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np

from kmeansd_kernels import engine
from kmeansd_kernels.backends.gpu import selfcheck, state, tiles
from kmeansd_kernels.backends.gpu.tiles import Tile
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control
from kmeansd_kernels.metric import METRICS
from kmeansd_kernels.validate import validate_matrix

SHAPES = [(10_000_000, 3, 256), (10_000_000, 32, 64), (1_000_000, 128, 1024), (2_000_000, 768, 4096)]
FITS = [(100_000, 16, 10), (1_000_000, 16, 10), (100_000, 128, 100), (200_000, 64, 1024), *SHAPES]
MANY_CLUSTERS = (10_000_000, 96, 16_384)
HELD_OUT_ROWS = 100_000
EMEANS_EPOCHS = [1, 2, 5]  # The last is its default.
DATA = ["mixture", "overlapping", "noise"]
ITERATIONS = 25
STAGES = ["tests", "peers", "fits", "many", "tiles"]


def generate(n_rows, n_features, k, data):
    """A mixture has k separate groups. Overlapping ones differ much in size, and their columns fall in variance."""
    values, rng = np.empty((n_rows, n_features), np.float32), np.random.default_rng(0)
    middles = rng.normal(0, {"mixture": 2, "overlapping": 0.7, "noise": 0}[data], (k, n_features)).astype(np.float32)
    skew, falling = (3, np.arange(1, n_features + 1, dtype=np.float32) ** -0.4) if data == "overlapping" else (1, 1)

    def fill(part, rng):
        rng.standard_normal(dtype=np.float32, out=part)
        part += middles[(rng.random(len(part)) ** skew * k).astype(int)]
        part *= falling

    with ThreadPoolExecutor() as threads:
        list(threads.map(fill, np.array_split(values, 256), rng.spawn(256)))
    return validate_matrix(values, None, "none", False, Control())[0]


def best_of(run, prepare=lambda: None, runs=3):
    """The least time and the last answer. The first run compiles; each must wait for the device before it returns."""
    times = []
    for _ in range(runs):
        prepared = prepare()
        began = time.perf_counter()
        answer = run(prepared)
        times.append(time.perf_counter() - began)
    return min(times), answer


def measure_ceilings(xp, side=8192):
    """Bytes a second through memory, and operations a second in cuBLAS, for float32 and for float16."""

    def rate(amount, operation):
        def run(_):
            for _ in range(5):
                result = operation()
            result[:1, :1].get()

        return 5 * amount / best_of(run)[0]

    singles = xp.asarray(np.random.default_rng(0).standard_normal((side, side), np.float32))
    halves = singles.astype(np.float16)
    products = [rate(2 * side**3, lambda each=each: each.dot(each)) for each in (singles, halves)]
    return rate(2 * singles.nbytes, lambda: singles + singles), *products


def least_seconds(ceilings, n_rows, n_features, k):
    """For one pass over every row, if only the GPU's memory or arithmetic limited it."""
    bandwidth, singles, halves = ceilings
    if n_features <= tiles.MAX_FLOAT32_FEATURES:
        return max(
            n_rows * n_features * 4 / bandwidth, 4 * n_rows * n_features * k / singles
        )  # a subtraction costs as an FMA does
    return max(n_rows * n_features * 2 / bandwidth, 2 * n_rows * n_features * k / halves)


def full_pass_seconds(rows, centers):
    """A far centre swings from side to side, which moves no row but uses up every row's slack."""
    swings = [np.vstack([centers[:-1], np.full_like(centers[:1], side)]) for side in (-30, 30)]
    return best_of(lambda _: [rows.assign(each) for each in swings])[0] / 2


def by_pytorch(values, start, device="cuda"):
    import torch

    torch.backends.cuda.matmul.allow_tf32 = True
    rows, first = torch.from_numpy(values).to(device), torch.from_numpy(start).float().to(device)

    def run(_):
        centers = first
        for _ in range(ITERATIONS):
            squares = centers.square().sum(1)
            chunks = rows.split((1 << 28) // len(centers))
            labels = torch.cat([torch.addmm(squares, chunk, centers.T, alpha=-2).argmin(1) for chunk in chunks])
            sizes = torch.bincount(labels, minlength=len(centers))[:, None]
            centers = torch.where(sizes > 0, torch.zeros_like(centers).index_add_(0, labels, rows) / sizes, centers)
        return centers.double().cpu().numpy()

    return best_of(run, runs=2)


def by_flash_kmeans(values, start):
    import torch
    from flash_kmeans import batch_kmeans_Euclid

    rows, first = (torch.from_numpy(each).cuda().half()[None] for each in (values, start))

    def run(_):
        _, centers, _ = batch_kmeans_Euclid(rows, len(start), ITERATIONS, tol=0.0, init_centroids=first.clone())
        return centers[0].double().cpu().numpy()

    return best_of(run, runs=2)


PEERS = {"torch": by_pytorch, "flash_kmeans": by_flash_kmeans}


def compare(backend, ceilings, shape, data):
    points = generate(*shape, data)
    start, rows = points.take(slice(shape[2])), backend.load(points, METRICS["euclidean"], Control())

    def inertia_of(centers):
        rows.assign(centers)
        return rows.measure().squared.sum()

    def fresh_rows():
        fresh = rows.subset(np.arange(shape[0]), None)
        fresh.measure_to(start[0])[:1].get()  # wait for the copy
        return fresh

    seconds, centers = best_of(lambda fresh: selfcheck.run_lloyd(fresh, start, ITERATIONS), fresh_rows)
    inertia, share = inertia_of(centers), least_seconds(ceilings, *shape) / full_pass_seconds(rows, centers)
    cells = [describe(shape), data, f"{seconds * 1e3:.1f} ms", f"{share:.0%}"]
    for name, peer in PEERS.items():
        if find_spec(name) is None:
            cells.append("not installed")
            continue
        theirs, centers = peer(points.values, start)
        cells.append(f"{theirs / seconds:.1f}× ({inertia_of(centers) / inertia - 1:+.2%})")
        sys.modules["torch"].cuda.empty_cache()
    print("|", " | ".join(cells), "|")


def time_fits(shape):
    """The default fit, from an array on the host to labels on the host."""
    values, cells = generate(*shape, "overlapping").values, [describe(shape)]
    for device in ["gpu", "cpu", "auto"]:
        config = Config(k=shape[2], device=device)
        runs = 1 if device == "auto" or (device == "cpu" and values.size > 1e9) else 3
        seconds, fit = best_of(lambda _, config=config: engine.cluster(values, config), runs=runs)
        cells.append(fit.device if device == "auto" else f"{seconds:.3f} s")
    print("|", " | ".join(cells), "|")


def by_emeans(values, k, n_epochs, device="cuda"):
    """From an array on the host to labels on the host, as our fit is. Also return the time of training alone.

    It gets bfloat16, as its README advises. So its labels, unlike ours, are not exact.
    """
    import torch
    from faiss.contrib.e_means import Emeans

    training = []

    def run(_):
        rows = torch.from_numpy(values).to(device).bfloat16()
        rows[:1].cpu()  # wait for the copy
        began, model = time.perf_counter(), Emeans(values.shape[1], k, nepochs=n_epochs)
        centers = model.train(rows)[0].double().cpu().numpy()
        training.append(time.perf_counter() - began)
        model.assign(rows)[1].cpu()
        return centers

    seconds, centers = best_of(run, runs=2)
    torch.cuda.empty_cache()
    return seconds, min(training), centers


def compare_many_clusters(backend, shape, has_time):
    n_rows, n_features, k = shape
    values = generate(n_rows + HELD_OUT_ROWS, n_features, k, "overlapping").values
    values, held_out = values[:n_rows], validate_matrix(values[n_rows:], None, "none", False, Control())[0]

    def error_of(centers):
        with closing(backend.load(held_out, METRICS["euclidean"], Control())) as rows:
            rows.assign(centers)
            return rows.measure().squared.sum() / HELD_OUT_ROWS

    print(f"| {describe(shape)} | Host to host | Training alone | Held-out error |")
    ours, fit = best_of(lambda _: engine.cluster(values, Config(k=k, device="gpu")), runs=2)
    error = error_of(fit.centers)
    print(f"| kmeansd | {ours:.2f} s | | {error:.5g} |")
    for n_epochs in reversed(EMEANS_EPOCHS):
        name = f"Emeans, nepochs={n_epochs}"
        if not (find_spec("torch") and find_spec("faiss")):
            print(f"| {name} | not installed |")
        elif has_time(name):
            seconds, training, centers = by_emeans(values, k, n_epochs)
            times = f"{seconds:.2f} s ({seconds / ours:.1f}×) | {training:.2f} s"
            print(f"| {name} | {times} | {error_of(centers) / error - 1:+.2%} |")


def other_tiles(shipped, n_features):
    if n_features <= tiles.MAX_FLOAT32_FEATURES:
        return [shipped._replace(rows=rows, warps=warps) for rows, warps in [(256, 4), (1024, 4), (1024, 8)]]
    sizes = [(64, 64, 4), (64, 128, 4), (128, 64, 4), (128, 128, 4), (128, 128, 8), (128, 256, 8), (256, 128, 8)]
    depths = [2, 3] if n_features <= shipped.columns else [3, 4]
    found = [Tile(rows, shipped.columns, centers, warps, depth) for rows, centers, warps in sizes for depth in depths]
    return [tile for tile in found if tile != shipped]


def sweep(backend, shape, has_time):
    points = generate(*shape, "mixture")
    centers, shipped = points.take(slice(shape[2])), tiles.choose_for_filter(backend.gpu.capability, points.n_features)
    whole, everything = (
        backend.load(points, METRICS["euclidean"], Control()),
        np.arange(min(points.n_rows, (1 << 27) // points.n_features)),
    )
    print(f"{describe(shape)}: a full pass over {len(everything):,} rows, the shipped tile first")
    expected = None
    for tile in [shipped, *other_tiles(shipped, points.n_features)]:
        if not has_time(tile):
            continue
        with mock.patch.object(tiles, "choose_for_filter", return_value=tile):
            try:
                rows = whole.subset(everything, None)
                rows.assign(centers)
            except Exception as error:  # most often, too much shared memory
                print(f"  {tile}: failed, {error!r:.100}")
                continue
        expected = rows.labels() if expected is None else expected
        right = np.array_equal(rows.labels(), expected)
        print(f"  {tile}:", f"{full_pass_seconds(rows, centers) * 1e3:.3f} ms" if right else "WRONG LABELS")


def describe(shape):
    return "{:,} × {}, k={:,}".format(*shape)


def run_suite():
    suite = Path(__file__).parents[1] / "tests" / "backends"
    options = ["-q", "--tb=short", "--maxfail=10", f"--confcutdir={suite}", "-k", "cupy or triton or streamed"]
    return subprocess.run([sys.executable, "-m", "pytest", *options, suite]).returncode


def before(deadline, work):
    if time.monotonic() >= deadline:
        print(f"  {work}: skipped, out of time")
    return time.monotonic() < deadline


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stages", nargs="*", default=STAGES, help="all five, unless some are named")
    parser.add_argument("--minutes", type=float, default=7.5)
    arguments = parser.parse_args()
    if unknown := set(arguments.stages) - set(STAGES):
        parser.error(f"no stage is called {unknown.pop()}")
    has_time = functools.partial(before, time.monotonic() + 60 * arguments.minutes)
    sys.stdout.reconfigure(line_buffering=True)
    found = state.get_status()
    print(found.reason)
    status = run_suite() if found.backend and "tests" in arguments.stages else 0
    if found.name != "triton":
        return 1
    if "peers" in arguments.stages:
        ceilings = measure_ceilings(found.cupy)
        print("Ceilings: {:.2f} TB/s; TFLOP/s: {:.0f} in float32, {:.0f} in float16".format(*np.divide(ceilings, 1e12)))
        print("| Shape | Data | kmeansd | Full pass, of the ceiling |", *(f"{name} (inertia) |" for name in PEERS))
        for data, shape in ((data, shape) for data in DATA for shape in SHAPES):
            if has_time(f"{describe(shape)}, {data}"):
                compare(found.backend, ceilings, shape, data)
    if "fits" in arguments.stages:
        print("| Shape | GPU | CPU | `auto` chooses |")
        for shape in FITS:
            if has_time(f"fits of {describe(shape)}"):
                time_fits(shape)
    if "many" in arguments.stages and has_time(f"many clusters, {describe(MANY_CLUSTERS)}"):
        compare_many_clusters(found.backend, MANY_CLUSTERS, has_time)
    for shape in SHAPES if "tiles" in arguments.stages else []:
        if has_time(f"tiles for {describe(shape)}"):
            sweep(found.backend, shape, has_time)
    return status


if __name__ == "__main__":
    sys.exit(main())
