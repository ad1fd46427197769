"""One attempt at a job, in the worker process: from the request's files to the result's."""

from contextlib import nullcontext

from kmeansd import outputs, pipeline
from kmeansd.jobs.messages import Done, Task
from kmeansd.jobs.stored_outcome import save_outcome
from kmeansd.runtime.memory import MemoryBudget
from kmeansd.runtime.settings import Settings
from kmeansd.storage import files
from kmeansd.storage.folders import make_durable
from kmeansd.storage.shelf import ShelfFile, open_location
from kmeansd.storage.unchanged import unchanged
from kmeansd_kernels.control import Control


def run_task(task: Task, settings: Settings, control: Control) -> Done:
    with unchanged(task.data.path(), control.cancel) if isinstance(task.data, ShelfFile) else nullcontext():
        return _fit_and_store(task, settings, control)


def _fit_and_store(task: Task, settings: Settings, control: Control) -> Done:
    options, source = files.read_options(task.job), open_location(task.data)
    start = files.read_model(task.start_from) if task.start_from else None
    limits = settings.limits
    needed = pipeline.memory_needed(source, options, start, limits, control.resources, any_output=True)
    MemoryBudget(settings.max_memory_bytes).require(needed)
    outcome = pipeline.run(source, options, start=start, control=control, limits=limits, any_output=True)
    outcome.result.model = task.model.name
    save_outcome(outcome, task.result / files.RESULT)
    if outputs.FORMATS[options.output].module:  # written now, since the dataset may be deleted later
        with (task.result / files.OUTPUT).open("wb") as file:
            outputs.write_to(file, outcome, options.output)
    for folder in (task.result, task.model):  # each can then be deleted without the other
        files.write_model(outcome.model, folder)
        make_durable(folder)
    return Done(files.summarize_model(outcome.model))
