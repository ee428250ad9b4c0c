"""Calls with JAX's arrays. JAX traces the function, and the rewritten jaxpr runs under whatever transforms the call."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from time import perf_counter
from typing import Any

import jax

from rulewright.engines.jax.rewriting import JaxRewriter, estimated_cost
from rulewright.rewrite import Step


def has_jax_arrays(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees))


class _Split:
    """A pytree as its arrays, and the rest. The rest stays as Python has it, as it would in a plain call."""

    def __init__(self, tree: Any) -> None:
        self._leaves, self._structure = jax.tree.flatten(tree)
        self._places = [at for at, leaf in enumerate(self._leaves) if isinstance(leaf, jax.Array)]
        self.arrays = [self._leaves[at] for at in self._places]

    def with_arrays(self, arrays: Any) -> Any:
        given = dict(zip(self._places, arrays, strict=True))
        return jax.tree.unflatten(self._structure, [given.get(at, leaf) for at, leaf in enumerate(self._leaves)])


class JaxCall:
    """One call, traced and rewritten. Making it raises whatever the function does on JAX's tracers."""

    def __init__(self, function: Callable[..., Any], rewriter: JaxRewriter, args: Any, kwargs: Any) -> None:
        self._given = _Split((args, kwargs))

        def flat(*arrays: Any) -> list[Any]:
            args, kwargs = self._given.with_arrays(arrays)
            self._results = _Split(function(*args, **kwargs))
            return self._results.arrays

        start = perf_counter()
        self._written = jax.make_jaxpr(flat)(*self._given.arrays)
        traced = perf_counter()
        self._rewritten = rewriter.rewrite(self._written)
        self.seconds = {"trace": traced - start, "rewrite": perf_counter() - traced}

    @property
    def steps(self) -> list[Step]:
        return self._rewritten.steps

    def result(self) -> Any:
        return self._results.with_arrays(map(_as_array, self._rewritten.run(*self._given.arrays)))

    def code(self) -> str:
        return str(self._new)

    def costs(self) -> tuple[float, float]:
        return estimated_cost(self._written), estimated_cost(self._new)

    def jitted(self) -> list[Callable[[], Any]]:
        """The call as written and rewritten, each compiled by XLA, and waiting for its result."""
        functions = [jax.jit(jax.extend.core.jaxpr_as_fun(each)) for each in (self._written, self._new)]
        return [partial(lambda f: jax.block_until_ready(f(*self._given.arrays)), each) for each in functions]

    @cached_property
    def _new(self) -> Any:
        return jax.make_jaxpr(self._rewritten.run)(*self._given.arrays)


def _as_array(x: Any) -> Any:
    """A jaxpr keeps a constant result as a number."""
    return x if isinstance(x, jax.Array) else jax.numpy.asarray(x)
