"""`dioid.hmm` against hmmlearn."""

import pickle

import dioid.hmm
import hmmlearn.hmm
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

RNG = np.random.default_rng(0)
LENGTHS = [400, 1, 33, 66]
STATES = np.cumsum(RNG.random(sum(LENGTHS)) < 0.1) % 3
REAL = RNG.standard_normal((len(STATES), 2)) + 3 * RNG.standard_normal((3, 2))[STATES]
COVARIANCES = ("diag", "full", "tied", "spherical")
CASES = [
    *(("GaussianHMM", {"covariance_type": kind}, REAL) for kind in COVARIANCES),
    *(("GMMHMM", {"covariance_type": kind, "n_mix": 2}, REAL) for kind in COVARIANCES),
    ("GaussianHMM", {"covariance_type": "full", "means_prior": 5.0, "means_weight": 2.0, "covars_weight": 9}, REAL),
    ("GaussianHMM", {"params": "tm", "implementation": "scaling", "algorithm": "map"}, REAL[:, :1]),
    ("GMMHMM", {"n_mix": 2, "params": "sc"}, REAL),
    ("CategoricalHMM", {"n_features": 7}, (STATES + RNG.integers(0, 3, len(STATES)))[:, None]),
    ("MultinomialHMM", {}, RNG.multinomial(5, np.eye(3)[STATES] * 0.7 + 0.1)),
    ("PoissonHMM", {}, RNG.poisson(np.array([[1, 9], [4, 4], [9, 0]])[STATES])),
]


@pytest.mark.parametrize(("name", "options", "x"), CASES)
def test_it_fits_scores_and_decodes_as_hmmlearn(name, options, x):
    ours, theirs = (
        clone(getattr(module, name)(3, n_iter=4, random_state=1, **options)).fit(x, LENGTHS)
        for module in (dioid.hmm, hmmlearn.hmm)
    )
    ours = pickle.loads(pickle.dumps(ours))
    assert isinstance(ours, type(theirs)) and vars(ours).keys() == vars(theirs).keys()
    for key in (key for key in vars(theirs) if key.endswith("_") and key != "monitor_"):
        assert_allclose(getattr(ours, key), getattr(theirs, key), rtol=1e-7, atol=1e-9, err_msg=key)
    assert_allclose(ours.monitor_.history, theirs.monitor_.history)
    for lengths in (LENGTHS, None):
        assert_allclose(ours.predict_proba(x, lengths), theirs.predict_proba(x, lengths), atol=1e-8)
        assert_allclose(ours.bic(x, lengths), theirs.bic(x, lengths))
        (score, states), (their_score, their_states) = (model.decode(x, lengths) for model in (ours, theirs))
        assert_allclose(score, their_score)
        # Samples that repeat give paths that tie, apart from rounding.
        assert_allclose(*(path_score(theirs, x, path, lengths) for path in (states, their_states)))


def path_score(model, x, states, lengths):
    rows = np.split(states, np.cumsum(lengths or [len(x)])[:-1])
    moves = np.concatenate([[model.startprob_[row[0]], *model.transmat_[row[:-1], row[1:]]] for row in rows])
    return np.log(moves).sum() + model._compute_log_likelihood(x)[np.arange(len(x)), states].sum()


def test_paths_that_tie_exactly_are_hmmlearns():
    def states(module):
        model = module.CategoricalHMM(3)
        model.startprob_, model.transmat_ = np.full(3, 1 / 3), np.full((3, 3), 1 / 3)
        model.emissionprob_ = np.array([[0.5, 0.5], [0.5, 0.5], [0, 1]])
        return model.predict([[0], [0], [1]]).tolist()

    assert states(dioid.hmm) == states(hmmlearn.hmm)


def started(name, offset, **options):
    model = getattr(dioid.hmm, name)(3, n_iter=3, init_params="", **options)
    model.startprob_, model.transmat_ = np.array([1.0, 0, 0]), np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0.1, 0, 0.9]])
    model.means_ = np.array([REAL[STATES == state].mean(0) for state in range(3)]) + offset
    model.covars_ = np.ones((3, 2)) if model.covariance_type == "diag" else np.array([np.eye(2)] * 3)
    return model


@pytest.mark.parametrize("kind", ["diag", "full"])
def test_data_far_from_0_loses_nothing_and_zeros_stay(kind):
    far = REAL + 1e9
    near, moved = (started("GaussianHMM", offset, covariance_type=kind).fit(far - 1e9 + offset) for offset in (0, 1e9))
    assert_allclose(moved.covars_, near.covars_, atol=1e-6)
    assert_allclose(moved.score(far), near.score(far - 1e9), rtol=1e-7)
    assert moved.startprob_.tolist() == [1, 0, 0] and (moved.transmat_ == 0).sum() == 3


def test_what_cannot_occur():
    poisson = dioid.hmm.PoissonHMM(2, init_params="")
    poisson.startprob_, poisson.transmat_, poisson.lambdas_ = np.array([1.0, 0]), np.eye(2), np.array([[0.0], [2]])
    assert poisson.score([[0], [0]]) == 0
    x, lengths = [[0], [1], [0]], [1, 2]
    assert poisson.score(x, lengths) == -np.inf and poisson.predict(x, lengths).tolist() == [0, -1, -1]
    assert_allclose(poisson.predict_proba(x, lengths), [[1, 0], [np.nan] * 2, [np.nan] * 2])
    with pytest.raises(ValueError, match="sequence 1 .* cannot occur"):
        poisson.fit(x, lengths)


def test_faulty_input_is_refused():
    model = started("GaussianHMM", 0)
    for method in (model.score, model.predict, model.predict_proba, model.fit):
        with pytest.raises(ValueError, match="500 steps .* add up to 499"):
            method(REAL, [400, 99])
    with pytest.raises(ValueError, match=r"\[3, 2\].*\[3, 1\]"):
        model.score(REAL[:, :1])
    symbols = dioid.hmm.CategoricalHMM(2, n_iter=1).fit([[0], [1], [2]])
    for x in ([[3]], [[-1]], [[0.5]]):
        with pytest.raises(ValueError, match="from 0 to 2"):
            symbols.score(x)
