"""Loads the plugin into this process's pycaffe."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

from densegcrf.errors import SetupError
from densegcrf.runtime import discovery, plugin


def open_plugin(quiet: bool = True) -> ctypes.CDLL:
    """The first call registers the layers, and if `quiet` has Caffe log nothing but errors."""
    if quiet:
        os.environ.setdefault("GLOG_minloglevel", "2")
    if not os.environ.get("DENSEGCRF_PLUGIN"):
        os.environ["DENSEGCRF_PLUGIN"] = str(_plugin_for_this_python())
    return ctypes.CDLL(os.environ["DENSEGCRF_PLUGIN"])


def _plugin_for_this_python() -> Path:
    """Built, if need be, for the Caffe that this script would import."""
    spec = importlib.util.find_spec("caffe")
    if spec is None or spec.origin is None:
        raise SetupError(
            "this Python has no pycaffe. Start the script with `densegcrf run python`, or put your "
            "Caffe's python folder on PYTHONPATH."
        )
    packages = Path(spec.origin).parents[1]
    origin = packages.parent if packages.name == "python" else packages.parents[2]
    caffe = discovery.discover(origin, Path(sys.executable))
    return plugin.ensure(caffe, plugin.tools_for(caffe)) / plugin.LIBRARY


def load_plugin() -> None:
    """Imports pycaffe, and registers the plugin's layers in it."""
    open_plugin(quiet=False)
    import caffe  # noqa: F401


def quiet_caffe() -> Any:
    """pycaffe with the plugin. Unless it was imported before, Caffe logs nothing but errors."""
    open_plugin()
    import caffe

    return caffe
