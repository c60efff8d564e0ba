"""Calls: named Rust functions with their options, which pass through a framework's graph as text."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal
from weakref import WeakValueDictionary

import numpy as np

from .. import _native

#: The multipliers and tables that are in use, by keys that stand for their contents.
HARDWARE: WeakValueDictionary[str, _native.Multiplier | _native.Table8] = WeakValueDictionary()


class Call:
    """A function from arrays to arrays: an entry, or what some transforms make of one."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._description: dict[str, Any] = json.loads(text)
        self.name: str = self._description["name"]
        self.inputs: list[str] = self._description["inputs"]
        self.options: dict[str, Any] = self._description["options"]
        self.transforms: list[dict[str, Any]] = self._description["transforms"]
        # A backward pass finds the hardware by its key, so it must live as long as the call.
        self._hardware = HARDWARE.get(self.options.get("hardware", ""))
        self.native = _native.Call(text, self._hardware)

    def __repr__(self) -> str:
        return " of ".join([*(transform["kind"] for transform in reversed(self.transforms)), self.name])

    def with_transforms(self, transforms: Sequence[dict[str, Any]]) -> "Call":
        """Return the same entry under other transforms."""
        return parse(json.dumps(self._description | {"transforms": transforms}))


parse = lru_cache(maxsize=1024)(Call)


@lru_cache(maxsize=1024, typed=True)
def find(name: str, inputs: tuple[str, ...], /, **options: Any) -> Call:
    """Return the call of an entry on the arrays with these names."""

    def plain(value: object) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        raise TypeError(f"{short(name)}: an option is {value!r}, but must be a plain number, a word or a bool")

    return parse(json.dumps({"name": name, "inputs": inputs, "options": options, "transforms": []}, default=plain))


@lru_cache(maxsize=1024)
def transformed(call: Call, kind: Literal["vjp", "map"], inputs: tuple[int, ...], arity: int) -> Call:
    """Return the gradients of some of a call's `arity` inputs, or the call mapped over their first axes.

    The gradients are a function of all the inputs, and then of a cotangent for each output.
    """
    return call.with_transforms([*call.transforms, {"kind": kind, "inputs": inputs, "arity": arity}])


@lru_cache(maxsize=1024)
def differentiated(call: Call) -> tuple[Call, tuple[int, ...], int]:
    """Return what `transformed` made this call of gradients from."""
    *earlier, last = call.transforms
    return call.with_transforms(earlier), tuple(last["inputs"]), last["arity"]


def short(name: str) -> str:
    """Return an entry's name as errors give it."""
    return name.rpartition(".")[2]
