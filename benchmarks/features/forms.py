"""Rows saved in each input form. Each function takes the data and returns a file's bytes."""

import gzip
import io

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
from PIL import Image


def written_by(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def npy(values):
    return written_by(lambda file: np.save(file, values))


def json_matrix(values):
    return orjson.dumps({"data": values}, option=orjson.OPT_SERIALIZE_NUMPY)


def json_records(frame):
    return frame.to_json(orient="records").encode()


def json_columns(frame):
    return orjson.dumps({"data": frame.to_dict("list")})


def json_lines(frame):
    return frame.to_json(orient="records", lines=True).encode()


def csv(frame):
    plain = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
    return written_by(lambda file: pyarrow.csv.write_csv(pa.table(frame), file, plain))


def gzipped_csv(frame):
    return gzip.compress(csv(frame), 1)


def european_csv(frame):
    """Write it as Excel does in Germany."""
    text = csv(frame).translate(bytes.maketrans(b",.", b";,")).replace(b"\n", b"\r\n")
    return text.replace(b"Nairobi", "Düsseldorf".encode("cp1252"))


def quoted_csv(frame):
    """Write it with text that holds the delimiter and, in some rows, a line break."""
    frame = frame.assign(city=frame["city"].replace({"Nairobi": "Nairobi, Kenya", "Amsterdam": "Dam 1\nAmsterdam"}))
    return written_by(lambda file: pyarrow.csv.write_csv(pa.table(frame), file))


def xlsx(frame):
    return written_by(lambda file: frame.to_excel(file, index=False))


def parquet(frame):
    return frame.to_parquet()


def parquet_vectors(values):
    table = pa.table({"embedding": pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])})
    return written_by(lambda file: pyarrow.parquet.write_table(table, file, use_dictionary=False))


def arrow(frame):
    return written_by(lambda file: pyarrow.feather.write_feather(frame, file))


def jpeg(pixels):
    return written_by(lambda file: Image.fromarray(pixels).save(file, "JPEG", quality=92))


def png(pixels):
    return written_by(lambda file: Image.fromarray(pixels).save(file, "PNG", compress_level=1))
