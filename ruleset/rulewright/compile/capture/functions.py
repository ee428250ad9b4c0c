"""Copies of the user's functions and modules, whose globals, cells and defaults are watched."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable
from types import CellType, FrameType, FunctionType, ModuleType
from typing import Any, NoReturn

from rulewright.compile.capture.guards import Guards, Source
from rulewright.compile.capture.trust import is_library_module
from rulewright.compile.trace.state import refuse

# What traced code sees for a value. The frame, if there is one, is loading it by name.
Lift = Callable[[Any, Source, FrameType | None], Any]
# Stands for a source that needs no guard.
FIXED = ""


class _Globals(dict[str, Any]):
    """Stays empty, so that Python asks for each name every time."""

    def __init__(self, real: dict[str, Any], guards: Guards, lift: Lift) -> None:
        super().__init__(__builtins__={**vars(builtins), "__import__": self._import}, __name__=real.get("__name__"))
        self._real, self._guards, self._lift = real, guards, lift

    def __missing__(self, name: str) -> Any:
        guards = self._guards
        names, key = guards.constant(self._real), guards.constant(sys.intern(name))
        if name in self._real:
            return self._lift(self._real[name], guards.fetch(f"{names}[{key}]", name), sys._getframe(1))
        guards.require(f"{key} not in {names}")
        return self._lift(vars(builtins)[name], Source(FIXED, name), sys._getframe(1))

    def _import(self, name: str, scope: Any = None, _: Any = None, members: Any = (), level: int = 0) -> Any:
        module = builtins.__import__(name, self._real, None, members, level)
        return self._lift(module, Source(FIXED, name), None)


def watched_module(module: ModuleType, guards: Guards, lift: Lift) -> Any:
    fixed = is_library_module(module.__name__)

    class Watched(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            code = f"getattr({guards.constant(module)}, {guards.constant(sys.intern(name))}, None)"
            label = f"{module.__name__}.{name}"
            source = Source(FIXED, label) if fixed else guards.fetch(code, label)
            if not fixed and not hasattr(module, name):
                guards.same(source, None)
            return lift(getattr(module, name), source, sys._getframe(1))

        def __setattr__(self, name: str, value: Any) -> NoReturn:
            refuse(f"it sets `{module.__name__}.{name}`")

    return Watched(module.__name__)


class Functions:
    """The copies made for one trace."""

    def __init__(self, guards: Guards, lift: Lift) -> None:
        self._guards, self._lift = guards, lift
        self._globals: dict[int, _Globals] = {}
        self._attributes: list[tuple[FunctionType, dict[str, Any]]] = []

    def changed(self) -> str | None:
        """The name of a function whose attributes were written to."""
        for copy, before in self._attributes:
            if vars(copy).keys() != before.keys() or any(vars(copy)[key] is not before[key] for key in before):
                return copy.__name__
        return None

    def blank(self, real: FunctionType, source: Source) -> FunctionType:
        """A copy with empty cells, so that a function which refers to itself can find it.

        The guard is on the code and not the function, so a lambda that is made anew for each call still matches.
        """
        guards, scope = self._guards, real.__globals__
        code = guards.constant(real.__code__)
        guards.require(f"{source.code}.__code__ is {code} and {source.code}.__globals__ is {guards.constant(scope)}")
        guards.of_type(source, FunctionType)
        if id(scope) not in self._globals:
            self._globals[id(scope)] = _Globals(scope, guards, self._lift)
        cells = tuple(CellType() for _ in real.__closure__ or ())
        copy = FunctionType(real.__code__, self._globals[id(scope)], real.__name__, None, cells)
        copy.__qualname__, copy.__module__ = real.__qualname__, real.__module__
        return copy

    def fill(self, copy: FunctionType, real: FunctionType, source: Source) -> None:
        def part(code: str, label: str, value: Any) -> Any:
            return self._lift(value, self._guards.fetch(f"{source.code}.{code}", label), None)

        for at, name in enumerate(real.__code__.co_freevars):
            assert real.__closure__ and copy.__closure__
            try:
                value = real.__closure__[at].cell_contents
            except ValueError:
                continue
            copy.__closure__[at].cell_contents = part(f"__closure__[{at}].cell_contents", name, value)
        if real.__defaults__:
            copy.__defaults__ = part("__defaults__", "default", real.__defaults__)
        if real.__kwdefaults__:
            copy.__kwdefaults__ = dict(part("__kwdefaults__", "default", real.__kwdefaults__))
        if vars(real):
            vars(copy).update(part("__dict__", real.__name__, vars(real)))
        else:
            self._guards.require(f"not {source.code}.__dict__")
        self._attributes.append((copy, dict(vars(copy))))
