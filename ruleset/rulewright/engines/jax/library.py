"""Recognising the functions of `jax.numpy` that a jaxpr holds as nested `jit`s."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp

from rulewright.engines.terms import DeclinedError

# By the name of the `jit`: our operator, and the function that it must be a plain call of.
_LIBRARY = {
    "trace": ("trace", jnp.trace),
    "_diag": ("diag", jnp.diag),
    "diagonal": ("diag", jnp.diagonal),
    "tril": ("tril", jnp.tril),
    "triu": ("triu", jnp.triu),
    "kron": ("kron", jnp.kron),
    "inv": ("inv", jnp.linalg.inv),
    "solve": ("solve", jnp.linalg.solve),
}


def library_operator(equation: Any) -> str:
    """The name says neither which options were given nor whose function it is, so the body is compared."""
    name, body = equation.params["name"], equation.params["jaxpr"]
    if name not in _LIBRARY or not _is_plain_call(name, body):
        raise DeclinedError("it is some other function")
    return _LIBRARY[name][0]


@lru_cache(maxsize=256)
def _is_plain_call(name: str, body: Any) -> bool:
    try:
        plain = jax.make_jaxpr(_LIBRARY[name][1])(*body.in_avals)
    except (TypeError, ValueError):
        return False
    inner = [each.params.get("jaxpr") for each in plain.eqns]
    return len(inner) == 1 and not body.consts and (inner[0] is body or str(inner[0]) == str(body))
