"""Concrete instances of a rule's left side: fixed shapes, a machine type, and values that pass the guard."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import BOOL, FLOAT32, INT64, INTEGER, REAL, DType
from rulewright.ir.shapes import read_size
from rulewright.ir.sizes import as_term, is_run
from rulewright.ir.term import Dim, Shape, Term, literal, variables, walk
from rulewright.ops import OPS
from rulewright.ops.build import NONE, make, substitute, var
from rulewright.ops.expand import expand
from rulewright.ops.traits import values_read
from rulewright.rewrite.graph import arrays
from rulewright.rewrite.match import aligned
from rulewright.rules.instances import typical
from rulewright.rules.rule import Rule, conjuncts
from rulewright_verify.audit.program import (
    MACHINE_TYPES,
    Program,
    Values,
    array_nodes,
    reference_inputs,
    shape_of,
)
from rulewright_verify.reference import UNDEFINED, UNSURE, approximate, evaluate, guard_holds

# How many sets of shapes are drawn for a rule.
_SHAPE_TRIES, _PLAIN_TRIES = 300, 60
# How many times the values are mended, at one set of shapes, to pass the guard.
_VALUE_TRIES = 60
# After this many sets of shapes at which no values pass, the guard is taken to be out of reach.
_DEAD_ENDS = 4
# The reference evaluator is too slow for larger arrays.
_MOST_ELEMENTS = 4096


@dataclass(frozen=True, eq=False)
class Case:
    """What a rule's names stand for in one program, and the machine type that stands for its domain."""

    dtype: DType
    sizes: dict[str, int]
    values: Values
    constant: frozenset[str]


def machine_type(domain: DType) -> DType:
    """The type in which a rule over `domain` is usually run."""
    return {REAL: FLOAT32, INTEGER: INT64}.get(domain, domain)


def constant_names(rule: Rule) -> frozenset[str]:
    """The variables that an engine must know at compile time: those declared `const`, and those that a guard reads."""
    return frozenset(leaf.name for leaf in rule.variables if leaf.attrs.const) | values_read(*conjuncts(rule.guard))


def instances(rule: Rule, dtype: DType | None = None, seed: int = 0) -> Iterator[Program]:
    """Programs that match a directed rule's left side, pass its guard and are defined at every element.

    A variable is a constant if it is declared `const` or the guard reads its values. There may be no program at all.
    A rule about any axes has the programs of its typical instance.
    """
    rule = typical(rule)
    return (found for case in cases(rule, dtype, seed) if (found := program_of(rule, case)))


