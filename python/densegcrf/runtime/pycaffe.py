"""Loads the plugin into this process's pycaffe."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from densegcrf.errors import SetupError


def open_plugin() -> ctypes.CDLL:
    """Opening the library registers its layers. Opening it again does nothing."""
    path = os.environ.get("DENSEGCRF_PLUGIN")
    if not path:
        raise SetupError(
            "this Python has no Caffe plugin. Start the script with `densegcrf run python`."
        )
    return ctypes.CDLL(path)


def load_plugin() -> None:
    """Imports pycaffe, and registers the plugin's layers in it."""
    open_plugin()
    import caffe  # noqa: F401


def quiet_caffe() -> Any:
    """pycaffe with the plugin. Unless it was imported before, Caffe logs nothing but errors."""
    os.environ.setdefault("GLOG_minloglevel", "2")
    load_plugin()
    import caffe

    return caffe
