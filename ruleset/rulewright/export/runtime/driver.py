"""Applying rules to a graph of any engine until none applies."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from rulewright.export.runtime.costs import cost_of
from rulewright.export.runtime.dims import (
    DeclinedError,
    Dim,
    Shape,
    Size,
    element_count,
    polynomial,
    ranked,
    same_size,
    unite,
)
from rulewright.export.runtime.expr import LEAVES, Expr, postorder, unite_operands, unknown
from rulewright.export.runtime.matching import Match, matches
from rulewright.export.runtime.patterns import RuleSpec, instance
from rulewright.export.runtime.readings import readings_of
from rulewright.export.runtime.values import DIVISIONS, is_float, may_be_integer

# Why rewriting ends. A step either leaves the engine fewer nodes, or is recorded in the history of the nodes that it
# makes. Histories are bounded: tightly for a step that saves nothing, whose rule may not be in the history already.
_HISTORY, _HISTORY_WITHOUT_GAIN = 24, 4
_PASSES = 100
# How many values are read around a node when the engine's own driver asks about one node at a time.
HORIZON = 64
# A rule that fires `always` is still declined where it more than doubles the cost and adds this much.
_SERIOUS_LOSS = 100_000
# A protected value is given up only for a saving of this many additions for each element.
_SAVING_OVER_FUSION = 32


class Step(NamedTuple):
    """One rewrite that may be made: `result` can take the place of `root`."""

    rule: RuleSpec
    root: Expr
    result: Expr
    saving: float
    history: tuple[str, ...]
    # How many of the engine's nodes it does away with.
    consumed: int
    # The variables' values, from whose shapes unknown sizes are read.
    leaves: tuple[Expr, ...]

    def history_after(self, created: int) -> tuple[str, ...]:
        return self.history if self.saving > 0 and created < self.consumed else (*self.history, self.rule.id)


class Program(ABC):
    """An engine's graph. A value is whatever the engine uses for the result of a node."""

    def __init__(self, horizon: int | None = None) -> None:
        """With a `horizon`, no more than that many values are read above the one that is asked for."""
        self.horizon = horizon
        self.exprs: dict[Any, Expr] = {}
        self.readings: dict[Expr, list[Expr]] = {}
        self.histories: dict[Any, tuple[str, ...]] = {}
        self.protected: set[Any] = set()

    @abstractmethod
    def operands(self, value: Any) -> Sequence[Any]:
        """The values that `value` is computed from; None for one that is left out."""

    @abstractmethod
    def readers(self, value: Any) -> Sequence[Any]:
        """The values computed from `value`, and None if it is used in any other way."""

    @abstractmethod
    def declared(self, value: Any) -> tuple[str, Shape]:
        """The type and shape that the engine gives to `value`."""

    @abstractmethod
    def read(self, value: Any, inputs: list[Any]) -> Expr:
        """`value` as an expression over those of its operands. DeclinedError makes it an input."""

    def history(self, value: Any) -> tuple[str, ...]:
        return self.histories.get(value, ())

    def expr(self, value: Any) -> Expr:
        stack, opened = [value], set[Any]()
        while stack:
            top = stack[-1]
            if top in self.exprs:
                stack.pop()
            elif top in opened:
                self.exprs[top] = self._lifted(top)
            elif self.horizon is not None and len(opened) >= self.horizon and self.operands(top):
                self.exprs[top] = replace(unknown(*self.declared(top), defined=False), source=top)
            else:
                opened.add(top)
                stack += [operand for operand in self.operands(top) if operand is not None and operand not in opened]
        return self.exprs[value]

    def _lifted(self, value: Any) -> Expr:
        inputs = [None if operand is None else self.exprs.get(operand) for operand in self.operands(value)]
        dtype, shape = self.declared(value)
        try:
            found = self.read(value, inputs)
        except (DeclinedError, IndexError, KeyError):
            found = unknown(dtype, shape, defined=not inputs)
        if found.source is not None:
            return found
        if "#" not in dtype + found.dtype and dtype not in ("", found.dtype):
            found = unknown(dtype, shape, defined=False)
        for node in postorder(found):
            unite_operands(node)
        if isinstance(shape, tuple) and not isinstance(found.shape, tuple):
            found.shape = shape
        elif isinstance(shape, tuple) and len(shape) == found.rank:
            for ours, theirs in zip(ranked(found.shape), shape, strict=True):
                unite(ours, theirs)
        found.source, found.inputs = value, tuple(expr for expr in inputs if expr is not None)
        return found

    def steps(self, rules: Iterable[RuleSpec], value: Any, cheaper_only: bool) -> list[Step]:
        """The steps that may be made at `value`, the one that saves most first."""
        root, found = self.expr(value), []
        if root.source != value or root.op in LEAVES:
            return []
        ops = {form.op for form in readings_of(root)}
        for rule in rules:
            for match in matches(rule, root, self.readings) if rule.source.op in ops else ():
                try:
                    found.append(self._step(rule, root, match, cheaper_only))
                except DeclinedError:
                    continue
                break
        return sorted(found, key=lambda step: -step.saving)

    def _step(self, rule: RuleSpec, root: Expr, match: Match, cheaper_only: bool) -> Step:
        result = instance(rule.target, match.binding)
        leaves = tuple(match.binding[name] for name in rule.variables if name in match.binding)
        held = {node for leaf in leaves for node in postorder(leaf)}
        old = dict(match.nodes)
        new = [node for node in postorder(result) if node not in held]
        if result.dtype != root.dtype or result.key == root.key:
            raise DeclinedError("nothing would change")
        if any(self._is_shared(expr, root, leaves) for expr in old):
            raise DeclinedError("an inner node is shared")
        _check_new_nodes(rule, new, list(old.values()))
        before, after = sum(map(cost_of, old.values())), sum(map(cost_of, new))
        saving = 0.0 if abs(before - after) < 1e-6 else before - after
        if self.protected & {expr.source for expr in old}:
            largest = max(element_count(expr.shape) for expr in (*old, *leaves))
            if saving < _SAVING_OVER_FUSION * largest:
                raise DeclinedError("the engine fuses these nodes")
        history = max((self.history(expr.source) for expr in old if expr.source is not None), key=len)
        if saving > 0:
            allowed = len(history) < _HISTORY
        else:
            wanted = after < 2 * before + _SERIOUS_LOSS if rule.fires == "always" else saving == 0
            fresh = rule.id not in history and len(history) < _HISTORY_WITHOUT_GAIN
            allowed = wanted and fresh and not cheaper_only and rule.fires != "if cheaper"
        if not allowed:
            raise DeclinedError("it saves nothing")
        consumed = sum(expr.source is not None and not expr.is_constant for expr in old)
        return Step(rule, root, result, saving, history, consumed, leaves)

    def _is_shared(self, inner: Expr, root: Expr, leaves: Sequence[Expr]) -> bool:
        """Whether a matched node would live on: something reads it other than on the way to the root."""
        if inner.source is None or inner.is_constant or inner.fill is not None or inner.op in LEAVES:
            return False
        kept = {leaf.source for leaf in leaves} - {inner.source}
        seen, pending = set[Any](), [inner.source]
        while pending:
            value = pending.pop()
            if value is None or value in kept or len(seen) > 200:
                return True
            if value != root.source and value not in seen:
                seen.add(value)
                pending += self.readers(value) or [None]
        return False


