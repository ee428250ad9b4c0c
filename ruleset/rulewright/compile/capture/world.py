"""What a traced function sees in place of each value that it can reach.

The function reaches the outside only through its arguments, globals, cells and defaults, and all of those pass through
`World.lift`. An array becomes an input of the compiled function, fetched anew in each call. Anything else is either
guarded, or known to be pure, or has its effects deferred, or ends the trace when it is used. So a trace has no side
effects, and a function that turns out to be untraceable can then run as written, once.
"""

from __future__ import annotations

import math
from collections import OrderedDict, namedtuple
from collections.abc import Callable
from enum import Enum
from fractions import Fraction
from functools import partial
from types import BuiltinFunctionType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from rulewright.compile.capture import outside, standins, trust
from rulewright.compile.capture.bytecode import loads_callee, outer_write
from rulewright.compile.capture.functions import FIXED, Functions, watched_module
from rulewright.compile.capture.guards import Guards, Source, fingerprint
from rulewright.compile.capture.inputs import Inputs
from rulewright.compile.capture.objects import Objects, can_copy
from rulewright.compile.capture.scalars import Scalars
from rulewright.compile.capture.standins import Foreign, frozen
from rulewright.compile.forms import form_of
from rulewright.compile.trace.dispatch import Library
from rulewright.compile.trace.state import Trace
from rulewright.compile.trace.tracer import Tracer
from rulewright.compile.trees import REAL_CLASS, flatten

_ATOMS = (type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes)
# A longer list or tuple of plain values is checked by one fingerprint, not item by item.
_CHECKED_BY_ITEM = 16
# Any other container that is longer than this would take too many checks on each call, and is not traced.
_MOST_ITEMS = 4096
_FUNCTIONS = (FunctionType, BuiltinFunctionType, np.ufunc, type(np.sum))
_INDEXERS = (np.r_, np.c_, np.mgrid, np.ogrid)
_AS_CALLS: dict[Any, Any] = {
    **{kind: standins.converting(kind) for kind in (float, int, complex)},
    type: standins.type_of,
    np.errstate: standins.ErrorState,
    np.ndindex: np.ndindex,
}


class Inlinable:
    """A callable that, inside a trace, is replaced by what it does with `function`."""

    function: Callable[..., Any]

    def inlined(self, function: Callable[..., Any]) -> Callable[..., Any]:
        raise NotImplementedError


