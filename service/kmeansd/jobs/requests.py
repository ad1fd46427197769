"""A server's part in a job: queueing the request, and writing the finished result in any output."""

import filecmp
import hashlib
from pathlib import Path
from typing import NamedTuple

from kmeansd import outputs, pipeline
from kmeansd.inputs.read import Request
from kmeansd.inputs.source import Source
from kmeansd.inputs.store import open_source
from kmeansd.jobs.stored_outcome import load_outcome, load_result, memory_to_load
from kmeansd.runtime.memory import Claim, MemoryBudget
from kmeansd.schema.errors import BadInputError, ConflictError, NotFoundError
from kmeansd.schema.options import Output
from kmeansd.schema.records import Job
from kmeansd.schema.result import Result
from kmeansd.storage import files
from kmeansd.storage.files import write_options
from kmeansd.storage.folders import make_durable
from kmeansd.storage.store import Store
from kmeansd_kernels.control import Control


def submit(
    store: Store,
    folder: Path,
    request: Request,
    key: str | None,
    lifetime: int | None,
    claim: Claim,
    budget: MemoryBudget | None,
    control: Control,
) -> Job:
    """`folder` is a draft that holds the request's rows, if it came with any. `budget` is the workers', if known."""
    source, options = request
    dataset = source if isinstance(source, str) else None
    write_options(options, folder)
    digest = hashlib.sha256(key.encode()).hexdigest() if key else None
    if digest and (earlier := store.jobs.find_by_key(digest)):
        return _replay(store, earlier, folder, dataset)
    rows = store.datasets.open(source, claim, control) if isinstance(source, str) else source
    if budget:
        start = store.models.open(options.start_from).model if options.start_from else None
        budget.require(
            pipeline.memory_needed(rows, options, start, resources=control.resources, any_output=True, n_iterations=1)
        )
    make_durable(folder)
    job = store.jobs.submit(folder.name, dataset, options.start_from, digest, lifetime)
    return job if job.id == folder.name else _replay(store, job, folder, dataset)


def _replay(store: Store, earlier: Job, folder: Path, dataset: str | None) -> Job:
    """Compare what was parsed, so that a retry may differ in its spacing, key order or multipart boundary."""
    names = [path.name for path in folder.iterdir()]
    alike = filecmp.cmpfiles(folder, store.folders.path(earlier.id), names, shallow=False)[0]
    if earlier.dataset != dataset or alike != names:
        store.jobs.get(earlier.id)  # it may have been deleted meanwhile
        raise BadInputError("This Idempotency-Key was already used for a different request.")
    return earlier


class WrittenResult(NamedTuple):
    result: Result
    output: Output
    content: bytes


def write_job_result(
    store: Store, identifier: str, output: Output | None, claim: Claim, control: Control
) -> WrittenResult:
    """Write the result as `output` or, without one, as the job asked."""
    job, result = store.jobs.result_of(identifier)
    try:
        return _write(store, job, store.folders.path(result), output, claim, control)
    except FileNotFoundError:
        store.jobs.get(identifier)  # it may have been deleted meanwhile
        raise


def _write(
    store: Store, job: Job, folder: Path, output: Output | None, claim: Claim, control: Control
) -> WrittenResult:
    options = files.read_options(store.folders.path(job.id))
    output = output or options.output
    stored = folder / files.RESULT
    held = memory_to_load(stored, with_drawn=False)
    if not outputs.FORMATS[output].module:
        claim.resize(held)
        result = load_result(stored, control)
        return WrittenResult(result, output, outputs.write_result(result, output, control))
    if output == options.output:
        claim.resize(held + (folder / files.OUTPUT).stat().st_size)
        return WrittenResult(load_result(stored, control), output, (folder / files.OUTPUT).read_bytes())
    source, model = _open_source_of(store, job, claim, control), files.read_model(folder)
    options = options.model_copy(update={"output": output})
    held = memory_to_load(stored, with_drawn=True)
    claim.resize(held + pipeline.memory_to_write(source, model, options))
    outcome = load_outcome(stored, model, source, options, control)
    return WrittenResult(outcome.result, output, outputs.write(outcome, output))


def _open_source_of(store: Store, job: Job, claim: Claim, control: Control) -> Source:
    if job.dataset is None:
        claim.keep(store.folders.pin(job.id))
        return open_source(store.folders.path(job.id))
    try:
        return store.datasets.open(job.dataset, claim, control)
    except NotFoundError:
        raise ConflictError("This output needs the job's dataset, which is gone. Ask for json or npz.") from None
