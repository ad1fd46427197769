"""Rows saved in each input form. Each function takes the data and returns a file's bytes, or files by name."""

import gzip
import io
import zipfile

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import scipy.io
import scipy.sparse
import xlwt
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


def _list_rows(frame):
    return [list(frame), *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]


def xls(frame):
    return xls_of(Data=_list_rows(frame))


def xls_of(**sheets):
    book = xlwt.Workbook()
    for name, rows in sheets.items():
        sheet = book.add_sheet(name)
        for row, cells in enumerate(rows):
            for column, cell in enumerate(cells):
                if cell is not None:
                    sheet.write(row, column, cell)
    return written_by(book.save)


def ods(frame):
    return ods_of(Data=_list_rows(frame))


def ods_of(**sheets):
    """A row may also be given as its XML."""

    def format_cell(cell):
        if cell is None:
            return "<table:table-cell/>"
        value = '"string"' if isinstance(cell, str) else f'"float" office:value="{cell}"'
        return f"<table:table-cell office:value-type={value}><text:p>{cell}</text:p></table:table-cell>"

    def format_row(row):
        return row if isinstance(row, str) else f"<table:table-row>{''.join(map(format_cell, row))}</table:table-row>"

    prefix = "urn:oasis:names:tc:opendocument:xmlns"
    spaces = " ".join(f'xmlns:{name}="{prefix}:{name}:1.0"' for name in ("office", "table", "text"))
    tables = "".join(
        f'<table:table table:name="{name}">{"".join(map(format_row, rows))}</table:table>'
        for name, rows in sheets.items()
    )
    body = f"<office:body><office:spreadsheet>{tables}</office:spreadsheet></office:body>"
    return _zip(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": f'<manifest:manifest xmlns:manifest="{prefix}:manifest:1.0"/>',
            "content.xml": f"<office:document-content {spaces}>{body}</office:document-content>",
        }
    )


def _zip(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def zipped_csv(frame):
    return _zip({"customers.csv": csv(frame)})


def arff(frame):
    cities = ",".join(f"'{city}'" for city in frame["city"].unique())
    attributes = "".join(f"@attribute {name} {f'{{{cities}}}' if name == 'city' else 'numeric'}\n" for name in frame)
    rows = frame.assign(city="'" + frame["city"] + "'").to_csv(index=False, header=False, na_rep="?")
    return f"@relation customers\n{attributes}@data\n{rows}".encode()


def npz(values):
    return written_by(lambda file: np.savez(file, values))


def parquet(frame):
    return frame.to_parquet()


def parquet_vectors(values):
    table = pa.table({"embedding": pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])})
    return written_by(lambda file: pyarrow.parquet.write_table(table, file, use_dictionary=False))


def arrow(frame):
    return written_by(lambda file: pyarrow.feather.write_feather(frame, file))


def sparse_npz(matrix):
    return written_by(lambda file: scipy.sparse.save_npz(file, matrix))


def matrix_market(matrix):
    return written_by(lambda file: scipy.io.mmwrite(file, matrix))


def libsvm(matrix):
    from sklearn.datasets import dump_svmlight_file

    return written_by(lambda file: dump_svmlight_file(matrix, np.zeros(matrix.shape[0]), file, zero_based=False))


def npy_shards(values):
    return {f"part-{number}.npy": npy(part) for number, part in enumerate(np.array_split(values, 8))}


def parquet_shards(values):
    return {f"part-{number}.parquet": parquet_vectors(part) for number, part in enumerate(np.array_split(values, 8))}


def fvecs(values):
    return {"base.fvecs": np.insert(values.view(np.int32), 0, values.shape[1], axis=1).tobytes()}


def jpeg(pixels):
    return written_by(lambda file: Image.fromarray(pixels).save(file, "JPEG", quality=92))


def png(pixels):
    return written_by(lambda file: Image.fromarray(pixels).save(file, "PNG", compress_level=1))
