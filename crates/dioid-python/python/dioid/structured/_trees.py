"""Constituency and dependency trees."""

from .._types import Array, Integers, Plain
from ._distribution import Distribution


class BinaryTree(Distribution[Array]):
    """Labelled binary trees `[B, 2N - 1, 3]`, each node as `[first, last, label]` before its subtrees.

    `spans[b, i, j, l]` scores a node with label `l` over the words `i` to `j` inclusive.
    """

    def __init__(self, spans: Array | Plain, *, lengths: Integers | None = None) -> None:
        super().__init__("BinaryTree", {"spans": spans}, {"lengths": lengths})


class Pcfg(Distribution[Array]):
    """The parse trees of a grammar in Chomsky normal form, with the indices of `BinaryTree` and symbols as labels.

    The `K` symbols from 0 on have two children, and the `P` others cover one word each. `terminals[b, i, p]` scores
    word `i` under symbol `K + p`, `rules [K, K + P, K + P]` scores `a → b c`, and `roots [K]` the root's symbol. The
    last two may have a leading `B`. One word alone is infeasible, and there is no `topk`.
    """

    def __init__(
        self, terminals: Array | Plain, rules: Array | Plain, roots: Array | Plain, *, lengths: Integers | None = None
    ) -> None:
        super().__init__("Pcfg", {"terminals": terminals, "rules": rules, "roots": roots}, {"lengths": lengths})

    def span_marginals(self) -> Array:
        """Return the probability of symbol `a` over the words `i` to `j > i`, `[B, N, N, K]`. It has a gradient."""
        return self._one("span_marginals")


class _Dependencies(Distribution[Array]):
    def heads_from_conllu(self, heads: Integers) -> Array:
        """Return this model's indices for heads `[B, N]` or `[B, k, N]` that count from 1, with 0 for the root.

        Padding becomes -1, and -1 stays.
        """
        return self._one("heads_from_conllu", {"heads": heads})

    def heads_to_conllu(self, heads: Integers) -> Array:
        """Return the reverse of `heads_from_conllu`."""
        return self._one("heads_to_conllu", {"heads": heads})


class DependencyTree(_Dependencies[Array]):
    """Projective trees, as each word's head `[B, N]`. A word that depends on the root is its own head.

    `arcs[b, head, dependent]` has the root's arcs on its diagonal. The root has one dependent unless `multi_root`.
    Treebanks number heads in another way, so theirs must be converted.

    >>> trees = DependencyTree([[[0, 0, 0], [1, 1, 1], [0, 0, 0]]])
    >>> trees.heads_from_conllu([[2, 0, 2]]).tolist(), trees.heads_to_conllu(trees.best().indices).tolist()
    ([[1, 1, 1]], [[2, 0, 2]])
    """

    def __init__(self, arcs: Array | Plain, *, lengths: Integers | None = None, multi_root: bool = False) -> None:
        super().__init__("DependencyTree", {"arcs": arcs}, {"lengths": lengths}, multi_root=multi_root)


class SpanningTree(_Dependencies[Array]):
    """Dependency trees whose arcs may cross, with the arguments and the indices of `DependencyTree`.

    Its sums are exact where a determinant would cancel. It has no `topk`.
    """

    def __init__(self, arcs: Array | Plain, *, lengths: Integers | None = None, multi_root: bool = False) -> None:
        super().__init__("SpanningTree", {"arcs": arcs}, {"lengths": lengths}, multi_root=multi_root)
