import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageColor
from sklearn.datasets import load_sample_image
from sklearn.decomposition import PCA

import kmeansd
from kmeansd import outputs
from tests.answers import as_csv, as_png, customers, hostile_csv, outcome_of, predicted, rendered

RNG = np.random.default_rng(0)
PHOTO = Image.fromarray(load_sample_image("china.jpg")).reduce(5)


def opened(content):
    return Image.open(io.BytesIO(content))


def pixels_near(image, color):
    return (np.abs(np.asarray(image.convert("RGB"), int) - ImageColor.getrgb(color)).max(axis=2) < 45).sum()


def test_the_plot_shows_every_cluster_in_its_colour():
    colors = kmeansd.fit(as_csv(customers()), k=4, include="projection").projection["colors"]
    plot = opened(rendered(as_csv(customers()), "plot", k=4))
    assert (plot.format, plot.width >= 1000) == ("PNG", True)
    assert all(pixels_near(plot.crop((0, 0, 960, plot.height)), color) > 300 for color in colors)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("output", ["plot", "steps"])
@pytest.mark.parametrize(
    ("data", "options"),
    [
        pytest.param(hostile_csv(), {}, id="hostile names, k=auto"),
        pytest.param([[1, 1]], {"k": 1}, id="one row"),
        pytest.param([[3, 3, 3]] * 4, {"k": 1}, id="no spread"),
        pytest.param(1.7e9 + RNG.normal(size=50), {"k": 2}, id="one column"),
        pytest.param(RNG.normal(size=(4, 3000)), {"k": 2}, id="wide"),
        pytest.param(RNG.normal(size=(200, 2)).astype(np.float16), {"k": 40, "metric": "cosine"}, id="many, cosine"),
        pytest.param(np.array([[1, 2, 1], [5, 1, 2], [9, 9, 9]]) * 1e99, {"k": 2, "scale": "minmax"}, id="huge"),
        pytest.param(as_png(PHOTO), {"k": 3}, id="image"),
    ],
)
def test_awkward_data_is_drawn_without_a_warning(data, options, output):
    picture = opened(rendered(data, output, max_iter=2, **options))
    assert pixels_near(picture, "#1d2430") > 300


def test_plots_drawn_at_once_equal_those_drawn_in_turn():
    outcomes = [outcome_of(as_csv(customers()), k=k, output="plot") for k in (2, 3, 4, 5)]
    with ThreadPoolExecutor(4) as pool:
        at_once = list(pool.map(lambda each: outputs.write(each, "plot"), outcomes))
    assert at_once == [outputs.write(each, "plot") for each in outcomes]


def test_steps_have_a_frame_for_the_start_and_each_iteration():
    outcome = outcome_of(RNG.normal(size=(300, 2)), k=3, algorithm="sampled", max_iter=6, output="steps")
    steps = opened(outputs.write(outcome, "steps"))
    assert (steps.format, steps.n_frames) == ("GIF", outcome.result.iterations + 1)


def test_steps_show_batch_unless_an_algorithm_is_named():
    values = RNG.normal(size=(300, 2))
    outcome = outcome_of(values, k=5, output="steps")
    assert outcome.result.algorithm == "batch"
    assert opened(outputs.write(outcome, "steps")).n_frames > 3
    assert outcome_of(values, k=5, output="steps", algorithm="auto").result.algorithm == "auto"


def test_a_prediction_has_a_plot_but_no_steps():
    model = outcome_of(as_csv(customers()), k=4).model
    assert opened(predicted(model, as_csv(customers()[:2]), "plot")).format == "PNG"
    with pytest.raises(kmeansd.BadOptionError, match="prediction has none"):
        predicted(model, as_csv(customers()), "steps")


def test_projected_steps_lie_on_the_principal_components_whatever_the_fit():
    values = RNG.normal(size=(300, 5)) * [1, 9, 1, 4, 1]
    batch, sampled = (
        kmeansd.fit(values, k=3, algorithm=name, init="rows", include="projection,history").projection
        for name in ("batch", "sampled")
    )
    assert np.array_equal(batch["points"], sampled["points"])
    assert np.allclose(*(np.sort(view["frames"][0]["centers"], axis=0) for view in (batch, sampled)))
    assert np.array_equal(batch["frames"][-1]["labels"], batch["labels"])
    assert np.allclose(np.sort(np.abs(batch["points"]), axis=0), np.sort(np.abs(PCA(2).fit_transform(values)), axis=0))


def test_a_sampled_projection_still_shows_a_tiny_cluster():
    values = np.concatenate([RNG.normal(size=(200_000, 2)), [[500, 500]]])
    view = kmeansd.fit(values, init=[[0, 0], [500, 500]], include="projection").projection
    assert len(view["points"]) < 6000
    assert view["points"][view["labels"] == 1].tolist() == [[500, 500]]


def test_the_image_is_indexed_by_the_labels_and_nearer_the_photo_than_pillows():
    result, image = kmeansd.fit(as_png(PHOTO), k=16), opened(rendered(as_png(PHOTO), "image", k=16))
    assert (image.mode, image.size) == ("P", PHOTO.size)
    assert np.array_equal(np.asarray(image).ravel(), result.labels)
    assert image.getpalette() == [channel for color in result.palette for channel in ImageColor.getrgb(color)]
    ours, pillows = (np.asarray(each.convert("RGB"), float) - PHOTO for each in (image, PHOTO.quantize(16)))
    assert (ours**2).mean() < (pillows**2).mean()


@pytest.mark.parametrize(("levels", "mode"), [([0, 255], "P"), ([0, 128, 255], "P"), (range(256), "RGBA")])
def test_transparency_is_exact(levels, mode):
    alpha = RNG.choice(levels, PHOTO.size[::-1]).astype(np.uint8)
    image = opened(rendered(as_png(Image.fromarray(np.dstack([PHOTO, alpha]))), "image", k=8))
    pixels = np.asarray(image.convert("RGBA"))
    assert image.mode == mode
    assert np.array_equal(pixels[..., 3], alpha)
    assert len(np.unique(pixels[alpha > 0][:, :3], axis=0)) == 8


def test_a_phone_photo_comes_back_upright_with_its_colour_profile():
    exif, profile = Image.Exif(), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif[ExifTags.Base.Orientation] = 6
    PHOTO.save(file := io.BytesIO(), "JPEG", exif=exif, icc_profile=profile)
    image = opened(rendered(file.getvalue(), "image", k=4))
    assert (image.size, image.info["icc_profile"], dict(image.getexif())) == (PHOTO.size[::-1], profile, {})


def test_more_colours_than_an_index_holds_are_all_kept():
    image = opened(rendered(as_png(PHOTO), "image", k=300, algorithm="batch", max_iter=2))
    assert len(image.getcolors(1000)) > 256


def test_a_cosine_palette_has_the_pixels_brightness():
    pixels = np.array([[[100, 0, 0], [200, 0, 0], [0, 0, 80]]], np.uint8)
    assert kmeansd.fit(as_png(Image.fromarray(pixels)), k=2, metric="cosine").palette == ["#960000", "#000050"]


def test_a_model_gives_its_palette_to_another_image():
    outcome = outcome_of(as_png(PHOTO), k=4)
    image = opened(predicted(outcome.model, as_png(PHOTO.rotate(180)), "image"))
    assert np.array_equal(np.asarray(image).ravel()[::-1], outcome.result.labels)


def test_only_an_image_becomes_an_image():
    with pytest.raises(kmeansd.BadOptionError, match="PNG or JPEG"):
        rendered([[1, 2, 3]], "image", k=1)
