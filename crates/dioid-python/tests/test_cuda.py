"""The bridges on CUDA's driver, with a miniature framework in place of PyTorch and XLA.

One test starts the others on the simulator. With `DIOID_TEST_DEVICE=cuda:0` they run on that GPU.
"""

import os
import subprocess
import sys

import driver
import numpy as np
import pytest
import torch
from catalogue import CASES
from dioid import _native
from dioid._bridge import calls
from dioid._bridge.torch import autograd, operator
from dioid.semiring import matmul
from dioid.structured import LinearChain
from dioid.torch import CRF, allowed_moves, ctc_loss, rnnt_loss
from driver import Array
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

on_a_driver = pytest.mark.skipif("DIOID_TEST_DEVICE" not in os.environ, reason="it runs in a process of its own")

#: Residuals stay on the device, and are found by the address of the tensor that stands for them.
RESIDUALS = {}


def is_on_the_cpu_only(case):
    """The banded chain has a schedule."""
    starts = ("segments", "grammar", "banded chain", "dtw pairwise")
    return "tree" in case.name or case.name.startswith(starts) or case.name.endswith(("topk", " sample"))


@pytest.mark.skipif("CUDA_SIM_LIBRARY" not in os.environ, reason="`cargo xtask test-python` builds the simulator")
def test_on_the_simulator(tmp_path):
    for name in ("libcuda.so.1", "libcublas.so.12"):
        (tmp_path / name).symlink_to(os.environ["CUDA_SIM_LIBRARY"])
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "DIOID_TEST_DEVICE": "cuda:0"}
    del environment["CUDA_SIM_LIBRARY"]
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__], env=environment, check=True
    )


def gpu():
    return 0, driver.stream()


def uploaded(tensors):
    return [RESIDUALS.get(x.data_ptr()) or Array.of(x.detach().numpy()) for x in tensors]


def resume(call, inputs, wanted, cotangents, residuals):
    arguments = uploaded([*inputs, *cotangents, residuals])
    found = call.native.backward(arguments, len(inputs), wanted, driver.allocate, gpu())
    return [torch.from_numpy(x.read()) for x in found]


def compute(call, inputs, wanted, residuals):
    if residuals is not None and residuals.numel():
        return operator.compute(call, inputs, wanted, residuals)
    *outputs, kept = call.native.forward(uploaded(inputs), wanted, driver.allocate, gpu())
    stand_in = torch.empty(kept.shape, dtype=torch.uint8)
    if kept.size:
        RESIDUALS[stand_in.data_ptr()], kept.stand_in = kept, stand_in
    return [*(torch.from_numpy(x.read()) for x in outputs), stand_in]


def both_passes(case, inputs):
    inputs = [x.clone().requires_grad_(case.has_gradient and x.is_floating_point()) for x in inputs]
    outputs = case(*inputs)
    roots = [y for y in outputs if y.requires_grad]
    seeds = [torch.arange(1.0, y.numel() + 1).sin().reshape(y.shape).to(y) for y in roots]
    targets = [x for x in inputs if x.requires_grad]
    return outputs, torch.autograd.grad(roots, targets, seeds, allow_unused=True) if roots else ()


@on_a_driver
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_each_function_gives_the_cpus_results_and_gradients_or_refuses(case, monkeypatch):
    inputs = case.inputs()
    expected = both_passes(case, inputs)
    monkeypatch.setattr(autograd, "compute", compute)
    monkeypatch.setattr(autograd, "resume", resume)
    monkeypatch.setattr(operator, "resume", resume)
    if is_on_the_cpu_only(case):
        with pytest.raises(NotImplementedError, match="no path on cuda:0"):
            both_passes(case, inputs)
    else:
        assert_close(both_passes(case, inputs), expected, equal_nan=True)


CHAIN = calls.find("structured.LinearChain", ("emissions", "transitions", "mask", "lengths"), quantity="log_partition")


def chain(seed, lengths):
    random = np.random.default_rng(seed)
    return [random.normal(size=(2, 4, 3)), random.normal(size=(3, 3)), random.random((2, 4)) < 0.8, np.array(lengths)]


def on_the_cpu(emissions, transitions, mask, lengths):
    transitions = torch.tensor(transitions, requires_grad=True)
    total = LinearChain(torch.tensor(emissions), transitions, mask=mask, lengths=lengths).log_partition()
    return total.detach().numpy(), torch.autograd.grad(total.sum(), transitions)[0].numpy()


@on_a_driver
def test_a_step_is_captured_in_the_callers_graph():
    inputs, ones, found = [*map(Array.of, chain(0, [4, 2]))], Array.of(np.ones(2)), []

    def step():
        total, kept = CHAIN.native.forward(inputs, [1], driver.allocate, gpu())
        found[:] = total, *CHAIN.native.backward([*inputs, ones, kept], 4, [1], driver.allocate, gpu())

    replay = driver.captured(step)
    for values in (chain(1, [3, 4]), chain(2, [1, 0])):
        for array, x in zip(inputs, values, strict=True):
            driver.call("cuMemcpyHtoDAsync_v2", array.address, x.ctypes.data, array.size, driver.stream())
        replay()
        assert_close([x.read() for x in found], on_the_cpu(*values))


