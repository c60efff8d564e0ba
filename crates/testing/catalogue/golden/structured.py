"""Structured models. Each is its sum over structures, and PyTorch's derivatives give the other quantities."""

import itertools
from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
import torch_struct
from cases import Cases
from products import LOG
from torch import Tensor
from torch.distributions import Normal
from torchaudio.functional import forced_align, merge_tokens, rnnt_loss

# Takes whether it is to maximise, and the arguments. Gives a total for each row.
Total = Callable[..., Tensor]

WARPING = [(1, 0), (0, 1), (1, 1)]

CHAIN = ["b t c", "c c", "c", "c"]

torch.distributions.Distribution.set_default_validate_args(False)


def summed(is_max: bool, terms: Sequence[Tensor]) -> Tensor:
    """Return the largest of the terms, or their sum in log space."""
    stacked = torch.stack(list(terms))
    return stacked.amax(0) if is_max else stacked.logsumexp(0)


def by_row(total: Callable[..., Tensor], scores: Tensor, lengths: Tensor | None) -> Tensor:
    """Return `total` of each row's scores and length."""
    sizes = [scores.shape[1]] * len(scores) if lengths is None else lengths.tolist()
    return torch.stack([total(row, size) for row, size in zip(scores, sizes, strict=True)])


def of(model: torch_struct.StructDistribution, is_max: bool) -> Tensor:
    """Return a total of torch-struct's."""
    total: Tensor = model.max if is_max else model.partition
    return total.reshape(-1)


def edges(is_max: bool, scores: Tensor) -> Tensor:
    """Return the totals of a chain whose scores are [from, to]."""
    return of(torch_struct.LinearChainCRF(scores.mT.contiguous()), is_max)


def chain(is_max: bool, emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor, lengths: Tensor | None = None) -> Tensor:
    """Return the totals of a factored chain."""

    def total(row: Tensor, size: int) -> Tensor:
        steps = [transitions + row[t] for t in range(1, size)]
        steps[0] = steps[0] + (start + row[0])[:, None]
        steps[-1] = steps[-1] + end
        return edges(is_max, torch.stack(steps)[None])[0]

    return by_row(total, emissions, lengths)


def own_chain(is_max: bool, *scores: Tensor) -> Tensor:
    """Return the totals of rows that have their own emissions, transitions and start."""
    return torch.cat([chain(is_max, row[None], moves, start, 0 * start) for row, moves, start in zip(*scores, strict=True)])


def packed_chain(is_max: bool, lengths: Tensor, emissions: Tensor, transitions: Tensor) -> Tensor:
    """Return the totals of rows that lie end to end, and are equally long."""
    free = transitions.new_zeros(len(transitions))
    return chain(is_max, emissions.unflatten(0, (len(lengths), -1)), transitions, free, free)


def banded(is_max: bool, emissions: Tensor, data: Tensor) -> Tensor:
    """Return the totals of a chain with banded transitions. torch-struct needs a finite zero."""
    free = torch.zeros(len(data), dtype=data.dtype)
    return chain(is_max, emissions, LOG.dense(data).clamp(min=-200), free, free)


def segments(is_max: bool, scores: Tensor, transitions: Tensor, lengths: Tensor) -> Tensor:
    """Return the totals of a semi-Markov model."""

    def total(row: Tensor, size: int) -> Tensor:
        entering = [torch.zeros_like(transitions[0])]
        for end in range(1, size + 1):
            firsts = range(max(0, end - row.shape[1]), end)
            ending = summed(is_max, [entering[first] + row[first, end - first - 1] for first in firsts])
            entering.append(summed(is_max, list(ending[:, None] + transitions)))
        return summed(is_max, list(ending))

    return by_row(total, scores, lengths)


def tree(model: Callable[[Tensor], torch_struct.StructDistribution], is_max: bool, scores: Tensor, lengths: Tensor) -> Tensor:
    """Return the totals of one of torch-struct's trees."""
    return by_row(lambda row, size: of(model(row[None, :size, :size].contiguous()), is_max)[0], scores, lengths)


