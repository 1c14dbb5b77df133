"""The demo, from an installed wheel. In it, the CRF learns what a unary stream can't."""

import json
import shutil
import site
import sys
from pathlib import Path

from PIL import Image

from commands import environment, execute, needs_caffe

ROOT = Path(__file__).parents[1]
SOURCES = ("cmake", "include", "src", "python")
FILES = ("CMakeLists.txt", "MANIFEST.in", "README.md", "LICENSE", "pyproject.toml", "setup.py")


@needs_caffe
def test_the_crf_makes_far_apart_shapes_agree(tmp_path):
    clone, venv = tmp_path / "clone", tmp_path / "venv"
    for name in SOURCES:
        shutil.copytree(
            ROOT / name, clone / name, ignore=shutil.ignore_patterns("*.so", "*.egg-info")
        )
    for name in FILES:
        shutil.copy(ROOT / name, clone)
    pip = [sys.executable, "-m", "pip"]
    variables = environment(CCACHE_BASEDIR=str(clone))
    execute([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, clone], env=variables)
    shutil.rmtree(clone)
    execute([sys.executable, "-m", "venv", "--without-pip", venv])
    execute(
        [*pip, "--python", venv / "bin/python", "install", "--no-deps", *tmp_path.glob("*.whl")]
    )
    # It borrows the dependencies. Their folder's own .pth files, and so this checkout, stay out.
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(site.getsitepackages()[0])
    command, variables = venv / "bin/densegcrf", environment(PYTHONPATH="")

    execute([command, "demo"], cwd=tmp_path, env=variables)
    assert str(venv) in execute([command, "doctor"], env=variables).stdout.splitlines()[0]
    scores = json.loads((tmp_path / "demo/run/scores.json").read_text())
    assert scores["miou"] > scores["unary"]["miou"] + 0.2
    assert min(Image.open(tmp_path / "demo/demo.png").size) >= 800
