"""Writes one matrix as shards or vector files."""

import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

RNG = np.random.default_rng(0)
VALUES = (RNG.integers(0, 60, (1200, 13)) + RNG.integers(0, 4, (1200, 1)) * 50).astype(np.float32)
CUTS = [1, 1, 90, 200, 333, 400, 555, 700, 800, 1000, 1199]  # Twelve shards, of which the second is empty.


def write(path, rows, first=0):
    if path.suffix == ".npy":
        np.save(path, rows)
    elif path.suffix == ".parquet":
        vectors = pa.array(list(rows), pa.list_(pa.from_numpy_dtype(rows.dtype)))
        pq.write_table(pa.table({"id": first + np.arange(len(rows)), "vector": vectors}), path)
    elif path.suffix == ".fbin":
        path.write_bytes(struct.pack("<II", *rows.shape) + rows.astype("<f4").tobytes())
    else:
        dtype = "<f4" if path.suffix == ".fvecs" else "u1"
        path.write_bytes(b"".join(struct.pack("<i", len(row)) + row.astype(dtype).tobytes() for row in rows))
    return path


def write_shards(folder, suffix, values=VALUES, cuts=CUTS):
    folder.mkdir(exist_ok=True)
    for stray in ("_SUCCESS", f"._part-0{suffix}", f".part-0{suffix}.crc", "README.md"):
        (folder / stray).write_text("stray")
    parts = enumerate(zip([0, *cuts], np.split(values, cuts), strict=True))
    return [write(folder / f"part-{number}{suffix}", rows, first) for number, (first, rows) in parts]
