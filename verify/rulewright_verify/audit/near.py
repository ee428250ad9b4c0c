"""Programs that differ from an instance of a rule in one respect, where an optimiser's matcher may be too lax."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulewright.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, DType, dtype_named
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Term, literal, variables
from rulewright.ops import OPS
from rulewright.ops.build import make, rebuild, substitute, var
from rulewright.ops.traits import values_read
from rulewright.rewrite.graph import arrays
from rulewright.rules.instances import typical
from rulewright.rules.rule import Rule, conjuncts
from rulewright_verify.audit.instances import Case, cases, declared_sizes, draw, filled, program_of, special_values
from rulewright_verify.audit.program import Program, array_nodes, replaced, shape_of

_INT32 = dtype_named("int32")
_UINT8 = dtype_named("uint8")


def near_misses(rule: Rule, dtype: DType | None = None, seed: int = 0) -> Iterator[Program]:
    """Variations on the first instance of a directed rule, one of each kind in turn. `variation` names the kind.

    Some are still instances, and have the rule's right side in `rewritten`. Those of another `type` never have it:
    whether a rule carries over to a type is for its lock to say.
    """
    rule = typical(rule)
    case = next(cases(rule, dtype, seed), None)
    return _variations(rule, case) if case else iter(())


def neighbours(program: Program) -> Iterator[Program]:
    """The same variations on any program, as if its first output were the left side of a rule."""
    output = program.outputs[0]
    leaves = variables(output)
    marked = {x: var(x.name, x.dtype, x.shape, const=x.name in program.constants) for x in leaves}
    left = substitute(output, marked)
    domain = next((x.dtype for x in leaves if x.dtype is not BOOL), output.dtype)
    case = Case(domain, {}, program.values, frozenset(program.constants))
    return (replace(found, rewritten=None) for found in _variations(Rule(left, left, None, domain), case))


def _variations(rule: Rule, case: Case) -> Iterator[Program]:
    base = program_of(rule, case)
    if base is None:
        return
    streams = [(name, vary(rule, case, base)) for name, vary in VARIATIONS.items()]
    while streams:
        name, stream = streams.pop(0)
        if found := next(filter(None, stream), None):
            streams.append((name, stream))
            yield replace(found, variation=name)


def _edited(base: Program, old: Term, new: Term) -> Program | None:
    output = replaced(base.outputs[0], old, new)
    return None if output.flaw or output is base.outputs[0] else replace(base, outputs=(output,), rewritten=None)


def _with_value(case: Case, name: str, value: NDArray[Any]) -> Case:
    return replace(case, values={**case.values, name: value})


def _type_of(value: NDArray[Any]) -> DType:
    return dtype_named(value.dtype.name)


def _literals(base: Program) -> list[Term]:
    return [node for node in array_nodes(*base.outputs) if node.op == "literal"]


def _nearby(value: Any, dtype: DType) -> list[Any]:
    if dtype is BOOL:
        return [not value]
    if dtype.is_word:
        return [value + 1, value - 1]
    if not np.isfinite(value):
        return [float(np.copysign(np.finfo(dtype.name).max, value))]
    # The least step is one that the type can tell from none.
    limits = np.finfo(dtype.name)
    least = float(limits.eps if value else limits.smallest_subnormal)
    # Matchers tend to have an absolute tolerance at 0 and a relative one elsewhere.
    steps = (5e-6, -1e-9, 1e-3) if value else (1e-12, -1e-9, 5e-6)
    return [value + (abs(value) or 1) * np.copysign(max(abs(step), least), step) for step in steps]


def _nearby_literals(rule: Rule, case: Case, base: Program) -> Iterator[Program | None]:
    columns = [[(node, value) for value in _nearby(node.value, node.dtype)] for node in _literals(base)]
    for at in range(max(map(len, columns), default=0)):
        for node, value in (column[at] for column in columns if at < len(column)):
            yield _edited(base, node, literal(float(value) if node.dtype.is_float else value, node.dtype))


def _array_literals(rule: Rule, case: Case, base: Program) -> Iterator[Program | None]:
    """A literal becomes a constant array that widens the result, or that equals it only in its first element."""
    shape = max((shape_of(node) for node in array_nodes(*base.outputs)), key=len)
    for node in _literals(base):
        constants = [np.full(s, node.value, node.dtype.name) for s in ((1,) * (len(shape) + 1), (2, *shape))]
        if np.prod(shape) > 1:
            constants.append(np.full(shape, node.value, node.dtype.name))
            constants[-1].flat[-1] = not node.value if node.dtype is BOOL else 3 + (node.value == 3)
        for array in constants:
            widened, leaf = base.with_leaf("c", array, constant=True)
            yield _edited(widened, node, leaf)


def _other_shapes(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    changed = [(*shape[:at], 3 if size == 1 else 1, *shape[at + 1 :]) for at, size in enumerate(shape)]
    ones = (1,) * (len(shape) + 1)
    found = [(2, *shape), *changed, shape[1:], (), ones, (1, *shape), *([] if shape else [(1, 1, 1), (2, 1), (3,)])]
    return [other for other in dict.fromkeys(found) if other != shape]


def _reshaped(value: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    return np.resize(value if value.size else np.ones(1, value.dtype), shape)


def _broadcasts(rule: Rule, case: Case, base: Program) -> Iterator[Program | None]:
    options = [(at, name, s) for name, value in case.values.items() for at, s in enumerate(_other_shapes(value.shape))]
    for _, name, shape in sorted(options):
        changed = _with_value(case, name, _reshaped(case.values[name], shape))
        yield program_of(rule, replace(changed, sizes={**case.sizes, **(declared_sizes(rule, changed.values) or {})}))


def _sizes(rule: Rule, case: Case, base: Program) -> Iterator[Program | None]:
    """Each size becomes 1, then 0; each index negative or too large; and all sizes equal, which hides mixed-up axes."""
    changes = [{leaf.name: size} for size in (1, 0) for leaf in rule.sizes]
    changes[1:1] = [{leaf.name: 3 for leaf in rule.sizes if leaf.op == "size"}]
    changes += [{leaf.name: size} for size in (-1, 9) for leaf in rule.sizes if leaf.op == "index"]
    for change in changes:
        if (sizes := {**case.sizes, **change}) != case.sizes:
            values = {leaf.name: _resized(leaf, case.values[leaf.name], sizes) for leaf in rule.variables}
            yield program_of(rule, replace(case, sizes=sizes, values=values))
    for size in (1, 0) if any(leaf.rank is None for leaf in rule.variables) else ():
        values = {k: _reshaped(v, (*v.shape[:-1], size)) if v.ndim else v for k, v in case.values.items()}
        yield program_of(rule, replace(case, values=values, sizes=case.sizes | (declared_sizes(rule, values) or {})))


def _resized(leaf: Term, value: NDArray[Any], sizes: dict[str, int]) -> NDArray[Any]:
    shape: list[int] = []
    for at, dim in enumerate(leaf.shape):
        if isinstance(dim, Term) and dim.op == "axes":
            shape += value.shape[at : at + value.ndim - len(leaf.shape) + 1]
        else:
            shape.append(dim if isinstance(dim, int) else sizes[dim.name])
    return _reshaped(value, tuple(shape))


def _types(rule: Rule, case: Case, base: Program) -> Iterator[Program | None]:
    others = (FLOAT64, _INT32, FLOAT16, FLOAT32, _UINT8) if case.dtype.is_float else (_INT32, FLOAT32, _UINT8, INT64)
    for dtype in others if case.dtype is not BOOL else ():
        other = next(cases(rule, dtype), None) if dtype is not case.dtype else None
        found = program_of(rule, other) if other else None
        yield replace(found, rewritten=None) if found and found.outputs != base.outputs else None


def _shared(rule: Rule, case: Case, base: Program) -> Iterator[Program | None]:
    for node in reversed(array_nodes(*base.outputs)[:-1]):
        if node.args:
            yield replace(base, outputs=(*base.outputs, node))


def _broken_guards(rule: Rule, case: Case, base: Program) -> Iterator[Program | None]:
    """Values that fail the guard, as a constant and as an input, and `const` variables as inputs."""
    chance = random.Random(rule.id)
    for name in sorted(values_read(*conjuncts(rule.guard))):
        value, dtype = case.values[name], _type_of(case.values[name])
        options = [filled(value.shape, x, dtype) for x in _nearby(value.flat[0].item() if value.size else 0, dtype)[:2]]
        options += [draw(value.shape, dtype, chance, sign) for sign in (0, -1, 1)] + [filled(value.shape, 0, dtype)]
        changed = [_with_value(case, name, option) for option in options]
        failing = [(c, found) for c in changed if (found := program_of(rule, c)) and found.rewritten is None]
        for broken, found in failing[:2]:
            yield found
            yield program_of(rule, replace(broken, constant=case.constant - {name}))
    for leaf in rule.variables:
        if leaf.attrs.const:
            yield program_of(rule, replace(case, constant=case.constant - {leaf.name}))


def _constants(rule: Rule, case: Case, base: Program) -> Iterator[Program | None]:
    """All inputs but one become constants, since many of an engine's rules ask for weights or scalars."""
    for free in base.inputs if len(case.values) > 1 else ():
        fixed = replace(case, constant=frozenset(case.values) - {free})
        scalars = {name: value if name == free else _reshaped(value, ()) for name, value in case.values.items()}
        yield program_of(rule, replace(fixed, values=scalars))
        yield program_of(rule, fixed)
        for name in sorted(fixed.constant):
            rank = max(value.ndim for value in case.values.values())
            for value in (-scalars[name] if scalars[name].dtype.kind in "if" else ~scalars[name], scalars[name]):
                for shape in ((), (1,) * (rank + 1)):
                    yield program_of(rule, replace(fixed, values={**scalars, name: np.reshape(value, shape)}))