def spanning(is_max: bool, scores: Tensor, lengths: Tensor) -> Tensor:
    """Return the totals over all choices of heads that lead each word to the one root."""

    def is_tree(heads: Sequence[int]) -> bool:
        tops = set(heads)
        for _ in heads:
            tops = {heads[word] for word in tops}
        return len(tops) == 1

    def total(row: Tensor, size: int) -> Tensor:
        trees = filter(is_tree, itertools.product(range(size), repeat=size))
        return summed(is_max, [row[list(heads), range(size)].sum() for heads in trees])

    return by_row(total, scores, lengths)


def grammar(is_max: bool, terminals: Tensor, rules: Tensor, roots: Tensor, spans: Tensor | None = None) -> Tensor:
    """Return the totals of the inside algorithm, with any `spans` added to its nodes."""
    inner = len(rules)

    @cache
    def inside(first: int, last: int) -> tuple[slice, Tensor]:
        if first == last:
            return slice(inner, None), terminals[:, first]
        splits = [(inside(first, middle), inside(middle + 1, last)) for middle in range(first, last)]
        terms = [(rules[:, b, c] + left[:, None, :, None] + right[:, None, None]).flatten(2) for (b, left), (c, right) in splits]
        return slice(inner), summed(is_max, torch.cat(terms, 2).unbind(2)) + (0 if spans is None else spans[:, first, last])

    return summed(is_max, (inside(0, terminals.shape[1] - 1)[1] + roots).unbind(1))


def span_marginals(terminals: Tensor, rules: Tensor, roots: Tensor) -> Tensor:
    """Return the gradient of a grammar's totals for scores on its spans."""
    spans = terminals.new_zeros(*terminals.shape[:2], terminals.shape[1], len(rules), requires_grad=True)
    return torch.autograd.grad(grammar(False, terminals, rules, roots, spans).sum(), spans, create_graph=True)[0]


def ctc(is_max: bool, scores: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor) -> Tensor:
    """Return the totals over all the frames' symbols that spell each target."""
    totals = []
    for row, (target, count, length) in enumerate(zip(targets.tolist(), frames.tolist(), lengths.tolist(), strict=True)):
        paths = itertools.product(range(scores.shape[2]), repeat=count)
        spelling = [path for path in paths if [symbol for symbol, _ in itertools.groupby(path) if symbol] == target[:length]]
        totals.append(summed(is_max, [scores[range(count), row, path].sum() for path in spelling]))
    return torch.stack(totals)


def alignment(is_max: bool, matches: Tensor, gap_a: Tensor, gap_b: Tensor, lengths: Tensor | None = None) -> Tensor:
    """Return the totals of Needleman and Wunsch's recurrence."""
    rows, n, m = matches.shape
    gap_a, gap_b = gap_a.expand(rows, n), gap_b.expand(rows, m)

    @cache
    def total(row: int, i: int, j: int) -> Tensor:
        terms = [total(row, i - 1, j - 1) + matches[row, i - 1, j - 1]] if i and j else []
        terms += [total(row, i - 1, j) + gap_a[row, i - 1]] if i else []
        terms += [total(row, i, j - 1) + gap_b[row, j - 1]] if j else []
        return summed(is_max, terms) if terms else matches.new_zeros(())

    return torch.stack([total(row, n if lengths is None else int(lengths[row]), m) for row in range(rows)])


def cells(steps: Sequence[tuple[int, int]], is_max: bool, scores: Tensor, lengths: Tensor | None = None) -> Tensor:
    """Return the totals over all paths of cells that take these steps from the first to the last."""

    def walks(i: int, j: int) -> list[list[tuple[int, int]]]:
        before = [walk for di, dj in steps if i >= di and j >= dj for walk in walks(i - di, j - dj)]
        return [[*walk, (i, j)] for walk in before] if i or j else [[(0, 0)]]

    def total(row: Tensor, size: int) -> Tensor:
        return summed(is_max, [row[tuple(zip(*walk, strict=True))].sum() for walk in walks(size - 1, row.shape[1] - 1)])

    return by_row(total, scores, lengths)


