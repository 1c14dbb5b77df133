"""Training that goes wrong, its losses, and what a trained CRF couples."""

import errno
import hashlib
import json
import os
import shutil
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax

from densegcrf.data import images, scenes
from densegcrf.data.dataset import Dataset
from densegcrf.data.lists import Pair, read_list
from densegcrf.errors import InputError, TrainingError
from densegcrf.inference.coupling import coupling
from densegcrf.inference.postprocess import DenseCRF
from densegcrf.nets import caffemodel, loading
from densegcrf.recipes import PAPER, Recipe
from densegcrf.runs import logs
from densegcrf.runs.run import Run
from densegcrf.runtime.devices import Device
from densegcrf.training.stepper import Stepper
from densegcrf.workflows import demo
from densegcrf.workflows.generate import generate
from densegcrf.workflows.segmenter import Segmenter
from reference import error
from small_runs import embeddings, fit, train

RECIPE = Recipe(backbone="tiny", crop=33, dimension=3, batch=1, iterations=(6, 6))
CPU = Device.choose(-1)


def with_snapshots(run):
    for phase in (1, 2):
        run.solver(phase).write_text(
            run.solver(phase).read_text().replace("snapshot: 6", "snapshot: 2")
        )
    return run


def last_weights(run):
    return caffemodel.read(run.weights(2)).layers


def test_a_full_disk_keeps_the_last_snapshot(data, tmp_path, monkeypatch):
    whole, broken = (with_snapshots(generate(data, RECIPE, tmp_path / name)) for name in "ab")
    fit(whole, CPU)
    room = iter(range(3))  # For one snapshot, and half of the next.

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(TrainingError, match=r"No space left.* phase 1 at iteration 2"):
            fit(broken, CPU)
    with broken.log(1).open("a") as log:
        log.write("5,1.")
    fit(broken, CPU)
    np.testing.assert_equal(last_weights(broken), last_weights(whole))
    assert logs.read(broken.log(1)) == logs.read(whole.log(1))


def test_a_gpus_weights_are_fetched_only_to_be_saved(data, tmp_path, monkeypatch):
    checked = []
    monkeypatch.setattr(Device, "activate", lambda _: None)
    monkeypatch.setattr(Stepper, "check_weights", lambda self: checked.append(self.solver.iter))
    fit(with_snapshots(generate(data, RECIPE, tmp_path)), replace(CPU, gpu=0))
    assert checked == [2, 4, 6] * 2


def test_a_bad_gradient_stops_training_though_the_loss_is_finite(data, tmp_path, monkeypatch):
    run, make = with_snapshots(generate(data, RECIPE, tmp_path)), loading.solver

    def spoilt(*arguments):
        solver = make(*arguments)
        gradient = solver.net.params["conv1"][0].diff
        solver.add_callback(lambda: None, lambda: solver.iter == 3 and gradient.fill(np.nan))
        return solver

    monkeypatch.setattr(loading, "solver", spoilt)
    with pytest.raises(TrainingError, match="iteration 4: the gradient of conv1 isn't finite"):
        fit(run, CPU)
    assert {path.stem for path in run.snapshots.iterdir()} == {"phase1_iter_2"}


@pytest.mark.parametrize("weights", [(), (1, 2, 3, 4)])
def test_an_ignored_crop_is_harmless(data, tmp_path, weights):
    images.write_labels(tmp_path / "void.png", np.full((scenes.SIZE,) * 2, 255, np.uint8))
    pair = Pair(data.training[0].image, tmp_path / "void.png")
    void = replace(data, training=[pair], contents={pair: ("", "")})
    train(void, replace(RECIPE, class_weights=weights), tmp_path / "run")
    assert {
        loss for phase in (1, 2) for _, loss in logs.read(Run(tmp_path / "run").log(phase))
    } == {0}


def test_class_weights_weigh_each_pixels_loss(data, tmp_path, monkeypatch):
    weights = np.array([0.5, 2, 3, 7])
    run = generate(data, replace(RECIPE, crop=161, class_weights=tuple(weights.tolist())), tmp_path)
    monkeypatch.chdir(tmp_path)
    net = loading.caffe.Net(
        run.train_net(1).name, loading.caffe.TRAIN, weights=str(run.initial_weights)
    )
    loss = net.forward()["loss"]
    labels, scores = (
        net.blobs["label"].data.ravel().astype(int),
        net.blobs["unary"].data.reshape(4, -1),
    )
    known = labels != 255
    each = -log_softmax(scores, 0)[labels[known], known] * weights[labels[known]]
    assert len(set(labels[known])) > 1
    assert loss == pytest.approx(each.mean(), 1e-4)


