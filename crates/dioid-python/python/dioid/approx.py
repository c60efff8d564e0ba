"""Layers that compute every product as an inexact hardware multiplier would, bit for bit, and add normally.

The first operand is the activation and the second the weight. Both are float32. Gradients are straight-through:
they are those of the exact operation.

>>> import numpy as np
>>> multiply(np.float32([1.5, 2.0]), 1.5, Multiplier.mitchell(8)).tolist()
[2.0, 3.0]
"""

from typing import Any

from ._bridge import call
from ._geometry import Padding, PerAxis, geometry
from ._multipliers import Metrics, Multiplier, Quantiser, Table8
from ._types import Array, Plain

__all__ = ["Metrics", "Multiplier", "Quantiser", "Table8", "conv2d", "linear", "matmul8", "multiply"]


def multiply(x: Array | Plain, weight: Array | Plain, multiplier: Multiplier) -> Array:
    """Return each product, with broadcasting."""
    y: Array = _call("multiply", {"x": x, "weight": weight}, multiplier, Multiplier)
    return y


def linear(x: Array | Plain, weight: Array | Plain, bias: Array | Plain | None, multiplier: Multiplier) -> Array:
    """Return `[B, F]` or `[B, F, X, Y]`, for `x [B, C]` or `[B, C, X, Y]` and `weight [F, C]`."""
    y: Array = _call("linear", {"x": x, "weight": weight, "bias": bias}, multiplier, Multiplier)
    return y


def conv2d(
    x: Array | Plain,
    weight: Array | Plain,
    bias: Array | Plain | None,
    multiplier: Multiplier,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    asymmetric_padding: tuple[PerAxis, PerAxis] | None = None,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    """Return the convolution of `x [B, C, H, W]`, with the options of `dioid.conv`."""
    options = geometry(2, stride, padding, asymmetric_padding, dilation, groups)
    y: Array = _call("conv2d", {"x": x, "weight": weight, "bias": bias}, multiplier, Multiplier, **options)
    return y


def matmul8(x: Array | Plain, weight: Array | Plain, table: Table8) -> Array:
    """Return the int32 sums of a circuit's products, for bytes `x [M, K]` and `weight [N, K]`."""
    y: Array = _call("matmul8", {"x": x, "weight": weight}, table, Table8)
    return y


def _call(name: str, operands: dict[str, Any], hardware: Any, kind: type, **options: Any) -> Any:
    if not isinstance(hardware, kind):
        raise TypeError(f"{name}: expected a {kind.__name__}, but got a {type(hardware).__name__}")
    return call(f"approx.{name}", operands, hardware=hardware._key, **options)[0]  # type: ignore[attr-defined]
