"""Recurrent modules with PyTorch's interface."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from ..rnn import Layer, Stack
from ._devices import usable


# These derive from the base of PyTorch's modules, because its compiler refuses every subclass of those.
class LSTM(nn.RNNBase):
    """In place of `torch.nn.LSTM`, with its arguments. It also takes a `mask` of any pattern, as `GRU` does."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)

    def forward(
        self, input: Tensor | PackedSequence, hx: tuple[Tensor, Tensor] | None = None, *, mask: Tensor | None = None
    ) -> tuple[Any, tuple[Tensor, Tensor]]:
        """Return the outputs, and the final `(h, c)`."""
        if hx is not None and (isinstance(hx, Tensor) or len(hx) != 2):
            raise TypeError(f"LSTM: hx is a {type(hx).__name__} of length {len(hx)}, but must be a pair (h, c)")
        outputs, (h, c) = _forward(self, "lstm", input, [] if hx is None else list(hx), mask)
        return outputs, (h, c)


class GRU(nn.RNNBase):
    """In place of `torch.nn.GRU`, with its arguments.

    It also takes a `mask`, shaped like the input without its features. A step that is off leaves the states as
    they are and gives zeros, and its input may hold anything.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)
        if self.proj_size:
            raise ValueError(f"GRU: proj_size is {self.proj_size}, but only an LSTM has a projection")

    def forward(
        self, input: Tensor | PackedSequence, hx: Tensor | None = None, *, mask: Tensor | None = None
    ) -> tuple[Any, Tensor]:
        """Return the outputs, and the final `h`."""
        outputs, (h,) = _forward(self, "gru", input, [] if hx is None else [hx], mask)
        return outputs, h


def _forward(
    module: nn.RNNBase,
    cell: Literal["lstm", "gru"],
    x: Tensor | PackedSequence,
    states: list[Tensor],
    mask: Tensor | None,
) -> tuple[Any, list[Tensor]]:
    """Bring a packed or an unbatched input into the form of a padded batch, and its results back."""
    if isinstance(x, PackedSequence):
        if mask is not None:
            raise ValueError(f"{type(module).__name__}: a PackedSequence has its lengths, and takes no mask")
        live = torch.arange(int(x.batch_sizes[0]), device="cpu") < x.batch_sizes.unsqueeze(1)
        places = live.flatten().nonzero().squeeze(1).to(x.data.device)
        padded = x.data.new_zeros(live.numel(), x.data.shape[-1]).index_copy_(0, places, x.data)
        states = [_rows(state, x.sorted_indices) for state in states]
        y, states = _padded(module, cell, padded.unflatten(0, live.shape), states, live, time_major=True)  # type: ignore[no-untyped-call]
        packed = PackedSequence(
            y.flatten(0, 1).index_select(0, places), x.batch_sizes, x.sorted_indices, x.unsorted_indices
        )
        return packed, [_rows(state, x.unsorted_indices) for state in states]
    if x.dim() == 2:
        mask = None if mask is None else mask.unsqueeze(1)
        y, states = _padded(
            module, cell, x.unsqueeze(1), [state.unsqueeze(1) for state in states], mask, time_major=True
        )
        return y.squeeze(1), [state.squeeze(1) for state in states]
    return _padded(module, cell, x, states, mask, time_major=not module.batch_first)


def _rows(state: Tensor, order: Tensor | None) -> Tensor:
    if order is not None and state.shape[1:2] != order.shape:
        raise ValueError(f"hx has shape {tuple(state.shape)}, but the PackedSequence has {len(order)} rows")
    return state if order is None else state.index_select(1, order)


def _padded(
    module: nn.RNNBase,
    cell: Literal["lstm", "gru"],
    x: Tensor,
    states: list[Tensor],
    mask: Tensor | None,
    *,
    time_major: bool,
) -> tuple[Tensor, list[Tensor]]:
    """Run all layers as one stack, or as one each if there is dropout between them."""
    names = ["weight_ih", "weight_hh", *["bias_ih", "bias_hh"] * module.bias, *["weight_hr"] * bool(module.proj_size)]
    suffixes = ["", "_reverse"][: 1 + module.bidirectional]
    layers = [
        Layer.torch(cell, **{name: usable(getattr(module, f"{name}_l{depth}{suffix}"), low=True) for name in names})
        for depth in range(module.num_layers)
        for suffix in suffixes
    ]
    for state in states:
        if state.dim() != 3 or len(state) != len(layers):
            raise ValueError(
                f"{type(module).__name__}: hx has shape {tuple(state.shape)}, but must be [{len(layers)}, B, H]"
            )
    together = len(suffixes) if module.training and module.dropout else len(layers)
    y, finals = usable(x, low=True), []
    for first in range(0, len(layers), together):
        if first:
            y = nn.functional.dropout(y, module.dropout)
        initial = {
            name: usable(state[first : first + together], low=True)
            for name, state in zip(("h0", "c0"), states, strict=False)
        }
        stack = Stack(layers[first : first + together], module.bidirectional)
        y, h, c = stack.apply(y, mask=usable(mask), time_major=time_major, **initial)  # type: ignore[arg-type]
        finals.append([h] if c is None else [h, c])
    joined = finals[0] if len(finals) == 1 else [torch.cat(parts) for parts in zip(*finals, strict=True)]
    return y.to(x.device), [state.to(x.device) for state in joined]
