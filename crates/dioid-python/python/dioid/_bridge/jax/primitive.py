"""Every call as one JAX primitive.

It gives a call's outputs, and then an array of bytes: the residuals for the gradients of the `wanted` inputs. A
backward pass is a call too. If it `resumes`, its last operand is those residuals, which are only a shortcut.
"""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir, xla

from ... import _native
from ..calls import Call, differentiated, transformed

primitive: Any = Primitive("dioid_call")
primitive.multiple_results = True


def apply(
    call: Call, inputs: Sequence[Any], wanted: tuple[int, ...] = (), residuals: Any = None
) -> Sequence[jax.Array]:
    """Return a call's outputs and residuals. The given `residuals` are those of the call that it differentiates."""
    # One byte alone only says that there are none.
    resumes = residuals is not None and residuals.size > 1
    operands = varying_alike([*inputs, *[residuals] * resumes])
    results: Sequence[jax.Array] = primitive.bind(*operands, call=call, wanted=wanted, resumes=resumes)
    return results


def varying_alike(operands: Sequence[Any]) -> list[Any]:
    """Return the operands as varying along the same axes of a `shard_map`, which then sums a shared one's gradient."""
    axes = [jax.typeof(x).manual_axis_type.varying for x in operands]
    missing = (tuple(frozenset().union(*axes) - own) for own in axes)
    return [jax.lax.pcast(x, more, to="varying") if more else x for x, more in zip(operands, missing, strict=True)]


def declared(call: Call, inputs: Sequence[Any], wanted: tuple[int, ...] = ()) -> list[Any]:
    """Return the abstract values of a call's outputs and residuals, from those of its inputs."""
    *outputs, ([size], byte) = call.native.declare([(x.shape, x.dtype.name) for x in inputs], wanted)
    whole = inputs[0].sharding.update(spec=())
    return [
        inputs[0].update(shape=tuple(shape), dtype=jnp.dtype(dtype), weak_type=False, sharding=whole)
        for shape, dtype in [*outputs, ([size + 1], byte)]
    ]


def _abstract(*operands: Any, call: Call, wanted: tuple[int, ...], resumes: bool) -> list[Any]:
    return declared(call, operands[: len(operands) - resumes], wanted)


def _lower(context: Any, *operands: Any, call: Call, wanted: tuple[int, ...], resumes: bool) -> Any:
    job: dict[str, Any] = {"call": call.text, "wanted": wanted}
    # Rust finds a function, with its plans and its hardware, for as long as Python holds it.
    context.module_context.add_keepalive(call)
    if resumes:
        function, targets, arity = differentiated(call)
        job["resumes"] = {"call": function.text, "wanted": targets, "arity": arity}
        context.module_context.add_keepalive(function)
    return jax.ffi.ffi_lowering("dioid_call")(context, *operands, job=json.dumps(job))


def _batch(
    operands: Sequence[Any], axes: Sequence[int | None], *, call: Call, wanted: tuple[int, ...], resumes: bool
) -> tuple[list[Any], list[int | None]]:
    """Rust maps the call, which then keeps no residuals. Zeros take their place."""
    arity = len(operands) - resumes
    inputs = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands[:arity], axes, strict=False)]
    mapped = tuple(at for at, axis in enumerate(axes[:arity]) if axis is not None)
    outputs = apply(transformed(call, "map", mapped, arity) if mapped else call, inputs)[:-1]
    slices = [jax.typeof(x) for x in inputs]
    for at in mapped:
        slices[at] = slices[at].update(shape=slices[at].shape[1:], sharding=slices[at].sharding.update(spec=()))
    _, residuals = varying_alike([inputs[0], jnp.zeros(declared(call, slices, wanted)[-1].shape, np.uint8)])
    return [*outputs, residuals], [*[0 if mapped else None] * len(outputs), None]


jax.ffi.register_ffi_target("dioid_call", _native.xla_handler(False), platform="cpu")
jax.ffi.register_ffi_target("dioid_call", _native.xla_handler(True), platform="CUDA")
primitive.def_abstract_eval(_abstract)
primitive.def_impl(partial(xla.apply_primitive, primitive))
mlir.register_lowering(primitive, _lower, platform="cpu")
mlir.register_lowering(primitive, _lower, platform="cuda")
batching.primitive_batchers[primitive] = _batch
