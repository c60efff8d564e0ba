"""The corners of PyTorch that a call must survive."""

import gc
from collections import Counter

import numpy as np
import pytest
import torch
from dioid import approx, conv
from dioid._bridge import calls
from dioid.semiring import matmul, sum
from dioid.structured import Ctc, DependencyTree, LinearChain, Transducer
from torch._dynamo.utils import counters
from torch.testing import assert_close


def tracked(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def naive(a, b):
    return (a[..., None] + b[..., None, :, :]).logsumexp(-2)


def test_derivatives_of_any_order_where_rust_has_them():
    def upsample(x, w):
        return conv.conv_transpose1d(x, w, stride=2).square()

    inputs = tracked(1, 2, 3), tracked(2, 2, 3)
    assert torch.autograd.gradcheck(upsample, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(upsample, inputs, check_fwd_over_rev=True)
    x = torch.randn(4, dtype=torch.float64)
    for transform in (torch.func.hessian, lambda f: torch.func.jacrev(torch.func.hessian(f))):
        assert_close(transform(lambda x: sum(x, 0, "log"))(x), transform(lambda x: x.logsumexp(0))(x))


@pytest.mark.parametrize("function", [
    lambda a, b: matmul(a, b, "log"),
    lambda a, b: LinearChain(a, b, lengths=[3, 2]).log_partition(),
    lambda a, b: LinearChain(a, b, mask=[[1, 0, 1], [1, 1, 1]]).log_prob([[0, 0, 2], [1, 1, 0]]),
    lambda a, b: Ctc(a + b, [[1], [2], [1]], [2, 2, 1], [1, 1, 0]).loss(),
    lambda a, b: DependencyTree(a + b).log_partition(),
    lambda a, b: Transducer.from_logits((a + b)[None], [[1, 2]]).loss(),
])  # fmt: skip
def test_second_and_forward_derivatives(function):
    inputs = tracked(2, 3, 3), tracked(3, 3)
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs)

    def total(b):
        return function(inputs[0].detach(), b).sin().sum()

    want = torch.autograd.functional.hessian(total, inputs[1])
    for transform in (torch.func.hessian(total), torch.func.jacrev(torch.func.jacrev(total))):
        assert_close(transform(inputs[1].detach()), want)


def test_a_derivative_that_rust_lacks_is_an_error_only_when_it_is_taken():
    a = tracked(3, 3)
    for result in (matmul(a.exp(), a.exp(), "max_times"), LinearChain(a[None], a).entropy()):
        (gradient,) = torch.autograd.grad(result.sum(), a, create_graph=True)
        with pytest.raises(ValueError, match="derivative|gradient"):
            gradient.square().sum().backward()
    with pytest.raises(ValueError, match="derivative|gradient"):
        torch.func.jvp(lambda a: matmul(a, a, "max_times"), (a.detach().exp(),), (a.detach(),))


def test_jacobians_and_several_backward_passes():
    a, b = tracked(2, 3), tracked(3, 2)
    assert_close(torch.func.jacrev(matmul, (0, 1))(a, b, "log"), torch.func.jacrev(naive, (0, 1))(a, b))
    total = matmul(a, b, "log").sum()
    for target in (a, b, a):
        assert_close(
            torch.autograd.grad(total, target, retain_graph=True), torch.autograd.grad(naive(a, b).sum(), target)
        )


def test_an_output_may_change_in_place_and_an_input_may_not():
    a, b = tracked(3, 3), torch.randn(3, 3, dtype=torch.float64)
    assert_close(
        torch.autograd.grad(matmul(a, b, "log").relu_().sum(), a), torch.autograd.grad(naive(a, b).relu().sum(), a)
    )
    total = matmul(a, b, "log").sum()
    b.mul_(2)
    with pytest.raises(RuntimeError, match="inplace"):
        total.backward()


@pytest.mark.parametrize("view", [
    torch._neg_view,
    torch.t,
    lambda a: a[:1].expand(4, 4),
    lambda a: a.flatten().unfold(0, 4, 1)[:4],
    lambda a: torch.frombuffer(bytearray(b"\0" + a.numpy().tobytes()), dtype=a.dtype, offset=1).view(4, 4),
    lambda a: torch.nn.Parameter(a),
])  # fmt: skip
def test_any_view(view):
    a = view(torch.randn(4, 4))
    assert_close(matmul(a, a, "log"), naive(a.clone(), a.clone()))


def test_tensors_stay_pytorchs_own():
    a = torch.randn(2, 2)
    for tensor in (matmul(a, a, "log"), a):
        assert tensor.untyped_storage().resizable()


def test_other_arguments_follow_the_tensors():
    a = torch.randn(1, 2, dtype=torch.float64)
    assert_close(
        matmul(a, [[0.1], [2]], "log"), naive(a, torch.tensor([[0.1], [2]], dtype=a.dtype)), rtol=1e-14, atol=0
    )
    emissions, transitions = torch.randn(2, 3, 2), [[0, 1], [1, 0]]
    forms = ([3, 1], np.array([1, 3], np.uint64)[::-1], torch.tensor([3, 1], dtype=torch.uint32), (np.int8(3), 1))
    first, *others = (LinearChain(emissions, transitions, lengths=lengths).log_partition() for lengths in forms)
    assert all(first.equal(other) for other in others)
    assert isinstance(LinearChain(emissions.numpy(), transitions, lengths=torch.tensor([3, 1])).entropy(), np.ndarray)
    assert LinearChain(emissions[:0], transitions, lengths=[]).log_partition().shape == (0,)
    with torch.device("meta"):
        assert LinearChain(emissions, transitions, lengths=[3, 1]).log_partition().equal(first)


def test_what_cannot_be_taken_is_refused():
    a = torch.ones(2, 2)
    for error, other, words in [
        (TypeError, a.numpy(), "b is a NumPy array of float32"),
        (TypeError, a.double(), "f32.*f64"),
        (TypeError, a.cfloat(), "b has dtype complex64"),
        (NotImplementedError, a.to_sparse(), "b is torch.sparse_coo"),
        (MemoryError, a[:, :1].expand(2, 1 << 42), "allocate"),
    ]:
        with pytest.raises(error, match=words):
            matmul(a, other, "log")
    with pytest.raises(TypeError, match="f32.*i64|i64.*f32|f64"):
        matmul(a.long(), [[0.5, 1], [1, 1]], "max_plus")


def test_a_backward_pass_keeps_its_multiplier():
    x = torch.ones(2, requires_grad=True)
    y = approx.multiply(x, 3.0, approx.Multiplier.from_fn(3, lambda x, w: x + w - 1))
    for cache in (calls.parse, calls.find, calls.transformed, calls.differentiated):
        cache.cache_clear()
    gc.collect()
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [3, 3]


def likelihood(emissions, transitions):
    chain = LinearChain(emissions * 2, transitions, start=[0.0, 1.0, 0.5], lengths=[emissions.shape[1], 2])
    return (chain.log_prob(chain.best().indices) + chain.entropy()).sum()


@pytest.mark.parametrize("options", [
    {"fullgraph": True, "dynamic": True},
    {"backend": "aot_eager", "dynamic": True},
    {"backend": "aot_eager"},
])  # fmt: skip
def test_compiled_training(options):
    torch.compiler.reset()
    compiled, counters["graph_break"] = torch.compile(likelihood, **options), Counter()
    for steps in (5, 9, 2000):
        inputs = tracked(2, steps, 3), tracked(3, 3)
        assert_close(*(torch.autograd.grad(f(*inputs), inputs) for f in (compiled, likelihood)))
    assert not counters["graph_break"]


def test_compiled_transforms():
    torch.compiler.reset()
    per_sample = torch.vmap(torch.func.grad(lambda b, a: matmul(a, b, "log").square().sum()), (None, 0))
    a, b = torch.randn(5, 3, 4), torch.randn(4, 2)
    assert_close(torch.compile(per_sample, backend="aot_eager", fullgraph=True)(b, a), per_sample(b, a))


def test_an_exported_program_trains():
    class Model(torch.nn.Module):
        def forward(self, emissions, transitions):
            return likelihood(emissions, transitions)

    steps = {"emissions": {1: torch.export.Dim("steps", min=2)}, "transitions": None}
    program = torch.export.export(Model(), (tracked(2, 5, 3), tracked(3, 3)), dynamic_shapes=steps).module()
    inputs = tracked(2, 8, 3), tracked(3, 3)
    assert_close(*(torch.autograd.grad(f(*inputs), inputs) for f in (program, likelihood)))
