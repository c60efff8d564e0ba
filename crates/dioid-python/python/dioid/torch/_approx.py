"""PyTorch's layers on approximate multipliers."""

import copy
import math
from typing import Any, TypeVar

from torch import Tensor, nn

from .. import approx
from ..approx import Multiplier
from ._devices import usable

Model = TypeVar("Model", bound=nn.Module)


class ApproxLinear(nn.Linear):
    """`torch.nn.Linear`, with its arguments, whose products are those of `multiplier`. It takes float32."""

    def __init__(self, *args: Any, multiplier: Multiplier, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.multiplier = multiplier

    def forward(self, input: Tensor) -> Tensor:
        """Return the output, for features along the last axis."""
        rows = usable(input).reshape(math.prod(input.shape[:-1]), *input.shape[-1:])
        y = approx.linear(rows, usable(self.weight), usable(self.bias), self.multiplier)
        return y.view(*input.shape[:-1], y.shape[1]).to(input.device)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, multiplier={self.multiplier}"


class ApproxConv2d(nn.Conv2d):
    """`torch.nn.Conv2d`, with its arguments, whose products are those of `multiplier`. It takes float32."""

    def __init__(self, *args: Any, multiplier: Multiplier, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.multiplier = multiplier

    def forward(self, input: Tensor) -> Tensor:
        """Return the output, for an input with or without a batch axis."""
        x = usable(input.unsqueeze(0) if input.dim() == 3 else input)
        left, right, top, bottom = self._reversed_padding_repeated_twice
        padding = ((top, left), (bottom, right))
        if self.padding_mode != "zeros":
            x, padding = nn.functional.pad(x, (left, right, top, bottom), self.padding_mode), ((0, 0), (0, 0))
        y = approx.conv2d(
            x,
            usable(self.weight),
            usable(self.bias),
            self.multiplier,
            stride=self.stride,
            asymmetric_padding=padding,
            dilation=self.dilation,
            groups=self.groups,
        )
        return (y.squeeze(0) if input.dim() == 3 else y).to(input.device)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, multiplier={self.multiplier}"  # type: ignore[no-untyped-call]


def approximate(model: Model, multiplier: Multiplier) -> Model:
    """Return a copy of `model` whose `Linear` and `Conv2d` layers multiply with `multiplier`.

    The copy has the same `state_dict`, tied weights and hooks. A layer that would silently stay exact is a
    `NotImplementedError`: one that has a `forward` of its own, is still lazy, or is in a `MultiheadAttention`.
    """
    if not isinstance(multiplier, Multiplier):
        raise TypeError(f"approximate: multiplier is a {type(multiplier).__name__}, but must be a Multiplier")
    model = copy.deepcopy(model)
    for name, module in model.named_modules():
        kind = type(module)
        refusal = NotImplementedError(
            f"approximate: {name or 'the model'} is a {kind.__name__}, which would stay exact"
        )
        if isinstance(module, nn.MultiheadAttention):
            raise refusal
        for exact, inexact in ((nn.Linear, ApproxLinear), (nn.Conv2d, ApproxConv2d)):
            if not isinstance(module, exact):
                continue
            if not isinstance(module, inexact):
                methods = [method for method in ("forward", "_conv_forward") if hasattr(exact, method)]
                is_plain = all(
                    getattr(getattr(module, own), "__func__", None) is getattr(exact, own) for own in methods
                )
                if not is_plain or isinstance(module, nn.modules.lazy.LazyModuleMixin):
                    raise refusal
                module.__class__ = inexact if kind is exact else type(f"Approx{kind.__name__}", (kind, inexact), {})
            module.multiplier = multiplier  # type: ignore[assignment]
    return model
