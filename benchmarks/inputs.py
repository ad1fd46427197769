"""From a file's bytes to the matrix that is clustered, beside pydantic and pandas.

    python -m benchmarks.inputs [--data FOLDER]

What FOLDER lacks is generated and kept there. `benchmarks.command` times whole runs on these files and peers.
"""

import argparse
import io
import json
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

K = 8
COLORS = 16


def blobs(rows, columns):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((rows, columns))
    values += rng.normal(0, 4, (K, columns))[rng.integers(K, size=rows)]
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


def read_by_us(path):
    from kmeansd.inputs.prepare import prepare
    from kmeansd.inputs.read import read_request

    return prepare(*read_request(path, {})).values


def read_by_pydantic(path):
    from pydantic import TypeAdapter

    return np.array(TypeAdapter(list[list[float]]).validate_python(json.loads(path.read_bytes())["data"]))


def read_by_pandas(path):
    import pandas as pd

    measures = pd.read_csv(path).filter(like="measure")
    return measures.fillna(measures.mean()).to_numpy()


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


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def best_time(read, path, rounds=3):
    """The first round also pays for the imports."""
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        values = read(path)
        times.append(time.perf_counter() - began)
    return min(times), values


def compare(path, make, peer):
    if not path.exists():
        apart(make, path, 1)
    (ours, values), (theirs, expected) = best_time(read_by_us, path), best_time(peer, path)
    np.testing.assert_allclose(values, expected)
    size = path.stat().st_size / 1e6
    print(f"{path.name}, {size:.0f} MB: {ours:.2f} s; {peer.__name__} {theirs:.2f} s; {theirs / ours:.1f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path)
    given = parser.parse_args().data
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # as the `kmeansd` command sets it
    with tempfile.TemporaryDirectory() as scratch:
        folder = given or Path(scratch)
        compare(folder / "body.json", make_json, read_by_pydantic)
        compare(folder / "table.csv", make_csv, read_by_pandas)


if __name__ == "__main__":
    main()
