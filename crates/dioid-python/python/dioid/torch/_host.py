"""Bringing tensors from any device to the CPU, where the package computes."""

from typing import TypeVar

from torch import Tensor

from .._bridge.torch.arguments import autocast

T = TypeVar("T")


def host(x: T, *, low: bool = False) -> T:
    """Return a tensor on the CPU, as its own device's autocast has it. Anything else stays as it is."""
    if isinstance(x, Tensor) and not (x.is_cpu or x.is_meta):
        return autocast(x, low=low).cpu()  # type: ignore[return-value]
    return x
