"""Gaussian emissions, and mixtures of them."""

from typing import Any

import numpy as np
from hmmlearn import hmm
from numpy.typing import NDArray
from scipy import linalg

from .. import semiring
from .._bridge import call
from ._inference import Floats, PackedHMM, Statistics, floats, log

#: What hmmlearn adds to the diagonal of a covariance that is not positive definite.
_JITTER = 1e-7


def _log_densities(x: NDArray[Any], means: Floats, covariances: Floats) -> Floats:
    """Return `[N, C]`, for `means [C, D]` and `covariances` that are `[C, D, D]` or broadcast to `[C, D]`."""
    if covariances.ndim == 3:
        roots = np.array([_precision_root(covariance) for covariance in covariances])
    else:
        roots = np.broadcast_to(np.maximum(covariances, np.finfo(float).tiny) ** -0.5, means.shape)
    densities: Floats = call("hmm.log_density", {"x": floats(x), "means": means, "roots": roots})[0]
    return densities


def _precision_root(covariance: Floats) -> Any:
    identity = np.eye(len(covariance))
    for jitter in (0, _JITTER):
        try:
            return linalg.solve_triangular(
                linalg.cholesky(covariance + jitter * identity, True), identity, lower=True
            ).T
        except linalg.LinAlgError:
            continue
    raise ValueError("'covars' must be symmetric, positive-definite")


def _moments(x: NDArray[Any], weights: Floats, covariance_type: str) -> list[Floats]:
    """Return each column's sum of weights, its mean, and its scatter about that."""
    return call("hmm.moments", {"x": floats(x), "weights": weights}, full=covariance_type in ("full", "tied"))


class GaussianHMM(hmm.GaussianHMM, PackedHMM):  # type: ignore[misc]
    """`hmmlearn.hmm.GaussianHMM`. Its covariances stay accurate for data far from 0."""

    def _compute_log_likelihood(self, X: NDArray[Any]) -> Floats:
        means, covariances = floats(self.means_), floats(self._covars_)
        if self.covariance_type == "tied":
            covariances = np.broadcast_to(covariances, (len(means), *covariances.shape))
        return _log_densities(X, means, covariances[:, None] if covariances.ndim == 1 else covariances)

    def _accumulate_sufficient_statistics(
        self, stats: Statistics, X: NDArray[Any], lattice: Floats, posteriors: Floats, *_: None
    ) -> None:
        """Take each state's statistics about its own `centre`, so that its sum `obs` is 0."""
        stats["post"], stats["centre"], scatter = _moments(X, posteriors, self.covariance_type)
        stats["obs*obs.T" if scatter.ndim == 3 else "obs**2"] = scatter

    def _do_mstep(self, stats: Statistics) -> None:
        """Run hmmlearn's step with each state's origin at its centre, where its differences of moments are exact."""
        centre, means, prior = stats["centre"], self.means_, self.means_prior  # type: ignore[has-type]
        self.means_, self.means_prior = means - centre, prior - centre
        try:
            super()._do_mstep(stats)
            means = self.means_ + centre if "m" in self.params else means
        finally:
            self.means_, self.means_prior = means, prior


class GMMHMM(hmm.GMMHMM, PackedHMM):  # type: ignore[misc]
    """`hmmlearn.hmm.GMMHMM`."""

    def _weighted_densities(self, X: NDArray[Any]) -> Floats:
        """Return `[N, C, M]`, for `M` Gaussians in each state."""
        means, covariances = floats(self.means_), floats(self.covars_)
        if self.covariance_type == "tied":
            covariances = np.repeat(covariances[:, None], self.n_mix, 1)
        covariances = covariances.reshape(-1, *covariances.shape[2:] or [1])
        densities = _log_densities(X, means.reshape(len(covariances), -1), covariances).reshape(-1, *means.shape[:2])
        densities += log(self.weights_)
        return densities

    def _compute_log_likelihood(self, X: NDArray[Any]) -> Any:
        return semiring.sum(self._weighted_densities(X), 2, "log")

    def _accumulate_sufficient_statistics(
        self, stats: Statistics, X: NDArray[Any], lattice: Floats, posteriors: Floats, *_: None
    ) -> None:
        shares = self._weighted_densities(X)
        shares -= np.where(np.isneginf(lattice), 0, lattice)[..., None]
        np.exp(shares, out=shares)
        shares *= posteriors[..., None]
        found = _moments(X, shares.reshape(len(X), -1), self.covariance_type)
        weights, means, scatter = (x.reshape(*shares.shape[1:], *x.shape[1:]) for x in found)
        stats["post_mix_sum"], stats["post_sum"] = weights, weights.sum(1)
        if "m" in self.params:
            stats["m_n"] += weights[..., None] * means
        # hmmlearn takes the scatter about the means that the step starts from.
        moved = means - self.means_
        if scatter.ndim == 4:
            scatter += np.einsum("cm,cmi,cmj->cmij", weights, moved, moved)
        else:
            scatter += weights[..., None] * moved**2
        axis = {"tied": 1, "spherical": 2}.get(self.covariance_type)
        stats["c_n"] = scatter if axis is None else scatter.sum(axis)