def closeness(x: Tensor, y: Tensor) -> Tensor:
    """Return the scores of two series, for a gamma of 2."""
    return (x[:, :, None] - y[:, None]).square().sum(3) / -2


def series(is_max: bool, x: Tensor, y: Tensor) -> Tensor:
    """Return the totals over the warping paths of two series, all of which lie in the catalogue's band."""
    return cells(WARPING, is_max, closeness(x, y))


def transducer(is_max: bool, emits: Tensor, blanks: Tensor, lengths: Tensor) -> Tensor:
    """Return the totals over all frames of each row's symbols."""

    def score(row: int, size: int, frames: Sequence[int]) -> Tensor:
        emitted = [sum(frame <= t for frame in frames) for t in range(size)]
        return emits[row, frames, range(len(frames))].sum() + blanks[row, range(size), emitted].sum()

    def total(row: int, size: int) -> Tensor:
        return summed(is_max, [score(row, size, y) for y in itertools.combinations_with_replacement(range(size), emits.shape[2])])

    return torch.stack([total(row, size) for row, size in enumerate(lengths.tolist())])


def transducer_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the mean loss, which torchaudio confirms in f32."""
    scores, (rows, frames, points, _) = logits.log_softmax(3), logits.shape
    emits = scores.gather(3, targets[:, None, :, None].expand(-1, frames, -1, 1)).squeeze(3)
    sizes = [torch.full([rows], size, dtype=torch.int32) for size in (frames, points - 1)]
    loss = -transducer(False, emits, scores[..., 0], sizes[0]).mean()
    torch.testing.assert_close(loss.float(), rnnt_loss(logits.float(), targets.int(), *sizes, blank=0))
    return loss


def affine(is_local: bool, is_max: bool, matches: Tensor, gap_open: Tensor, gap_extend: Tensor) -> Tensor:
    """Return the totals over all sets of pairs."""
    rows, *lens = matches.shape

    def gaps(items: Sequence[int], size: int) -> list[int]:
        bounds = items if is_local else [-1, *items, size]
        return [later - earlier - 1 for earlier, later in itertools.pairwise(bounds) if later > earlier + 1]

    def score(a: Sequence[int], b: Sequence[int]) -> Tensor:
        runs = gaps(a, lens[0]) + gaps(b, lens[1])
        return matches[:, list(a), list(b)].sum(1) + len(runs) * gap_open + (sum(runs) - len(runs)) * gap_extend

    sets = [pairs for count in range(min(lens) + 1) for pairs in itertools.product(*(itertools.combinations(range(size), count) for size in lens))]
    return summed(is_max, [score(*pairs).expand(rows) for pairs in sets])


def uses(total: Total, is_max: bool, *inputs: Tensor) -> list[Tensor]:
    """Return the gradients of the totals' sum: the marginals, or the best structures' indicators."""
    floats = [x for x in inputs if x.requires_grad]
    return list(torch.autograd.grad(total(is_max, *inputs).sum(), floats, create_graph=not is_max))


def expected(total: Total, inputs: Sequence[Tensor], costs: Sequence[Tensor]) -> Tensor:
    """Return each row's expected cost, where `costs` has the shapes of the scores."""
    rows = []
    for log_z in total(False, *inputs):
        marginals = torch.autograd.grad(log_z, [x for x in inputs if x.requires_grad], create_graph=True)
        pairs = zip(marginals, (cost for cost in costs if cost.is_floating_point()), strict=True)
        rows.append(torch.stack([(marginal * cost).sum() for marginal, cost in pairs]).sum())
    return torch.stack(rows)


