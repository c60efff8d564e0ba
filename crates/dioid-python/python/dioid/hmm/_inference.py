"""Scoring, decoding and the E-step, as one packed chain."""

from typing import Any, TypeAlias

import numpy as np
from hmmlearn.base import DECODER_ALGORITHMS, BaseHMM
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_array, check_is_fitted

from .._bridge import call
from ..structured import LinearChain

Floats: TypeAlias = NDArray[np.float64]
Statistics: TypeAlias = dict[str, Any]


def floats(x: ArrayLike) -> Floats:
    """Return `x` in the precision of all inference."""
    return np.asarray(x, np.float64)


def log(probabilities: ArrayLike) -> Floats:
    """Return the logarithms, of which that of 0 is -inf and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(floats(probabilities))


class PackedHMM(BaseHMM):  # type: ignore[misc]
    """The base of every estimator. Its hooks for the emissions see all sequences at once, end to end."""

    def decode(
        self, X: ArrayLike, lengths: ArrayLike | None = None, algorithm: str | None = None
    ) -> tuple[float, NDArray[np.int64]]:
        """Return the likeliest states as hmmlearn does. Those of a sequence that has probability 0 are -1."""
        algorithm = algorithm or self.algorithm
        if algorithm not in DECODER_ALGORITHMS:
            raise ValueError(f"decode: algorithm is {algorithm!r}, but must be one of {sorted(DECODER_ALGORITHMS)}")
        if algorithm == "map":
            posteriors = self.predict_proba(X, lengths)
            tops = posteriors.max(1)
            return tops.sum(), np.where(np.isnan(tops), -1, posteriors.argmax(1))
        scores, integers = self._scores(self._checked(X), lengths)
        # Of two ways into a state that tie, hmmlearn takes that from the higher state, and a chain the lower.
        flipped = {name: np.flip(x, None if name == "transitions" else -1) for name, x in scores.items()}
        score, states = LinearChain.from_packed(**flipped, **integers).best()
        return score.sum(), np.where(states < 0, -1, self.n_components - 1 - states)

    def _score(self, X: ArrayLike, lengths: ArrayLike | None = None, *, compute_posteriors: bool) -> tuple[float, Any]:
        scores, integers = self._scores(self._checked(X), lengths)
        if not compute_posteriors:
            return LinearChain.from_packed(**scores, **integers).log_partition().sum(), None
        log_z, posteriors, _, _ = call("hmm.expectations", scores, integers)
        if np.isneginf(log_z).any():
            posteriors[np.repeat(np.isneginf(log_z), integers["lengths"])] = np.nan
        return log_z.sum(), posteriors

    def _do_estep(self, X: NDArray[Any], lengths: ArrayLike | None) -> tuple[Statistics, float]:
        stats = self._initialize_sufficient_statistics()
        self._estep_begin()
        scores, integers = self._scores(X, lengths)
        log_z, posteriors, transitions, start = call("hmm.expectations", scores, integers)
        for row in np.flatnonzero(~np.isfinite(log_z))[:1]:
            cause = "a parameter is NaN, as after a state had no samples" if np.isnan(log_z[row]) else "it cannot occur"
            raise ValueError(f"fit: sequence {row} has a log-likelihood of {log_z[row]}, so {cause}")
        stats |= {"nobs": len(log_z), "start": start, "trans": transitions}
        self._accumulate_sufficient_statistics(stats, X, scores["emissions"], posteriors, None, None)
        return stats, log_z.sum()

    def _accumulate_sufficient_statistics_log(self, **_: Any) -> None:
        """Leave the counts of the start and the transitions, which the E-step has set."""

    _accumulate_sufficient_statistics_scaling = _accumulate_sufficient_statistics_log

    def _checked(self, X: ArrayLike) -> NDArray[Any]:
        check_is_fitted(self, "startprob_")
        self._check()
        return check_array(X)  # type: ignore[no-any-return]

    def _scores(self, X: NDArray[Any], lengths: ArrayLike | None) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the chain's scores, and its integers."""
        emissions = floats(self._compute_log_likelihood(X))
        scores = {"emissions": emissions, "transitions": log(self.transmat_), "start": log(self.startprob_)}
        return scores, {"lengths": [len(emissions)] if lengths is None else lengths}
