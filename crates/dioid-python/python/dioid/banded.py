"""Square matrices of which only some adjacent diagonals are stored.

They work in the semirings `"real"`, `"log"`, `"max_plus"` and `"min_plus"`, in time and memory linear in their
size. An entry outside the band reads as the semiring's zero.
"""

from dataclasses import dataclass
from typing import Any, Generic

import numpy as np

from ._bridge import call, pytrees
from ._types import Array, Plain
from .semiring import Semiring

__all__ = ["Banded", "add", "dense_matmul", "matmul", "matmul_dense", "mul"]


@dataclass(frozen=True, eq=False)
class Banded(Generic[Array]):
    """Matrices `[.., n, n]` with `lu` diagonals above the main one and `ld` below it. Either may be negative.

    `data [.., n, lu + ld + 1]` holds a column in each row: `data[.., c, s] = M[c + s - lu, c]`. Slots outside
    the matrix are ignored.

    >>> Banded([[0, 1], [2, 3]], 1, 0).to_dense("real").tolist()
    [[1.0, 2.0], [0.0, 3.0]]
    """

    data: Array
    lu: int
    ld: int

    def __post_init__(self) -> None:
        pytrees.register(type(self), "data")

    @staticmethod
    def from_dense(x: Array | Plain, lu: int, ld: int, semiring: Semiring) -> "Banded[Array]":
        """Return the band of dense matrices."""
        return Banded(_call("from_dense", {"x": x}, lu=lu, ld=ld, semiring=semiring), lu, ld)

    def to_dense(self, semiring: Semiring) -> Array:
        """Return the dense matrices, with the semiring's zero outside the band."""
        y: Array = _call("to_dense", {"a": self}, semiring=semiring)
        return y

    def transpose(self, semiring: Semiring) -> "Banded[Array]":
        """Return the transposes."""
        return Banded(_call("transpose", {"a": self}, semiring=semiring), self.ld, self.lu)

    def reband(self, lu: int, ld: int, semiring: Semiring) -> "Banded[Array]":
        """Return the same matrices in another band, with diagonals dropped or filled with the zero."""
        return Banded(_call("reband", {"a": self}, lu=lu, ld=ld, semiring=semiring), lu, ld)

    def shift(self, rows: int, cols: int, semiring: Semiring) -> "Banded[Array]":
        """Return `M[r + rows, c + cols]`. Nothing wraps."""
        data = _call("shift", {"a": self}, rows=rows, cols=cols, semiring=semiring)
        return Banded(data, self.lu + rows - cols, self.ld - rows + cols)

    @staticmethod
    def from_scipy(ab: Array | Plain, l: int, u: int) -> "Banded[Array]":
        """Return the matrices that `scipy.linalg.solve_banded((l, u), ab, ..)` takes."""
        return Banded(_call("from_scipy", {"ab": ab}, lower=l, upper=u), u, l)

    def to_scipy(self) -> Array:
        """Return `ab` for `scipy.linalg.solve_banded((ld, lu), ab, ..)`."""
        y: Array = _call("to_scipy", {"a": self})
        return y

    @staticmethod
    def from_gbmv(ab: Array | Plain, kl: int, ku: int) -> "Banded[Array]":
        """Return the matrices of `ab [.., n, kl + ku + 1]`, the memory that BLAS's `gbmv` takes."""
        return Banded(_call("from_gbmv", {"ab": ab}, lower=kl, upper=ku), ku, kl)

    def to_gbmv(self) -> Array:
        """Return the memory that BLAS's `gbmv` takes. SciPy's wrapper takes its transpose."""
        y: Array = _call("to_gbmv", {"a": self})
        return y

    @staticmethod
    def from_gbsv(ab: Array | Plain, kl: int, ku: int) -> "Banded[Array]":
        """Return the matrices of `ab [.., n, 2 kl + ku + 1]`, the memory that LAPACK's `gbsv` takes."""
        return Banded(_call("from_gbsv", {"ab": ab}, lower=kl, upper=ku), ku, kl)

    def to_gbsv(self) -> Array:
        """Return the memory that LAPACK's `gbsv` takes. SciPy's wrapper takes its transpose."""
        y: Array = _call("to_gbsv", {"a": self})
        return y

    @staticmethod
    def from_dia(matrix: Any) -> "Banded[Any]":
        """Return a square `scipy.sparse.dia_array` in the narrowest band that holds its diagonals.

        As in SciPy, a diagonal inside that band which is not stored holds 0.
        """
        matrix = matrix.todia()
        size, columns = matrix.shape
        if size != columns:
            raise ValueError(f"from_dia: matrix has {size} rows but {columns} columns")
        stored = [
            (int(offset), row[:size])
            for offset, row in zip(matrix.offsets, matrix.data, strict=True)
            if abs(offset) < size
        ]
        lu, ld = (max((sign * offset for offset, _ in stored), default=0) for sign in (1, -1))
        data = np.zeros((size, lu + ld + 1), matrix.dtype if matrix.dtype.kind in "fc" else np.float64)
        for offset, row in stored:
            data[: len(row), lu - offset] = row
        return Banded(data, lu, ld)

    def to_dia(self) -> Any:
        """Return one matrix as a `scipy.sparse.dia_array`."""
        from scipy.sparse import dia_array

        data = np.asarray(self.reband(self.lu, self.ld, "real").data)
        if data.ndim != 2:
            raise ValueError(f"to_dia: data has shape {data.shape}, but SciPy holds only one matrix")
        return dia_array((data.T, np.arange(self.lu, -self.ld - 1, -1)), shape=(len(data), len(data)))


