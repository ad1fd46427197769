"""Reads PNG and JPEG. A photo has far fewer colours than pixels, so each colour is clustered once, with a weight."""

import io
import struct
from contextlib import suppress
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, JpegImagePlugin, PngImagePlugin

from kmeansd.inputs.body import CURL_HINT, Buffer
from kmeansd.inputs.source import Picture
from kmeansd.runtime.cancellation import cancellable_file
from kmeansd.schema.errors import BadInputError, KmeansdError, TooLargeError
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import Options
from kmeansd_kernels.arrays import Floats, Numbers
from kmeansd_kernels.control import Control

_DAMAGE_ERRORS = (OSError, SyntaxError, ValueError, struct.error)
_RGB_COLORS = 2**24
_BAND_PIXELS = 2**20  # NumPy widens indices to 64 bits, so it is given a band of rows at a time.
_BAND_BYTES = 24  # for each pixel of a band: its copies, and its index
_BYTES_PER_COLOR = 32  # its code, channels and count, and their copies
_COMPRESSED_TEXT = (b"zTXt", b"iTXt", b"iCCP")
_MAX_DEFLATE_GROWTH = 1032
_HUGE_PAGE_BYTES = 2**21
_GREY_STEPS = {"L;2": 85, "L;4": 17}  # by which Pillow widens the pixels, but not the transparent value
_MIN_PIXELS_FOR_LOOKUP = 2**18  # Sorting fewer is quicker than making a table of every colour.

# Editors leave megabytes of history in one chunk, so one may be as large as Pillow lets them all be.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


def read(body: Buffer, _options: Options, limits: Limits, control: Control) -> Picture:
    is_png = body[1:4] == b"PNG"
    limits.memory.add(kept=len(body) + (_bound_text_bytes(body) if is_png else 0))
    content = bytes(body)
    try:
        # Opening by plugin applies our pixel limit in place of Pillow's global one.
        plugin = PngImagePlugin.PngImageFile if is_png else JpegImagePlugin.JpegImageFile
        image = plugin(cancellable_file(io.BytesIO(content), control))
        if image.width * image.height > limits.pixels:
            raise TooLargeError(
                f"The image is {image.width:,} by {image.height:,}; the limit is {limits.pixels:,} pixels."
            )
        limits.memory.add(kept=_estimate_decoded_bytes(image))
        packing, low_bytes = str(image.tile[0].args) if image.tile else "", None
        if packing in _GREY_STEPS and "transparency" in image.info:
            image.info["transparency"] *= _GREY_STEPS[packing]
        elif packing == "RGB;16B" and "transparency" in image.info:
            limits.memory.add(kept=4 * image.width * image.height)
            low_bytes = _decode_low_bytes(cancellable_file(io.BytesIO(content), control))
        elif packing == "LA;16B":  # Pillow would drop the low bytes, so all four are taken as channels.
            image.tile = [tile._replace(args="RGBA") for tile in image.tile]
        is_deep_grey = image.mode.startswith("I") or packing == "LA;16B"
        _turn_upright(image)
        pixels, alpha = _pack_pixels(image, is_deep_grey, low_bytes, control)
    except KmeansdError:
        raise
    except _DAMAGE_ERRORS as error:
        if "MAX_TEXT" in str(error):
            raise TooLargeError(
                f"The PNG's text or colour profile is over the limit of {PngImagePlugin.MAX_TEXT_MEMORY:,} bytes, "
                "once decompressed. Save it without its metadata."
            ) from None
        raise BadInputError(f"The image is truncated or damaged. {CURL_HINT}") from None
    if alpha is not None and not alpha.any():
        raise BadInputError("Every pixel of the image is transparent.")
    codes, counts = _index_colors(pixels, alpha, limits, control)
    colors: Numbers
    if is_deep_grey:
        colors = np.repeat(codes[:, None] / 257, 3, axis=1)  # on the scale of 8 bits, with every level kept
    else:
        colors = codes.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3].copy()
    return Picture(colors, counts, pixels, alpha, _read_rgb_profile(image))


def _bound_text_bytes(body: Buffer) -> int:
    """Bound what a PNG's compressed text takes, as bytes and as a string. A chunk's length precedes its name."""
    size, offset = 0, 8
    while offset < len(body) and size < PngImagePlugin.MAX_TEXT_MEMORY:
        length = int.from_bytes(body[offset : offset + 4])
        size += _MAX_DEFLATE_GROWTH * length if body[offset + 4 : offset + 8] in _COMPRESSED_TEXT else 0
        offset += length + 12
    return 2 * min(size, PngImagePlugin.MAX_TEXT_MEMORY)


def _estimate_decoded_bytes(image: Image.Image) -> int:
    """Count Pillow's pixels, and the largest of ours, a rotated copy and a JPEG's coefficients."""
    pixels = image.width * image.height
    own = 1 if image.mode in ("1", "L", "P") else 2 if image.mode == "I;16" else 4
    coefficients = 2 * len(image.getbands()) if image.info.get("progressive") else 0
    band = min(pixels, max(_BAND_PIXELS, *image.size))
    rows = 16 * max(image.size)  # a pointer to each
    return pixels * (own + max(4 + image.has_transparency_data, coefficients)) + _BAND_BYTES * band + rows


