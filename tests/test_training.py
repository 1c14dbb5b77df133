"""train, predict and evaluate, from the command line."""

import json
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from PIL import Image

from commands import (
    DENSEGCRF,
    QUICK,
    densegcrf,
    environment,
    execute,
    generate_with_snapshots,
    needs_caffe,
    refusal,
)
from densegcrf.data import scenes

pytestmark = needs_caffe
RECIPE = [*QUICK, "--iterations", "200", "200", "--rates", "0.01", "0.001"]
PHASES = ("phase1", "phase2")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder whose name would break a careless prototxt, shell command or weights list."""
    folder = tmp_path_factory.mktemp("runs") / 'José\'s "$HOME", (1)'
    scenes.write_set(folder, "train", 8, seed=0)
    return folder


@pytest.fixture(scope="module")
def trained(home):
    """The output of training home/run."""
    source = home / "train.txt"
    return densegcrf("train", source, "--val", source, "--out", home / "run", *RECIPE)


def same_weights(first, second):
    return first.read_bytes() == second.read_bytes()


def test_the_logs_and_the_scores_are_written(home, trained):
    losses = [np.loadtxt(home / f"run/{p}_log.csv", delimiter=",", skiprows=1) for p in PHASES]
    assert all(log[:, 0].tolist() == list(range(1, 201)) for log in losses)
    scores = json.loads((home / "run/scores.json").read_text())
    assert f"{100 * scores['miou']:.2f}" in trained.stdout
    assert "net.cpp" not in trained.stderr  # Caffe's own log is kept quiet.
    assert f"{100 * scores['unary']['miou']:.2f}" in trained.stdout


def test_the_printed_caffe_commands_give_the_same_weights(home):
    run, recipe = home / "plain", [*QUICK, "--iterations", 12, 12, "--plain"]
    trained = densegcrf("train", home / "train.txt", "--out", run, *recipe)
    commands = [line for line in trained.stderr.splitlines() if "caffe train" in line]
    logs = [execute(command, shell=True, cwd="/").stderr for command in commands]
    for phase in PHASES:
        assert same_weights(run / f"caffe/{phase}_iter_12.caffemodel", run / f"{phase}.caffemodel")
    working = {line.split()[-4] for line in logs[1].splitlines() if "needs backward" in line}
    assert {name for name in working if "_pw" not in name} == {"crf", "loss"}
    assert "conv1_pw" in working


@pytest.mark.parametrize(
    ("phase", "lines", "stop"),
    [
        ("phase1", 10, signal.SIGINT),
        ("phase1", 12, signal.SIGKILL),
        ("phase2", 12, signal.SIGKILL),
    ],
)
def test_stopped_training_resumes_to_the_same_weights(home, trained, tmp_path, phase, lines, stop):
    arguments = ["train", home / "train.txt", "--out", tmp_path, *RECIPE]
    generate_with_snapshots(*arguments[1:])
    process = subprocess.Popen(
        [*DENSEGCRF, *arguments], stderr=subprocess.PIPE, text=True, env=environment()
    )
    log = tmp_path / f"{phase}_log.csv"
    while not (log.exists() and log.read_text().count("\n") > lines):
        assert process.poll() is None
        time.sleep(0.005)
    process.send_signal(signal.SIGSTOP)
    assert "another process is writing" in refusal(*arguments)
    process.send_signal(stop)
    process.send_signal(signal.SIGCONT)
    stderr = process.communicate(timeout=60)[1]  # Ends only once the workers have.
    assert "Traceback" not in stderr
    assert f"Resuming phase {phase[-1]}" in densegcrf(*arguments).stderr
    assert same_weights(tmp_path / "phase2.caffemodel", home / "run/phase2.caffemodel")
    assert log.read_text().count("\n") == 201


def test_nothing_is_overwritten(home, trained):
    start = ["train", home / "train.txt", *RECIPE, "--out"]
    assert "seed was 0, and is now 1" in refusal(*start, home / "run", "--seed", 1)
    assert "neither empty nor an earlier run" in refusal(*start, home / "labels")
    assert "neither empty nor an earlier demo" in refusal("demo", "--out", home)
    message = refusal("predict", home / "run", home / "images", "--out", home / "labels")
    assert "not an earlier prediction" in message


def test_a_refused_run_leaves_its_folder_usable(home, tmp_path):
    start = ["train", home / "train.txt", "--out", tmp_path, *QUICK, "--iterations", 1, 1]
    assert "8k + 1" in refusal(*start, "--crop", 50)
    assert "the classes are 0 to 1" in refusal(*start, "--classes", 2)
    assert "no GPU 99" in refusal(*start, "--gpu", 99)
    assert "--recipe small" in refusal(*start, "--dimension", 4096, "--classes", 255, "--crop", 353)
    assert "can't load the weights" in refusal(*start, "--weights", "none.safetensors")
    densegcrf(*start, "--pairwise-cut", "res2a")


def test_divergence_stops_training(home, tmp_path):
    message = refusal("train", home / "train.txt", "--out", tmp_path, *RECIPE, "--rates", 1e6, 1)
    assert "phase 1, iteration" in message
    assert "Lower the learning rate" in message
    assert "hasn't finished" in refusal("predict", tmp_path, home / "images", "--out", tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('bottom: "pool1"', 'bottom: "pool9"', "Unknown bottom blob 'pool9'"),
        ('"ReLU"', '"Relu"', "no layer type 'Relu'"),
        ('top: "scores"', 'top: "mine"', "no blob 'scores'"),
        ("bias_term: true", "bias_term:", "deploy.prototxt:"),
    ],
)
def test_a_damaged_prototxt_is_named(home, trained, tmp_path, old, new, message):
    net = shutil.copytree(home / "run", tmp_path / "run") / "deploy.prototxt"
    net.write_text(net.read_text().replace(old, new))
    assert message in refusal("predict", net.parent, home / "images", "--out", tmp_path / "out")


def test_predictions_score_as_the_run_does(home, trained, tmp_path):
    moved = shutil.copytree(home / "run", tmp_path / "moved")
    expected = json.loads(densegcrf("evaluate", moved, home / "train.txt", "--json").stdout)
    for flags, scores in (([], expected), (["--unary"], expected["unary"])):
        densegcrf("predict", moved, home / "images", "--out", tmp_path / "out", *flags)
        folders = ["--predictions", tmp_path / "out", "--labels", home / "labels"]
        result = densegcrf("evaluate", "--classes", 4, *folders, "--json")
        assert json.loads(result.stdout)["miou"] == scores["miou"]


def test_predictions_have_the_photos_size_and_survive_a_bad_file(home, trained, tmp_path):
    sizes = {"dot": (1, 1), "odd one": (70, 33), "strip": (3, 500)}
    for name, size in sizes.items():
        Image.new("RGB", size, "red").save(tmp_path / f"{name}.JPG")
    (tmp_path / "broken.jpg").write_bytes(b"not a photo")
    message = refusal("predict", home / "run", tmp_path, "--out", tmp_path / "out")
    assert "1 of 4 images" in message
    assert "broken.jpg" in message
    for name, size in sizes.items():
        labels, overlay = (
            Image.open(tmp_path / out / f"{name}.png") for out in ("out", "out/overlays")
        )
        assert (labels.mode, labels.size, overlay.mode, overlay.size) == ("P", size, "RGB", size)
