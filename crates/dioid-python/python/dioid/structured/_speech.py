"""Alignments of frames with symbols: CTC, the transducer and monotonic search."""

from typing import Any, Generic, Literal, NamedTuple

from .._types import Array, Integers, Plain
from ._distribution import Distribution, Schedule, scheduled


class Spans(NamedTuple, Generic[Array]):
    """Each target symbol's first and last frame, or -1, and its mean probability over them."""

    first: Array
    last: Array
    probability: Array


class Ctc(Distribution[Array]):
    """The ways in which frames can spell a target, as a symbol for each frame `[B, T]`. `best` is the forced alignment.

    `log_probs [T, B, C]` has time first. `targets` is `[B, S]` with any padding, or the rows' targets end to end.
    """

    def __init__(
        self,
        log_probs: Array | Plain,
        targets: Integers,
        input_lengths: Integers,
        target_lengths: Integers,
        *,
        blank: int = 0,
        zero_infinity: bool = False,
        schedule: Schedule | None = None,
    ) -> None:
        integers = {"targets": targets, "input_lengths": input_lengths, "target_lengths": target_lengths}
        options = {"blank": blank, "zero_infinity": zero_infinity} | scheduled(schedule)
        super().__init__("Ctc", {"log_probs": log_probs}, integers, **options)

    def loss(self, reduction: Literal["none", "sum", "mean"] = "mean") -> Array:
        """Return `-log Z`, which is 0 for an infeasible row with `zero_infinity`.

        `"mean"` divides each row's by the length of its target, and then averages.
        """
        return self._one("loss", reduction=reduction)

    def spans(self, indices: Integers) -> Spans[Array]:
        """Return the frames that the alignments `[B, T]` give to each symbol, in the shape of the targets."""
        return Spans(*self._ask("spans", {"indices": indices}))


class Transducer(Distribution[Array]):
    """The frames `[B, U]` at which RNN-T emits each symbol of a target.

    A path starts at `(0, 0)`. `emits[b, t, u]` moves it to `(t, u + 1)`, and `blanks[b, t, u]` to `(t + 1, u)`. It ends
    with the blank of the last frame, after the whole target. The marginals are those of `emits`.
    """

    def __init__(
        self,
        blanks: Array | Plain,
        emits: Array | Plain,
        *,
        input_lengths: Integers | None = None,
        target_lengths: Integers | None = None,
        schedule: Schedule | None = None,
    ) -> None:
        integers = {"input_lengths": input_lengths, "target_lengths": target_lengths}
        super().__init__("Transducer", {"blanks": blanks, "emits": emits}, integers, **scheduled(schedule))

    @staticmethod
    def from_logits(logits: Array | Plain, targets: Integers, *, blank: int = 0, **options: Any) -> "Transducer[Array]":
        """Return the model of the log-softmax of `logits [B, T, U + 1, V]`, with the options of `Transducer`.

        The only array as large as the logits is their gradient.
        """
        model: Transducer[Array] = Transducer((), (), **options)
        return model._derived({"logits": logits}, {"targets": targets}, blank=blank)

    @staticmethod
    def from_additive(
        encoder: Array | Plain, decoder: Array | Plain, targets: Integers, *, blank: int = 0, **options: Any
    ) -> "Transducer[Array]":
        """As `from_logits`, for the logits `encoder[b, t] + decoder[b, u]`, which are never formed."""
        model: Transducer[Array] = Transducer((), (), **options)
        return model._derived({"encoder": encoder, "decoder": decoder}, {"targets": targets}, blank=blank)

    def loss(self, reduction: Literal["none", "sum", "mean"] = "mean") -> Array:
        """Return `-log Z`. Its mean is over the rows, whatever their targets' lengths."""
        return self._one("loss", reduction=reduction)


class MonotonicAlignment(Distribution[Array]):
    """A token for each frame `[B, T]`, in order and with none left out, as in Glow-TTS.

    `scores [B, N, T]` has the tokens first. A row with fewer frames than tokens is infeasible.
    """

    def __init__(
        self,
        scores: Array | Plain,
        *,
        token_lengths: Integers | None = None,
        frame_lengths: Integers | None = None,
        schedule: Schedule | None = None,
    ) -> None:
        integers = {"token_lengths": token_lengths, "frame_lengths": frame_lengths}
        super().__init__("MonotonicAlignment", {"scores": scores}, integers, **scheduled(schedule))
