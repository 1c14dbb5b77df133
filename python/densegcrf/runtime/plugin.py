"""Builds the Caffe plugin with CMake."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from pathlib import Path

from densegcrf.errors import SetupError
from densegcrf.runtime import cache
from densegcrf.runtime.caffes import Caffe, stamp_of
from densegcrf.runtime.steps import run_step

LIBRARY = "libdensegcrf_caffe.so"


def source_folder() -> Path:
    """An installed package carries the sources; an editable one uses its checkout's."""
    here = Path(__file__).resolve().parent
    return here / "sources" if (here / "sources").is_dir() else here.parents[2]


def folder_for(caffe: Caffe) -> Path:
    """Where the plugin built from today's sources for this Caffe is, or will be."""
    root = source_folder()
    files = [Path(__file__), root / "CMakeLists.txt"]
    for name in ("cmake", "include", "src"):
        files += sorted(path for path in (root / name).rglob("*") if path.is_file())
    library = Path(caffe.library).resolve()
    against = f"{library} {library.exists() and stamp_of(library)}"
    return cache.entry("plugin", [os.fsencode(against), *(path.read_bytes() for path in files)])


def require_tools(cuda: bool = False) -> None:
    if cuda and not shutil.which(os.environ.get("CUDACXX", "nvcc")):
        raise SetupError(
            "this Caffe uses CUDA, so the plugin needs nvcc. Put the one that built Caffe on the "
            "PATH, or name it in CUDACXX."
        )
    compiler = os.environ.get("CXX", "").strip()
    candidates = [compiler, compiler.split()[0]] if compiler else ["c++", "g++", "clang++"]
    if not any(map(shutil.which, candidates)):
        named = f" (CXX names {compiler})" if compiler else ""
        raise SetupError(
            f"the plugin needs a C++17 compiler, and none was found{named}. Install g++ "
            "(`apt install g++` or `dnf install gcc-c++`), or set CXX to your compiler."
        )
    if not shutil.which("make"):
        raise SetupError("the plugin is built with make, which was not found. Install make.")


def build(caffe: Caffe, folder: Path) -> None:
    """Puts the plugin in an empty folder."""
    import cmake

    print("Building the plugin (about a minute)", file=sys.stderr)
    program = Path(cmake.CMAKE_BIN_DIR) / "cmake"
    settings = {
        "CAFFE_PREFIX": Path(caffe.library).parents[1],
        "CAFFE_INCLUDE_DIRS": ";".join(caffe.includes),
        "caffe_LIBRARY": caffe.library,
        "glog_LIBRARY": caffe.glog,
        "protobuf_LIBRARY": caffe.protobuf,
        "PROTOC": caffe.protoc,
        "DENSEGCRF_CUDA": "ON" if caffe.cuda else "OFF",
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    with tempfile.TemporaryDirectory(prefix="densegcrf-") as scratch:
        run_step(
            "configure the plugin's build",
            [program, "-S", source_folder(), "-B", scratch, *options],
        )
        jobs = str(len(os.sched_getaffinity(0)))
        run_step("build the plugin", [program, "--build", scratch, "--parallel", jobs])
        shutil.copy(Path(scratch, LIBRARY), folder)
    run_step(
        "load the plugin that was just built",
        [
            caffe.python,
            "-I",
            "-c",
            "import ctypes, sys; ctypes.CDLL(sys.argv[1])",
            folder / LIBRARY,
        ],
    )