def matmul(a: Banded[Array], b: Banded[Array], semiring: Semiring, *, budget: int | None = None) -> Banded[Array]:
    """Return the products, whose band is the sum of the two. Batch axes broadcast."""
    return Banded(_call("matmul", {"a": a, "b": b}, semiring=semiring, budget=budget), a.lu + b.lu, a.ld + b.ld)


def matmul_dense(a: Banded[Array], x: Array | Plain, semiring: Semiring, *, budget: int | None = None) -> Array:
    """Return `a` times the dense `x [.., n, p]`."""
    y: Array = _call("matmul_dense", {"a": a, "x": x}, semiring=semiring, budget=budget)
    return y


def dense_matmul(x: Array | Plain, b: Banded[Array], semiring: Semiring, *, budget: int | None = None) -> Array:
    """Return the dense `x [.., p, n]` times `b`."""
    y: Array = _call("dense_matmul", {"x": x, "b": b}, semiring=semiring, budget=budget)
    return y


def add(a: Banded[Array], b: Banded[Array], semiring: Semiring) -> Banded[Array]:
    """Return `a ⊕ b` entry by entry, in the narrowest band that holds both."""
    return Banded(_call("add", {"a": a, "b": b}, semiring=semiring), max(a.lu, b.lu), max(a.ld, b.ld))


def mul(a: Banded[Array], b: Banded[Array], semiring: Semiring) -> Banded[Array]:
    """Return `a ⊗ b` entry by entry, on the shared diagonals, or on one full of the zero if there are none."""
    lu = min(a.lu, b.lu)
    return Banded(_call("mul", {"a": a, "b": b}, semiring=semiring), lu, max(min(a.ld, b.ld), -lu))


def _call(name: str, operands: dict[str, Any], **options: Any) -> Any:
    """Return the result of an entry whose operands `a` and `b` are banded."""
    arrays = {}
    for key, x in operands.items():
        if isinstance(x, Banded) != (key in ("a", "b")):
            raise TypeError(
                f"{name}: {key} is a {type(x).__name__}, but must be {'a Banded' if key in ('a', 'b') else 'dense'}"
            )
        if isinstance(x, Banded):
            options |= {f"{key}_lu": x.lu, f"{key}_ld": x.ld}
        arrays[key] = x.data if isinstance(x, Banded) else x
    return call(f"banded.{name}", arrays, **options)[0]
