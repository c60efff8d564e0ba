"""hmmlearn's estimators, with inference that runs once over all sequences.

Each is a subclass of the one in `hmmlearn.hmm`, with its arguments, attributes, initialisation and M-step. The
option `implementation` changes nothing, as results hold for densities of any spread.

>>> model = CategoricalHMM(2, n_features=2)
>>> model.startprob_, model.transmat_ = [1.0, 0.0], [[0.5, 0.5], [0.0, 1.0]]
>>> model.emissionprob_ = [[0.9, 0.1], [0.1, 0.9]]
>>> model.predict([[0], [1], [1], [1]], lengths=[3, 1]).tolist()
[0, 1, 1, 0]
"""

from ._discrete import CategoricalHMM, MultinomialHMM, PoissonHMM
from ._gaussian import GMMHMM, GaussianHMM

__all__ = ["GMMHMM", "CategoricalHMM", "GaussianHMM", "MultinomialHMM", "PoissonHMM"]