def test_each_phase_lowers_the_loss_on_scenes_that_it_never_saw(tmp_path):
    training, unseen = (
        read_list(scenes.write_set(tmp_path, name, count, seed))
        for name, count, seed in (("train", 40, 0), ("val", 8, 1))
    )
    recipe = replace(demo.RECIPE, iterations=(100, 400))
    run = generate(Dataset.checked(scenes.TASK, training), recipe, tmp_path / "run")
    fit(run)

    def loss(weights, unary):
        segmenter, losses = Segmenter(run.folder, unary=unary, weights=weights), []
        for image, truth in (pair.read(scenes.TASK) for pair in unseen):
            chances = log_softmax(segmenter(image).crf, 0)
            losses.append(-np.take_along_axis(chances, truth[None, ::8, ::8], 0).mean())
        return np.mean(losses)

    stages = (run.initial_weights, True), (run.weights(1), True), (run.weights(2), False)
    first, unary, crf = (loss(*stage) for stage in stages)
    assert unary < 0.5 * first
    assert crf < 0.9 * unary


def test_training_and_prediction_fuse_the_crf_unless_they_are_plain(data, tmp_path, monkeypatch):
    results, types, make = [], [], loading.solver

    def noted(*arguments):
        solver = make(*arguments)
        types.append({layer.type for layer in solver.net.layers} & {"DenseGCRF", "FactoredGCRF"})
        return solver

    monkeypatch.setattr(loading, "solver", noted)
    image = images.read_image(data.training[0].image)
    # The second is what a GPU runs: stock layers, but for the CRF.
    for device in (CPU, replace(CPU, plain=True), Device.choose(-1, plain=True)):
        run = generate(data, RECIPE, tmp_path / str(len(results)))
        fit(run, device)
        segmenter = Segmenter(run.folder, device)
        results.append(segmenter(image).crf)
        assert {segmenter.network.parts[1].layers[1].type} == types[-1]
    assert types[1::2] == [{"FactoredGCRF"}, {"FactoredGCRF"}, {"DenseGCRF"}]
    assert max(error(result, results[-1]) for result in results) < 1e-4


def test_a_phases_solver_is_freed_before_the_next_is_made(data, tmp_path, monkeypatch):
    made, alive, make = [], [], loading.solver

    def watched(*arguments):
        alive.extend(solver() is not None for solver in made)
        solver = make(*arguments)
        made.append(weakref.ref(solver))
        return solver

    monkeypatch.setattr(loading, "solver", watched)
    fit(generate(data, RECIPE, tmp_path))
    assert alive == [False]


def test_joint_training_moves_both_streams_in_both_phases(data, tmp_path):
    train(data, replace(RECIPE, joint=True), tmp_path)
    run = Run(tmp_path)
    states = [
        caffemodel.read(path).layers for path in (run.initial_weights, *map(run.weights, (1, 2)))
    ]
    for before, after in zip(states, states[1:]):
        assert all((before[name][0] != after[name][0]).any() for name in ("conv1", "conv1_pw"))


def test_each_pairwise_rate_scales_its_own_layers_first_step(data, tmp_path):
    steps = []
    for rates in ((40.0, 1.0), (120.0, 0.5)):
        recipe = replace(RECIPE, iterations=(1, 1), rates=(1e-3, 0.1), pairwise_rates=rates)
        run = generate(data, recipe, tmp_path / str(len(steps)))
        fit(run, CPU)
        before, after = caffemodel.read(run.initial_weights).layers, last_weights(run)
        steps.append({name: after[name][0] - before[name][0] for name in before})
    for name, ratio in (("conv1_pw", 3), ("res4a_branch2b_pw", 3), ("embeddings_pw", 0.5)):
        assert error(steps[1][name], ratio * steps[0][name]) < 1e-3