class World:
    def __init__(self, trace: Trace, scalars: Scalars, *, names_sizes: bool) -> None:
        self.trace, self.scalars = trace, scalars
        self.guards = Guards()
        self.inputs = Inputs(trace, self.guards, scalars, names_sizes=names_sizes)
        # What puts back the random numbers that the trace has drawn.
        self.undo: list[Callable[[], None]] = []
        self._by_source: dict[str, Any] = {}
        self._by_identity: dict[int, tuple[Any, Source, Any]] = {}
        self._functions = Functions(self.guards, self.lift)
        self._objects = Objects(self.guards, self.lift)

    def changed(self) -> str | None:
        return self._functions.changed() or self._objects.changed()

    def release(self) -> None:
        """Let go of the traced call's arrays. A trace is in reference cycles, so they would wait for the collector."""
        for held in (self.trace.inputs, self.trace.computed, self._by_identity):
            held.clear()

    def originals(self) -> dict[int, list[tuple[Any, Source]]]:
        """By the id of each stand-in, the objects that it stands for and their sources. Plain arrays are left out."""
        found: dict[int, list[tuple[Any, Source]]] = {}
        for value, source, seen in self._by_identity.values():
            if not issubclass(type(seen), Tracer) or seen.mapped:
                found.setdefault(id(seen), []).append((value, source))
        return found

    def lift(self, value: Any, source: Source, frame: FrameType | None = None) -> Any:
        """What traced code sees for `value`, which the matcher can find again at `source`."""
        if source.code == FIXED and (type(value) in _ATOMS or isinstance(value, np.generic)):
            return value
        if source.code == FIXED:
            source = Source(self.guards.constant(value), source.label)
        if source.code not in self._by_source:
            self._by_source[source.code] = self._lift_once(value, source)
        seen = self._by_source[source.code]
        # A class must stay itself for `isinstance` and `dtype=`, so it is replaced only where it is called.
        if seen is value and isinstance(value, type) and frame is not None and loads_callee(frame):
            return _AS_CALLS.get(value) or (Library(value) if trust.is_recorded(value) else value)
        return seen

    def _lift_once(self, value: Any, source: Source) -> Any:
        kind = type(value)
        if kind in _ATOMS or (issubclass(kind, np.generic) and form_of(value)):
            return self._scalar(value, source)
        if id(value) in self._by_identity and not (kind is tuple and not value):
            _, first, seen = self._by_identity[id(value)]
            self.guards.require(f"{source.code} is {first.code}")
            return seen
        # Until it is replaced, this is what a container that holds itself finds.
        self._remember(value, source, Foreign(f"`{source.label}` holds itself"))
        return self._remember(value, source, self.copy(value, source))

    def _remember(self, value: Any, source: Source, seen: Any) -> Any:
        self._by_identity[id(value)] = value, source, seen
        return seen

    def copy(self, value: Any, source: Source) -> Any:
        kind, guards = type(value), self.guards
        if (form := form_of(np.asarray(value) if kind is np.memmap else value)) and kind is not np.matrix:
            return self.inputs.value(value, form, source)
        if (seen := outside.stand_in(self, value, source)) is not None:
            return seen
        if kind in (tuple, list, dict, OrderedDict) or _is_plain_namedtuple(kind):
            return self._container(value, source)
        if kind is FunctionType and not (trust.is_recorded(value) or trust.is_transparent(value) or _is_ours(value)):
            return self._function(value, source)
        if kind in _PARTS:
            guards.of_type(source, kind)
            return _PARTS[kind](lambda name: self._attribute(value, name, source))
        if kind in (range, Fraction):
            guards.require(
                f"type({source.code}) is {guards.constant(kind)} and {source.code} == {guards.constant(value)}"
            )
            return value
        if kind in (set, frozenset) and _all_atoms(value):
            guards.of_type(source, kind)
            self._same_keys(value, source)
            return frozen(set, value, source.label) if kind is set else value
        if isinstance(value, Inlinable):
            guards.same(source, value)
            return value.inlined(self._attribute(value, "function", source))
        if (fixed := self._fixed(value, source)) is not None:
            if isinstance(getattr(value, "__self__", None), np.ufunc):
                guards.require(f"{source.code} == {guards.constant(value)}")
            else:
                guards.same(source, value)
            return fixed
        if can_copy(kind) and not trust.is_library_module(kind.__module__):
            return self._objects.instance(value, source)
        guards.of_type(source, kind)
        if kind is np.ndarray:
            guards.require(f"{source.code}.dtype == {guards.constant(value.dtype)}")
        return Foreign(_why_foreign(value, source.label))

    def _fixed(self, value: Any, source: Source) -> Any:
        """What is seen for an object that can be guarded by its identity alone; None for any other."""
        if isinstance(value, ModuleType):
            return watched_module(value, self.guards, self.lift)
        if isinstance(value, np.dtype) or _is_plain_enum(type(value)) or type(value) is object or value is np.s_:
            return value
        if value is len or value is isinstance:
            return standins.length if value is len else self._isinstance
        if any(value is indexer for indexer in _INDEXERS):
            return Library(value)
        if isinstance(value, type):
            return self._class(value)
        if value is namedtuple or _is_ours(value):
            return value
        if type(value) not in _FUNCTIONS:
            return None
        if trust.is_recorded(value):
            return Library(value)
        return value if trust.is_transparent(value) else None

    def _isinstance(self, value: Any, kinds: Any) -> bool:
        """Asking for its class is no use of an object that cannot be traced, nor of such a class."""
        classes = flatten(kinds)[0]
        if not any(issubclass(type(each), Foreign) for each in (value, *classes)):
            return isinstance(value, kinds)
        originals = self.originals()
        if id(value) not in originals and REAL_CLASS in vars(type(value)):
            # The function made it, from a copy of its class.
            return isinstance(value, kinds)
        for at, kind in enumerate(classes):
            if id(kind) in originals:
                classes[at], source = originals[id(kind)][0]
                self.guards.same(source, classes[at])
        real = originals[id(value)][0][0] if id(value) in originals else value
        return isinstance(real, tuple(classes))

    def _class(self, kind: type) -> type | None:
        harmless = kind in (partial, Fraction, OrderedDict) or issubclass(kind, BaseException) or _is_plain_enum(kind)
        if harmless or _is_plain_namedtuple(kind) or trust.is_recorded(kind) or trust.is_transparent(kind):
            return kind
        if kind.__module__ == "numbers" or kind.__module__.startswith("rulewright."):
            return kind
        return self._objects.copy_of(kind) if can_copy(kind) and not trust.is_library_module(kind.__module__) else None

    def _attribute(self, value: Any, name: str, source: Source) -> Any:
        label = "self" if name == "__self__" else source.label
        return self.lift(getattr(value, name), self.guards.fetch(f"{source.code}.{name}", label))

    def _scalar(self, value: Any, source: Source) -> Any:
        guards, kind, code = self.guards, type(value), source.code
        form = form_of(value)
        if form and self.scalars.is_input(source.label, value) and kind not in (bool, complex):
            return self.inputs.value(value, form, source)
        if value is None or kind is bool:
            guards.same(source, value)
        elif isinstance(value, np.generic):
            guards.of_type(source, kind)
            guards.require(f"{code}.tobytes() == {guards.constant(value.tobytes())}")
        elif kind is complex or (kind is float and (value == 0 or math.isnan(value))):
            guards.of_type(source, kind)
            guards.require(f"fingerprint({code}) == {guards.constant(fingerprint(value))}")
        else:
            guards.require(f"type({code}) is {guards.constant(kind)} and {code} == {guards.constant(value)}")
        return value

    def _container(self, value: Any, source: Source) -> Any:
        kind, guards, code = type(value), self.guards, source.code
        guards.of_type(source, kind)
        is_dict = isinstance(value, dict)
        if len(value) > _CHECKED_BY_ITEM and kind in (tuple, list) and _all_atoms(value):
            guards.require(f"fingerprint({code}) == {guards.constant(fingerprint(value))}")
            items = list(value)
        elif len(value) > _MOST_ITEMS or (is_dict and not all(_is_key(key) for key in value)):
            return Foreign(f"`{source.label}` is too long to watch, or has keys that are objects")
        else:
            keys = list(value) if is_dict else range(len(value))
            if is_dict:
                self._same_keys(value, source)
            else:
                guards.require(f"len({code}) == {len(value)}")
            items = [
                self.lift(value[key], guards.fetch(f"{code}[{guards.constant(key)}]", f"{source.label}[{key!r}]"))
                for key in keys
            ]
        if issubclass(kind, tuple):
            return tuple.__new__(kind, items)
        return frozen(kind, zip(value, items, strict=True) if is_dict else items, source.label)

    def _same_keys(self, value: Any, source: Source) -> None:
        """Guard the keys of a dict or a set, in their order. Equality alone would take 1.0 for 1."""
        guards, keys = self.guards, list(value)
        guards.require(f"list({source.code}) == {guards.constant(keys)}")
        if any(type(key) is not str for key in keys):
            guards.require(f"list(map(type, {source.code})) == {guards.constant(list(map(type, keys)))}")

    def _function(self, real: FunctionType, source: Source) -> Any:
        write = outer_write(real.__code__)
        if write or trust.is_library_module(str(real.__globals__.get("__name__"))):
            self.guards.same(source, real)
            return (
                Foreign(f"it assigns to `{write[0]}`", write[1]) if write else Foreign(_why_foreign(real, source.label))
            )
        copy = self._remember(real, source, self._functions.blank(real, source))
        self._functions.fill(copy, real, source)
        return copy


