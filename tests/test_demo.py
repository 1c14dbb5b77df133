"""The demo is the test that the CRF learns what a unary stream can't."""

import json

from PIL import Image

from commands import densegcrf, needs_caffe


@needs_caffe
def test_the_crf_makes_far_apart_shapes_agree(tmp_path):
    densegcrf("demo", "--out", tmp_path)
    scores = json.loads((tmp_path / "run/scores.json").read_text())
    assert scores["miou"] > scores["unary"]["miou"] + 0.2
    assert min(Image.open(tmp_path / "demo.png").size) >= 800