class EditableProgram(Program):
    """A graph in which we make the steps ourselves."""

    @abstractmethod
    def values(self) -> list[Any]:
        """The computed values, operands first."""

    @abstractmethod
    def replace(self, step: Step) -> list[Any]:
        """Make a step and return the new values, operands first; or raise DeclinedError and change nothing."""

    def rewrite(self, rules: Sequence[RuleSpec], cheaper_only: bool = False) -> list[Step]:
        """Apply `rules` until none applies, and return the steps. Those that save work are made first."""
        taken: list[Step] = []
        for _ in range(_PASSES):
            made = self._one_pass(rules, True) or ([] if cheaper_only else self._one_pass(rules, False))
            if not made:
                break
            taken += made
        return taken

    def _one_pass(self, rules: Sequence[RuleSpec], cheaper_only: bool) -> list[Step]:
        self.exprs, self.readings, taken = {}, {}, []
        pending = deque(self.values())
        while pending:
            value = pending.popleft()
            for step in self.steps(rules, value, cheaper_only) if self.readers(value) else ():
                try:
                    new = self.replace(step)
                except DeclinedError:
                    continue
                del self.exprs[value]
                created = sum(not self.expr(made).is_constant for made in new)
                self.histories.update(dict.fromkeys(new, step.history_after(created)))
                # They are read again in turn, since a step at one changes the operands of the next.
                for made in new:
                    self.exprs.pop(made, None)
                pending.extendleft(reversed(new))
                taken.append(step)
                break
        return taken


