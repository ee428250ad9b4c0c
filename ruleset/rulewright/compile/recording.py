"""One call of a function, recorded: its graph, and the conditions under which the graph stands for other calls."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from rulewright.compile.capture.functions import FIXED
from rulewright.compile.capture.guards import Source
from rulewright.compile.capture.world import Scalars, World
from rulewright.compile.forms import form_of
from rulewright.compile.generate.program import Output
from rulewright.compile.replay import Fixed
from rulewright.compile.trace.dispatch import apply
from rulewright.compile.trace.opaque import IMMUTABLE
from rulewright.compile.trace.state import ACTIVE, Trace, Untraceable, refuse, users_place
from rulewright.compile.trace.tracer import Tracer, as_tracer
from rulewright.compile.trees import Tree, flatten
from rulewright.errors import Place

Transform = Callable[..., Any]


@dataclass
class Recording:
    world: World
    outputs: list[Output | Fixed]
    tree: Tree

    @property
    def trace(self) -> Trace:
        return self.world.trace


def record(
    function: Callable[..., Any],
    transform: Transform | None,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    exact: bool,
    scalars: Scalars,
) -> Recording:
    """Trace one call, or raise `Untraceable`. A scalar whose value turns out to be needed is made a constant."""
    while True:
        world = World(Trace(apply, exact=exact), scalars)
        token = ACTIVE.set(world.trace)
        try:
            with np.errstate(all="ignore"):
                return _run(world, function, transform, args, kwargs)
        except Untraceable as failure:
            labels = {world.sources[leaf].label for leaf in failure.scalars}
            # A traced Python number is less capable than a real one, which may be all that went wrong.
            labels = labels or {source.label for source in world.sources.values()} & scalars.changing
            if not labels:
                raise
            scalars.needed |= labels
        finally:
            ACTIVE.reset(token)


def _run(
    world: World, function: Any, transform: Transform | None, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Recording:
    trace, guards = world.trace, world.guards
    guards.require(f"len(args) == {len(args)}")
    guards.require(f"list(kwargs) == {guards.constant(list(kwargs))}" if kwargs else "not kwargs")
    try:
        names = _parameter_names(function, len(args))
        seen = [world.lift(arg, guards.fetch(f"args[{at}]", names[at])) for at, arg in enumerate(args)]
        named = {key: world.lift(x, guards.fetch(f"kwargs[{guards.constant(key)}]", key)) for key, x in kwargs.items()}
        copy = world.lift(function, Source(FIXED, getattr(function, "__name__", "self")))
        with nullcontext() if transform is None else trace.transforming():
            result = copy(*seen, **named) if transform is None else transform(copy, *seen, **named)
        if trace.failure is not None:
            raise trace.failure
        if changed := world.changed():
            refuse(f"it changes `{changed}`")
        leaves, tree = flatten(result, records=True)
        return Recording(world, [_output(leaf) for leaf in leaves], tree)
    except Untraceable as failure:
        failure.place = failure.place or first_line(function)
        raise
    except Exception as error:
        lines = [Place(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        place = users_place(lines[::-1]) or first_line(function)
        raise trace.failure or Untraceable(f"it raised {type(error).__name__}: {error}", place, error=error) from None


def _output(leaf: Any) -> Output | Fixed:
    if issubclass(type(leaf), IMMUTABLE):
        return Fixed.of(leaf)
    if not isinstance(leaf, Tracer) and form_of(leaf) is None:
        refuse(f"it returns a {leaf.__class__.__name__}")
    x = as_tracer(leaf)
    buffer = x.buffer
    in_order = buffer.c_order and not x.views and len(x.form.shape) > 1
    # Rewriting may change a layout, and so turn a copy into a view. Such results are kept apart.
    memory = buffer if any(each.maybe_copy for each in buffer.group) else buffer.group
    return Output(x.term, x.form, _Identity(x), _Identity(memory), bool(buffer.outside), buffer.read_only, in_order)


class _Identity:
    """A key that compares by identity, and keeps its object alive so that the identity stays its own."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def _parameter_names(function: Any, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names + [f"arg{at}" for at in range(len(names), count)]


def first_line(function: Any) -> Place | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code and Place(code.co_filename, code.co_firstlineno)
