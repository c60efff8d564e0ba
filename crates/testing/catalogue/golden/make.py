"""Writes cases.safetensors, the peers' answers to the catalogue's calls, and porting.safetensors, those to the porting tables.

Each case of the first has the name and the arguments of an operator in ../src. Where no peer has
the operator, its definition is written in PyTorch, which also gives the gradients.
"""

import os
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

os.environ["KERAS_BACKEND"] = "torch"

import basic
import layers
import loops
import onnx_nodes
import porting
import products
import structured
from cases import Cases
from safetensors.torch import save_file


def record(file: str, families: Sequence[Callable[[Cases], None]], peers: Sequence[str]) -> None:
    """Make the families' cases, and save them with the peers' versions."""
    cases = Cases()
    for add in families:
        add(cases)
    versions = {name: version(name) for name in peers}
    save_file(cases.tensors, Path(__file__).with_name(file), metadata={"cases": str(cases.count), **versions})


def main() -> None:
    """Write both files."""
    peers = ["torch", "torch-struct", "jax", "keras"]
    record("cases.safetensors", [basic.add, products.add, loops.add, layers.add, structured.add], peers)
    record("porting.safetensors", [porting.add, onnx_nodes.add], [*peers, "onnx", "onnxruntime", "pytorch-crf", "torchaudio"])


if __name__ == "__main__":
    main()
