"""Determinants in the forms that are best differentiated."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from rulewright.autodiff.algebra import Algebra, constant
from rulewright.autodiff.sites import Site
from rulewright.compile.forms import sizes_of
from rulewright.compile.seam import term_of, wrap
from rulewright.ir.term import Term, literal, walk
from rulewright.ops.build import apply, rebuilt


def _sign(matrix: Term) -> Term:
    return term_of(np.linalg.slogdet(wrap(matrix)).sign)


def log_determinant(algebra: Algebra, x: Term) -> Term | None:
    """`log(x)` for a determinant, in a form that does not compute it, since it is often out of range."""
    if x.op == "abs" and x.args[0].op == "det":
        return apply("logabsdet", *x.args[0].args)
    if x.op == "det":
        sign = _sign(*x.args) if algebra.kernel else apply("sign", x)
        return apply("add", apply("logabsdet", *x.args), apply("log", sign))
    return None


def with_shared_factors(algebra: Algebra, roots: Sequence[Term]) -> list[Term]:
    """The roots, with each `det(2 * pi * S)` and its like taken from `S`, if that is factored for a solve anyway."""
    nodes = walk(*roots) if algebra.kernel else []
    solved = {node.args[0] for node in nodes if node.op in ("inv", "solve")}
    # Each is a positive multiple of a matrix that is solved with, by a factor that has this logarithm.
    multiples = {matrix: (matrix, 0.0) for matrix in solved}
    for node in nodes:
        for factor, other in (node.args, node.args[::-1]) if node.op == "mul" and node not in solved else ():
            if other in multiples and other.shape == node.shape and (constant(factor) or 0) > 0:
                multiples[node] = (multiples[other][0], multiples[other][1] + math.log(constant(factor)))

    def unscaled(node: Term) -> Term:
        is_sign = node.name == "item" and node.args[0].name == "linalg.slogdet" and Site(node).position == 0
        if not (is_sign or node.op in ("det", "logabsdet")):
            return node
        operand = (node.args[0] if is_sign else node).args[0]
        if operand not in multiples or operand in solved:
            return node
        matrix, shift = multiples[operand]
        if is_sign:
            return _sign(matrix)
        logarithm = apply("add", apply("logabsdet", matrix), literal(sizes_of(matrix)[-1] * shift, node.dtype))
        return logarithm if node.op == "logabsdet" else apply("mul", _sign(matrix), apply("exp", logarithm))

    return rebuilt(roots, unscaled) if len(multiples) > len(solved) else list(roots)
