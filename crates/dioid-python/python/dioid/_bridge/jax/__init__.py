"""Running a call on JAX's arrays.

| Module | Job |
| --- | --- |
| `arguments` | lists, numbers, keys and NumPy's arrays as JAX's |
| `primitive` | the one primitive: its shapes, its lowering to Rust's handler, and its batching rule |
| `derivatives` | its forward derivative, and that derivative's transpose |
"""

from collections.abc import Mapping
from typing import Any

import jax

from ..calls import find
from . import derivatives  # noqa: F401, as importing it registers its rules
from .arguments import arrays
from .primitive import apply


def call(name: str, scores: Mapping[str, Any], integers: Mapping[str, Any], options: Mapping[str, Any]) -> list[Any]:
    """Return an entry's results, for arguments among which is an array of JAX's."""
    is_narrow = jax.dtypes.canonicalize_dtype("int64") != "int64"
    function = find(name, (*scores, *integers), **options, narrow=is_narrow)
    return list(apply(function, arrays(name, scores, integers))[:-1])
