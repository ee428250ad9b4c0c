"""Variables for axes, and the vectors that have one entry for each axis.

A term that holds any of these nodes is generic: it stands for a family of ordinary terms, which `ops.instantiate`
gives. Other code sees operators that it does not know, and shapes of unknown rank.

    axis, axis_set, permutation, indices
                         the variables. An `axis` is a size; the others are vectors, with types of their own
    vector(*items)       a written tuple. Where it lists axes, an item may be a set
    shape_of(x)          `shape(x)`
    each(*operands)      the operator `attrs.name`, axis by axis. A number stands for itself on every axis. The
                         condition of its `where` may be a set, or a `vector` of axes: it holds on those
    picked(v, p)         `v[p]`, for a permutation of v's length or for a set
    inverse(p)           `argsort(p)`
    combined(a, b)       the sets `a | b`, `a & b`, `a ^ b` and `a - b`, by `attrs.name`
    entry(v, a), length(v), folded(v)
                         the sizes `v[a]`, `len(v)`, and by `attrs.name` the sum or product of the entries
    every(flags), same_vector(u, v)
                         the conditions that a comparison holds on each axis, and that two vectors are equal
    schema(*operands, axis)
                         the operator `attrs.name`, with the other attributes that it would have. One vector takes the
                         place of a list of sizes. `axis` is a `none` leaf, a set, a permutation or a `vector`
"""

from __future__ import annotations

from rulewright.ir.dtypes import AXIS_SET, FLAGS, INDICES, INTEGER, PERMUTATION
from rulewright.ir.term import Attrs, Term, intern, walk

__all__ = ["AXIS_SET", "FLAGS", "INDICES", "PERMUTATION"]

# The operator and the type of each kind of variable, by the word that declares it.
KINDS = {
    "axis": ("axis", INTEGER),
    "axes": ("axis_set", AXIS_SET),
    "permutation": ("permutation", PERMUTATION),
    "indices": ("indices", INDICES),
}
WORDS = {op: word for word, (op, _) in KINDS.items()}
SIZES = ("entry", "length", "folded")
TESTS = ("every", "same_vector")
VECTORS = ("vector", "shape_of", "each", "picked", "inverse", "combined")
GENERIC = frozenset({*WORDS, *SIZES, *TESTS, *VECTORS, "schema"})


def variable(kind: str, name: str) -> Term:
    """The variable that `name: kind` declares."""
    op, dtype = KINDS[kind]
    return intern(op, (), Attrs(name), dtype)


def is_vector(term: Term) -> bool:
    return term.dtype.kind == "vector"


def axis_variables(*roots: Term) -> list[Term]:
    """The variables of all four kinds, in order of first use."""
    return [node for node in walk(*roots) if node.op in WORDS]


def is_generic(*roots: Term) -> bool:
    return any(node.op in GENERIC for node in walk(*roots))


def base_parts(schema: Term) -> tuple[str, tuple[Term, ...], Attrs, Term]:
    """The operator of a `schema` node, its operands, its attributes but for the axis, and its axis."""
    return schema.name, schema.args[:-1], schema.attrs._replace(name=""), schema.args[-1]


def has_length(vector: Term) -> bool:
    """Whether a vector has a length of its own. `where(a, 1, 0)` takes that of its neighbours."""
    if vector.op != "each":
        return is_vector(vector)
    return any(map(has_length, by_axis(vector)))


def by_axis(each: Term) -> tuple[Term, ...]:
    """The operands of an `each` that have an entry for each axis, or are numbers. A set of axes is neither."""
    return each.args[1:] if each.name == "where" and each.args[0].dtype is not FLAGS else each.args
