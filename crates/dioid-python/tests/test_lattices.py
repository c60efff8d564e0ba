"""The lattices against the tools that they replace, and so the rows of the porting tables."""

import numpy as np
import parasail
import pytest
import torch
import torchaudio.functional
import tslearn.metrics
from Bio import Align
from dioid import dtw
from dioid.structured import AffineAlignment
from dioid.torch import SoftDTWLoss, maximum_path, rnnt_loss
from dtaidistance import dtw as dtai
from monotonic_alignment_search import maximum_path as glow_tts
from numpy.testing import assert_allclose
from torch.testing import assert_close

RNG = np.random.default_rng(0)


def both_passes(loss, *inputs):
    leaves = [x.clone().requires_grad_() for x in inputs]
    y = loss(*leaves)
    return y.detach(), *torch.autograd.grad(y, leaves, torch.arange(y.numel()).view_as(y).to(y.dtype) - 1.5)


@pytest.mark.parametrize("band", [None, 0, 3])
def test_distances_are_tslearns_and_dtaidistances(band):
    series = [RNG.standard_normal(steps).cumsum() for steps in (20, 31, 9, 20)]
    want = dtai.distance_matrix(series, window=None if band is None else band + 1)
    assert_allclose(dtw.pairwise(series, band=band), want, atol=1e-12)
    path, distance = tslearn.metrics.dtw_path(series[0], series[1], sakoe_chiba_radius=band)
    assert_allclose([dtw.distance(series[0], series[1], band), distance], want[0, 1])
    assert dtw.path(series[0], series[1], band).tolist() == [list(pair) for pair in path]

    xs, ys = RNG.standard_normal((3, 12, 2)), RNG.standard_normal((2, 15, 2))
    assert_allclose(dtw.pairwise(xs, ys, band), tslearn.metrics.cdist_dtw(xs, ys, sakoe_chiba_radius=band))


def test_series_may_be_of_any_kind():
    want = [[0, 2], [2, 0]]
    ragged = [[0, 0, 3], [0, 5]]
    assert dtw.pairwise(np.array([np.array(x) for x in ragged], object)).tolist() == want
    assert dtw.pairwise([np.float32(ragged[0]), np.int8(ragged[1])], ragged).tolist() == want
    assert dtw.pairwise([], np.zeros((2, 3, 4))).shape == (0, 2)
    assert dtw.distance([], [1]) == np.inf and dtw.path([], [1]).shape == (0, 2) and dtw.distance([], []) == 0

    x = torch.tensor([0.0, 0, 3], requires_grad=True)
    (dtw.distance(x, ragged[1]) + dtw.distance(x, x) + dtw.pairwise([x, ragged[1]])[0, 1]).backward()
    assert x.grad.tolist() == [0, 0, -2]
    with pytest.raises(ValueError, match=r"xs\[1\] has 2 features, but xs\[0\] has 1"):
        dtw.pairwise([[1, 2], [[1, 2]]])
    with pytest.raises(ValueError, match=r"xs has shape \(3,\)"):
        dtw.pairwise(np.zeros(3))


@pytest.mark.parametrize(
    "options",
    [
        {"gamma": 0.3},
        {"normalize": True, "sakoe_chiba_radius": 2},
        {"global_constraint": "sakoe_chiba"},
        {"dist_func": lambda x, y: torch.cdist(x, y, 1)},
    ],
)
def test_soft_dtw_is_tslearns(options):
    x, y = torch.randn(3, 9, 2).double(), torch.randn(3, 12, 2).double()
    got, want = (both_passes(loss(**options), x, y) for loss in (SoftDTWLoss, tslearn.metrics.SoftDTWLossPyTorch))
    assert_close(got, want, atol=1e-4, rtol=1e-4)