# Objects that only hold other objects, and how each is put together from copies of them.
_PARTS: dict[type, Callable[[Callable[[str], Any]], Any]] = {
    MethodType: lambda part: MethodType(part("__func__"), part("__self__")),
    partial: lambda part: partial(part("func"), *part("args"), **part("keywords")),
    staticmethod: lambda part: staticmethod(part("__func__")),
    classmethod: lambda part: classmethod(part("__func__")),
    property: lambda part: property(part("fget"), part("fset")),
    slice: lambda part: slice(part("start"), part("stop"), part("step")),
}


def _all_atoms(values: Any) -> bool:
    return all(type(value) in (type(None), bool, int, float, complex, str, bytes) for value in values)


def _is_key(key: Any) -> bool:
    return type(key) in _ATOMS or isinstance(key, Enum | np.generic) or (type(key) is tuple and _all_atoms(key))


def _is_plain_enum(kind: type) -> bool:
    """An enumeration of constants, with no methods of the user's."""
    if not issubclass(kind, Enum) or not _all_atoms(member.value for member in kind):
        return False
    own = (member for base in kind.__mro__ if base.__module__ != "enum" for member in vars(base).values())
    return not any(isinstance(x, property) or (isinstance(x, FunctionType) and x.__module__ != "enum") for x in own)


def _is_plain_namedtuple(kind: type) -> bool:
    """A named tuple with no methods of the user's, which would read globals unwatched."""
    if kind.__bases__ != (tuple,) or not hasattr(kind, "_make"):
        return False
    return all((name.startswith("_") and name in _NAMEDTUPLE) or name in kind._fields for name in vars(kind))  # type: ignore[attr-defined]


_NAMEDTUPLE = {*vars(namedtuple("Plain", "")), "__annotations__", "__orig_bases__", "__annotate_func__"}


def _is_ours(value: Any) -> bool:
    """One of this package's own functions, such as `grad`, which holds nothing of the user's."""
    if type(value) is not FunctionType or value.__closure__:
        return False
    return str(value.__globals__.get("__name__")).startswith("rulewright.")


def _why_foreign(value: Any, label: str) -> str:
    names = f"{trust.module_of(value)} {type(value).__module__} {type(getattr(value, '__self__', None)).__module__}"
    if "random" in names:
        return f"it draws random numbers with `{label}`"
    if callable(value) and not isinstance(value, np.ndarray):
        return f"it calls `{label}`, which may have side effects"
    detail = f" of {value.dtype}" if type(value) is np.ndarray else ""
    return f"it uses `{label}`, which is a {type(value).__name__}{detail}"
