"""An export outlives its run: in `predict`, in a Predictor, and in plain pycaffe."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from commands import QUICK, densegcrf, environment, needs_caffe, refusal
from densegcrf import Predictor
from densegcrf.data import scenes
from densegcrf.errors import SetupError
from reference import error

pytestmark = needs_caffe
MANUAL = (Path(__file__).parents[1] / "docs/prediction.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Holds photo.png, the run's predictions for it in out/, and the moved export, model/."""
    home = tmp_path_factory.mktemp("export")
    source, run = scenes.write_set(home / "data", "train", 4, seed=0), home / "run"
    Image.open(home / "data/images/train_0000.png").crop((0, 0, 150, 99)).save(home / "photo.png")
    densegcrf(
        "train", source, *QUICK, "--iterations", 60, 20, "--rates", 0.005, 0.005, "--out", run
    )
    densegcrf("predict", run, home / "photo.png", "--probabilities", "--out", home / "out")
    assert "isn't empty" in refusal("export", run, "--out", home / "out")
    densegcrf("export", run, "--out", home / "first")
    (home / "first").rename(home / "model")
    shutil.rmtree(run)
    shutil.rmtree(home / "data")
    return home


def test_a_predictor_in_the_users_own_python(home, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", environment()["OMP_NUM_THREADS"])
    image, expected = Image.open(home / "photo.png"), np.asarray(Image.open(home / "out/photo.png"))
    assert len(np.unique(expected)) > 1
    with Predictor(home / "model") as predictor:
        assert predictor.classes == ("0", "1", "2", "3")
        for bad in (np.zeros((4, 4), np.uint8), np.zeros((4, 4, 3))):
            with pytest.raises(ValueError, match="an image must"):
                predictor(bad)
        with ThreadPoolExecutor(3) as pool:
            for labels in pool.map(predictor, [np.asarray(image)] * 6):
                np.testing.assert_array_equal(labels, expected)
        predictor._model.process.kill()
        with pytest.raises(SetupError, match="died"):
            predictor(image)
        stored = np.load(home / "out/probabilities/photo.npy")
        np.testing.assert_array_equal(predictor.probabilities(image), stored)
    assert not any(bytes(home) in path.read_bytes() for path in (home / "model").iterdir())


def test_the_manuals_examples_in_caffes_python(home):
    examples = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    wanted = [code for code in examples if '"model' in code]
    densegcrf("run", "python", "-c", "".join(wanted) + "np.savez('both', labels, scores)", cwd=home)
    labels, scores = np.load(home / "both.npz").values()
    np.testing.assert_array_equal(labels, Image.open(home / "out/photo.png"))
    chances = np.exp(scores) / np.exp(scores).sum(0)
    stored = np.load(home / "out/probabilities/photo.npy")[:, ::8, ::8]
    assert error(chances[:, : stored.shape[1], : stored.shape[2]], stored) < 1e-4
