"""Builds the Caffe plugin with CMake."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from densegcrf.errors import SetupError
from densegcrf.runtime import cache
from densegcrf.runtime.steps import run_step

LIBRARY = "libdensegcrf_caffe.so"


def source_folder() -> Path:
    """An installed package carries the sources; an editable one uses its checkout's."""
    here = Path(__file__).resolve().parent
    return here / "sources" if (here / "sources").is_dir() else here.parents[2]


def folder_for(prefix: Path) -> Path:
    """Where the plugin built from today's sources for this Caffe is, or will be."""
    root = source_folder()
    files = [Path(__file__), root / "CMakeLists.txt"]
    for name in ("cmake", "include", "src"):
        files += sorted(path for path in (root / name).rglob("*") if path.is_file())
    return cache.entry("plugin", [os.fsencode(prefix), *(path.read_bytes() for path in files)])


def require_tools() -> None:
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


def build(prefix: Path, folder: Path) -> None:
    """Puts the plugin in an empty folder, beside a `caffe` command that loads it."""
    import cmake

    print("Building the plugin (about a minute)", file=sys.stderr)
    program = Path(cmake.CMAKE_BIN_DIR) / "cmake"
    with tempfile.TemporaryDirectory(prefix="densegcrf-") as scratch:
        run_step(
            "configure the plugin's build",
            [program, "-S", source_folder(), "-B", scratch, f"-DCAFFE_PREFIX={prefix}"],
        )
        jobs = str(len(os.sched_getaffinity(0)))
        run_step("build the plugin", [program, "--build", scratch, "--parallel", jobs])
        shutil.copy(Path(scratch, LIBRARY), folder)
    run_step(
        "load the plugin that was just built",
        [
            prefix / "bin" / "python",
            "-I",
            "-c",
            "import ctypes, sys; ctypes.CDLL(sys.argv[1])",
            folder / LIBRARY,
        ],
    )
    _write_caffe_command(prefix, folder)


def _write_caffe_command(prefix: Path, folder: Path) -> None:
    # LD_PRELOAD splits at spaces, so it gets the bare name, and the search path gets the folder.
    command = folder / "bin" / "caffe"
    command.parent.mkdir()
    here, caffe = shlex.quote(str(folder)), shlex.quote(str(prefix / "bin" / "caffe"))
    script = (
        "#!/bin/sh\n"
        f'export LD_LIBRARY_PATH={here}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"\n'
        f'export LD_PRELOAD="{LIBRARY}${{LD_PRELOAD:+:$LD_PRELOAD}}"\n'
        f'exec {caffe} "$@"\n'
    )
    command.write_bytes(os.fsencode(script))
    command.chmod(0o755)
