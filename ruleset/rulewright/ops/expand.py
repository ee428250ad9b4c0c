"""Writing operators out by their definitions, so that provers and other tables need fewer cases."""

from __future__ import annotations

import math
from collections.abc import Collection

from rulewright.ir.term import Term, literal
from rulewright.ops import OPS
from rulewright.ops.build import apply, inline, transform
from rulewright.ops.formulas import realised, sketched
from rulewright.ops.record import Interval


def definition(term: Term, floats_too: bool = False) -> Term | None:
    """The top operator written in terms of others, or None. `floats_too` accepts a change in rounding."""
    if term.op == "call":
        return inline(term)
    record = OPS[term.op]
    if record.definition is None or (term.dtype.is_float and not (floats_too or record.exact_definition)):
        return None
    return realised(record.definition(term, *map(sketched, term.args)))


def domain_tests(x: Term, domain: Interval) -> list[Term]:
    """The comparisons that hold where `x` lies inside an interval."""
    tests = (("ge", domain.low), ("le", domain.high)) if domain.closed else (("gt", domain.low), ("lt", domain.high))
    return [apply(test, x, literal(int(end), x.dtype)) for test, end in tests if math.isfinite(end)]


def expand(term: Term, only: Collection[str] | None = None, floats_too: bool = False) -> Term:
    """`term` with every defined operator, or those named in `only`, written out.

    Values, shapes and definedness are kept wherever `term` is well-formed. The result may be well-formed at more
    shapes, so take `requirements` from the original.
    """

    def change(node: Term) -> Term:
        body = definition(node, floats_too) if only is None or node.op in only else None
        return node if body is None else expand(body, only, floats_too)

    return transform(term, change)