def cross_entropy(total: Total, p: Sequence[Tensor], q: Sequence[Tensor]) -> Tensor:
    """Return the expectation under p of -log q."""
    return total(False, *q) - expected(total, p, q)


def add_model(cases: Cases, name: str, arguments: Sequence[str], total: Total) -> None:
    """Add the quantities that all models have."""
    cases.add(f"{name} log_partition", arguments, partial(total, False))
    cases.add(f"{name} best", arguments, partial(total, True))
    cases.add(f"{name} log_prob", arguments, lambda *x: total(True, *x) - total(False, *x))
    plain, scores = (partial(cells, WARPING), lambda *x: [closeness(*x)]) if total is series else (total, lambda *x: x)
    cases.add(f"{name} entropy", arguments, lambda *x: cross_entropy(plain, *[scores(*x)] * 2))
    for quantity, is_max in (("marginals", False), ("indicator", True)):
        main = partial(lambda is_max, *x: uses(plain, is_max, *scores(*x))[0], is_max)
        cases.add(f"{name} {quantity}", arguments, partial(tags_of_edges, main) if name == "edges" else main)


def tags_of_edges(of_edges: Callable[[Tensor], Tensor], scores: Tensor) -> Tensor:
    """Return the tags' marginals, from their transitions'."""
    transitions = of_edges(scores)
    return torch.cat([transitions[:, :1].sum(3), transitions.sum(2)], 1)


def as_edges(emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor) -> torch_struct.LinearChainCRF:
    """Return a factored chain as torch-struct's, whose scores are [to, from]."""
    steps = list((transitions + emissions[:, 1:, None]).unbind(1))
    steps[0], steps[-1] = steps[0] + (start + emissions[:, 0])[..., None], steps[-1] + end
    return torch_struct.LinearChainCRF(torch.stack(steps, 1).mT.contiguous())


def add(cases: Cases) -> None:
    """Add the family's cases."""
    lengths, frames = "b:2..=t", ["t b c", "b s:1..c", "b:t..=t", "b:1..=s"]
    add_model(cases, "chain", [*CHAIN, lengths], chain)
    add_model(cases, "scheduled chain", CHAIN, chain)
    add_model(cases, "own chain", ["b t c", "b c c", "b c"], own_chain)
    add_model(cases, "packed chain", ["b:t..=t", "bt c", "c c"], packed_chain)
    add_model(cases, "edges", ["b t c c"], edges)
    add_model(cases, "banded chain", ["b t n", "n w"], banded)
    add_model(cases, "segments", ["b t s c", "c c", lengths], segments)
    add_model(cases, "binary tree", ["b t t c", lengths], partial(tree, torch_struct.TreeCRF))
    add_model(cases, "dependency tree", ["b t t", lengths], partial(tree, partial(torch_struct.DependencyCRF, multiroot=False)))
    add_model(cases, "spanning tree", ["b t t", lengths], spanning)
    add_model(cases, "grammar", ["b t c", "h 5 5", "b h"], grammar)
    cases.add("grammar span_marginals", ["b t c", "h 5 5", "b h"], span_marginals)
    add_model(cases, "ctc", frames, ctc)
    add_model(cases, "alignment", ["b t n", "", "n", lengths], alignment)

    add_model(cases, "dtw", ["b t n", lengths], partial(cells, WARPING))
    add_model(cases, "dtw of series", ["b t c", "b n c"], series)
    add_model(cases, "monotonic", ["b t n", lengths], partial(cells, WARPING[1:]))
    add_model(cases, "transducer", ["b t s", "b t 3", lengths], transducer)
    add_model(cases, "affine", ["b t n", "", "b"], partial(affine, False))
    add_model(cases, "local affine", ["b t n", "", "b"], partial(affine, True))

    cases.add("transducer of logits", ["b t 3 c", "b s:1..c"], transducer_loss)
    cases.add("additive transducer", ["b t c", "b 3 c", "b s:1..c"], lambda e, d, y: transducer_loss(e[:, :, None] + d[:, None], y))
    cases.add(
        "affine of sequences",
        ["b t:0..c", "b n:0..c", "c c", "", ""],
        lambda a, b, table, *gaps: [affine(False, is_max, table[a[:, :, None], b[:, None]], *gaps) for is_max in (False, True)],
    )
    cases.add("dtw pairwise", ["m t c", "k n c"], lambda xs, ys: torch.stack([(-2 * series(True, x.expand(len(ys), -1, -1), ys)).sqrt() for x in xs]))
    cases.add("chain edge_marginals", CHAIN, lambda *x: as_edges(*x).marginals.mT)
    cases.add("chain topk", CHAIN, lambda *x: as_edges(*x).kmax(3).T)
    cases.add("chain cross_entropy", CHAIN * 2, lambda *x: as_edges(*x[:4]).cross_entropy(as_edges(*x[4:])))
    cases.add("chain kl", CHAIN * 2, lambda *x: as_edges(*x[:4]).kl(as_edges(*x[4:])))
    cases.add("gaussian log_density", ["m n", "c n", "c n:positive"], lambda x, means, roots: Normal(means, 1 / roots).log_prob(x[:, None]).sum(2))
    cases.add("gaussian moments", ["m n", "m c:positive"], moments)
    cases.add("masked chain", [*CHAIN, "b t:bool"], masked_quantities)
    cases.add("ctc spans", frames, spans)
    # The gradient of PyTorch's own loss holds only after a softmax.
    cases.add("ctc loss", frames, lambda *x: torch.nn.functional.ctc_loss(*x).detach() + loss_change(*x))
    cases.add("alignment gaps", ["b t n", "b t", "b n"], lambda *x: uses(alignment, False, *x)[1:] + uses(alignment, True, *x)[1:])


