"""A run goes by its data's content, passes on what it learned, and leaves nothing stale."""

import json
import resource
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from densegcrf import atomic, cli, solve
from densegcrf.data import images, scenes
from densegcrf.data.dataset import Dataset
from densegcrf.data.lists import read_list
from densegcrf.errors import InputError
from densegcrf.inference.files import Outputs
from densegcrf.nets import caffemodel, loading
from densegcrf.runs.run import Run
from densegcrf.runtime.devices import Device
from densegcrf.workflows.evaluate import evaluate_run
from densegcrf.workflows.export import export
from densegcrf.workflows.generate import generate
from densegcrf.workflows.predict import predict
from densegcrf.workflows.segmenter import Segmenter
from reference import error
from small_runs import RECIPE, edit, embeddings, fit, train


def copied(data, folder):
    source = shutil.copytree(data.training[0].image.parents[1], folder) / "train.txt"
    return read_list(source)


def layers(path):
    return caffemodel.read(path).layers


def command(*words):
    return cli.main(list(map(str, words)))


def test_moved_data_resumes_to_the_same_weights(data, trained, tmp_path):
    first = Dataset.checked(data.task, copied(data, tmp_path / "here"))
    run = generate(first, RECIPE, tmp_path / "run")
    fit(run, Device.choose(-1), phases=(1,))
    (tmp_path / "here").rename(tmp_path / "there")
    moved = read_list(tmp_path / "there/train.txt")[::-1]
    train(Dataset.checked(data.task, moved), RECIPE, run.folder)
    np.testing.assert_equal(layers(run.weights(2)), layers(trained.weights(2)))


def test_labels_that_changed_in_place_are_named(data, tmp_path):
    pairs = copied(data, tmp_path / "data")
    train(Dataset.checked(data.task, pairs), RECIPE, tmp_path / "run")
    labels = pairs[1].read(data.task)[1].copy()
    labels[0, 0] = 3
    images.write_labels(pairs[1].labels, labels)
    with pytest.raises(InputError, match=r"1 pairs .* such as .*labels/train_0001\.png.*--init"):
        train(Dataset.checked(data.task, pairs), RECIPE, tmp_path / "run")


def test_weights_go_by_content_too(data, trained, tmp_path):
    first, second = (shutil.copy(trained.weights(2), tmp_path / f"{n}.caffemodel") for n in "ab")
    for weights in (first, second):
        generate(data, replace(RECIPE, weights=str(weights)), tmp_path / "run")
    shutil.copy(trained.weights(1), first)
    with pytest.raises(InputError, match="--weights or --init are others"):
        generate(data, replace(RECIPE, weights=str(first)), tmp_path / "run")


@pytest.mark.parametrize("form", ["--init RUN", "--init EXPORT", "--weights RUN", "--weights FILE"])
def test_a_trained_model_is_kept_whole(data, trained, tmp_path, form):
    export(trained.folder, tmp_path / "model")
    flag, kind = form.split()
    source = {"RUN": trained.folder, "EXPORT": tmp_path / "model", "FILE": trained.weights(2)}[kind]
    recipe = ["--classes", 4, "--backbone", "tiny", "--dimension", 3] * (flag == "--weights")
    listed = data.training[0].image.parents[1] / "train.txt"
    assert not command("generate", listed, flag, source, *recipe, "--out", tmp_path / "new")
    np.testing.assert_equal(layers(tmp_path / "new/initial.caffemodel"), layers(trained.weights(2)))


def test_fine_tuning_lowers_the_rates_once(data, trained, tmp_path):
    listed, source = data.training[0].image.parents[1] / "train.txt", trained.folder
    for name in "ab":
        assert not command("train", listed, "--init", source, "--out", tmp_path / name)
        source = tmp_path / name
        assert Run(source).settings().recipe.rates == (2e-4, 2e-4)


def test_other_classes_keep_every_layer_that_fits_and_their_own_rows(data, trained, tmp_path):
    task = replace(data.task, classes=("background", "green", "blue", "red", "pink"))
    recipe = replace(RECIPE, weights=str(trained.folder))
    run = generate(replace(data, task=task), recipe, tmp_path / "new")
    old, new = layers(trained.weights(2)), layers(run.initial_weights)
    for name in ("fc1_c0", "embeddings_pw"):
        for before, after in zip(old.pop(name), new.pop(name)):
            before, after = (
                before.reshape(-1, 4, before[0].size),
                after.reshape(-1, 5, after[0].size),
            )
            np.testing.assert_array_equal(after[:, [0, 1, 3]], before[:, [0, 2, 1]])
            assert not np.array_equal(after[:, 2], before[:, 3])
    np.testing.assert_equal(new, old)


def test_an_export_stands_in_for_phase_1(data, trained, tmp_path):
    export(trained.folder, tmp_path / "model")
    train(data, RECIPE, tmp_path / "new", phase1=tmp_path / "model")
    old, new = layers(trained.weights(1)), layers(tmp_path / "new/phase2.caffemodel")
    np.testing.assert_equal({name: new[name] for name in old}, old)


