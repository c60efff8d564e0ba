"""LSTM and GRU layers that run a whole sequence as one operation.

`B` is the batch, `T` the steps, `I` the input's width and `H` the units. There are `G` gates: 4 in an LSTM and
3 in a GRU. Inputs are batch-first unless `time_major` is set. A step is live where `mask [B, T]` is not 0 and
`t < lengths[b]`; any other costs no arithmetic, and its input may hold anything.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeAlias

from ._bridge import call, pytrees
from ._types import Array, Integers, Plain

__all__ = ["Activation", "Cell", "Layer", "LayerOutput", "Stack", "StackOutput"]

Activation: TypeAlias = Literal["tanh", "sigmoid", "linear", "relu", "softsign", "hard_sigmoid", "legacy_hard_sigmoid"]

#: `"gru"` is PyTorch's, and Keras's with `reset_after`. `"gru_reset_before"` is ONNX's default.
Kind: TypeAlias = Literal["lstm", "gru", "gru_reset_before"]


@dataclass(frozen=True)
class Cell:
    """A step's equations. Wherever a cell is taken, its `kind` alone stands for one with the usual activations."""

    kind: Kind
    activation: Activation = "tanh"
    recurrent_activation: Activation = "sigmoid"


class LayerOutput(NamedTuple, Generic[Array]):
    """The last step's output, the outputs in the order computed, and the final states. A GRU has no `c`."""

    last_output: Array
    outputs: Array
    h: Array
    c: Array | None = None


class StackOutput(NamedTuple, Generic[Array]):
    """The outputs `[B, T, D·H]` in input order, and the final states `[layers·D, B, H]`. A GRU has no `c`."""

    outputs: Array
    h: Array
    c: Array | None = None


@dataclass(frozen=True, eq=False)
class Layer(Generic[Array]):
    """One layer in one direction. Its weights stay in their framework's layout, and so do their gradients.

    >>> import numpy as np
    >>> layer = Layer.torch("gru", np.ones((12, 2)), np.ones((12, 4)))
    >>> layer.apply(np.ones((3, 5, 2)), lengths=[5, 2, 0], return_sequences=True).outputs.shape
    (3, 5, 4)
    """

    cell: Cell
    layout: Literal["keras", "onnx", "torch"]
    weights: Mapping[str, Array | None]

    def __post_init__(self) -> None:
        pytrees.register(type(self), "weights")

    @staticmethod
    def torch(
        cell: Cell | Kind,
        weight_ih: Array,
        weight_hh: Array,
        bias_ih: Array | None = None,
        bias_hh: Array | None = None,
        weight_hr: Array | None = None,
    ) -> "Layer[Array]":
        """Return a layer of PyTorch's weights `[GH, I]` and `[GH, H]`, and an LSTM's projection `[P, H]` if any."""
        weights = {"weight_ih": weight_ih, "weight_hh": weight_hh, "bias_ih": bias_ih, "bias_hh": bias_hh}
        return Layer(_cell(cell), "torch", weights | {"weight_hr": weight_hr})

    @staticmethod
    def keras(cell: Cell | Kind, kernel: Array, recurrent_kernel: Array, bias: Array | None = None) -> "Layer[Array]":
        """Return a layer of Keras's weights `[I, GH]` and `[H, GH]`."""
        return Layer(_cell(cell), "keras", {"kernel": kernel, "recurrent_kernel": recurrent_kernel, "bias": bias})

    @staticmethod
    def onnx(cell: Cell | Kind, w: Array, r: Array, b: Array | None = None) -> "Layer[Array]":
        """Return a layer of ONNX's weights `[1, GH, I]` and `[1, GH, H]`."""
        return Layer(_cell(cell), "onnx", {"W": w, "R": r, "B": b})

    def apply(
        self,
        x: Array | Plain,
        *,
        h0: Array | Plain | None = None,
        c0: Array | Plain | None = None,
        mask: Integers | None = None,
        lengths: Integers | None = None,
        time_major: bool = False,
        go_backwards: bool = False,
        return_sequences: bool = False,
        zero_output_for_mask: bool = False,
        force_loop: bool = False,
    ) -> LayerOutput[Array]:
        """Run the layer over `x [B, T, I]`, with Keras's options.

        A step that is not live repeats the output before it, or gives zeros with `zero_output_for_mask`.
        Without `return_sequences`, `outputs` has only the last step. `force_loop` takes a slower path that has
        derivatives of every order.
        """
        results = _run(
            "rnn.Layer",
            [self],
            {"x": x, "h0": h0, "c0": c0},
            {"mask": mask, "lengths": lengths},
            time_major=time_major,
            go_backwards=go_backwards,
            return_sequences=return_sequences,
            zero_output_for_mask=zero_output_for_mask,
            force_loop=force_loop,
        )
        return LayerOutput(*results)


