"""What every model can do."""

import sys
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, Self

from .._bridge import call, is_of_jax, pytrees, seed_bits
from .._types import Array, Integers, Seed


class Best(NamedTuple, Generic[Array]):
    """The highest scores, which are not log-probabilities, and their structures. An infeasible row has -inf and -1."""

    score: Array
    indices: Array


@dataclass(frozen=True)
class Schedule:
    """Which states a long row keeps for its backward pass. It recomputes the others."""

    kind: Literal["budget", "every"]
    size: int

    @staticmethod
    def budget(bytes: int) -> "Schedule":
        """Return the schedule that keeps as many states as fit so many bytes."""
        return Schedule("budget", bytes)

    @staticmethod
    def every(steps: int) -> "Schedule":
        """Return the schedule that keeps one state in so many."""
        return Schedule("every", steps)


class Distribution(Generic[Array]):
    """What every model can do."""

    def __init__(self, model: str, scores: dict[str, Any], integers: dict[str, Any], **options: Any) -> None:
        self._entry, self._scores, self._integers, self._options = f"structured.{model}", scores, integers, options
        pytrees.register(type(self), "_scores", "_integers")

    def _derived(self, scores: dict[str, Any], integers: dict[str, Any], **options: Any) -> Self:
        """Replace the scores with those that they are made from."""
        self._scores, self._integers, self._options = scores, self._integers | integers, self._options | options
        return self

    def _ask(self, quantity: str, integers: dict[str, Any] | None = None, **options: Any) -> list[Any]:
        given = self._integers | (integers or {})
        return call(self._entry, self._scores, given, quantity=quantity, **self._options, **options)

    def _one(self, quantity: str, integers: dict[str, Any] | None = None, **options: Any) -> Array:
        result: Array = self._ask(quantity, integers, **options)[0]
        return result

    def log_partition(self) -> Array:
        """Return `log Z`, `[B]`, which is -inf for an infeasible row. Its gradient is each part's expected uses."""
        return self._one("log_partition")

    def log_prob(self, indices: Integers) -> Array:
        """Return `s(y) - log Z`: `[B]` for indices `[B, ..]`, or `[B, k]` for `[B, k, ..]`.

        It is -inf for a structure that the model excludes. Malformed indices are a `ValueError`.
        """
        return self._one("log_prob", {"indices": indices})

    def marginals(self) -> Array:
        """Return the probability of each main score's part, in those scores' shape. It has a gradient."""
        return self._one("marginals")

    def counts(self) -> dict[str, Array]:
        """Return the expected uses of every score that was given, by its argument's name and in its shape."""
        names = [name for name, scores in self._scores.items() if scores is not None]
        return dict(zip(names, self._ask("counts"), strict=True))

    def best(self) -> Best[Array]:
        """Return the structure of the highest score. A tie gives one whole structure, the same on every run."""
        return Best(*self._ask("best"))

    def topk(self, k: int) -> Best[Array]:
        """Return the `k` best structures, best first: `[B, k]` and `[B, k, ..]`. Spare slots are -inf and -1."""
        return Best(*self._ask("topk", k=k))

    def indicator(self, indices: Integers) -> Array:
        """Return 1 on the parts of these structures and 0 elsewhere, in the shape of the marginals."""
        result: Array = constant(self._one("indicator", {"indices": indices}))
        return result

    def entropy(self) -> Array:
        """Return `-Σ p(y) log p(y)` in nats, `[B]`."""
        return self._one("entropy")

    def cross_entropy(self, q: Self) -> Array:
        """Return `-Σ p(y) log q(y)`, `[B]`, where `p` is this model. `q` differs from it only in its scores."""
        return self._against("cross_entropy", q)

    def kl(self, q: Self) -> Array:
        """Return `Σ p(y) (log p(y) - log q(y))`, `[B]`, where `p` is this model."""
        return self._against("kl", q)

    def _against(self, quantity: str, q: Self) -> Array:
        if not isinstance(q, Distribution) or q._entry != self._entry:
            raise TypeError(f"{quantity}: q is a {type(q).__name__}, but must be a {type(self).__name__}")
        scores, integers, options = (
            own | {f"q_{name}": value for name, value in other.items()}
            for own, other in [(self._scores, q._scores), (self._integers, q._integers), (self._options, q._options)]
        )
        result: Array = call(self._entry, scores, integers, quantity=quantity, **options)[0]
        return result

    def sample(self, seed: Seed, count: int) -> Array:
        """Return the indices of `count` exact draws for each row, `[B, count, ..]`. A seed repeats its draws."""
        return self._one("sample", {"seed": seed_bits(seed)}, count=count)


def scheduled(schedule: Schedule | None) -> dict[str, Any]:
    """Return the options that stand for a schedule."""
    return {} if schedule is None else {schedule.kind: schedule.size}


def constant(x: Any) -> Any:
    """Return a result that does not depend on the scores, outside its framework's graph."""
    if is_of_jax(x):
        return sys.modules["jax"].lax.stop_gradient(x)
    return x.detach() if hasattr(x, "detach") else x
