"""Exact, fully connected Gaussian CRFs for segmentation."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from densegcrf.core.dense import Solution, solve
    from densegcrf.core.factored import solve_factored
    from densegcrf.core.sparse import solve_sparse
    from densegcrf.cutouts.api import cutout
    from densegcrf.inference.refinement import refine
    from densegcrf.runtime.pycaffe import load_plugin
    from densegcrf.workflows.predictor import Predictor

__all__ = [
    "Predictor",
    "Solution",
    "cutout",
    "load_plugin",
    "refine",
    "solve",
    "solve_factored",
    "solve_sparse",
]

# Imported on first use, so that the command line starts without NumPy.
_HOMES = {
    "Predictor": "workflows.predictor",
    "Solution": "core.dense",
    "cutout": "cutouts.api",
    "load_plugin": "runtime.pycaffe",
    "refine": "inference.refinement",
    "solve": "core.dense",
    "solve_factored": "core.factored",
    "solve_sparse": "core.sparse",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value
