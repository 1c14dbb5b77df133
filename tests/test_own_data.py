"""A user's own labels, and saliency masks: train, predict and evaluate."""

import json
import tarfile

import numpy as np
import pytest
from PIL import Image

from commands import densegcrf, needs_caffe, refusal
from densegcrf.data import scenes

pytestmark = needs_caffe
TINY = ["--recipe", "small", "--backbone", "tiny", "--crop", 49, "--dimension", 4]
COLOURS = np.uint8([[r, g, b] for r in (0, 128, 255) for g in (0, 255) for b in (0, 255)])
NAMES = [*map(str, range(11)), '<script>"$x"</script>']


def scores_of(*arguments):
    return json.loads(densegcrf("evaluate", *arguments, "--json").stdout)


@pytest.fixture
def tiles(tmp_path):
    """Twelve classes, the first 30 times as common as the last, in colours. One crop is ignored."""
    random = np.random.default_rng(0)
    shares = np.geomspace(30, 1, 12)
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    for index in range(30):
        labels = random.choice(12, (3, 3), p=shares / shares.sum()).repeat(24, 0).repeat(24, 1)
        photo = 0.7 * COLOURS[labels][..., ::-1] + random.uniform(0, 70, (72, 72, 3))
        Image.fromarray(photo.astype(np.uint8)).save(tmp_path / f"images/{index}.jpg")
        coded = COLOURS[labels] if index else np.full_like(COLOURS[labels], 9)
        Image.fromarray(coded).save(tmp_path / f"labels/{index}.png")
    quoted = ['"' + name.replace('"', '""') + '"' for name in NAMES]
    lines = [f"{name},#{bytes(colour).hex()}\r\n" for name, colour in zip(quoted, COLOURS)]
    (tmp_path / "classes.csv").write_text("".join([*lines, "ignore,#090909"]), "utf-8-sig")
    return tmp_path


def test_twelve_unbalanced_colour_coded_classes(tiles):
    classes, run = ["--classes", tiles / "classes.csv"], tiles / "run"
    recipe = [*TINY, "--iterations", 300, 10, "--rates", 0.01, 0.001, "--class-weights", "balanced"]
    result = densegcrf("train", tiles, *classes, "--val-split", 0.3, *recipe, "--out", run)
    assert "Device: CPU" in result.stderr
    scores = json.loads((run / "scores.json").read_text())
    assert (scores["images"], list(scores["iou"])) == (9, NAMES)
    assert scores["miou"] > 0.5
    weights = json.loads((run / "settings.json").read_text())["recipe"]["class_weights"]
    assert weights[-1] > 2 * weights[0]
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert page.count("<img") == 1 + 4 * 8

    out = tiles / "out"
    densegcrf("predict", run, run / "val.txt", "--out", out, "--probabilities", "--coupling", 9, 9)
    assert (
        scores_of(*classes, "--predictions", out, "--labels", tiles / "labels")["iou"]
        == scores["iou"]
    )
    file = next(out.glob("*.png"))
    probabilities = np.load(out / f"probabilities/{file.stem}.npy")
    np.testing.assert_allclose(probabilities.sum(0), 1, 1e-5)
    np.testing.assert_array_equal(Image.open(file).convert("RGB"), COLOURS[probabilities.argmax(0)])
    assert Image.open(out / "coupling" / file.name).size == (72, 72)
    assert "not an earlier report" in refusal("evaluate", run, tiles, "--report", classes[1])


def test_saliency_maps_score_as_the_run_does(tmp_path):
    source = scenes.write_set(tmp_path, "train", 6, seed=0)
    for path in (tmp_path / "labels").iterdir():
        Image.fromarray(np.asarray(Image.open(path)) > 0).save(path)
    run, out, task = tmp_path / "run", tmp_path / "out", ["--task", "saliency"]
    densegcrf("train", source, *task, *TINY, "--iterations", 60, 5, "--out", run)
    densegcrf("predict", run, tmp_path / "images", "--out", out)
    expected = scores_of(run, source)
    scores = scores_of(*task, "--predictions", out, "--labels", tmp_path / "labels")
    assert (scores["max_f"], scores["mae"]) == (expected["max_f"], expected["mae"])
    assert scores["max_f"] > 0.7
    assert set(np.unique(Image.open(out / "train_0000.png"))) == {0, 255}


def test_an_archive_for_the_voc_server_from_a_list_of_ids(tmp_path):
    source = scenes.write_set(tmp_path, "train", 3, seed=0)
    run, out = tmp_path / "run", tmp_path / "out"
    densegcrf("train", source, "--task", "voc", *TINY, "--iterations", 1, 1, "--out", run)
    (tmp_path / "test.txt").write_text("train_0002\ntrain_0000\n")
    densegcrf("predict", run, tmp_path / "test.txt", "--out", out, "--archive")
    with tarfile.open(out / "results.tgz") as archive:
        folder = "results/VOC2012/Segmentation/comp6_test_cls"
        assert archive.getnames() == [f"{folder}/train_000{number}.png" for number in (2, 0)]
        assert Image.open(archive.extractfile(archive.getnames()[0])).mode == "P"
