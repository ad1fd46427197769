"""kmeansd beside a plain FastAPI, pydantic and scikit-learn service, over loopback. Needs wrk.

python -m benchmarks.serving [--seconds 5] [--against URL]
"""

import argparse
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import numpy as np
from sklearn.datasets import make_blobs

from tests.servers import eventually, serve

CONNECTIONS = 8
WRK_SCRIPT = 'wrk.method = "POST"\nwrk.headers["Content-Type"] = "application/json"\nwrk.body = [=[%s]=]'
Rate = Callable[[str, bytes], float]
JSON = {"Content-Type": "application/json"}


def body(rows: int, columns: int, k: int, **options: object) -> bytes:
    data = make_blobs(rows, columns, centers=k, random_state=0)[0]
    return json.dumps({"data": data.tolist(), "k": k, **options}).encode()


def requests_per_second(url: str, content: bytes, seconds: int) -> float:
    httpx.post(url, content=content, headers=JSON).raise_for_status()
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "post.lua")
        script.write_text(WRK_SCRIPT % content.decode())
        command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", str(script), url]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in report, report
    return float(re.findall(r"Requests/sec:\s+([\d.]+)", report)[0])


def best_seconds(url: str, content: bytes) -> float:
    times = []
    with httpx.Client(timeout=120, headers=JSON) as http:
        for _ in range(3):
            began = time.perf_counter()
            http.post(url, content=content).raise_for_status()
            times.append(time.perf_counter() - began)
    return min(times)


@contextmanager
def plain_service() -> Iterator[list[str]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "uvicorn", "benchmarks.plain_service:app", f"--port={port}", "--log-level=error"]

    def answers() -> bool:
        with suppress(httpx.ConnectError):
            return httpx.get(f"http://127.0.0.1:{port}/docs").is_success
        return False

    with subprocess.Popen(command) as process:
        try:
            eventually(answers)
            yield [f"http://127.0.0.1:{port}/{style}" for style in ("thread", "loop")]
        finally:
            process.kill()


def report(name: str, ours: float, theirs: list[float], lower_wins: bool = False) -> None:
    cells = (f"{each:11.4g} ({each / ours if lower_wins else ours / each:4.1f}×)" for each in theirs)
    print(f"{name:44}{ours:9.4g}{''.join(cells)}", flush=True)


def compare_predictions(earlier: str, rate: Rate) -> None:
    """Set predictions by alias, with their checks, beside an earlier version's by id. The two take turns."""
    rows = make_blobs(1000, 16, centers=10, random_state=0)[0]
    records = [
        {f"{letter}_value": value for letter, value in zip("abcdefghijklmnop", row, strict=True)}
        for row in rows.tolist()
    ]
    print(f"{'requests/s, the median of 3':44}{'by alias':>9}{'earlier, by id':>19}")
    with serve(workers=0) as server:
        for name, fitted, n_rows in (
            ("one row", rows.tolist(), 1),
            ("100 rows", rows.tolist(), 100),
            ("one record", records, 1),
        ):
            fit = {"data": fitted, "k": 10, "save": True}
            ours, theirs = (
                httpx.post(f"{url}/v1/cluster", json=fit, timeout=120).json()["model"] for url in (server.url, earlier)
            )
            server.http.put("/v1/aliases/live", json={"model": ours}).raise_for_status()
            urls = f"{server.url}/v1/models/live/predict", f"{earlier}/v1/models/{theirs}/predict"
            content = json.dumps({"data": fitted[:n_rows]}).encode()
            now, before = np.median([[rate(url, content) for url in urls] for _ in range(3)], axis=0)
            print(f"{name + ' of 16 columns, k=10':44}{now:9.0f}{before:11.0f} ({now / before:4.2f}×)", flush=True)


def compare_with_plain_service(rate: Rate) -> None:
    with serve() as server, plain_service() as plain:
        cluster = f"{server.url}/v1/cluster"
        job = server.http.post("/v1/jobs", content=body(1000, 16, 10)).json()  # also waits until the worker is idle
        model = server.http.get(f"/v1/jobs/{job['id']}?wait=600").json()["model"]
        print(f"{'':44}{'kmeansd':>9}{'plain def':>19}{'plain async def':>19}")

        theirs = [rate(f"{url}/cluster", body(200, 2, 3)) for url in plain]
        for algorithm in ("batch", "auto"):
            report(
                f"200 × 2, k=3, {algorithm}: requests/s", rate(cluster, body(200, 2, 3, algorithm=algorithm)), theirs
            )

        row = json.dumps({"data": np.random.default_rng(1).normal(size=(1, 16)).tolist()}).encode()
        theirs = [rate(f"{url}/predict", row) for url in plain]
        server.http.put("/v1/aliases/live", json={"model": model}).raise_for_status()
        for way, name in (("id", model), ("alias", "live")):
            ours = rate(f"{server.url}/v1/models/{name}/predict", row)
            report(f"predict one row of 16, by {way}: requests/s", ours, theirs)

        large = body(95_000, 16, 10)
        theirs = [best_seconds(f"{url}/cluster", large) for url in plain]
        for algorithm in ("batch", "auto"):
            ours = best_seconds(f"{cluster}?algorithm={algorithm}", large)
            report(f"{len(large) / 1e6:.0f} MB of JSON, k=10, {algorithm}: seconds", ours, theirs, lower_wins=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=5, help="the length of each wrk run")
    parser.add_argument("--against", metavar="URL", help="only compare predictions with this running kmeansd")
    arguments = parser.parse_args()
    rate = partial(requests_per_second, seconds=arguments.seconds)
    if arguments.against:
        compare_predictions(arguments.against, rate)
    else:
        compare_with_plain_service(rate)


if __name__ == "__main__":
    main()
