"""Models and layers as JAX's pytrees. A class is registered when one is made while JAX is loaded."""

import sys
from collections import OrderedDict
from functools import cache, partial
from typing import Any


def register(kind: type, *children: str) -> None:
    """Make a pytree of a class whose arrays are in these attributes. Its other attributes are static."""
    if "jax" in sys.modules and not ("torch" in sys.modules and sys.modules["torch"].compiler.is_compiling()):
        _register(kind, children)


@cache
def _register(kind: type, children: tuple[str, ...]) -> None:
    import jax

    jax.tree_util.register_pytree_with_keys(kind, partial(_flatten, children), partial(_unflatten, kind, children))


def _flatten(children: tuple[str, ...], node: object) -> tuple[list[Any], Any]:
    import jax

    # JAX would sort a plain dict, and the order of arguments matters.
    fields = {name: OrderedDict(x) if isinstance(x, dict) else x for name, x in vars(node).items()}
    arrays = [(jax.tree_util.GetAttrKey(name.lstrip("_")), fields.pop(name)) for name in children]
    return arrays, tuple(
        (name, isinstance(x, dict), (*x.items(),) if isinstance(x, dict) else x) for name, x in fields.items()
    )


def _unflatten(kind: type, children: tuple[str, ...], static: Any, arrays: Any) -> object:
    node: object = object.__new__(kind)
    vars(node).update({name: dict(x) if is_dict else x for name, is_dict, x in static})
    vars(node).update({name: dict(x) if isinstance(x, dict) else x for name, x in zip(children, arrays, strict=True)})
    return node
