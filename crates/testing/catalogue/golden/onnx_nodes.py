"""The ONNX rows of the porting tables, each as a graph of one node."""

import itertools
from functools import partial
from typing import Any

import onnxruntime
import torch
from cases import Cases
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from torch import Tensor


def node(op: str, outputs: int, *inputs: Tensor, **attributes: Any) -> list[Tensor]:
    """Return a node's outputs. Its integer inputs are i32."""
    given = {f"in{index}": (x.detach() if x.is_floating_point() else x.int()).numpy() for index, x in enumerate(inputs)}
    names = [f"out{index}" for index in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, list(given), names, **attributes)],
        op,
        [helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for name, x in given.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    # ONNX Runtime refuses the batch-first layout.
    runner = ReferenceEvaluator(model) if attributes.get("layout") else onnxruntime.InferenceSession(model.SerializeToString())
    return [torch.tensor(y) for y in runner.run(None, given)]


def output_shapes(x: Tensor, weight: Tensor) -> list[Tensor]:
    """Return `ConvTranspose` for each `auto_pad`, with sizes that cut an odd or an even number of cells, or add one."""
    settings = itertools.product(("NOTSET", "SAME_UPPER", "SAME_LOWER"), ([4, 9], [5, 8], [6, 11], [8, 12]))
    return [node("ConvTranspose", 1, x, weight, strides=[2, 3], auto_pad=pad, output_shape=size)[0] for pad, size in settings]


def paddings(x: Tensor, weight: Tensor) -> list[Tensor]:
    """Return `ConvTranspose` with `pads`, and with each 'same' padding."""
    settings: list[dict[str, Any]] = [{"pads": [0, 1, 2, 3]}, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}]
    return [node("ConvTranspose", 1, x, weight, strides=[2, 3], **setting)[0] for setting in settings]


def add(cases: Cases) -> None:
    """Add the rows."""
    images = ["1 c 3 3:single", "c h 3 5:single"]
    cases.add("onnx output_shape", images, output_shapes)
    cases.add("onnx pads", ["1 c 3 3:single", "c h 3 4:single"], paddings)

    def recurrent(name: str, op: str, directions: int, others: list[str], **attributes: Any) -> None:
        gates, sequence = (4 if op == "LSTM" else 3), ("n t k" if attributes.get("layout") else "t n k")
        weights = [f"{directions} {gates}h k", f"{directions} {gates}h h", f"{directions} {2 * gates}h"]
        arguments = [f"{shape}:single" for shape in (sequence, *weights)] + others
        cases.add(f"onnx {name}", arguments, partial(node, op, gates - 1, hidden_size=2, **attributes))

    recurrent("default GRU", "GRU", 1, [])
    recurrent("linear_before_reset", "GRU", 1, [], linear_before_reset=1, activations=["HardSigmoid", "Tanh"], activation_alpha=[0.2], activation_beta=[0.5])
    recurrent("reverse", "LSTM", 1, ["n:1..=t", "1 n h:single", "1 n h:single"], direction="reverse")
    recurrent("bidirectional", "LSTM", 2, ["n:1..=t", "2 n h:single", "2 n h:single"], direction="bidirectional")
    recurrent("empty rows", "GRU", 1, ["n:0..=0", "1 n h:single"])
    recurrent("layout", "GRU", 1, [], layout=1)
