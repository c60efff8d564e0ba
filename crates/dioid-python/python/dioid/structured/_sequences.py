"""Alignments of two sequences, and warping paths of two series."""

import math
from typing import Any, Literal

from .._types import Array, Integers, Plain
from ._distribution import Distribution, Schedule, constant, scheduled


class _TwoSequences(Distribution[Array]):
    def diagonal_marginals(self, first: int, last: int) -> Array:
        """Return the marginals of the cells with `first <= j - i <= last`, as `[B, N, last - first + 1]`.

        Cells outside the matrix have 0. With derived scores and a band, no `[N, M]` is ever formed.
        """
        return self._one("diagonal_marginals", first=first, last=last)


class Alignment(_TwoSequences[Array]):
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
        super().__init__("Alignment", scores, integers, band=band, **scheduled(schedule))

    @staticmethod
    def from_sequences(
        a: Integers,
        b: Integers,
        substitution: Array | Plain,
        gap_a: Array | Plain,
        gap_b: Array | Plain,
        **options: Any,
    ) -> "Alignment[Array]":
        """Return the model whose matches are `substitution[a[i], b[j]]`, with the options of `Alignment`."""
        model: Alignment[Array] = Alignment((), (), (), **options)
        return model._derived({"substitution": substitution, "gap_a": gap_a, "gap_b": gap_b}, {"a": a, "b": b})

    def gap_marginals(self) -> tuple[Array, Array]:
        """Return the probability that each item of either sequence has no partner."""
        of_a, of_b = self._ask("gap_marginals")
        return of_a, of_b

    def gap_indicators(self, indices: Integers) -> tuple[Array, Array]:
        """Return 1 on the items of either sequence that have no partner in these alignments."""
        of_a, of_b = self._ask("gap_indicators", {"indices": indices})
        return constant(of_a), constant(of_b)


class AffineAlignment(_TwoSequences[Array]):
    """Sets of pairs `[B, min(N, M), 2]` of two sequences, with affine gaps: Gotoh's, and Smith and Waterman's.

    `matches [B, N, M]` scores the pairs, and each run of `L` unpaired items adds `gap_open + (L - 1) * gap_extend`.
    Both are numbers or `[B]`, and penalties are negative. In the mode `"local"`, the runs before the first pair and
    after the last are free. A `band` is as for `Dtw`.

    >>> best = AffineAlignment.from_sequences([[1, 0, 1, 1, 0]], [[0, 0]], [[3, -4], [-4, 3]], -2, -0.5, mode="local").best()
    >>> best.score.tolist(), best.indices.tolist()
    ([3.5], [[[1, 0], [4, 1]]])
    """

    def __init__(
        self,
        matches: Array | Plain,
        gap_open: Array | Plain,
        gap_extend: Array | Plain,
        *,
        mode: Literal["global", "local"] = "global",
        band: int | None = None,
        lengths_a: Integers | None = None,
        lengths_b: Integers | None = None,
        schedule: Schedule | None = None,
    ) -> None:
        scores = {"matches": matches, "gap_open": gap_open, "gap_extend": gap_extend}
        integers = {"lengths_a": lengths_a, "lengths_b": lengths_b}
        super().__init__("AffineAlignment", scores, integers, mode=mode, band=band, **scheduled(schedule))

    @staticmethod
    def from_sequences(
        a: Integers,
        b: Integers,
        substitution: Array | Plain,
        gap_open: Array | Plain,
        gap_extend: Array | Plain,
        **options: Any,
    ) -> "AffineAlignment[Array]":
        """Return the model whose matches are `substitution[a[i], b[j]]`, with the options of `AffineAlignment`."""
        model: AffineAlignment[Array] = AffineAlignment((), (), (), **options)
        scores = {"substitution": substitution, "gap_open": gap_open, "gap_extend": gap_extend}
        return model._derived(scores, {"a": a, "b": b})


class Dtw(_TwoSequences[Array]):
    """Warping paths `[B, N + M - 1, 2]` through the cells of `scores [B, N, M]`, from the first to the last.

    A `band` allows the cells with `-band - max(0, n - m) <= j - i <= band + max(0, m - n)`, which is tslearn's
    Sakoe-Chiba radius. `dioid.dtw` has the plain distances.
    """

    def __init__(
        self,
        scores: Array | Plain,
        *,
        band: int | None = None,
        lengths_a: Integers | None = None,
        lengths_b: Integers | None = None,
        schedule: Schedule | None = None,
    ) -> None:
        integers = {"lengths_a": lengths_a, "lengths_b": lengths_b}
        super().__init__("Dtw", {"scores": scores}, integers, band=band, **scheduled(schedule))

    @staticmethod
    def from_series(x: Array | Plain, y: Array | Plain, gamma: float = 1.0, **options: Any) -> "Dtw[Array]":
        """Return the model of the scores `-|x[i] - y[j]|² / gamma`, for `x [B, N, D]` and `y [B, M, D]`.

        It has the options of `Dtw`. Soft-DTW is `-gamma * log_partition()`.
        """
        if isinstance(gamma, float) and not -math.inf < gamma < math.inf:
            raise ValueError(f"Dtw: gamma is {gamma}, but must be positive and finite")
        model: Dtw[Array] = Dtw((), **options)
        return model._derived({"x": x, "y": y}, {}, gamma=gamma)
