"""Jobs on stored datasets several times larger than the memory that the server and its worker may use.

    python -m benchmarks.beyond_memory [--gigabytes 6] [--cap 1.5] [--only WORD]

The cap is RLIMIT_DATA, which counts a process's own memory and not the files that it maps. Each dataset is uploaded
to a capped server. Its jobs run there, and again on a server with no cap. Shards lie in the read-only folder instead,
and their jobs are compared with those on one file of the same rows. It needs four times the size on disk.
"""

import argparse
import re
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetWriter

import kmeansd
from tests.servers import Server

BLOCK_VALUES = 1 << 23
N_SHARDS = 100
DATASETS = [  # suffix, dtype, columns, the jobs' options
    (".npy", "float32", 128, [{"k": 64}, {"k": 1024}]),
    (".npy", "float16", 768, [{"k": 64, "metric": "cosine"}]),
    (".parquet", "float32", 768, [{"k": 64}]),
    (" shards", "float32", 128, [{"k": 64}]),
]


def blocks(rows, width, dtype):
    """Yield rows around 64 centres, with finer clusters inside each. Noise is drawn once, since drawing is slow."""
    rng, step = np.random.default_rng(0), BLOCK_VALUES // width
    centers = (rng.normal(0, 2, (64, 1, width)) + rng.normal(0, 1, (64, 64, width))).reshape(-1, width).astype("f4")
    noise = rng.standard_normal(2 * step * width, np.float32)
    for start in range(0, rows, step):
        block = centers[rng.integers(len(centers), size=min(step, rows - start))]
        block += noise[rng.integers(step * width) :][: block.size].reshape(block.shape)
        yield block.astype(dtype, copy=False)


def write_npy(path, rows, width, dtype):
    with path.open("wb") as file:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (rows, width)}
        np.lib.format.write_array_header_1_0(file, header)
        for block in blocks(rows, width, dtype):
            file.write(block.data)


def write_parquet(path, rows, width, dtype):
    schema = pa.schema({"id": pa.int64(), "embedding": pa.list_(pa.from_numpy_dtype(dtype))})
    with ParquetWriter(path, schema, use_dictionary=False, compression="none", write_statistics=False) as writer:
        start = 0
        for block in blocks(rows, width, dtype):
            vectors = pa.ListArray.from_arrays(np.arange(len(block) + 1, dtype=np.int32) * width, block.ravel())
            writer.write_table(pa.table([np.arange(start, start := start + len(block)), vectors], schema=schema))


@contextmanager
def measured(server, label):
    """Print the time, and the most that any one of the server's processes had counted against the cap."""
    peak, ended, began = 0, threading.Event(), time.perf_counter()

    def follow():
        nonlocal peak
        while not ended.wait(0.05):
            for process in [server.process, *server.workers()]:
                with suppress(OSError, TypeError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peak = max(peak, int(re.search(r"VmData:\s*(\d+)", status)[1]) * 1024)

    threading.Thread(target=follow, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
    print(f"  {label}: {time.perf_counter() - began:.1f} s, {peak / 1e9:.2f} GB at the peak", flush=True)


def run_jobs(server, dataset, jobs, label):
    client = kmeansd.Client(server.url)
    for options in jobs:
        with measured(server, f"{options}, {label}"):
            result = client.result(client.submit(dataset, seed=0, **options))
        print(f"    {result.iterations} iterations, {result.seconds:.1f} s in the fit")
        yield result


def compare(folder, file, jobs, cap):
    with Server(folder / "data", memory_cap=cap) as server:
        with measured(server, "upload, capped"):
            dataset = kmeansd.Client(server.url).upload(file)
        file.unlink()
        capped = list(run_jobs(server, dataset, jobs, "capped"))
    with Server(folder / "data") as server:
        report_agreement(capped, run_jobs(server, dataset, jobs, "no cap"))


def compare_shards(folder, file, jobs, cap):
    (shards := file.parent / "shards").mkdir()
    for number, rows in enumerate(np.array_split(np.load(file, "r"), N_SHARDS)):
        np.save(shards / f"{number}.npy", rows)

    def run_on(name, label, **settings):
        with Server(folder / "data", datasets_dir=file.parent, **settings) as server:
            dataset = next(each for each in kmeansd.Client(server.url).datasets() if each.file == name)
            return list(run_jobs(server, dataset, jobs, label))

    capped = run_on(shards.name, f"{N_SHARDS} shards, capped", memory_cap=cap)
    report_agreement(capped, run_on(file.name, "one file, no cap"))


def report_agreement(results, others):
    for one, other in zip(results, others, strict=True):
        same = np.array_equal(one.labels, other.labels) and np.array_equal(one.centroids, other.centroids)
        print("    the same labels and centroids" if same else "    DIFFERENT ANSWERS", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=6)
    parser.add_argument("--cap", type=float, default=1.5, help="in gigabytes")
    parser.add_argument("--only", default="", help="datasets whose description has this word, such as float16")
    arguments = parser.parse_args()
    for suffix, dtype, width, jobs in DATASETS:
        rows = int(arguments.gigabytes * 1e9 / width / np.dtype(dtype).itemsize)
        if arguments.only in (title := f"{rows:,} × {width}, {dtype}{suffix}"):
            print(title, flush=True)
            with tempfile.TemporaryDirectory() as folder:
                file = Path(folder, "datasets", "rows.parquet" if suffix == ".parquet" else "rows.npy")
                file.parent.mkdir()
                (write_parquet if suffix == ".parquet" else write_npy)(file, rows, width, dtype)
                (compare_shards if suffix == " shards" else compare)(Path(folder), file, jobs, int(arguments.cap * 1e9))


if __name__ == "__main__":
    main()
