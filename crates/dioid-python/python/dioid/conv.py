"""Transposed and ordinary convolution in one and two dimensions, with PyTorch's layouts.

An input is `[N, C, H, W]`, or lacks `N`; in one dimension it lacks `H`. It may be any view, so NHWC data needs
only a transpose. There are derivatives of every order. The functions share these options, each of which takes
one number for all axes or one for each:

| Option | Meaning |
| --- | --- |
| `stride`, `dilation` | the step between places of the kernel, and between its taps |
| `padding` | zeros around a convolution's input, or cells cut from a transposed one's output. It may also be `"same_upper"` or `"same_lower"`, which put an odd cell at the end or at the beginning |
| `asymmetric_padding` | `(begin, end)`, in place of `padding` |
| `groups` | groups of channels that do not mix |
"""

from typing import Any

from ._bridge import call
from ._geometry import Padding, PerAxis, geometry, per_axis
from ._types import Array, Plain

__all__ = ["conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d"]


def conv1d(
    x: Array | Plain,
    weight: Array | Plain,
    bias: Array | Plain | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    asymmetric_padding: tuple[PerAxis, PerAxis] | None = None,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    """Return the convolution with `weight [C_out, C_in / groups, k]`, which is not flipped."""
    options = geometry(1, stride, padding, asymmetric_padding, dilation, groups)
    y: Array = call("conv.conv1d", {"x": x, "weight": weight, "bias": bias}, **options)[0]
    return y


def conv2d(
    x: Array | Plain,
    weight: Array | Plain,
    bias: Array | Plain | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    asymmetric_padding: tuple[PerAxis, PerAxis] | None = None,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    """Return the convolution with `weight [C_out, C_in / groups, kH, kW]`, which is not flipped."""
    options = geometry(2, stride, padding, asymmetric_padding, dilation, groups)
    y: Array = call("conv.conv2d", {"x": x, "weight": weight, "bias": bias}, **options)[0]
    return y


def conv_transpose1d(
    x: Array | Plain,
    weight: Array | Plain,
    bias: Array | Plain | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    asymmetric_padding: tuple[PerAxis, PerAxis] | None = None,
    output_padding: PerAxis = 0,
    output_size: PerAxis | None = None,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    """Return the transposed convolution with `weight [C_in, C_out / groups, k]`, as `conv_transpose2d` does.

    >>> conv_transpose1d([[1, 2]], [[[1, 10]]], stride=2).tolist()
    [[1.0, 10.0, 2.0, 20.0]]
    """
    options = geometry(1, stride, padding, asymmetric_padding, dilation, groups)
    options |= _extent(1, output_padding, output_size)
    y: Array = call("conv.conv_transpose1d", {"x": x, "weight": weight, "bias": bias}, **options)[0]
    return y


def conv_transpose2d(
    x: Array | Plain,
    weight: Array | Plain,
    bias: Array | Plain | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    asymmetric_padding: tuple[PerAxis, PerAxis] | None = None,
    output_padding: PerAxis = 0,
    output_size: PerAxis | None = None,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    """Return the transposed convolution with `weight [C_in, C_out / groups, kH, kW]`.

    `output_padding` adds cells at the end, fewer than `max(stride, dilation)`. `output_size` gives the size
    itself, in its place.
    """
    options = geometry(2, stride, padding, asymmetric_padding, dilation, groups)
    options |= _extent(2, output_padding, output_size)
    y: Array = call("conv.conv_transpose2d", {"x": x, "weight": weight, "bias": bias}, **options)[0]
    return y


def _extent(axes: int, output_padding: PerAxis, output_size: PerAxis | None) -> dict[str, Any]:
    cells = per_axis(axes, output_padding)
    if output_size is not None and any(cells):
        raise ValueError(f"output_padding is {output_padding} and output_size is {output_size}; give only one")
    return {"output_padding": cells, "output_size": None if output_size is None else per_axis(axes, output_size)}
