"""The types of the package's signatures."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, TypeVar


class Shaped(Protocol):
    """An array of any framework."""

    @property
    def shape(self) -> Any: ...

    @property
    def dtype(self) -> Any: ...


#: The framework of a call's scores, and so of its results.
Array = TypeVar("Array", bound=Shaped)

#: Lists and numbers, which go with any framework.
Plain: TypeAlias = Sequence[Any] | float

#: Lengths, targets, tags or a mask, which may come from any framework.
Integers: TypeAlias = Shaped | Sequence[Any]

#: A whole number from 0 to below 2**64, or a key of JAX's.
Seed: TypeAlias = int | Shaped
