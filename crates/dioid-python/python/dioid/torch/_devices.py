"""The devices on which the package computes: bringing tensors there, and the faults that a GPU finds."""

from typing import TypeVar

import torch
from torch import Tensor

from .. import _native
from .._bridge.torch.arguments import autocast

T = TypeVar("T")

#: A build for AMD's GPUs calls those `cuda` too.
_DEVICES = ("cpu", "meta") if torch.version.hip else ("cpu", "meta", "cuda")


def usable(x: T, *, low: bool = False) -> T:
    """Return a tensor of another device on the CPU, as that device's autocast has it. Anything else stays as it is."""
    if isinstance(x, Tensor) and not x.is_cpu and x.device.type not in _DEVICES:
        return autocast(x, low=low).cpu()  # type: ignore[return-value]
    return x


def raise_fault(x: Tensor) -> None:
    """Raise what the finished calls have found on the GPU of `x`, if it has one."""
    if x.is_cuda:
        _native.poll((x.device.index, torch.cuda.current_stream(x.device).cuda_stream))
