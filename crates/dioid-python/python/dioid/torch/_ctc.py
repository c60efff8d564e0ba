"""The CTC loss with PyTorch's interface, and forced alignment with torchaudio's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..structured import Ctc
from ._devices import raise_fault, usable


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int] | int,
    target_lengths: Tensor | Sequence[int] | int,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Return the CTC loss of `log_probs [T, B, C]` or `[T, C]`, in place of `torch.nn.functional.ctc_loss`.

    The gradient is the true one. PyTorch's has `exp(log_probs)` added, and equals it behind a `log_softmax`. A blank
    in a target is a `ValueError`.
    """
    is_batched = log_probs.dim() != 2
    lengths = [
        usable(x).reshape(-1) if isinstance(x, Tensor) else [x] if isinstance(x, int) else x
        for x in (input_lengths, target_lengths)
    ]
    scores, symbols = usable(log_probs), usable(targets)
    if not is_batched:
        scores, symbols = scores.unsqueeze(1), symbols.reshape(1, -1)
    how: Any = reduction
    loss = Ctc(scores, symbols, *lengths, blank=blank, zero_infinity=zero_infinity).loss(how).to(log_probs.device)
    return loss if is_batched else loss.squeeze(0)


class CTCLoss(nn.CTCLoss):
    """`ctc_loss` as a module, in place of `torch.nn.CTCLoss`."""

    def forward(
        self,
        log_probs: Tensor,
        targets: Tensor,
        input_lengths: Tensor | Sequence[int] | int,
        target_lengths: Tensor | Sequence[int] | int,
    ) -> Tensor:
        """Return the loss."""
        return ctc_loss(
            log_probs, targets, input_lengths, target_lengths, self.blank, self.reduction, self.zero_infinity
        )


def forced_align(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | None = None,
    target_lengths: Tensor | None = None,
    blank: int = 0,
) -> tuple[Tensor, Tensor]:
    """Return each frame's symbol in the best alignment, and its log-probability, in place of torchaudio's function.

    `log_probs` is `[B, T, C]` and `targets` `[B, S]`, for any `B`. Frames past a row's length get the blank and a
    score of 0. A row that cannot spell its target is a `ValueError`.
    """
    if log_probs.dim() != 3 or targets.dim() != 2:
        shapes = f"log_probs has shape {tuple(log_probs.shape)} and targets {tuple(targets.shape)}"
        raise ValueError(f"forced_align: {shapes}, but they must be [B, T, C] and [B, S]")
    rows, frames, _ = log_probs.shape
    frame_counts = [frames] * rows if input_lengths is None else usable(input_lengths)
    symbol_counts = [targets.shape[1]] * rows if target_lengths is None else usable(target_lengths)
    scores = usable(log_probs.detach()).transpose(0, 1)
    score, symbols = Ctc(scores, usable(targets), frame_counts, symbol_counts, blank=blank).best()
    # A score in 16 bits may overflow, so the symbols tell which rows have an alignment.
    if not (symbols.is_meta or torch.compiler.is_compiling()):
        for row in ((symbols < 0).all(1) & (score != 0)).nonzero()[:1, 0].tolist():
            raise_fault(symbols)
            sizes = f"{int(symbol_counts[row])} symbols in {int(frame_counts[row])} frames"
            raise ValueError(f"forced_align: row {row} has no alignment of its {sizes} with a finite score")
    symbols = symbols.to(log_probs.device)
    is_padding = symbols < 0
    symbols = symbols.masked_fill(is_padding, blank)
    return symbols.to(targets.dtype), log_probs.gather(2, symbols.unsqueeze(2)).squeeze(2).masked_fill(is_padding, 0)


@dataclass
class TokenSpan:
    """A token with its frames, from `start` to before `end`, and the mean of their scores."""

    token: int
    start: int
    end: int
    score: float

    def __len__(self) -> int:
        return self.end - self.start


def merge_tokens(tokens: Tensor, scores: Tensor, blank: int = 0) -> list[TokenSpan]:
    """Return the runs of one row of `forced_align`, without the blanks, in place of torchaudio's function."""
    if tokens.dim() != 1 or scores.shape != tokens.shape:
        shapes = f"tokens has shape {tuple(tokens.shape)} and scores {tuple(scores.shape)}"
        raise ValueError(f"merge_tokens: {shapes}, but both must be [T]")
    runs, owners, counts = tokens.cpu().unique_consecutive(return_inverse=True, return_counts=True)  # type: ignore[no-untyped-call]
    sums = torch.bincount(owners, scores.detach().cpu().double())
    spans = zip(runs.tolist(), counts.tolist(), counts.cumsum(0).tolist(), sums.tolist(), strict=True)
    return [TokenSpan(token, end - count, end, total / count) for token, count, end, total in spans if token != blank]
