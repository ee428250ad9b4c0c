"""Terms as StableHLO's operations, spelt as JAX lowers them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from rulewright.engines.engine import MACHINE_TYPES, Engine
from rulewright.engines.terms import axes_of
from rulewright.export.result import InexpressibleError
from rulewright.ir import shapes
from rulewright.ir.dtypes import INTEGER, DType
from rulewright.ir.sizes import as_term, axes, is_run, size
from rulewright.ir.term import Dim, Shape, Term, literal, variables, walk
from rulewright.ops import COMPARISONS
from rulewright.ops.build import apply, rebuild, substitute, var
from rulewright.rewrite.analysis import Analysis
from rulewright.rewrite.facts import Facts
from rulewright.rewrite.graph import ELEMENTWISE, arrays, uniform
from rulewright.rewrite.index import COMMUTATIVE
from rulewright.rewrite.sizing import with_equal_sizes
from rulewright.rules.rule import Rule, conjuncts

_SAME_NAME = ("add", "abs", "sign", "floor", "ceil", "sqrt", "rsqrt", "log", "tanh", "tan", "minimum", "maximum")
_ELEMENTWISE = {op: op for op in (*_SAME_NAME, "and", "or", "xor", "not")} | {
    "sub": "subtract", "mul": "multiply", "div": "divide", "tdiv": "divide", "tmod": "remainder", "neg": "negate",
    "pow": "power", "exp": "exponential", "expm1": "exponential_minus_one", "log1p": "log_plus_one", "sin": "sine",
    "cos": "cosine", "sigmoid": "logistic", "round": "round_nearest_even", "isfinite": "is_finite",
    "arctan2": "atan2", "where": "select", "cast": "convert",
}  # fmt: skip
_REDUCTIONS = {"sum": "add", "prod": "multiply", "min": "minimum", "max": "maximum", "any": "or", "all": "and"}
_STRUCTURE = ("matmul", "outer", "transpose", "reshape", "broadcast_to", "flip", "concat")
# StableHLO has these too, but their attributes are computed from sizes, which a pattern cannot do.
_COMPUTED = {"slice", "take", "pad", "set_slice", "arange", "iota", "slice_each", "pad_each", "conv", "conv_transpose"}
_COMPUTED |= {"max_pool", "avg_pool", "gather", "scatter", "scatter_add", "dynamic_slice", "dynamic_update_slice"}
_COMPUTED |= {"shl", "shr", "sort", "cholesky", "swapaxes", "moveaxis", "squeeze", "expand_dims", "tensordot"}
# A rule with many commutative operators has too many orders to list.
_MOST_ORDERS = 4

ENGINE = Engine(
    title="StableHLO",
    operators=frozenset(
        {*_ELEMENTWISE, *COMPARISONS, *_REDUCTIONS, *_STRUCTURE, *_COMPUTED, "relu", "clip", "zeros_like", "ones_like"}
    ),
    types=MACHINE_TYPES,
    written_out=frozenset({"relu", "clip", "sumsq"}),
    unspecified=frozenset({"sign"}),
    lacks=lambda op, dtype: op == "tdiv" and dtype.is_float,
)


class Type(NamedTuple):
    dtype: DType
    shape: Shape


class Operation(NamedTuple):
    """`name` is StableHLO's, or else `variable`, `splat` or `reduce`. `attributes` are names with MLIR's text."""

    name: str
    type: Type
    operands: tuple[Operation, ...] = ()
    attributes: tuple[tuple[str, str], ...] = ()
    term: Term | None = None


def lowered(term: Term) -> Operation:
    type = Type(term.dtype, term.shape)
    if term.op == "var":
        return Operation("variable", type, term=term)
    if (value := uniform(term)) is not None:
        return Operation("splat", type, term=value)
    if term.op == "cast" and term.args[0].dtype is INTEGER:
        raise InexpressibleError("it takes a size for a value")
    if term.op in ELEMENTWISE:
        return _elementwise(term, type)
    operands = tuple(map(lowered, arrays(term)))
    if term.op in _REDUCTIONS:
        return _reduction(term, type, operands)
    if any(x.rank is None for x in (term, *arrays(term))):
        raise shapes.UnknownRankError
    return _structure(term, type, operands)


def _elementwise(term: Term, type: Type) -> Operation:
    if term.op == "pow" and term.args[1] is literal(2, term.dtype):
        return lowered(apply("mul", term.args[0], term.args[0]))
    if term.op == "cast" and term.dtype.is_integral and not term.args[0].dtype.is_integral:
        raise InexpressibleError("StableHLO leaves open what a float out of range converts to")
    operands = tuple(stretched(lowered(x), term.shape) for x in term.args)
    if term.op in COMPARISONS:
        direction = f"#stablehlo<comparison_direction {term.op.upper()}>"
        return Operation("compare", type, operands, (("comparison_direction", direction),))
    return Operation(_ELEMENTWISE[term.op], type, operands)


def stretched(x: Operation, shape: Shape) -> Operation:
    """JAX first gives an array the missing axes, and then stretches it."""
    own = x.type.shape
    if own == shape or x.name == "splat":
        return x._replace(type=Type(x.type.dtype, shape))
    if own and any(map(is_run, (*own, *shape))):
        raise shapes.UnknownRankError
    if own and len(own) < len(shape):
        return stretched(_spread(x, shapes.at_rank(own, len(shape)), range(len(shape))[-len(own) :]), shape)
    return _spread(x, shape, range(len(own)))


def _spread(x: Operation, shape: Shape, places: Iterable[int]) -> Operation:
    return Operation("broadcast_in_dim", Type(x.type.dtype, shape), (x,), (("broadcast_dimensions", _array(places)),))


def _array(numbers: Iterable[int]) -> str:
    listed = ", ".join(map(str, numbers))
    return f"array<i64: {listed}>" if listed else "array<i64>"


def _reduction(term: Term, type: Type, operands: tuple[Operation, ...]) -> Operation:
    [x], body = term.args, ("body", f'\\"{_REDUCTIONS[term.op]}\\"')
    if x.rank is None:
        if term.attrs.axis is not None or term.attrs.keepdims:
            raise shapes.UnknownRankError
        return Operation("reduce", type, operands, (body, ("axes", "unit")))
    gone = sorted(axes_of(term))
    kept = [axis for axis in range(x.rank) if axis not in gone]
    shape = tuple(x.shape[axis] for axis in kept)
    reduced = Operation("reduce", Type(term.dtype, shape), operands, (body, ("axes", _array(gone))))
    return _spread(reduced, term.shape, kept) if term.attrs.keepdims else reduced


def _structure(term: Term, type: Type, operands: tuple[Operation, ...]) -> Operation:
    match term.op:
        case "matmul":
            return Operation("dot_general", type, operands, (("dot_dimension_numbers", _contraction(*term.args)),))
        case "outer" if all(x.rank == 1 for x in term.args):
            (u, v), (m, n) = operands, term.shape
            sides = _spread(u, (m, 1), [0]), _spread(v, (1, n), [1])
            return Operation("multiply", type, tuple(stretched(side, term.shape) for side in sides))
        case "transpose":
            return Operation("transpose", type, operands, (("permutation", _array(axes_of(term))),))
        case "flip":
            return Operation("reverse", type, operands, (("dimensions", _array(axes_of(term))),))
        case "concat":
            return Operation("concatenate", type, operands, (("dimension", f"{term.axis} : i64"),))
        case "reshape":
            return Operation("reshape", type, operands)
        case "broadcast_to":
            own = operands[0].type.shape
            return _spread(operands[0], term.shape, range(len(term.shape) - len(own), len(term.shape)))
    raise InexpressibleError(f"StableHLO has no `{term.op}` at these ranks")


def _contraction(a: Term, b: Term) -> str:
    batch = list(range(len(a.shape) - 2)) if b.shape[:-2] else []
    if b.shape[:-2] and a.shape[:-2] != b.shape[:-2]:
        raise InexpressibleError("`dot_general` does not broadcast a stack of matrices")
    parts = [f"{side}_batching_dimensions = {batch}" for side in ("lhs", "rhs") if batch]
    parts += [f"lhs_contracting_dimensions = [{len(a.shape) - 1}]", f"rhs_contracting_dimensions = [{len(batch)}]"]
    return f"#stablehlo.dot<{', '.join(parts)}>"


def at_rank(rule: Rule, rank: int) -> Rule:
    """The instance in which each run of axes gives its array this rank, if it has no higher one already."""
    runs: dict[Dim, Shape] = {}
    change = {}
    for leaf in rule.variables:
        for run in filter(is_run, leaf.shape):
            runs.setdefault(run, tuple(size(f"run{len(runs)}_{at}") for at in range(rank + 1 - len(leaf.shape))))
        shape = tuple(part for dim in leaf.shape for part in runs.get(dim, (dim,)))
        change[leaf] = var(leaf.name, leaf.dtype, shape, leaf.attrs.const)
    instance = rule.with_terms(_substituted(rule.terms, change))
    if instance.left.flaw:
        raise InexpressibleError("it has no instance of a low rank")
    return instance


def with_tied_shapes(rule: Rule) -> Rule:
    """The instance of a rule in which operands that meet have one shape, as they do in StableHLO, with no guard.

    A broadcast is an operation of its own there, so a variable matches the array that it gives.
    """
    terms = rule.terms
    if computed := [node.op for node in walk(*terms[:2]) if node.op in _COMPUTED]:
        raise InexpressibleError(f"a pattern cannot compute the attributes of `{computed[0]}`")
    if all(x.op in (*ELEMENTWISE, "var", "literal") and not x.shape for x in walk(*terms)):
        terms = _for_each_element(*terms)
    for _ in rule.variables:
        terms = _substituted(terms, _open_shapes(terms[0]))
    tied = rule.with_terms(_substituted(terms, _equal_sizes(terms[0])))
    if tied.left.flaw or tied.right.flaw or tied.right.shape not in (tied.left.shape, ()):
        raise InexpressibleError("its sides have no instance in which shapes are plainly equal")
    if not all(map(_is_certain, conjuncts(tied.guard))):
        raise InexpressibleError("a pattern cannot establish its guard")
    return replace(tied, guard=None)


def _substituted(terms: Iterable[Term], change: dict[Term, Term]) -> tuple[Term, ...]:
    return tuple(substitute(term, change) for term in terms)


def _equal_sizes(left: Term) -> dict[Term, Term]:
    """Each size of a variable that a left side needs to equal another, with that other."""
    tied = {leaf.name: leaf for leaf in variables(with_equal_sizes(left, ()))}
    change: dict[Term, Term] = {}
    for leaf in variables(left):
        pairs = zip(leaf.shape, tied.get(leaf.name, leaf).shape, strict=True)
        change |= {old: as_term(new) for old, new in pairs if isinstance(old, Term) and old != new}
    return change


def _for_each_element(*terms: Term) -> tuple[Term, ...]:
    """An elementwise rule about scalars holds of arrays."""
    widened = {leaf: var(leaf.name, leaf.dtype, (axes("s"),), leaf.attrs.const) for leaf in variables(*terms)}
    return _substituted(terms, widened)


def _open_shapes(left: Term) -> dict[Term, Term]:
    """A variable of any shape, with the shape of an operand that it meets."""
    shapes_of = {leaf.shape for leaf in variables(left)}
    for node in walk(left):
        for x, y in product(node.args, repeat=2) if node.op in ELEMENTWISE else ():
            is_open = len(x.shape) == 1 and is_run(x.shape[0]) and x.shape in shapes_of
            if is_open and y.shape and (y.rank is not None or y.shape in shapes_of) and x.shape[0] not in y.shape:
                alike = [leaf for leaf in variables(left) if leaf.shape == x.shape]
                if not {*alike} & {*walk(*map(as_term, y.shape))}:
                    return {leaf: var(leaf.name, leaf.dtype, y.shape, leaf.attrs.const) for leaf in alike}
    return {}


def _is_certain(condition: Term) -> bool:
    inner = condition.args[0] if condition.op == "all" else condition
    if inner.op == "fits":
        return shapes.broadcast(inner.args[0].shape, inner.args[1].shape) == inner.args[1].shape
    known = Analysis(Facts()).of(condition)
    return known.low >= 1 and known.certain and known.defined


def operand_orders(rule: Rule) -> list[Rule]:
    """The rule with its commutative operands in each order, as far as that makes another pattern."""
    forms: dict[Term, list[Term]] = {}
    for node in walk(rule.left):
        choices = list(product(*(forms[arg] for arg in node.args)))[:_MOST_ORDERS]
        choices += [args[::-1] for args in choices] if node.op in COMMUTATIVE else []
        forms[node] = list(dict.fromkeys(rebuild(node, args) for args in choices))
    found: dict[str, Rule] = {}
    for left in forms[rule.left]:
        found.setdefault(replace(rule, left=left, right=left).id, replace(rule, left=left))
    return list(found.values())[:_MOST_ORDERS]
