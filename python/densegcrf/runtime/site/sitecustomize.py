"""Python imports this as it starts, in any program that `densegcrf run` launches.

It gives that Python the caller's densegcrf package without the rest of the caller's
site-packages, and registers the plugin's layers whenever Caffe is imported.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == "densegcrf":
            return PathFinder.find_spec(name, [str(Path(__file__).parents[3])])
        if name == "caffe._caffe":
            from densegcrf.runtime.pycaffe import open_plugin

            open_plugin()
        return None


sys.meta_path.insert(0, _Finder())
