"""What the records say of a particular node or term."""

from __future__ import annotations

from rulewright.ir.term import Term, walk
from rulewright.ops import OPS


def is_elementwise(term: Term) -> bool:
    """Whether a term is made of leaves and elementwise operators alone."""
    return all(OPS[node.op].family in ("leaf", "elementwise") for node in walk(term))


def values_read(*terms: Term) -> set[str]:
    """The names of the variables whose elements these terms read, and not only their shapes."""
    return {node.name for node in walk(*terms, stop=lambda n: OPS[n.op].family == "query") if node.op == "var"}


def may_be_undefined(node: Term, as_reals: bool = False) -> bool:
    """Whether an operator can have no value on operands that have one.

    Floats have a NaN or an infinity there, which is a value unless they are taken `as_reals`.
    """
    record = OPS[node.op]
    if not record.partial or record.family in ("call", "structure"):
        return record.partial
    if node.op == "cast":
        return node.args[0].dtype.kind in ("real", "float") and node.dtype.kind not in ("float", "bool")
    if (node.dtype.is_float and not as_reals) or (node.dtype.is_word and node.op in ("shl", "shr")):
        return False
    second = node.args[1] if len(node.args) > 1 else None
    if second is None or second.op != "literal":
        return True
    if node.op in ("pow", "shl", "shr"):
        return not (second.value >= 0 and second.value % 1 == 0)
    return node.op not in ("div", "floordiv", "mod", "tdiv", "tmod") or second.value == 0
