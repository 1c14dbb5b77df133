"""These tests run in Caffe's Python: `densegcrf run python -m pytest tests/pycaffe`."""

import shutil

import pytest

from densegcrf.data import scenes
from densegcrf.data.dataset import Dataset
from densegcrf.data.lists import read_list
from densegcrf.runs.run import Run
from densegcrf.runtime import provision
from small_runs import RECIPE, train


class Unavailable(pytest.Module):
    def collect(self):
        pytest.skip(provision.why_unavailable(), allow_module_level=True)


def pytest_pycollect_makemodule(module_path, parent):
    return (
        Unavailable.from_parent(parent, path=module_path) if provision.why_unavailable() else None
    )


@pytest.fixture
def make_net(tmp_path):
    from densegcrf.runtime.pycaffe import quiet_caffe

    def make(text):
        (tmp_path / "net.prototxt").write_text(text)
        return quiet_caffe().Net(str(tmp_path / "net.prototxt"), 0)

    return make


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    source = scenes.write_set(tmp_path_factory.mktemp("scenes"), "train", 3, seed=0)
    return Dataset.checked(scenes.TASK, read_list(source))


@pytest.fixture(scope="session")
def trained_once(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    train(data, RECIPE, folder)
    return folder


@pytest.fixture
def trained(trained_once, tmp_path):
    """A finished run of the test's own."""
    return Run(shutil.copytree(trained_once, tmp_path / "trained"))
