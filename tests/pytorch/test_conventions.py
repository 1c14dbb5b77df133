"""The functions and the module under PyTorch's compilers, transforms and training tools."""

import gc
import sys
import weakref

import pytest
import torch
from torch import func, nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from densegcrf.torch import DenseGCRF, operators
from torch_cases import FUNCTIONS, KINDS, assert_agree, error, inputs, passes, train, train_as_rank

OPERATORS = {
    "dense": ("dense_gcrf", 0.7, "auto", None, 100),
    "factored": ("factored_gcrf", 0.7, True),
    "potts": ("sparse_gcrf", 0.7, 12, True, None, 100),
    "confident": ("confident_gcrf", 0.7, 4, True, None, 100),
}


def trained_module():
    module = DenseGCRF(4, 3, 2)
    module.embedding.data *= 30
    return module


def case(kind, *shape):
    """A function and its inputs, or the module and its."""
    if kind != "module":
        return FUNCTIONS[kind], inputs(kind, *shape)
    scores, features = inputs("factored", *shape)[:2]
    return trained_module(), [scores, features.detach()[:, :, 1:, 2:].clone().requires_grad_()]


every_kind = pytest.mark.parametrize("kind", [*KINDS, "module"])


@pytest.fixture
def solutions(monkeypatch):
    """A weak reference to each solution that is made."""
    made = []
    for solver in (operators.native, operators.formulas):

        def solve(*arguments, original=solver.solve):
            x, solution = original(*arguments)
            made.append(weakref.ref(solution))
            return x, solution

        monkeypatch.setattr(solver, "solve", solve)
    return made


@pytest.mark.parametrize("kind", KINDS)
def test_opcheck(kind):
    name, *options = OPERATORS[kind]
    torch.library.opcheck(getattr(torch.ops.densegcrf, name), (*inputs(kind), *options))


@pytest.mark.parametrize("kind", KINDS)
def test_opcheck_of_the_backward_operator(route, kind):
    name, *options = OPERATORS[kind]
    tensors = [tensor.detach() for tensor in inputs(kind)]
    x, ticket = getattr(torch.ops.densegcrf, name)(*tensors, *options)
    torch.library.opcheck(
        getattr(torch.ops.densegcrf, f"{name}_backward"),
        (x, ticket, [True] * len(tensors), *tensors, *options),
        test_utils=("test_schema", "test_faketensor"),
    )


def test_compile_makes_one_graph_for_all_sizes(solutions):
    module = trained_module()

    def all_of_them(unary, features, weight, bias, planes):
        x = FUNCTIONS["dense"](module(unary, features), planes)
        return FUNCTIONS["potts"](FUNCTIONS["factored"](x, features, weight, bias), planes)

    compiled = torch.compile(all_of_them, fullgraph=True, dynamic=True, backend="aot_eager")
    for shape, stance in (((2, 5, 7), "default"), ((5, 9, 8), "fail_on_recompile")):
        tensors = [*inputs("factored", *shape), inputs("dense", *shape)[1]]
        with torch.compiler.set_stance(stance):
            found = passes(compiled, tensors)
        assert_agree(found, passes(all_of_them, tensors))
    assert len(solutions) == 16 and not any(solution() for solution in solutions)


def test_inductor(solutions):
    """It compiles no C++ here, but does plan the memory, the ticket's too."""
    tensors = inputs("factored")
    found = passes(torch.compile(FUNCTIONS["factored"], fullgraph=True), tensors)
    assert len(solutions) == 1 and not solutions[0]()
    assert_agree(found, passes(FUNCTIONS["factored"], tensors))


@every_kind
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_a_trace_is_right_at_another_shape(kind):
    function, tensors = case(kind)
    traced = torch.jit.trace(function if kind == "module" else lambda *t: function(*t), tensors)
    others = case(kind, 3, 6, 7)[1]
    assert_agree(passes(traced, others), passes(function, others))


@every_kind
def test_gradients_for_each_sample(route, kind):
    function, tensors = case(kind, 3)
    if kind == "confident":  # The samples share one confidence.
        tensors[2] = tensors[2][:1]

    def loss(unary, second, *shared):
        return function(unary[None], second[None], *shared).sin().sum()

    numbers = tuple(range(len(tensors)))
    found = func.vmap(func.grad(loss, numbers), (0, 0, None, None)[: len(tensors)])(*tensors)
    for index in range(3):
        sample = [tensors[0][index], tensors[1][index], *tensors[2:]]
        expected = passes(loss, sample, 1.0)[1:]
        assert_agree([gradient[index] for gradient in found], expected)


