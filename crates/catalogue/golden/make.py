"""Writes cases.safetensors: the catalogue's calls, answered by PyTorch, torch-struct, JAX and Keras.

Each case here has the name and the arguments of an operator in ../src. Where no peer has the
operator, its definition is written in PyTorch, which also gives the gradients.
"""

import os
from importlib.metadata import version
from pathlib import Path

os.environ["KERAS_BACKEND"] = "torch"

import basic
import layers
import loops
import products
import structured
from cases import Cases
from safetensors.torch import save_file


def main() -> None:
    """Make every case, and save them with the peers' versions."""
    cases = Cases()
    for family in (basic, products, loops, layers, structured):
        family.add(cases)
    peers = {name: version(name) for name in ("torch", "torch-struct", "jax", "keras")}
    path = Path(__file__).with_name("cases.safetensors")
    save_file(cases.tensors, path, metadata={"cases": str(cases.count), **peers})


if __name__ == "__main__":
    main()
