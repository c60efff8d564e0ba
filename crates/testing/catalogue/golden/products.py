"""Dense and banded products, from all their terms in PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf

import torch
from cases import Cases
from torch import Tensor


@dataclass
class Ring:
    """A semiring, with the kind of its values."""

    name: str
    total: Callable[[Tensor, int], Tensor]
    times: Callable[[Tensor, Tensor], Tensor]
    zero: float
    kind: str = ""

    def sum(self, terms: Tensor, axis: int) -> Tensor:
        """Return the sums. One without a term is the zero, and passes no gradient."""
        if abs(self.zero) != inf:
            return self.total(terms, axis)
        is_empty = (terms == self.zero).all(axis, keepdim=True)
        return self.total(terms.masked_fill(is_empty, 0), axis).masked_fill(is_empty.squeeze(axis), self.zero)

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        """Return the sums of pairs."""
        return self.sum(torch.stack(torch.broadcast_tensors(a, b)), 0)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """Return the product."""
        return self.sum(self.times(a.unsqueeze(-1), b.unsqueeze(-3)), -2)

    def dense(self, data: Tensor, lu: int = 1) -> Tensor:
        """Return the matrices whose bands `data` stores."""
        n, width = data.shape[-2:]
        slots = torch.arange(n)[:, None] - torch.arange(n) + lu
        entries = data[..., torch.arange(n).expand(n, n), slots.clamp(0, width - 1)]
        return entries.masked_fill((slots < 0) | (slots >= width), self.zero)

    def band(self, x: Tensor, lu: int, ld: int) -> Tensor:
        """Return the stored form of a band of `x`."""
        n = x.shape[-1]
        rows = torch.arange(n)[:, None] + torch.arange(-lu, ld + 1)
        return x[..., rows.clamp(0, n - 1), torch.arange(n)[:, None]].masked_fill((rows < 0) | (rows >= n), self.zero)


REAL = Ring("real", torch.sum, torch.mul, 0)
LOG = Ring("log", torch.logsumexp, torch.add, -inf)
MAX_PLUS = Ring("max_plus", torch.amax, torch.add, -inf)
MIN_PLUS = Ring("min_plus", torch.amin, torch.add, inf)
OTHERS = [
    Ring("max_times", torch.amax, torch.mul, 0, "positive"),
    Ring("max_min", lambda x, axis: x.max(axis).values, lambda a, b: torch.where(a <= b, a, b), -inf),
    Ring("boolean", torch.any, torch.logical_and, 0, "bool"),
    Ring("custom", torch.sum, torch.mul, 0, "single"),
]


def add_dense(cases: Cases, ring: Ring) -> None:
    """Add the cases of one semiring."""
    calls: list[tuple[str, list[str], Callable[..., Tensor]]] = [
        ("matmul", ["b m k", "b k n"], ring.matmul),
        ("sum", ["m n"], lambda x: ring.sum(x, 0)),
        ("add", ["m n", "n"], ring.add),
        ("mul", ["m n", "n"], ring.times),
        ("dot", ["m n", "n"], lambda a, b: ring.sum(ring.times(a, b), -1)),
        ("einsum", ["b m k", "k n n", "n c"], lambda a, b, c: ring.sum(ring.matmul(ring.matmul(a, b.diagonal(0, 1, 2)), c), 1).T),
        ("power", ["b m m"], lambda x: ring.matmul(x, x)),
    ]
    for name, shapes, f in calls:
        cases.add(f"{ring.name} {name}", [f"{shape}:{ring.kind}" for shape in shapes], f)


def add_banded(cases: Cases, ring: Ring) -> None:
    """Add the banded cases of one semiring."""
    dense, band = ring.dense, ring.band

    def rearranged(x: Tensor) -> Tensor:
        transposed = dense(band(dense(x), 2, 0), 2).mT
        return band(torch.nn.functional.pad(transposed[..., 1:, :], (0, 0, 0, 1), value=ring.zero), 1, 1)

    def mul(a: Tensor, b: Tensor) -> Tensor:
        return band(dense(ring.times(a, b)), 1, 1)

    calls: list[tuple[str, list[str], Callable[..., Tensor]]] = [
        ("matmul", ["b n w", "n w"], lambda a, b: band(ring.matmul(dense(a), dense(b)), 2, 2)),
        ("add", ["b n w", "n w"], lambda a, b: band(ring.add(dense(a), dense(b)), 1, 1)),
        ("mul", ["b n w", "n w"], mul),
        ("matmul_dense", ["n w", "b n m"], lambda a, x: ring.matmul(dense(a), x)),
        ("dense_matmul", ["b m n", "n w"], lambda x, b: ring.matmul(x, dense(b))),
        ("to_dense", ["b n w"], dense),
        ("from_dense", ["b n n"], lambda x: band(x, 2, -1)),
        ("moves", ["b n w"], rearranged),
    ]
    for name, shapes, f in calls:
        cases.add(f"{ring.name} banded {name}", shapes, f)


def terms(a: Tensor, b: Tensor) -> Tensor:
    """Return every a[i, k] + b[k, j], with k last."""
    return a.unsqueeze(-2) + b.mT.unsqueeze(-3)


def compared(is_kl: bool, a: Tensor, other_a: Tensor, b: Tensor, other_b: Tensor) -> Tensor:
    """Return the cross-entropy or the divergence of the terms' softmaxes."""
    p, q = (torch.distributions.Categorical(logits=terms(*pair)) for pair in ((a, b), (other_a, other_b)))
    divergence: Tensor = torch.distributions.kl_divergence(p, q)
    return divergence if is_kl else divergence + p.entropy()


