"""A verdict as text for people."""

from __future__ import annotations

import math
from textwrap import indent

from rulewright.ir.dtypes import dtype_named
from rulewright.ir.numbers import literal_text
from rulewright.rules.behaviour import describe_floats
from rulewright.rules.rule import Rule
from rulewright.syntax.printer import show_guard
from rulewright_verify.verdict import DIRECTIONS, Counterexample, Value, Verdict

_SHOWN = 64
_KINDS = {
    "value": "the values differ",
    "shape": "the shapes differ",
    "dtype": "the types differ",
    "undefined": "the right side is undefined where the left side is defined",
}


def render(verdict: Verdict, explain: bool = False) -> str:
    rule = verdict.rule
    lines = [f"assumed: {', '.join(rule.assumptions)}"] if rule.assumptions else []
    for size in rule.sizes:
        if size.name in rule.assumed:
            lines.append(f"`{size.name}` is taken for one size from 0 up, not for a whole shape or a negative index")
    lines += [f"scope: {verdict.scope}"] if verdict.scope else []
    if verdict.counterexample:
        lines += _counterexample(rule, verdict.counterexample)
    if verdict.reason:
        lines.append(f"{'no full proof: ' if verdict.status in ('bounded', 'tested') else ''}{verdict.reason}")
    if explain:
        lines += _explanation(verdict)
    for direction, report in zip(DIRECTIONS, verdict.floats, strict=False):
        lines.append(f"floats{f' ({direction})' if rule.both else ''}: {describe_floats(report)}")
    if verdict.suggestion and verdict.suggestion.guard:
        lines.append(f"suggestion: it holds if {show_guard(verdict.suggestion.guard, rule.domain)}")
        lines.append(f"    {verdict.suggestion}")
    return "\n".join([f"{verdict.status} over {rule.domain}: {rule}", *(indent(line, "  ") for line in lines)])


def _explanation(verdict: Verdict) -> list[str]:
    if verdict.counterexample:
        return ["how: the reference evaluator ran both sides on these inputs, after shrinking them"]
    steps = [*verdict.steps, *(f"obligation: {title}" for title, _ in verdict.obligations)]
    if verdict.trials:
        steps.append(f"the reference evaluator found no difference in {verdict.trials} trials")
    return ["how:", *(f"  {number}. {step}" for number, step in enumerate(steps, 1))] if steps else []


def _counterexample(rule: Rule, found: Counterexample) -> list[str]:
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
    return [*lines, "to see it in NumPy:", indent(found.numpy.rstrip(), "  ")]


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
