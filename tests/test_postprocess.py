"""The search for the dense CRF's settings, and their file."""

import pytest

from densegcrf.errors import InputError
from densegcrf.inference.postprocess import DenseCRF


def test_the_search_finds_a_better_setting_and_keeps_the_defaults_on_a_tie():
    best = DenseCRF.tuned(lambda s: -abs(s.bilateral_xy - 19) - abs(s.gaussian_weight - 1))
    assert best == DenseCRF(bilateral_xy=20, gaussian_weight=1)


def test_each_kind_of_scores_keeps_its_own_settings(tmp_path):
    path = tmp_path / "dense_crf.json"
    DenseCRF(bilateral_xy=8).write(path, "unary")
    assert DenseCRF.read(path, "crf") == DenseCRF()
    DenseCRF(bilateral_rgb=6).write(path, "crf")
    assert DenseCRF.read(path, "unary") == DenseCRF(bilateral_xy=8)
    for text in ("{", '{"crf": {"sigma": 1}}', '{"crf": {"bilateral_xy": 0}}'):
        path.write_text(text)
        with pytest.raises(InputError, match="Correct it, or delete it"):
            DenseCRF.read(path, "crf")
