"""A finished job's result, in any output."""

from pathlib import Path
from typing import NamedTuple

from kmeansd import outputs, pipeline
from kmeansd.inputs.source import Source
from kmeansd.inputs.store import open_source
from kmeansd.jobs.stored_outcome import load_outcome, load_result, memory_to_load
from kmeansd.runtime.memory import Claim
from kmeansd.schema.errors import ConflictError, NotFoundError
from kmeansd.schema.options import Output
from kmeansd.schema.records import Job
from kmeansd.schema.result import Result
from kmeansd.storage import files
from kmeansd.storage.store import Store
from kmeansd_kernels.control import Control


class Written(NamedTuple):
    result: Result
    output: Output
    content: bytes


def write_job_result(store: Store, identifier: str, output: Output | None, claim: Claim, control: Control) -> Written:
    """Without `output`, in the one that the job asked for."""
    job, result = store.jobs.result_of(identifier)
    try:
        return _write(store, job, store.folders.path(result), output, claim, control)
    except FileNotFoundError:
        store.jobs.get(identifier)  # it may have been deleted meanwhile
        raise


def _write(store: Store, job: Job, folder: Path, output: Output | None, claim: Claim, control: Control) -> Written:
    options = files.read_options(store.folders.path(job.id))
    output = output or options.output
    stored = folder / files.RESULT
    held = memory_to_load(stored, with_drawn=False)
    if not outputs.FORMATS[output].module:
        claim.resize(held)
        result = load_result(stored, control)
        return Written(result, output, outputs.write_result(result, output, control))
    if output == options.output:
        claim.resize(held + (folder / files.OUTPUT).stat().st_size)
        return Written(load_result(stored, control), output, (folder / files.OUTPUT).read_bytes())
    source, model = _source(store, job, claim), files.read_model(folder)
    options = options.model_copy(update={"output": output})
    held = memory_to_load(stored, with_drawn=True)
    claim.resize(held + pipeline.memory_to_write(source, model, options))
    outcome = load_outcome(stored, model, source, options, control)
    return Written(outcome.result, output, outputs.write(outcome, output))


def _source(store: Store, job: Job, claim: Claim) -> Source:
    if job.dataset is None:
        claim.keep(store.folders.pinned(job.id))
        return open_source(store.folders.path(job.id))
    try:
        return store.datasets.open(job.dataset, claim)
    except NotFoundError:
        raise ConflictError("This output needs the job's dataset, which is gone. Ask for json or npz.") from None
