"""`setup --caffe` and `doctor`, on the packaged Caffe's files in each layout that a build has."""

import os
import sys
from pathlib import Path

import pytest

import densegcrf as package
from commands import QUICK, densegcrf, environment, execute, needs_caffe, refusal
from densegcrf.data import scenes
from densegcrf.errors import SetupError
from densegcrf.runtime import caffes, launch
from densegcrf.runtime.discovery import discover

pytestmark = needs_caffe
# Where the library, the generated header, the binary and pycaffe are. The rest is in include/.
LAYOUTS = {
    "Make": (
        ".build_release/lib",
        ".build_release/src",
        ".build_release/tools/caffe.bin",
        "python",
    ),
    "CMake": ("build/lib", "build/include", "build/tools/caffe", "python"),
    "CMake elsewhere": ("../out/lib", "../out/include", "../out/tools/caffe", "python"),
    "prefix": ("lib64", "include", "bin/caffe", "lib/python3.8/site-packages"),
}


@pytest.fixture(scope="module")
def runtime():
    return launch.set_up(caffes.packaged())


def lay_out(folder, runtime, layout="Make"):
    """Returns what the user would name."""
    tree, stock = folder / "my caffe", runtime.caffe
    library, generated, binary, pycaffe = LAYOUTS[layout]
    headers = Path(stock.includes[0], "caffe")
    links = {
        f"include/caffe/{path.name}": path for path in headers.iterdir() if path.name != "proto"
    }
    links[f"{generated}/caffe/proto"] = headers / "proto"
    links[f"{library}/libcaffe.so"], links[binary] = stock.library, stock.binary
    links[f"{pycaffe}/caffe"] = Path(stock.pycaffe, "caffe")
    for name, target in links.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).symlink_to(target)
    if layout == "CMake elsewhere":
        (folder / "out/CMakeCache.txt").write_text(f"CMAKE_HOME_DIRECTORY:INTERNAL={tree}\n")
        return folder / "out"
    return tree


@pytest.fixture
def variables(tmp_path, runtime):
    """A cache with no Caffe in it. It has the plugin, since the library is the same file."""
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / runtime.plugin_folder.name).symlink_to(runtime.plugin_folder)
    return environment(DENSEGCRF_CACHE=str(tmp_path / "cache"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout(tmp_path, runtime, layout):
    caffe = discover(lay_out(tmp_path, runtime, layout))
    own = [Path(folder) for folder in caffe.includes if folder.startswith(str(tmp_path))]
    for header in ("caffe/caffe.hpp", "caffe/proto/caffe.pb.h"):
        assert any((folder / header).exists() for folder in own)
    for part in ("library", "binary", "python", "protoc", "glog", "protobuf"):
        assert Path(getattr(caffe, part)).samefile(getattr(runtime.caffe, part))
    assert all(
        path.startswith(str(tmp_path)) for path in (caffe.library, caffe.binary, caffe.pycaffe)
    )
    assert not caffe.cuda


def test_commands_run_in_the_chosen_caffe(tmp_path, runtime, variables):
    assert "not installed" in densegcrf("doctor", env=variables, status=1).stdout
    tree = lay_out(tmp_path, runtime)
    densegcrf("setup", "--caffe", tree, env=variables)
    report = densegcrf("doctor", env=variables).stdout
    assert f"{tree} (yours, CPU only)" in report
    assert "openblas" in report
    assert report.count("of float64 on the CPU") == 7
    script = "import caffe; print(caffe.__file__)"
    assert densegcrf("run", "python", "-c", script, env=variables).stdout.startswith(str(tree))
    source, recipe = scenes.write_set(tmp_path, "train", 2, 0), [*QUICK, "--iterations", 1, 1]
    commands = densegcrf(
        "generate", source, *recipe, "--out", tmp_path / "run", env=variables
    ).stdout
    execute(" && ".join(commands.splitlines()), shell=True, env=variables)
    (tree / ".build_release/lib/libcaffe.so").unlink()
    assert "setup --packaged" in refusal("run", "caffe", env=variables)
    assert not any((tmp_path / "cache").glob("caffe-*"))


def test_load_plugin_is_all_that_a_script_needs(tmp_path, runtime, variables):
    (tmp_path / "only").mkdir()
    (tmp_path / "only/densegcrf").symlink_to(Path(package.__file__).parent)
    path = os.pathsep.join([str(tmp_path / "only"), str(lay_out(tmp_path, runtime) / "python")])
    script = "import caffe, densegcrf; densegcrf.load_plugin(); print(*caffe.layer_type_list())"
    result = execute([runtime.caffe.python, "-c", script], env={**variables, "PYTHONPATH": path})
    assert "DenseGCRF" in result.stdout.split()


def test_what_would_crash_is_refused(tmp_path, runtime, monkeypatch):
    with pytest.raises(SetupError, match=r"no lib/libcaffe\.so"):
        discover(tmp_path)
    tree = lay_out(tmp_path, runtime)
    with pytest.raises(SetupError, match=r"needs 3\.8"):
        discover(tree, Path(sys.executable))
    library, content = (
        tree / ".build_release/lib/libcaffe.so",
        Path(runtime.caffe.library).read_bytes(),
    )
    library.unlink()
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{runtime.caffe.prefix}/lib")
    for changed, message in (
        (content.replace(b"GetPythonLayer", b"GetCobolsLayer"), "WITH_PYTHON_LAYER"),
        (content + b"another build", "Build pycaffe again"),
    ):
        library.write_bytes(changed)
        with pytest.raises(SetupError, match=message):
            discover(tree)
    library.write_bytes(content)
    module = Path(runtime.caffe.pycaffe, "caffe/_caffe.so").read_bytes()
    (tree / "python/caffe").unlink()
    (tree / "python/caffe").mkdir()
    (tree / "python/caffe/_caffe.so").write_bytes(module.replace(b"libpython3.8", b"libpython2.7"))
    (tmp_path / "libpython2.7.so.1.0").symlink_to(f"{runtime.caffe.prefix}/lib/libpython3.8.so.1.0")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}:{runtime.caffe.prefix}/lib")
    with pytest.raises(SetupError, match=r"is for Python 2\.7"):
        discover(tree)
