"""PyTorch is optional, so these tests are left out without it. CI installs it."""

import importlib.util
import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["test_*.py"]


@pytest.fixture
def formulas(monkeypatch):
    """CPU tensors take the route of every other device's."""
    monkeypatch.setattr("densegcrf.torch.operators.NATIVE", False)


@pytest.fixture(params=["core", "formulas"])
def route(request):
    if request.param == "formulas":
        request.getfixturevalue("formulas")
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    import torch

    torch.manual_seed(0)
