"""The derivatives of a call. Each is made of other calls, so they compose to any depth.

JAX finds a gradient by transposing a forward derivative, so that derivative is a second primitive, whose transpose
is the call's backward pass. Its operands are the call's inputs, its residuals, and the `wanted` inputs' tangents. Its
results are the tangents of the outputs that are floats.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ..calls import Call, transformed
from .primitive import apply, declared, primitive, varying_alike

push: Any = Primitive("dioid_jvp")
push.multiple_results = True


def _floats(values: Sequence[Any]) -> list[int]:
    return [at for at, x in enumerate(values) if jnp.issubdtype(x.dtype, jnp.floating)]


def _given(tangents: Sequence[Any]) -> tuple[int, ...]:
    return tuple(at for at, x in enumerate(tangents) if type(x) is not ad.Zero and x.dtype != jax.dtypes.float0)


def _zeros(like: Sequence[Any]) -> list[jax.Array]:
    return [jnp.zeros(x.shape, x.dtype) for x in like]


def _jvp(
    operands: Sequence[Any], tangents: Sequence[Any], *, call: Call, wanted: tuple[int, ...], resumes: bool
) -> tuple[list[Any], list[Any]]:
    inputs, varied = operands[: len(operands) - resumes], _given(tangents)
    none = jnp.zeros(1, jnp.uint8)
    # An inner gradient may already have asked for other residuals.
    kept = wanted or (() if resumes else varied)
    *outputs, residuals = apply(call, inputs, kept, operands[-1] if resumes else None)
    results = [*outputs, residuals if kept == wanted else varying_alike([residuals, none])[1]]
    found = [ad.Zero(jax.typeof(y).to_tangent_aval()) for y in results]
    if varied and _floats(outputs):
        all_operands = [*inputs, residuals if kept == varied else none, *(tangents[at] for at in varied)]
        pushed = push.bind(*varying_alike(all_operands), call=call, wanted=varied)
        for at, tangent in zip(_floats(outputs), pushed, strict=True):
            found[at] = tangent
    return results, found


def _split(operands: Sequence[Any], wanted: tuple[int, ...]) -> tuple[Sequence[Any], Any, Sequence[Any]]:
    """Return the inputs, the residuals and the tangents."""
    arity = len(operands) - len(wanted) - 1
    return operands[:arity], operands[arity], operands[arity + 1 :]


def _abstract(*operands: Any, call: Call, wanted: tuple[int, ...]) -> list[Any]:
    outputs = declared(call, _split(operands, wanted)[0])
    return [outputs[at] for at in _floats(outputs)]


def _transpose(cotangents: Sequence[Any], *operands: Any, call: Call, wanted: tuple[int, ...]) -> list[Any]:
    inputs, residuals, tangents = _split(operands, wanted)
    if not _given(cotangents):
        return [None] * len(operands)
    outputs = declared(call, [*map(jax.typeof, inputs)])[:-1]
    seeds = _zeros(outputs)
    for at in _given(cotangents):
        seeds[_floats(outputs)[at]] = cotangents[at]
    gradients = apply(transformed(call, "vjp", wanted, len(inputs)), [*inputs, *seeds], residuals=residuals)
    linear = (
        gradient if type(x) is ad.UndefinedPrimal else None for x, gradient in zip(tangents, gradients, strict=False)
    )
    return [*[None] * (len(inputs) + 1), *linear]


def _push(*operands: Any, call: Call, wanted: tuple[int, ...]) -> list[Any]:
    """The gradients are linear in the cotangents, and the transpose of that map is the Jacobian."""
    inputs, _, tangents = _split(operands, wanted)
    outputs, arity = declared(call, [*map(jax.typeof, inputs)])[:-1], len(inputs)
    cotangents = tuple(arity + at for at in _floats(outputs))
    transposed = transformed(transformed(call, "vjp", wanted, arity), "vjp", cotangents, arity + len(outputs))
    return list(apply(transposed, [*inputs, *_zeros(outputs), *tangents])[:-1])


def _jvp_of_push(operands: Sequence[Any], tangents: Sequence[Any], **parameters: Any) -> Any:
    varied = _given(tangents)

    def of_varied(*values: Any) -> list[Any]:
        given = dict(zip(varied, values, strict=True))
        return _push(*(given.get(at, x) for at, x in enumerate(operands)), **parameters)

    return jax.jvp(of_varied, [operands[at] for at in varied], [tangents[at] for at in varied])


def _batch_of_push(operands: Sequence[Any], axes: Sequence[int | None], **parameters: Any) -> Any:
    results = jax.vmap(partial(_push, **parameters), tuple(axes))(*operands)
    return results, [0] * len(results)


ad.primitive_jvps[primitive] = _jvp
push.def_abstract_eval(_abstract)
push.def_impl(_push)
mlir.register_lowering(push, mlir.lower_fun(_push, multiple_results=True))
ad.primitive_transposes[push] = _transpose
ad.primitive_jvps[push] = _jvp_of_push
batching.primitive_batchers[push] = _batch_of_push
