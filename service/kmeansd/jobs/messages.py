"""What a supervisor and its worker tell each other, besides a `Progress` and a `Problem`."""

from pathlib import Path
from typing import Any, NamedTuple

from kmeansd.storage.dataset_directory import Location


class Task(NamedTuple):
    job: Path
    data: Location
    start_from: Path | None
    result: Path  # this and `model` are empty folders to fill
    model: Path


class Cancel:
    pass


class DeviceReport(NamedTuple):
    """What a worker knows of its GPU. It is sent whenever it changes."""

    summary: dict[str, str]
    needs_new_process: bool


class Done(NamedTuple):
    model_summary: dict[str, Any]
