"""PNG and JPEG. A photo has far fewer colours than pixels, so each colour is clustered once, with a weight."""

import io
import struct
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, JpegImagePlugin, PngImagePlugin

from kmeansd.errors import BadInputError, TooLargeError
from kmeansd.inputs.body import CURL_HINT, Buffer
from kmeansd.inputs.source import Picture
from kmeansd.limits import Limits

_DAMAGE = (OSError, SyntaxError, ValueError, struct.error)
_COLORS = 2**24
_BAND_PIXELS = 2**20  # NumPy widens indices to 64 bits, so it is given a band at a time
_WORTH_A_TABLE = 2**18  # pixels; fewer are sorted sooner than a table of every colour is made

# Editors leave megabytes of history in one chunk, so one may be as large as Pillow lets them all be.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


def read_picture(body: Buffer, limits: Limits) -> Picture:
    # Opening by plugin applies our pixel limit in place of Pillow's global one.
    plugin = PngImagePlugin.PngImageFile if body[1:4] == b"PNG" else JpegImagePlugin.JpegImageFile
    try:
        image: Image.Image = plugin(io.BytesIO(body))
        if image.width * image.height > limits.pixels:
            raise TooLargeError(
                f"The image is {image.width:,} by {image.height:,}; the limit is {limits.pixels:,} pixels."
            )
        _turn_upright(image)
        pixels, alpha = _pixels(image)
    except TooLargeError:
        raise
    except _DAMAGE as error:
        if "MAX_TEXT" in str(error):
            raise TooLargeError(
                f"The PNG's text or colour profile is over the limit of {PngImagePlugin.MAX_TEXT_MEMORY:,} bytes, "
                "once decompressed. Save it without its metadata."
            ) from None
        raise BadInputError(f"The image is truncated or damaged. {CURL_HINT}") from None
    if alpha is not None and not alpha.any():
        raise BadInputError("Every pixel of the image is transparent.")
    return replace(_folded(pixels, alpha), icc_profile=_rgb_profile(image))


def _turn_upright(image: Image.Image) -> None:
    """Faulty EXIF data spoils no pixel. Pillow would also write it anew, and fail on a tag of an unusual type."""
    image.load()
    with suppress(*_DAMAGE):
        image.getexif()  # which the image remembers
    image.info = {key: value for key, value in image.info.items() if key in ("transparency", "icc_profile")}
    ImageOps.exif_transpose(image, in_place=True)


def _rgb_profile(image: Image.Image) -> NDArray[np.uint8] | None:
    """A profile for grey or CMYK does not fit the colours once they are RGB."""
    profile = image.info.get("icc_profile") or b""
    return np.frombuffer(profile, np.uint8) if profile[16:20] == b"RGB " else None


def _pixels(image: Image.Image) -> tuple[NDArray[np.int32], NDArray[np.uint8] | None]:
    """Each pixel as red + 256 green + 65536 blue, and the alpha channel if any pixel is not opaque."""
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
        grey = np.asarray(image)
        opacity = np.where(grey == image.info.get("transparency", -1), 0, 255)
        image = Image.fromarray(np.dstack([grey >> 8, opacity]).astype(np.uint8))
    mode = "RGBA" if image.has_transparency_data else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    channels = np.frombuffer(image.tobytes("raw", mode.ljust(4, "X")), np.uint8).reshape(image.height, image.width, 4)
    alpha = channels[..., 3].copy() if mode == "RGBA" and channels[..., 3].min() < 255 else None
    return channels.view("<i4")[..., 0] & (_COLORS - 1), alpha


def _folded(pixels: NDArray[np.int32], alpha: NDArray[np.uint8] | None) -> Picture:
    """Overwrites `pixels` with their colours' row numbers."""
    flat = pixels.reshape(-1)
    bands = [slice(start, start + _BAND_PIXELS) for start in range(0, flat.size, _BAND_PIXELS)]
    if flat.size < _WORTH_A_TABLE:
        codes, flat[:] = np.unique(flat, return_inverse=True)
    else:
        codes = _numbered_by_table([flat[band] for band in bands])
    counts = np.zeros(len(codes))
    for band in bands:
        shown = flat[band] if alpha is None else flat[band][alpha.reshape(-1)[band] > 0]
        counts += np.bincount(shown, minlength=len(codes))
    colors = codes.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3].copy()
    return Picture(colors, counts, pixels, alpha)


def _numbered_by_table(bands: list[NDArray[np.int32]]) -> NDArray[np.int32]:
    """Returns the distinct colours in order, and leaves in each band its pixels' places among them."""
    is_used = np.zeros(_COLORS, bool)
    for band in bands:
        is_used[band.astype(np.intp)] = True
    codes = np.flatnonzero(is_used).astype(np.int32)
    row_of = np.empty(_COLORS, np.int32)
    row_of[codes] = np.arange(len(codes))
    for band in bands:
        band[:] = row_of.take(band)
    return codes
