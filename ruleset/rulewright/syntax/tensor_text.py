"""The arguments, as text, of the calls that `syntax.tensors` reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rulewright.ir.term import Term
from rulewright.ops import OPS, windows
from rulewright.syntax.vector_text import listed


def _one_or_all(items: Sequence[object]) -> str:
    return str(items[0]) if len(items) == 1 else listed(items)


def _sliding(node: Term, words: list[str]) -> list[str]:
    record, text = OPS[node.op], dict(zip(node.args, words, strict=True))
    options = windows.options_of(node.args, record.arity)
    ranks = [array.rank for array in node.args[: record.arity] if array.rank is not None]
    # One number says nothing of how many axes there are, so it serves only if the arrays do.
    is_implied = node.name == windows.ALIKE or (ranks[:1] == [2 + len(options[0])] and ranks[0] in windows.RANKS)
    written = words[: record.arity]
    for param, sizes in zip(record.signature[record.arity :], options, strict=False):
        option = text[sizes[0]] if is_implied and len(set(sizes)) == 1 else listed([text[size] for size in sizes])
        if not param.optional:
            written.append(option)
        elif option != str(written[record.arity] if param.default is None else param.default):
            written.append(f"{param.name}={option}")
    if node.op in windows.CONVOLUTIONS and words[-1] != "1":
        written.append(f"groups={words[-1]}")
    return written + ["count_include_pad=False"] * (node.attrs.data == windows.UNCOUNTED)


def _scatter(node: Term, words: list[str]) -> list[str]:
    x, updates, *indices = words
    return [x, _one_or_all(indices), updates, *[f"axis={node.axis}"] * (node.axis != 0)]


def _moveaxis(node: Term, words: list[str]) -> list[str]:
    axes = node.attrs.axis or ()
    return [*words, _one_or_all(axes[: len(axes) // 2]), _one_or_all(axes[len(axes) // 2 :])]


def _along(node: Term, words: list[str]) -> list[str]:
    return [*words, f"axis={_one_or_all(node.attrs.axis or ())}"]


# Each takes the node and the texts of its operands.
ARGUMENTS: dict[str, Callable[[Term, list[str]], list[str]]] = {
    **dict.fromkeys((*windows.CONVOLUTIONS, *windows.POOLS), _sliding),
    **dict.fromkeys(("scatter", "scatter_add"), _scatter),
    **dict.fromkeys(("take_along_axis", "squeeze", "expand_dims"), _along),
    "einsum": lambda node, words: [f'"{node.attrs.data}"', *words],
    "tensordot": lambda node, words: [*words, str(node.attrs.data)],
    "swapaxes": lambda node, words: [*words, *map(str, node.attrs.axis or ())],
    "moveaxis": _moveaxis,
}
