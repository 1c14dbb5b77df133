"""What the three functions compute and refuse, by the core and by the tensor formulas."""

import functools

import pytest
import torch

import reference
import sparse_reference
from densegcrf.torch import dense_gcrf, factored_gcrf, sparse_gcrf
from torch_cases import (
    FUNCTIONS,
    KINDS,
    assert_agree,
    error,
    inputs,
    passes,
)


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_gradcheck(route, kind):
    tensors = inputs(kind, 2, 3, 3, torch.float64)
    assert torch.autograd.gradcheck(FUNCTIONS[kind], tensors, fast_mode=True)


@pytest.mark.parametrize("kind", reference.KINDS)
@pytest.mark.parametrize("stiffness", [1e-4, 1, 1e4, 1e8])
def test_dense(route, kind, stiffness):
    *tensors, grad_x = arrays = reference.problem((2, 13, 3, 9, 7), stiffness, kind, lam=0.7)
    assert_agree(passes(FUNCTIONS["dense"], tensors, grad_x), reference.spectral(*arrays, 0.7))


@pytest.mark.parametrize("kind", reference.FACTORED_KINDS)
@pytest.mark.parametrize("stiffness", [1e-4, 1, 1e4, 1e6])
def test_factored(route, kind, stiffness):
    *tensors, grad_x = arrays = reference.factored_problem((2, 12, 8, 3, 7, 6), stiffness, kind)
    assert_agree(passes(factored_gcrf, tensors, grad_x), reference.factored(*arrays))


def test_scores_along_the_stiffest_direction(route):
    """x is then a ten-thousandth of the scores, so it is the difference of two large terms."""
    _, embeddings, grad_x = reference.problem((2, 4, 3, 7, 6), 1e4, "offset")
    unary = embeddings[:, :3].copy()
    expected = reference.spectral(unary, embeddings, grad_x)
    assert_agree(passes(dense_gcrf, (unary, embeddings), grad_x), expected)


def test_factored_takes_a_convolutions_weight_and_no_bias(route):
    unary, features, weight, _ = inputs("factored", dtype=torch.float64)
    tensors = unary, features, weight[:, :, None, None]
    expected = passes(lambda b, *both: dense_gcrf(b, torch.conv2d(*both)), tensors)
    assert_agree(passes(factored_gcrf, tensors), expected, 1e-10, 1e-9)


@pytest.mark.parametrize(("neighbors", "potts"), sparse_reference.VARIANTS)
@pytest.mark.parametrize(
    ("shape", "scale", "kind"),
    [((2, 3, 4, 5), 1, "holes"), ((1, 2, 4, 3), 1e4, "mixed"), ((1, 2, 1, 2), 1, "positive")],
)
def test_sparse(route, neighbors, potts, shape, scale, kind):
    *tensors, grad_x = arrays = sparse_reference.problem(shape, neighbors, potts, scale, kind)
    function = functools.partial(sparse_gcrf, lam=0.7, neighbors=neighbors, potts=potts)
    expected = sparse_reference.dense(*arrays, 0.7, neighbors, potts)
    assert_agree(passes(function, tensors, grad_x), expected)


@pytest.mark.parametrize("neighbors", [4, 8, 12])
@pytest.mark.parametrize(("shape", "scale"), [((2, 3, 4, 5), 1), ((1, 1, 5, 3), 1e4)])
def test_sparse_with_a_confidence(route, neighbors, shape, scale):
    *tensors, grad_x = arrays = sparse_reference.confident_problem(shape, neighbors, scale, "holes")

    def function(unary, weights, confidence):
        return sparse_gcrf(unary, weights, 0.7, neighbors, True, confidence=confidence)

    assert_agree(passes(function, tensors, grad_x), sparse_reference.with_confidence(*arrays, 0.7))


def test_the_gradient_by_the_confidence_alone(route):
    unary, weights, confidence = tensors = inputs("confident")
    x = FUNCTIONS["confident"](unary.detach(), weights.detach(), confidence)
    (found,) = torch.autograd.grad(x, confidence, x.detach().cos())
    assert error(found, passes(FUNCTIONS["confident"], tensors)[3]) < 1e-6


def test_refusals_of_confidences(route):
    unary, weights, confidence = inputs("confident")
    for message, tensors in [
        ("positive", (weights, 0 * confidence)),
        ("NaN", (weights, confidence * torch.nan)),
        ("infinity", (weights, confidence / 0)),
        ("negative", (-weights, confidence)),
        ("confidence n x 1 x H x W", (weights, confidence[:1])),
    ]:
        with pytest.raises(ValueError, match=message):
            FUNCTIONS["confident"](unary, *tensors)
    with pytest.raises(ValueError, match="Set potts"):
        sparse_gcrf(unary, weights, confidence=confidence)


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_the_formulas_agree_with_the_core(request, kind):
    tensors = inputs(kind, 3, 17, 12)
    core = passes(FUNCTIONS[kind], tensors)
    request.getfixturevalue("formulas")
    assert_agree(passes(FUNCTIONS[kind], tensors), core)


