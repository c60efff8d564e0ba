"""Whole jobs as Python's users do them, each beside the tool that it replaces."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import dioid
import dioid.hmm
import dioid.torch
import dtaidistance.dtw
import hmmlearn.hmm
import monotonic_alignment_search
import numpy as np
import parasail
import torch
import torch_struct
import torchaudio.functional
import torchcrf
import tslearn.metrics
from torch import Tensor

#: A name, the peer's name, and the two calls.
Job = tuple[str, str, Callable[[], Any], Callable[[], Any]]


def trained(loss: Callable[..., Tensor], *inputs: Tensor, parameters: tuple[Tensor, ...] = ()) -> Callable[[], Any]:
    """Return a call that gives the gradients of the inputs and the parameters."""
    leaves = [x.clone().requires_grad_() for x in inputs]
    return lambda: torch.autograd.grad(loss(*leaves).sum(), [*leaves, *parameters])


def crf(rows: int, steps: int, tags: int) -> Iterator[Job]:
    ours, theirs = dioid.torch.CRF(tags, batch_first=True), torchcrf.CRF(tags, batch_first=True)
    ours.load_state_dict(theirs.state_dict())
    emissions, gold = torch.randn(rows, steps, tags), torch.randint(tags, (rows, steps))
    mask = torch.arange(steps) < torch.linspace(steps, steps // 4, rows).unsqueeze(1)

    def step(layer: torch.nn.Module) -> Callable[[], Any]:
        return trained(lambda x: layer(x, gold, mask), emissions, parameters=tuple(layer.parameters()))

    size = f"`[{rows}, {steps}, {tags}]`"
    yield f"CRF, {size}, with gradients", "pytorch-crf", step(ours), step(theirs)
    yield (
        f"CRF, {size}, decoding",
        "pytorch-crf",
        lambda: ours.decode(emissions, mask),
        lambda: theirs.decode(emissions, mask),
    )


def ctc() -> Job:
    logits, rest = (
        torch.randn(400, 16, 32),
        (torch.randint(1, 32, (16, 80)), torch.full([16], 400), torch.full([16], 80)),
    )
    ours = trained(lambda x: dioid.torch.ctc_loss(x.log_softmax(2), *rest), logits)
    theirs = trained(lambda x: torch.nn.functional.ctc_loss(x.log_softmax(2), *rest), logits)
    return "CTC, `[400, 16, 32]`, targets of 80, with gradients", "PyTorch", ours, theirs


def forced_alignment(frames: int, symbols: int) -> Job:
    scores, targets = torch.randn(1, frames, 32).log_softmax(2), torch.randint(1, 32, (1, symbols))
    ours, theirs = (partial(module.forced_align, scores, targets) for module in (dioid.torch, torchaudio.functional))
    return f"forced alignment, {frames:,} frames and {symbols:,} symbols", "torchaudio", ours, theirs


def baum_welch() -> Job:
    rng = np.random.default_rng(0)
    lengths = rng.integers(5, 200, 1000)
    x = rng.standard_normal((lengths.sum(), 4)) + 3 * rng.integers(0, 8, (lengths.sum(), 1))

    def fit(module: Any) -> None:
        model = module.GaussianHMM(8, n_iter=5, tol=0, init_params="stc", random_state=0, implementation="scaling")
        model.means_ = x[:8].copy()
        model.fit(x, lengths)

    name = "Gaussian HMM of 8 states, 5 iterations on 1,000 ragged sequences"
    return name, "hmmlearn, with scaling", partial(fit, dioid.hmm), partial(fit, hmmlearn.hmm)


def lattices() -> Iterator[Job]:
    rng = np.random.default_rng(0)
    walks = rng.standard_normal((100, 200)).cumsum(1)
    theirs: Any = partial(dtaidistance.dtw.distance_matrix_fast, walks, parallel=False)
    yield (
        "DTW of all pairs of 100 series of 200 steps, in f64",
        "dtaidistance",
        partial(dioid.dtw.pairwise, walks),
        theirs,
    )

    losses = dioid.torch.SoftDTWLoss(), tslearn.metrics.SoftDTWLossPyTorch()
    ours, theirs = (trained(loss, *torch.randn(2, 32, 200, 8)) for loss in losses)
    yield "soft-DTW, `[32, 200, 8]`, with gradients", "tslearn", ours, theirs

    value, mask = torch.randn(32, 150, 800), torch.ones(32, 150, 800)
    ours, theirs = (partial(module.maximum_path, value, mask) for module in (dioid.torch, monotonic_alignment_search))
    yield "monotonic search, `[32, 150, 800]`", "monotonic-alignment-search", ours, theirs

    rest = {
        "targets": torch.randint(499, (4, 40)),
        "logit_lengths": torch.full([4], 150),
        "target_lengths": torch.full([4], 40),
    }
    rest, logits = {name: x.int() for name, x in rest.items()}, torch.randn(4, 150, 41, 500)
    ours, theirs = (
        trained(partial(module.rnnt_loss, **rest), logits) for module in (dioid.torch, torchaudio.functional)
    )
    yield "RNN-T, `[4, 150, 41, 500]`, with gradients", "torchaudio", ours, theirs

    a = rng.integers(0, 20, (100, 400))
    b = np.where(rng.random(a.shape) < 0.5, rng.integers(0, 20, a.shape), a)
    texts = [
        ["".join("ARNDCQEGHILKMFPSTWYV"[symbol] for symbol in row) for row in pair] for pair in zip(a, b, strict=True)
    ]
    model = dioid.structured.AffineAlignment.from_sequences(
        a, b, np.float32(parasail.blosum62.matrix), -11, -1, mode="local"
    )
    yield (
        "Smith-Waterman with paths, 100 pairs of 400 letters",
        "parasail, in 16-bit integers",
        model.best,
        lambda: [parasail.sw_trace_striped_16(*pair, 11, 1, parasail.blosum62).cigar for pair in texts],
    )


def trees() -> Iterator[Job]:
    def determinant(arcs: torch.Tensor) -> torch.Tensor:
        weights = arcs.double().exp()
        inner = weights * (1 - torch.eye(arcs.shape[1]))
        laplacian = torch.diag_embed(inner.sum(1)) - inner
        return torch.cat([weights.diagonal(0, 1, 2)[:, None], laplacian[:, 1:]], 1).logdet()

    arcs = 2 * torch.randn(64, 40, 40)
    ours = trained(lambda arcs: dioid.structured.SpanningTree(arcs).log_partition(), arcs)
    name = "spanning trees, `[64, 40, 40]`, with gradients"
    yield name, "PyTorch's `logdet` in f64, which can cancel", ours, trained(determinant, arcs)

    scores = torch.randn(4, 25, 60), torch.randn(4, 30, 90, 90), torch.randn(4, 30)
    ours = trained(lambda *scores: dioid.structured.Pcfg(*scores).log_partition(), *scores)
    theirs = trained(lambda *scores: torch_struct.CKY().sum(scores), *scores)
    yield "4 grammars of 30 and 60 symbols on 25 words, with gradients", "torch-struct", ours, theirs


def products() -> Iterator[Job]:
    a, b = torch.randn(2, 4, 256, 256)
    ours, theirs = (trained(semiring.matmul, a, b) for semiring in (dioid.torch.LogSemiring, torch_struct.LogSemiring))
    yield "log product, 4 of size 256, with gradients", "torch-struct", ours, theirs
    x, y = a[0, :8, :8].numpy().copy(), b[0, :8, :8].numpy().copy()
    yield (
        "max-plus product of size 8",
        "NumPy, forming every term",
        lambda: dioid.semiring.matmul(x, y, "max_plus"),
        lambda: (x[:, :, None] + y).max(1),
    )


def jobs() -> Iterator[Job]:
    torch.manual_seed(0)
    yield from [*crf(32, 128, 17), *crf(1, 12, 9), ctc(), forced_alignment(30_000, 11_500), baum_welch()]
    yield from [*lattices(), *trees(), *products()]
