"""The lock of Caffe's environment."""

import json
import re
import runpy
from pathlib import Path

import pytest

from commands import needs_caffe
from densegcrf.errors import SetupError
from densegcrf.runtime import caffes, launch, provision

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def declared():
    return runpy.run_path(str(ROOT / ".ci/lock.py"))["declared"]


def test_the_lock_follows_pyproject(declared):
    assert provision.lock()["inputs"] == declared(), "Run `make lock`."


def test_one_line_adds_a_dependency_to_caffes_python(declared, tmp_path):
    text = (ROOT / "pyproject.toml").read_text()
    added = '\ndependencies = ["attrs>=22", "late; python_version > \'3.8\'",'
    (tmp_path / "pyproject.toml").write_text(text.replace("\ndependencies = [", added))
    before, after = declared(), declared(tmp_path / "pyproject.toml")
    assert after["conda"] != before["conda"]
    assert set(after["conda"]) - set(before["conda"]) == {"attrs>=22"}
    assert after["python"] == {**before["python"], "attrs": "attrs>=22"}


def test_every_pin_has_a_hash_and_none_an_address():
    locked = provision.lock()
    assert all(re.fullmatch(r"\S+ \S+ \S+ sha256:[0-9a-f]{64}", pin) for pin in locked["conda"])
    assert all(re.fullmatch(r"\S+==\S+ --hash=sha256:[0-9a-f]{64}", pin) for pin in locked["pypi"])
    assert "/" not in provision.LOCK.read_text()


@needs_caffe
def test_what_is_installed_is_what_is_locked():
    prefix = Path(launch.set_up(caffes.packaged()).caffe.prefix)
    records = (json.loads(path.read_bytes()) for path in prefix.glob("conda-meta/*.json"))
    pins = ("{name} {version} {build} sha256:{sha256}".format(**record) for record in records)
    assert sorted(pins) == provision.lock()["conda"]


@needs_caffe
def test_a_package_with_another_hash_is_refused(tmp_path):
    pin = next(pin for pin in provision.lock()["conda"] if pin.startswith("six "))
    with pytest.raises(SetupError, match="doesn't offer the locked package six"):
        provision.install_conda([pin[:-8] + "0" * 8], tmp_path)
    assert not any(tmp_path.iterdir())
