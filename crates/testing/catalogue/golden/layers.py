"""Convolutions by PyTorch, recurrent layers by Keras and PyTorch, and multipliers by their definitions."""

from collections.abc import Callable
from functools import partial

import keras
import torch
from cases import SIZES, Cases
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

Multiply = Callable[[Tensor, Tensor], Tensor]

TORCH_NAMES = ["weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"]


def by_significands(bits: int, product: Multiply, x: Tensor, w: Tensor) -> Tensor:
    """Return a float multiplier's products. `product` gets the chopped significands as integers."""
    (a, high_a), (b, high_b) = (torch.frexp(operand.double()) for operand in (x, w))
    sizes = product((a.abs() * 2**bits).long(), (b.abs() * 2**bits).long())
    return a.sign() * b.sign() * sizes * 2.0 ** (high_a + high_b - 2).double()


def truncated(a: Tensor, b: Tensor) -> Tensor:
    """Return the sum of the partial products in column 6 and above."""
    kept = [(a >> i & 1) * (b >> j & 1) << (i + j) for i in range(8) for j in range(8) if i + j >= 6]
    return torch.stack(kept).sum(0) / 128**2


def mitchell(a: Tensor, b: Tensor) -> Tensor:
    """Return the product whose logarithm has the sum of the fractions."""
    total = (a + b) / 128 - 2
    return torch.where(total < 1, 1 + total, 2 * total)


def circuit(x: Tensor, w: Tensor) -> Tensor:
    """Return the products of bytes."""
    return ((x.long() | 1) * w.long()) & ~7


def quantised(x: Tensor, w: Tensor) -> Tensor:
    """Return the circuit's products between floats, with the weight's own range."""
    low, high = min(w.min().item(), 0), max(w.max().item(), 0)
    scale = torch.tensor((high - low) / 255).item()
    zx, zw = 100, round(-low / scale)
    qx = torch.quantize_per_tensor(x, 0.03125, zx, torch.quint8).int_repr().long()
    qw = torch.quantize_per_tensor(w, scale, zw, torch.quint8).int_repr().long()
    return (circuit(qx, qw) - zw * qx - zx * qw + zx * zw).double() * 0.03125 * scale


def add_approximate(cases: Cases, name: str, definition: Multiply) -> None:
    """Add one multiplier's cases."""

    def multiply(x: Tensor, w: Tensor) -> Tensor:
        # The gradients are the exact product's.
        return definition(x.detach(), w.detach()).float() + (x * w - (x * w).detach())

    def conv2d(x: Tensor, w: Tensor) -> Tensor:
        patches = functional.unfold(x, 3, padding=1, stride=2)
        return multiply(patches[:, None], w.flatten(1)[..., None]).sum(2).unflatten(2, (2, 3))

    cases.add(f"{name} multiply", ["m n:single", "n:single"], multiply)
    linear = ["m k:single", "n k:single", "n:single"]
    cases.add(f"{name} linear", linear, lambda x, w, bias: multiply(x[:, None], w).sum(2) + bias)
    cases.add(f"{name} conv2d", ["b c m n:single", "h c w w:single"], conv2d)


def in_keras(make: Callable[..., keras.layers.RNN], x: Tensor, mask: Tensor, *weights: Tensor) -> list[Tensor]:
    """Return the outputs and the last states of a layer of Keras's."""
    layer = make(SIZES["h"], return_sequences=True, return_state=True, zero_output_for_mask=True, unroll=True)
    layer.build(x.shape)
    kernel, recurrent, bias = weights
    values = zip(layer.trainable_variables, (kernel, recurrent * 0.25, bias), strict=True)
    # A scope would cut the values off from their history.
    for variable, value in values:
        variable._value = value
    return list(layer(x, mask=mask))


def bidirectional(x: Tensor, lengths: Tensor, h: Tensor, c: Tensor, *weights: Tensor) -> list[Tensor]:
    """Return the outputs and the last states of PyTorch's LSTM on a packed batch."""
    width, units = h.shape[-1], c.shape[-1]
    layer = torch.nn.LSTM(SIZES["k"], units, bidirectional=True, proj_size=width if width < units else 0).double()
    named = dict(zip(layer.state_dict(), weights, strict=True))
    packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
    outputs, states = torch.func.functional_call(layer, named, (packed, (h, c)))
    return [pad_packed_sequence(outputs, batch_first=True, total_length=x.shape[1])[0], *states]


def streamed(chunk: Tensor, step: Tensor, *weights: Tensor) -> list[Tensor]:
    """Return the outputs of PyTorch's GRU for a chunk and one more step, and its state."""
    layer = torch.nn.GRU(SIZES["k"], SIZES["h"], batch_first=True).double()
    whole = torch.cat([chunk, step[:, None]], 1)
    outputs, state = torch.func.functional_call(layer, dict(zip(TORCH_NAMES, weights, strict=True)), (whole,))
    return [y.detach() for y in (outputs[:, :-1], outputs[:, -1], state[0])]


def add(cases: Cases) -> None:
    """Add the family's cases."""
    up = functional.conv_transpose2d
    cases.add("conv1d", ["b c n", "h c w"], partial(functional.conv1d, stride=2, padding=1))
    dilated = partial(functional.conv2d, dilation=(2, 1), padding=(2, 0), groups=2)
    cases.add("conv2d", ["b 2c m n", "2h c w s", "2h"], dilated)
    cases.add("conv_transpose1d", ["b c n", "c h 4"], partial(functional.conv_transpose1d, stride=2, padding=1))
    cases.add("conv_transpose2d", ["b c m n", "c h w w", "h"], partial(up, stride=2, padding=1, output_padding=1))
    cases.add("conv_transpose layer", ["b c m n", "c h 2 2"], partial(up, stride=2, output_padding=(1, 0)))

    add_approximate(cases, "truncated", partial(by_significands, 8, truncated))
    add_approximate(cases, "mitchell", partial(by_significands, 8, mitchell))
    add_approximate(cases, "table", partial(by_significands, 4, lambda a, b: (a + 2 * b) / 8 - 2))
    add_approximate(cases, "quantised", quantised)
    cases.add("matmul8", ["m k:bytes", "n k:bytes"], lambda x, w: circuit(x[:, None], w).sum(2).int())

    layers = [
        ("lstm", keras.layers.LSTM, ["k 4h", "h 4h", "4h"]),
        ("looped lstm", keras.layers.LSTM, ["k 4h", "h 4h", "4h"]),
        ("gru", keras.layers.GRU, ["k 3h", "h 3h", "2 3h"]),
        ("gru that resets before", partial(keras.layers.GRU, reset_after=False), ["k 3h", "h 3h", "3h"]),
    ]
    for name, make, weights in layers:
        # Keras multiplies in f32, whatever the dtype.
        cases.add(name, ["b t k:single", "b t:bool", *(f"{shape}:single" for shape in weights)], partial(in_keras, make))
    cases.add("bidirectional lstm", ["b t k", "b:2..=t", "2 b h", "2 b h", *["4h k", "4h h", "4h", "4h"] * 2], bidirectional)
    projected = ["8h k", "8h h", "8h", "8h", "h 2h"]
    cases.add("projected lstm", ["b t k", "b:2..=t", "2 b h", "2 b 2h", *projected * 2], bidirectional)
    cases.add("streamed gru", ["b t k", "b k", "3h k", "3h h", "3h", "3h"], streamed)
