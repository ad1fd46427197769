"""From a body to rows and options: in memory for an answer now, or in a folder for later."""

import mmap
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kmeansd.api.body import Body
from kmeansd.api.service import Service, Work
from kmeansd.inputs.read import Request, format_of, least_memory_to_read, read_request
from kmeansd.inputs.source import Source
from kmeansd.inputs.store import store_file
from kmeansd.schema.errors import kernel_errors_translated
from kmeansd.schema.options import READING_OPTIONS
from kmeansd.storage.disk import require_room

_HEAD_BYTES = 1024
_HUGE_BYTES = 2**22
_CHECK_BYTES = 2**22
_FEW_RECORDS = 32
_FEW_STRINGS = 128


def read_if_trivial(service: Service, body: Body) -> Request | None:
    """For a small body that cannot unpack to anything larger, which costs less to read than a change of thread."""
    if body.is_small and not body.form and _is_plain(body.head):
        return read_request(body.head, body.fields(), service.limits)
    return None


def read_into_memory(service: Service, body: Body, work: Work) -> Request:
    content: bytearray | mmap.mmap = bytearray()
    head, size, claimed = b"", 0, 0
    for piece in filter(None, body.content(work.claim)):
        head += piece[: _HEAD_BYTES - len(head)]
        if (end := size + len(piece)) > claimed:
            claimed = max(end, body.declared_size)
            service.budget.require(claimed + least_memory_to_read(head, claimed))
            work.claim.resize(claimed)
            content = content or _room_for(body.declared_size)
        content[size:end], size = piece, end
    if isinstance(content, mmap.mmap):
        content.resize(size)  # a form's file is shorter than the form
    limits = service.limits.claiming(lambda reading: work.claim.resize(size + reading))
    return read_request(content, body.fields(), limits, work.control)


def read_into_folder(service: Service, body: Body, folder: Path, work: Work) -> Request:
    upload, data_dir = folder / "upload", service.settings.data_dir
    room = require_room(data_dir, body.declared_size)
    limits = replace(service.limits, body_bytes=service.settings.max_dataset_bytes or room)
    with upload.open("wb") as file:
        head, next_check = b"", _CHECK_BYTES
        for piece in body.content(work.claim):
            head += piece[: _HEAD_BYTES - len(head)]
            file.write(piece)
            if file.tell() >= next_check:  # the size may be unknown, and others are writing too
                require_room(data_dir)
                service.budget.require(least_memory_to_read(head, max(file.tell(), body.declared_size)))
                next_check += _CHECK_BYTES
    request = store_file(upload, folder, body.fields(), limits, work.claim.resize, work.control)
    upload.unlink(missing_ok=True)
    require_room(data_dir)
    with kernel_errors_translated():
        work.control.check()  # a caller who hung up or was told of a shutdown will send it again
    return _without_late_options(request)


def rows_of(service: Service, request: Request, work: Work) -> tuple[Source, int]:
    """With the memory that they hold. A stored dataset holds none, since it is mapped."""
    source = _without_late_options(request).source
    if isinstance(source, str):
        return service.store.datasets.open(source, work.claim), 0
    return source, source.nbytes


def _room_for(size: int) -> bytearray | mmap.mmap:
    """Huge pages where Linux has them: faulting in small ones takes longer than receiving the bytes."""
    if size < _HUGE_BYTES or not hasattr(mmap, "MADV_HUGEPAGE"):
        return bytearray()
    room = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(OSError):
        room.madvise(mmap.MADV_HUGEPAGE)
    return room


def _is_plain(content: bytes) -> bool:
    """JSON records make a table of all their rows by all their names, which can be vast though the text is short."""
    kind = format_of(content)[0]
    few_cells = content.count(b"{") <= _FEW_RECORDS and content.count(b'"') <= 2 * _FEW_STRINGS
    return kind == "npy" or (kind == "json" and few_cells)


def _without_late_options(request: Request) -> Request:
    if isinstance(request.source, str):
        request.options.refuse(READING_OPTIONS, "belongs to the upload: a stored dataset is read already")
    return request