def cases(rule: Rule, dtype: DType | None = None, seed: int = 0) -> Iterator[Case]:
    """The choices behind `instances`. The first has distinct sizes above 1 and no broadcasting, if the rule allows."""
    dtype = dtype or machine_type(rule.domain)
    if rule.is_schema or any(stand_in(node.dtype, rule.domain, dtype) not in MACHINE_TYPES for node in walk(rule.left)):
        return
    chance = random.Random(f"{rule.id} {seed}")
    constant = constant_names(rule)
    on_shapes = [part for part in conjuncts(rule.guard) if not values_read(part)]
    dead_ends = 0
    for attempt in range(_SHAPE_TRIES):
        sizes, shapes = _draw_shapes(rule, chance, attempt)
        left = _fixed(rule.left, rule, sizes, shapes)
        # An empty result tests little, so it is the last resort.
        if left is None or (0 in left.shape and attempt < _SHAPE_TRIES // 2):
            continue
        blank = {name: np.zeros(shape, object) for name, shape in shapes.items()}
        if not all(guard_holds(part, blank, sizes) for part in on_shapes):
            continue
        values = _find_values(rule, dtype, sizes, shapes, chance)
        if values is not None:
            yield Case(dtype, sizes, values, constant)
        elif (dead_ends := dead_ends + 1) == _DEAD_ENDS:
            return


def program_of(rule: Rule, case: Case, variation: str = "instance") -> Program | None:
    """The left side under `case`, or None if it is ill-formed there. The case need not pass the guard."""
    left = _in_machine_types(rule.left, rule, case)
    if left is None:
        return None
    constants = {name: value for name, value in case.values.items() if name in case.constant}
    inputs = {name: value for name, value in case.values.items() if name not in case.constant}
    right = _in_machine_types(rule.right, rule, case) if _matches(rule, case) else None
    return Program((left,), inputs, constants, variation, right)


def stand_in(original: DType, domain: DType, dtype: DType) -> DType:
    """The machine type for `original`, in a rule over `domain` that is run in `dtype`."""
    return dtype if original is domain else machine_type(original)


def _draw_shapes(rule: Rule, chance: random.Random, attempt: int) -> tuple[dict[str, int], dict[str, tuple[int, ...]]]:
    names = rule.sizes
    drawn = [chance.randint(0 if leaf.op == "index" or attempt > 50 else 1, 4 + attempt // 40) for leaf in names]
    if attempt > _PLAIN_TRIES and attempt % 2:
        # Many indices seldom fit into their axes by chance.
        drawn = [chance.choice((0, 1, 1, 2) if leaf.op == "index" else (3, 4)) for leaf in names]
    sizes = {leaf.name: drawn[at] if attempt else 2 + at % 4 for at, leaf in enumerate(names)}
    declared = [v.shape for v in rule.variables if v.rank]
    model = chance.choice(declared) if declared else (2, 3)
    common = tuple(dim if isinstance(dim, int) else sizes[dim.name] for dim in model)
    if attempt and not declared:
        common = tuple(chance.randint(2, 4) for _ in range(chance.randint(1, 3)))
    runs: dict[Term, tuple[int, ...]] = {}
    shapes = {}
    for leaf in rule.variables:
        shape: list[int] = []
        for dim in leaf.shape:
            if isinstance(dim, Term) and is_run(dim):
                run = common if len(leaf.shape) == 1 else (2,)
                shape += runs.setdefault(dim, run[chance.choice((0, 0, 1, 3)) if attempt else 0 :])
            else:
                shape.append(dim if isinstance(dim, int) else sizes[dim.name])
        shapes[leaf.name] = tuple(shape)
    return sizes, shapes


def declared_sizes(rule: Rule, values: Values) -> dict[str, int] | None:
    """The sizes that the shapes of `values` give to the rule's names, or None if they break its declarations."""
    runs: dict[Dim, Shape] = {}
    sizes: dict[str, int] = {}
    for leaf in rule.variables:
        pairs: Any = aligned(leaf.shape, values[leaf.name].shape, runs)
        if pairs is None:
            return None
        for dim, size in pairs:
            if (dim if isinstance(dim, int) else sizes.setdefault(dim.name, size)) != size:
                return None
    return sizes


def _matches(rule: Rule, case: Case) -> bool:
    sizes = declared_sizes(rule, case.values)
    if sizes is None or any(case.sizes[name] != size for name, size in sizes.items()):
        return False
    if any(leaf.attrs.const and leaf.name not in case.constant for leaf in rule.variables):
        return False
    return rule.guard is None or _holds(rule.guard, case.values, case.sizes)


def _holds(guard: Term, values: Values, sizes: Mapping[str, int]) -> bool:
    try:
        return guard_holds(guard, reference_inputs(variables(guard), values), sizes)
    except RulewrightError:
        return False


def _fixed(term: Term, rule: Rule, sizes: Mapping[str, int], shapes: Mapping[str, tuple[int, ...]]) -> Term | None:
    """`term` at these shapes with its definitions written out, or None if it is ill-formed or large."""
    binding = {leaf: var(leaf.name, leaf.dtype, shapes[leaf.name]) for leaf in rule.variables}
    fixed = substitute(term, binding | {leaf: as_term(sizes[leaf.name]) for leaf in rule.sizes})
    if fixed.flaw:
        return None
    fixed = expand(fixed, only={"call"})
    for node in walk(fixed):
        if not all(isinstance(dim, int) for dim in node.shape) or math.prod(shape_of(node)) > _MOST_ELEMENTS:
            return None
    return fixed


def _in_machine_types(term: Term, rule: Rule, case: Case) -> Term | None:
    fixed = _fixed(term, rule, case.sizes, {name: value.shape for name, value in case.values.items()})
    if fixed is None:
        return None
    done: dict[Term, Term] = {}
    try:
        for node in array_nodes(fixed):
            dtype = stand_in(node.dtype, rule.domain, case.dtype)
            done[node] = _converted(node, [done[arg] for arg in arrays(node)], dtype)
    except RulewrightError:
        return None
    return done[fixed]


def _converted(node: Term, given: list[Term], dtype: DType) -> Term:
    if node.op == "var":
        return var(node.name, dtype, node.shape)
    if node.op == "literal":
        return literal(node.value, dtype)
    if OPS[node.op].family == "query":
        blank = {leaf.name: np.zeros(shape_of(leaf), object) for leaf in variables(node)}
        return literal(evaluate(node, blank).item(), dtype)
    if node.op == "cast" and node.args[0].dtype is INTEGER and given[0].op == "literal":
        return literal(given[0].value, dtype)
    sizes = [arg if arg is NONE else as_term(read_size(arg)) for arg in node.args[len(given) :]]
    # An engine's one division operator truncates on integers, which a rule about `/` must not be taken to cover.
    op = "tdiv" if node.op == "div" and dtype.is_integral else node.op
    return make(op, (*given, *sizes), node.attrs._replace(dtype=dtype) if OPS[op].result == "attrs" else node.attrs)


def _find_values(
    rule: Rule, dtype: DType, sizes: dict[str, int], shapes: dict[str, tuple[int, ...]], chance: random.Random
) -> Values | None:
    """A local search: while some condition fails, draw one of its variables again."""
    types = {leaf.name: stand_in(leaf.dtype, rule.domain, dtype) for leaf in rule.variables}
    values = {name: draw(shapes[name], types[name], chance) for name in shapes}
    for node in walk(rule.left):
        for leaf in variables(*node.args[-len(node.attrs.axis or ()) :]) if OPS[node.op].by_arrays else ():
            # These positions are in range on an axis of two elements.
            values[leaf.name] = np.asarray(values[leaf.name] % 2 if leaf.dtype.is_integral else values[leaf.name])
    written = [n.value for n in walk(*rule.terms) if n.op == "literal"]
    landmarks = [0, 0, 1, *(approximate(x) + step for x in [*written, *sizes.values()] for step in (0, 0, 1, -1))]
    for _ in range(_VALUE_TRIES):
        failing = next((part for part in conjuncts(rule.guard) if not _holds(part, values, sizes)), None)
        if failing is None and _is_defined(rule.left, values, sizes):
            return values
        names = sorted(values_read(failing or rule.left))
        if not names:
            return None
        sign = chance.choice((1, 1, 1, -1, 0))
        for name in chance.choice([names, [chance.choice(names)]]):
            if failing and chance.random() < 0.5:
                values[name] = filled(shapes[name], chance.choice(landmarks), types[name])
            else:
                values[name] = draw(shapes[name], types[name], chance, sign)
    return None


def _is_defined(term: Term, values: Values, sizes: Mapping[str, int]) -> bool:
    if not any(OPS[node.op].partial or node.op == "call" for node in walk(term)):
        return True
    try:
        result = evaluate(term, reference_inputs(variables(term), values), sizes)
    except RulewrightError:
        return False
    return not any(x is UNDEFINED or x is UNSURE or (isinstance(x, float) and x != x) for x in result.ravel().tolist())


def draw(shape: tuple[int, ...], dtype: DType, chance: random.Random, sign: int = 0) -> NDArray[Any]:
    """Ordinary values: small, not zero, and of the given sign, or of both signs for 0."""
    count = math.prod(shape)
    if dtype is BOOL:
        return np.array([chance.random() < 0.5 for _ in range(count)], bool).reshape(shape)
    sizes = [chance.randint(20, 250) / 100 if dtype.is_float else chance.randint(1, 7) for _ in range(count)]
    sign = 1 if dtype.kind == "uint" else sign
    return np.array([size * (sign or chance.choice((1, -1))) for size in sizes], dtype.name).reshape(shape)


def filled(shape: tuple[int, ...], value: float, dtype: DType) -> NDArray[Any]:
    """A uniform array of the value of `dtype` that is nearest to `value`."""
    if dtype.is_word:
        value = int(max(dtype.lowest, min(dtype.highest, value))) if value == value else 0
    with np.errstate(over="ignore"):
        return np.full(shape, value, dtype.name)


def special_values(dtype: DType) -> list[float]:
    """The values of a type at which algebra most often fails."""
    if dtype is BOOL:
        return [False, True]
    if dtype.is_word:
        return [0, 1, *([-1, dtype.lowest] if dtype.lowest else []), 2, dtype.highest]
    limits = np.finfo(dtype.name)
    return [0.0, 1.0, -1.0, -0.0, np.nan, np.inf, -np.inf, 2.0, float(limits.max), float(limits.tiny)]
