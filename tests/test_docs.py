"""The manual's examples run."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from commands import densegcrf, needs_caffe
from densegcrf import cli
from densegcrf.data import scenes

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize(
    ("page", "name", "library", "result"),
    [
        ("layer", "embeddings", "numpy", "grad_{}"),
        ("sparse", "weights", "numpy", "grad_{}"),
        ("sparse", "weights", "torch", "{}.grad"),
    ],
)
def test_example(page, name, library, result):
    pytest.importorskip(library)
    names, text = {}, (DOCS / f"{page}.md").read_text(encoding="utf-8")
    exec(re.search(rf"```python\n(import {library}.*?)```", text, re.DOTALL)[1], names)
    assert eval(result.format(name), names).shape == names[name].shape


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("densegcrf ")]


PAGES = sorted([*DOCS.glob("*.md"), *DOCS.parent.glob("models/*.md"), DOCS.parent / "README.md"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for words in commands(page):
        assert cli.parse(words).handler
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@needs_caffe
def test_the_walk_from_training_to_deployment(tmp_path):
    for name, seed in (("train", 0), ("val", 1)):
        scenes.write_set(tmp_path / "data", name, 2, seed)
    shutil.copytree(tmp_path / "data/images", tmp_path / "more_photos")
    shutil.copy(tmp_path / "data/images/val_0000.png", tmp_path / "photo.jpg")
    walk = [c for page in ("training", "prediction") for c in commands(DOCS / f"{page}.md")]
    for words in (words for words in walk if "runs/mine" in words):
        quick = ["--backbone", "tiny", "--iterations", 2, 2] * (words[0] == "train")
        densegcrf(*words, *quick, cwd=tmp_path)
    for made in (
        "runs/potts/report.html",
        "runs/tuned/report.html",
        "labels/photo.png",
        "report.html",
        "model/dense_crf.json",
        "model/refine.json",
    ):
        assert (tmp_path / made).exists()
