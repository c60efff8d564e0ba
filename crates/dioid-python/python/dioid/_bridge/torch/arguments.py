"""Arguments as PyTorch's tensors."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .. import numpy
from ..calls import short

CPU = torch.device("cpu")
_WIDE = (torch.uint32, torch.uint64)


def tensors(name: str, scores: Mapping[str, Any], integers: Mapping[str, Any]) -> list[Tensor]:
    """Return all arguments as tensors. Lists and numbers among the scores take the dtype of the others.

    Those, and the integers, go to the device of the other scores, since lengths and targets are often kept elsewhere.
    """
    found = [x for x in scores.values() if isinstance(x, Tensor)]
    if not found:
        given = next(x for x in integers.values() if isinstance(x, Tensor))
        found = [_beside(given, torch.tensor(x, device=CPU)) for x in numpy.arrays(name, scores, {})]
    elif len(found) < len(scores):
        found = [
            x if isinstance(x, Tensor) else _beside(found[0], _scores(name, key, x, found[0]))
            for key, x in scores.items()
        ]
    for key, x in integers.items():
        if not isinstance(x, Tensor):
            x = torch.tensor(x if numpy.is_plain(x) else numpy.as_integers(name, key, x).copy(), device=CPU)
            x = x.long() if 0 in x.shape else x
        elif x.is_cuda and found[0].is_cpu:
            x = x.cpu()
        found.append(x.long() if x.dtype in _WIDE else x)
    if found[0].is_cuda:
        found[len(scores) :] = [_beside(found[0], x) for x in found[len(scores) :]]
    return found


def _beside(other: Tensor, x: Tensor) -> Tensor:
    # A copy from pinned memory that does not block would read it after the caller may have changed it.
    return x.to(other.device, non_blocking=x.is_cpu and not x.is_pinned()) if other.is_cuda else x


def _scores(name: str, key: str, x: object, like: Tensor) -> Tensor:
    if isinstance(x, torch.SymFloat | torch.SymInt):
        return torch.scalar_tensor(x, dtype=like.dtype, device=CPU)
    if type(x).__module__.partition(".")[0] in ("jax", "jaxlib"):
        raise TypeError(f"{short(name)}: {key} is an array of JAX's, but other scores are PyTorch tensors")
    array = numpy.as_array(name, key, x)
    if array.dtype.kind not in "biu" and not (numpy.is_plain(x) and array.dtype.kind == "f"):
        raise TypeError(f"{short(name)}: {key} is a NumPy array of {array.dtype}, but other scores are PyTorch tensors")
    tensor = torch.tensor(array.copy(), device=CPU)
    if not numpy.is_plain(x):
        return tensor
    converted = tensor.to(like.dtype)
    return converted if like.is_floating_point() or bool((converted == tensor).all()) else tensor


def autocast(x: Tensor, *, low: bool) -> Tensor:
    """Return `x` as the autocast of its device has it, in the `low` precision or in float32."""
    if (
        not x.is_floating_point()
        or x.dtype == torch.float64
        or x.is_meta
        or not torch.is_autocast_enabled(x.device.type)
    ):
        return x
    return x.to(torch.get_autocast_dtype(x.device.type) if low else torch.float32)
