import io
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, PngImagePlugin

from kmeansd import BadInputError, TooLargeError
from kmeansd.schema.limits import Limits
from tests.inputs.reading import fitted, predicted, read

PIXELS = np.random.default_rng(0).integers(0, 4, (20, 30, 3), np.uint8) * 80


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L", "LA", "1"])
def test_distinct_colours_give_back_every_pixel(mode):
    image = Image.fromarray(PIXELS).convert(mode)
    picture = read(encoded(image)).source
    assert_array_equal(picture.colors[picture.inverse], image.convert("RGB"))
    assert len(np.unique(picture.colors, axis=0)) == len(picture.colors)
    assert (picture.counts.sum(), picture.alpha) == (600, None)


def test_sixteen_bit_grey_is_scaled():
    assert read(encoded(np.array([[0, 0x8000, 0xFFFF]], np.uint16))).source.colors[:, 0].round().tolist() == [
        0,
        128,
        255,
    ]


def test_the_result_speaks_of_pixels():
    outcome = fitted(encoded(PIXELS), k=4, tol=0, include="distances")
    result, rows = outcome.result, PIXELS.reshape(-1, 3)
    assert_array_equal(result.sizes, np.bincount(result.labels))
    assert list(result.sizes) == sorted(result.sizes, reverse=True)
    assert_allclose(result.centroids, [rows[result.labels == label].mean(0) for label in range(4)])
    assert_allclose(result.error, result.distances.mean())
    assert result.palette[0] == "#{:02x}{:02x}{:02x}".format(*map(round, result.centroids[0]))
    assert_array_equal(predicted(outcome.model, encoded(PIXELS)).labels, result.labels)


def test_transparent_pixels_move_no_colour():
    result = fitted(encoded(np.array([[[255, 0, 0, 255], [0, 0, 255, 0], [255, 0, 0, 9]]], np.uint8)), k=2).result
    assert (result.palette, len(result.labels)) == (["#ff0000"], 3)
    assert "only 1 distinct colour" in result.warnings[0]


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    upright, turned = (read(encoded(PIXELS, "JPEG", exif=each)).source for each in (Image.Exif(), exif))
    assert_array_equal(turned.colors[turned.inverse], np.rot90(upright.colors[upright.inverse], -1))


def test_a_tag_of_an_unusual_type_does_not_spoil_a_photo():
    tags = struct.pack("<HHI4sHHI4s", 0x0112, 3, 1, b"\6", 0x011A, 2, 3, b"72")  # turned; its resolution as text
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + tags + bytes(4)
    assert read(encoded(PIXELS, "JPEG", exif=exif)).source.inverse.shape == PIXELS.shape[1::-1]


def test_a_large_image_is_indexed_like_a_small_one():
    pixels = np.tile(PIXELS, (40, 50, 1))
    small, large = (read(encoded(each)).source for each in (PIXELS, pixels))
    assert_array_equal(large.colors[large.inverse], pixels)
    assert_array_equal(large.counts, 2000 * small.counts)


def test_bad_images_are_refused():
    with pytest.raises(TooLargeError, match="599 pixels"):
        read(encoded(PIXELS), Limits(pixels=599))
    for kind in ("PNG", "JPEG"):
        for length in (12, -200):
            with pytest.raises(BadInputError, match="truncated"):
                read(encoded(PIXELS, kind)[:length])
    with pytest.raises(BadInputError, match="transparent"):
        read(encoded(np.zeros((2, 2, 4), np.uint8)))
    with pytest.raises(BadInputError, match="output=image needs"):
        fitted("[1, 2]", k=1, output="image")


def with_text(size):
    about = PngImagePlugin.PngInfo()
    about.add_itxt("XML:com.adobe.xmp", " " * size, zip=True)
    return encoded(PIXELS, pnginfo=about)


def test_long_text_in_a_png_is_accepted_up_to_a_limit():
    picture = read(with_text(3 * 2**20)).source
    assert_array_equal(picture.colors[picture.inverse], PIXELS)
    with pytest.raises(TooLargeError, match="text or colour profile"):
        read(with_text(65 * 2**20))
