"""What the records say of a particular node or term."""

from __future__ import annotations

from rulewright.ir.term import Term, walk
from rulewright.ops import OPS, windows


def is_elementwise(term: Term) -> bool:
    """Whether a term is made of leaves and elementwise operators alone."""
    return all(OPS[node.op].family in ("leaf", "elementwise") for node in walk(term))


def values_read(*terms: Term) -> set[str]:
    """The names of the variables whose elements these terms read, and not only their shapes."""
    nodes = walk(*terms, stop=lambda node: OPS[node.op].family == "query" or node.op == "shape_of")
    return {node.name for node in nodes if node.op == "var"}


def may_be_undefined(node: Term, as_reals: bool = False) -> bool:
    """Whether an operator can have no value on operands that have one.

    Floats have a NaN or an infinity there, which is a value unless they are taken `as_reals`.
    """
    record = OPS[node.op]
    if not record.partial or record.family in ("call", "structure", "generic"):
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


def demanded_ranks(node: Term) -> list[tuple[Term, int]]:
    """The operands of a tensor operator that make it ill-formed at every rank but one, with that rank."""
    if node.op == "einsum":
        inputs = str(node.attrs.data).partition("->")[0].split(",")
        return [(arg, len(own)) for arg, own in zip(node.args, inputs, strict=True) if "..." not in own]
    is_sliding = node.op in (*windows.CONVOLUTIONS, *windows.POOLS)
    if not is_sliding and node.op != "take_along_axis":
        return []
    arrays = node.args[OPS[node.op].operands] if is_sliding else node.args
    known = [array.rank for array in arrays if array.rank is not None]
    if is_sliding and node.name != windows.ALIKE:
        known.append(2 + len(windows.options_of(node.args, len(arrays))[0]))
    return [(array, known[0]) for array in arrays] if known else []
