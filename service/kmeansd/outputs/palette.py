"""Gives each cluster a colour: its own for an image, otherwise one that is easy to tell from the others."""

import colorsys

import numpy as np
from numpy.typing import NDArray

from kmeansd.inputs.source import Picture
from kmeansd.outputs.outcome import AnyOutcome
from kmeansd.runtime.cancellation import cancellable

MAX_ENTRIES = 256  # in the palette of an indexed PNG

_BASE = ("#3b7dd8", "#f08c2e", "#2fa66a", "#dc4b55", "#9467d0", "#22b3c4", "#e377c2", "#a1764f", "#b5b522", "#7d8896")
_GOLDEN_TURN = 0.381966  # the golden angle, as a share of the hue circle


def compute_palette(outcome: AnyOutcome, picture: Picture) -> NDArray[np.uint8]:
    colors = outcome.model.centroids
    if outcome.model.metric == "cosine":  # A centre is only a direction, so the pixels give the brightness.
        k, brightness = len(colors), np.linalg.norm(picture.colors, axis=1)
        pixels = np.bincount(outcome.labels, picture.counts, k)
        colors = colors * (np.bincount(outcome.labels, picture.counts * brightness, k) / pixels.clip(1))[:, None]
    return colors.round().clip(0, 255).astype(np.uint8)


def list_hex_colors(outcome: AnyOutcome, n_clusters: int) -> list[str]:
    own = []
    if isinstance(source := outcome.prepared.source, Picture):
        own = ["#" + color.tobytes().hex() for color in compute_palette(outcome, source)]
    return own + [_choose_color(cluster) for cluster in cancellable(range(len(own), n_clusters), outcome.control)]


def _choose_color(cluster: int) -> str:
    if cluster < len(_BASE):
        return _BASE[cluster]
    channels = colorsys.hls_to_rgb(cluster * _GOLDEN_TURN % 1, (0.36, 0.68, 0.5)[cluster % 3], 0.62)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()
