"""Stand-ins for the library objects whose calls need not be made where they stand.

What is read from a pandas object is fetched before the code runs. Random numbers are drawn then too, and put back if
the call has to be made again. Printing and logging wait until the code has run.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, Protocol

import numpy as np

from rulewright.compile.capture.guards import Guards, Source
from rulewright.compile.capture.inputs import Draw, Inputs
from rulewright.compile.capture.standins import Foreign, Seeded, constants
from rulewright.compile.dims import shape_text, size_text, usual
from rulewright.compile.forms import Form, form_of
from rulewright.compile.kernels.checks import expect
from rulewright.compile.trace.call import IMMUTABLE
from rulewright.compile.trace.dispatch import Converting, Library
from rulewright.compile.trace.sizes import as_dim, guessed, is_size
from rulewright.compile.trace.state import Effect, Trace, current, refuse, sites, traced_frames
from rulewright.compile.trace.writes import snapshot
from rulewright.compile.trees import Tree, flatten

_LEVELS = ("debug", "info", "warning", "error", "critical", "log")
_NOT_DRAWS = ("shuffle", "spawn", "seed", "set_state", "get_state", "bytes")
_TABLES = ("DataFrame", "Series", "_LocIndexer", "_iLocIndexer")
_READ_ATTRIBUTES = ("values", "shape", "size", "ndim", "dtype", "T", "loc", "iloc", "index", "columns")
_READ_METHODS = ("to_numpy", "astype", "drop")
_OF_DISTRIBUTIONS = ("pdf", "logpdf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf", "pmf", "logpmf")


class World(Protocol):
    """What these stand-ins need of the rest of the capture."""

    trace: Trace
    guards: Guards
    inputs: Inputs
    undo: list[Callable[[], None]]

    def lift(self, value: Any, source: Source) -> Any: ...


def stand_in(world: World, value: Any, source: Source) -> Any:
    """What traced code sees for one of these objects, or None for any other.

    No object can be a module's unless that was imported, so none is imported here, which would slow every start.
    """
    if value is print:
        world.guards.same(source, value)
        return partial(_report, value, source.label)
    for module, find in _FINDERS.items():
        if module in sys.modules and (seen := find(world, value, source, sys.modules[module])) is not None:
            return seen
    return None


def _of_logging(world: World, value: Any, source: Source, logging: Any) -> Any:
    kind, guards = type(value), world.guards
    if any(value is getattr(logging, level) for level in _LEVELS):
        guards.same(source, value)
        return partial(_report, value, source.label)
    if value is logging.getLogger:
        guards.same(source, value)
        return lambda *names: world.lift(logging.getLogger(*constants(names)), Source("", "logger"))
    if kind in (logging.Logger, logging.RootLogger):
        guards.of_type(source, kind)
        return _Members(
            source.label, _LEVELS, lambda self, level: partial(_report, getattr(kind, level), source.label, self)
        )
    return None


def _of_random(world: World, value: Any, source: Source, random: Any) -> Any:
    kind, guards, generators = type(value), world.guards, (random.Generator, random.RandomState)
    if value is random.default_rng or value is random.RandomState:
        guards.same(source, value)
        return partial(Seeded, value)
    if kind in generators:
        guards.of_type(source, kind)
        methods = [each for each in dir(kind) if each not in _NOT_DRAWS and callable(getattr(kind, each))]
        return _Members(source.label, methods, lambda self, method: partial(_draw, world, value, source, method))
    if kind in (MethodType, BuiltinMethodType) and type(value.__self__) in generators:
        guards.require(f"{source.code}.__name__ == {guards.constant(value.__name__)}")
        generator = world.lift(value.__self__, guards.fetch(f"{source.code}.__self__", source.label))
        return lambda *args, **kwargs: getattr(generator, value.__name__)(*args, **kwargs)
    return None


def _of_stats(world: World, value: Any, source: Source, stats: Any) -> Any:
    name = type(value).__name__.removesuffix("_gen")
    if not type(value).__module__.startswith("scipy.stats") or value is not getattr(stats, name, None):
        return None
    world.guards.same(source, value)
    methods = [each for each in _OF_DISTRIBUTIONS if hasattr(value, each) and not name.startswith("multivariate")]
    return _Members(source.label, methods, lambda self, method: Library(getattr(value, method)))


def _of_pandas(world: World, value: Any, source: Source, pandas: Any) -> Any:
    kind = type(value)
    if kind.__module__.partition(".")[0] != pandas.__name__ or kind.__name__ not in _TABLES:
        return None
    world.guards.of_type(source, kind)
    return _Table(world, value, source)


_FINDERS = {"logging": _of_logging, "numpy.random": _of_random, "scipy.stats": _of_stats, "pandas": _of_pandas}


class _Members(Foreign):
    """An object of which only these methods may be used. `member(self, name)` gives what is called for each."""

    def __init__(self, label: str, names: Sequence[str], member: Callable[[Any, str], Any]) -> None:
        super().__init__(f"it uses `{label}` in a way that may have side effects")
        object.__setattr__(self, "members", (names, member))

    def __getattribute__(self, name: str) -> Any:
        names, member = object.__getattribute__(self, "members")
        return member(self, name) if name in names and name[0] != "_" else super().__getattribute__(name)


def _relay() -> Any:
    return lambda function, /, *args, **kwargs: function(*args, **kwargs)


def _report(function: Any, label: str, /, *args: Any, **kwargs: Any) -> None:
    trace, what = current(), f"it calls `{label}`, which may have side effects"
    frame = next(traced_frames(), None)
    if trace.manner.is_piece or frame is None or kwargs.keys() & {"exc_info", "stack_info", "stacklevel"}:
        refuse(what)
    trace.reported = trace.reported or sites()
    # A log record names the line that made it.
    place = {"co_filename": frame.f_code.co_filename, "co_name": frame.f_code.co_name, "co_firstlineno": frame.f_lineno}
    relay = FunctionType(_relay().__code__.replace(**place), globals())
    leaves, tree = flatten((args, kwargs))
    call = partial(relay, function)
    call.__name__ = function.__name__  # type: ignore[attr-defined]
    trace.defer(Effect(call, *tree.build(map(snapshot, leaves))), what)


def state_of(generator: Any) -> Callable[[], None]:
    """A function that puts a generator back as it is now."""
    if type(generator) is np.random.RandomState:
        return partial(generator.set_state, generator.get_state(legacy=False))
    return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)


def _draw(world: World, generator: Any, source: Source, method: str, /, *args: Any, **kwargs: Any) -> Any:
    what, name = f"it draws random numbers with `{source.label}`", world.guards.constant
    leaves, tree = flatten((args, kwargs))
    if world.trace.transformed or "out" in kwargs:
        refuse(what)
    values = [usual(as_dim(leaf)) if is_size(leaf) else constants(leaf, what) for leaf in leaves]
    if not all(isinstance(value, (*IMMUTABLE, np.ndarray)) for value in values):
        refuse(what)
    world.undo.append(state_of(generator))
    args, kwargs = tree.build(values)
    drawn = getattr(generator, method)(*args, **kwargs)
    if (form := form_of(drawn)) is None or any(drawn is value for value in values if form.shape):
        refuse(what)
    form = replace(form, shape=guessed(form.shape, filter(is_size, leaves)))
    texts = (size_text(as_dim(leaf)) if is_size(leaf) else name(x) for leaf, x in zip(leaves, values, strict=True))
    draw = name(partial(_drawn, method, tree, form))
    return world.inputs.drawn(
        drawn, Draw(f"({source.code}, {draw}, [{', '.join(texts)}], {shape_text(form.shape)})", form)
    )


def _drawn(method: str, tree: Tree, form: Form, generator: Any, leaves: list[Any], shape: tuple[int, ...]) -> Any:
    args, kwargs = tree.build(leaves)
    return expect(getattr(generator, method)(*args, **kwargs), form, shape)


def with_draws(run: Callable[..., Any], count: int) -> Callable[..., Any]:
    """`run`, whose first `count` inputs are drawn here. If it raises, each generator is as it was."""

    def drawing(*inputs: Any) -> Any:
        undo = [*map(state_of, {draw[0] for draw in inputs[:count]})]
        try:
            return run(*[draw(generator, *rest) for generator, draw, *rest in inputs[:count]], *inputs[count:])
        except Exception:
            for restore in undo:
                restore()
            raise

    return drawing


class _Table(Foreign, Converting):
    """A DataFrame or a Series, from which columns and arrays can be taken."""

    def __init__(self, world: World, value: Any, source: Source) -> None:
        super().__init__(f"it uses `{source.label}`, which is a {type(value).__name__}")
        object.__setattr__(self, "parts", (world, value, source))

    def __getattribute__(self, name: str) -> Any:
        value = object.__getattribute__(self, "parts")[1]
        if name in _READ_METHODS and hasattr(value, name):
            return lambda *args, **kwargs: _Table.convert(self, getattr(type(value), name), args, kwargs)
        is_column = not hasattr(type(value), name) and name in getattr(value, "columns", ())
        if name in _READ_ATTRIBUTES or is_column:
            return _Table.convert(self, getattr, (name,), {})
        return super().__getattribute__(name)

    def __getitem__(self, key: Any) -> Any:
        return _Table.convert(self, type(object.__getattribute__(self, "parts")[1]).__getitem__, (key,), {})

    def __len__(self) -> int:
        return int(_Table.convert(self, len, (), {}))

    def convert(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        world, value, source = object.__getattribute__(self, "parts")
        leaves, tree = flatten((args, kwargs))
        # What is fetched beforehand would miss a write.
        if world.trace.written or "inplace" in kwargs or not all(issubclass(type(x), IMMUTABLE) for x in leaves):
            refuse(object.__getattribute__(self, "why")[0])
        args, kwargs = tree.build(leaves)
        call, given, named = map(world.guards.constant, (function, args, kwargs))
        label = f"{source.label}.{args[0]}" if args and type(args[0]) is str else source.label
        fetched = world.guards.fetch(f"{call}({source.code}, *{given}, **{named})", label, anew=True)
        return world.lift(function(value, *args, **kwargs), fetched)
