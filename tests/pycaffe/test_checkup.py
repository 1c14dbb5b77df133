"""What the doctor and training ask of Caffe's Python."""

import json
import sys

import numpy as np
import pytest

from densegcrf.runtime import devices
from densegcrf.runtime.pycaffe import quiet_caffe
from densegcrf.workflows import checkup


@pytest.mark.parametrize("value", [3, np.nan, -np.inf])
def test_a_blob_is_judged_without_fetching_its_data(tmp_path, monkeypatch, value):
    caffe, path = quiet_caffe(), tmp_path / "net.prototxt"
    path.write_text(
        "layer { name: 'in' type: 'Input' top: 'a' input_param { shape { dim: [1, 50] } } }"
        "layer { name: 'fc' type: 'InnerProduct' bottom: 'a' top: 'b' "
        "inner_product_param { num_output: 2 } }"
    )
    net = caffe.Net(str(path), caffe.TEST)
    weights, bias = net.params["fc"]
    weights.data[-1, -1] = value
    monkeypatch.delattr(type(weights), "data")
    assert devices.is_finite(weights) == (value == 3)
    assert devices.is_finite(bias)


def test_old_packages_and_an_mpi_that_cant_load_need_mending(tmp_path, monkeypatch, capsys):
    for name, text in {
        "mpi4py/__init__.py": "class rc: pass",
        "mpi4py/MPI.py": "raise RuntimeError('cannot load MPI library')",
        "pillow-7.0.dist-info/METADATA": "Name: pillow\nVersion: 7.0\n",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "mpi4py", None)  # So that the mock is forgotten afterwards.
    monkeypatch.delitem(sys.modules, "mpi4py")
    checkup._check_packages()
    packages, mpi = map(json.loads, capsys.readouterr().out.splitlines())
    assert "pip install 'pillow>=" in packages[2]
    assert "cannot load MPI library" in mpi[2]
