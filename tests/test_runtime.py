"""Set-up, and running programs in Caffe's environment."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import densegcrf as package
from commands import QUICK, densegcrf, environment, execute, needs_caffe, refusal
from densegcrf.runtime import cache, plugin
from densegcrf.runtime.discovery import Caffe
from densegcrf.runtime.toolchain import Toolchain

MAKE = """
import sys, time
from pathlib import Path
from densegcrf.runtime import cache

def make(folder):
    (folder / sys.argv[2]).touch()
    print("making", flush=True)
    sys.stdin.read()

cache.make_once(Path(sys.argv[1]), make)
"""


def start_making(folder, name):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", MAKE, folder, name], text=True, **pipes)


@pytest.mark.parametrize(("killed", "survivor"), [(False, "first"), (True, "second")])
def test_a_second_set_up_waits_and_redoes_only_a_killed_one(tmp_path, killed, survivor):
    folder = tmp_path / "entry"
    first = start_making(folder, "first")
    assert first.stdout.readline() == "making\n"
    second = start_making(folder, "second")
    assert "Waiting" in second.stderr.readline()
    if killed:
        first.kill()
    first.communicate(timeout=60)
    second.communicate(timeout=60)
    assert cache.is_finished(folder)
    assert [path.name for path in folder.glob("[!.]*")] == [survivor]


def test_changed_sources_or_a_rebuilt_caffe_get_a_new_plugin(tmp_path, monkeypatch):
    for name in ("src", "include", "cmake"):
        shutil.copytree(plugin.source_folder() / name, tmp_path / name)
    shutil.copy(plugin.source_folder() / "CMakeLists.txt", tmp_path)
    tools = Toolchain("", {}, {})
    caffe = Caffe("", str(tmp_path / "libcaffe.so"), [], *[""] * 7)
    before = plugin.folder_for(caffe, tools)
    monkeypatch.setattr(plugin, "source_folder", lambda: tmp_path)
    assert plugin.folder_for(caffe, tools) == before
    (tmp_path / "include/densegcrf/problem.hpp").write_text("")
    changed = plugin.folder_for(caffe, tools)
    Path(caffe.library).touch()
    assert len({before, changed, plugin.folder_for(caffe, tools)}) == 3


@needs_caffe
@pytest.mark.parametrize("variables", [{"CXX": "no-such-c++"}, {"CXX": "", "PATH": "/nowhere"}])
def test_a_missing_compiler_is_named_before_any_download(tmp_path, variables):
    message = refusal("setup", env=environment(DENSEGCRF_CACHE=str(tmp_path), **variables))
    assert "C++17 compiler" in message
    assert not any(tmp_path.iterdir())


@needs_caffe
def test_a_cache_that_would_break_the_environment_is_refused(tmp_path):
    variables = environment(DENSEGCRF_CACHE=str(tmp_path / "o'brien"))
    assert "Set DENSEGCRF_CACHE" in refusal("setup", env=variables)


@needs_caffe
def test_caffes_python_has_the_plugin_and_only_our_package():
    script = (
        "import caffe, densegcrf, numpy, sys;"
        "assert 'DenseGCRF' in caffe.layer_type_list();"
        "densegcrf.load_plugin();"
        "assert numpy.__file__.startswith(sys.prefix);"
        "assert densegcrf.solve([[[[4]]]], [[[[1]]]], solver='cg').x == 2;"
        "print(densegcrf.__file__); sys.exit(7)"
    )
    result = densegcrf("run", "python", "-c", script, status=7)
    assert Path(result.stdout.strip()).samefile(package.__file__)


@needs_caffe
def test_caffes_libraries_do_not_take_the_solvers_threads_away():
    threads = os.cpu_count() + 1  # More than a dynamic team ever gets.
    script = (
        "import caffe, densegcrf, numpy, os;"
        f"ones = numpy.ones((1, 32, {threads}, 2048));"
        "before = len(os.listdir('/proc/self/task'));"
        "densegcrf.solve(ones[:, :1], ones);"
        "print(len(os.listdir('/proc/self/task')) - before + 1)"
    )
    variables = environment(OMP_NUM_THREADS=str(threads))
    assert int(densegcrf("run", "python", "-c", script, env=variables).stdout) == threads


@needs_caffe
def test_handing_over_ignores_the_callers_modules(tmp_path):
    (tmp_path / "numpy.py").write_text("raise ImportError('the wrong numpy')")
    command = [Path(sys.executable).with_name("densegcrf"), "generate", *QUICK, "--out", "."]
    execute(command, cwd=tmp_path, env=environment(PYTHONPATH=str(tmp_path)))
    assert 'type: "DenseGCRF"' in (tmp_path / "deploy.prototxt").read_text()
    assert "exists, and differs" in refusal("generate", *QUICK, "--crop", 65, "--out", tmp_path)


@needs_caffe
def test_an_unknown_command():
    assert "no command 'cafe'" in refusal("run", "cafe")


def test_load_plugin_outside_caffes_python(monkeypatch):
    monkeypatch.delenv("DENSEGCRF_PLUGIN", raising=False)
    with pytest.raises(RuntimeError, match="densegcrf run python"):
        package.load_plugin()


@needs_caffe
@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (
            'type: "DenseGCRF" bottom: "in" bottom: "in" python_param { param_str: "lambda: 0" }',
            "error: DenseGCRF layer 'mine': lambda must be positive",
        ),
        (
            'type: "Python" python_param { module: "densegcrf.training.data_layer" '
            'layer: "SegmentationData" param_str: "{}" }',
            "TypeError: __init__() missing",
        ),
    ],
)
def test_the_caffe_binary_prints_errors_cleanly(tmp_path, layer, message):
    (tmp_path / "net.prototxt").write_text(
        'layer { name: "in" type: "Input" top: "in" input_param { shape { dim: [1, 2, 3, 3] } } }'
        f'layer {{ name: "mine" top: "out" {layer} }}'
    )
    result = densegcrf("run", "caffe", "time", "--model", tmp_path / "net.prototxt", status=1)
    assert message in result.stderr.splitlines()[-1]
