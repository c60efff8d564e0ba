"""Soft-DTW with tslearn's interface, and monotonic alignment search with Glow-TTS's."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .._types import Integers
from ..structured import Dtw, MonotonicAlignment
from ._devices import usable


class SoftDTWLoss(nn.Module):
    """Soft-DTW, in place of `tslearn.metrics.SoftDTWLossPyTorch`.

    With `normalize` it is the divergence: less the mean of each series' loss against itself. A `dist_func` gives the
    costs `[B, N, M]` of two batches, in place of their squared distances. `band` is short for `sakoe_chiba_radius`.
    """

    def __init__(
        self,
        gamma: float = 1.0,
        normalize: bool = False,
        dist_func: Callable[[Tensor, Tensor], Tensor] | None = None,
        global_constraint: str | None = None,
        sakoe_chiba_radius: int | None = None,
        itakura_max_slope: float | None = None,
        *,
        band: int | None = None,
    ) -> None:
        if not 0 < gamma < math.inf:
            raise ValueError(f"SoftDTWLoss: gamma is {gamma}, but must be positive and finite")
        if global_constraint not in (None, "", "sakoe_chiba", "itakura"):
            raise ValueError(
                f"SoftDTWLoss: global_constraint is {global_constraint!r}, but must be sakoe_chiba or None"
            )
        if global_constraint == "itakura" or (itakura_max_slope is not None and not global_constraint):
            raise NotImplementedError("SoftDTWLoss: has no Itakura parallelogram; give inf outside it from a dist_func")
        if band is not None and sakoe_chiba_radius not in (None, band):
            raise ValueError(f"SoftDTWLoss: band is {band}, but sakoe_chiba_radius is {sakoe_chiba_radius}")
        band = sakoe_chiba_radius if band is None else band
        band = 1 if band is None and global_constraint else band
        super().__init__()
        self.gamma, self.normalize, self.dist_func, self.band = gamma, normalize, dist_func, band

    def forward(
        self, x: Tensor, y: Tensor, x_lengths: Integers | None = None, y_lengths: Integers | None = None
    ) -> Tensor:
        """Return the loss `[B]` of `x [B, N, D]` against `y [B, M, D]`."""
        loss = self._between(x, y, x_lengths, y_lengths)
        if self.normalize:
            loss = loss - (self._between(x, x, x_lengths, x_lengths) + self._between(y, y, y_lengths, y_lengths)) / 2
        return loss.to(x.device)

    def _between(self, x: Tensor, y: Tensor, lengths_a: Integers | None, lengths_b: Integers | None) -> Tensor:
        options: dict[str, Any] = {"band": self.band, "lengths_a": usable(lengths_a), "lengths_b": usable(lengths_b)}
        if self.dist_func is None:
            model = Dtw.from_series(usable(x), usable(y), self.gamma, **options)
        else:
            model = Dtw(usable(self.dist_func(x, y)) / -self.gamma, **options)
        return model.log_partition() * -self.gamma


def maximum_path(value: Tensor, mask: Tensor, implementation: str = "cython") -> Tensor:
    """Return 1 on each row's best monotonic alignment, in place of `monotonic_alignment_search.maximum_path`.

    `value` and `mask` are `[B, N, T]`, for tokens by frames, and each row's mask is on in its top left corner.
    `implementation` changes nothing. A row that has no alignment of finite score is a `ValueError`.
    """
    if value.dim() != 3 or mask.shape != value.shape:
        shapes = f"value has shape {tuple(value.shape)} and mask {tuple(mask.shape)}"
        raise ValueError(f"maximum_path: {shapes}, but both must be [B, N, T]")
    tokens, frames = (usable(edge.ne(0).sum((1, 2))) for edge in (mask[:, :, :1], mask[:, :1]))
    model = MonotonicAlignment(usable(value.detach()), token_lengths=tokens, frame_lengths=frames)
    owners = model.best().indices
    if not (owners.is_meta or torch.compiler.is_compiling()):
        for row in ((owners[:, :1] < 0).any(1) & (frames > 0)).nonzero()[:1, 0].tolist():
            sizes = f"{int(tokens[row])} tokens in {int(frames[row])} frames"
            raise ValueError(f"maximum_path: row {row} has no alignment of its {sizes} with a finite score")
    return model.indicator(owners).to(value.device, value.dtype)
