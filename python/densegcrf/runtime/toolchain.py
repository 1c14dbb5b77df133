"""Chooses the compilers that build the plugin, and the GPU architectures that it is built for."""

from __future__ import annotations

import logging
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable

from densegcrf.errors import SetupError
from densegcrf.runtime import hardware
from densegcrf.runtime.discovery import Caffe, linked_libraries

# CMake reads these by itself.
_FLAGS = ("CXXFLAGS", "LDFLAGS", "CUDAFLAGS", "CUDAHOSTCXX")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Toolchain:
    """Whatever decides how the plugin's sources are compiled.

    Attributes:
        summary: The compilers' versions and the architectures, for people.
        variables: For CMake's environment, and `settings` for its command line.
    """

    summary: str
    variables: dict[str, str]
    settings: dict[str, str]


def detect(caffe: Caffe) -> Toolchain:
    """From this machine and this environment. It refuses tools that can't build for this Caffe."""
    compiler = _compiler()
    summary = _version(compiler).partition("\n")[0]
    variables = {"CXX": " ".join(compiler), **{name: os.getenv(name, "") for name in _FLAGS}}
    if not shutil.which("make"):
        raise SetupError("the plugin is built with make, which was not found. Install make.")
    if not caffe.cuda:
        return Toolchain(summary, variables, {"DENSEGCRF_CUDA": "OFF"})
    cublas = _cublas_of(caffe)
    nvcc, release = _nvcc_for(cublas)
    _check_headers(nvcc, caffe)
    targets = os.getenv("CUDAARCHS") or ";".join(_architectures(nvcc))
    settings = {
        "DENSEGCRF_CUDA": "ON",
        "CMAKE_CUDA_COMPILER": nvcc,
        "CMAKE_CUDA_ARCHITECTURES": targets,
        "CUDA_cublas_LIBRARY": str(cublas),
    }
    return Toolchain(f"{summary}; {nvcc} {release}, for {targets}", variables, settings)


def _compiler() -> list[str]:
    """The C++ compiler's path, and any words that follow it in CXX."""
    named = os.getenv("CXX", "").strip()
    for program, *words in [[named], named.split()] if named else [["c++"], ["g++"], ["clang++"]]:
        if path := shutil.which(program):
            return [path, *words]
    raise SetupError(
        f"the plugin needs a C++17 compiler, and none was found{named and f' (CXX names {named})'}."
        " Install g++ (`apt install g++` or `dnf install gcc-c++`), or set CXX to your compiler."
    )


def _cublas_of(caffe: Caffe) -> Path:
    for name, path in linked_libraries(Path(caffe.library)).items():
        if re.match(r"libcublas\.so\.\d", name):
            return path
    raise SetupError(
        f"{caffe.library} doesn't link a shared cuBLAS, whose handle the plugin must share. Build "
        "Caffe with one."
    )


def _nvcc_for(cublas: Path) -> tuple[str, str]:
    """The nvcc beside this cuBLAS if there is one, and its version.

    From CUDA 11 on, a toolkit and its cuBLAS have the same major version.
    """
    major = cublas.name.split(".")[2]
    if int(major) < 11:
        raise SetupError(f"this Caffe uses {cublas}. Build it with CUDA 11 or 12, for C++17.")
    # It may be in lib64, lib/x86_64-linux-gnu or targets/x86_64-linux/lib.
    roots = [root for path in (cublas.resolve(), cublas) for root in list(path.parents)[1:4]]
    roots = [root for root in roots if root.parent.name != "targets"]
    named = os.getenv("CUDACXX")
    guesses = [named] if named else [*(str(root / "bin/nvcc") for root in roots), "nvcc"]
    others = []
    for nvcc in dict.fromkeys(filter(None, map(shutil.which, guesses))):
        release = "".join(re.findall(r"\bV(\d[\d.]*)", _version([nvcc]))[:1])
        if release.split(".")[0] == major:
            return nvcc, release
        others.append(f"{nvcc} is {release or 'of no known version'}")
    raise SetupError(
        f"this Caffe uses CUDA {major} ({cublas}), so the plugin needs that toolkit's nvcc, but "
        f"{' and '.join(others) or 'none was found'}. Name the nvcc that built Caffe in CUDACXX."
    )


def _check_headers(nvcc: str, caffe: Caffe) -> None:
    command = [nvcc, "-E", "-x", "cu", os.devnull, *(f"-I{path}" for path in caffe.includes)]
    if os.getenv("CUDAHOSTCXX"):
        command += ["-ccbin", os.environ["CUDAHOSTCXX"]]
    command += [*shlex.split(os.getenv("CUDAFLAGS", "")), "-include", "cublas_v2.h,curand.h"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        remedy = (
            "Install this toolkit's development packages of cuBLAS and cuRAND"
            if re.search(r"cublas_v2\.h|curand\.h", result.stderr)
            else "If it refuses the host compiler, name the one that built Caffe in CUDAHOSTCXX"
        )
        raise SetupError(f"{nvcc} can't build the plugin:\n{result.stderr.strip()}\n{remedy}.")


def _architectures(nvcc: str) -> list[str]:
    """Machine code for this machine's GPUs, or for every generation if it has none.

    PTX alone wouldn't do, since a driver that is older than the toolkit can't load it. The newest
    target has PTX as well, for GPUs that are newer than the toolkit.
    """
    known = _numbers(re.findall(r"'sm_(\d+)'", _output([nvcc, "--help"])))
    if not known:
        raise SetupError(f"{nvcc} lists no architectures. Name yours in CUDAARCHS, such as 86.")
    chosen = set()
    for gpu in _numbers(text.replace(".", "") for text in hardware.gpus("compute_cap")):
        if gpu < known[0]:
            log.warning("A GPU here is sm_%d, which is too old for %s.", gpu, nvcc)
        else:
            chosen.add(max(target for target in known if target <= gpu))
    # Machine code runs on the later GPUs of its generation, which is its number's leading part.
    *older, newest = sorted(chosen or {target // 10: target for target in known[::-1]}.values())
    return [*(f"{target}-real" for target in older), str(newest)]


def _numbers(texts: Iterable[str]) -> list[int]:
    return sorted({int(text) for text in texts if text.strip().isdigit()})


def _version(command: list[str]) -> str:
    return _output([*command, "--version"])


def _output(command: list[str]) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout
