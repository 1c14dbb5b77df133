"""Augmentation, and the worker processes that run it."""

import dataclasses
import itertools

import numpy as np
import pytest

from densegcrf.data import images
from densegcrf.data.loader import load
from densegcrf.data.samples import Samples
from densegcrf.errors import InputError, SetupError

COUNT = 5


@pytest.fixture
def samples(tmp_path):
    """Red is 100 times the label, green is the image's number, and blue is the column."""
    y, x = np.mgrid[:60, :90]
    labels = ((y // 20 + x // 30) % 2 * 2).astype(np.uint8)
    for number in range(COUNT):
        image = np.dstack([100 * labels, 0 * x + number + 1, x]).astype(np.uint8)
        images.write_image(tmp_path / f"{number}.png", image)
    images.write_labels(tmp_path / "labels.png", labels)
    (tmp_path / "list.txt").write_text("".join(f"{n}.png labels.png\n" for n in range(COUNT)))
    return Samples(str(tmp_path / "list.txt"), 3, 49, (0.5, 1, 1.5), (0, 0, 0), (1, 1, 1), 0, 1)


def same(first, second):
    return all(map(np.array_equal, first, second))


def test_labels_follow_their_pixels_and_are_never_blended(samples):
    for index in range(60):
        data, labels = samples[index]
        red, green, _ = data[:, ::8, ::8]
        assert (data.shape, labels.shape) == ((3, 49, 49), (7, 7))
        assert set(labels.ravel()) <= {0, 2, 255}
        np.testing.assert_array_equal(labels == 255, green == 0)
        assert (abs(red - 100.0 * labels)[labels != 255] <= 130).all()


def test_every_scale_is_drawn_both_ways_round(samples):
    slopes = {round(float(np.diff(samples[i][0][2, 0, 9:40]).mean()), 1) for i in range(60)}
    assert slopes == {-2, -1, -0.7, 0.7, 1, 2}


def test_each_epoch_visits_every_image_in_a_new_order(samples):
    epochs = np.reshape([samples[i][0][1].max() for i in range(4 * COUNT)], (4, COUNT))
    assert (np.sort(epochs) == np.arange(1, COUNT + 1)).all()
    assert len(np.unique(epochs, axis=0)) > 1


def test_a_sample_depends_only_on_seed_phase_and_index(samples):
    backwards = [dataclasses.replace(samples)[index] for index in reversed(range(12))][::-1]
    assert all(same(samples[index], backwards[index]) for index in range(12))
    for change in ({"seed": 1}, {"phase": 2}):
        other = dataclasses.replace(samples, **change)
        assert not any(same(other[index], backwards[index]) for index in range(12))


@pytest.mark.parametrize("workers", [1, 3])
def test_workers_give_the_same_samples_from_any_start(samples, workers):
    loaded = itertools.islice(load(samples, itertools.count(7), workers), 18)
    assert all(same(sample, samples[index]) for index, sample in enumerate(loaded, 7))


def test_a_workers_trouble_reaches_the_trainer(samples, tmp_path):
    loaders = [load(samples, itertools.count(), 1) for _ in range(2)]
    for loader in loaders:
        list(itertools.islice(loader, 9))  # By now it has a worker.
    loaders[0].gi_frame.f_locals["workers"][0].process.kill()
    with pytest.raises(SetupError, match="worker process died"):
        list(itertools.islice(loaders[0], 100))
    (tmp_path / "labels.png").unlink()
    with pytest.raises(InputError, match=r"labels\.png doesn't exist"):
        list(itertools.islice(loaders[1], 100))
