"""Running a call on PyTorch's tensors.

| Module | Job |
| --- | --- |
| `arguments` | lists, numbers and NumPy's arrays as tensors, and autocast |
| `operator` | the one operator, `dioid::call`: its kernel, and its results on meta and fake tensors |
| `autograd` | its gradients, forward derivatives and batching rule |
| `compiled` | the entry that `torch.compile` takes whole |
"""

from collections.abc import Mapping
from typing import Any

import torch

from ..calls import find
from .arguments import autocast, tensors
from .autograd import apply

#: Autocast runs these families in its own dtype, as it does PyTorch's. The others run in float32.
_LOW_PRECISION = ("conv.", "rnn.")


def call(
    name: str, scores: Mapping[str, Any], integers: Mapping[str, Any], options: Mapping[str, Any], keeps: bool = True
) -> list[Any]:
    """Return an entry's results and then its residuals, for arguments among which is a tensor."""
    inputs = tensors(name, scores, integers)
    if torch.is_autocast_enabled("cuda" if inputs[0].is_cuda else "cpu"):
        inputs[: len(scores)] = [autocast(x, low=name.startswith(_LOW_PRECISION)) for x in inputs[: len(scores)]]
    return list(apply(find(name, (*scores, *integers), **options), inputs, keeps=keeps))
