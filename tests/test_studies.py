"""The commands for the paper's tables, and runs that share a phase 1."""

import json
import shutil

import pytest

from commands import densegcrf, needs_caffe, refusal
from densegcrf.data import scenes

pytestmark = needs_caffe
RECIPE = ["--classes", 4, "--backbone", "tiny", "--crop", 49, "--batch", 2, "--iterations", 40, 8]
AXES = ["--cuts", "res2a", "res3a", "--dimensions", 2, 5]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    return [scenes.write_set(folder, "train", 6, 0), "--val", scenes.write_set(folder, "val", 3, 1)]


@pytest.fixture(scope="module")
def grid(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("grid")
    return out, densegcrf("grid", *data, *RECIPE, *AXES, "--control", "--out", out).stdout


def read(path):
    return json.loads(path.read_text())


def test_a_grid_shares_phase_1_and_resumes_by_cell(data, grid):
    out, table = grid
    results = read(out / "results.json")
    assert list(results) == ["unary", "control", "res2a-2", "res2a-5", "res3a-2", "res3a-5"]
    row = [f"{100 * results[f'res3a-{size}']['miou']:.2f}" for size in (2, 5)]
    assert table.splitlines()[-1].split() == ["res3a", *row]
    assert [path.parent.name for path in out.glob("*/phase1_log.csv")] == ["unary"]
    times = {path: path.stat().st_mtime_ns for path in out.glob("*/phase2.caffemodel")}
    shutil.rmtree(out / "res3a-2")
    densegcrf("grid", *data, *RECIPE, *AXES, "--control", "--out", out)
    changed = [path.parent.name for path in times if path.stat().st_mtime_ns != times[path]]
    assert changed == ["res3a-2"]
    assert read(out / "results.json")["res3a-2"]["iou"] == results["res3a-2"]["iou"]
    assert "other settings" in refusal("grid", *data, *RECIPE, *AXES, "--seed", 1, "--out", out)


def test_a_cell_is_the_run_that_train_gives_alone(data, grid, tmp_path):
    cell = ["--pairwise-cut", "res3a", "--dimension", 5]
    densegcrf("train", *data, *RECIPE, *cell, "--control", "--out", tmp_path)
    scores, results = read(tmp_path / "scores.json"), read(grid[0] / "results.json")
    assert scores["iou"] == results["res3a-5"]["iou"]
    for baseline in ("unary", "control"):
        assert scores[baseline]["iou"] == results[baseline]["iou"]
        assert scores[baseline]["gain"] == results["res3a-5"]["gains"][baseline]
    assert scores["control"]["miou"] != scores["unary"]["miou"]


def test_joint_training_at_three_resolutions(data, tmp_path):
    options = ["--joint", "--resolutions", 1, 0.75, 0.5, "--dimension", 3]
    densegcrf("train", *data, *RECIPE, *options, "--out", tmp_path)
    net = (tmp_path / "phase1_train.prototxt").read_text()
    assert (net.count('"SoftmaxWithLoss"'), net.count('"DenseGCRF"')) == (4, 1)
    assert read(tmp_path / "scores.json")["miou"] > 0.1


def test_the_crfs_side_by_side_on_a_finished_phase_1(data, grid, tmp_path):
    base = grid[0] / "unary"
    table = densegcrf("compare", *data, "--phase1", base, "--tune", 1, "--out", tmp_path).stdout
    results = read(tmp_path / "results.json")
    crfs = ["Potts G-CRF", "dense G-CRF", "dense G-CRF + dense CRF"]
    assert list(results) == ["unary", "unary + dense CRF", *crfs]
    assert all(f"{100 * row['miou']:.2f}" in table for row in results.values())
    assert results["unary"]["iou"] == read(grid[0] / "results.json")["unary"]["iou"]
    assert results["unary"]["iou"] != results["unary + dense CRF"]["iou"]
    scores = densegcrf("evaluate", tmp_path / "dense", data[2], "--dense-crf", "--json").stdout
    assert json.loads(scores)["iou"] == results[crfs[2]]["iou"]
    assert "potts: true" in (tmp_path / "potts/deploy.prototxt").read_text()
    message = refusal(
        "train", data[0], "--phase1", base, "--backbone", "resnet18", "--out", tmp_path / "x"
    )
    assert "has the backbone tiny" in message
