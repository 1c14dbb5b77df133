"""densegcrf.torch. PyTorch is optional, so these skip without it; CI installs it."""

import numpy as np
import pytest

import reference
import sparse_reference
from reference import error, problem

torch = pytest.importorskip("torch")
from densegcrf.core import library  # noqa: E402
from densegcrf.torch import dense_gcrf, sparse_gcrf  # noqa: E402


@pytest.fixture(params=["cpu", "cuda"])
def tensors(request):
    """Puts arrays on each device in turn."""
    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("there is no GPU")
        try:
            library.load(True)
        except RuntimeError as missing:
            pytest.skip(str(missing))
    return lambda arrays: [
        torch.tensor(a, device=request.param, requires_grad=True) for a in arrays
    ]


@pytest.mark.parametrize("solver", ["auto", "cg"])
def test_gradcheck(tensors, solver):
    inputs = tensors(problem((2, 3, 2, 3, 2), 10, dtype=float)[:2])
    assert torch.autograd.gradcheck(lambda *both: dense_gcrf(*both, 0.7, solver), inputs)


@pytest.mark.parametrize("potts", [False, True])
def test_the_sparse_function(tensors, potts):
    arrays = sparse_reference.problem((2, 2, 3, 3), 8, potts, dtype=float)
    unary, weights, grad_x = tensors(arrays)
    x = sparse_gcrf(unary, weights, 0.7, 8, potts)
    results = (x, *torch.autograd.grad(x, (unary, weights), grad_x))
    for result, expected in zip(results, sparse_reference.dense(*arrays, 0.7, 8, potts)):
        assert error(result.detach().cpu().numpy(), expected) < 1e-9


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_agrees_with_a_dense_solve(tensors, layout):
    inputs = problem((3, 53, 3, 9, 7), 1e4)
    unary, embeddings, grad_x = (t.contiguous(memory_format=layout) for t in tensors(inputs))
    x = dense_gcrf(unary, embeddings)
    results = (x, *torch.autograd.grad(x, (unary, embeddings), grad_x))
    for result, expected in zip(results, reference.dense(*inputs)):
        assert error(result.detach().cpu().numpy(), expected) < 1e-5


def test_a_frozen_unary_stream_and_an_in_place_layer_on_top(tensors):
    inputs = problem((1, 4, 2, 3, 3))
    unary, embeddings = tensors(inputs[:2])
    x = dense_gcrf(unary.detach(), embeddings)
    assert x.grad_fn.saved_tensors[0].data_ptr() == embeddings.data_ptr()
    x.mul_(2).sum().backward()
    expected = reference.dense(*inputs[:2], np.full_like(inputs[2], 2))[2]
    assert error(embeddings.grad.cpu().numpy(), expected) < 1e-5


def test_half_precision_is_solved_in_float32(tensors):
    unary, embeddings = tensors(problem((1, 4, 2, 3, 3))[:2])
    narrow = unary.bfloat16(), embeddings.half()
    assert torch.equal(dense_gcrf(*narrow), dense_gcrf(*(tensor.float() for tensor in narrow)))


def test_refusals(tensors):
    unary, embeddings = tensors(problem((1, 4, 2, 3, 3))[:2])
    with pytest.raises(ValueError, match="both be on the CPU"):
        dense_gcrf(unary, embeddings.to("meta"))
    with pytest.raises(ValueError, match="lam has no gradient"):
        dense_gcrf(unary, embeddings, unary.abs().sum())
    loss = dense_gcrf(unary, embeddings).sum()
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(loss, unary, create_graph=True)
    embeddings.data.mul_(2)  # Behind autograd's back.
    with pytest.raises(ValueError, match="have changed"):
        loss.backward()
