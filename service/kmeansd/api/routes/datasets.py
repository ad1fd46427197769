"""Stored datasets."""

import orjson
from fastapi import APIRouter, Request, Response
from pydantic import ValidationError

from kmeansd.api import openapi
from kmeansd.api.body import Body
from kmeansd.api.intake import read_into_folder
from kmeansd.api.replies import describe_invalid
from kmeansd.api.routes import KNOWN_QUERY, PAGE_SIZE, Cursor, Id, Limit, refuse_unknown
from kmeansd.api.routes.lifetimes import read_lifetime
from kmeansd.api.service import RequestContext, ServiceDependency
from kmeansd.inputs.blobs import Blobs
from kmeansd.inputs.store import save_true_centers, store_file
from kmeansd.runtime.memory import describe_bytes
from kmeansd.schema.errors import BadInputError, BadOptionError, TooLargeError, kernel_errors_translated
from kmeansd.schema.options import READING_OPTIONS
from kmeansd.schema.records import Dataset, Page
from kmeansd.storage.disk import require_disk_space
from kmeansd.storage.store import Store

_MAX_BLOBS_BODY_BYTES = 2**20

router = APIRouter(prefix="/v1/datasets", tags=["Datasets"], dependencies=[KNOWN_QUERY])


@router.post("", summary="Store rows", status_code=201, openapi_extra=openapi.UPLOAD)
async def upload_dataset(request: Request, response: Response, service: ServiceDependency) -> Dataset:
    """Takes any body that `/v1/cluster` does. It is read once, here."""
    lifetime = read_lifetime(request)
    body = await service.receive_upload(request)

    def store(context: RequestContext) -> Dataset:
        with service.store.folders.draft("dataset") as folder:
            source, options = read_into_folder(service, body, folder, context)
            if isinstance(source, str):
                raise BadInputError("Send the rows themselves, as a file or in 'data'.")
            unused = sorted(options.model_fields_set - READING_OPTIONS)
            notes = [f"Option '{name}' is not stored with a dataset: give it with each job." for name in unused]
            return service.store.datasets.add(folder, notes, lifetime)

    return _set_location(await service.run_on_thread(body, store), response)


@router.post("/generate", summary="Generate Gaussian blobs", status_code=201, openapi_extra=openapi.GENERATE)
async def generate_dataset(request: Request, response: Response, service: ServiceDependency) -> Dataset:
    """Row i is drawn around centre i modulo their number."""
    lifetime = read_lifetime(request)
    body = await Body.begin(request, _MAX_BLOBS_BODY_BYTES, service.settings.body_timeout_seconds)

    def generate(context: RequestContext) -> Dataset:
        blobs, limit = _read_blobs(body, context), service.settings.max_dataset_bytes
        size = blobs.center_bytes * blobs.rows_per_center
        if limit and size > limit:
            raise TooLargeError(f"The dataset would be {describe_bytes(size)}; the limit is {describe_bytes(limit)}.")
        require_disk_space(service.settings.data_dir, size)
        context.claim.resize(blobs.center_bytes)
        with service.store.folders.draft("dataset") as folder, kernel_errors_translated():
            save_true_centers(blobs.write(folder / "generated", context.control.check), folder)
            store_file(folder / "generated", folder, {}, control=context.control)
            return service.store.datasets.add(folder, lifetime=lifetime)

    return _set_location(await service.run_on_thread(body, generate), response)


@router.get("", summary="List datasets")
async def list_datasets(service: ServiceDependency, limit: Limit = PAGE_SIZE, cursor: Cursor = None) -> Page[Dataset]:
    """The first page also takes in what has changed in the operator's read-only folder."""

    def page(store: Store) -> Page[Dataset]:
        if cursor is None:
            store.datasets.scan_directory()
        return store.datasets.page(limit, cursor)

    return await service.look_up(page)


@router.get("/{id}", summary="Describe a dataset")
async def get_dataset(identifier: Id, service: ServiceDependency) -> Dataset:
    return await service.look_up(lambda store: store.datasets.get(identifier))


@router.delete("/{id}", summary="Delete a dataset", status_code=204)
async def delete_dataset(identifier: Id, service: ServiceDependency) -> None:
    """Jobs that were already accepted still run; the disk is freed when the last has ended."""
    await service.look_up(lambda store: store.datasets.delete(identifier))


def _set_location(dataset: Dataset, response: Response) -> Dataset:
    response.headers["Location"] = f"{router.prefix}/{dataset.id}"
    return dataset


def _read_blobs(body: Body, context: RequestContext) -> Blobs:
    try:
        inside = orjson.loads(b"".join(body.content(context.claim)) or b"{}")
        fields = {name: orjson.loads(text) for name, text in body.fields().items()} | inside
        refuse_unknown(fields, Blobs.model_fields)
        return Blobs.model_validate(fields)
    except (orjson.JSONDecodeError, TypeError):
        raise BadInputError("The body must be a JSON object, and each value in the query a number or matrix.") from None
    except ValidationError as error:
        raise BadOptionError(describe_invalid(error.errors(include_input=False), 0)) from None
