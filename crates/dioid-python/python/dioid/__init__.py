"""Fast, differentiable tensor operators that the big frameworks lack or run slowly.

Every function takes the arrays of NumPy, PyTorch or JAX, and returns the same kind. `dioid.torch` and `dioid.hmm`,
which are imported by themselves, have replacements for PyTorch's modules and hmmlearn's estimators.
"""

from . import _native, approx, banded, conv, dtw, rnn, semiring, structured

__all__ = ["approx", "banded", "conv", "dtw", "get_num_threads", "rnn", "semiring", "set_num_threads", "structured"]
__version__ = _native.VERSION


def set_num_threads(count: int) -> None:
    """Set the number of threads that a call may use, for the whole process.

    0 restores the default, which is `RAYON_NUM_THREADS` or else the number of cores. The number changes no
    bit of any result, and is independent of PyTorch's.
    """
    _native.set_num_threads(count)


def get_num_threads() -> int:
    """Return the number of threads that a call may use."""
    return _native.get_num_threads()
