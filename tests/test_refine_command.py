"""`densegcrf refine` keeps each mask's coding, and a run's commands offer the same method."""

import json

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from densegcrf import cli, refine
from densegcrf.data import images
from densegcrf.data.lists import Pair
from densegcrf.errors import InputError
from densegcrf.evaluation import validate
from densegcrf.inference.refinement import Refinement
from densegcrf.inference.scores import Method, Scores
from densegcrf.runs.run import Run
from densegcrf.tasks import Task
from densegcrf.workflows.segmenter import method_of

TRUTH = np.tile(np.uint8(np.arange(64) >= 29), (48, 1))
PHOTO = np.uint8([[30, 60, 90], [200, 180, 40]])[TRUTH]
ROUGH = np.tile(np.uint8(np.arange(8) >= 4), (6, 1))  # Its edge is at column 32.
CHANCE = ndimage.gaussian_filter(ROUGH * 1.0, 1)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Returns the error, if there is one."""
    monkeypatch.chdir(tmp_path)
    for name in ("photos", "masks"):
        (tmp_path / name).mkdir()
    Image.fromarray(PHOTO).save("photos/a.png")

    def run(*options):
        status = cli.main(["refine", "photos", "--masks", "masks", "--out", "out", *options])
        return capsys.readouterr().err if status else ""

    return run


def paletted(labels):
    picture = images.with_palette(labels * 2, np.uint8([[9, 8, 7], [1, 1, 1], [0, 99, 0]]))
    picture.info["transparency"] = 0
    return picture


@pytest.mark.parametrize(
    "coded",
    [
        paletted,
        lambda labels: Image.fromarray(np.uint8([3, 255])[labels]),
        lambda labels: Image.fromarray(np.uint16([5, 26001])[labels]),
        lambda labels: Image.fromarray(np.uint8([[1, 2, 3], [250, 0, 9]])[labels]),
        lambda labels: Image.fromarray(np.uint8([[9, 9, 9, 0], [9, 9, 9, 255]])[labels]),
    ],
)
def test_labels_keep_their_coding(command, coded):
    coded(ROUGH).save("masks/a.PNG")
    assert not command()
    with Image.open("out/a.png") as result:
        np.testing.assert_array_equal(result, coded(TRUTH))
        np.testing.assert_array_equal(result.convert("RGBA"), coded(TRUTH).convert("RGBA"))


def test_probabilities_and_then_a_map_leave_nothing_stale(command, tmp_path):
    both = np.stack([1 - CHANCE, CHANCE])
    np.save("masks/a.npy", both[None])
    assert not command("--smoothing", "0.2")
    expected = refine(PHOTO, both, smoothing=0.2)
    np.testing.assert_array_equal(np.load("out/probabilities/a.npy"), expected)
    np.testing.assert_array_equal(Image.open("out/a.png"), TRUTH)
    (tmp_path / "masks/a.npy").unlink()
    grey = np.uint8(255 * ndimage.zoom(CHANCE, 8, order=1))
    Image.fromarray(grey).save("masks/a.png")
    assert not command()
    np.testing.assert_allclose(Image.open("out/a.png"), 255 * refine(PHOTO, grey / 255), atol=0.51)
    assert not (tmp_path / "out/probabilities/a.npy").exists()


def test_a_turned_photos_small_mask_needs_its_orientation(command):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(PHOTO)).save("photos/a.png", exif=exif)
    Image.fromarray(np.rot90(ROUGH)).save("masks/a.png")
    assert "--drawn-on" in command()
    assert not command("--drawn-on", "stored")
    np.testing.assert_array_equal(Image.open("out/a.png"), TRUTH)


def test_bad_files_are_named_and_nothing_else_is_replaced(command, tmp_path):
    for stem in "bcde":
        Image.fromarray(PHOTO).save(f"photos/{stem}.png")
    np.save("masks/a.npy", CHANCE - 5)
    np.save("masks/b.npy", np.array([{}]))
    blocks = np.arange(48, dtype=np.uint8).reshape(6, 8).repeat(8, 0).repeat(8, 1)
    Image.fromarray(blocks).save("masks/d.png")
    np.save("masks/e.npy", ROUGH)
    lines = command().splitlines()[1:]
    for line, words in zip(
        lines, ["a.npy: probabilities", "b.npy", "no mask", "--kind"], strict=True
    ):
        assert words in line
    np.testing.assert_array_equal(Image.open("out/e.png"), TRUTH)
    assert "d.png" not in command("--kind", "labels")
    assert "photos/a.png exists" in command("--out", "photos")
    assert "exists" in command("--masks", "out")
    (tmp_path / "out/a.png").write_text("mine")
    assert "not an earlier prediction" in command()


class Rough:
    task = Task(("left", "right"))

    def __call__(self, image):
        scores = np.tile(np.float32([[1], [-1]]) * (3.9 - np.arange(9, dtype="f4")), 7)
        return Scores(*[scores.reshape(2, 7, 9)] * 2, image.shape[:2])


def test_tuning_is_kept_apart_from_the_dense_crfs(tmp_path):
    pair = Pair(tmp_path / "photo.png", tmp_path / "labels.png")
    Image.fromarray(PHOTO // 20).save(pair.image)  # Too faint an edge for the defaults.
    images.write_labels(pair.labels, TRUTH)
    best, (none, default, tuned) = validate.tune(Rough(), [pair], False, Refinement)
    assert none <= default < tuned
    best.write(tmp_path / "refine.json", "crf")
    assert list(json.loads((tmp_path / "refine.json").read_text())) == ["crf"]
    assert method_of(Run(tmp_path), False, False, True) == Method(False, best)
    assert method_of(Run(tmp_path), True, False, True) == Method(True, Refinement())
    with pytest.raises(InputError, match="Choose one"):
        method_of(Run(tmp_path), False, True, True)


def test_a_soft_cut_out_has_the_same_alpha_in_both_files(command):
    Image.fromarray(ndimage.uniform_filter1d(PHOTO, 3, 1)).save("soft.png")
    outputs = ["--out", "cut.png", "--mask", "mask.png", "--soft"]
    assert not cli.main(["cutout", "soft.png", "--box", "20", "0", "64", "48", *outputs])
    cut, mask = (np.asarray(Image.open(name)) for name in ("cut.png", "mask.png"))
    np.testing.assert_array_equal(cut[..., 3], mask)
    assert len(np.unique(mask)) > 2
    assert not cut[mask == 0].any()
