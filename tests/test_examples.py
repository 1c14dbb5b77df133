"""The scripts in examples/."""

import json
from pathlib import Path

from commands import densegcrf, needs_caffe


@needs_caffe
def test_the_crf_lowers_the_error_of_a_regression():
    output = densegcrf("run", "python", Path(__file__).parents[1] / "examples/depth.py").stdout
    errors = json.loads(output[output.index("{") :])
    assert errors["crf"] < 0.85 * errors["unary"] < 0.85  # Guessing the mean gives 1.
