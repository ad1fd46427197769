"""Whole requests, from a file's bytes to the answer's, beside pydantic, pandas, scikit-learn and Pillow.

    python -m benchmarks.inputs [json] [csv] [photo] [npy] [--data FOLDER]

Each side runs in a process of its own, so that its peak memory can be read. Imports and compiled kernels are loaded
on a small input first, and are not timed. FOLDER may hold `photo.jpg`; what it lacks is generated and kept there.
"""

import argparse
import io
import json
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

K = 8
COLORS = 16


def blobs(rows, columns, dtype=np.float64):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((rows, columns), dtype)
    values += rng.normal(0, 4, (K, columns)).astype(dtype)[rng.integers(K, size=rows)]
    return values


def make_json(path, share):
    path.write_text(json.dumps({"data": blobs(int(92_000 * share), 16).tolist(), "k": K}))


def make_csv(path, share):
    import pandas as pd

    rows = int(2_250_000 * share)
    frame = pd.DataFrame((blobs(rows, 10) * 10 + 200).round(2)).add_prefix("measure_")
    frame.loc[::50, "measure_3"] = np.nan
    frame.insert(0, "customer_id", np.arange(rows))
    frame["city"] = np.random.default_rng(0).choice(["Amsterdam", "Buenos Aires", "Kuala Lumpur", "Nairobi"], rows)
    frame.to_csv(path, index=False)


def make_photo(path, share):
    from PIL import Image
    from sklearn.datasets import load_sample_image

    size = int(4000 * share**0.5), int(3000 * share**0.5)
    scene = np.asarray(Image.fromarray(load_sample_image("china.jpg")).resize(size, Image.Resampling.BICUBIC))
    grain = np.random.default_rng(0).integers(-6, 7, scene.shape, np.int16)
    Image.fromarray((scene + grain).clip(0, 255).astype(np.uint8)).save(path, "JPEG", quality=92)


def make_npy(path, share):
    with path.open("wb") as file:
        np.save(file, blobs(int(7_800_000 * share), 32, np.float32))


def ours(path, **fields):
    from kmeansd import outputs, pipeline
    from kmeansd.inputs.read import read_request

    source, options = read_request(path, fields)
    outcome = pipeline.run(source, options)
    outputs.write(outcome, options.output)
    return outcome.result.inertia / source.rows


def json_peer(path):
    from pydantic import create_model
    from sklearn.cluster import KMeans

    request = create_model("Request", data=list[list[float]], k=int).model_validate(json.loads(path.read_bytes()))
    model = KMeans(request.k, random_state=0).fit(np.array(request.data))
    json.dumps({"labels": model.labels_.tolist(), "centroids": model.cluster_centers_.tolist()})
    return model.inertia_ / len(request.data)


def csv_peer(path):
    import pandas as pd
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import StandardScaler

    frame = pd.read_csv(path)
    measures = frame.filter(like="measure")
    model = KMeans(K, random_state=0).fit(StandardScaler().fit_transform(measures.fillna(measures.mean())))
    frame["cluster"] = model.labels_
    with tempfile.TemporaryFile() as file:
        frame.to_csv(file, index=False)
    return model.inertia_ / len(frame)


def photo_peer(path):
    from PIL import Image
    from sklearn.cluster import KMeans

    image = Image.open(path)
    model = KMeans(COLORS, random_state=0).fit(np.asarray(image, np.float32).reshape(-1, 3))
    indexed = Image.frombytes("P", image.size, model.labels_.astype(np.uint8).tobytes())
    indexed.putpalette(model.cluster_centers_.round().astype(np.uint8).tobytes())
    indexed.save(io.BytesIO(), "PNG")
    return model.inertia_ / len(model.labels_)


def photo_pillow(path):
    from PIL import Image, ImageChops, ImageStat

    image = Image.open(path)
    indexed = image.quantize(COLORS)
    indexed.save(io.BytesIO(), "PNG")
    return sum(rms**2 for rms in ImageStat.Stat(ImageChops.difference(image, indexed.convert("RGB"))).rms)


CASES = {  # name: file, how to make it, our options, peers
    "json": ("body.json", make_json, {}, {"pydantic + scikit-learn": json_peer}),
    "csv": ("table.csv", make_csv, {"k": K, "output": "csv"}, {"pandas + scikit-learn": csv_peer}),
    "photo": (
        "photo.jpg",
        make_photo,
        {"k": COLORS, "output": "image"},
        {"scikit-learn": photo_peer, "Pillow quantize": photo_pillow},
    ),
    "npy": ("matrix.npy", make_npy, {"k": K}, {}),
}


def measure(work, small, path, fields):
    work(small, **fields)
    began = time.perf_counter()
    error = work(path, **fields)
    seconds = time.perf_counter() - began
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    return seconds, peak, error


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare(case, folder):
    name, make, fields, peers = CASES[case]
    path, small = folder / name, folder / f"small-{name}"
    for file, share in ((path, 1), (small, 0.01)):
        if not file.exists():
            apart(make, file, share)
    print(f"{case}: {path.stat().st_size / 1e6:.0f} MB")
    our_seconds = None
    for side, work in {"kmeansd": ours, **peers}.items():
        seconds, peak, error = apart(measure, work, small, path, fields if work is ours else {})
        our_seconds = our_seconds or seconds
        print(f"  {side:24} {seconds:6.2f} s {seconds / our_seconds:5.1f}x {peak / 1e6:6.0f} MB  error {error:.4g}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for case in arguments.cases:
            compare(case, arguments.data or Path(scratch))


if __name__ == "__main__":
    main()
