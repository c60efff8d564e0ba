"""What holds for every function: PyTorch's contracts, and the same numbers from NumPy."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from catalogue import CASES, SIZES
from dioid._bridge.calls import parse
from dioid._bridge.shapes import RULES
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
each_gradient = pytest.mark.parametrize(
    "case", [case for case in CASES if case.has_gradient], ids=lambda case: case.name
)


class Calls(TorchDispatchMode):
    """The arguments that the operator is called with."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "dioid":
            self.seen.append(args)
        return function(*args, **(kwargs or {}))


def leaves(inputs, *, tracked=True):
    return [x.detach().requires_grad_(tracked and x.is_floating_point()) for x in inputs]


def loss(results):
    return sum(y.sin().sum() for y in results if y.is_floating_point())


def both_passes(function, inputs, has_gradient):
    inputs = leaves(inputs, tracked=has_gradient)
    results = function(*inputs)
    return results, torch.autograd.grad(loss(results), [x for x in inputs if x.requires_grad]) if has_gradient else ()


def test_every_entry_is_in_the_catalogue_and_has_a_rule_for_its_shapes():
    with Calls() as calls:
        for case in CASES:
            case(*case.inputs())
    folder = Path(__file__).parents[1] / "src/entries"
    entries = {
        f"{family}.{name}"
        for family, module, table in re.findall(r'\("(\w+)", (\w+)::(\w+)\)', (folder / "mod.rs").read_text())
        for rows in re.findall(rf"const {table}:.*?\];\n\n", (folder / f"{module}.rs").read_text(), re.DOTALL)
        for name in re.findall(r'(?:^    |\[|\), )\("(\w+)", (?:\||\w)', rows, re.MULTILINE)
    }
    assert {parse(args[0]).name for args in calls.seen} | {"torch.CRF"} == set(RULES) <= entries


@each_case
def test_numpy_gives_the_same_bits_in_fresh_arrays(case):
    inputs = case.inputs()
    arrays = [x.numpy() for x in inputs]
    results = case(*arrays)
    for at, (found, expected) in enumerate(zip(results, case(*inputs), strict=True)):
        assert type(found) is np.ndarray and found.flags.writeable and found.flags.c_contiguous
        assert not any(np.shares_memory(found, other) for other in [*arrays, *results[:at]])
        np.testing.assert_array_equal(found, expected.numpy(), strict=True)


@each_gradient
def test_gradcheck(case):
    assert torch.autograd.gradcheck(case, leaves(case.inputs()), fast_mode=True)


@each_case
def test_opcheck(case):
    with Calls() as calls:
        both_passes(case, case.inputs(), case.has_gradient)
    for text, inputs, wanted, residuals in calls.seen[-2:]:
        inputs = [x.detach().requires_grad_(at in wanted) for at, x in enumerate(inputs)]
        # Residuals have gaps, which only this mode fills.
        torch.use_deterministic_algorithms(True)
        try:
            torch.library.opcheck(torch.ops.dioid.call.default, (text, inputs, wanted, residuals))
        finally:
            torch.use_deterministic_algorithms(False)


@each_case
def test_one_compilation_serves_all_sizes(case):
    torch.compiler.reset()

    def run(*inputs):
        results = case(*inputs)
        # The compiler's idea of each shape goes into a result.
        return *results, *(torch.zeros(y.shape, dtype=torch.int8) for y in results)

    compiled = torch.compile(run, backend="aot_eager", fullgraph=True, dynamic=True)
    for sizes, stance in zip(SIZES, ["default", "fail_on_recompile"], strict=True):
        inputs = case.inputs(sizes)
        with torch.compiler.set_stance(stance):
            found = both_passes(compiled, inputs, case.has_gradient)
        assert_close(found, both_passes(run, inputs, case.has_gradient))


@each_case
def test_meta_tensors_have_the_shapes_and_the_dtypes(case):
    inputs = case.inputs()
    found, expected = (both_passes(case, x, case.has_gradient) for x in ([x.to("meta") for x in inputs], inputs))
    for meta, real in zip([*found[0], *found[1]], [*expected[0], *expected[1]], strict=True):
        assert (meta.is_meta, meta.shape, meta.dtype) == (True, real.shape, real.dtype)


@each_case
def test_vmap_is_a_loop(case):
    if "sampled" in case.name:
        pytest.skip("its gradient is a draw")
    first, *shared = case.inputs()
    stack = torch.stack([first, case.inputs()[0], case.inputs()[0]], -1)

    def function(x):
        return case(x, *shared)

    def looped(stack):
        return [torch.stack(results) for results in zip(*map(function, stack.unbind(-1)), strict=True)]

    assert_close(*(both_passes(f, [stack], case.has_gradient) for f in (torch.vmap(function, -1), looped)))
    if case.has_gradient:
        gradients = torch.vmap(torch.func.grad(lambda x: loss(function(x))), -1, -1)(stack)
        assert_close(gradients, both_passes(looped, [stack], True)[1][0])


@each_gradient
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bits_round_float32(case, dtype):
    inputs = case.inputs(dtype=dtype)
    wide = [x.float() if x.is_floating_point() else x for x in inputs]
    results, gradients = both_passes(case, inputs, True)
    assert {y.dtype for y in (*results, *gradients) if y.is_floating_point()} == {dtype}
    assert_close(
        results, case(*wide), check_dtype=False, rtol=8 * torch.finfo(dtype).eps, atol=8 * torch.finfo(dtype).eps
    )
    assert all(gradient.isfinite().all() for gradient in gradients)


@each_gradient
def test_autocast_chooses_the_precision(case):
    first, *others = case.inputs(dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        results, gradients = both_passes(case, [first.bfloat16(), *others], True)
    is_layer = case.name.startswith(("conv", "lstm", "gru", "stack"))
    assert results[0].dtype == (torch.bfloat16 if is_layer else torch.float32)
    assert [x.dtype for x in gradients] == [torch.bfloat16] + [torch.float32] * (len(gradients) - 1)
