"""From a body to rows and options: in memory for an answer now, or in a folder for later."""

import mmap
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kmeansd.api.body import Body
from kmeansd.api.service import RequestContext, Service
from kmeansd.inputs.body import GZIP_MAGIC, Buffer, inflate
from kmeansd.inputs.read import Request, detect_format, estimate_text_memory, read_request
from kmeansd.inputs.source import Source
from kmeansd.inputs.store import store_file
from kmeansd.model import Model
from kmeansd.model.file import parse_model_file
from kmeansd.schema.errors import kernel_errors_translated
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import READING_OPTIONS
from kmeansd.storage.disk import require_disk_space

_SNIFF_BYTES = 1024
_MIN_HUGE_PAGE_BYTES = 2**22
_BYTES_BETWEEN_CHECKS = 2**22
_MAX_TRIVIAL_RECORDS = 32
_MAX_TRIVIAL_STRINGS = 128


def read_if_trivial(service: Service, body: Body) -> Request | None:
    """Read a small body that cannot unpack to anything larger, which costs less than a change of thread."""
    if body.is_small and not body.form and _is_cheap_to_parse(body.head):
        return read_request(body.head, body.fields(), service.limits)
    return None


def read_into_memory(service: Service, body: Body, context: RequestContext) -> Request:
    content, limits = _receive_whole(service, body, context)
    return read_request(content, body.fields(), limits, context.control)


def read_model_upload(service: Service, body: Body, context: RequestContext) -> tuple[Buffer, Model]:
    """Return a model's file, and the model that it holds."""
    content, limits = _receive_whole(service, body, context)
    if content[:2] == GZIP_MAGIC:
        with kernel_errors_translated():
            content = inflate(content, limits, context.control)
    return content, parse_model_file(content, "The file", limits)


def _receive_whole(service: Service, body: Body, context: RequestContext) -> tuple[Buffer, Limits]:
    """Return the content, and limits that add to its claim what reading it takes."""
    content: bytearray | mmap.mmap = bytearray()
    head, size, claimed = b"", 0, 0
    for chunk in filter(None, body.content(context.claim)):
        head += chunk[: _SNIFF_BYTES - len(head)]
        if (end := size + len(chunk)) > claimed:
            claimed = max(end, body.declared_size)
            service.budget.require(claimed + estimate_text_memory(head, claimed))
            context.claim.resize(claimed)
            content = content or _allocate(body.declared_size)
        content[size:end], size = chunk, end
    if isinstance(content, mmap.mmap):
        content.resize(size)  # a form's file is shorter than the form
    return content, service.limits.claiming(lambda reading: context.claim.resize(size + reading))


def read_into_folder(service: Service, body: Body, folder: Path, context: RequestContext) -> Request:
    upload, data_dir = folder / "upload", service.settings.data_dir
    available = require_disk_space(data_dir, body.declared_size)
    limits = replace(service.limits, body_bytes=service.settings.max_dataset_bytes or available)
    with upload.open("wb") as file:
        head, next_check = b"", _BYTES_BETWEEN_CHECKS
        for chunk in body.content(context.claim):
            head += chunk[: _SNIFF_BYTES - len(head)]
            file.write(chunk)
            if file.tell() >= next_check:  # the size may be unknown, and others are writing too
                require_disk_space(data_dir)
                service.budget.require(estimate_text_memory(head, max(file.tell(), body.declared_size)))
                next_check += _BYTES_BETWEEN_CHECKS
    request = store_file(upload, folder, body.fields(), limits, context.claim.resize, context.control)
    upload.unlink(missing_ok=True)
    require_disk_space(data_dir)
    with kernel_errors_translated():
        context.control.check()  # a caller who hung up or was told of a shutdown will send it again
    return _refuse_reading_options(request)


def open_rows(service: Service, request: Request, context: RequestContext) -> tuple[Source, int]:
    """Return the rows and the memory that they hold. A stored dataset holds none, since it is mapped."""
    source = _refuse_reading_options(request).source
    if isinstance(source, str):
        return service.store.datasets.open(source, context.claim, context.control), 0
    return source, source.nbytes


def _allocate(size: int) -> bytearray | mmap.mmap:
    """Use huge pages where Linux has them: faulting in small ones takes longer than receiving the bytes."""
    if size < _MIN_HUGE_PAGE_BYTES or not hasattr(mmap, "MADV_HUGEPAGE"):
        return bytearray()
    buffer = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(OSError):
        buffer.madvise(mmap.MADV_HUGEPAGE)
    return buffer


def _is_cheap_to_parse(content: bytes) -> bool:
    """JSON records make a table of all their rows by all their names, which can be vast though the text is short."""
    kind = detect_format(content)[0]
    few_cells = content.count(b"{") <= _MAX_TRIVIAL_RECORDS and content.count(b'"') <= 2 * _MAX_TRIVIAL_STRINGS
    return kind == "npy" or (kind == "json" and few_cells)


def _refuse_reading_options(request: Request) -> Request:
    if isinstance(request.source, str):
        request.options.refuse(READING_OPTIONS, "belongs to the upload: a stored dataset is read already")
    return request
