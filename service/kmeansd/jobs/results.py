"""A finished job's result, in any output."""

from pathlib import Path
from typing import NamedTuple

from kmeansd import outputs, pipeline
from kmeansd.errors import ConflictError, NotFoundError
from kmeansd.inputs.source import Source
from kmeansd.inputs.store import open_source
from kmeansd.jobs.stored_outcome import load_outcome, load_result, memory_to_load
from kmeansd.memory import Claim
from kmeansd.options import Output
from kmeansd.records import Job
from kmeansd.result import Result
from kmeansd.storage import files
from kmeansd.storage.store import Store
from kmeansd_kernels.watch import Watch


class Written(NamedTuple):
    result: Result
    output: Output
    content: bytes


def write_job_result(store: Store, identifier: str, output: Output | None, claim: Claim, watch: Watch) -> Written:
    """Without `output`, in the one that the job asked for."""
    job, result = store.jobs.result_of(identifier)
    try:
        return _write(store, job, store.folders.path(result), output, claim, watch)
    except FileNotFoundError:
        store.jobs.get(identifier)  # it may have been deleted meanwhile
        raise


def _write(store: Store, job: Job, folder: Path, output: Output | None, claim: Claim, watch: Watch) -> Written:
    options = files.read_options(store.folders.path(job.id))
    output = output or options.output
    stored = folder / files.RESULT
    held = memory_to_load(stored, with_drawn=False)
    if not outputs.FORMATS[output].module:
        claim.resize(held)
        result = load_result(stored, watch)
        return Written(result, output, outputs.write_result(result, output, watch))
    if output == options.output:
        claim.resize(held + (folder / files.OUTPUT).stat().st_size)
        return Written(load_result(stored, watch), output, (folder / files.OUTPUT).read_bytes())
    source, model = _source(store, job, claim), files.read_model(folder)
    options = options.model_copy(update={"output": output})
    held = memory_to_load(stored, with_drawn=True)
    claim.resize(held + pipeline.memory_to_write(source, model, options))
    outcome = load_outcome(stored, model, source, options, watch)
    return Written(outcome.result, output, outputs.write(outcome, output))


def _source(store: Store, job: Job, claim: Claim) -> Source:
    if job.dataset is None:
        claim.keep(store.folders.pinned(job.id))
        return open_source(store.folders.path(job.id))
    try:
        return store.datasets.open(job.dataset, claim)
    except NotFoundError:
        raise ConflictError("This output needs the job's dataset, which is gone. Ask for json or npz.") from None
