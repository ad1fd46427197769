"""How the server behaves under strain: start-up, memory, latency beside long work, cancelling and overload. Linux only.

python -m benchmarks.strain [start] [memory] [upload] [latency] [overload]
"""

import argparse
import io
import json
import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import psutil

from tests.servers import Server, eventually, serve

MB = 10**6
SMALL = json.dumps({"data": np.random.default_rng(0).normal(size=(200, 2)).tolist(), "k": 3}).encode()
ENDLESS = {"k": 256, "algorithm": "batch", "n_init": 10_000}


def post_npy(server: Server, path: str, size: int, **options: object) -> httpx.Response:
    """Stream about `size` bytes of float32 rows in eight groups."""
    rng = np.random.default_rng(0)
    block = (rng.normal(size=(8192, 32)) + 5 * rng.normal(size=(8, 32)).repeat(1024, 0)).astype("<f4").tobytes()
    blocks, header = size // len(block), io.BytesIO()
    layout = {"descr": "<f4", "fortran_order": False, "shape": (8192 * blocks, 32)}
    np.lib.format.write_array_header_1_0(header, layout)

    def pieces() -> Iterator[bytes]:
        yield header.getvalue()
        yield from [block] * blocks

    length = {"Content-Length": str(header.tell() + blocks * len(block))}
    return server.http.post(path, content=pieces(), headers=length, params=options)


def peak_bytes(server: Server) -> int:
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[0])


def start() -> None:
    times = []
    for _ in range(4):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            began = time.perf_counter()
            with Server(folder) as server:
                server.http.get("/readyz").raise_for_status()
                times.append(time.perf_counter() - began)
    print(f"From the command to /readyz: {np.median(times[1:]):.2f} s")


def memory() -> None:
    with serve(workers=0) as server:
        began = time.perf_counter()
        post_npy(server, "/v1/cluster", 1000 * MB, k=8).raise_for_status()
        seconds, peak = time.perf_counter() - began, peak_bytes(server)
    print(f"Clustering a 1 GB NPY body: {seconds:.1f} s, peak memory {peak / MB:.0f} MB")


def upload() -> None:
    with serve(workers=0) as server:
        began = time.perf_counter()
        post_npy(server, "/v1/datasets", 4000 * MB).raise_for_status()
        seconds, peak = time.perf_counter() - began, peak_bytes(server)
    print(f"Storing a 4 GB NPY upload: {seconds:.1f} s, peak memory {peak / MB:.0f} MB")


def probe(server: Server, during: str, until: Callable[[], bool]) -> None:
    times: dict[str, list[float]] = {"/healthz": [], "/v1/cluster": []}
    while not until():
        for path, each in times.items():
            began = time.perf_counter()
            (server.http.get(path) if path == "/healthz" else server.http.post(path, content=SMALL)).raise_for_status()
            each.append(1000 * (time.perf_counter() - began))
            time.sleep(0.005)
    health, small = max(times["/healthz"]), np.percentile(times["/v1/cluster"], 99)
    print(f"During {during}: slowest /healthz {health:.0f} ms, p99 of a small request {small:.0f} ms")


def latency() -> None:
    with serve() as server, ThreadPoolExecutor() as pool:
        blobs = {"centers": 64, "columns": 32, "rows_per_center": 16_000, "std": 8}
        long_fit = {"dataset": server.http.post("/v1/datasets/generate", json=blobs).json()["id"], **ENDLESS}
        job = server.http.post("/v1/jobs", json=long_fit).headers["Location"]
        eventually(lambda: server.http.get(job).json()["progress"])
        probe(server, "a long job", pool.submit(time.sleep, 5).done)

        (worker,), began = server.workers(), time.perf_counter()
        server.http.post(f"{job}/cancel")
        eventually(lambda: is_idle(worker))
        print(f"From cancel to an idle worker: {time.perf_counter() - began:.2f} s")

        probe(server, "a long request", pool.submit(server.http.post, "/v1/cluster?time_limit=5", json=long_fit).done)
        large = b"[" + b"[0.123456789,1.5,-2.25,3e-3],[9.87654321,7,8,9]," * 4_000_000 + b"[0,0,0,0]]"
        pieces = (large[first : first + MB] for first in range(0, len(large), MB))
        parse = pool.submit(server.http.post, "/v1/cluster?k=2", content=pieces)
        probe(server, f"a {len(large) / MB:.0f} MB JSON request", parse.done)
        parse.result().raise_for_status()


def is_idle(process: psutil.Process) -> bool:
    try:
        return process.cpu_percent(0.05) < 25
    except psutil.NoSuchProcess:
        return True


def overload() -> None:
    with serve(workers=0, max_memory_bytes=1000 * MB) as server, ThreadPoolExecutor(20) as pool:
        replies = pool.map(lambda _: post_npy(server, "/v1/cluster", 200 * MB, k=8).status_code, range(20))
        statuses = dict(Counter(replies))
        server.http.get("/healthz").raise_for_status()
        print(f"Twenty 200 MB requests, 1 GB budget: statuses {statuses}, peak memory {peak_bytes(server) / MB:.0f} MB")


def main() -> None:
    checks = {check.__name__: check for check in (start, memory, upload, latency, overload)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help="all, if none is named")
    for name in parser.parse_args().checks or checks:
        checks[name]()


if __name__ == "__main__":
    main()
