"""Drawing a case's arguments, and recording its results and gradients."""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

SIZES = {"b": 2, "m": 3, "k": 4, "n": 5, "t": 4, "c": 3, "h": 2, "s": 2, "w": 3}

Results: TypeAlias = Tensor | Sequence[Tensor]


def size(word: str) -> int:
    """Return the size of a word such as m, 3 or 4h."""
    return math.prod(SIZES[letter] if letter.isalpha() else int(letter) for letter in word)


def draw(argument: str) -> Tensor:
    """Return a tensor for a shape and, after a colon, a kind or a range such as 1..c."""
    words, _, kind = argument.partition(":")
    shape = [size(word) for word in words.split()]
    if ".." in kind:
        least, _, end = kind.partition("..")
        return torch.randint(size(least), size(end.lstrip("=")) + end.startswith("="), shape)
    normal = torch.randn(shape, dtype=torch.float64)
    kinds = {
        "": normal,
        "positive": normal.abs() + 0.1,
        "single": normal.float(),
        "ties": normal.round().clamp(max=1),
        "bool": normal > -0.4,
        "bytes": torch.randint(256, shape, dtype=torch.uint8),
    }
    return kinds[kind]


def cosines(like: Any) -> Tensor:
    """Return the cotangent that the test takes too."""
    return torch.arange(like.numel(), dtype=like.dtype).cos().reshape(like.shape)


class Cases:
    """The tensors of the cases so far."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.count = 0

    def add(self, name: str, arguments: Sequence[str], f: Callable[..., Results]) -> None:
        """Record the results of `f`, and then the gradients of its float arguments if it has any."""
        torch.manual_seed(zlib.crc32(name.encode()))
        inputs = [draw(argument) for argument in arguments]
        floats = [x.requires_grad_() for x in inputs if x.is_floating_point()]
        found = f(*inputs)
        results = [found] if isinstance(found, Tensor) else list(found)
        if tracked := [y for y in results if y.requires_grad]:
            results += torch.autograd.grad(tracked, floats, [cosines(y) for y in tracked], materialize_grads=True)
        for side, tensors in (("in", inputs), ("out", results)):
            for index, x in enumerate(tensors):
                self.tensors[f"{name}/{side}/{index}"] = x.detach().contiguous().clone()
        self.count += 1
