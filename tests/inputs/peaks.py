"""Inputs that take far more memory than their size, and a program that measures what reading them really takes.

Each is read in a process of its own, forked from one that holds no freed memory.
"""

import gzip
import io
import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet
from PIL import Image

from benchmarks.features.forms import npz, ods_of, xls_of
from kmeansd.inputs.preprocess.prepare import estimate_footprint, prepare
from kmeansd.inputs.read import read_request
from kmeansd.inputs.store import store_file
from kmeansd.runtime.process import use_system_allocator
from kmeansd.schema.limits import DEFAULT_LIMITS
from tests.inputs.test_binary_files import as_arrow, workbook_of


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def as_parquet(columns, **options):
    file = io.BytesIO()
    parquet.write_table(pa.table(columns), file, **options)
    return file.getvalue()


def picture(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def wide_csv(columns):
    return "".join(",".join(f"{cell}{index % 7}" for index in range(columns)) + "\n" for cell in "c123").encode()


def repeated(item, count):
    return b"[" + b",".join([item] * count) + b"]"


def long_texts(count):
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), ["x" * 5000])


def sheet(rows):
    row = '<row r="{0}"><c r="A{0}"><v>{0}</v></c><c r="B{0}"><v>{1}</v></c><c r="C{0}"><v>0.5</v></c></row>'
    return workbook_of("".join(row.format(number, number % 7) for number in range(1, rows + 1)))


# Each takes a scale; at 1, reading takes some tens of megabytes.
BODIES = {
    "gzipped short lines": lambda n: gzip.compress(b"1,2\n3,5\n" * 1_500_000 * n, 1),
    "csv of floats": lambda n: "".join(f"{a},{b},{c}\n" for a, b, c in noise(1000, 3)).encode() * 400 * n,
    "csv of three long rows": lambda n: wide_csv(15_000 * n),
    "csv with short rows": lambda n: (b"10,20,30\n" * 99 + b"10,50\n") * 1500 * n,
    "csv of whole lines in one cell": lambda n: b'"a,b"\n' + b'"1,2"\n"3,5"\n' * 500_000 * n,
    "gzipped json matrix": lambda n: gzip.compress(repeated(b"[1,2]", 2_000_000 * n), 1),
    "json lines of lists": lambda n: b"[1,2]\n" * 1_000_000 * n,
    "json records": lambda n: repeated(b'{"a":1,"b":2.5},{"a":2,"b":1}', 150_000 * n),
    "json columns": lambda n: b'{"a":%b,"b":%b}' % ((repeated(b"1.5,2", 200_000 * n),) * 2),
    "json record of empty lists": lambda n: b'[{"a":1,"b":%b}]' % repeated(b"[]", 300_000 * n),
    "parquet of zeros": lambda n: as_parquet({"a": np.zeros(5_000_000 * n)}),
    "parquet of one row group": lambda n: as_parquet({"a": np.zeros(5_000_000 * n)}, row_group_size=10**9),
    "parquet of many columns": lambda n: as_parquet({f"c{index}": [1.0, 2.0] for index in range(4000 * n)}),
    "parquet of vectors": lambda n: as_parquet({"v": pa.FixedSizeListArray.from_arrays(np.zeros(2**21 * n), 64)}),
    "parquet of lists of long text": lambda n: as_parquet(
        {"a": noise(8000 * n), "b": pa.ListArray.from_arrays(np.arange(8000 * n + 1), long_texts(8000 * n))},
        store_schema=False,
    ),
    "compressed arrow": lambda n: as_arrow(pa.table({"a": np.arange(5_000_000 * n) % 9}), compression="zstd"),
    "xlsx": lambda n: sheet(60_000 * n),
    "xlsx with a far corner": lambda n: workbook_of(
        "".join(f'<row r="{r}"><c r="A{r}"><v>{r}</v></c><c r="CV{r}"><v>1</v></c></row>' for r in (1, 2, 6000 * n))
    ),
    "xls": lambda n: xls_of(Data=noise(10_000 * n, 8).tolist()),
    "ods": lambda n: ods_of(Data=noise(12_000 * n, 8).tolist()),
    "sparse arff": lambda n: (
        b"@relation r\n" + b"@attribute a real\n" * 200 + b"@data\n" + b"{7 1}\n{9 2}\n" * 10_000 * n
    ),
    "libsvm": lambda n: b"0 1:1 2:1 9:1\n1 3:2\n" * 300_000 * n,
    "matrix market": lambda n: (
        b"%%%%MatrixMarket matrix coordinate pattern symmetric\n9 9 %d\n" % (600_000 * n) + b"2 1\n" * 600_000 * n
    ),
    "npz": lambda n: npz(noise(100_000 * n, 8)),
    "blank png": lambda n: picture(Image.new("RGBA", (3000, 2000 * n), (1, 2, 3, 4))),
    "png of noise": lambda n: picture(
        Image.fromarray(np.random.default_rng(0).integers(0, 256, (1000 * n, 1000, 3), np.uint8)), compress_level=0
    ),
    "progressive jpeg": lambda n: picture(Image.new("RGB", (3000, 2000 * n)), "JPEG", progressive=True, subsampling=0),
}


def status(name, process="self"):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1])


def start_peak(process="self"):
    Path(f"/proc/{process}/clear_refs").write_text("5")
    return status("VmRSS", process)


def measure(path):
    """The growth of the resident size beside the claim: to read and store, and then to prepare as well."""
    folder, claims = path.with_suffix(".stored"), [0]
    folder.mkdir()
    before = start_peak()
    source, options = store_file(path, folder, {}, reserve=claims.append)
    reading = status("VmHWM") - before
    before = start_peak()
    rows, n_features, itemsize, copies = estimate_footprint(source, options, None, DEFAULT_LIMITS)
    prepare(source, options)
    return {
        "read": [reading, max(claims)],
        "prepare": [status("VmHWM") - before, rows * n_features * itemsize * copies],
    }


def main(folder):
    pa.set_cpu_count(2)
    for path in sorted(folder.glob("*.body")):
        if not (child := os.fork()):
            for small in (b"a,b\n1,2\n3,5\n", as_parquet({"a": [1, 2]}), sheet(9), picture(Image.new("L", (2, 2)))):
                prepare(*read_request(small, {}))  # loads the libraries' code
            read_request(b"%%MatrixMarket matrix coordinate pattern general\n1 1 1\n1 1\n", {})
            read_request(b"0 1:1 2:1\n", {})
            path.with_suffix(".json").write_text(json.dumps(measure(path)))
            os._exit(0)
        assert not os.waitpid(child, 0)[1], path.stem


if __name__ == "__main__":
    use_system_allocator()
    main(Path(sys.argv[1]))
