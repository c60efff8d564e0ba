"""Products and sums in which ⊕ and ⊗ take the place of + and ×.

| Name | ⊕ | ⊗ | Notes |
| --- | --- | --- | --- |
| `"real"` | + | × | |
| `"log"` | log-sum-exp | + | exact to rounding for scores of any spread |
| `"max_plus"`, `"min_plus"` | max, min | + | also on int32 and int64 |
| `"max_times"`, `"max_min"` | max | ×, min | |
| `"boolean"` | or | and | on bools |
| `"entropy"`, `"cross_entropy"`, `"kl"`, `"kmax"` | | | elements have components along axis 0; see `lift` |
| `"sampled"` | as `"log"` | + | with a `seed`, the gradient marks one exact sample |

No pass stores all the terms of a product. Where ⊕ picks a term, the first winner gets the whole gradient.
"""

from typing import Generic, Literal, NamedTuple, TypeAlias

from ._bridge import call, seed_bits
from ._types import Array, Plain, Seed

__all__ = [
    "Argmax", "Semiring", "add", "closure", "dot", "einsum", "lift", "lift_pair", "matmul", "matmul_argmax", "mul",
    "power", "read", "sum", "sum_argmax",
]  # fmt: skip

Semiring: TypeAlias = Literal[
    "real", "log", "max_plus", "min_plus", "max_times", "max_min", "boolean",
    "entropy", "cross_entropy", "kl", "kmax", "sampled",
]  # fmt: skip


class Argmax(NamedTuple, Generic[Array]):
    """Sums, and the int64 index of each one's winner, which is -1 where the sum is the zero or NaN."""

    values: Array
    indices: Array


def matmul(
    a: Array | Plain, b: Array | Plain, semiring: Semiring, *, budget: int | None = None, seed: Seed | None = None
) -> Array:
    """Return `y[i, j] = ⊕_p a[i, p] ⊗ b[p, j]`, for `a [.., m, k]` and `b [.., k, n]` whose batch axes broadcast.

    With a `budget`, both passes take at most so many bytes besides the operands, the result and the gradients.

    >>> matmul([[0, 1], [2, 0]], [[3, 0], [2, 5]], "max_plus").tolist()
    [[3.0, 6.0], [5.0, 5.0]]
    """
    key = {} if seed is None else {"seed": seed_bits(seed)}
    y: Array = call("semiring.matmul", {"a": a, "b": b}, key, semiring=semiring, budget=budget)[0]
    return y


def matmul_argmax(
    a: Array | Plain, b: Array | Plain, semiring: Semiring, *, budget: int | None = None
) -> Argmax[Array]:
    """Return `matmul` with each winning `p`, in a semiring whose ⊕ is max or min."""
    return Argmax(*call("semiring.matmul_argmax", {"a": a, "b": b}, semiring=semiring, budget=budget))


def sum(x: Array | Plain, axis: int, semiring: Semiring, *, keepdims: bool = False, seed: Seed | None = None) -> Array:
    """Return ⊕ along an axis. An empty axis gives the semiring's zero."""
    key = {} if seed is None else {"seed": seed_bits(seed)}
    y: Array = call("semiring.sum", {"x": x}, key, axis=axis, semiring=semiring, keepdims=keepdims)[0]
    return y


def sum_argmax(x: Array | Plain, axis: int, semiring: Semiring, *, keepdims: bool = False) -> Argmax[Array]:
    """Return `sum` with each winner's index, in a semiring whose ⊕ is max or min."""
    return Argmax(*call("semiring.sum_argmax", {"x": x}, axis=axis, semiring=semiring, keepdims=keepdims))


def dot(a: Array | Plain, b: Array | Plain, semiring: Semiring) -> Array:
    """Return the inner product of the last axes. The other axes broadcast."""
    y: Array = call("semiring.dot", {"a": a, "b": b}, semiring=semiring)[0]
    return y


def add(a: Array | Plain, b: Array | Plain, semiring: Semiring) -> Array:
    """Return `a ⊕ b` element by element, with broadcasting."""
    y: Array = call("semiring.add", {"a": a, "b": b}, semiring=semiring)[0]
    return y


def mul(a: Array | Plain, b: Array | Plain, semiring: Semiring) -> Array:
    """Return `a ⊗ b` element by element, with broadcasting."""
    y: Array = call("semiring.mul", {"a": a, "b": b}, semiring=semiring)[0]
    return y


def einsum(
    equation: str, *operands: Array | Plain, semiring: Semiring, budget: int | None = None, seed: Seed | None = None
) -> Array:
    """Return `numpy.einsum` in a semiring: ⊕ over the letters that the result lacks, of the operands' ⊗.

    The operands are contracted in pairs, in a cheap order. Every character outside ASCII is a letter too, and a
    component axis has none. A `budget` is as for `matmul`.

    >>> roads = [[9, 1, 5], [5, 9, 2], [3, 5, 9]]
    >>> float(einsum("ij,jk,ki->", roads, roads, roads, semiring="min_plus"))
    6.0
    """
    key = {} if seed is None else {"seed": seed_bits(seed)}
    named = {f"operand {at}": operand for at, operand in enumerate(operands)}
    y: Array = call("semiring.einsum", named, key, equation=equation, semiring=semiring, budget=budget)[0]
    return y


def power(x: Array | Plain, n: int, semiring: Semiring) -> Array:
    """Return the product of `n` copies of the square matrices `x`: the sum over all walks of `n` steps."""
    y: Array = call("semiring.power", {"x": x}, n=n, semiring=semiring)[0]
    return y


def closure(x: Array | Plain, semiring: Semiring) -> Array:
    """Return `I ⊕ x ⊕ x² ⊕ ...` in an idempotent semiring: the best walk between each pair of nodes.

    A cycle that improves without end, such as a negative one in `"min_plus"`, is a `ValueError`.

    >>> far = float("inf")
    >>> closure([[far, 2, 9], [far, far, 3], [far, far, far]], "min_plus")[0].tolist()
    [0.0, 2.0, 5.0]
    """
    y: Array = call("semiring.closure", {"x": x}, semiring=semiring)[0]
    return y


def lift(scores: Array | Plain, semiring: Semiring, *, k: int | None = None) -> Array:
    """Return plain scores as elements: `(x, 0)` for `"entropy"`, `(x, -inf, ...)` of length `k` for `"kmax"`.

    >>> read(sum(lift([1, 5, 3], "kmax", k=2), -1, "kmax"), "kmax").tolist()
    [5.0, 3.0]
    """
    y: Array = call("semiring.lift", {"scores": scores}, semiring=semiring, k=k)[0]
    return y


def lift_pair(p: Array | Plain, q: Array | Plain, semiring: Semiring) -> Array:
    """Return the scores of two distributions as elements `(p, q, 0)`, for `"cross_entropy"` or `"kl"`."""
    y: Array = call("semiring.lift_pair", {"p": p, "q": q}, semiring=semiring)[0]
    return y


def read(y: Array | Plain, semiring: Semiring) -> Array:
    """Return the answer in a result: the entropy or divergence, or the `k` best scores along a last axis."""
    answer: Array = call("semiring.read", {"y": y}, semiring=semiring)[0]
    return answer
