"""The derivatives and the batching rule of a call. Each is another call, so they compose to any depth."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet, _dispatch_keys, _dispatch_tls_local_include_set
from torch.autograd import forward_ad

from ..calls import Call, parse, short, transformed
from .operator import compute, library, operator, resume

#: The dispatcher's keys that leave a plain call of the kernel.
_PLAIN = (
    "CPU",
    "AutogradCPU",
    "AutocastCPU",
    "CUDA",
    "AutogradCUDA",
    "AutocastCUDA",
    "ADInplaceOrView",
    "BackendSelect",
)
_OTHER_KEYS = ~reduce(or_, [DispatchKeySet(getattr(DispatchKey, key)).raw_repr() for key in _PLAIN])


def apply(
    call: Call, inputs: Sequence[Tensor], residuals: Tensor | None = None, keeps: bool = False
) -> Sequence[Tensor]:
    """Return a call's outputs, and then its residuals, which are empty unless it `keeps` them.

    The `residuals` that are given are those of the call that this one differentiates.
    """
    tracked = tuple([at for at, x in enumerate(inputs) if x.requires_grad]) if torch.is_grad_enabled() else ()
    wanted = tracked if keeps else ()
    if not _are_plain(inputs if residuals is None else (*inputs, residuals)):
        _check_devices(call, inputs)
        results: Sequence[Tensor] = _Dispatched.apply(call, wanted, residuals, *inputs)
    elif tracked or forward_ad._current_level >= 0:
        results = _apply_directly(call, wanted, residuals, *inputs)
    else:
        results = compute(call, inputs, wanted, residuals)
    return results


def _are_plain(tensors: Sequence[Tensor]) -> bool:
    """Tell whether these are dense tensors on the CPU or a GPU, outside any mode or transform.

    Those go straight to the kernel, because the dispatcher and what `torch.func` needs take several times as long as
    a small call.
    """
    keys = _dispatch_tls_local_include_set().raw_repr()
    for x in tensors:
        keys |= _dispatch_keys(x).raw_repr()
    return not keys & _OTHER_KEYS


def _check_devices(call: Call, inputs: Sequence[Tensor]) -> None:
    for name, x in zip(call.inputs, inputs, strict=False):
        if not (x.is_cpu or x.is_cuda or x.is_meta) or x.layout != torch.strided or x.is_nested:
            kind = "nested" if x.is_nested else f"{x.layout} on {x.device}"
            raise NotImplementedError(f"{short(call.name)}: {name} is {kind}, but must be dense, on cpu or cuda")


class _Derivatives(torch.autograd.Function):
    """Its arguments are the call, the wanted inputs, the given residuals, and then the inputs."""

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, None, *_gradients(ctx, ctx.needs_input_grad[3:], cotangents)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        """The gradients are linear in the cotangents, and the transpose of that map is the Jacobian."""
        inputs, given = ctx.saved_tensors, {at: x for at, x in enumerate(tangents[3:]) if x is not None}
        floats = [at for at, (_, dtype) in enumerate(ctx.outputs) if dtype.is_floating_point]
        gradients = transformed(ctx.call, "vjp", tuple(given), len(inputs))
        transposed = transformed(
            gradients, "vjp", tuple(len(inputs) + at for at in floats), len(inputs) + len(ctx.outputs)
        )
        zeros = [_zeros(inputs[0], *output) for output in ctx.outputs]
        found = dict(zip(floats, apply(transposed, [*inputs, *zeros, *given.values()]), strict=False))
        return *(found.get(at) for at in range(len(ctx.outputs))), None


class _Direct(_Derivatives):
    @staticmethod
    def forward(ctx: Any, call: Call, wanted: tuple[int, ...], residuals: Tensor | None, *inputs: Tensor) -> Any:
        results = compute(call, inputs, wanted, residuals)
        _remember(ctx, call, wanted, inputs, results)
        ctx.has_residuals = results[-1].numel() > 0
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        """An ordinary backward pass over plain tensors needs no derivatives of its own, so it calls Rust at once."""
        seeds: list[Any] = [x for x in cotangents if x is not None]
        is_final = not torch.is_grad_enabled() and forward_ad._current_level < 0
        if not (is_final and ctx.has_residuals and len(seeds) == len(ctx.outputs) and _are_plain(seeds)):
            return _Derivatives.backward(ctx, *cotangents)
        *inputs, residuals = ctx.saved_tensors
        gradients: list[Tensor | None] = [None] * len(inputs)
        for at, gradient in zip(ctx.wanted, resume(ctx.call, inputs, ctx.wanted, seeds, residuals), strict=True):
            gradients[at] = gradient
        return None, None, None, *gradients


#: `_Direct.apply` without its search for the wrappers of `torch.func`, which plain tensors lack.
_apply_directly = super(torch.autograd.Function, _Direct).apply


class _Dispatched(_Derivatives):
    @staticmethod
    def forward(call: Call, wanted: tuple[int, ...], residuals: Tensor | None, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(operator(call.text, inputs, wanted, residuals))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Sequence[Tensor]) -> None:
        _remember(ctx, inputs[0], inputs[1], inputs[3:], output)

    @staticmethod
    def vmap(
        _info: Any, dims: tuple[Any, ...], call: Call, _wanted: Any, _residuals: Any, *inputs: Tensor
    ) -> tuple[tuple[Tensor, ...], tuple[int | None, ...]]:
        """Rust maps the call, which then keeps no residuals."""
        mapped = tuple(at for at, dim in enumerate(dims[3:]) if dim is not None)
        stacks = [x if dim is None else x.movedim(dim, 0) for x, dim in zip(inputs, dims[3:], strict=True)]
        results = apply(transformed(call, "map", mapped, len(inputs)), stacks)
        return tuple(results), (*[0] * (len(results) - 1), None)


def _remember(ctx: Any, call: Call, wanted: Sequence[int], inputs: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    """Save the inputs, so that a change in place is caught. The outputs are not saved, and may be changed."""
    ctx.call, ctx.wanted = call, tuple(wanted)
    ctx.outputs = [(y.shape, y.dtype) for y in results[:-1]]
    ctx.save_for_backward(*inputs, results[-1])
    ctx.set_materialize_grads(False)
    if forward_ad._current_level >= 0:
        ctx.save_for_forward(*inputs)


def _gradients(ctx: Any, needed: Sequence[bool], cotangents: Sequence[Tensor | None]) -> list[Tensor | None]:
    gradients: list[Tensor | None] = [None] * len(needed)
    if [x for x in cotangents if x is not None]:
        *inputs, residuals = ctx.saved_tensors
        wanted = tuple([at for at, is_needed in enumerate(needed) if is_needed])
        seeds = [_zeros(residuals, *y) if x is None else x for x, y in zip(cotangents, ctx.outputs, strict=False)]
        call = transformed(ctx.call, "vjp", wanted, len(inputs))
        for at, gradient in zip(
            wanted, apply(call, inputs + seeds, residuals if wanted == ctx.wanted else None), strict=False
        ):
            gradients[at] = gradient
    return gradients


def _zeros(beside: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.zeros((), dtype=dtype, device=beside.device).expand(shape)


def _setup_operator(ctx: Any, inputs: tuple[Any, ...], output: Sequence[Tensor]) -> None:
    text, tensors, wanted, _ = inputs
    _remember(ctx, parse(text), wanted, tensors, output)


def _backward_of_operator(ctx: Any, cotangents: Sequence[Tensor | None]) -> tuple[Any, ...]:
    return None, _gradients(ctx, ctx.needs_input_grad[1], cotangents), None, None


# An exported graph holds the bare operator.
torch.library.register_autograd(operator, _backward_of_operator, setup_context=_setup_operator, lib=library)
