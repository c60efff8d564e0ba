"""The transducer's loss, with torchaudio's interface."""

from typing import Any

import torch
from torch import Tensor

from ..structured import Transducer
from ._devices import usable


def rnnt_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = -1,
    clamp: float = -1,
    reduction: str = "mean",
    fused_log_softmax: bool = True,
) -> Tensor:
    """Return the RNN-T loss of `logits [B, T, U + 1, V]`, in place of `torchaudio.functional.rnnt_loss`.

    No length need reach the padded one. A positive `clamp` bounds the gradient of each row's own loss. Without
    `fused_log_softmax`, the logits are taken as log-probabilities. A blank in a target is a `ValueError`.
    """
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"rnnt_loss: reduction is {reduction!r}, but must be one of none, mean, sum")
    if logits.dim() != 4 or not -logits.shape[3] <= blank < logits.shape[3]:
        found = f"logits has shape {tuple(logits.shape)} and blank is {blank}"
        raise ValueError(f"rnnt_loss: {found}, but they must be [B, T, U + 1, V] and from -V to below V")
    scores, symbols, blank = usable(logits), usable(targets), blank % logits.shape[3]
    lengths: dict[str, Any] = {"input_lengths": usable(logit_lengths), "target_lengths": usable(target_lengths)}
    if clamp > 0:
        scores, scale = _Clamped.apply(scores, clamp)
    if fused_log_softmax:
        model = Transducer.from_logits(scores, symbols, blank=blank, **lengths)
    else:
        model = Transducer(*_picked(scores, symbols, lengths["target_lengths"], blank), **lengths)
    losses = model.loss("none")
    if scores.is_cuda and not fused_log_softmax:
        losses = losses + _queued_check(scores, symbols, lengths["target_lengths"], blank)
    if clamp > 0:
        losses = _Unscaled.apply(losses, scale)
    loss: Tensor = losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()
    return loss.to(logits.device)


def _picked(log_probs: Tensor, targets: Tensor, lengths: Tensor, blank: int) -> tuple[Tensor, Tensor]:
    """Return the scores of the blanks, and of the targets' symbols."""
    rows, frames, points, symbols = log_probs.shape
    if targets.shape != (rows, points - 1) or lengths.shape != (rows,):
        found = f"targets has shape {tuple(targets.shape)} and target_lengths {tuple(lengths.shape)}"
        raise ValueError(f"rnnt_loss: {found}, but they must be {(rows, points - 1)} and {(rows,)}")
    targets, lengths = (x.to(log_probs.device) for x in (targets, lengths))
    is_live = torch.arange(points - 1, device=targets.device) < lengths.unsqueeze(1)
    if not (log_probs.is_cuda or targets.is_meta or torch.compiler.is_compiling()):
        for row, at in (is_live & ((targets < 0) | (targets >= symbols) | (targets == blank))).nonzero()[:1].tolist():
            found = f"targets[{row}, {at}] is {int(targets[row, at])}"
            raise ValueError(f"rnnt_loss: {found}, but must be from 0 to below {symbols}, and not the blank {blank}")
    picks = targets.long().where(is_live, blank).clamp(0, symbols - 1)
    picks = picks[:, None, :, None].expand(rows, frames, points - 1, 1)
    return log_probs[..., blank], log_probs.gather(3, picks).squeeze(3)


def _queued_check(log_probs: Tensor, targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """Return 0 for each row, or NaN if its target is faulty. A transducer of one frame finds that without a wait."""
    rows, _, points, symbols = log_probs.shape
    frame = log_probs.new_zeros((), dtype=torch.float32).expand(rows, 1, points, symbols)
    losses = Transducer.from_logits(frame, targets, blank=blank, target_lengths=lengths).loss("none")
    return (losses * 0).to(log_probs.dtype)


class _Unscaled(torch.autograd.Function):
    """Passes each row's loss a cotangent of 1, and sends the true one to `_Clamped`, through its `scale`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(losses: Tensor, scale: Tensor) -> Tensor:
        return losses.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, Tensor]:
        return torch.ones_like(cotangent), cotangent


class _Clamped(torch.autograd.Function):
    """Gives the logits and a `scale` for each row. Their gradient is clamped, and then multiplied by the scale's."""

    generate_vmap_rule = True

    @staticmethod
    def forward(logits: Tensor, clamp: float) -> tuple[Tensor, Tensor]:
        return logits.view_as(logits), logits.new_zeros(len(logits))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.clamp = inputs[1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, scale: Tensor) -> tuple[Tensor, None]:
        if torch.is_grad_enabled() or torch.compiler.is_compiling():
            return gradient.clamp(-ctx.clamp, ctx.clamp) * scale[:, None, None, None], None
        # Only the loss has used these logits, so nothing else holds their gradient.
        return gradient.clamp_(-ctx.clamp, ctx.clamp).mul_(scale[:, None, None, None]), None
