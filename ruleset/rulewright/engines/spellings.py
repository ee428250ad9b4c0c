"""The several ways in which a graph may hold one computation. They are rules, which the test suite proves."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, reduce

from rulewright.engines.terms import moved_ones
from rulewright.ir import shapes
from rulewright.ir.dtypes import DType
from rulewright.ir.term import Term, variables, walk
from rulewright.ops import OPS
from rulewright.ops.build import apply, make, rebuild, substitute, transform
from rulewright.rewrite.fold import fold
from rulewright.rewrite.graph import ELEMENTWISE, uniform
from rulewright.rewrite.index import COMMUTATIVE
from rulewright.rewrite.match import RuleMatcher
from rulewright.rules.parse import parse_rule
from rulewright.rules.policy import in_type
from rulewright.rules.rule import Rule

# How engines take one operator apart. What is read is put together again, by the first of these that matches.
READINGS = (
    "reshape(reshape(v, (1, n)), (n, 1)) => reshape(v, (n, 1)) for v[n]",
    "reshape(reshape(v, (1, n)), (1, n, 1)) => reshape(v, (1, n, 1)) for v[n]",
    "reshape(v, (1, n)).T => reshape(v, (n, 1)) for v[n]",
    "reshape(v, (n, 1)).T => reshape(v, (1, n)) for v[n]",
    "reshape(u, (m, 1)) @ reshape(v, (1, n)) => outer(u, v) for u[m], v[n]",
    "reshape(reshape(u, (1, k)) @ reshape(v, (k, 1)), ()) => u @ v for u[k], v[k]",
    "reshape(B.T @ reshape(v, (k, 1)), (n,)) => v @ B for v[k], B[k, n]",
    "reshape(A @ reshape(v, (k, 1)), (m,)) => A @ v for A[m, k], v[k]",
    "reshape(reshape(v, (1, k)) @ B, (n,)) => v @ B for v[k], B[k, n]",
    "reshape(A @ reshape(v, (k, 1)), (b, m)) => A @ v for A[b, m, k], v[k]",
    "reshape(A @ reshape(v, (1, k, 1)), (b, m)) => A @ v for A[b, m, k], v[k]",
    "reshape(reshape(v, (1, 1, k)) @ B, (b, n)) => v @ B for v[k], B[b, k, n]",
    "A @ reshape(B, (1, k, n)) => A @ B for A[b, m, k], B[k, n]",
    "reshape(A, (1, m, k)) @ B => A @ B for A[m, k], B[b, k, n]",
    # ATen folds the batch into one axis, or into the rows, after it has broadcast both operands.
    "reshape(reshape(A, (b * m, k)) @ v, (b, m)) => A @ v for A[b, m, k], v[k]",
    "reshape(reshape(A, (b * m, k)) @ B, (b, m, n)) => A @ B for A[b, m, k], B[k, n]",
    "reshape(reshape(A, (a * b * m, k)) @ v, (a, b, m)) => A @ v for A[a, b, m, k], v[k]",
    "reshape(reshape(A, (a * b * m, k)) @ B, (a, b, m, n)) => A @ B for A[a, b, m, k], B[k, n]",
    "reshape(reshape(A, (b, m, k)) @ reshape(B, (b, k, n)), (b, m, n)) => A @ B for A[b, m, k], B[b, k, n]",
    "reshape(reshape(A, (a * b, m, k)) @ reshape(B, (a * b, k, n)), (a, b, m, n)) => A @ B"
    " for A[a, b, m, k], B[a, b, k, n]",
    "broadcast_to(A, (b, m, k)) @ broadcast_to(B, (b, k, n)) => A @ B for A[m, k], B[b, k, n]",
    "broadcast_to(A, (b, m, k)) @ broadcast_to(B, (b, k, n)) => A @ B for A[b, m, k], B[b, k, n]",
    "broadcast_to(A, (a, b, m, k)) @ broadcast_to(B, (a, b, k, n)) => A @ B for A[m, k], B[a, b, k, n]",
    "broadcast_to(A, (a, b, m, k)) @ broadcast_to(B, (a, b, k, n)) => A @ B for A[a, b, m, k], B[a, b, k, n]",
    "~(x == y) => x != y",
    "where(eye(n) != 0, v, 0) => diag(v) for v[n]",
    "where(cast(eye(n), bool), v, 0) => diag(v) for v[n]",
)
# A rule's left side matches either side of these.
SYNONYMS = (
    "x * x <=> x ** 2",
    "relu(x) <=> maximum(x, 0)",
    "clip(x, low, high) <=> minimum(maximum(x, low), high)",
    "x > y <=> y < x",
    "x >= y <=> y <= x",
    "trace(A) <=> sum(diag(A)) for A[m, n]",
    "sumsq(x) <=> sum(x * x)",
    "sumsq(A, axis=0) <=> sum(A * A, axis=0) for A[m, n]",
    "sumsq(A, axis=1) <=> sum(A * A, axis=1) for A[m, n]",
)
# These hold in the unsigned types alone.
UNSIGNED_SYNONYMS = ("x // y <=> tdiv(x, y)", "x % y <=> tmod(x, y)")
# A left side with many synonyms in it has too many spellings to list.
_MOST_SPELLINGS = 8
# On a uniform operand, these only write the same constant in another way.
_FILLING = frozenset({"broadcast_to", "cast", "take", "zeros_like", "ones_like"})


@cache
def _directed(texts: tuple[str, ...]) -> list[Rule]:
    return [direction for text in texts for direction in parse_rule(text).directions()]


@cache
def _matchers(texts: tuple[str, ...], op: str, dtype: DType) -> list[RuleMatcher]:
    typed = (in_type(rule, dtype) for rule in _directed(texts) if rule.left.op == op)
    return [RuleMatcher(rule, COMMUTATIVE) for rule in typed if rule]


def respelled(texts: tuple[str, ...], node: Term) -> Iterator[Term]:
    """What each of these rules makes of a node."""
    source = node.args[0].args[-1] if node.op == "not" and node.args[0].args else node
    dtype = source.args[0].dtype if source.args and OPS[source.op].result == "bool" else source.dtype
    for matcher in _matchers(texts, node.op, dtype):
        for binding in map(matcher.bind, matcher.matches(node)):
            if binding is not None and (right := matcher.right(binding, True)):
                yield right


def as_read(node: Term) -> Term:
    """The one spelling that a node is read in, given that its operands are in theirs."""
    if not node.args or node.flaw:
        return node
    is_of_scalars = (node.op in ELEMENTWISE or node.op == "reshape") and not any(arg.shape for arg in node.args)
    if is_of_scalars or node.op in _FILLING:
        node = fold(node, True)
    if node.op in ELEMENTWISE:
        node = _without_leading_ones(node)
    elif node.op == "reshape":
        node = _with_kept_axes(node)
    # Each reading leaves fewer operators, so this ends.
    while (shorter := next(respelled(READINGS, _with_vectors(node)), None)) is not None:
        node = shorter
    return node


def _with_vectors(node: Term) -> Term:
    """A product, perhaps reshaped, with each reduction that keeps its axes written as the reshape that it was."""
    if node.op == "reshape" and node.args[0].op == "matmul":
        return rebuild(node, [_with_vectors(node.args[0]), *node.args[1:]])
    if node.op != "matmul":
        return node
    args = [apply("reshape", _without_kept_axes(arg), *arg.shape) if _keeps_axes(arg) else arg for arg in node.args]
    return rebuild(node, args)


def _keeps_axes(term: Term) -> bool:
    return term.attrs.keepdims and term.rank is not None


def _without_kept_axes(reduction: Term) -> Term:
    return make(reduction.op, reduction.args, reduction.attrs._replace(keepdims=False))


def side_as_read(side: Term) -> Term:
    """A side of a rule as a graph that holds it is read. The matcher compares constants itself, in their type."""
    return transform(side, lambda node: node if uniform(node) or not variables(node) else as_read(node))


def spellings(left: Term, synonyms: tuple[str, ...] = SYNONYMS) -> list[Term]:
    """The left side of a rule, as it is written and as else a graph may hold it."""
    found = [left]
    for form in found:
        others = [substitute(form, {node: other}) for node in walk(form) for other in respelled(synonyms, node)]
        for other in (side_as_read(form), *others):
            if other not in found and len(found) < _MOST_SPELLINGS:
                found.append(other)
    return found


# The two below hold at every rank, which no one rule can say. The test suite proves what they do at the lower ranks.


def _without_leading_ones(node: Term) -> Term:
    """Engines give an operand the leading axes of size 1 that broadcasting would give it anyway."""
    args = list(node.args)
    bare = [_unexpanded(arg) for arg in args]
    # If the axes have to stay on some operand, that is not a scalar.
    for at in sorted(range(len(args)), key=lambda at: len(bare[at].shape)):
        fewer = [*args[:at], bare[at], *args[at + 1 :]]
        if bare[at] is not args[at] and reduce(shapes.broadcast, (each.shape for each in fewer)) == node.shape:
            args = fewer
    return rebuild(node, args)


def _unexpanded(term: Term) -> Term:
    if term.op == "cast":
        return rebuild(term, [_unexpanded(term.args[0])])
    axes = term.attrs.axis or ()
    if term.attrs.keepdims and axes == tuple(range(len(axes))):
        return _without_kept_axes(term)
    if term.op not in ("reshape", "broadcast_to") or term.args[0].rank is None:
        return term
    inner = term.args[0]
    added = len(term.shape) - len(inner.shape)
    if added > 0 and term.shape == (1,) * added + inner.shape:
        return inner
    # One element for each channel, with an axis for the batch.
    is_by_channel = term.op == "reshape" and inner.rank == 1 and term.shape == (1, *inner.shape, *[1] * (added - 1))
    return apply("reshape", inner, *term.shape[1:]) if is_by_channel and added > 1 else term


def _with_kept_axes(reshape: Term) -> Term:
    """A reduction whose axes are put back is one that keeps them."""
    inner = reshape.args[0]
    if OPS[inner.op].family != "reduction" or inner.attrs.keepdims or moved_ones(reshape) is None:
        return reshape
    kept = make(inner.op, inner.args, inner.attrs._replace(keepdims=True))
    return kept if kept.shape == reshape.shape else reshape
