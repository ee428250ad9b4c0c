"""The conditions from which a guard may be put together."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import combinations, permutations

from rulewright.ir import shapes
from rulewright.ir.dtypes import BOOL, DType
from rulewright.ir.numbers import Number
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Term, literal, size_names, tree_size, variables, walk
from rulewright.ops import COMPARISONS, OPS
from rulewright.ops.build import apply
from rulewright.rules.rule import Rule
from rulewright_verify.claims import FACTORISATIONS, is_about_matrices
from rulewright_verify.refute.mentions import literals, mentioned_sizes
from rulewright_verify.refute.values import as_element
from rulewright_verify.repair import axes, demands

KINDS = ("shape", "size", "sign", "zero", "value", "order", "range", "finite")
# How much of its worth a guard keeps for each condition, so that a plain guard beats a slightly weaker odd one.
_PLAIN = 0.9
_DEMANDED = 0.8
_UNUSUAL = 0.7
_NARROW = 0.4
# These turn or jump where their operand is 0.
_TURNING = ("abs", "relu", "sign")
# Conditions are made for no more variables, sizes or operands than this, since pairs of them are tried too.
_MOST = 8


@dataclass(frozen=True)
class Condition:
    """Guard atoms that stand or fall together. `stretch` gives the same ones with another `bound`, if they have one."""

    kind: str
    atoms: tuple[Term, ...]
    weight: float = _PLAIN
    bound: int = 0
    stretch: Callable[[int], Condition] | None = None


def _atom(op: str, *operands: Term | int) -> Term:
    return apply("all", apply(op, *operands))


def _against(op: str, term: Term, value: Number) -> Term:
    return _atom(op, term, literal(as_element(value, term.dtype), term.dtype))


def conditions(rule: Rule, kinds: Collection[str] = KINDS) -> list[Condition]:
    """The candidates for one rule, the plainest first."""
    leaves = rule.variables
    numeric = [leaf for leaf in leaves if leaf.dtype is not BOOL]
    found = [
        *(Condition("size", (apply("all", test),)) for test in axes.tests(rule)),
        *_shapes(rule, leaves),
        *_sizes(rule),
        *_signs(rule, numeric),
        *_finiteness(numeric),
        *_values(rule, leaves),
        *_orders(rule, numeric),
        *_ranges(numeric),
        *(_matrices(rule) if is_about_matrices(*rule.terms) else ()),
        *(Condition("size", (apply("all", test),), _DEMANDED) for test in demands.on_sizes(rule)),
        *(Condition("range", tuple(apply("all", test) for test in ends)) for ends in demands.in_range(rule)),
        *(Condition("order", (apply("all", test),)) for test in demands.distinct(rule)),
    ]
    unique: dict[tuple[Term, ...], Condition] = {}
    for condition in found:
        if condition.kind in kinds and not any(atom.flaw for atom in condition.atoms):
            unique.setdefault(condition.atoms, condition)
    return list(unique.values())


def _shapes(rule: Rule, leaves: list[Term]) -> Iterator[Condition]:
    for x, y in combinations(leaves[:_MOST], 2):
        if x.shape != y.shape and (None in (x.rank, y.rank) or shapes.same(x.shape, y.shape) is not False):
            yield Condition("shape", (_atom("same_shape", x, y),), _shape_weight(x, y))
    for y, x in permutations(leaves[:_MOST], 2):
        fits = shapes.fits(y.shape, x.shape)
        if fits is not True and (None in (x.rank, y.rank) or fits is not False):
            yield Condition("shape", (_atom("fits", y, x),), _shape_weight(x, y))
    ranks = sorted({0, 1, 2, *(node.rank for node in walk(*rule.terms) if node.rank)})
    # A rule about any axes is of little use at a few ranks.
    weight = _NARROW if rule.is_schema else _UNUSUAL
    for leaf in leaves:
        for rank in ranks if leaf.rank is None else ():
            for op in ("ge", "le", "eq") if rank else ("eq",):
                yield Condition("shape", (_atom(op, apply("ndim", leaf), rank),), weight)


def _shape_weight(x: Term, y: Term) -> float:
    """At fixed ranks, a condition on the size names is easier to read."""
    return _PLAIN if None in (x.rank, y.rank) else _PLAIN - 0.05


def _sizes(rule: Rule) -> Iterator[Condition]:
    # Strides, paddings and offsets come first: a rule with many sizes most often goes wrong in one of those.
    lengths = size_names(*rule.variables)
    every = sorted(size_names(*rule.terms), key=lengths.__contains__)[: 2 * _MOST]
    names = [name for name in size_names(*rule.terms) if name in every[:_MOST]]
    numbers, kernels = mentioned_sizes(rule)[:4], demands.kernels(rule)
    for a, b in combinations(names, 2):
        yield Condition("size", (_atom("eq", a, b),))
    for name in (name for name in size_names(*rule.terms) if name in every):
        tests = [("eq", 1), ("gt", 0), ("gt", 1), ("le", 1), ("le", 2), ("eq", 0)]
        tests += [("ge", 0), ("lt", 0), ("ne", 0)] if name.op == "index" else []
        tests += [(op, number) for number in numbers for op in ("le", "ge", "eq")]
        for op, number in tests:
            # `n <= 1` is weaker than `n == 1` only by the empty arrays.
            weight = _UNUSUAL if (op, number) == ("le", 1) else _PLAIN
            is_idle = name in kernels and op in ("eq", "le") and number == 1
            yield Condition("size", (_atom(op, name, number),), weight * _NARROW if is_idle else weight)
        for number in numbers:
            yield Condition("size", (_atom("eq", apply("mod", name, number), 0),), _UNUSUAL)
    for a, b in permutations(names, 2):
        for op in ("le", "lt") if "index" in (a.op, b.op) else ("le",):
            yield Condition("size", (_atom(op, a, b),))
        if a.op == b.op == "size":
            either = apply("or", _atom("eq", a, b), _atom("eq", a, as_term(1)))
            yield Condition("size", (either,), _UNUSUAL)


def _inner_operands(rule: Rule) -> list[Term]:
    """The small computed operands at which an operator may turn, jump or be undefined."""
    found = []
    for node in walk(rule.left, rule.right):
        record = OPS[node.op]
        if node.op in _TURNING or (record.partial and record.family == "elementwise" and node.op != "cast"):
            found += [arg for arg in reversed(node.args) if arg.args and variables(arg) and tree_size(arg) <= 4]
    return list(dict.fromkeys(found))[:_MOST]


def _signs(rule: Rule, numeric: list[Term]) -> Iterator[Condition]:
    for terms, weight in ((numeric, _PLAIN), (_inner_operands(rule), _UNUSUAL)):
        for term in terms:
            for op in ("ne",) if term.dtype.kind == "uint" else ("ge", "gt", "ne", "le", "lt"):
                yield Condition("sign", (_against(op, term, 0),), weight)


def _finiteness(numeric: list[Term]) -> Iterator[Condition]:
    for leaf in numeric:
        if leaf.dtype.is_float:
            yield Condition("finite", (_atom("not", apply("isnan", leaf)),))
            yield Condition("finite", (_atom("isfinite", leaf),))


def _values(rule: Rule, leaves: list[Term]) -> Iterator[Condition]:
    numbers = [number for number in literals(rule) if number != 0][:4]
    for leaf in leaves:
        if leaf.dtype is BOOL:
            yield from (Condition("value", (apply("all", p),), _NARROW) for p in (leaf, apply("not", leaf)))
            continue
        is_zero = _against("eq", leaf, 0)
        if leaf.rank and not leaf.dtype.is_word and not leaf.dtype.is_float:
            is_zero = _against("eq", apply("nnz", leaf, dtype=rule.domain.counting), 0)
        yield Condition("zero", (is_zero,), _NARROW)
        for number in dict.fromkeys([1, *numbers]):
            yield Condition("value", (_against("eq", leaf, number),), _NARROW)
            for op in ("ge", "le", "gt", "lt", "ne"):
                yield Condition("range", (_against(op, leaf, number),), _UNUSUAL)
        if not leaf.dtype.is_integral and any(
            node.op in ("floor", "ceil", "round", "cast", "pow") for node in walk(*rule.terms)
        ):
            yield Condition("value", (_atom("eq", leaf, apply("floor", leaf)),), _UNUSUAL)
        if leaf.rank == 2:
            yield Condition("value", (_atom("eq", leaf, apply("transpose", leaf)),), _NARROW)


def _orders(rule: Rule, numeric: list[Term]) -> Iterator[Condition]:
    nodes = walk(rule.left, rule.right)
    compared = [n.args for n in nodes if n.op in ("minimum", "maximum", *COMPARISONS)]
    pairs = [*combinations(numeric[:5], 2), *(p for p in compared if variables(*p) and sum(map(tree_size, p)) <= 2)]
    for x, y in pairs:
        # A comparison that does not broadcast is false, which would smuggle in a condition on shapes.
        if x.dtype is y.dtype is not BOOL and (not x.rank or not y.rank or x.shape == y.shape):
            for op in ("le", "ge", "lt", "gt", "ne", "eq"):
                yield Condition("order", (_atom(op, x, y),), _NARROW if op == "eq" else _UNUSUAL)
    for node in nodes:
        if node.op in ("floordiv", "tdiv", "mod", "tmod") and variables(node) and tree_size(node) <= 3:
            yield Condition("value", (_against("eq", apply("mod", *node.args), 0),), _NARROW)
        if node.op == "cast" and node.args[0].op == "var" and node.args[0].dtype is not BOOL:
            back = apply("cast", node, dtype=node.args[0].dtype)
            yield Condition("value", (_atom("eq", back, node.args[0]),), _NARROW)


def _matrices(rule: Rule) -> Iterator[Condition]:
    """Properties of the square variables, and then of the small operands that the right side inverts or factors."""
    operands = [node.args[0] for node in walk(rule.right) if node.op in FACTORISATIONS and tree_size(node) <= 12]
    for x in list(dict.fromkeys([*rule.variables, *operands]))[:_MOST]:
        if len(x.shape) < 2 or x.shape[-1] != x.shape[-2] or x.dtype.kind not in ("real", "float"):
            continue
        weight = _PLAIN if x.op == "var" else _UNUSUAL
        yield from (Condition("sign", (_against(op, apply("det", x), 0),), weight) for op in ("ne", "gt"))
        yield Condition("value", (_atom("spd", x),), weight)
        if x.op == "var" and x.rank == 2:
            identity = apply("eye", x.shape[0], x.shape[0], dtype=x.dtype)
            yield from (Condition("value", (_atom("eq", x, apply(op, x, 0)),), _NARROW) for op in ("tril", "triu"))
            yield Condition("value", (_atom("eq", apply("matmul", apply("transpose", x), x), identity),), _NARROW)


def _ranges(numeric: list[Term]) -> Iterator[Condition]:
    for dtype in dict.fromkeys(leaf.dtype for leaf in numeric):
        group = [leaf for leaf in numeric if leaf.dtype is dtype]
        for members in dict.fromkeys([*((leaf,) for leaf in group), tuple(group)]):
            if dtype.is_word:
                yield from _word_ranges(members, dtype)
            elif dtype.is_float:
                yield from _float_ranges(members, dtype)


def _word_ranges(members: tuple[Term, ...], dtype: DType) -> Iterator[Condition]:
    edge = dtype.lowest if dtype.kind == "int" else dtype.highest
    yield Condition("range", tuple(_against("ne", leaf, edge) for leaf in members))
    bits = dtype.highest.bit_length()
    for power in sorted({bits - 1, bits - 5, bits // 2, bits // 3 - 1, bits // 4}, reverse=True):
        if power > 0:
            yield _within(members, 2**power - 1)
    if len(members) == 1:
        yield Condition("range", (_against("lt", members[0], dtype.bits),), _UNUSUAL)


def _within(members: tuple[Term, ...], bound: int) -> Condition:
    sides = (("ge", -bound), ("le", bound)) if members[0].dtype.kind == "int" else (("le", bound),)
    atoms = tuple(_against(op, leaf, value) for leaf in members for op, value in sides)
    return Condition("range", atoms, _UNUSUAL, bound, partial(_within, members))


def _float_ranges(members: tuple[Term, ...], dtype: DType) -> Iterator[Condition]:
    decades = int(dtype.max_exponent * 0.301)
    for power in dict.fromkeys((decades - 1, decades // 2, decades // 2 - 1)):
        for op, bound in (("le", Fraction(10) ** power), ("ge", Fraction(10) ** -power)):
            yield Condition("range", tuple(_against(op, apply("abs", leaf), bound) for leaf in members), _UNUSUAL)
