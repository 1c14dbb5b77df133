"""`densegcrf.cutout` on drawn photos, and on the inputs that break other libraries."""

import doctest
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from densegcrf import cutout
from densegcrf.core import maxflow
from densegcrf.cutouts import api, grid, methods
from densegcrf.cutouts.api import CutoutWarning
from drawn_photos import BOX, error, photo

pytestmark = pytest.mark.filterwarnings("error")
each_method = pytest.mark.parametrize("method", methods.LIMITS)
IMAGE, TRUTH = photo()


def strokes(*places, shape=TRUTH.shape):
    marks = np.zeros(shape, np.uint8)
    for place in places:
        marks[place] = 255
    return marks


@each_method
def test_a_box(method):
    result = cutout(IMAGE, BOX, method)
    assert result.mask.dtype == bool
    assert error(result.mask, TRUTH) < 0.01
    assert result.certified == (method == "dual")
    again = cutout(np.asfortranarray(IMAGE), BOX, method)
    assert np.array_equal(again.mask, result.mask)
    assert again.energy == result.energy


@each_method
def test_strokes_alone(method):
    foreground = strokes(np.s_[22:26, 45:75])
    background = strokes(np.s_[5:85, 5], np.s_[5:85, 112], np.s_[85, 5:115], np.s_[5, 5:115])
    result = cutout(IMAGE, method=method, foreground=foreground, background=background)
    assert error(result.mask, TRUTH) < 0.02
    with pytest.warns(CutoutWarning, match="no background is known"):
        assert error(cutout(IMAGE, method=method, foreground=foreground).mask, TRUTH) < 0.02


@pytest.mark.parametrize("options", [{}, {"method": "dual", "max_side": 100}])
def test_a_large_photo_keeps_its_outline_and_its_thinnest_strokes(options):
    image, truth = photo(scale=6)
    box = [6 * value for value in BOX]
    assert error(cutout(image, box, **options).mask, truth) < 0.001
    foreground = strokes(np.s_[270, 350], np.s_[30, 30], shape=truth.shape)
    background = strokes(np.s_[270, 200], np.s_[270, 351], shape=truth.shape)
    mask = cutout(image, box, foreground=foreground, background=background, **options).mask
    assert mask[foreground > 0].all()
    assert not mask[background > 0].any()
    assert error(mask, truth) < 0.01


def test_a_stroke_takes_the_region_round_it():
    image = IMAGE.copy()
    image[14:24, 22:32] = 200, 60, 40  # It looks like the object, but is apart from it.
    assert cutout(image, BOX).mask[14:24, 22:32].all()
    mask = cutout(image, BOX, background=strokes(np.s_[16:22, 26:28])).mask
    assert error(mask, TRUTH) < 0.01


@pytest.mark.parametrize("box", [(100, 78, 20, 12), (20, 78, 100, 12), (19.6, 12.4, 100.2, 78)])
def test_corners_in_any_order(box):
    assert cutout(IMAGE, box, "em").history == cutout(IMAGE, BOX, "em").history


def test_a_box_partly_outside():
    box = -50, 12, 100, 500
    assert error(cutout(IMAGE, box).mask, TRUTH) < 0.01
    assert cutout(IMAGE, box, "em").history == cutout(IMAGE, (0, 12, 100, 90), "em").history


@pytest.mark.parametrize("method", ["auto", "dual"])
def test_a_box_over_the_whole_image(method):
    with pytest.warns(CutoutWarning, match="no background is known"):
        result = cutout(IMAGE[10:80, 18:102], (0, 0, 84, 70), method)
    assert error(result.mask, TRUTH[10:80, 18:102]) < 0.02


@each_method
@pytest.mark.parametrize("box", [(8, 8, 15, 15), (10, 10, 13, 13), (2, 2, 22, 22)])
def test_a_tiny_object(method, box):
    image, truth = IMAGE.copy(), strokes(np.s_[10:13, 10:13]) > 0
    image[truth] = 250, 0, 250
    assert np.array_equal(cutout(image, box, method).mask, truth)


@each_method
def test_a_flat_image_is_not_silently_empty(method):
    with pytest.warns(CutoutWarning, match="nothing stands out"):
        result = cutout(np.full((30, 40, 3), 90, np.uint8), (5, 5, 30, 25), method)
    assert result.mask.any()
    assert not result.certified


def test_the_prior_alone_is_not_taken_for_an_object():
    image = np.random.default_rng(0).normal(120, 4, (500, 500, 3)).astype(np.uint8)
    with pytest.warns(CutoutWarning, match="nothing stands out"):
        cutout(image, (50, 50, 450, 450))
    speck = strokes(np.s_[250:256, 200:206], shape=(500, 500)) > 0
    image[speck] = 250, 20, 20
    assert np.array_equal(cutout(image, (50, 50, 450, 450)).mask, speck)


def test_a_faint_object():
    assert np.array_equal(cutout(100 + 3 * TRUTH.astype(np.uint8), BOX).mask, TRUTH)


def test_other_kinds_of_image():
    grey = IMAGE[..., 0]
    for image in (
        grey,
        grey.astype(np.uint16) * 257,
        np.dstack([IMAGE, grey]),
        IMAGE.astype(np.uint16) << 8,
        IMAGE.astype(np.uint16) + 1024,
        Image.fromarray(IMAGE).quantize(32),
    ):
        assert error(cutout(image, BOX).mask, TRUTH) < 0.01


def test_contrast_is_the_same_in_strips(monkeypatch):
    whole = grid.contrast(IMAGE)
    monkeypatch.setattr(grid, "_STRIP", 7 * IMAGE.shape[1])
    assert grid.contrast(IMAGE) == whole


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"box": None}, "say where the object is"),
        ({"box": (1, 2, 3)}, "four numbers"),
        ({"box": (1, 2, np.nan, 9)}, "four numbers"),
        ({"box": (5, 5, 5, 50)}, "no area"),
        ({"box": (130, 5, 150, 50)}, "outside the image"),
        ({"box": (0.1, 0.2, 0.8, 0.9)}, "fractions"),
        ({"image": IMAGE / 255}, "float64"),
        ({"image": IMAGE.transpose(2, 0, 1)}, "H x W x 3"),
        ({"image": "photo.jpg"}, "read_image"),
        ({"method": "best"}, "one of auto"),
        ({"max_side": 100}, "picks its own size"),
        ({"method": "em", "max_side": 0}, "16 or more"),
        ({"foreground": TRUTH.T}, "image's shape"),
        ({"foreground": TRUTH, "background": TRUTH}, "both kinds"),
        ({"background": np.ones_like(TRUTH)}, "cover the whole box"),
        ({"image": IMAGE[:2, :2], "box": (0, 0, 2, 2), "method": "em"}, "no background"),
        (
            {"image": np.zeros((900, 900), np.uint8), "box": (1, 1, 899, 899), "method": "dual"},
            "max.side",
        ),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        cutout(**{"image": IMAGE, "box": BOX, **change})


@pytest.mark.parametrize("module", [api, maxflow])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


def test_the_manuals_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(IMAGE).save("photo.jpg", quality=95)
    text = (Path(__file__).parents[1] / "docs/cutouts.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names)
    assert error(names["result"].mask, TRUTH) < 0.1
