"""The manual's examples of the Python interfaces run."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize(("page", "name"), [("layer", "embeddings"), ("sparse", "weights")])
@pytest.mark.parametrize(("library", "result"), [("numpy", "grad_{}"), ("torch", "{}.grad")])
def test_example(page, name, library, result):
    pytest.importorskip(library)
    names, text = {}, (DOCS / f"{page}.md").read_text(encoding="utf-8")
    exec(re.search(rf"```python\n(import {library}.*?)```", text, re.DOTALL)[1], names)
    assert eval(result.format(name), names).shape == names[name].shape
