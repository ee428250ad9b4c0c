"""Keeping the NaN of a branch that was not taken out of a sum of products."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from rulewright.autodiff.algebra import Algebra, constant
from rulewright.ir.term import Term, literal, walk
from rulewright.ops import traits
from rulewright.ops.labelled import Indexed, combine, reduced

_UNDEFINED: WeakKeyDictionary[Term, bool] = WeakKeyDictionary()


def may_be_undefined(term: Term) -> bool:
    """Whether an element could be NaN, infinite or undefined. Real variables are defined; float ones need not be."""
    if term.dtype.is_float:
        return constant(term) is None and not (term.op == "cast" and not term.args[0].dtype.is_float)
    for node in walk(term, stop=_UNDEFINED.__contains__):
        if node not in _UNDEFINED:
            _UNDEFINED[node] = traits.may_be_undefined(node) or any(_UNDEFINED[arg] for arg in node.args)
    return _UNDEFINED[term]


def cleaned(algebra: Algebra, factor: Indexed, used: Indexed) -> Indexed:
    """`factor` with zeros wherever it meets only elements that are not used."""
    if not algebra.careful or not may_be_undefined(factor.term):
        return factor
    needed = reduced(algebra, "any", used, [label for label in used.labels if label not in factor.labels])
    return combine(algebra, "where", needed, factor, Indexed(literal(0, factor.term.dtype), ()))
