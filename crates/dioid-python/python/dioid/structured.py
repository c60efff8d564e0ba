"""Exact, differentiable inference in chains, segments, trees, CTC and alignments.

A model is a batch of `B` distributions. A structure `y` uses some of the scores, its parts. Its score `s(y)` is
their sum, and its probability is `exp(s(y) - log Z)`. Structures are written as indices, padded with -1.

A score of -inf forbids its part, and padding may hold anything. A model only holds its arguments: each method
checks them, and runs its own passes.

>>> chain = LinearChain([[[2, 0], [0, 0.5], [2, 0]]], [[0, -1], [-1, 0]])
>>> chain.best().indices.tolist()
[[0, 0, 0]]
"""

from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, Self

from ._bridge import call, seed_bits
from ._types import Array, Integers, Plain
from .banded import Banded

__all__ = [
    "Alignment", "Best", "BinaryTree", "Ctc", "DependencyTree", "Distribution", "LinearChain", "Schedule",
    "SemiMarkov", "Spans",
]  # fmt: skip


class Best(NamedTuple, Generic[Array]):
    """The highest scores, which are not log-probabilities, and their structures. An infeasible row has -inf and -1."""

    score: Array
    indices: Array


class Spans(NamedTuple, Generic[Array]):
    """Each target symbol's first and last frame, or -1, and its mean probability over them."""

    first: Array
    last: Array
    probability: Array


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
        result: Array = _constant(self._one("indicator", {"indices": indices}))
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

    def sample(self, seed: int, count: int) -> Array:
        """Return the indices of `count` exact draws for each row, `[B, count, ..]`. A seed repeats its draws."""
        return self._one("sample", {"seed": seed_bits(seed)}, count=count)


class LinearChain(Distribution[Array]):
    """Sequences of tags `[B, T]`: a linear-chain CRF, or an HMM.

    `s(y) = Σ emissions[b, t, y[t]] + Σ transitions[y[t], y[t + 1]]`, for `emissions [B, T, C]` and
    `transitions [C, C]`. `start [C]` and `end [C]` score a row's first and last tag. With a leading `B`, each of
    the three is a row's own.

    Steps from `lengths[b]` on, and those where `mask [B, T]` is off, are left out as if the row were closed up.
    """

    def __init__(
        self,
        emissions: Array | Plain,
        transitions: Array | Plain | Banded[Array],
        *,
        start: Array | Plain | None = None,
        end: Array | Plain | None = None,
        lengths: Integers | None = None,
        mask: Integers | None = None,
        schedule: Schedule | None = None,
    ) -> None:
        options = _scheduled(schedule)
        if isinstance(transitions, Banded):
            options |= {"transitions_lu": transitions.lu, "transitions_ld": transitions.ld}
            transitions = transitions.data
        scores = {"emissions": emissions, "transitions": transitions, "start": start, "end": end}
        super().__init__("LinearChain", scores, {"lengths": lengths, "mask": mask}, **options)

    @staticmethod
    def from_banded(emissions: Array | Plain, transitions: Banded[Array], **options: Any) -> "LinearChain[Array]":
        """Return the chain in which moves outside a band are forbidden, with the options of `LinearChain`."""
        return LinearChain(emissions, transitions, **options)

    @staticmethod
    def from_packed(
        emissions: Array | Plain,
        transitions: Array | Plain,
        lengths: Integers,
        *,
        start: Array | Plain | None = None,
        end: Array | Plain | None = None,
        schedule: Schedule | None = None,
    ) -> "LinearChain[Array]":
        """Return the chain of rows that lie end to end in `emissions [ΣT, C]`, as hmmlearn keeps them.

        Its marginals are `[ΣT, C]`, and its tags `[ΣT]`, or `[k, ΣT]` for `k` paths in each row.
        """
        if isinstance(transitions, Banded):
            raise TypeError("LinearChain: packed rows take dense transitions, whose blocks of -inf cost nothing")
        chain = LinearChain(emissions, transitions, start=start, end=end, lengths=lengths, schedule=schedule)
        chain._options |= {"packed": True}
        return chain

    @staticmethod
    def from_edges(
        edges: Array | Plain,
        *,
        start: Array | Plain | None = None,
        end: Array | Plain | None = None,
        lengths: Integers | None = None,
        schedule: Schedule | None = None,
    ) -> "LinearChain[Array]":
        """Return the chain with `s(y) = Σ edges[b, t, y[t], y[t + 1]]`, for `edges [B, T - 1, C, C]`."""
        chain: LinearChain[Array] = LinearChain((), (), lengths=lengths, schedule=schedule)
        chain._scores = {"edges": edges, "start": start, "end": end}
        return chain

    def edge_marginals(self) -> Array:
        """Return `P(y[t] = i and y[t + 1] = j)`, `[B, T - 1, C, C]`. Under a mask, `t + 1` is the next live step."""
        return self._one("edge_marginals")


