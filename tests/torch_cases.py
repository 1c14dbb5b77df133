"""Small problems for each of the PyTorch functions, and comparisons of tensors."""

import copy
import datetime
import functools

import torch

import reference
from densegcrf.torch import dense_gcrf, factored_gcrf, sparse_gcrf


def confident_gcrf(unary, weights, confidence, lam=0.7):
    return sparse_gcrf(unary, weights, lam, potts=True, confidence=confidence)


FUNCTIONS = {
    "dense": functools.partial(dense_gcrf, lam=0.7),
    "factored": functools.partial(factored_gcrf, lam=0.7),
    "general": functools.partial(sparse_gcrf, lam=0.7, neighbors=4),
    "potts": functools.partial(sparse_gcrf, lam=0.7, neighbors=12, potts=True),
    "confident": confident_gcrf,
}
KINDS = ("dense", "factored", "potts", "confident")  # One for each operator.


def inputs(kind, batch=2, height=4, width=5, dtype=torch.float32):
    """With 3 labels, and D = 2."""
    channels = {"dense": 6, "factored": 4, "general": 18, "potts": 6, "confident": 2}[kind]
    shapes = [(batch, 3, height, width), (batch, channels, height, width)]
    shapes += [(6, 4), (6,)] * (kind == "factored")
    tensors = [torch.randn(shape, dtype=dtype) / 2 for shape in shapes]
    if kind == "confident":
        tensors[1:] = tensors[1].abs() + 0.01, torch.rand_like(tensors[0][:, :1]) + 0.01
    return [tensor.requires_grad_() for tensor in tensors]


def passes(function, tensors, grad_x=None):
    """x, and the gradient by each tensor."""
    tensors = [torch.as_tensor(tensor).detach().requires_grad_() for tensor in tensors]
    x = function(*tensors)
    grad_x = x.detach().cos() if grad_x is None else torch.as_tensor(grad_x)
    return [x.detach(), *torch.autograd.grad(x, tensors, grad_x)]


def error(actual, expected):
    return reference.error(
        *(torch.as_tensor(t).detach().double().numpy() for t in (actual, expected))
    )


def assert_agree(actual, expected, x_limit=1e-5, gradient_limit=1e-4):
    assert len(actual) == len(expected)
    errors = [error(*pair) for pair in zip(actual, expected)]
    assert errors[0] < x_limit and all(each < gradient_limit for each in errors[1:]), errors


def train(module, scores, features, wrap=lambda module: module):
    """How far two steps move each parameter of a copy of the module."""
    trained = wrap(copy.deepcopy(module))
    optimizer = torch.optim.SGD(trained.parameters(), 1.0)
    for _ in range(2):
        optimizer.zero_grad()
        trained(scores, features).square().mean().backward()
        optimizer.step()
    return [after - before for after, before in zip(trained.parameters(), module.parameters())]


def train_as_rank(rank, store, module, scores, features):
    """The same as one of two processes, with half of the batch. A new process can import this."""
    timeout = datetime.timedelta(minutes=2)
    torch.distributed.init_process_group("gloo", store.as_uri(), timeout, world_size=2, rank=rank)
    try:
        wrap = torch.nn.parallel.DistributedDataParallel
        return train(module, scores[rank::2], features[rank::2], wrap)
    finally:
        torch.distributed.destroy_process_group()