@pytest.mark.parametrize("stiffness", [1, 1e4])
def test_rough_matrix_products_dont_spoil_the_formula(formulas, monkeypatch, stiffness):
    """Rounds each float32 product's operands to TF32's 10 bits, as a GPU may."""
    *tensors, grad_x = arrays = reference.factored_problem((2, 12, 8, 3, 7, 6), stiffness)

    def rough(tensor):
        is_float32 = tensor.dtype == torch.float32
        return (tensor.view(torch.int32) & -8192).view(torch.float32) if is_float32 else tensor

    for product in ("__matmul__", "bmm"):
        monkeypatch.setattr(torch.Tensor, product, lambda a, b: rough(a).matmul(rough(b)))
    with torch.autocast("cpu"):
        assert_agree(passes(factored_gcrf, tensors, grad_x), reference.factored(*arrays))


@pytest.mark.parametrize("kind", ["dense", "factored"])
def test_the_formulas_waits_dont_grow_with_the_batch(formulas, kind):
    def waits(batch):
        with torch.profiler.profile() as profile:
            passes(FUNCTIONS[kind], [tensor / 4 for tensor in inputs(kind, batch)])
        return sum(event.name == "aten::_local_scalar_dense" for event in profile.events())

    assert 0 < waits(1) == waits(8) <= 3


@pytest.mark.parametrize("kind", KINDS)
def test_any_layout_and_narrow_types(route, kind):
    unary, second, *rest = inputs(kind)
    narrow = unary.bfloat16().contiguous(memory_format=torch.channels_last), second.half()
    expected = FUNCTIONS[kind](*(tensor.float().contiguous() for tensor in narrow), *rest)
    assert torch.equal(FUNCTIONS[kind](*narrow, *rest), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_frozen_unary_stream_and_an_in_place_layer_on_top(route, kind):
    unary, *pairwise = tensors = inputs(kind, dtype=torch.float64)
    x = FUNCTIONS[kind](unary.detach(), *pairwise)
    assert pairwise[0].data_ptr() in [tensor.data_ptr() for tensor in x.grad_fn.saved_tensors]
    x.mul_(2).sum().backward()
    expected = passes(FUNCTIONS[kind], tensors, torch.full_like(x, 2))[2:]
    assert all(error(tensor.grad, each) < 1e-9 for tensor, each in zip(pairwise, expected))


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_batch_and_zeros(route, kind):
    x, *gradients = passes(FUNCTIONS[kind], inputs(kind, batch=0))
    assert x.shape == (0, 3, 4, 5) and not any(gradient.any() for gradient in gradients)
    unary, *pairwise = inputs(kind)
    assert not any(t.any() for t in passes(FUNCTIONS[kind], [0 * unary, *pairwise], 0 * unary))
    zeros = [0 * tensor for tensor in pairwise]
    if kind == "confident":
        zeros[1] = pairwise[1]
    assert error(FUNCTIONS[kind](unary, *zeros), unary / 0.7) < 1e-6


@pytest.mark.parametrize("kind", KINDS)
def test_refusals(route, kind):
    function, (unary, second, *rest) = FUNCTIONS[kind], inputs(kind)
    for message, tensors, options in [
        ("on one device", (unary, second.to("meta")), {}),
        ("must hold floats", (unary.long(), second), {}),
        ("lam has no gradient", (unary, second), {"lam": unary.abs().sum()}),
        ("lambda must be positive", (unary, second), {"lam": 0}),
        ("n x L x H x W", (unary, second[:1]), {}),
        ("n x L x H x W", (unary, second.mT), {}),
        (None, (unary, second[:, 1:]), {}),
        ("NaN or infinity", (unary, second / 0), {}),
        ("NaN or infinity", (unary * torch.nan, second), {}),
    ]:
        with pytest.raises(ValueError, match=message):
            function(*tensors, *rest, **options)
    with pytest.raises(RuntimeError, match=r"ill-conditioned|did not converge"):
        function(unary, second.abs() * 1e15, *rest)


def test_refusals_of_options(route):
    with pytest.raises(ValueError, match="solver must be"):
        dense_gcrf(*inputs("dense"), solver="lu")
    with pytest.raises(ValueError, match="neighbors must be"):
        sparse_gcrf(*inputs("general"), neighbors=4.5)
    with pytest.raises(ValueError, match="max_steps"):
        sparse_gcrf(*inputs("general"), max_steps=0)
    with pytest.raises(RuntimeError, match="did not converge"):
        sparse_gcrf(*inputs("general"), max_steps=2)


def test_the_core_notices_a_change_behind_autograds_back():
    unary, embeddings = inputs("dense")
    loss = dense_gcrf(unary, embeddings, solver="cg").sum()
    embeddings.data.mul_(2)
    with pytest.raises(ValueError, match="have changed"):
        loss.backward()
