"""Finds the parts of a user's Caffe, and refuses one that would crash with the plugin."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterable

from densegcrf.errors import SetupError

_PROBE = """
import json, site, sys
folders = getattr(site, "getsitepackages", list)() + [site.getusersitepackages()]
print(json.dumps(["%d.%d" % sys.version_info[:2], sys.prefix, folders]))
"""


@dataclass(frozen=True)
class Caffe:
    """Where the parts of a Caffe are.

    Attributes:
        origin: The folder that the user named, or "" for the packaged one.
        pycaffe: The folder that holds the package `caffe`.
        prefix: Its Python's `sys.prefix`, and `sites` are that Python's folders of packages.
        stamp: The library's size and time, which show when it has been rebuilt.
    """

    origin: str
    library: str
    includes: list[str]
    glog: str
    protobuf: str
    protoc: str
    binary: str
    pycaffe: str
    python: str
    prefix: str
    sites: list[str] = field(default_factory=list)
    cuda: bool = False
    stamp: str = ""


def discover(origin: Path, python: Path | None = None) -> Caffe:
    """`origin` is a source tree that Make or CMake has built, its build folder, or a prefix."""
    origin = origin.absolute()
    builds = [origin, origin / "build", origin / ".build_release"]
    library = _first(
        (build / folder / "libcaffe.so" for build in builds for folder in ("lib", "lib64")),
        f"{origin} has no lib/libcaffe.so. Name a built Caffe, or its install prefix; with CMake, "
        "it needs BUILD_SHARED_LIBS=ON.",
    )
    build = library.parents[1]
    trees = [build, origin, *_cmake_paths(build, "CMAKE_HOME_DIRECTORY"), build.parent]
    includes = [
        _first(
            (tree / folder / header for tree in trees for folder in ("include", "src")),
            f"{origin} has no {header}. Name a Caffe that has its headers.",
        ).parents[header.count("/")]
        for header in ("caffe/caffe.hpp", "caffe/proto/caffe.pb.h")
    ]
    binary = _first(
        (build / folder / name for folder in ("tools", "bin") for name in ("caffe", "caffe.bin")),
        f"{origin} has no caffe binary. Build all of Caffe.",
    )
    patterns = ("python/caffe/_caffe.so", "lib*/python*/*-packages/caffe/_caffe.so")
    module = _first(
        (path for tree in trees for pattern in patterns for path in sorted(tree.glob(pattern))),
        f"{origin} has no pycaffe. Build it with `make pycaffe`.",
    )
    content, linked = library.read_bytes(), linked_libraries(library)
    if b"GetPythonLayer" not in content:
        raise SetupError(
            f"{library} has no Python layer, which feeds training. Build it again with "
            "`WITH_PYTHON_LAYER := 1` in Makefile.config, or CMake's BUILD_python_layer=ON."
        )
    glog, protobuf = (_dependency(library, linked, name) for name in ("libglog", "libprotobuf"))
    python, prefix, sites = _python_for(module, library, build, python)
    # A library in PREFIX/lib has its headers in PREFIX/include. The system's need no naming.
    includes += [path.parents[1] / "include" for path in linked.values()]
    protoc = _first(
        [protobuf.parents[1] / "bin/protoc", Path(shutil.which("protoc") or "/usr/bin/protoc")],
        f"there is no protoc for {protobuf}. Install the one that built Caffe.",
    )
    return Caffe(
        origin=str(origin),
        library=str(library),
        includes=[
            str(path)
            for path in dict.fromkeys(includes)
            if path.is_dir() and path != Path("/usr/include")
        ],
        glog=str(glog),
        protobuf=str(protobuf),
        protoc=str(protoc),
        binary=str(binary),
        pycaffe=str(module.parents[1]),
        python=str(python),
        prefix=prefix,
        sites=sites,
        cuda=b"cublasCreate" in content,
        stamp=stamp_of(library),
    )


def stamp_of(library: Path) -> str:
    status = library.stat()
    return f"{status.st_size} {status.st_mtime_ns}"


def linked_libraries(path: Path) -> dict[str, Path]:
    """The shared libraries that this one loads, by name."""
    listing = subprocess.run(["ldd", path.resolve()], capture_output=True, text=True, check=False)
    missing = re.findall(r"(\S+) => not found", listing.stdout)
    if missing or listing.returncode:
        raise SetupError(
            f"{path} can't be loaded: {', '.join(missing) or listing.stderr.strip()} is missing or "
            "broken. Set LD_LIBRARY_PATH as you do to run this Caffe."
        )
    found = re.findall(r"(\S+) => (/.*) \(0x", listing.stdout)
    return {name: Path(os.path.normpath(where)) for name, where in found}


def _first(paths: Iterable[Path], complaint: str) -> Path:
    for path in filter(Path.is_file, paths):
        return path
    raise SetupError(complaint)


def _cmake_paths(build: Path, variable: str) -> list[Path]:
    path = build / "CMakeCache.txt"
    text = os.fsdecode(path.read_bytes()) if path.exists() else ""
    return [Path(value) for value in re.findall(rf"^{variable}:\w+=(.+)$", text, re.MULTILINE)]


def _dependency(library: Path, linked: dict[str, Path], name: str) -> Path:
    return _first(
        (path for key, path in linked.items() if key.startswith(f"{name}.so")),
        f"{library} doesn't link a shared {name}, as a plugin needs. Build Caffe with one.",
    )


def _python_for(
    module: Path, library: Path, build: Path, python: Path | None
) -> tuple[Path, str, list[str]]:
    """The interpreter that pycaffe was built for, with its prefix and its folders of packages."""
    linked = linked_libraries(module)
    own = _dependency(module, linked, "libcaffe")
    if own.read_bytes() != library.read_bytes():
        raise SetupError(f"{module} loads {own}, not {library}. Build pycaffe again.")
    versions = re.findall(r"(?:libpython|libboost_python|-py)(\d)\.?(\d+)", " ".join(linked))
    wanted = ".".join(versions[0]) if versions else None
    if versions and tuple(map(int, versions[0])) < (3, 8):
        raise SetupError(f"{module} is for Python {wanted}. Build Caffe for Python 3.8 or later.")
    name = f"python{wanted or 3}"
    runtimes = (path for key, path in linked.items() if key.startswith("libpython"))
    guesses = [
        *_cmake_paths(build, "PYTHON_EXECUTABLE"),
        *(folder / "bin" / name for folder in (build, *(path.parents[1] for path in runtimes))),
        *map(Path, filter(None, [shutil.which(name)])),
    ]
    named = [Path(shutil.which(python) or python).absolute()] if python else []
    python = _first(named or guesses, f"found no {python or name}. Name pycaffe's with --python.")
    version, prefix, sites = json.loads(_output(python, _PROBE))
    if version != (wanted or version) or tuple(map(int, version.split("."))) < (3, 8):
        raise SetupError(
            f"{python} is Python {version}, and {module} needs {wanted or '3.8 or later'}. Name "
            "that one with --python."
        )
    _output(python, f"import sys; sys.path.insert(0, {str(module.parents[1])!a}); import caffe")
    return python, str(Path(prefix).resolve()), sites


def _output(python: Path, code: str) -> str:
    result = subprocess.run([python, "-E", "-c", code], capture_output=True, text=True, check=False)
    if result.returncode:
        cause = (result.stderr.strip().splitlines() or [f"status {result.returncode}"])[-1]
        raise SetupError(f"{python} can't run pycaffe: {cause}. Mend that, or use --python.")
    return result.stdout
