"""The fields of a result that are for people to read or look at."""

from collections.abc import Collection

from kmeansd.inputs.source import Picture
from kmeansd.outcome import Outcome
from kmeansd.outputs.palette import hex_colors
from kmeansd.outputs.profile import profile_of
from kmeansd.outputs.projection import project
from kmeansd.result import Result

_PROJECTED_ROWS = 5_000


def add_views(outcome: Outcome[Result], include: Collection[str]) -> None:
    result = outcome.result
    if isinstance(outcome.prepared.source, Picture):
        result.palette = hex_colors(outcome, result.k)
    if "profile" in include:
        result.profile = profile_of(outcome)
    if "projection" in include:
        has_history = "history" in include  # asked for to set one method's steps beside another's
        result.projection = project(outcome, _PROJECTED_ROWS, with_frames=has_history, comparable=has_history)
