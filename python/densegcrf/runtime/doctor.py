"""Says what is in use and what is missing. It installs nothing."""

from __future__ import annotations

import json
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Iterator, NamedTuple

from densegcrf.core import library
from densegcrf.errors import SetupError
from densegcrf.runtime import cache, caffes, discovery, launch, plugin

_WIDTHS = {"avx512": "512 bits", "avx2": "256 bits", "baseline": "128 bits"}
_SET_UP = "Run `densegcrf setup`."


class Finding(NamedTuple):
    topic: str
    state: str
    remedy: str = ""


def examine() -> Iterator[Finding]:
    yield Finding("densegcrf", f"{Path(__file__).parents[1]}")
    yield Finding("Python", f"{platform.python_version()}, {sys.executable}")
    try:
        kernels = library.instruction_set()
        yield Finding("vector width", f"{_WIDTHS[kernels]} ({kernels})")
    except (SetupError, ValueError, OSError) as error:
        yield Finding("solver", "can't be loaded", str(error))
    try:
        yield from _examine_caffe(caffes.chosen())
    except SetupError as error:
        yield Finding("Caffe", "can't be used", str(error))


def _examine_caffe(caffe: discovery.Caffe) -> Iterator[Finding]:
    if not (caffe.origin or cache.is_finished(Path(caffe.prefix))):
        plugin.tools_for(caffe)  # It names a missing compiler.
        yield Finding("Caffe", "not installed", f"{_SET_UP} It takes --caffe PATH for your own.")
        return
    kind = "CUDA" if caffe.cuda else "CPU only"
    yield Finding(
        "Caffe",
        f"{caffe.origin or caffe.prefix} ({'yours' if caffe.origin else 'packaged'}, {kind})",
    )
    linked = discovery.linked_libraries(Path(caffe.library))
    blas = {path.resolve().name for name, path in linked.items() if "blas" in name or "mkl" in name}
    yield Finding("BLAS", ", ".join(sorted(blas)) or "linked into Caffe")
    tools = plugin.tools_for(caffe)
    yield Finding("compilers", tools.summary)
    folder = plugin.folder_for(caffe, tools)
    if not cache.is_finished(folder):
        yield Finding("plugin", "not built for this Caffe and this densegcrf", _SET_UP)
        return
    yield Finding("plugin", str(folder))
    command, environment = launch.python_call("from densegcrf.runtime.checkup import main; main()")
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    for line in result.stdout.splitlines():
        if line.startswith("["):
            yield Finding(*json.loads(line))
    if result.returncode:
        # After a failed check, which may hold CUDA's error, Caffe prints a stack trace.
        failed = re.findall(r"^F\d+ [^\]]*\] (.*)", result.stderr, re.MULTILINE)
        cause = (failed or result.stderr.strip().splitlines() or [""])[-1]
        yield Finding(
            "layers",
            f"their check ended with status {result.returncode}: {cause}",
            "Build Caffe for this GPU, and with the plugin's compilers. Then run `densegcrf setup`."
            if caffe.cuda
            else "Build Caffe with the compiler that built the plugin, and run `densegcrf setup`.",
        )