def closure(x: Tensor) -> Tensor:
    """Return the shortest distances, by Floyd and Warshall's method."""
    x = x.masked_fill(torch.eye(x.shape[-1], dtype=torch.bool), 0)
    for via in range(x.shape[-1]):
        through = x[..., via, None] + x[..., None, via, :]
        x = torch.where(through < x, through, x)
    return x


def constants() -> list[Tensor]:
    """Return the log semiring's zero, one and identity."""
    return [x.double().log() for x in (torch.zeros(3, 5), torch.ones(3, 5), torch.eye(3))]


def chain(xs: Tensor, state: Tensor) -> Tensor:
    """Return the log product of all."""
    for x in xs:
        state = LOG.matmul(state, x)
    return state


def add(cases: Cases) -> None:
    """Add the family's cases."""
    for ring in (REAL, LOG, MAX_PLUS, MIN_PLUS):
        add_dense(cases, ring)
        add_banded(cases, ring)
    for ring in OTHERS:
        add_dense(cases, ring)
    pair, pairs = ["b m k", "k n"], ["b m k", "b m k", "k n", "k n"]
    cases.add("entropy matmul", pair, lambda a, b: torch.distributions.Categorical(logits=terms(a, b)).entropy())
    cases.add("cross_entropy matmul", pairs, partial(compared, False))
    cases.add("kl matmul", pairs, partial(compared, True))
    cases.add("kmax matmul", pair, lambda a, b: terms(a, b).topk(2).values)
    cases.add("matmul_argmax", pair, lambda a, b: terms(a, b).max(-1))
    cases.add("sum_argmax", ["m n"], lambda x: x.min(1))
    cases.add("closure", ["b n n:positive"], closure)
    cases.add("constants", [], constants)
    cases.add("check_laws", ["m"], lambda _: [])
    cases.add("checkpointed matmul", pair, LOG.matmul)
    cases.add("sharded matmul", pair, LOG.matmul)
    cases.add("chain", ["t b n n", "m n"], chain)
    cases.add("banded from_scipy", ["3 n"], lambda ab: REAL.band(REAL.dense(ab.T), 2, 1))
    cases.add("banded from_gbmv", ["n 3"], lambda ab: REAL.band(REAL.dense(ab), 1, 1).T)
    cases.add("banded from_gbsv", ["n 4"], lambda ab: REAL.band(REAL.dense(ab[:, 1:]), 1, 1))