class SemiMarkov(Distribution[Array]):
    """Labelled segments `[B, T, 3]`, each as `[first, last, label]`, that cut a row into pieces of 1 to `K`.

    `segments[b, t, k, c]` scores the one with label `c` that starts at `t` and covers `k + 1` positions.
    """

    def __init__(
        self,
        segments: Array | Plain,
        transitions: Array | Plain,
        *,
        start: Array | Plain | None = None,
        end: Array | Plain | None = None,
        lengths: Integers | None = None,
    ) -> None:
        scores = {"segments": segments, "transitions": transitions, "start": start, "end": end}
        super().__init__("SemiMarkov", scores, {"lengths": lengths})


class BinaryTree(Distribution[Array]):
    """Labelled binary trees `[B, 2N - 1, 3]`, each node as `[first, last, label]` before its subtrees.

    `spans[b, i, j, l]` scores a node with label `l` over the words `i` to `j` inclusive.
    """

    def __init__(self, spans: Array | Plain, *, lengths: Integers | None = None) -> None:
        super().__init__("BinaryTree", {"spans": spans}, {"lengths": lengths})


class DependencyTree(Distribution[Array]):
    """Projective trees, as each word's head `[B, N]`. A word that depends on the root is its own head.

    `arcs[b, head, dependent]` has the root's arcs on its diagonal. The root has one dependent unless `multi_root`.
    """

    def __init__(self, arcs: Array | Plain, *, lengths: Integers | None = None, multi_root: bool = False) -> None:
        super().__init__("DependencyTree", {"arcs": arcs}, {"lengths": lengths}, multi_root=multi_root)


class Ctc(Distribution[Array]):
    """The ways in which frames can spell a target, as a symbol for each frame `[B, T]`. `best` is the forced alignment.

    `log_probs [T, B, C]` has time first. `targets` is `[B, S]` with any padding, or the rows' targets end to end.
    """

    def __init__(
        self,
        log_probs: Array | Plain,
        targets: Integers,
        input_lengths: Integers,
        target_lengths: Integers,
        *,
        blank: int = 0,
        zero_infinity: bool = False,
        schedule: Schedule | None = None,
    ) -> None:
        integers = {"targets": targets, "input_lengths": input_lengths, "target_lengths": target_lengths}
        options = {"blank": blank, "zero_infinity": zero_infinity} | _scheduled(schedule)
        super().__init__("Ctc", {"log_probs": log_probs}, integers, **options)

    def loss(self, reduction: Literal["none", "sum", "mean"] = "mean") -> Array:
        """Return `-log Z`, which is 0 for an infeasible row with `zero_infinity`.

        `"mean"` divides each row's by the length of its target, and then averages.
        """
        return self._one("loss", reduction=reduction)

    def spans(self, indices: Integers) -> Spans[Array]:
        """Return the frames that the alignments `[B, T]` give to each symbol, in the shape of the targets."""
        return Spans(*self._ask("spans", {"indices": indices}))


class Alignment(Distribution[Array]):
    """Global alignments `[B, N + M, 2]` of two sequences, each step as `[i, j]` with -1 for a gap.

    `matches [B, N, M]` scores the pairs, and `gap_a` and `gap_b`, which broadcast to `[B, N]` and `[B, M]`, the
    items that have no partner. A `band` keeps paths near the diagonal.
    """

    def __init__(
        self,
        matches: Array | Plain,
        gap_a: Array | Plain,
        gap_b: Array | Plain,
        *,
        band: int | None = None,
        lengths_a: Integers | None = None,
        lengths_b: Integers | None = None,
        schedule: Schedule | None = None,
    ) -> None:
        scores = {"matches": matches, "gap_a": gap_a, "gap_b": gap_b}
        integers = {"lengths_a": lengths_a, "lengths_b": lengths_b}
        super().__init__("Alignment", scores, integers, band=band, **_scheduled(schedule))

    def gap_marginals(self) -> tuple[Array, Array]:
        """Return the probability that each item of either sequence has no partner."""
        of_a, of_b = self._ask("gap_marginals")
        return of_a, of_b

    def gap_indicators(self, indices: Integers) -> tuple[Array, Array]:
        """Return 1 on the items of either sequence that have no partner in these alignments."""
        of_a, of_b = self._ask("gap_indicators", {"indices": indices})
        return _constant(of_a), _constant(of_b)


def _scheduled(schedule: Schedule | None) -> dict[str, Any]:
    """Return the options that stand for a schedule."""
    return {} if schedule is None else {schedule.kind: schedule.size}


def _constant(x: Any) -> Any:
    """Return a result that does not depend on the scores, outside PyTorch's graph."""
    return x.detach() if hasattr(x, "detach") else x
