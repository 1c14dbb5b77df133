"""Builds the Caffe plugin with CMake, once for each Caffe, toolchain and state of its sources."""

from __future__ import annotations

import dataclasses
import json
import logging
import os
import shutil
import tempfile
from pathlib import Path

from densegcrf import atomic
from densegcrf.runtime import cache, hardware, toolchain
from densegcrf.runtime.discovery import Caffe, stamp_of
from densegcrf.runtime.steps import run_step
from densegcrf.runtime.toolchain import Toolchain

LIBRARY = "libdensegcrf_caffe.so"

log = logging.getLogger(__name__)


def source_folder() -> Path:
    """An installed package carries the sources; an editable one uses its checkout's."""
    here = Path(__file__).resolve().parent
    return here / "sources" if (here / "sources").is_dir() else here.parents[2]


def folder_for(caffe: Caffe, tools: Toolchain) -> Path:
    """Where the plugin from today's sources, for this Caffe and these tools, is or will be."""
    root = source_folder()
    files = [Path(__file__), root / "CMakeLists.txt"]
    for name in ("cmake", "include", "src"):
        files += sorted(path for path in (root / name).rglob("*") if path.is_file())
    built_with = json.dumps(dataclasses.asdict(tools)).encode()
    return cache.entry("plugin", [_identity(caffe), built_with, *map(Path.read_bytes, files)])


def tools_for(caffe: Caffe) -> Toolchain:
    """Those of the plugin in use, or else those that would build one now.

    So what `densegcrf setup` built also serves in a shell, or on a node, that has other tools.
    """
    return _tools_in_use(caffe) or toolchain.detect(caffe)


def ensure(caffe: Caffe, tools: Toolchain) -> Path:
    """Builds the plugin unless that is done, makes it the one in use, and returns its folder."""
    folder = folder_for(caffe, tools)
    cache.make_once(folder, lambda empty: _build(caffe, tools, empty))
    if _recorded(caffe) != tools:
        atomic.write_json(_record(caffe), dataclasses.asdict(tools))
    return folder


def _tools_in_use(caffe: Caffe) -> Toolchain | None:
    tools = _recorded(caffe)
    return tools if tools and cache.is_finished(folder_for(caffe, tools)) else None


def _recorded(caffe: Caffe) -> Toolchain | None:
    try:
        return Toolchain(**json.loads(_record(caffe).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _record(caffe: Caffe) -> Path:
    return cache.entry("toolchain", [_identity(caffe)]).with_suffix(".json")


def _identity(caffe: Caffe) -> bytes:
    library = Path(caffe.library).resolve()
    return os.fsencode(f"{library} {library.exists() and stamp_of(library)}")


def _build(caffe: Caffe, tools: Toolchain, folder: Path) -> None:
    import cmake

    log.info("Building the plugin (%s)", "a few minutes" if caffe.cuda else "about a minute")
    program = Path(cmake.CMAKE_BIN_DIR) / "cmake"
    settings = {
        "CAFFE_PREFIX": Path(caffe.library).parents[1],
        "CAFFE_INCLUDE_DIRS": ";".join(caffe.includes),
        "caffe_LIBRARY": caffe.library,
        "glog_LIBRARY": caffe.glog,
        "protobuf_LIBRARY": caffe.protobuf,
        "PROTOC": caffe.protoc,
        **tools.settings,
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    with tempfile.TemporaryDirectory(prefix="densegcrf-") as scratch:
        run_step(
            "configure the plugin's build",
            [program, "-S", source_folder(), "-B", scratch, *options],
            {**os.environ, **tools.variables},
        )
        jobs = str(hardware.cores())
        run_step("build the plugin", [program, "--build", scratch, "--parallel", jobs])
        shutil.copy(Path(scratch, LIBRARY), folder)
    load = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"
    run_step(
        "load the plugin that was just built", [caffe.python, "-I", "-c", load, folder / LIBRARY]
    )
