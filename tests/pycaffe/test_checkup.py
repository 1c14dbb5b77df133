"""What the doctor and training ask of Caffe's Python."""

import json
import sys

from densegcrf.runtime import checkup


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
