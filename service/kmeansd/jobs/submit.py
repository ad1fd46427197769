"""From a request that lies in its folder to a queued job."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from kmeansd import pipeline
from kmeansd.inputs.read import Request
from kmeansd.memory import Claim, MemoryBudget
from kmeansd.records import Job
from kmeansd.storage.files import write_options
from kmeansd.storage.folders import make_durable

if TYPE_CHECKING:
    from kmeansd.storage.store import Store


def submit(
    store: Store, folder: Path, request: Request, key: str | None, claim: Claim, budget: MemoryBudget | None
) -> Job:
    """`folder` is a draft that holds the request's rows, if it came with any. `budget` is the workers', if known."""
    source, options = request
    dataset = source if isinstance(source, str) else None
    write_options(options, folder)
    identity = (hashlib.sha256(key.encode()).hexdigest(), _fingerprint(folder, dataset)) if key else None
    if identity and (earlier := store.jobs.replay(*identity)):
        return earlier
    rows = store.datasets.open(source, claim) if isinstance(source, str) else source
    if budget:
        start = store.models.open(options.start_from) if options.start_from else None
        budget.require(pipeline.memory_needed(rows, options, start))
    make_durable(folder)
    return store.jobs.submit(folder.name, dataset, options.start_from, identity)


def _fingerprint(folder: Path, dataset: str | None) -> str:
    """Of what was understood, so that a retry may differ in its spacing, key order or multipart boundary."""
    whole = hashlib.sha256(ascii(dataset).encode())
    for path in sorted(folder.iterdir()):
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()