def _decode_low_bytes(file: IO[bytes]) -> Image.Image:
    """Pillow keeps the first byte of each 16-bit channel. Told that they are little-endian, it keeps the second."""
    image = PngImagePlugin.PngImageFile(file)
    image.tile = [tile._replace(args="RGB;16L") for tile in image.tile]
    _turn_upright(image)
    return image


def _turn_upright(image: Image.Image) -> None:
    """Faulty EXIF data spoils no pixel. Pillow would also write it anew, and fail on a tag of an unusual type."""
    image.load()
    with suppress(*_DAMAGE_ERRORS):
        image.getexif()  # which the image remembers
    image.info = {key: value for key, value in image.info.items() if key in ("transparency", "icc_profile")}
    ImageOps.exif_transpose(image, in_place=True)


def _read_rgb_profile(image: Image.Image) -> NDArray[np.uint8] | None:
    """A profile for grey or CMYK does not fit the colours once they are RGB."""
    profile = image.info.get("icc_profile") or b""
    return np.frombuffer(profile, np.uint8) if profile[16:20] == b"RGB " else None


def _pack_pixels(
    image: Image.Image, is_deep_grey: bool, low_bytes: Image.Image | None, control: Control
) -> tuple[NDArray[np.int32], NDArray[np.uint8] | None]:
    """Return each pixel as red + 256 green + 65536 blue, or as its 16-bit grey, and the alpha if it matters."""
    pixels = np.empty((image.height, image.width), np.int32)
    alpha = np.empty(pixels.shape, np.uint8) if image.has_transparency_data else None
    transparent, step = image.info.get("transparency"), max(1, _BAND_PIXELS // image.width)
    for top in range(0, image.height, step):
        control.check()
        rows, box = slice(top, top + step), (0, top, image.width, min(top + step, image.height))
        band = _crop_band(image, box)
        if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
            pixels[rows] = np.asarray(band)
            if alpha is not None:
                alpha[rows] = 255 * (pixels[rows] != transparent)
            continue
        if is_deep_grey and alpha is not None:
            grey, opacity = np.moveaxis(np.asarray(band).view(">u2"), 2, 0)
            pixels[rows], alpha[rows] = grey, np.ceil(opacity / 257)
            continue
        mode = "RGB" if alpha is None or low_bytes else "RGBA"
        packed = (band if band.mode == mode else band.convert(mode)).tobytes("raw", mode.ljust(4, "X"))
        channels = np.frombuffer(packed, np.uint8).reshape(band.height, band.width, 4)
        np.bitwise_and(channels.view("<i4")[..., 0], _RGB_COLORS - 1, out=pixels[rows])
        if alpha is not None and low_bytes:
            wide = channels[..., :3].astype(np.uint16) << 8 | np.asarray(_crop_band(low_bytes, box))
            alpha[rows] = 255 * (wide != transparent).any(axis=2)
        elif alpha is not None:
            alpha[rows] = channels[..., 3]
    return pixels, alpha if alpha is not None and alpha.min() < 255 else None


def _crop_band(image: Image.Image, box: tuple[int, int, int, int]) -> Image.Image:
    return image if box == (0, 0, *image.size) else image.crop(box)


def _index_colors(
    pixels: NDArray[np.int32], alpha: NDArray[np.uint8] | None, limits: Limits, control: Control
) -> tuple[NDArray[np.int32], Floats]:
    """Return the sorted distinct colours and their counts, and overwrite `pixels` with indices among them."""
    flat = pixels.reshape(-1)
    bands = [slice(start, start + _BAND_PIXELS) for start in range(0, flat.size, _BAND_PIXELS)]
    if flat.size < _MIN_PIXELS_FOR_LOOKUP:
        limits.memory.add(kept=_BYTES_PER_COLOR * flat.size)
        codes, flat[:] = np.unique(flat, return_inverse=True)
    else:
        codes = _index_by_lookup([flat[band] for band in bands], limits, control)
    counts = np.zeros(len(codes))
    for band in bands:
        control.check()
        shown = flat[band] if alpha is None else flat[band][alpha.reshape(-1)[band] > 0]
        counts += np.bincount(shown, minlength=len(codes))
    return codes, counts


def _index_by_lookup(bands: list[NDArray[np.int32]], limits: Limits, control: Control) -> NDArray[np.int32]:
    """Return the sorted distinct colours, and overwrite each band with indices among them."""
    limits.memory.add(kept=_RGB_COLORS)
    is_used = np.zeros(_RGB_COLORS, bool)
    for band in bands:
        control.check()
        is_used[band.astype(np.intp)] = True
    colors = int(np.count_nonzero(is_used))
    # Only the pages of the lookup table that are touched take memory.
    limits.memory.add(kept=_BYTES_PER_COLOR * colors + min(4 * _RGB_COLORS, _HUGE_PAGE_BYTES * colors))
    codes = np.flatnonzero(is_used).astype(np.int32)
    row_of = np.empty(_RGB_COLORS, np.int32)
    row_of[codes] = np.arange(len(codes))
    for band in bands:
        control.check()
        band[:] = row_of.take(band)
    return codes