@pytest.mark.parametrize("crf", ["sparse", "potts"])
def test_the_sparse_crfs_learn_their_weights(data, tmp_path, crf):
    train(data, replace(RECIPE, crf=crf, neighbors=8), tmp_path)
    bias = last_weights(Run(tmp_path))["embeddings_pw"][1]
    assert bias.shape == (4 if crf == "potts" else 64,)
    assert (bias != caffemodel.read(Run(tmp_path).initial_weights).layers["embeddings_pw"][1]).all()


def test_a_run_too_large_or_too_slow_is_announced(data, tmp_path, caplog):
    paper = replace(
        PAPER,
        backbone="resnet50",
        resolutions=(1.0,),
        iterations=(10**6, 10**6),
        weights="none.caffemodel",
    )
    with pytest.raises(InputError, match=r"needs about .* GB.*--recipe small"):
        generate(data, paper, tmp_path, device=replace(CPU, memory=1e9))
    with pytest.raises(InputError, match=r"none\.caffemodel"):
        generate(data, paper, tmp_path, device=replace(CPU, memory=1e12))
    assert "days on this CPU. For a smaller one" in caplog.text


def test_the_coupling_is_a_column_of_the_inverse(data, tmp_path):
    train(data, RECIPE, tmp_path)
    segmenter = Segmenter(tmp_path)
    scores = segmenter(images.read_image(data.training[0].image)[:41, :57])
    label, response = coupling(segmenter, scores, x=31, y=9)
    a = embeddings(segmenter, scores).reshape(3, -1).astype(float)
    column = np.linalg.inv(a.T @ a + np.eye(a.shape[1])).reshape(4, 6, 8, 4, 6, 8)[..., 1, 4]
    centred = np.eye(4)[label] - 0.25
    expected = np.tensordot(centred, column @ centred, 1)
    expected[1, 4] = 0
    assert error(response, expected) < 1e-3


def test_post_processing_moves_a_boundary_onto_the_photos_edge():
    image = np.zeros((30, 40, 3), np.uint8)
    image[:, 25:] = 200
    margin = np.broadcast_to((np.arange(40, dtype=np.float32) - 20.5) / 8, (30, 40))
    labels = DenseCRF()(image, np.stack([0 * margin, margin])).argmax(0)
    np.testing.assert_array_equal(labels, image[..., 0] > 0)


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_in_an_older_format_resumes_and_predicts(data, tmp_path, monkeypatch, version):
    """Its text files are stored, and plain Caffe makes its weights and its snapshot."""
    run = Run(shutil.copytree(Path(__file__).parents[1] / f"formats/{version}", tmp_path / "run"))
    source = data.training[0].image.parents[1] / "train.txt"
    paths = b"\0".join(bytes(path) for pair in data.training for path in pair)
    digest = hashlib.sha256(paths).hexdigest()[:16]
    for path in run.folder.iterdir():
        text = path.read_text().replace("SOURCE", str(source)).replace("DIGEST", digest)
        path.write_text(text.replace("FOLDER", str(source.parent)))
    data = replace(data, task=replace(data.task, head_rates=run.settings().task.head_rates))
    recipe = replace(RECIPE, pairwise_rates=(1.0, 1.0)) if version == 1 else RECIPE
    modern = generate(data, recipe, tmp_path / "modern")
    old = loading.caffe.Net(
        str(run.deploy_net), loading.caffe.TEST, weights=str(modern.initial_weights)
    )
    old.save(str(run.initial_weights))
    monkeypatch.chdir(run.folder)
    run.snapshots.mkdir()
    (run.folder / "caffe").symlink_to("snapshots")
    solver = loading.caffe.get_solver(run.solver(1).name)
    solver.net.copy_from(str(run.initial_weights))
    solver.step(3)
    solver.snapshot()
    with pytest.raises(InputError, match=r"pairwise_rates was \[\d+.0, .*, and is now"):
        train(data, replace(RECIPE, pairwise_rates=(2.0, 2.0)), run.folder)
    train(data, recipe, run.folder)
    fit(modern, CPU)
    assert logs.read(run.log(1))[0][0] == 4
    image = images.read_image(data.training[0].image)[:49, :49]  # Neither limits the coupling.
    assert error(Segmenter(run.folder)(image).crf, Segmenter(modern.folder)(image).crf) < 1e-3
    assert json.loads(run.settings_file.read_text())["format"] == version
    assert caffemodel.read(run.initial_weights).conventions == run.settings().conventions
