"""Trees, grammars and einsum against the tools that they replace."""

import numpy as np
import pytest
import torch
import torch_struct
from dioid.semiring import einsum
from dioid.structured import DependencyTree, Pcfg, SpanningTree
from numpy.testing import assert_allclose
from torch.testing import assert_close


@pytest.mark.parametrize("multi_root", [False, True])
def test_spanning_trees_are_torch_structs(multi_root):
    arcs = torch.randn(3, 7, 7, dtype=torch.float64)
    ours, theirs = SpanningTree(arcs, multi_root=multi_root), torch_struct.NonProjectiveDependencyCRF
    # It adds 1e-5 to each weight.
    assert_close(ours.log_partition(), theirs(arcs, multiroot=multi_root).partition, atol=1e-3, rtol=0)
    assert_close(ours.marginals(), theirs(arcs, multiroot=multi_root).marginals, atol=1e-3, rtol=0)


def test_a_grammar_is_torch_structs():
    scores = torch.randn(2, 6, 4), torch.randn(2, 3, 7, 7), torch.randn(2, 3)
    ours, theirs = Pcfg(*scores), torch_struct.SentCFG(tuple(x.clone().requires_grad_() for x in scores))
    *counts, spans = theirs.marginals
    assert_close(ours.log_partition(), theirs.partition)
    assert_close(ours.best().score, theirs.max)
    assert_close(list(ours.counts().values()), counts)
    for width in range(1, 6):
        assert_close(ours.span_marginals().diagonal(width, 1, 2).mT, spans[:, width - 1, : 6 - width])


@pytest.mark.parametrize("model", [DependencyTree, SpanningTree])
def test_heads_go_to_and_from_conllu(model):
    trees = model(np.zeros((2, 3, 3)), lengths=[3, 1])
    heads = trees.heads_from_conllu([[2, 0, 2], [0, 9, 9]])
    assert heads.tolist() == [[1, 1, 1], [0, -1, -1]]
    assert trees.heads_to_conllu(heads).tolist() == [[2, 0, 2], [0, -1, -1]]
    with pytest.raises(ValueError, match=r"heads_from_conllu: heads\[0, 1\] is 4"):
        trees.heads_from_conllu([[2, 4, 2], [0, 0, 0]])


def test_there_are_no_k_best_spanning_trees():
    with pytest.raises(NotImplementedError, match="topk"):
        SpanningTree(np.zeros((1, 3, 3))).topk(2)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk,kl", [(2, 3), (3, 4), (4, 5)]),
        ("Zb,aZ", [(2, 3), (4, 2)]),
        ("...ii,j...->j...i", [(5, 1, 3, 3), (2, 4)]),
        ("ij,ij,j->", [(1, 3), (4, 3), (1,)]),
        ("i,,j->ji", [(2,), (), (0,)]),
    ],
)
def test_the_real_einsum_is_numpys(equation, shapes):
    operands = [np.random.default_rng(0).standard_normal(shape) for shape in shapes]
    want = np.einsum(equation, *operands)
    assert_allclose(einsum(equation, *operands, semiring="real"), want, strict=True)
    assert_allclose(einsum(equation, *operands, semiring="real", budget=1), want, strict=True)


def test_a_sampled_einsum_marks_one_assignment():
    factors = [torch.randn(3, 3, requires_grad=True) for _ in range(3)]
    first, second, _ = torch.autograd.grad(einsum("ij,jk,ki->", *factors, semiring="sampled", seed=1), factors)
    assert first.sum() == 1 and torch.equal(first.sum(0), second.sum(1))


def test_a_fault_in_an_equation_is_pointed_at():
    with pytest.raises(ValueError, match=r"'j' has size 3 .* but 4 .*\n  ij,jk\n     \^"):
        einsum("ij,jk", np.zeros((2, 3)), np.zeros((4, 5)), semiring="log")
    with pytest.raises(ValueError, match="equation is 3, but must be a string"):
        einsum(3, [1.0], semiring="log")
    with pytest.raises(ValueError, match="1 operands, but 0 were given"):
        einsum("i", semiring="log")
