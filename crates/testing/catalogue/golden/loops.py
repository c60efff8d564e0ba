"""Loops by JAX, the masked loop by Keras, and recomputation by PyTorch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from cases import Cases
from keras.src.backend.torch.rnn import rnn
from torch import Tensor
from torch.utils.checkpoint import checkpoint

jax.config.update("jax_enable_x64", True)


class InJax(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """A function of JAX's, with JAX's gradient."""

    @staticmethod
    def forward(context: Any, f: Callable[..., Sequence[jax.Array]], *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs, context.pull = jax.vjp(lambda *xs: list(f(*xs)), *(x.detach().numpy() for x in inputs))
        return tuple(torch.tensor(np.array(y)) for y in outputs)

    @staticmethod
    def backward(context: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(torch.tensor(np.array(x)) for x in context.pull([g.numpy() for g in cotangents]))


def scan(reverse: bool, start: jax.Array, xs: jax.Array, weight: jax.Array) -> Any:
    """Return the last state of a plain recurrent layer, and all of them."""
    return jax.lax.scan(lambda h, x: (jnp.tanh(h @ weight * 0.5 + x),) * 2, start, xs, reverse=reverse)


def affine_maps(p: jax.Array, q: jax.Array) -> Any:
    """Return the compositions of the first so many maps."""
    return jax.lax.associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (jnp.tanh(p), q), axis=1)


def recurrent(xs: Tensor, start: Tensor, mask: Tensor, lengths: Tensor) -> list[Tensor]:
    """Return the outputs and the last state of a masked loop."""

    def step(x: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        h = (x + states[0]).tanh()
        return h, [h]

    live = mask & (torch.arange(xs.shape[1]) < lengths[:, None])
    _, outputs, states = rnn(step, xs, [start], mask=live, unroll=True, zero_output_for_mask=True)
    return [outputs, states[0]]


def traced(x: Tensor, weight: Tensor) -> list[Tensor]:
    """Return a result, and the gradients for which it is the cotangent."""
    y = (x @ weight).sin()
    return [y, *torch.autograd.grad(y, (x, weight), y, create_graph=True)]


def add(cases: Cases) -> None:
    """Add the family's cases."""
    for name in ("map", "stepwise map"):
        mapped = partial(InJax.apply, lambda xs, weight: [jax.lax.map(lambda x: jnp.tanh(x @ weight), xs)])
        cases.add(name, ["t b k", "k n"], mapped)
    for name, reverse in (("scan", False), ("stepwise scan", True), ("scheduled scan", False)):
        cases.add(name, ["b h", "t b h", "h h"], partial(InJax.apply, partial(scan, reverse)))
    cases.add("associative_scan", ["b t", "b t"], partial(InJax.apply, affine_maps))
    cases.add("recurrent", ["b t h", "b h", "b t:bool", "b:2..=t"], recurrent)
    cases.add("step mask", ["b t:bool"], lambda x: [x.sum(1), (x[:, 1:] <= x[:, :-1]).all(), (~x.any(1)).any()])
    cases.add("packed_lengths", ["b t:1..=1"], lambda x: x.sum(1))
    cases.add("checkpoint", ["m k", "k n"], partial(checkpoint, lambda x, w: (x @ w).sin(), use_reentrant=False))
    cases.add("trace", ["m k", "k n"], traced)
