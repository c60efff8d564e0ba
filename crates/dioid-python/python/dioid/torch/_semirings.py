"""torch-struct's semirings with dioid's products, for use inside torch-struct's own algorithms."""

from typing import Any, ClassVar

import torch_struct
from torch import Tensor

from ..semiring import Semiring, matmul
from ._devices import usable


class _Products:
    """What replaces a semiring's product, which there forms every term."""

    name: ClassVar[Semiring]
    budget: ClassVar[int | None] = None

    @classmethod
    def matmul(cls, a: Tensor, b: Tensor) -> Tensor:
        """Return the product of the last two axes."""
        # Its algorithms go on to write into the charts that these are views of.
        a, b = (x.clone() if x.requires_grad or y.requires_grad else x for x, y in ((a, b), (b, a)))
        budget = None if cls.budget is None else cls.budget * a.element_size()
        return matmul(usable(a), usable(b), cls.name, budget=budget).to(a.device)


class LogSemiring(_Products, torch_struct.LogSemiring):  # type: ignore[misc]
    """In place of `torch_struct.LogSemiring`, and of genbmm's `logbmm`."""

    name = "log"


class MaxSemiring(_Products, torch_struct.MaxSemiring):  # type: ignore[misc]
    """In place of `torch_struct.MaxSemiring`, and of genbmm's `maxbmm`."""

    name = "max_plus"


def CheckpointShardSemiring(cls: type, max_size: int, min_size: int = 0) -> Any:
    """Return the log or the max semiring with products that hold about `max_size` numbers besides their results.

    `cls` may be this module's semiring or torch-struct's. `min_size` is a number of terms: smaller products take
    what they need.
    """
    semirings = {torch_struct.LogSemiring: LogSemiring, torch_struct.MaxSemiring: MaxSemiring}
    base = cls if issubclass(cls, _Products) else semirings.get(cls)
    if base is None:
        raise NotImplementedError(
            f"CheckpointShardSemiring: cls is {cls.__name__}, but must be LogSemiring or MaxSemiring"
        )

    direct = base.matmul

    class Sharded(base):  # type: ignore[misc, valid-type]
        budget = max_size

        @classmethod
        def matmul(cls, a: Tensor, b: Tensor) -> Tensor:
            is_small = max(a.numel() * b.shape[-1], b.numel() * a.shape[-2]) < min_size
            product: Tensor = direct(a, b) if is_small else super().matmul(a, b)
            return product

    return Sharded
