"""Dynamic time warping: the square root of the least sum of squared differences along a path.

A series is `[N]` or `[N, D]`, and a set is an array or a list of them. Integers count as float64. A `band` is
tslearn's Sakoe-Chiba radius, and dtaidistance's `window` less 1. `structured.Dtw` has soft-DTW and batches of pairs.

>>> float(distance([0, 0, 3], [0, 5])), path([0, 0, 3], [0, 5]).tolist()
(2.0, [[0, 0], [1, 0], [2, 1]])
>>> pairwise([[0, 0, 3], [0, 5]]).tolist()
[[0.0, 2.0], [2.0, 0.0]]
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._bridge import call, is_of_jax, numpy
from ._types import Array, Plain
from .structured import Dtw

__all__ = ["distance", "pairwise", "path"]


def distance(x: Array | Plain, y: Array | Plain, band: int | None = None) -> Array:
    """Return the distance of two series, as a scalar. It is inf if just one is empty."""
    cost = -_model("distance", x, y, band).best().score[0]
    # The root's slope at 0 is infinite, but a distance of 0 passes no gradient.
    root: Array = ((cost + (cost == 0)) ** 0.5 * (cost != 0))[...]
    return root


def path(x: Array | Plain, y: Array | Plain, band: int | None = None) -> Array:
    """Return the pairs of steps `[L, 2]` of the best path. There are none if the distance is not finite.

    Their number depends on the values, so under `jit` take the `best` of a `structured.Dtw`.
    """
    cells = _model("path", x, y, band).best().indices[0]
    found: Array = cells[cells[:, 0] >= 0]
    return found


def pairwise(
    xs: Array | Sequence[Array | Plain], ys: Array | Sequence[Array | Plain] | None = None, band: int | None = None
) -> Array:
    """Return the distances `[P, Q]` of all pairs of two sets, or `[P, P]` of one. Series may have any lengths.

    A series that holds a value which is not finite has distances of NaN.
    """
    first, lengths_a = _padded("xs", xs)
    second, lengths_b = (None, None) if ys is None else _padded("ys", ys)
    if second is not None:
        first, second = _alike([first, second])
        # An empty list has no features to disagree about.
        first, second = (x if len(x) else other[:0] for x, other in [(first, second), (second, first)])
    integers = {"lengths_a": lengths_a, "lengths_b": lengths_b}
    distances: Array = call("dtw.pairwise", {"xs": first, "ys": second}, integers, band=band)[0]
    return distances


def _model(op: str, x: object, y: object, band: int | None) -> Dtw[Any]:
    first, second = _alike([_floats(op, "x", x, 1), _floats(op, "y", y, 1)])
    return Dtw.from_series(first[None], second[None], band=band)


def _is_tensor(x: object) -> bool:
    return "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor)


def _floats(op: str, name: str, x: Any, axes: int) -> Any:
    """Return `x` as floats, with an axis of features after so many `axes`."""
    if _is_tensor(x):
        x = x if x.is_floating_point() else x.double()
    elif is_of_jax(x):
        x = x.astype(float) if x.dtype.kind in "biu" else x
    else:
        x = numpy.as_array(op, name, x)
        x = x.astype(np.float64) if x.dtype.kind in "biu" else x
    if x.ndim not in (axes, axes + 1):
        raise ValueError(f"{op}: {name} has shape {tuple(x.shape)}, but must have {axes} or {axes + 1} axes")
    return x[..., None] if x.ndim == axes else x


def _alike(arrays: list[Any]) -> list[Any]:
    """Return the arrays in one framework, and in the widest of their dtypes."""
    if any(map(is_of_jax, arrays)):
        jnp = sys.modules["jax"].numpy
        dtype = jnp.result_type(*arrays)
        return [jnp.asarray(x, dtype) for x in arrays]
    if not any(map(_is_tensor, arrays)):
        dtype = np.result_type(*{x.dtype for x in arrays})
        return [x.astype(dtype, copy=False) for x in arrays]
    torch = sys.modules["torch"]
    tensors = [x if _is_tensor(x) else torch.tensor(x) for x in arrays]
    dtype = tensors[0].dtype
    for x in tensors:
        dtype = torch.promote_types(dtype, x.dtype)
    return [x.to(dtype) for x in tensors]


def _padded(name: str, series: Any) -> tuple[Any, list[int] | None]:
    """Return a set as `[P, N, D]`, with its lengths if it is a list."""
    if not isinstance(series, list | tuple) and getattr(series, "dtype", None) != np.dtype(object):
        return _floats("pairwise", name, series, 2), None
    if not len(series):
        return np.zeros((0, 0, 1)), None
    series = _alike([_floats("pairwise", f"{name}[{at}]", x, 1) for at, x in enumerate(series)])
    lengths, features = [len(x) for x in series], series[0].shape[1]
    for at, x in enumerate(series):
        if x.shape[1] != features:
            raise ValueError(f"pairwise: {name}[{at}] has {x.shape[1]} features, but {name}[0] has {features}")
    if _is_tensor(series[0]):
        return sys.modules["torch"].nn.utils.rnn.pad_sequence(series, batch_first=True), lengths
    if is_of_jax(series[0]):
        jnp = sys.modules["jax"].numpy
        return jnp.stack([jnp.pad(x, [(0, max(lengths) - len(x)), (0, 0)]) for x in series]), lengths
    padded = np.zeros((len(series), max(lengths), features), series[0].dtype)
    for row, x in zip(padded, series, strict=True):
        row[: len(x)] = x
    return padded, lengths
