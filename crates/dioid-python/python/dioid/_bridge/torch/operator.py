"""Every call as one PyTorch operator.

It gives a call's outputs, and then one tensor of bytes: the residuals for the gradients of the `wanted` inputs.
A backward pass is a call too, for which the `residuals` of the forward one are only a shortcut. Without them, it
repeats what it needs of that pass.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.guards import _empty_strided_cpu  # type: ignore[attr-defined]
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from .. import shapes
from ..calls import Call, differentiated, parse

library = torch.library.Library("dioid", "DEF")  # type: ignore[no-untyped-call]
library.define(  # type: ignore[no-untyped-call]
    "call(str call, Tensor[] inputs, int[] wanted, Tensor? residuals) -> Tensor[]", tags=[torch.Tag.pt2_compliant_tag]
)
operator = torch.ops.dioid.call.default

_DTYPES = {name: x for name, x in vars(torch).items() if isinstance(x, torch.dtype)}


#: From an operation's name, and each result's shape, strides and dtype, to those results.
Allocate = Callable[[str, Sequence[tuple[tuple[int, ...], tuple[int, ...], str]]], list[Tensor]]


def _allocator(empty: Callable[[Any, Any, torch.dtype], Tensor]) -> Allocate:
    def allocate(name: str, layouts: Sequence[tuple[tuple[int, ...], tuple[int, ...], str]]) -> list[Tensor]:
        try:
            return [empty(shape, strides, _DTYPES[dtype]) for shape, strides, dtype in layouts]
        except torch.OutOfMemoryError:
            # Programs on a GPU catch this one, to try a smaller batch.
            raise
        except RuntimeError as error:
            shapes = [shape for shape, *_ in layouts]
            raise MemoryError(f"{name}: cannot allocate results of shapes {shapes}") from error

    return allocate


#: Inductor's way takes a quarter of the time. Only the usual one fills the residuals' gaps in deterministic mode.
_QUICKLY = _allocator(_empty_strided_cpu)
_AS_USUAL = _allocator(lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device="cpu"))


def _on_gpu(x: Tensor) -> tuple[Allocate, tuple[int, int]]:
    """Return what allocates beside `x`, and its device's ordinal and current stream."""
    device = x.device
    allocate = _allocator(lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device=device))
    return allocate, (device.index, torch.cuda.current_stream(device).cuda_stream)


def compute(
    call: Call, inputs: Sequence[Tensor], wanted: Sequence[int], residuals: Tensor | None, allocate: Allocate = _QUICKLY
) -> list[Tensor]:
    """Return the results for dense tensors, on the device of the first. `allocate` serves the CPU."""
    if residuals is None or not residuals.numel():
        allocate, gpu = _on_gpu(inputs[0]) if inputs[0].is_cuda else (allocate, None)
        return call.native.forward([*map(to_dlpack, inputs)], wanted, allocate, gpu)
    function, targets, arity = differentiated(call)
    return [*resume(function, inputs[:arity], targets, inputs[arity:], residuals), residuals.new_empty(0)]


def resume(
    call: Call, inputs: Sequence[Tensor], wanted: Sequence[int], cotangents: Sequence[Tensor], residuals: Tensor
) -> list[Tensor]:
    """Return the gradients of the `wanted` inputs, from the residuals that `compute` gave for those."""
    allocate, gpu = _on_gpu(residuals) if residuals.is_cuda else (_QUICKLY, None)
    return call.native.backward(
        [*map(to_dlpack, (*inputs, *cotangents, residuals))], len(inputs), wanted, allocate, gpu
    )


def _kernel(text: str, inputs: list[Tensor], wanted: list[int], residuals: Tensor | None) -> list[Tensor]:
    return compute(parse(text), inputs, wanted, residuals, _AS_USUAL)


def _declare(text: str, inputs: list[Tensor], wanted: list[int], residuals: Tensor | None) -> list[Tensor]:
    """Return the results for meta tensors, and for the fake ones of `torch.compile`."""
    call, like = parse(text), next((x for x in inputs if x.is_meta), inputs[0])
    sizes = [tuple(x.shape) for x in inputs]
    is_symbolic = any(isinstance(size, torch.SymInt) for shape in sizes for size in shape)
    # Without a rule for its shapes, `int` makes the compiler specialise a call to these sizes.
    is_general = is_symbolic and call.name in shapes.RULES
    examples = [([*map(_example if is_general else int, x.shape)], str(x.dtype).removeprefix("torch.")) for x in inputs]
    results = call.native.declare(examples, wanted, like.device.index if like.is_cuda else None)

    found: list[Any] = [tuple(shape) for shape, _ in results]
    if is_general:
        # Which residuals there are depends on the sizes, in ways that the compiler must not assume.
        found = [*shapes.of(call, sizes, found[:-1]), [torch.library.get_ctx().new_dynamic_size() if wanted else 0]]
    return [like.new_empty(shape, dtype=_DTYPES[dtype]) for shape, (_, dtype) in zip(found, results, strict=True)]


def _example(size: Any) -> int:
    """Return a value that a size can have, without tying the compiled code to it."""
    hint = size.node.hint if isinstance(size, torch.SymInt) else size
    return 2 if hint is None else int(hint)


library.impl("call", _kernel, "CPU")  # type: ignore[no-untyped-call]
library.impl("call", _kernel, "CUDA")  # type: ignore[no-untyped-call]
torch.library.register_fake(operator, _declare, lib=library)
