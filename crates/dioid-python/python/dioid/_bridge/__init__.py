"""The one way from the typed layer to Rust.

| Module | Job |
| --- | --- |
| `calls` | a named Rust function with its options, and what transforms make of it |
| `numpy` | running a call on NumPy's arrays, and turning lists into arrays |
| `torch` | a call as a PyTorch operator with autograd, `vmap` and autocast |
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
    return find(name, (*scores, *integers), **options).native.run(*numpy.arrays(name, scores, integers))


def _has_tensors(tensor: type, scores: Mapping[str, Any], integers: Mapping[str, Any]) -> bool:
    """Tell whether the results are to be tensors. The integers decide only if no score is an array."""
    has_arrays = False
    for x in scores.values():
        if isinstance(x, tensor):
            return True
        has_arrays |= isinstance(x, np.ndarray)
    return not has_arrays and any(isinstance(x, tensor) for x in integers.values())


@cache
def _pytorch() -> Callable[..., list[Any]]:
    from .torch import call

    return call


def seed_bits(seed: int | None) -> int | None:
    """Return a seed from 0 to below 2**64 as the int64 with its bits, which is how Rust holds a key."""
    if seed is None:
        return None
    if not isinstance(seed, int):
        seed = operator.index(seed)
    if not 0 <= seed < 1 << 64:
        raise ValueError(f"seed is {seed}, but must be from 0 to below 2**64")
    return seed if seed < 1 << 63 else seed - (1 << 64)
