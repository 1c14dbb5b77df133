"""The `caffe`, `python` and `densegcrf` that are first on the PATH under `densegcrf run`."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from densegcrf.runtime import cache, plugin
from densegcrf.runtime.discovery import Caffe

# No file in the current folder may shadow a module.
PRELUDE = "import sys; del sys.path[0]; "
MAIN = "from densegcrf.cli import main; sys.exit(main())"


def folder_for(caffe: Caffe, plugin_folder: Path) -> Path:
    """Writes them, unless that has been done."""
    here, binary, python = map(shlex.quote, (str(plugin_folder), caffe.binary, caffe.python))
    scripts = {
        # LD_PRELOAD splits at spaces, so it gets the bare name, and the search path the folder.
        "caffe": f'export LD_LIBRARY_PATH={here}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"\n'
        f'export LD_PRELOAD="{plugin.LIBRARY}${{LD_PRELOAD:+:$LD_PRELOAD}}"\n'
        # The compiled protobuf module crashes beside the binary's own libprotobuf.
        "export PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=python\n"
        f"exec {binary}",
        "python": f"exec {python}",
        "densegcrf": f"exec {python} -c {shlex.quote(PRELUDE + MAIN)}",
    }

    def write(folder: Path) -> None:
        for name, script in scripts.items():
            (folder / name).write_bytes(os.fsencode(f'#!/bin/sh\n{script} "$@"\n'))
            (folder / name).chmod(0o755)

    folder = cache.entry("commands", map(os.fsencode, scripts.values()))
    cache.make_once(folder, write)
    return folder