@on_a_driver
def test_a_faulty_row_is_nan_and_the_next_call_names_it():
    call = calls.find("structured.LinearChain", ("emissions", "transitions", "lengths"), quantity="log_partition")
    emissions, transitions, _, lengths = map(Array.of, chain(0, [4, 9]))
    total, _ = call.native.forward([emissions, transitions, lengths], [], driver.allocate, gpu())
    assert np.isnan(total.read()).tolist() == [False, True]
    sound = [emissions, transitions, Array.of([4, 2])]
    with pytest.raises(ValueError, match=r"lengths\[1\] is 9, but must be from 0 to the padded size 4"):
        call.native.forward(sound, [], driver.allocate, gpu())
    assert np.isfinite(call.native.forward(sound, [], driver.allocate, gpu())[0].read()).all()


@on_a_driver
def test_views_are_read_in_place_and_other_devices_are_refused():
    call, values = calls.find("semiring.matmul", ("a", "b"), semiring="log"), np.arange(6.0).reshape(2, 3)
    a, b = Array.of(values), Array.of(values)
    b.shape, b.strides = (3, 2), (1, 3)
    assert_close(call.native.forward([a, b], [], driver.allocate, gpu())[0].read(), matmul(values, values.T, "log"))
    with pytest.raises(ValueError, match="matmul: b is on cpu, but the call is on cuda:0"):
        call.native.forward([a, values.T], [], driver.allocate, gpu())
    with pytest.raises(ValueError, match="Device::cuda.*99"):
        call.native.forward([a, b], [], driver.allocate, (99, 0))
    b.device = (10, 0)
    with pytest.raises(NotImplementedError, match="b is neither in main memory nor on a CUDA device"):
        call.native.forward([a, b], [], driver.allocate, gpu())


@on_a_driver
def test_xlas_handler_runs_both_passes_on_xlas_stream():
    values = chain(3, [4, 2])
    inputs, total, gradient = [*map(Array.of, values)], Array([2], "float64"), Array([3, 3], "float64")
    kept, none = Array.of(np.ones(65, np.uint8)), Array([1], "uint8")
    forward = {"call": CHAIN.text, "wanted": [1]}
    assert driver.through_xla(forward, inputs, [total, kept]) is None
    assert kept.read()[-1] == 0
    backward = {"call": calls.transformed(CHAIN, "vjp", (1,), 4).text, "wanted": [], "resumes": forward | {"arity": 4}}
    assert driver.through_xla(backward, [*inputs, Array.of(np.ones(2)), kept], [gradient, none]) is None
    assert_close((total.read(), gradient.read()), on_the_cpu(*values))
    trees = calls.find("structured.DependencyTree", ("arcs",), quantity="log_partition", multi_root=False)
    job = {"call": trees.text, "wanted": []}
    assert "no path on cuda:0" in driver.through_xla(job, [Array.of(np.zeros((2, 3, 3)))], [total, none])


@on_a_driver
def test_lists_and_lengths_follow_the_scores_to_their_gpu(monkeypatch):
    seen, apply = [], autograd.apply
    monkeypatch.setattr("dioid._bridge.torch.apply", lambda call, x, **rest: seen.extend(x) or apply(call, x, **rest))
    with FakeTensorMode():
        emissions, lengths = torch.empty(2, 4, 2, device="cuda:0"), torch.empty(2, dtype=torch.long)
        total = LinearChain(emissions, [[0, 1], [1, 0]], lengths=lengths).log_partition()
    assert {x.device for x in (*seen, total)} == {emissions.device}
    assert (len(seen), total.shape) == (3, (2,))


@on_a_driver
def test_targets_follow_the_scores_to_the_cpu():
    with FakeTensorMode():
        targets = torch.empty(2, 3, dtype=torch.long, device="cuda:0")
        assert ctc_loss(torch.empty(5, 2, 4), targets, [5, 5], [3, 2]).is_cpu


@on_a_driver
def test_a_fault_is_raised_without_another_call():
    call = calls.find("structured.LinearChain", ("emissions", "transitions", "lengths"), quantity="log_partition")
    emissions, transitions, _, lengths = map(Array.of, chain(0, [4, 9]))
    call.native.forward([emissions, transitions, lengths], [], driver.allocate, gpu())[0].read()
    with pytest.raises(ValueError, match="is 9"):
        _native.poll(gpu())
    _native.poll(gpu())


@on_a_driver
def test_the_drop_ins_use_only_what_runs_on_a_gpu(monkeypatch):
    """PyTorch's tensors lie on the CPU here, and claim to be on a GPU."""
    crf, emissions = CRF(3, batch_first=True, allowed=allowed_moves(["O", "B-X", "I-X"])), torch.randn(2, 2, 3)
    log_probs, sizes = torch.randn(2, 3, 2, 4), (torch.tensor([3, 2]), torch.tensor([1, 1]))

    def losses(last_tag, last_symbol):
        tags, targets = torch.tensor([[1, 2], [0, last_tag]]), torch.tensor([[0], [last_symbol]])
        rows = rnnt_loss(log_probs, targets, *sizes, reduction="none", fused_log_softmax=False)
        return crf(emissions, tags, reduction="none") if last_symbol < 4 else None, rows

    expected = losses(1, 2)
    monkeypatch.setattr(autograd, "compute", compute)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.Tensor, "nonzero", None)
    assert_close(losses(1, 2), expected)
    assert losses(2, 2)[0].isneginf().tolist() == [False, True]
    assert losses(1, 7)[1].isnan().tolist() == [False, True]
    with pytest.raises(ValueError, match="targets.* is 7"):
        _native.poll(gpu())
