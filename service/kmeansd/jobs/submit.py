"""From a request that lies in its folder to a queued job."""

import filecmp
import hashlib
from pathlib import Path

from kmeansd import pipeline
from kmeansd.inputs.read import Request
from kmeansd.runtime.memory import Claim, MemoryBudget
from kmeansd.schema.errors import BadInputError
from kmeansd.schema.records import Job
from kmeansd.storage.files import write_options
from kmeansd.storage.folders import make_durable
from kmeansd.storage.store import Store
from kmeansd_kernels.resources import Resources


def submit(
    store: Store,
    folder: Path,
    request: Request,
    key: str | None,
    claim: Claim,
    budget: MemoryBudget | None,
    resources: Resources,
) -> Job:
    """`folder` is a draft that holds the request's rows, if it came with any. `budget` is the workers', if known."""
    source, options = request
    dataset = source if isinstance(source, str) else None
    write_options(options, folder)
    digest = hashlib.sha256(key.encode()).hexdigest() if key else None
    if digest and (earlier := store.jobs.made_under(digest)):
        return _replay(store, earlier, folder, dataset)
    rows = store.datasets.open(source, claim) if isinstance(source, str) else source
    if budget:
        start = store.models.open(options.start_from) if options.start_from else None
        budget.require(pipeline.memory_needed(rows, options, start, resources=resources, any_output=True))
    make_durable(folder)
    job = store.jobs.submit(folder.name, dataset, options.start_from, digest)
    return job if job.id == folder.name else _replay(store, job, folder, dataset)


def _replay(store: Store, earlier: Job, folder: Path, dataset: str | None) -> Job:
    """Compares what was understood, so that a retry may differ in its spacing, key order or multipart boundary."""
    names = [path.name for path in folder.iterdir()]
    alike = filecmp.cmpfiles(folder, store.folders.path(earlier.id), names, shallow=False)[0]
    if earlier.dataset != dataset or alike != names:
        store.jobs.get(earlier.id)  # it may have been deleted meanwhile
        raise BadInputError("This Idempotency-Key was already used for a different request.")
    return earlier
