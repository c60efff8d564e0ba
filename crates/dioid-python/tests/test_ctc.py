"""The CTC loss and forced alignment, against PyTorch and torchaudio."""

import dioid.torch as dt
import pytest
import torch
import torchaudio.functional as audio
from dioid.structured import Ctc
from torch.testing import assert_close

TARGETS = torch.tensor([[1, 1, 3, 0], [3, 1, 4, 4], [1, 0, 0, 0]])


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize(("shape", "arguments"), [
    ((9, 3, 5), (TARGETS, (9, 7, 3), (3, 4, 0))),
    ((9, 3, 5), (TARGETS.int(), torch.tensor([9, 4, 3]).int(), torch.tensor([4, 4, 1]))),
    ((9, 3, 5), (TARGETS.flatten()[:8], [9, 7, 3], [3, 4, 1])),
    ((9, 5), (TARGETS[1], torch.tensor(8), torch.tensor(4))),
    ((9, 5), (TARGETS[1], (8,), (4,))),
])  # fmt: skip
def test_the_loss_is_pytorchs(reduction, shape, arguments):
    logits = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    losses = [
        module.CTCLoss(2, reduction, zero_infinity=True)(logits.log_softmax(-1), *arguments)
        for module in (dt, torch.nn)
    ]
    assert_close(*((loss, torch.autograd.grad(loss.sin().sum(), logits)) for loss in losses))


def test_the_loss_compiles_with_tuples_of_lengths():
    torch.compiler.reset()
    compiled = torch.compile(dt.ctc_loss, backend="aot_eager", fullgraph=True, dynamic=True)
    for frames in (9, 12):
        arguments = torch.randn(frames, 3, 5), TARGETS, (frames, 7, 3), (3, 4, 1), 2
        assert_close(compiled(*arguments), torch.nn.functional.ctc_loss(*arguments))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_each_row_is_aligned_as_by_torchaudio(dtype):
    log_probs, frames, lengths = (
        torch.randn(3, 20, 5).log_softmax(2),
        torch.tensor([20, 6, 11]),
        torch.tensor([4, 4, 1]),
    )
    symbols, scores = dt.forced_align(log_probs, TARGETS.to(dtype), frames, lengths, blank=2)
    ctc = Ctc(log_probs.transpose(0, 1), TARGETS, frames, lengths, blank=2)
    spans = ctc.spans(ctc.best().indices)
    for row, (count, length) in enumerate(zip(frames, lengths, strict=True)):
        expected = audio.forced_align(log_probs[row, None, :count], TARGETS[row, None, :length].to(dtype), blank=2)
        assert_close((symbols[row, None, :count], scores[row, None, :count]), expected)
        theirs = audio.merge_tokens(expected[0][0], expected[1][0].exp(), blank=2)
        ours = dt.merge_tokens(symbols[row], scores[row].exp(), blank=2)
        assert [(s.token, s.start, s.end, len(s)) for s in ours] == [(s.token, s.start, s.end, len(s)) for s in theirs]
        assert [s.score for s in ours] == pytest.approx([s.score for s in theirs])
        found = torch.stack([field[row, :length] for field in spans], 1)
        assert_close(found, torch.tensor([(s.start, s.end - 1, s.score) for s in theirs]))


def test_what_cannot_be_aligned_is_refused():
    log_probs = torch.randn(3, 4, 5)
    with pytest.raises(ValueError, match="row 0 has no alignment of its 4 symbols in 4 frames"):
        dt.forced_align(log_probs, TARGETS, blank=2)
    with pytest.raises(ValueError, match="row 1 has no alignment of its 1 symbols in 0 frames"):
        dt.forced_align(log_probs, TARGETS, torch.tensor([4, 0, 0]), torch.tensor([1, 1, 0]), blank=2)
    with pytest.raises(ValueError, match="blank"):
        dt.forced_align(log_probs, TARGETS)
    with pytest.raises(ValueError, match=r"\[T\]"):
        dt.merge_tokens(TARGETS, TARGETS)
    assert dt.merge_tokens(TARGETS[0, :0], log_probs[0, 0, :0]) == []
