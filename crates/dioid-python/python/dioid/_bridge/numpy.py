"""Arguments as NumPy's arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .calls import short

#: float64 holds every integer up to this one.
_EXACT = 1 << 53


def arrays(name: str, scores: Mapping[str, Any], integers: Mapping[str, Any]) -> list[NDArray[Any]]:
    """Return all arguments as arrays. Lists and numbers among the scores take the dtype of the others."""
    found = {key: as_array(name, key, x) for key, x in scores.items()}
    plain = [key for key, x in scores.items() if is_plain(x)]
    if plain:
        given = [x.dtype for key, x in found.items() if key not in plain]
        dtype = given[0] if given else usual_dtype([found[key] for key in plain])
        found |= {key: cast(found[key], dtype) for key in plain}
    return [*found.values(), *(as_integers(name, key, x) for key, x in integers.items())]


def is_plain(x: object) -> bool:
    """Tell whether `x` is a number or a list, which has no dtype to keep."""
    return isinstance(x, int | float | list | tuple | range | np.generic)


def as_array(name: str, key: str, x: object) -> NDArray[Any]:
    """Return `x` as an array, unless that would lose its mask."""
    if type(x) is np.ndarray:
        return x
    if isinstance(x, np.ma.MaskedArray):
        raise TypeError(f"{short(name)}: {key} is a {type(x).__name__}; pass a plain array")
    return np.asarray(x)


def as_integers(name: str, key: str, x: object) -> NDArray[Any]:
    """Return lengths, indices or a mask in a dtype that Rust has."""
    array = as_array(name, key, x)
    is_wide = array.dtype.kind == "u" and array.dtype.itemsize > 2
    return array.astype(np.int64) if is_wide or (array.size == 0 and is_plain(x)) else array


def usual_dtype(plain: list[NDArray[Any]]) -> np.dtype[Any]:
    """Return the dtype for scores that are all lists: float64, unless they are bools or it would round them."""
    dtype = np.result_type(*plain)
    fits = dtype.kind == "i" and all(np.all((-_EXACT <= x) & (x <= _EXACT)) for x in plain)
    return np.dtype(np.float64) if fits else dtype


def cast(x: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return `x` in `dtype` if that loses no more than rounding. Otherwise Rust refuses the two dtypes."""
    if x.dtype.kind not in "biuf":
        return x
    with np.errstate(invalid="ignore", over="ignore"):
        converted = x.astype(dtype)
    return converted if dtype.kind not in "biu" or np.array_equal(converted, x) else x
