"""Rewriting a function into a form whose derivative neither overflows nor divides zero by zero.

First the ruleset `stable` names what it recognises: sigmoid, softplus, log1p and expm1. An exponential may still reach
a logarithm or a denominator. Then all the arithmetic between the two is done on scaled values, which gives the usual
log-sum-exp, softmax and log-softmax, however they were written.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from enum import Flag, auto
from functools import cache, reduce

from rulewright.autodiff import scaling
from rulewright.autodiff.algebra import Algebra, constant
from rulewright.autodiff.arrays import reduced_axes
from rulewright.autodiff.forward import written_out
from rulewright.autodiff.scaling import Scaled, by_rule, plain_by_rule, unscaled
from rulewright.autodiff.transposes import kind
from rulewright.ir.term import Term, literal, walk
from rulewright.ops import OPS
from rulewright.ops.build import apply, cast, rebuild
from rulewright.ops.gathers import GATHERS
from rulewright.ops.labelled import broadcast
from rulewright.rewrite import Rewriter
from rulewright.rewrite.run import FOLDING

_PICKING_CALLS = frozenset({"getitem", "take", "take_along_axis", "diagonal", "tile", "repeat"})
# A higher power of a mantissa could itself overflow.
_HIGHEST_POWER = 8
# Operators and calls that hide an exponential or a logarithm.
_EXPONENTIALS = {
    "cosh": "(exp(x) + exp(-x)) / 2",
    "sinh": "(expm1(x) - expm1(-x)) / 2",
    "exp2": "2 ** x",
}
_LOGARITHMS = {
    "log2": "log(x) / log(2)",
    "log10": "log(x) / log(10)",
    "special.entr": "where(x == 0, 0, -x * log(x))",
    "special.xlogy": "where((x == 0) & (y == 0), 0, x * log(y))",
    "special.xlog1py": "where((x == 0) & (y == -1), 0, x * log1p(y))",
}
_WRITTEN_OUT = _EXPONENTIALS | _LOGARITHMS


class Risk(Flag):
    """What an exponential can do to a value at ordinary inputs."""

    NONE = 0
    OVERFLOWS = auto()
    VANISHES = auto()
    BOTH = OVERFLOWS | VANISHES


@cache
def _rewriter() -> Rewriter:
    # The rules are risky by the lock's measure, since they change results at the extremes. That is their purpose.
    return Rewriter("stable", cost=False, risky=True, disable=[FOLDING])


def with_stable_names(roots: Sequence[Term]) -> list[Term]:
    return list(_rewriter().rewrite(roots).roots) if _has_exponentials(roots) else list(roots)


def stabilised(algebra: Algebra, roots: Sequence[Term], inputs: Collection[Term]) -> list[Term]:
    """The same function of floats, in its stable form."""
    if not _has_exponentials(roots):
        return list(roots)
    # A call such as `np.average` may lie between an exponential and a logarithm.
    roots = with_stable_names(written_out(algebra, roots, inputs))
    program = _Program(algebra)
    for node in walk(*roots):
        program.read(node)
    return [program.plain[root] for root in roots]


def _has_exponentials(roots: Sequence[Term]) -> bool:
    """A function with no exponential and no logarithm is left alone, at next to no cost."""
    return any(_is_source(node) or node.op == "log" or kind(node) in _WRITTEN_OUT for node in walk(*roots))


class _Program:
    """`plain` is the stable form of each node. Its scaled form is built only if something asks for it."""

    def __init__(self, algebra: Algebra) -> None:
        self._is_stored_sparse = algebra.is_stored_sparse
        self.plain: dict[Term, Term] = {}
        self._risks: dict[Term, Risk] = {}
        self._scaled: dict[Term, Scaled] = {}
        self._written: dict[Term, Term] = {}

    def read(self, node: Term) -> None:
        """Take in a node, after its operands."""
        if node in self.plain:
            return
        if OPS[node.op].flat or (node.op in ("cast", "eq", "ne") and not node.dtype.is_float):
            # A step shows the last bit of its operand, which therefore stays as it was written.
            self.plain[node] = node
            return
        self.plain[node] = rebuild(node, [self.plain[arg] for arg in node.args])
        if not node.dtype.is_float or any(self._is_stored_sparse(x) or 0 in x.shape for x in (node, *node.args)):
            return
        if kind(node) in _WRITTEN_OUT and all(x.dtype.kind != "real" for x in node.args):
            self._read_written_out(node)
            return
        if node.op == "outer" and any(map(self.risk, node.args)):
            column, row = node.args
            self._read_as(node, apply("mul", Algebra().reshape(column, (*column.shape, 1)), row))
            return
        self._risks[node] = _risk(node, [self.risk(arg) for arg in node.args])
        if (stable := self._stable(node)) is not None:
            self.plain[node] = broadcast(stable, node.shape)

    def _read_written_out(self, node: Term) -> None:
        operands = {name: cast(arg, node.dtype) for name, arg in zip("xy", node.args, strict=False)}
        (written,) = with_stable_names([Algebra().formula(_WRITTEN_OUT[kind(node)], operands, node.dtype)])
        self._read_as(node, written)
        if kind(node) in _LOGARITHMS and self.risk(node.args[-1]):
            self.plain[node] = self.plain[written]

    def _read_as(self, node: Term, written: Term) -> None:
        for part in walk(written, stop=self.plain.__contains__):
            self.read(part)
        self._written[node], self._risks[node] = written, self.risk(written)

    def risk(self, node: Term) -> Risk:
        return self._risks.get(node, Risk.NONE)

    def _stable(self, node: Term) -> Term | None:
        """A node whose value may be in range while an operand's is not, computed from scaled values."""
        if not node.args:
            return None
        first, last = node.args[0], node.args[-1]
        if node.op == "log" and self.risk(first):
            return scaling.logarithm(self.scaled(first))
        if node.op == "log1p" and Risk.OVERFLOWS in self.risk(first):
            value = self.scaled(first)
            shift = scaling.common_shift(value, unscaled(literal(1, node.dtype)))
            return plain_by_rule("log1p", scaling.shifted(value, shift))
        if node.op == "sub" and last.op == "log" and self.risk(last.args[0]):
            return plain_by_rule("less-log", self.scaled(last.args[0]), b=self.plain[first])
        divides = node.op == "div" and self.risk(last)
        shrinks = node.op in ("pow", "sqrt") and self.risk(first) and self.risk(node) and _power(node) < 1
        offsets = node.op == "mul" and self._may_offset(first, last)
        return scaling.multiplied_out(self.scaled(node)) if divides or shrinks or offsets else None

    def _may_offset(self, a: Term, b: Term) -> bool:
        """Whether one factor is likely to overflow just where the other vanishes."""
        if self.risk(a) and self.risk(b) and (self._is_reciprocal(a) or self._is_reciprocal(b)):
            return True
        return {self.risk(a), self.risk(b)} in ({Risk.BOTH, Risk.VANISHES}, {Risk.OVERFLOWS, Risk.VANISHES})

    def _is_reciprocal(self, node: Term) -> bool:
        """Whether all the risk in a value is in its denominator, as in `w * (1 / sum(exp(x)))`."""
        while len(risky := [arg for arg in node.args if self.risk(arg)]) == 1:
            if (node.op == "div" and risky[0] is node.args[1]) or (node.op == "pow" and _power(node) < 0):
                return True
            node = risky[0]
        return False

    def scaled(self, root: Term) -> Scaled:
        def is_end(node: Term) -> bool:
            return node in self._scaled or node in self._written or not self.risk(node) or _is_source(node)

        for node in walk(root, stop=is_end):
            if node not in self._scaled and node.dtype.is_float:
                self._scaled[node] = self._scale(node) if self.risk(node) else unscaled(self.plain[node])
        return self._scaled[root]

    def _scale(self, node: Term) -> Scaled:
        plain = [self.plain[arg] for arg in node.args]
        if node in self._written:
            return self.scaled(self._written[node])
        if _is_source(node):
            return _source(node, plain)
        operands = [self._scaled[arg] for arg in node.args if arg.dtype.is_float]
        if node.op in ("add", "sub"):
            return scaling.added(node, *operands)
        if node.op in ("sum", "mean"):
            return scaling.summed(node, *operands)
        if node.op == "cumsum":
            return scaling.running(node, *operands)
        if node.op == "matmul":
            return scaling.product(node, *operands)
        if node.op == "pow":
            return by_rule("pow", node.dtype, operands[0], b=plain[1])
        if node.op == "where":
            return by_rule("where", node.dtype, *operands, p=plain[0])
        if _is_move(node):
            return scaling.moved(node, operands, plain[len(operands) :])
        return by_rule(node.op, node.dtype, *operands)


