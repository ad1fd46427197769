"""Adds the fields of a result that are for people to read or look at: the palette, profile and projection."""

from collections.abc import Collection

from kmeansd.inputs.source import Picture
from kmeansd.outputs.outcome import Outcome
from kmeansd.outputs.palette import list_hex_colors
from kmeansd.outputs.profile import build_profile
from kmeansd.outputs.projection import PROJECTED_ROWS, Projector
from kmeansd.schema.result import Result


def add_views(outcome: Outcome[Result], include: Collection[str]) -> None:
    result = outcome.result
    if isinstance(outcome.prepared.source, Picture):
        result.palette = list_hex_colors(outcome, result.k)
    if "profile" in include:
        result.profile = build_profile(outcome)
        outcome.model.names = [segment["name"] for segment in result.profile]
        outcome.model.sizes = result.sizes.tolist()
    if "projection" in include:
        has_history = "history" in include  # asked for to set one method's steps beside another's
        projector = Projector(outcome, PROJECTED_ROWS, comparable=has_history)
        result.projection = projector.view
        if has_history:
            result.projection["frames"] = [frame for _, frame in sorted(projector.frames())]
