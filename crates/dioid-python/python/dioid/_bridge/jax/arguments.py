"""Arguments as JAX's arrays."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .. import numpy
from ..calls import short


def arrays(name: str, scores: Mapping[str, Any], integers: Mapping[str, Any]) -> list[jax.Array]:
    """Return all arguments as arrays. Lists and numbers among the scores take the dtype of the others."""
    typed = [x.dtype for x in scores.values() if isinstance(x, jax.Array) and not x.weak_type]
    if any(map(_holds_arrays, scores.values())):
        dtype = typed[0] if typed else jnp.result_type(float, *jax.tree.leaves(list(scores.values())))
        found = [_scores(name, key, x, dtype) for key, x in scores.items()]
    else:
        found = [*map(jnp.asarray, numpy.arrays(name, scores, {}))]
    return [*found, *(_integers(name, key, x) for key, x in integers.items())]


def _holds_arrays(x: object) -> bool:
    """Tell whether `x` is an array or a list of some, as `jit` makes of the lists in a model."""
    return any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(x))


def _scores(name: str, key: str, x: Any, dtype: np.dtype[Any]) -> jax.Array:
    if _holds_arrays(x):
        is_typed = any(isinstance(leaf, jax.Array) and not leaf.weak_type for leaf in jax.tree.leaves(x))
        return jnp.asarray(x, None if is_typed else jnp.result_type(dtype, *jax.tree.leaves(x)))
    array = numpy.as_array(name, key, x)
    if numpy.is_plain(x):
        return jnp.asarray(numpy.cast(array, dtype))
    if array.dtype.kind not in "biu":
        raise TypeError(f"{short(name)}: {key} is a {type(x).__name__} of {array.dtype}, but other scores are JAX's")
    return jnp.asarray(array)


def _integers(name: str, key: str, x: Any) -> jax.Array:
    """Return integers in a dtype that both JAX and Rust have. Those that do not fit it stay out of any range."""
    widest = np.iinfo(jax.dtypes.canonicalize_dtype("int64"))
    if _holds_arrays(x):
        array = jnp.asarray(x)
        if array.dtype.kind != "u" or array.dtype.itemsize <= 2:
            return array
        return jnp.where(array.astype(int) < 0, widest.max, array.astype(int))
    given = numpy.as_integers(name, key, x)
    if key == "seed" and given.ndim == 0:
        return jnp.asarray(np.array([given >> 32, given]).astype(np.int32))
    return jnp.asarray(given.clip(widest.min, widest.max) if given.dtype == np.int64 else given)
