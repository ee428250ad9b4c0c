"""Rules that are identities of polynomials, and so hold in wrapping integers if they hold in the reals."""

from __future__ import annotations

from rulewright.ir.dtypes import BOOL, INTEGER, REAL, dtype_named
from rulewright.ir.shapes import SIZE_OPS
from rulewright.ir.term import Term, walk
from rulewright.ops import OPS
from rulewright.ops.build import inline
from rulewright.ops.formulas import has_formula, index_formula
from rulewright.rules.rule import Rule

# An exponent must mean the same in the narrowest type.
_LARGEST_EXPONENT = dtype_named("int8").highest


def is_ring_identity(rule: Rule) -> bool:
    """Whether the rule's truth over the reals carries over to wrapping integers of any width.

    If it only adds, multiplies and moves elements, then at each size both sides are polynomials with whole
    coefficients. Those that agree on all reals are the same polynomial, so they agree in every commutative ring. The
    guard may speak only of sizes and shapes.
    """
    pending: list[Term] = list(rule.terms)
    while pending:
        for node in walk(pending.pop()):
            if not _in_ring(node):
                return False
            if node.op == "call":
                pending.append(inline(node))
            if node.op == "schema" and node.name == "call":
                pending.append(node.function.body)
            if node.op == "fromfunction":
                pending.append(index_formula(node))
    return True


def _in_ring(node: Term) -> bool:
    if node.op == "literal":
        return node.dtype in (INTEGER, BOOL) or (node.dtype is REAL and node.value == int(node.value))
    if OPS[node.op].family == "query" or node.op == "none":
        return True
    if node.op == "schema":
        return node.dtype is REAL and (node.name == "call" or OPS[node.name].ring)
    if OPS[node.op].family == "generic":
        return True
    if node.dtype is not REAL:
        sizes_only = all(arg.dtype in (INTEGER, BOOL) for arg in node.args)
        return node.dtype in (INTEGER, BOOL) and sizes_only and (node.op in SIZE_OPS or node.op == "all")
    if node.op == "pow":
        return node.args[1].op == "literal" and 0 <= node.args[1].value <= _LARGEST_EXPONENT
    if node.op == "cast":
        return node.args[0].dtype in (INTEGER, BOOL)
    if node.op == "loop":
        return node.name in ("add", "mul")
    if node.op == "fromfunction":
        return has_formula(node)
    # The test of a choice is a node too, and passes only if it is about sizes.
    return node.op in ("var", "call", "read", "where", "provided", "regardless") or OPS[node.op].ring
