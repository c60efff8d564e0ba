"""Emissions of symbols and of counts."""

from typing import Any

import numpy as np
from hmmlearn import hmm
from numpy.typing import NDArray
from scipy import sparse, special

from ._inference import Floats, PackedHMM, Statistics, floats, log


def _log_powers(counts: NDArray[Any], rates: Floats) -> Floats:
    """Return `log Π rates[c]^counts[n] / counts[n]!` as `[N, C]`. It is -inf where some count cannot occur."""
    if counts.shape[1] != rates.shape[1]:
        raise ValueError(f"X has {counts.shape[1]} features, but the model has {rates.shape[1]}")
    counts, is_zero = floats(counts), rates == 0
    scores: Floats = counts @ np.where(is_zero, 0, log(rates)).T
    scores -= special.gammaln(counts + 1).sum(1, keepdims=True)
    if is_zero.any():
        scores[counts @ is_zero.T > 0] = -np.inf
    scores[(counts != np.floor(counts)).any(1)] = -np.inf
    return scores


class CategoricalHMM(hmm.CategoricalHMM, PackedHMM):  # type: ignore[misc]
    """`hmmlearn.hmm.CategoricalHMM`."""

    def _compute_log_likelihood(self, X: NDArray[Any]) -> Floats:
        table, symbols = log(self.emissionprob_).T.copy(), X.ravel()
        if X.dtype.kind not in "iu" or symbols.min() < 0 or symbols.max() >= len(table):
            found = f"X has {X.dtype} from {symbols.min()} to {symbols.max()}"
            raise ValueError(f"{found}, but symbols must be integers from 0 to {len(table) - 1}")
        return table.take(symbols, 0)

    def _accumulate_sufficient_statistics(
        self, stats: Statistics, X: NDArray[Any], lattice: Floats, posteriors: Floats, *_: None
    ) -> None:
        one_hot = sparse.csc_array((np.ones(X.size), X.ravel(), np.arange(X.size + 1)), (self.n_features, X.size))
        stats["obs"] += (one_hot @ posteriors).T


class MultinomialHMM(hmm.MultinomialHMM, PackedHMM):  # type: ignore[misc]
    """`hmmlearn.hmm.MultinomialHMM`."""

    def _compute_log_likelihood(self, X: NDArray[Any]) -> Any:
        return _log_powers(X, floats(self.emissionprob_)) + special.gammaln(floats(X).sum(1, keepdims=True) + 1)


class PoissonHMM(hmm.PoissonHMM, PackedHMM):  # type: ignore[misc]
    """`hmmlearn.hmm.PoissonHMM`."""

    def _compute_log_likelihood(self, X: NDArray[Any]) -> Any:
        return _log_powers(X, floats(self.lambdas_)) - self.lambdas_.sum(1)
