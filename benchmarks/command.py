"""`kmeansd fit` as a user runs it, start-up and all, beside a script that does the same with the usual libraries.

    python -m benchmarks.command [start] [csv] [photo] [--data FOLDER]

FOLDER may hold `penguins.csv` and `photo.jpg`; what it lacks is generated and kept there.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.inputs import COLORS, K, apart, make_csv, make_photo, photo_pillow


def run(*words):
    """Seconds and peak bytes of a Python process."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words
    return time.perf_counter() - began, usage.ru_maxrss * 1024


def fit(*words):
    return "-m", "kmeansd", "fit", *words


def peer(name, path):
    return "-c", f"import sys; from benchmarks.inputs import {name}; {name}(sys.argv[1])", path


def compare(sides, rounds):
    """The sides take turns, and each is given its median. The first is the one to measure the others by."""
    runs = zip(*([run(*words) for words in sides.values()] for _ in range(rounds)), strict=True)
    medians = [list(map(statistics.median, zip(*each, strict=True))) for each in runs]
    for name, (seconds, peak) in zip(sides, medians, strict=True):
        print(f"  {name:28} {seconds:6.2f} s {seconds / medians[0][0]:6.2f}x {peak / 1e6:6.0f} MB", flush=True)


def provided(path, make, share=1):
    if not path.exists():
        apart(make, path, share)
    print(f"{path.name}: {path.stat().st_size:,} bytes")
    return path


def start(folder, scratch):
    table = provided(folder / "penguins.csv", make_csv, share=0.00015)
    sides = {
        "import sklearn.cluster": ("-c", "import sklearn.cluster"),
        "kmeansd fit -k 3": fit(table, "-k", 3),
        "kmeansd fit": fit(table),
    }
    for words in sides.values():
        run(*words)  # fills the caches of kernels and bytecode
    compare(sides, rounds=5)


def csv(folder, scratch):
    table = provided(folder / "table.csv", make_csv)
    run(*(ours := fit(table, "-k", K, "-o", scratch / "labelled.csv")))
    compare({"kmeansd fit": ours, "pandas + scikit-learn": peer("csv_peer", table)}, rounds=1)


def squared_error(original, quantised):
    from PIL import Image, ImageChops, ImageStat

    difference = ImageChops.difference(Image.open(original), Image.open(quantised).convert("RGB"))
    return sum(rms**2 for rms in ImageStat.Stat(difference).rms)


def photo(folder, scratch):
    image, quantised = provided(folder / "photo.jpg", make_photo), scratch / "quantised.png"
    run(*(ours := fit(image, "-k", COLORS, "-o", quantised)))
    compare({"kmeansd fit": ours, "scikit-learn": peer("photo_peer", image)}, rounds=1)
    errors = apart(squared_error, image, quantised), apart(photo_pillow, image)
    print("  squared error of a pixel: kmeansd {:.1f}, Pillow quantize {:.1f}".format(*errors))


def main():
    cases = {case.__name__: case for case in (start, csv, photo)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(cases))
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # both sides run from bytecode, however they were installed
        os.environ["PYTHONPYCACHEPREFIX"] = scratch
        run("-c", "import benchmarks.inputs, pandas, PIL.Image, sklearn.cluster")
        for case in arguments.cases:
            cases[case](arguments.data or Path(scratch), Path(scratch))


if __name__ == "__main__":
    main()
