"""What the printer needs for generic nodes, and for the operators that take a number for each axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rulewright.ir import vectors
from rulewright.ir.term import Attrs, Term, walk
from rulewright.ops import OPS
from rulewright.ops.build import NONE
from rulewright.ops.each import grouped


class Axis(str):
    """The text of an axis, which a tuple shows as it does a number."""

    __slots__ = ()

    def __repr__(self) -> str:
        return self[:]


class Whole(Axis):
    """The text of a vector, which takes no brackets where a tuple would stand."""

    __slots__ = ()


def listed(items: Sequence[object]) -> str:
    return f"({', '.join(map(str, items))}{',' * (len(items) == 1)})"


def as_tuple(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 and isinstance(words[0], Whole) else listed(words)


def stand_in(node: Term, text_of: Callable[[Term], str]) -> Term:
    """A node with the operator of a `schema` or an `each`, and texts for its axes. It serves only to be printed."""
    op, args, attrs, axis = vectors.base_parts(node) if node.op == "schema" else (node.name, node.args, Attrs(), NONE)
    if axis is not NONE:
        items = axis.args if axis.op == "vector" else [axis]
        shown = tuple(item.value if item.op == "literal" else _spelled(text_of(item)) for item in items)
        attrs = attrs._replace(axis=shown)  # type: ignore[arg-type]
    printed = Term()
    printed.op, printed.args, printed.attrs = op, args, attrs
    printed.dtype, printed.shape, printed.flaw = node.dtype, node.shape, node.flaw
    return printed


def _spelled(text: str) -> Axis:
    return text if isinstance(text, Axis) else Axis(text)


def needs_all(test: Term) -> bool:
    """Whether this asks `==` or `!=` of every axis. Outside an `all`, these would compare whole vectors."""
    parts = walk(test.args[0], stop=lambda node: node.dtype is not vectors.FLAGS) if test.op == "every" else []
    return any(part.op == "each" and part.name in ("eq", "ne") for part in parts)


def takes_vectors(op: str) -> bool:
    return any(param.kind == "vector" for param in OPS[op].signature)


def each_axis_arguments(node: Term, words: list[str], axis: list[str]) -> list[str]:
    """The arguments of an operator with `vector` parameters. Defaults are left out, and equal entries are one."""
    record = OPS[node.op]
    arrays = iter(words[: record.arity])
    columns = iter(grouped(words[record.arity :], sum(param.kind == "vector" for param in record.signature)))
    written = []
    for param in record.signature:
        if param.kind == "axes":
            written += axis
            continue
        entries = [next(arrays)] if param.kind == "array" else next(columns)
        text = entries[0] if len(set(entries)) == 1 else as_tuple(entries)
        if not param.optional:
            written.append(text)
        elif entries and text != str(param.default):
            written.append(text if param.kind == "array" else f"{param.name}={text}")
    return written
