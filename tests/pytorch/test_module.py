"""What `DenseGCRF`'s parametrisation promises."""

import re
from pathlib import Path

import pytest
import torch
from torch.nn import functional

from densegcrf.torch import DenseGCRF
from torch_cases import error


def matrices(crf, features, size):
    """Each image's A."""
    narrow, weight, bias = crf.factors(features, size)
    a = functional.conv2d(narrow, weight[:, :, None, None], bias)
    return a.reshape(len(a), crf.dimension, -1).detach().double()


def stiffness(crf, features):
    return torch.linalg.matrix_norm(matrices(crf, features, features.shape[2:]), 2).max() ** 2


@pytest.fixture
def strong():
    crf = DenseGCRF(5, 3, 4)
    crf.embedding.data *= 100
    return crf


def test_it_solves_the_papers_system(route, strong):
    scores, features = torch.randn(2, 3, 6, 7), torch.randn(2, 5, 3, 2)
    a = matrices(strong, features, (6, 7))
    expected = torch.linalg.solve(a.mT @ a + torch.eye(126), scores.double().flatten(1))
    assert error(strong(scores, features).flatten(1), expected) < 1e-5
    assert error(scores.flatten(1), expected) > 0.01


@pytest.mark.parametrize(
    ("channels", "classes", "dimension"), [(1, 1, 1), (3, 2, 32), (512, 21, 8)]
)
@pytest.mark.parametrize("scale", [0, 1e-12, 1, 1e12])
def test_it_starts_as_nearly_the_identity(channels, classes, dimension, scale):
    crf = DenseGCRF(channels, classes, dimension)
    features = (scale * (torch.randn(2, channels, 5, 5) + 3)).requires_grad_()
    scores = torch.randn(2, classes, 9, 9) + 5
    x = crf(scores, features)
    assert stiffness(crf, features) <= 0.01 and error(x, scores) < 0.01
    x.square().sum().backward()
    assert crf.embedding.grad.any() and crf.projection.grad.any() == (scale != 0)
    assert all(tensor.grad.isfinite().all() for tensor in (features, *crf.parameters()))


def test_the_scale_of_the_features_and_the_other_images_dont_matter(strong):
    scores, features = torch.randn(2, 3, 6, 7), torch.randn(2, 5, 3, 4)
    scaled = features * torch.tensor([1e-9, 1e9]).view(2, 1, 1, 1)
    assert error(strong(scores, scaled), strong(scores, features)) < 1e-5
    assert error(strong(scores[:1], features[:1]), strong(scores, features)[:1]) < 1e-5


def test_a_photo_of_many_crops_is_coupled_as_one_crop_is(strong):
    scores, features = torch.randn(1, 3, 6, 7) + 1, torch.randn(1, 5, 6, 7)
    whole = strong(scores.tile(9, 8), features.tile(9, 8))
    assert error(whole, strong(scores, features).tile(9, 8)) < 1e-5


def test_no_weights_make_it_stiffer_than_100():
    crf = DenseGCRF(5, 3)
    for parameter in crf.parameters():
        parameter.data.fill_(1e4)
    assert 99 < stiffness(crf, torch.ones(1, 5, 4, 4)) < 100.01


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_other_types(strong, dtype):
    scores, features = torch.randn(1, 3, 300, 300) + 1, torch.randn(1, 5, 4, 4)
    expected = strong(scores, features)
    x = strong.to(dtype)(scores.to(dtype), features.to(dtype))
    assert x.dtype == dtype and error(x, expected) < 0.01


def test_the_manuals_example():
    names, text = {}, (Path(__file__).parents[2] / "docs/pytorch.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names)
    assert names["crf"].embedding.grad.any()


def test_refusals(strong):
    scores, features = torch.randn(2, 3, 4, 4), torch.randn(2, 5, 4, 4)
    for wrong in ((features, scores), (scores[0], features[0]), (scores[:1], features)):
        with pytest.raises(ValueError, match="scores must be n x 3 x H x W"):
            strong(*wrong)
    with pytest.raises(ValueError, match="at least 1"):
        DenseGCRF(5, 3, 0)


def scenes(count, side, scale):
    """Two objects of random classes. The scores show a class on only half of its object.

    The features tell the four halves apart, but not the classes, so on the other halves no
    function of a pixel's own inputs can beat a guess.
    """
    part = torch.randint(4, (count, side, side))
    labels = torch.randint(3, (count, 2)).gather(1, part.flatten(1) // 2).view_as(part)
    hidden = part % 2 == 1
    scores = 5.0 * functional.one_hot(labels, 3) * ~hidden[..., None]
    scores, features = (t.permute(0, 3, 1, 2) for t in (scores, functional.one_hot(part, 16)))
    scores, features = (t + 0.1 * torch.randn(t.shape) for t in (scores, features))
    return scores, scale * features, labels, hidden


@pytest.mark.parametrize(
    ("optimizer", "options", "scale"),
    [
        (torch.optim.AdamW, {"lr": 3e-4}, 1e3),
        (torch.optim.SGD, {"lr": 0.01, "momentum": 0.9}, 1e-3),
    ],
)
def test_it_learns_what_only_far_pixels_show(optimizer, options, scale):
    crf = DenseGCRF(16, 3)
    optimizer = optimizer(crf.parameters(), **options)
    for _ in range(150):
        scores, features, labels, _ = scenes(4, 6, scale)
        optimizer.zero_grad()
        functional.cross_entropy(crf(scores, features), labels).backward()
        optimizer.step()
    scores, features, labels, hidden = scenes(20, 24, scale)  # 16 times the pixels.
    assert (scores.argmax(1) == labels)[hidden].float().mean() < 0.4
    right = (crf(scores, features).argmax(1) == labels).float()
    assert right[hidden].mean() > 0.9 and right[~hidden].mean() > 0.99
    assert stiffness(crf, features) < 20
