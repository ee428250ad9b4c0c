"""A counterexample as plain data, and as text for people."""

from __future__ import annotations

import math
from dataclasses import dataclass
from textwrap import indent
from typing import Any, Literal

from rulewright.ir.dtypes import dtype_named
from rulewright.ir.numbers import literal_text
from rulewright.rules.rule import Rule

DIRECTIONS: tuple[Literal["forward"], Literal["backward"]] = ("forward", "backward")
# An array with more elements is cut short.
_SHOWN = 64
_KINDS = {
    "value": "the values differ",
    "shape": "the shapes differ",
    "dtype": "the types differ",
    "undefined": "the right side is undefined where the left side is defined",
}


@dataclass(frozen=True)
class Value:
    """An array as text, in row-major order. Inputs are exact; an irrational result ends in `...`."""

    dtype: str
    shape: tuple[int, ...]
    values: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {"shape": list(self.shape), "values": list(self.values), "dtype": self.dtype}


@dataclass(frozen=True)
class Counterexample:
    """Inputs on which the reference evaluator confirms that a rule fails.

    `left` is the side that is rewritten: for the `backward` direction of `<=>`, that is the side written on the right.
    `right` is None if that side is ill-formed, and `problem` then says why. `position` is the first element at fault.
    `sizes` has a number for each size, index and axis, and a list for each set of axes, permutation and vector.
    `numpy` is a script that shows the difference.
    """

    kind: Literal["value", "shape", "dtype", "undefined"]
    direction: Literal["forward", "backward"]
    sizes: dict[str, int | list[int]]
    inputs: dict[str, Value]
    left: Value
    right: Value | None
    problem: str
    position: tuple[int, ...] | None
    numpy: str

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "sizes": self.sizes,
            "inputs": {name: value.to_json() for name, value in self.inputs.items()},
            "direction": self.direction,
            "left": self.left.to_json(),
            "right": self.right and self.right.to_json(),
            "problem": self.problem,
            "position": None if self.position is None else list(self.position),
            "numpy": self.numpy,
        }


def describe(rule: Rule, found: Counterexample) -> list[str]:
    return [*summary(rule, found), "to see it in NumPy:", indent(found.numpy.rstrip(), "  ")]


def summary(rule: Rule, found: Counterexample) -> list[str]:
    lines = []
    if rule.both:
        claim = rule.directions()[DIRECTIONS.index(found.direction)]
        lines.append(f"the {found.direction} direction fails: {claim.head().removeprefix(f'{rule.name}: ')}")
    what = f"the right side is ill-formed ({found.problem})" if found.right is None else _KINDS[found.kind]
    lines.append(what + (f", first at {list(found.position)}" if found.position and len(found.left.values) > 1 else ""))
    if found.sizes:
        lines.append("  " + ", ".join(f"{name} = {size}" for name, size in found.sizes.items()))
    lines += [f"  {name} = {_array(value)}" for name, value in found.inputs.items()]
    for label, value in (("left ", found.left), ("right", found.right)):
        if value:
            detail = {"shape": f"    shape {value.shape}", "dtype": f"    type {value.dtype}"}.get(found.kind, "")
            lines.append(f"  {label} = {_array(value)}{detail}")
    return lines


def _array(value: Value) -> str:
    if not value.values:
        return f"empty, of shape {value.shape}"
    texts = [_element(text, value.dtype) for text in value.values[: _SHOWN + 1]]
    if len(texts) > _SHOWN:
        return f"[{', '.join(texts[:8])}, ...] of shape {value.shape}"
    return nested(texts, value.shape)


def nested(texts: list[str], shape: tuple[int, ...]) -> str:
    """The elements of an array that has some, in brackets as NumPy reads them."""
    for size in reversed(shape):
        texts = [f"[{', '.join(texts[at : at + size])}]" for at in range(0, len(texts), size)]
    return texts[0]


def _element(text: str, dtype_name: str) -> str:
    """A float gets the fewest digits that pick it out in its own type."""
    dtype = dtype_named(dtype_name)
    if not dtype.is_float or text in ("undefined", "unsure") or not math.isfinite(float(text)):
        return text
    return repr(float(literal_text(float(text), dtype)))
