"""The one way from the typed layer to Rust.

| Module | Job |
| --- | --- |
| `calls` | a named Rust function with its options, and what transforms make of it |
| `numpy` | running a call on NumPy's arrays, and turning lists into arrays |
| `torch` | a call as a PyTorch operator with autograd, `vmap` and autocast |
| `jax` | a call as a JAX primitive with derivatives and `vmap` |
| `pytrees` | models and layers as JAX's pytrees |
| `shapes` | results' shapes from symbolic sizes |
"""

import operator
import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from . import numpy
from .calls import find


def call(name: str, scores: Mapping[str, Any], integers: Mapping[str, Any] = {}, /, **options: Any) -> list[Any]:
    """Return the results of the Rust entry `name`, in the framework of the `scores`.

    Arrays that are `None` are left out. The options are numbers, words, `None` and tuples of those.
    """
    if not integers:
        # The commonest small call, which costs little more than its arithmetic.
        for x in scores.values():
            if type(x) is not np.ndarray:
                break
        else:
            return find(name, tuple(scores), **options).native.run(*scores.values())

    scores = {key: x for key, x in scores.items() if x is not None}
    integers = {key: x for key, x in integers.items() if x is not None}
    torch = sys.modules.get("torch")
    if torch is not None and _has_tensors(torch.Tensor, scores, integers):
        if torch.compiler.is_compiling():
            from .torch.compiled import call as call_compiled

            return call_compiled(name, scores, integers, options)[:-1]  # type: ignore[no-any-return]
        return _pytorch()(name, scores, integers, options)[:-1]
    jax = sys.modules.get("jax")
    if jax is not None and _has_tensors(jax.Array, _firsts(scores), _firsts(integers)):
        from .jax import call as call_jax

        return call_jax(name, scores, integers, options)
    return find(name, (*scores, *integers), **options).native.run(*numpy.arrays(name, scores, integers))


def _has_tensors(tensor: type, scores: Mapping[str, Any], integers: Mapping[str, Any]) -> bool:
    """Tell whether the results are to be tensors. The integers decide only if no score is an array."""
    has_arrays = False
    for x in scores.values():
        if isinstance(x, tensor):
            return True
        has_arrays |= isinstance(x, np.ndarray)
    return not has_arrays and any(isinstance(x, tensor) for x in integers.values())


def is_of_jax(x: object) -> bool:
    """Tell whether `x` is an array of JAX's. `torch.compile` cannot trace JAX's own test on a tensor."""
    is_tensor = "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor)
    return not is_tensor and "jax" in sys.modules and isinstance(x, sys.modules["jax"].Array)


def _firsts(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments with each list's first number in its place. `jit` makes an array of each number."""

    def first(x: Any) -> Any:
        return first(x[0]) if isinstance(x, list | tuple) and x else x

    return {name: first(x) for name, x in arguments.items()}


@cache
def _pytorch() -> Callable[..., list[Any]]:
    from .torch import call

    return call


def seed_bits(seed: Any) -> Any:
    """Return a seed from 0 to below 2**64 as the int64 with its bits, or a key of JAX's as two int32 halves."""
    if seed is None:
        return None
    if not isinstance(seed, int):
        if is_of_jax(seed):
            jax = sys.modules["jax"]
            is_key = seed.ndim > 0 or not jax.numpy.issubdtype(seed.dtype, np.integer)
            return jax.random.bits(seed, (2,), "uint32").view("int32") if is_key else seed
        seed = operator.index(seed)
    if not 0 <= seed < 1 << 64:
        raise ValueError(f"seed is {seed}, but must be from 0 to below 2**64")
    return seed if seed < 1 << 63 else seed - (1 << 64)