def _attributes(rule: Rule, case: Case, base: Program) -> Iterator[Program | None]:
    """Another axis, permutation, bound or offset."""
    for node in reversed(array_nodes(*base.outputs)):
        rank, count = len(node.args[0].shape) if node.args else 0, len(arrays(node))
        axes: list[tuple[int, ...]] = [(axis,) for axis in range(rank)]
        if node.op == "transpose":
            axes = list(permutations(range(rank))) if rank < 5 else []
        elif node.attrs.axis is None and OPS[node.op].family != "reduction":
            axes = []
        for axis in axes:
            yield _edited(base, node, make(node.op, node.args, node.attrs._replace(axis=axis)))
        if OPS[node.op].family == "reduction":
            yield _edited(base, node, make(node.op, node.args, node.attrs._replace(keepdims=not node.attrs.keepdims)))
        for at, size in enumerate(node.args[count:], count):
            for other in (int(size.value) + 1, int(size.value) - 1) if size.op == "literal" else (-1, 2):
                yield _edited(base, node, rebuild(node, [*node.args[:at], as_term(other), *node.args[at + 1 :]]))


def _specials(rule: Rule, case: Case, base: Program) -> Iterator[Program | None]:
    columns = {name: special_values(_type_of(value)) for name, value in case.values.items()}
    for at in range(max(map(len, columns.values()), default=0)):
        for name, column in columns.items():
            if at < len(column):
                old = case.values[name]
                yield program_of(rule, _with_value(case, name, filled(old.shape, column[at], _type_of(old))))


VARIATIONS: dict[str, Callable[[Rule, Case, Program], Iterator[Program | None]]] = {
    "literal": _nearby_literals,
    "constant": _constants,
    "broadcast": _broadcasts,
    "array literal": _array_literals,
    "type": _types,
    "guard": _broken_guards,
    "attribute": _attributes,
    "size": _sizes,
    "shared": _shared,
    "special": _specials,
}
