"""The one place that names an engine."""

from __future__ import annotations

from densegcrf.runs.engine import Engine
from densegcrf.runtime.devices import Device


def engine_on(device: Device | None) -> Engine:
    """Only now is a framework imported."""
    from densegcrf.training.engine import CaffeEngine

    return CaffeEngine(device or Device.choose())
