"""What makes a near miss of a rule about any axes. Each function gives a node, or the same one if it has no other."""

from __future__ import annotations

from random import Random

from rulewright.ir.dtypes import AXIS_SET, INDICES, PERMUTATION, DType
from rulewright.ir.sizes import as_term, axes, is_run
from rulewright.ir.term import Attrs, Term, literal, walk
from rulewright.ir.vectors import GENERIC, axis_variables
from rulewright.ops import OPS
from rulewright.ops.build import apply, make, var
from rulewright.rules.rule import Rule

_ON_VECTORS = {
    "each": (("add", "sub", "mul", "floordiv", "mod", "minimum", "maximum"), ("lt", "le", "gt", "ge")),
    "combined": (("or", "and", "xor", "sub"),),
    "folded": (("add", "mul"),),
}


def _node(op: str, dtype: DType, *operands: Term | int, name: str = "") -> Term:
    return make(op, tuple(map(as_term, operands)), Attrs(name, dtype))


def other_step(node: Term, rule: Rule, rng: Random) -> Term:
    """Another operator on vectors or sets, or a reduction that keeps its axes where it dropped them."""
    if node.op == "schema" and OPS[node.name].family == "reduction":
        return make(node.op, node.args, node.attrs._replace(keepdims=not node.attrs.keepdims))
    family = next((names for names in _ON_VECTORS.get(node.op, ()) if node.name in names), ())
    return make(node.op, node.args, node.attrs._replace(name=rng.choice(family))) if family else node


def other_axes(node: Term, rule: Rule, rng: Random) -> Term:
    """Another axis, set, permutation or vector in one place alone."""
    options = [(at, near) for at, arg in enumerate(node.args) for near in _near(arg, rule) if node.op in GENERIC]
    if not options:
        return node
    at, near = rng.choice(options)
    return make(node.op, (*node.args[:at], near, *node.args[at + 1 :]), node.attrs)


def _near(term: Term, rule: Rule) -> list[Term]:
    leaves = axis_variables(*rule.terms)
    alike = [leaf for leaf in leaves if leaf.dtype is term.dtype and leaf is not term]
    orders = [leaf for leaf in leaves if leaf.dtype is PERMUTATION]
    if term.op == "axis":
        moved = [_node("entry", term.dtype, order, term) for order in orders]
        return [*alike, *moved, as_term(0), apply("add", term, 1), apply("sub", term, 1), apply("minimum", term, 2)]
    if term.dtype is PERMUTATION:
        return [*alike, _node("inverse", PERMUTATION, term), *(_node("picked", PERMUTATION, term, p) for p in orders)]
    if term.dtype is AXIS_SET:
        others = [*alike, _node("vector", INDICES, 0), _node("vector", INDICES, 2)]
        joined = [_node("combined", AXIS_SET, term, other, name=op) for other in others for op in ("or", "sub")]
        return [*alike, *joined, *(_node("picked", AXIS_SET, order, term) for order in orders)]
    if term.dtype is not INDICES or term.op == "vector":
        return []
    steps = (("add", 1), ("sub", 1), ("maximum", 0), ("maximum", 1), ("minimum", 1), ("minimum", 3))
    changed = [_node("each", INDICES, term, number, name=op) for op, number in steps]
    chosen = [_node("each", INDICES, a, term, 1, name="where") for a in leaves if a.dtype is AXIS_SET]
    return [*alike, *changed, *chosen, *(_node("picked", INDICES, term, order) for order in orders)]


def wrong_at_some_rank(node: Term, rule: Rule, rng: Random) -> Term:
    """The same array until a rank, an axis or the length of a vector passes some number."""
    if node.dtype is not rule.domain or node.rank is not None:
        return node
    counts = [apply("ndim", node)]
    counts += [leaf if leaf.op == "axis" else _node("length", counts[0].dtype, leaf) for leaf in axis_variables(node)]
    is_low = apply(rng.choice(("le", "ne")), rng.choice(counts), rng.randint(1, 4))
    return apply("where", is_low, node, literal(1, node.dtype))


def own_runs(rule: Rule, rng: Random) -> dict[Term, Term]:
    """One array with a run of axes that it no longer shares, so that it may broadcast."""
    arrays = [node for node in walk(rule.left) if node.op == "var" and node.rank is None]
    return {
        leaf: var(leaf.name, leaf.dtype, [axes("own") if is_run(dim) else dim for dim in leaf.shape])
        for leaf in rng.sample(arrays, min(len(arrays), 1))
    }
