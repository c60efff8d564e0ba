"""Tags, and labelled segments."""

from typing import Any

from .._types import Array, Integers, Plain
from ..banded import Banded
from ._distribution import Distribution, Schedule, scheduled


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
        options = scheduled(schedule)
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
        return chain._derived({"edges": edges, "start": start, "end": end}, {})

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
