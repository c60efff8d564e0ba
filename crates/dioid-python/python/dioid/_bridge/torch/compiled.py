"""The entry for `torch.compile`. It is a module of its own because importing the compiler takes seconds."""

from collections.abc import Mapping
from typing import Any

import torch

from . import call as call_eagerly


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call(name: str, scores: Mapping[str, Any], integers: Mapping[str, Any], options: Mapping[str, Any]) -> list[Any]:
    """As the eager `call`. The compiler runs it on fake tensors in place of reading its source.

    The residuals are among the results because the compiler must see where their size, a new symbol, comes from.
    """
    sizes = [size for x in (*scores.values(), *integers.values()) if isinstance(x, torch.Tensor) for size in x.shape]
    symbols: list[Any] = [size for size in sizes if not isinstance(size, int)]
    # Without `fullgraph`, such a symbol would break the graph. The backward pass then does without residuals.
    keeps = all(size.node.shape_env.allow_dynamic_output_shape_ops for size in symbols)
    return call_eagerly(name, scores, integers, {key: _constant(value) for key, value in options.items()}, keeps=keeps)


def _constant(option: Any) -> Any:
    """Return an option without symbols, which specialises the compiled code to its value."""
    if isinstance(option, tuple | list):
        return tuple(map(_constant, option))
    if isinstance(option, torch.SymFloat):
        return float(option)
    return int(option) if isinstance(option, torch.SymInt) else option
