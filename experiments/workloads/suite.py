"""The workloads of the cost-benefit experiments, and their twins for JAX and torch."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

from experiments.workloads.textbook import ALGORITHMS, expressions

SUITE = {**expressions(), **ALGORITHMS}


def _heat_step(u: Any) -> Any:
    return 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])


def _heat_for_jax(u: Any) -> Any:
    for _ in range(2):
        u = u.at[1:-1, 1:-1].add(_heat_step(u))
    return u


def _heat_for_torch(u: Any) -> Any:
    u = u.clone()
    for _ in range(2):
        u[1:-1, 1:-1] += _heat_step(u)
    return u


def _over(name: str, module: Any) -> Callable[..., Any]:
    """The same source over another module than NumPy."""
    if name not in ALGORITHMS:
        return expressions(module)[name].function
    function = ALGORITHMS[name].function
    return FunctionType(function.__code__, {**function.__globals__, "np": module})


def for_jax(name: str, jnp: Any) -> Callable[..., Any]:
    """JAX's arrays cannot be written to, so the heat equation is restated."""
    return _heat_for_jax if name == "heat equation" else _over(name, jnp)


def for_torch(name: str) -> Callable[..., Any]:
    from experiments.workloads import torch_words

    return _heat_for_torch if name == "heat equation" else _over(name, torch_words)
