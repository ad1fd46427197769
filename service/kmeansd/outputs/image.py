"""Writes an image in its clusters' colours, as an indexed PNG if 256 entries can hold them and their transparency."""

from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kmeansd.inputs.source import Picture
from kmeansd.outputs.outcome import AnyOutcome
from kmeansd.outputs.palette import MAX_ENTRIES, compute_palette

_COMPRESSION = 3


def write_image(outcome: AnyOutcome, file: IO[bytes]) -> None:
    picture = outcome.prepared.source
    assert isinstance(picture, Picture)
    palette, entries = compute_palette(outcome, picture), outcome.result.labels.reshape(picture.inverse.shape)
    if picture.alpha is not None:
        palette, entries = _add_alpha(palette, entries, picture.alpha)
    if len(palette) <= MAX_ENTRIES:
        image = Image.fromarray(entries.astype(np.uint8))
        image.putpalette(palette.tobytes(), "RGB" if picture.alpha is None else "RGBA")
    else:
        image = Image.fromarray(palette[entries])
    profile = None if picture.icc_profile is None else picture.icc_profile.tobytes()
    image.save(file, "PNG", compress_level=_COMPRESSION, icc_profile=profile)


def _add_alpha(
    palette: NDArray[np.uint8], labels: NDArray[np.int32], alpha: NDArray[np.uint8]
) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """Make an entry for each pair of colour and opacity that occurs. Fully transparent pixels share one."""
    pairs = labels * (alpha > 0) << 8 | alpha
    is_used = np.zeros(len(palette) << 8, bool)
    is_used[pairs] = True
    used = np.flatnonzero(is_used)
    entry_of = np.cumsum(is_used, dtype=np.int32) - 1
    return np.column_stack([palette[used >> 8], used & 255]).astype(np.uint8), entry_of[pairs]
