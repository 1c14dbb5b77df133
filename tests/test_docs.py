"""The manual's examples of the Python interfaces run."""

import re
from pathlib import Path

import pytest

TEXT = (Path(__file__).parents[1] / "docs/layer.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("library", "result"), [("numpy", "grad_embeddings"), ("torch", "embeddings.grad")]
)
def test_example(library, result):
    pytest.importorskip(library)
    names = {}
    exec(re.search(rf"```python\n(import {library}.*?)```", TEXT, re.DOTALL)[1], names)
    assert eval(result, names).shape == names["embeddings"].shape
