"""The options of a convolution, as the entries take them."""

import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = PerAxis | Literal["same_upper", "same_lower"]


def per_axis(axes: int, option: Any) -> tuple[int, ...]:
    """Return an option as a number for each axis."""
    is_one = not isinstance(option, Sequence) and getattr(option, "ndim", 0) == 0
    return tuple([operator.index(size) for size in ([option] * axes if is_one else option)])


def geometry(
    axes: int,
    stride: PerAxis,
    padding: Padding,
    asymmetric_padding: tuple[PerAxis, PerAxis] | None,
    dilation: PerAxis,
    groups: int,
) -> dict[str, Any]:
    """Return the options that all convolutions have."""
    same, cells = (padding, (0,) * axes) if isinstance(padding, str) else (None, per_axis(axes, padding))
    if asymmetric_padding is not None and (same or any(cells)):
        raise ValueError(f"padding is {padding!r} and asymmetric_padding is {asymmetric_padding}; give only one")
    begin, end = (cells, cells) if asymmetric_padding is None else asymmetric_padding
    return {
        "stride": per_axis(axes, stride),
        "padding": same,
        "padding_begin": per_axis(axes, begin),
        "padding_end": per_axis(axes, end),
        "dilation": per_axis(axes, dilation),
        "groups": groups,
    }
