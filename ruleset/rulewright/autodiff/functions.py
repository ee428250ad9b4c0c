"""The public derivatives of a NumPy function."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypedDict, Unpack

import numpy as np

from rulewright.autodiff.traced import Differentiation
from rulewright.compile.seam import Options, Staged, flatten
from rulewright.compile.trace.state import ACTIVE
from rulewright.errors import RulewrightError, nearest

Function = Callable[..., Any]
Argnums = int | Sequence[int]


class Switches(TypedDict, total=False):
    """`prune`, `share` and `rewrite` are on unless set to False. `rules` and `risky` are as for `optimize`."""

    prune: bool
    share: bool
    rewrite: bool
    rules: Any
    risky: bool


class Derivative(Staged):
    """A compiled derivative.

    Its quick form multiplies by masks and lets zeros into sums of products, which is right unless a branch that was
    not taken holds a NaN or an infinity. Then the result has a NaN, and the careful form is used instead. Inside
    another trace no result can be looked at, so there it is always the careful form.
    """

    def __init__(self, function: Function, transform: Differentiation, options: Options) -> None:
        super().__init__(function, transform, options)
        self._quick = transform
        self._careful = Staged(function, replace(transform, careful=True), options)
        self._needs_care = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._needs_care or ACTIVE.get() is not None:
            return self._careful(*args, **kwargs)
        result = super().__call__(*args, **kwargs)
        if self._quick.branched and _has_nan(result):
            result = self._careful(*args, **kwargs)
            self._needs_care = not _has_nan(result)
        return result

    def inlined(self, function: Function) -> Function:
        return self._careful.inlined(function)


def _has_nan(result: Any) -> bool:
    leaves = [result] if isinstance(result, np.ndarray) else flatten(result)[0]
    return any(np.isnan(leaf).any() for leaf in leaves)


def _derivative(mode: str, function: Function, argnums: Any, switches: Switches) -> Function:
    known = Switches.__annotations__
    for name in switches.keys() - known.keys():
        raise RulewrightError(f"`{mode}` has no option `{name}`", nearest(name, known, f"use {', '.join(known)}"))
    try:
        numbers = tuple(map(operator.index, argnums)) if isinstance(argnums, Sequence) else operator.index(argnums)
    except TypeError:
        raise RulewrightError(f"argnums is {argnums!r}", "give a position, or a tuple of positions") from None
    options: dict[str, Any] = {**switches}
    transform = Differentiation(mode, numbers, options.pop("prune", True), options.get("rewrite", True), careful=False)
    return Derivative(function, transform, Options(**options))


def grad(f: Function, argnums: Argnums = 0, **switches: Unpack[Switches]) -> Function:
    """`grad(f)(*args)` is the gradient of the scalar `f(*args)`, with the shape and type of the argument.

    `argnums` picks the argument, which is a float, a float array, or a tuple, list or dict of them. A tuple of
    positions gives a tuple of gradients.
    """
    return _derivative("grad", f, argnums, switches)


def value_and_grad(f: Function, argnums: Argnums = 0, **switches: Unpack[Switches]) -> Function:
    """`value_and_grad(f)(*args)` is the pair of `f(*args)` and its gradient, which share one forward pass."""
    return _derivative("value_and_grad", f, argnums, switches)


def jvp(f: Function, argnums: Argnums = 0, **switches: Unpack[Switches]) -> Function:
    """`jvp(f)(*args, v)` is the derivative of `f(*args)` along `v`, which is shaped as the argument."""
    return _derivative("jvp", f, argnums, switches)


def vjp(f: Function, argnums: Argnums = 0, **switches: Unpack[Switches]) -> Function:
    """`vjp(f)(*args, u)` is the gradient of `sum(u * f(*args))`, where `u` is shaped as the result."""
    return _derivative("vjp", f, argnums, switches)


def hvp(f: Function, argnums: Argnums = 0, **switches: Unpack[Switches]) -> Function:
    """`hvp(f)(*args, v)` is the Hessian of the scalar `f(*args)` times `v`. The Hessian is never formed."""
    return _derivative("hvp", f, argnums, switches)


def jacobian(f: Function, argnums: Argnums = 0, **switches: Unpack[Switches]) -> Function:
    """`jacobian(f)(*args)` has the axes of `f(*args)` and then those of the argument."""
    return _derivative("jacobian", f, argnums, switches)


def hessian(f: Function, argnums: Argnums = 0, **switches: Unpack[Switches]) -> Function:
    """`hessian(f)(*args)` has the axes of `f(*args)` and then those of the argument twice."""
    return _derivative("hessian", f, argnums, switches)
