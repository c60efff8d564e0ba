"""The rows of the manual's porting tables, as PyTorch, JAX, Keras and their libraries answer them.

Each case has the name of a check in ../tests/suite/porting. The peers keep their default options.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import keras
import torch
import torch_struct
import torchaudio
import torchcrf
from cases import Cases
from loops import InJax
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


def projected(x: Tensor, lengths: Tensor, *weights: Tensor) -> list[Tensor]:
    """Return the results of two layers with projections and no biases, on a packed batch."""
    layer = torch.nn.LSTM(4, 5, num_layers=2, bias=False, proj_size=3).double()
    named = dict(zip(sorted(layer.state_dict()), weights, strict=True))
    packed = pack_padded_sequence(x, lengths, enforce_sorted=False)
    outputs, states = torch.func.functional_call(layer, named, (packed,))
    return [pad_packed_sequence(outputs, total_length=len(x))[0], *states]


def unused(used: Tensor, idle: Tensor) -> list[Tensor]:
    """Return two parameters after a step of AdamW on a loss that reads only the first."""
    parameters = [x.detach().clone().requires_grad_() for x in (used, idle)]
    parameters[0].square().sum().backward()  # type: ignore[no-untyped-call, unused-ignore]
    torch.optim.AdamW(parameters).step()
    return [x.detach() for x in parameters]


def adam(x: Tensor, gradient: Tensor) -> Tensor:
    """Return a parameter after a step of Adam with a weight decay."""
    x = x.detach().clone()
    x.grad = gradient.detach()
    torch.optim.Adam([x], weight_decay=0.5).step()
    return x


def crf(emissions: Tensor, tags: Tensor, lengths: Tensor, *weights: Tensor) -> list[Tensor]:
    """Return pytorch-crf's log-likelihood, and its best tags padded with -1."""
    model = torchcrf.CRF(emissions.shape[-1])
    del model.transitions, model.start_transitions, model.end_transitions
    model.transitions, model.start_transitions, model.end_transitions = weights
    mask = torch.arange(len(tags))[:, None] < lengths
    best = [row + [-1] * (len(tags) - len(row)) for row in model.decode(emissions, mask)]
    return [model(emissions, tags, mask), torch.tensor(best)]


def forced_align(scores: Tensor, targets: Tensor) -> list[Tensor]:
    """Return each frame's symbol, and the sum of the frames' scores."""
    symbols, each = torchaudio.functional.forced_align(scores.detach(), targets)
    return [symbols, each.sum(1)]


def add_pytorch(cases: Cases) -> None:
    """Add the rows of PyTorch and its libraries."""
    cases.add("torch max(dim)", ["n 2n:ties"], lambda x: x.max(1).values)
    cases.add("torch amax", ["n 2n:ties"], lambda x: x.amax(1))
    cases.add("torch max()", ["n n:ties"], lambda x: x.max())
    cases.add("torch maximum", ["n n:ties"] * 2, torch.maximum)
    cases.add("torch kinks", ["n n:ties"], lambda x: [x.relu(), x.abs()])
    cases.add("torch clamp", ["n n:ties"], lambda x: x.clamp(-1, 1))
    cases.add("torch masked softmax", ["2n 1:bool"], lambda live: torch.where(live, 0, -torch.inf).softmax(1).isnan())
    cases.add("torch max_pool2d", ["b c 4 6:ties"], lambda x: functional.max_pool2d(x, 2))
    cases.add("torch cross_entropy", ["n c", "n:0..c"], functional.cross_entropy)
    cases.add("torch division", ["2n:0..9"], lambda x: [(x - 4).div(3, rounding_mode="trunc"), (x - 4) / 3])
    cases.add("torch embedding", ["c k", "b n:0..c"], lambda table, words: functional.embedding(words, table, padding_idx=1))
    cases.add("torch conv2d same", ["b c n n", "h c 2 4"], partial(functional.conv2d, padding="same"))
    weights = ["4n 3", "4n 3", "3 5", "3 5", "4n 4", "4n 3"]
    cases.add("torch proj_size", ["t b k", "b:1..=t", *weights], projected)
    cases.add("torch unused parameter", ["n", "n"], unused)
    cases.add("torch adam", ["n", "n"], adam)

    def ctc_loss(logits: Tensor, *integers: Tensor) -> Tensor:
        return functional.ctc_loss(logits.log_softmax(-1), *integers)

    cases.add("torch ctc_loss", ["6 b c", "b s:1..c", "b:5..=6", "b:1..=s"], ctc_loss)
    cases.add("torchaudio forced_align", ["1 6 c", "1 s:1..c"], forced_align)
    cases.add("pytorch-crf", ["t n c", "t n:0..c", "n:1..=t", "c c", "c", "c"], crf)