def test_soft_dtw_leaves_out_padding_and_refuses_what_it_lacks():
    x, y, loss = torch.randn(2, 9, 2), torch.randn(2, 7, 2), SoftDTWLoss(normalize=True, band=1)
    want = loss(x[1:, :4], y[1:, :6])
    x[1, 4:] = y[1, 6:] = torch.nan
    assert_close(loss(x, y, [9, 4], torch.tensor([7, 6]))[1:], want)
    with pytest.raises(ValueError, match="gamma is 0"):
        SoftDTWLoss(0)
    with pytest.raises(NotImplementedError, match="Itakura"):
        SoftDTWLoss(global_constraint="itakura")


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("options", [{}, {"blank": 0, "clamp": 0.1}, {"blank": -7, "fused_log_softmax": False}])
def test_the_transducers_loss_is_torchaudios(options, reduction):
    rest = torch.randint(1, 6, (3, 4)).int(), torch.tensor([9, 5, 1]).int(), torch.tensor([3, 4, 0]).int()

    def of(loss):
        return lambda x: loss(x.log_softmax(3), *rest, reduction=reduction, **options)

    torch.compiler.reset()
    logits = torch.randn(3, 9, 5, 7)
    want = both_passes(of(torchaudio.functional.rnnt_loss), logits)
    assert_close(both_passes(of(rnnt_loss), logits), want, atol=1e-5, rtol=1e-4)
    assert_close(
        both_passes(torch.compile(of(rnnt_loss), backend="aot_eager", fullgraph=True), logits),
        want,
        atol=1e-5,
        rtol=1e-4,
    )


@pytest.mark.parametrize("is_fused", [False, True])
def test_the_transducers_loss_refuses_a_blank_in_a_target_but_not_in_padding(is_fused):
    logits, targets, frames = torch.randn(1, 4, 3, 5), torch.tensor([[1, 4]]), torch.tensor([3])
    assert rnnt_loss(logits, targets, frames, torch.tensor([1]), fused_log_softmax=is_fused).isfinite()
    with pytest.raises(ValueError, match=r"targets\[0, 1\] is 4"):
        rnnt_loss(logits, targets, frames, torch.tensor([2]), fused_log_softmax=is_fused)


def test_the_monotonic_search_is_glow_ttss_even_in_a_tie():
    tokens, frames = torch.tensor([[20, 7, 1], [70, 7, 30]])[..., None, None]
    mask = ((torch.arange(20)[:, None] < tokens) & (torch.arange(70) < frames)).float()
    for value in (torch.randn(3, 20, 70), torch.randn(3, 20, 70).round()):
        assert_close(maximum_path(value, mask.bool()), glow_tts(value, mask))
    assert maximum_path(torch.ones(2, 0, 3), torch.ones(2, 0, 3)).shape == (2, 0, 3)
    with pytest.raises(ValueError, match="row 0 has no alignment of its 3 tokens in 2 frames"):
        maximum_path(torch.ones(1, 3, 2), torch.ones(1, 3, 2))


@pytest.mark.parametrize(("mode", "of_parasail"), [("global", parasail.nw), ("local", parasail.sw)])
def test_affine_scores_are_biopythons_and_parasails(mode, of_parasail):
    blosum = Align.substitution_matrices.load("BLOSUM62")
    aligner = Align.PairwiseAligner(mode=mode, substitution_matrix=blosum, open_gap_score=-11, extend_gap_score=-1)
    a = RNG.integers(0, 20, (5, 150))
    b = np.delete(np.where(RNG.random(a.shape) < 0.4, RNG.integers(0, 20, a.shape), a), range(60, 75), 1)
    best = AffineAlignment.from_sequences(a, b, np.array(blosum), -11, -1, mode=mode).best()
    texts = [["".join(blosum.alphabet[symbol] for symbol in row) for row in pair] for pair in zip(a, b, strict=True)]
    assert best.score.tolist() == [aligner.score(*pair) for pair in texts]
    assert best.score.tolist() == [of_parasail(*pair, 11, 1, parasail.blosum62).score for pair in texts]


def test_compiled_code_follows_gamma():
    def loss(x, y, gamma):
        return SoftDTWLoss(gamma)(x, y)

    x, y = torch.randn(2, 5, 3), torch.randn(2, 7, 3)
    compiled = torch.compile(loss, backend="aot_eager", dynamic=True)
    for gamma in (1.0, 0.25):
        assert_close(compiled(x, y, gamma), loss(x, y, gamma))