@dataclass(frozen=True, eq=False)
class Stack(Generic[Array]):
    """Layers that each read the one below, as in `torch.nn.LSTM`. If `bidirectional`, they come in pairs."""

    layers: Sequence[Layer[Array]]
    bidirectional: bool = False

    def __post_init__(self) -> None:
        pytrees.register(type(self), "layers")

    @staticmethod
    def onnx(cell: Cell | Kind, w: Any, r: Any, b: Any = None) -> "Stack[Any]":
        """Return the stack of an ONNX node whose direction is `forward` or `bidirectional`."""
        if len(w) not in (1, 2) or any(x is not None and len(x) != len(w) for x in (r, b)):
            raise ValueError(f"Stack: W has {len(w)} directions, but W, R and B must all have 1, or all 2")
        layers = [
            Layer.onnx(cell, w[d : d + 1], r[d : d + 1], None if b is None else b[d : d + 1]) for d in range(len(w))
        ]
        return Stack(layers, len(w) == 2)

    @staticmethod
    def from_state_dict(cell: Cell | Kind, state: Mapping[str, Array], prefix: str = "") -> "Stack[Array]":
        """Return the stack of a PyTorch module's weights. An unknown key under `prefix` is an error."""
        own = {key[len(prefix) :]: x for key, x in state.items() if key.startswith(prefix)}
        directions = ["", "_reverse"] if "weight_ih_l0_reverse" in own else [""]
        layers: list[Layer[Array]] = []
        while own or not layers:
            for suffix in [f"_l{len(layers) // len(directions)}{direction}" for direction in directions]:
                for name in ("weight_ih", "weight_hh"):
                    if name + suffix not in own:
                        raise ValueError(f"Stack: there is no key {prefix}{name}{suffix} beside {sorted(own)}")
                kernels = own.pop(f"weight_ih{suffix}"), own.pop(f"weight_hh{suffix}")
                others = [own.pop(name + suffix, None) for name in ("bias_ih", "bias_hh", "weight_hr")]
                layers.append(Layer.torch(cell, *kernels, *others))
        return Stack(layers, len(directions) == 2)

    def apply(
        self,
        x: Array | Plain,
        *,
        h0: Array | Plain | None = None,
        c0: Array | Plain | None = None,
        mask: Integers | None = None,
        lengths: Integers | None = None,
        time_major: bool = False,
        force_loop: bool = False,
    ) -> StackOutput[Array]:
        """Run the layers over `x [B, T, I]`. The output is zero at steps that are not live."""
        results = _run(
            "rnn.Stack",
            self.layers,
            {"x": x, "h0": h0, "c0": c0},
            {"mask": mask, "lengths": lengths},
            layers=len(self.layers),
            bidirectional=self.bidirectional,
            time_major=time_major,
            force_loop=force_loop,
        )
        return StackOutput(*results)


def _cell(cell: Cell | Kind) -> Cell:
    return cell if isinstance(cell, Cell) else Cell(cell)


def _run(
    name: str, stack: Sequence[Layer[Any]], scores: dict[str, Any], integers: dict[str, Any], **options: Any
) -> list[Any]:
    forms = [(layer.layout, layer.cell.kind, layer.cell.activation, layer.cell.recurrent_activation) for layer in stack]
    if not forms or any(form != forms[0] for form in forms):
        raise ValueError(f"Stack: there must be layers, all of one layout and one cell, but they are {forms}")
    weights = {f"{index}.{key}": x for index, layer in enumerate(stack) for key, x in layer.weights.items()}
    form = dict(zip(("layout", "cell", "activation", "recurrent_activation"), forms[0], strict=True))
    return call(name, scores | weights, integers, **form, **options)
