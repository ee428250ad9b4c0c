"""The one node type of rules and programs.

Terms are immutable and interned: equal terms are the same object, so sharing is free and `is` compares them. Leaves
carry their type and shape, so every node knows its own. Build terms with `rulewright.ops.build`.
"""

from __future__ import annotations

from _weakref import _remove_dead_weakref  # type: ignore[attr-defined]
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias
from weakref import ref

from rulewright.ir.dtypes import DType
from rulewright.ir.numbers import Number, coerce

# A size is a number or an integer term over size names. In a shape, an `axes` term stands for a run of unknown length.
Dim: TypeAlias = "int | Term"
Shape: TypeAlias = "tuple[Dim, ...]"


@dataclass(frozen=True)
class Function:
    """A user's `def`, typed for one use. `text` is its source line, from which it can be typed again.

    As in any node, the arrays come first among `params`, and then the sizes. `written` has their names in the order of
    the text, if that is another. A call is ill-formed unless its sizes meet `condition`.
    """

    name: str
    params: tuple[Term, ...]
    body: Term
    text: str
    condition: Term | None = None
    written: tuple[str, ...] = ()


class Attrs(NamedTuple):
    """The static parts of a node. Each operator uses a few of them."""

    name: str = ""
    dtype: DType | None = None
    axis: tuple[int, ...] | None = None
    keepdims: bool = False
    shape: Shape = ()
    const: bool = False
    data: Hashable = None


NO_ATTRS = Attrs()


class Term:
    """A node: an operator's name, its operands and its attributes.

    `flaw` says why the term is ill-formed at every size, and is empty otherwise.
    """

    __slots__ = ("__weakref__", "args", "attrs", "dtype", "flaw", "op", "shape")

    op: str
    args: tuple[Term, ...]
    attrs: Attrs
    dtype: DType
    shape: Shape
    flaw: str

    @property
    def name(self) -> str:
        """The name of a variable or size."""
        return self.attrs.name

    @property
    def value(self) -> Number:
        """The value of a literal."""
        data = self.attrs.data
        if isinstance(data, str):
            return float.fromhex(data)
        assert isinstance(data, int | Fraction), "not a literal"
        return data

    @property
    def function(self) -> Function:
        """The definition that a `call` applies."""
        assert isinstance(self.attrs.data, Function), "not a call"
        return self.attrs.data

    @property
    def axis(self) -> int:
        """The axis of an operator that takes exactly one."""
        assert self.attrs.axis is not None, "no single axis"
        return self.attrs.axis[0]

    @property
    def operator(self) -> str:
        """`op`, but for a node whose axes are still variables, the operator that its instances have."""
        return self.name if self.op == "schema" else self.op

    @property
    def rank(self) -> int | None:
        """The number of axes, or None if it is not fixed."""
        return rank_of(self.shape)

    def __repr__(self) -> str:
        return f"<{self.op} {self.name or self.attrs.data if not self.args else '...'}: {self.dtype}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # A flat table, since pickle would recurse once for each level of a deep term.
        rows = {node: row for row, node in enumerate(walk(self))}
        return _from_rows, ([(n.op, [rows[a] for a in n.args], n.attrs, n.dtype, n.shape, n.flaw) for n in rows],)


_Key: TypeAlias = tuple[str, tuple[Term, ...], Attrs]


class _Entry(ref[Term]):
    """A weak reference that knows its key. WeakValueDictionary does the same job in twice the time."""

    __slots__ = ("key",)
    key: _Key


_TERMS: dict[_Key, _Entry] = {}


def _forget(entry: _Entry, terms: dict[_Key, _Entry] = _TERMS, remove: Any = _remove_dead_weakref) -> None:
    # In one step, so that another thread's new entry is never removed. The defaults outlive the module at exit.
    remove(terms, entry.key)


def find(key: _Key) -> Term | None:
    entry = _TERMS.get(key)
    return None if entry is None else entry()


def intern(op: str, args: tuple[Term, ...], attrs: Attrs, dtype: DType, shape: Shape = (), flaw: str = "") -> Term:
    """The one term with these parts. The caller vouches for the type and shape."""
    term = Term()
    term.op, term.args, term.attrs = key = op, args, attrs
    term.dtype, term.shape, term.flaw = dtype, shape, flaw
    entry = _Entry(term, _forget)
    entry.key = key
    while (known := _TERMS.setdefault(key, entry)()) is None:
        _forget(entry)
    return known


def _from_rows(rows: list[tuple[str, list[int], Attrs, DType, Shape, str]]) -> Term:
    nodes: list[Term] = []
    for op, args, attrs, dtype, shape, flaw in rows:
        nodes.append(intern(op, tuple(nodes[row] for row in args), attrs, dtype, shape, flaw))
    return nodes[-1]


def literal(value: Number, dtype: DType) -> Term:
    """A rank-0 constant."""
    value = coerce(value, dtype)
    # Floats are kept as text, because as keys -0.0 equals 0.0 and NaN equals nothing.
    return intern("literal", (), Attrs(dtype=dtype, data=value.hex() if isinstance(value, float) else value), dtype)


def rank_of(shape: Shape) -> int | None:
    """The length of a shape, or None if it holds a run of axes."""
    for dim in shape:
        if isinstance(dim, Term) and dim.op == "axes":
            return None
    return len(shape)


# The sides of a rule are walked again and again. Large programs are not kept, so that they can be freed.
_WALKED: dict[tuple[Term, ...], tuple[Term, ...]] = {}
_FEW_NODES, _MOST_WALKED = 40, 4096


def walk(*roots: Term, stop: Callable[[Term], bool] | None = None) -> list[Term]:
    """Every distinct node, operands first and left to right. The operands of a node that `stop` picks are skipped."""
    if stop is None and (known := _WALKED.get(roots)):
        return list(known)
    order: list[Term] = []
    seen: set[Term] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if stop is None or not stop(node):
                stack += [(arg, False) for arg in reversed(node.args) if arg not in seen]
    if stop is None and len(order) <= _FEW_NODES:
        if len(_WALKED) >= _MOST_WALKED:
            _WALKED.clear()
        _WALKED[roots] = tuple(order)
    return order


def variables(*roots: Term) -> list[Term]:
    """The array variables, in order of first use."""
    return [node for node in walk(*roots) if node.op == "var"]


def size_names(*roots: Term) -> list[Term]:
    """The `size` and `index` leaves, those in variables' shapes included, in order of first use."""
    found: dict[Term, None] = {}
    for node in walk(*roots):
        inside: Iterable[Term] = walk(*(d for d in node.shape if isinstance(d, Term))) if node.op == "var" else [node]
        found.update((leaf, None) for leaf in inside if leaf.op in ("size", "index"))
    return list(found)


def tree_size(term: Term) -> int:
    """How many operators the term has when it is written out, with no sharing."""
    counts: dict[Term, int] = {}
    for node in walk(term):
        counts[node] = bool(node.args) + sum(counts[arg] for arg in node.args)
    return counts[term]


@lru_cache(maxsize=4096)
def order_key(term: Term) -> tuple[int, list[tuple[str, str, list[int]]]]:
    """The term order: smaller terms first, then by structure. It is the same in every run."""
    rows = {node: row for row, node in enumerate(walk(term))}
    return tree_size(term), [(n.op, repr(tuple(n.attrs)), [rows[arg] for arg in n.args]) for n in reversed(rows)]
