"""Replacements for PyTorch modules and functions: change one import.

Each has the signature, the defaults, the `state_dict` and the results of what it replaces. Tensors that are on neither
the CPU nor an NVIDIA GPU are computed on the host, and the results are moved back.

| Here | Replaces |
| --- | --- |
| `CRF` | `torchcrf.CRF` |
| `ctc_loss`, `CTCLoss`, `LSTM`, `GRU`, `ConvTranspose2d` | PyTorch's |
| `forced_align`, `merge_tokens`, `rnnt_loss` | torchaudio's |
| `maximum_path` | monotonic-alignment-search's |
| `SoftDTWLoss` | tslearn's `SoftDTWLossPyTorch` |
| `ApproxLinear`, `ApproxConv2d`, `approximate` | `Linear` and `Conv2d`, on inexact hardware |
| `LogSemiring`, `MaxSemiring`, `CheckpointShardSemiring` | torch-struct's, which they need |
"""

from typing import TYPE_CHECKING, Any

from ._approx import ApproxConv2d, ApproxLinear, approximate
from ._conv import ConvTranspose2d
from ._crf import CRF, AllowedMoves, allowed_moves
from ._ctc import CTCLoss, TokenSpan, ctc_loss, forced_align, merge_tokens
from ._rnn import GRU, LSTM
from ._transducer import rnnt_loss
from ._warping import SoftDTWLoss, maximum_path

if TYPE_CHECKING:
    from ._semirings import CheckpointShardSemiring as CheckpointShardSemiring
    from ._semirings import LogSemiring as LogSemiring
    from ._semirings import MaxSemiring as MaxSemiring

__all__ = [
    "CRF", "GRU", "LSTM", "AllowedMoves", "ApproxConv2d", "ApproxLinear", "CTCLoss", "ConvTranspose2d", "SoftDTWLoss",
    "TokenSpan", "allowed_moves", "approximate", "ctc_loss", "forced_align", "maximum_path", "merge_tokens", "rnnt_loss",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Import torch-struct only for those who use its semirings."""
    if name not in ("CheckpointShardSemiring", "LogSemiring", "MaxSemiring"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import _semirings

    return getattr(_semirings, name)
