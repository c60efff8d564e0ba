"""The hardware that `dioid.approx` multiplies with. Each object can be pickled and copied."""

import hashlib
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._bridge.calls import HARDWARE

File: TypeAlias = str | PathLike[str]


class Metrics(NamedTuple):
    """How the approximate products differ from the exact ones, over all pairs of operands."""

    error_rate: float
    """The share of pairs that differ."""
    med: float
    """The mean magnitude of the error."""
    wce: float
    """Its largest magnitude."""
    mred: float
    """The mean magnitude of the relative error."""
    wcre: float
    """Its largest magnitude."""
    bias: float
    """The mean error."""
    mse: float
    """The mean squared error."""


class Table8:
    """An 8-bit circuit: its products `[256, 256]` by bit pattern, as uint16, or as int16 if it is signed."""

    def __init__(self, table: ArrayLike) -> None:
        array = np.array(table)
        self._native = _native.Table8(array)
        self._key = _digest(self._native.to_array())
        self._native = HARDWARE.setdefault(self._key, self._native)  # type: ignore[assignment]

    @staticmethod
    def unsigned(function: Callable[[int, int], int]) -> "Table8":
        """Return the circuit that gives `function(x, w)` for bytes from 0 to 255."""
        return Table8(_products(function, range(256), np.uint16))

    @staticmethod
    def signed(function: Callable[[int, int], int]) -> "Table8":
        """Return the circuit that gives `function(x, w)` for bytes from -128 to 127."""
        return Table8(_products(function, [*range(128), *range(-128, 0)], np.int16))

    @staticmethod
    def read_tfapprox(path: File) -> "Table8":
        """Return the circuit in a file of TFApprox, as EvoApprox8b's come. Call `to_signed` if it is signed."""
        return Table8(_native.Table8.read_tfapprox(Path(path).read_bytes()).to_array())

    def write_tfapprox(self, path: File) -> None:
        """Write the circuit in TFApprox's format."""
        Path(path).write_bytes(self._native.write_tfapprox())

    def to_signed(self) -> "Table8":
        """Return the circuit with the same bits, read as signed."""
        return Table8(self.to_array().view(np.int16))

    @property
    def is_signed(self) -> bool:
        """Whether the operands are int8."""
        return bool(self.to_array().dtype == np.int16)

    def to_array(self) -> NDArray[Any]:
        """Return the products."""
        return self._native.to_array()

    def metrics(self) -> Metrics:
        """Compare the circuit with the exact product."""
        return Metrics(*self._native.metrics())

    def __reduce__(self) -> tuple[Any, ...]:
        return Table8, (self.to_array(),)

    def __repr__(self) -> str:
        return f"Table8({self._key})"


class Quantiser:
    """The map from floats to a circuit's bytes: `x / scale`, rounded, plus `zero_point`, and clamped."""

    DYNAMIC: ClassVar["Quantiser"]
    """The range of the operand's finite values in each call, so that a sample's result depends on its batch."""

    def __init__(self, scale: float, zero_point: int) -> None:
        self._recipe: tuple[Any, ...] = ("fixed", scale, zero_point)
        self._native = _native.Quantiser.fixed(scale, zero_point)

    @staticmethod
    def range(min: float, max: float) -> "Quantiser":
        """Return the quantiser that covers this range and 0."""
        return _quantiser("range", min, max)

    def __reduce__(self) -> tuple[Any, ...]:
        return _quantiser, self._recipe

    def __repr__(self) -> str:
        return f"Quantiser{self._recipe}"


def _quantiser(kind: str, *numbers: float) -> Quantiser:
    quantiser = object.__new__(Quantiser)
    quantiser._recipe, quantiser._native = (kind, *numbers), getattr(_native.Quantiser, kind)(*numbers)
    return quantiser


Quantiser.DYNAMIC = _quantiser("dynamic")


class Multiplier:
    """A multiplier of float32 numbers, which its static methods make.

    `frac_bits` counts the bits of a significand with its leading one, so 24 is float32 and 8 is bfloat16.
    """

    def __init__(self, kind: str, *parts: Any) -> None:
        self._recipe = (kind, *parts)
        native = getattr(_native.Multiplier, kind)(*(getattr(part, "_native", part) for part in parts))
        self._key = f"{kind}({', '.join(_digest(x) if isinstance(x, np.ndarray) else repr(x) for x in parts)})"
        self._native: _native.Multiplier = HARDWARE.setdefault(self._key, native)  # type: ignore[assignment]

    @staticmethod
    def truncated(frac_bits: int, trunc_bits: int) -> "Multiplier":
        """Return the multiplier that drops the `trunc_bits` lowest columns of partial products."""
        return Multiplier("truncated", frac_bits, trunc_bits)

    @staticmethod
    def chopped(frac_bits: int) -> "Multiplier":
        """Return the exact multiplier of chopped significands. `chopped(24)` is IEEE's, without subnormal numbers."""
        return Multiplier("truncated", frac_bits, 0)

    @staticmethod
    def mitchell(frac_bits: int) -> "Multiplier":
        """Return Mitchell's logarithmic multiplier."""
        return Multiplier("mitchell", frac_bits)

    @staticmethod
    def table(table: ArrayLike) -> "Multiplier":
        """Return the multiplier with these products `[h, h]` of significands from 1 to below 2, as float32."""
        return Multiplier("table", np.array(table, np.float32))

    @staticmethod
    def from_fn(frac_bits: int, function: Callable[[float, float], float]) -> "Multiplier":
        """Return the table of `function(x, w)` for significands from 1 to below 2."""
        return Multiplier("table", _native.Multiplier.from_fn(frac_bits, function).to_table())

    @staticmethod
    def quantised(table: Table8, input: Quantiser, weight: Quantiser) -> "Multiplier":
        """Return the multiplier that quantises both operands, and multiplies their bytes with a circuit."""
        return Multiplier("quantised", table, input, weight)

    @staticmethod
    def read_approxtrain(path: File) -> "Multiplier":
        """Return the table in a file of ApproxTrain."""
        return Multiplier("table", _native.Multiplier.read_approxtrain(Path(path).read_bytes()).to_table())

    def write_approxtrain(self, path: File) -> None:
        """Write the multiplier in ApproxTrain's format. A product that it cannot hold exactly is an error."""
        Path(path).write_bytes(self._native.write_approxtrain())

    @property
    def frac_bits(self) -> int | None:
        """The bits of a significand, unless the multiplier is quantised."""
        return self._native.frac_bits()

    def to_table(self) -> NDArray[np.float32]:
        """Return the products of all pairs of significands."""
        return self._native.to_table()

    def metrics(self) -> Metrics:
        """Compare the multiplier with the exact product."""
        return Metrics(*self._native.metrics())

    def __reduce__(self) -> tuple[Any, ...]:
        return Multiplier, self._recipe

    def __repr__(self) -> str:
        return f"Multiplier.{self._native}"


def _digest(table: NDArray[Any]) -> str:
    return f"{table.dtype}:{hashlib.blake2b(table.tobytes(), digest_size=16).hexdigest()}"


def _products(function: Callable[[int, int], int], operands: Any, dtype: type[np.integer[Any]]) -> NDArray[Any]:
    products = np.array([[function(x, w) for w in operands] for x in operands])
    for x, w in np.argwhere(products.astype(dtype) != products)[:1]:
        place = f"the product of {operands[x]} and {operands[w]}"
        raise ValueError(f"Table8: {place} is {products[x, w]}, which does not fit {dtype.__name__}")
    return products.astype(dtype)
