"""torch.export, and ONNX files in ONNX Runtime, at other sizes than they were exported with."""

import functools
import io
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn

from densegcrf.torch import DenseGCRF, sparse_gcrf
from torch_cases import FUNCTIONS, KINDS, error, inputs, passes


class Model(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


def exported(function, tensors):
    sizes = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    shapes = tuple(sizes if tensor.dim() == 4 else None for tensor in tensors)
    return torch.export.export(Model(function).eval(), tuple(tensors), dynamic_shapes=[shapes])


def in_onnx_runtime(program):
    pytest.importorskip("onnxscript")
    onnxruntime = pytest.importorskip("onnxruntime")
    model = torch.onnx.export(program, verbose=False).model_proto
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [each.name for each in session.get_inputs()]

    def run(*tensors):
        arrays = [tensor.detach().numpy() for tensor in tensors]
        return torch.from_numpy(session.run(None, dict(zip(names, arrays)))[0])

    return run


@pytest.mark.parametrize("kind", KINDS)
def test_functions(kind):
    function = functools.partial(sparse_gcrf, potts=True) if kind == "potts" else FUNCTIONS[kind]

    def drawn(shape, scale):
        unary, second, *rest = inputs(kind, *shape)
        return unary, scale * second[:, : 2 if kind == "potts" else None], *rest

    program = exported(function, drawn((2, 4, 5), 1))
    assert "torch.ops.densegcrf" not in program.graph_module.code
    for run in (program.module(), in_onnx_runtime(program)):
        for tensors in (drawn((3, 9, 7), 1), drawn((1, 3, 11), 100)):
            assert error(run(*tensors), function(*tensors)) < 1e-5
        unary, second, *rest = drawn((2, 4, 5), 1)
        second[1, :, 0, 0] = 1e15  # Beyond what float64 can solve.
        x = run(unary, second, *rest)
        assert x[0].isfinite().all() and x[1].isnan().all()
        if kind == "confident":
            unary, weights, confidence = drawn((3, 4, 5), 1)
            weights[0, 0, 0, 0], confidence = -1, confidence.index_fill(0, torch.tensor(1), 0)
            x = run(unary, weights, confidence)
            assert x[:2].isnan().all() and x[2].isfinite().all()


def test_the_general_sparse_variant_runs_but_refuses_to_train():
    tensors = inputs("general")
    program = torch.export.export(Model(FUNCTIONS["general"]), tuple(tensors))
    x = program.module()(*tensors)
    assert error(x, FUNCTIONS["general"](*tensors)) < 1e-5
    with pytest.raises(RuntimeError, match=r"derivative .* is not implemented"):
        x.sum().backward()


def test_the_module_can_be_run_and_trained_after_export():
    module = DenseGCRF(4, 3, 2)
    module.embedding.data *= 30
    program = exported(module, [torch.randn(2, 3, 6, 7), torch.randn(2, 4, 6, 7)]).module()
    tensors = torch.randn(3, 3, 9, 8), torch.randn(3, 4, 5, 2)
    for found, expected in zip(passes(program, tensors), passes(module, tensors)):
        assert error(found, expected) < 1e-5


def test_wrong_shapes_arent_broadcast():
    unary, embeddings = inputs("dense")
    with pytest.raises(ValueError, match="n x L x H x W"):
        torch.export.export(Model(FUNCTIONS["dense"]), (unary, embeddings[:1]))


@pytest.mark.parametrize("kind", FUNCTIONS)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_old_onnx_exporter_fails_loudly(kind):
    with pytest.raises(RuntimeError, match="Leave out dynamo=False"):
        torch.onnx.export(Model(FUNCTIONS[kind]), tuple(inputs(kind)), io.BytesIO(), dynamo=False)


def test_the_example(tmp_path):
    for package in ("onnxruntime", "onnxscript", "transformers"):
        pytest.importorskip(package)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/pretrained.py"))
    before, after, difference = example["run"](12, tmp_path / "model.onnx").values()
    assert after < 0.8 * before and difference < 1e-3
