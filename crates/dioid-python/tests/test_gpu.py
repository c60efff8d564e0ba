"""PyTorch's and JAX's own arrays on a real GPU. The GPU bundle runs these."""

import copy

import numpy as np
import pytest
import torch
from catalogue import CASES
from dioid.structured import LinearChain
from dioid.torch import CRF, LSTM, allowed_moves, ctc_loss, rnnt_loss
from test_cuda import both_passes, is_on_the_cpu_only
from torch.testing import assert_close

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")


@pytest.mark.parametrize("case", [case for case in CASES if not is_on_the_cpu_only(case)], ids=lambda case: case.name)
def test_each_function_gives_the_cpus_results_on_a_side_stream(case):
    inputs = case.inputs()
    with torch.cuda.stream(torch.cuda.Stream()):
        found = both_passes(case, [x.cuda() for x in inputs])
        assert all(y.is_cuda for y in found[0])
        assert_close(found, both_passes(case, inputs), equal_nan=True, check_device=False)


def test_the_drop_ins_train_without_a_wait_and_in_a_graph():
    crf = CRF(5, batch_first=True, allowed=allowed_moves(["I-X", "O", "B-X", "B-Y", "I-Y"]))
    lstm, x = LSTM(5, 5, batch_first=True), torch.randn(2, 6, 5)
    tags, frames, lengths = torch.randint(1, 4, (2, 6)), torch.tensor([6, 5]), torch.tensor([2, 1])

    def gradient(crf, lstm, x, tags, frames, lengths):
        y = lstm(x)[0]
        loss = ctc_loss(y.transpose(0, 1).log_softmax(2), tags[:, :2], frames, lengths) - crf(y, tags)
        loss = loss + rnnt_loss(y[:, :, None] + y[:, None, :3], tags[:, :2], frames, lengths)
        loss = loss + rnnt_loss(y[:, :, None] + y[:, None, :3], tags[:, :2], frames, lengths, fused_log_softmax=False)
        return torch.autograd.grad(loss, lstm.weight_ih_l0)[0]

    on_cpu = crf, lstm, x, tags, frames, lengths
    on_gpu, graph = [copy.deepcopy(each).cuda() for each in on_cpu], torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        gradient(*on_gpu)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        found = gradient(*on_gpu)
    on_gpu[2].copy_(x.normal_())
    graph.replay()
    assert_close(found.cpu(), gradient(*on_cpu), rtol=1e-3, atol=1e-4)
    assert on_gpu[0].decode(on_gpu[2], n=2) == crf.decode(x, n=2)


def test_jax_computes_on_its_gpu():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX finds no GPU")
    step = jax.jit(jax.value_and_grad(lambda e, t: LinearChain(e, t, lengths=[4, 2]).log_partition().sum(), (0, 1)))
    scores = torch.randn(2, 4, 3).numpy(), torch.randn(3, 3).numpy()
    found, expected = (step(*jax.device_put(scores, jax.devices(kind)[0])) for kind in ("gpu", "cpu"))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), found, expected)
