"""Exact, differentiable inference in chains, segments, trees and lattices.

A model is a batch of `B` distributions. A structure `y` uses some of the scores, its parts. Its score `s(y)` is
their sum, and its probability is `exp(s(y) - log Z)`. Structures are written as indices, padded with -1.

A score of -inf forbids its part, and padding may hold anything. A model only holds its arguments: each method
checks them, and runs its own passes.

>>> chain = LinearChain([[[2, 0], [0, 0.5], [2, 0]]], [[0, -1], [-1, 0]])
>>> chain.best().indices.tolist()
[[0, 0, 0]]
"""

from ._chains import LinearChain, SemiMarkov
from ._distribution import Best, Distribution, Schedule
from ._sequences import AffineAlignment, Alignment, Dtw
from ._speech import Ctc, MonotonicAlignment, Spans, Transducer
from ._trees import BinaryTree, DependencyTree, Pcfg, SpanningTree

__all__ = [
    "AffineAlignment", "Alignment", "Best", "BinaryTree", "Ctc", "DependencyTree", "Distribution", "Dtw", "LinearChain",
    "MonotonicAlignment", "Pcfg", "Schedule", "SemiMarkov", "SpanningTree", "Spans", "Transducer",
]  # fmt: skip
