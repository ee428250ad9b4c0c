"""The values of a jaxpr, and calls that are yet to be made on them. Neither needs JAX."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


class Value(int):
    """The number of a value that is there already."""


@dataclass(frozen=True, eq=False)
class Call:
    """A function, by its name under `jax`. An argument may be a value, a call, or a list of those and of numbers.

    With no arguments, it stands for the function itself.
    """

    function: str
    args: tuple[Any, ...]
    options: dict[str, Any]

    @property
    def operands(self) -> tuple[Value | Call, ...]:
        found: list[Value | Call] = []
        self.arguments(found.append)
        return tuple(found)

    def arguments(self, known: Callable[[Any], Any]) -> list[Any]:
        def given(arg: Any) -> Any:
            if isinstance(arg, list):
                return [given(part) for part in arg]
            return known(arg) if isinstance(arg, Value | Call) else arg

        return [given(arg) for arg in self.args]


def call(function: str, *args: Any, **options: Any) -> Call:
    return Call(function, args, options)
