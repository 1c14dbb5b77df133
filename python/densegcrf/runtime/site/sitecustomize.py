"""Python imports this as it starts, in any program that `densegcrf run` launches.

It gives that Python the caller's densegcrf package without the rest of the caller's
site-packages, and registers the plugin's layers whenever Caffe is imported.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == "densegcrf":
            return PathFinder.find_spec(name, [str(Path(__file__).parents[3])])
        if name == "caffe" and "DENSEGCRF_PYCAFFE" in os.environ:
            return PathFinder.find_spec(name, [os.environ["DENSEGCRF_PYCAFFE"]])
        if name == "caffe._caffe":
            from densegcrf.runtime.pycaffe import open_plugin

            open_plugin(quiet=False)
        return None


sys.meta_path.insert(0, _Finder())
if Path(sys.prefix).resolve() != Path(
    os.environ.get("DENSEGCRF_PREFIX", sys.prefix)
).resolve() and "libdensegcrf_caffe" in os.environ.get("LD_PRELOAD", ""):
    # The Python inside the caffe binary knows nothing of the user's virtual environment.
    sys.path[1:1] = filter(None, os.environ.get("DENSEGCRF_SITES", "").split(os.pathsep))