def _is_source(node: Term) -> bool:
    return node.op in ("exp", "expm1", "sigmoid") or (node.op == "pow" and (constant(node.args[0]) or 0) > 0)


def _source(node: Term, operands: Sequence[Term]) -> Scaled:
    x = operands[-1]
    if node.op == "pow":
        return by_rule("base", node.dtype, c=operands[0], x=x)
    if node.op == "expm1":
        shift = scaling.common_shift(by_rule("exp", node.dtype, x=x), unscaled(literal(1, node.dtype)))
        return by_rule("expm1", node.dtype, x=x, k=shift)._replace(weighted=True)
    return by_rule(node.op, node.dtype, x=x)


def _is_move(node: Term) -> bool:
    if node.op == "cast":
        return node.args[0].dtype.is_float and node.args[0].dtype.bits < node.dtype.bits
    if node.op == "diag":
        return node.rank == 1
    if node.op == "opaque":
        return node.name in _PICKING_CALLS
    return node.op in (*GATHERS, "scatter") or (OPS[node.op].moves and OPS[node.op].linear)


def _power(node: Term) -> float:
    """The constant exponent of a power or a root, or 0."""
    return 0.5 if node.op == "sqrt" else float(constant(node.args[1]) or 0)


def _inverted(risk: Risk) -> Risk:
    return {Risk.OVERFLOWS: Risk.VANISHES, Risk.VANISHES: Risk.OVERFLOWS}.get(risk, risk)