def _check_new_nodes(rule: RuleSpec, new: Sequence[Expr], old: Sequence[Expr]) -> None:
    """Decline a result that is right in the rule language, but not on a machine."""
    for node in new:
        if node.op in DIVISIONS and may_be_integer(node.dtype) and node.value is None:
            # Engines trap on a zero divisor and on the least integer over -1, even in a branch that is not taken.
            divisor = node.args[1]
            known = any(form.op in DIVISIONS and form.args[1].key == divisor.key for form in old)
            safe = divisor.span.positive or divisor.span.high < -1
            if not (known or safe or (divisor.value is not None and not np.isin(divisor.value, (0, -1)).any())):
                raise DeclinedError("the divisor may be 0 or -1")
        if node.op in ("shl", "shr"):
            check_shift(node.args[1])
        if rule.reals and node.value is not None and node.args and is_float(node.dtype) and _left_range(node):
            raise DeclinedError("a constant overflows or underflows")
    for node in (part for expr in new for part in expr.args):
        if rule.reals and node.value is not None and node.source is None and not node.defined:
            raise DeclinedError("a constant overflows")


def _left_range(node: Expr) -> bool:
    """Whether a folded float is not finite, or has lost its precision near zero."""
    assert node.value is not None
    if not node.defined or node.op not in ("mul", "div"):
        return not node.defined
    if any(part.value is not None and not part.defined for part in node.args):
        return True
    operands = np.broadcast_arrays(*(np.asarray(arg.value) for arg in node.args))
    least = np.finfo(np.float16 if "#" in node.dtype else node.value.dtype).tiny
    return bool(((np.abs(node.value) < least) & (operands[0] != 0) & (operands[1] != 0)).any())


def check_shift(count: Expr) -> None:
    """Engines differ on a shift by a count outside the width of the type, or leave it open."""
    if "#" in count.dtype or not 0 <= count.span.low <= count.span.high < np.iinfo(count.dtype).bits:
        raise DeclinedError("the shift count may be out of range")


def _size_source(step: Step, size: Size) -> tuple[Any, int]:
    """A value that the program computes anyway, and its axis of this size. Inputs of the match are preferred."""
    pending, seen = deque([*step.leaves, *step.root.inputs]), set[Expr]()
    while pending and len(seen) < 500:
        expr = pending.popleft()
        if expr not in seen:
            seen.add(expr)
            pending += expr.inputs or expr.args
            for axis, dim in enumerate(expr.shape if isinstance(expr.shape, tuple) else ()):
                if expr.source is not None and same_size(dim, size):
                    return expr.source, axis
    raise DeclinedError("no value has this size")


def written_size(
    step: Step, dim: Dim, length: Callable[[Any, int], Any], whole: Callable[[int], Any], combine: Callable[..., Any]
) -> Any:
    """A size as a sum of products, in an engine's own values.

    They come from `length(value, axis)`, `whole(number)`, and `combine("add" or "mul", a, b)`.
    """
    products = []
    for part, scale in (polynomial(dim) or {(): 0}).items():
        factors = [length(*_size_source(step, size)) for size in part]
        factors += [] if scale == 1 and factors else [whole(scale)]
        products.append(reduce(partial(combine, "mul"), factors))
    return reduce(partial(combine, "add"), products)
