"""Constituency and dependency trees."""

from .._types import Array, Integers, Plain
from ._distribution import Distribution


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