def test_photos_that_were_trained_on_are_counted_under_any_name(data, trained, tmp_path):
    others = read_list(scenes.write_set(tmp_path / "others", "train", 3, seed=5))
    mixed = [*copied(data, tmp_path / "copy")[:2], others[2]]
    assert evaluate_run(trained.folder, mixed)["seen"] == 2
    assert "seen" not in evaluate_run(trained.folder, others)
    later = Dataset.checked(data.task, others[:2], mixed)
    assert train(later, RECIPE, tmp_path / "a", phase1=trained.folder)["seen"] == 2
    assert train(later, replace(RECIPE, weights=str(tmp_path / "a")), tmp_path / "b")["seen"] == 2


@pytest.mark.parametrize(("side", "old"), [(49, False), (129, False), (129, True), (641, True)])
def test_a_large_photo_is_coupled_no_harder_than_a_small_one(trained, tmp_path, side, old):
    export(trained.folder, tmp_path / "model")
    model = Run(tmp_path / "model")
    if old:
        edit(model, ["deploy.prototxt"], " saturation_pixels: 62", "")
        edit(model, ["settings.json"], '"saturation": 62', '"saturation": 0')
    segmenter = Segmenter(model.folder)
    scores = segmenter(np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8))
    share = min(1, (65**2 if old else 62) / (side // 8 + 1) ** 2)
    scaled = embeddings(segmenter, scores) * share**0.5
    expected = solve(scores.unary[None].astype(float), scaled).x[0]
    assert error(scores.crf - scores.unary, expected - scores.unary) < 1e-2


def test_a_second_prediction_leaves_nothing_of_the_first(data, trained, tmp_path):
    photos, out = [pair.image for pair in data.training[:2]], tmp_path / "out"
    predict(trained.folder, photos, out, outputs=Outputs(True, (3, 3), "comp6_test"))
    predict(trained.folder, [shutil.copy(data.training[2].image, tmp_path / photos[0].name)], out)
    assert {str(path.relative_to(out)) for path in out.rglob("*.*")} == {
        *("train_0000.png", "overlays/train_0000.png", "train_0001.png"),
        *("overlays/train_0001.png", "coupling/train_0001.png", "probabilities/train_0001.npy"),
    }


def test_a_failed_write_names_its_file_and_its_cause(data, trained, tmp_path, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        photo = data.training[0].image
        assert command("predict", trained.folder, photo, "--probabilities", "--out", tmp_path) == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "train_0000.npy can't be written: File too large" in capsys.readouterr().err
    assert not any((tmp_path / "probabilities").iterdir())


def test_what_a_killed_writer_left_is_swept_and_a_live_ones_is_not(tmp_path):
    code = (
        "import os, pathlib, sys; from densegcrf import atomic\n"
        "with atomic.replacing(pathlib.Path(sys.argv[1])) as draft:\n"
        "    draft.mkdir(); (draft / 'half').touch(); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    killed, live = (
        subprocess.Popen([sys.executable, "-c", code, tmp_path / name], **pipes)
        for name in ("killed", "live")
    )
    assert killed.stdout.readline() and live.stdout.readline()
    killed.kill()
    killed.communicate()
    atomic.write_text(tmp_path / "next", "")
    live.communicate(b"\n")
    assert {path.name for path in tmp_path.iterdir()} == {"next", "live"}


@pytest.mark.parametrize("nohup", [False, True])
def test_a_hang_up_saves_unless_it_is_ignored(data, tmp_path, monkeypatch, nohup):
    run, make = generate(data, RECIPE, tmp_path), loading.solver

    def hung_up(*arguments):
        solver = make(*arguments)
        solver.add_callback(lambda: signal.raise_signal(signal.SIGHUP), lambda: None)
        return solver

    monkeypatch.setattr(loading, "solver", hung_up)
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN if nohup else lambda *_: None)
    try:
        fit(run, Device.choose(-1))
    except KeyboardInterrupt:
        assert (run.snapshots / "phase1_iter_1.solverstate").exists()
    finally:
        signal.signal(signal.SIGHUP, before)
    assert bool(run.finished(2)) == nohup


def test_an_export_is_no_onnx_file(trained, tmp_path):
    with pytest.raises(InputError, match=r"can't be a \.onnx file"):
        export(trained.folder, tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()


@pytest.mark.parametrize("cuda", [False, True])
def test_a_cuda_caffe_gets_gpu_solvers_and_commands(data, tmp_path, monkeypatch, capsys, cuda):
    monkeypatch.setattr("densegcrf.runtime.devices.is_cuda_build", lambda: cuda)
    listed = data.training[0].image.parents[1] / "train.txt"
    assert not command("generate", listed, "--classes", 4, "--backbone", "tiny", "--out", tmp_path)
    assert capsys.readouterr().out.count("--gpu 0") == 2 * cuda
    for phase in (1, 2):
        assert ("solver_mode: GPU" in Run(tmp_path).solver(phase).read_text()) == cuda
    assert json.loads((tmp_path / "settings.json").read_text())["format"] == 3