def add_jax(cases: Cases) -> None:
    """Add JAX's rows."""

    def add(name: str, arguments: list[str], f: Callable[..., Any]) -> None:
        cases.add(f"jax {name}", arguments, partial(InJax.apply, f))

    add("max", ["n 2n:ties"], lambda x: [x.max(1)])
    add("maximum", ["n n:ties"] * 2, lambda a, b: [jnp.maximum(a, b)])
    add("abs", ["n n:ties"], lambda x: [jnp.abs(x)])
    add("clip", ["n n:ties"], lambda x: [jnp.clip(x, -1, 1)])
    add("reverse associative_scan", ["n h h"], lambda x: [jax.lax.associative_scan(jnp.matmul, x, reverse=True)])

    def same_transpose(x: jax.Array, kernel: jax.Array) -> Any:
        # TensorFlow defines `conv2d_transpose` as this gradient.
        axes = ("NHWC", "HWIO", "NHWC")
        convolve = partial(jax.lax.conv_general_dilated, rhs=kernel, window_strides=(2, 3), padding="SAME", dimension_numbers=axes)
        return jax.linear_transpose(convolve, jnp.zeros((2, 5, 11, 2)))(x)

    add("transpose of SAME", ["b 3 4 c", "4 5 h c"], same_transpose)


def with_weights(layer: Any, x: Tensor, weights: tuple[Tensor, ...]) -> Any:
    """Return a layer of Keras's, built for `x`, whose weights keep their history."""
    layer.build(x.shape)
    for variable, value in zip(layer.trainable_variables, weights, strict=True):
        variable._value = value
    return layer


def conv_transposes(x: Tensor, kernel: Tensor) -> list[Tensor]:
    """Return `Conv2DTranspose` for every padding, kernel size, stride and output padding."""
    results = []
    for padding, size, stride in itertools.product(("valid", "same"), range(1, 5), range(1, 4)):
        for extra in (None, *range(stride)):
            layer = keras.layers.Conv2DTranspose(2, size, stride, padding, extra, use_bias=False)
            results.append(with_weights(layer, x, (kernel[:size, :size],))(x))
    return results


def bidirectional(x: Tensor, mask: Tensor, *weights: Tensor) -> list[Tensor]:
    """Return what `Bidirectional` gives by default, and with `return_sequences`."""
    inner = (keras.layers.GRU(2, return_sequences=keeps_all) for keeps_all in (False, True))
    return [with_weights(keras.layers.Bidirectional(gru), x, weights)(x, mask=mask) for gru in inner]


def stateful(first: Tensor, second: Tensor, *weights: Tensor) -> list[Tensor]:
    """Return the outputs of a stateful layer with hard gates, for two chunks."""
    lstm = keras.layers.LSTM(2, recurrent_activation="hard_sigmoid", stateful=True, return_sequences=True, unroll=True)
    layer = with_weights(lstm, first, weights)
    return [layer(chunk).detach() for chunk in (first, second)]


def add_keras(cases: Cases) -> None:
    """Add Keras's rows. It multiplies in f32, whatever the dtype."""

    def single(*shapes: str) -> list[str]:
        return [f"{shape}:single" for shape in shapes]

    def conv2d(x: Tensor, kernel: Tensor) -> Any:
        return with_weights(keras.layers.Conv2D(2, (2, 4), (2, 3), "same", use_bias=False), x, (kernel,))(x)

    cases.add("keras Conv2DTranspose", single("1 2 3 c", "4 4 h c"), lambda *x: [y.detach() for y in conv_transposes(*x)])
    cases.add("keras Conv2D", single("b n 7 c", "2 4 c h"), conv2d)
    gru = single("k 3h", "h 3h", "2 3h")
    cases.add("keras Bidirectional", ["n t k:single", "n t:bool", *gru * 2], bidirectional)
    cases.add("keras stateful", single("b t k", "b t k", "k 4h", "h 4h", "4h"), stateful)


def chain(edges: Tensor) -> list[Tensor]:
    """Return the quantities of a chain whose layouts differ."""
    model = torch_struct.LinearChainCRF(edges)
    return [y.detach() for y in (model.partition, model.marginals, model.argmax, model.kmax(3))]


def semi_markov(segments: Tensor, transitions: Tensor) -> Tensor:
    """Return log Z for edges [B, T, 1 + K, to, from] that add a move to a segment's score."""
    edges = functional.pad(segments, (0, 0, 1, 0))[..., None] + transitions.T
    log_z: Tensor = torch_struct.SemiMarkovCRF(edges.contiguous()).partition
    return log_z


def k_best(a: Tensor, b: Tensor) -> Tensor:
    """Return what `unconvert` leaves of a product of the two best."""
    ring = torch_struct.KMaxSemiring(2)
    best: Tensor = ring.unconvert(ring.matmul(ring.convert(a), ring.convert(b)))
    return best


def add_torch_struct(cases: Cases) -> None:
    """Add torch-struct's rows."""
    cases.add("torch-struct LinearChainCRF", ["b t c c"], chain)
    cases.add("torch-struct HMM", ["c c", "n c", "c", "b t:0..n"], lambda *x: torch_struct.HMM(*x).partition)
    cases.add("torch-struct SemiMarkovCRF", ["b t s c", "c c"], semi_markov)
    cases.add("torch-struct DependencyCRF", ["b t t"], lambda arcs: torch_struct.DependencyCRF(arcs).partition)
    cases.add("torch-struct unconvert", ["b m k", "b k n"], k_best)


def add(cases: Cases) -> None:
    """Add every peer's rows."""
    for peer in (add_pytorch, add_jax, add_keras, add_torch_struct):
        peer(cases)