def moments(x: Tensor, weights: Tensor) -> list[Tensor]:
    """Return each column's weighted mean of the samples, and their scatter about it."""
    scatter = torch.stack([x.T.cov(correction=0, aweights=own) * own.sum() for own in weights.T.detach()])
    return [(weights.T @ x / weights.sum(0)[:, None]).detach(), scatter.detach()]


def masked(is_max: bool, emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor, mask: Tensor) -> Tensor:
    """Return the totals over all tags of each row's live steps, of which there is at least one."""

    def total(row: Tensor) -> Tensor:
        paths = map(list, itertools.product(range(len(start)), repeat=len(row)))
        return summed(is_max, [start[y[0]] + row[range(len(y)), y].sum() + transitions[y[:-1], y[1:]].sum() + end[y[-1]] for y in paths])

    return torch.stack([total(row[live]) for row, live in zip(emissions, mask, strict=True)])


def masked_quantities(*inputs: Tensor) -> list[Tensor]:
    """Return log Z, the best path's log-probability, and the marginals."""
    return [masked(False, *inputs), masked(True, *inputs) - masked(False, *inputs), uses(masked, False, *inputs)[0]]


def spans(scores: Tensor, targets: Tensor, _: Tensor, lengths: Tensor) -> list[Tensor]:
    """Return torchaudio's spans of its forced alignments, where every row has all the frames."""
    first, last, means = torch.full_like(targets, -1), torch.full_like(targets, -1), scores.new_zeros(targets.shape)
    for row, length in enumerate(lengths.tolist()):
        symbols, picked = forced_align(scores.detach()[None, :, row].contiguous(), targets[None, row, :length])
        for at, span in enumerate(merge_tokens(symbols[0], picked[0].exp())):
            first[row, at], last[row, at], means[row, at] = span.start, span.end - 1, span.score
    return [first, last, means]


def loss_change(*inputs: Tensor) -> Tensor:
    """Return 0, with the true gradient of the mean loss."""
    loss = -(ctc(False, *inputs) / inputs[3]).mean()
    return loss - loss.detach()