def _risk(node: Term, operands: Sequence[Risk]) -> Risk:
    if node.op == "sigmoid" or (node.op == "exp" and _subtracted_maximum(node)):
        return Risk.VANISHES
    if _is_source(node):
        return Risk.OVERFLOWS if node.op == "expm1" else Risk.BOTH
    if not any(operands):
        return Risk.NONE
    if node.op in ("add", "sub"):
        return ((operands[0] | operands[1]) & Risk.OVERFLOWS) | (operands[0] & operands[1])
    if node.op in ("mul", "matmul", "where", "neg", "abs", "cumsum") or _is_move(node):
        return reduce(operator.or_, operands)
    if node.op == "div":
        return operands[0] | _inverted(operands[1])
    if node.op in ("pow", "sqrt") and 0 < abs(_power(node)) <= _HIGHEST_POWER:
        return operands[0] if _power(node) > 0 else _inverted(operands[0])
    if node.op == "pow" and node.args[0].op in ("exp", "sigmoid"):
        # The mantissa is 1, which bears any power, as in the likelihood `p ** y * (1 - p) ** (1 - y)`.
        return Risk.BOTH
    if node.op in ("sum", "mean"):
        return Risk.NONE if _holds_a_one(node) else operands[0]
    return Risk.NONE


def _subtracted_maximum(power: Term) -> Term | None:
    """In `exp(x - max(x))`, the maximum."""
    if power.op != "exp" or power.args[0].op != "sub":
        return None
    x, shift = power.args[0].args
    while shift.op in ("reshape", "round", "clip", "where"):
        shift = shift.args[1 if shift.op == "where" else 0]
    return shift if shift.op == "max" and shift.args[0] is x else None


def _holds_a_one(total: Term) -> bool:
    """Whether each lane of a sum has had its own maximum subtracted."""
    top = _subtracted_maximum(total.args[0])
    return top is not None and {*reduced_axes(top)} <= {*reduced_axes(total)}