@pytest.mark.parametrize("kind", ["potts", "confident"])
def test_compiled_gradients_for_each_sample(kind):
    unary, *pairwise = (tensor.detach() for tensor in inputs(kind))
    gradients = func.vmap(func.grad(lambda b: FUNCTIONS[kind](b, *pairwise).sin().sum()))
    compiled = torch.compile(gradients, fullgraph=True, backend="aot_eager")
    both = torch.stack([unary, 2 * unary])
    assert error(compiled(both), gradients(both)) < 1e-6


def test_vmap_over_weights_and_jacrev():
    unary, features, weight, bias = inputs("factored", 1, 2, 2)
    function, weights = FUNCTIONS["factored"], torch.stack([weight, 2 * weight], 2)
    found = func.vmap(function, (None, None, 2, None))(unary, features, weights, bias)
    assert error(found[1], function(unary, features, 2 * weight, bias)) < 1e-6
    expected = torch.autograd.functional.jacobian(function, (unary, features, weight, bias))
    assert error(func.jacrev(function, 2)(unary, features, weight, bias), expected[2]) < 1e-6


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_other_derivatives_fail_loudly(kind):
    function, (unary, *rest) = case(kind)
    (gradient,) = torch.autograd.grad(function(unary, *rest).sum(), unary, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        gradient.sum().backward()
    with pytest.raises(NotImplementedError), forward_ad.dual_level(), torch.no_grad():
        function(forward_ad.make_dual(unary, unary), *rest)


@every_kind
def test_nothing_is_kept_after_backward(route, solutions, kind):
    function, tensors = case(kind)
    gc.disable()
    try:
        loss = function(*tensors).sum()
        loss.backward(retain_graph=True)
        assert solutions[0]()
        loss.backward()
        assert len(solutions) == 1 and not solutions[0]()
        with torch.no_grad():
            x = function(*tensors)
        assert x.isfinite().all() and not solutions[1]()
    finally:
        gc.enable()


@every_kind
def test_checkpoints_and_offloaded_tensors(kind):
    function, tensors = case(kind)
    expected = passes(function, tensors)
    assert_agree(
        passes(lambda *t: checkpoint(function, *t, use_reentrant=False), tensors), expected
    )
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        assert_agree(passes(function, tensors), expected)


@every_kind
@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_a_non_finite_gradient_passes_through(route, kind, value):
    function, tensors = case(kind)
    grad_x = torch.ones_like(tensors[0])
    grad_x[1, 2, 3, 4] = value
    assert not any(each.isfinite().all() for each in passes(function, tensors, grad_x)[1:])


def test_a_grad_scaler_skips_the_steps_that_overflow(route):
    stream, crf = nn.Conv2d(4, 3, 1), trained_module()
    optimizer = torch.optim.SGD([*stream.parameters(), *crf.parameters()], 0.1)
    scaler, features = (
        torch.amp.GradScaler("cpu", 2.0**30, backoff_factor=2**-12),
        torch.randn(2, 4, 5, 5),
    )
    moved = []
    for scale in (1, 1e6, 1):  # The gradient overflows, then the forward pass, and then neither.
        before = crf.embedding.detach().clone()
        with torch.autocast("cpu", torch.float16):
            x = crf(stream(scale * features), scale * features)
        optimizer.zero_grad()
        scaler.scale(x.float().square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
        moved.append(not torch.equal(crf.embedding, before))
    assert moved == [False, False, True] and x.dtype == torch.float16
    assert crf.embedding.isfinite().all()


def test_meta_tensors():
    with torch.device("meta"):
        x = DenseGCRF(4, 3)(torch.empty(2, 3, 8, 8), torch.empty(2, 4, 2, 2))
    assert x.is_meta and x.shape == (2, 3, 8, 8)


def test_two_ranks_train_as_one_does(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    module, tensors = case("module", 4)
    arguments = module, *(tensor.detach() for tensor in tensors)
    other = torch.multiprocessing.get_context("spawn").Process(
        target=train_as_rank, args=(1, tmp_path / "store", *arguments)
    )
    other.start()
    found = train_as_rank(0, tmp_path / "store", *arguments)
    other.join()
    assert other.exitcode == 0
    assert_agree(found, train(*arguments), 1e-3, 1e-3)
