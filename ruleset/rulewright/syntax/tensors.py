"""Calls of the tensor operators whose arguments are more than arrays, sizes and one axis."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from rulewright import limits
from rulewright.errors import RulewrightError
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Attrs, Dim, Term
from rulewright.ops import OPS, windows
from rulewright.ops.build import apply, make
from rulewright.ops.contractions import with_output
from rulewright.syntax.operands import Operands
from rulewright.syntax.subscripts import is_one_position, positions_in
from rulewright.syntax.tree import Node
from rulewright.syntax.weak import unify

Given: TypeAlias = dict[str, Node]
_LABELS = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
_SUBSCRIPTS = re.compile(rf"{_LABELS}(?:,{_LABELS})*(?:->{_LABELS})?")


def _items(node: Node) -> tuple[Node, ...]:
    return node.children if node.kind == "tuple" else (node,)


def _arrays(read: Operands, name: str, nodes: tuple[Node, ...]) -> list[Term]:
    if len(nodes) > limits.SIZE_FORMULA:
        raise RulewrightError(f"`{name}` has over {limits.SIZE_FORMULA} arrays", "split the rule")
    return unify(OPS[name], [*map(read.term, nodes)], read.domain)


def flag(given: Given, name: str, default: bool) -> bool:
    node = given[name]
    is_default = node.is_left_out or (node.kind == "none" and not default)
    if not is_default and node.text not in ("True", "False"):
        raise RulewrightError(f"`{name}` must be True or False", f"write `{name}={not default}`", node.place)
    return default if is_default else node.text == "True"


def flat(x: Term) -> Term:
    return x if x.rank == 1 else apply("reshape", x, -1)


def _sliding(name: str, read: Operands, given: Given) -> Term:
    record = OPS[name]
    arrays = _arrays(read, name, tuple(given.values())[: record.arity])
    params = [param for param in record.signature if param.kind == "spatial"]
    written = [given[param.name] for param in params]
    if name in windows.POOLS and given["stride"].kind == "none":
        written[1] = given["kernel"]
    lengths = {len(node.children) for node in written if node.kind == "tuple"}
    if len(lengths) > 1 or 0 in lengths:
        raise RulewrightError(f"the options of `{name}` have tuples of other lengths", "give one for each spatial axis")
    if any(item.kind == "tuple" for node in written for item in _items(node)):
        raise RulewrightError(f"an option of `{name}` has one number for an axis", "write uneven padding with `pad`")
    options: list[Term] = []
    for param, node in zip(params, written, strict=True):
        sizes = [_size(read, item, param.default) for item in _items(node)]
        options += sizes if node.kind == "tuple" else sizes * max(lengths, default=1)
    options += [_size(read, given["groups"], 1)] if "groups" in given else []
    is_uncounted = "count_include_pad" in given and not flag(given, "count_include_pad", True)
    attrs = Attrs("" if lengths else windows.ALIKE, data=windows.UNCOUNTED if is_uncounted else None)
    return make(name, (*arrays, *options), attrs)


def _size(read: Operands, node: Node, default: int | None = None) -> Term:
    if node.kind != "none":
        return read.size(node)
    if default is None or not node.is_left_out:
        raise RulewrightError("`None` is not a size", "write a whole number or a size name", node.place)
    return as_term(default)


def _take(read: Operands, given: Given) -> Term:
    x, index = read.term(given["x"]), positions_in(read, given["indices"])
    name = "take" if is_one_position(index) else "gather"
    if given["axis"].kind == "none":
        return apply(name, flat(x), index, axis=0)
    return read.operation(name, [x, index], axis=(read.axis(given["axis"], 0),))


def _take_along_axis(read: Operands, given: Given) -> Term:
    x, index, axis = read.term(given["x"]), positions_in(read, given["indices"]), given["axis"]
    if axis.kind == "none" and not axis.is_left_out:
        return apply("take_along_axis", flat(x), index, axis=0)
    return read.operation("take_along_axis", [x, index], axis=(read.axis(axis, -1),))


def _scatter(name: str, read: Operands, given: Given) -> Term:
    where = given["indices"]
    # As in a subscript, a tuple has an array for each axis, and a list is one array.
    indices = [positions_in(read, node) for node in ([where] if where.text == "list" else _items(where))]
    first = read.axis(given["axis"], 0)
    if not indices or (len(indices) > 1 and (not isinstance(first, int) or -len(indices) < first < 0)):
        raise RulewrightError(f"`{name}` needs an axis for each array of positions", "write them as in `x[i, j]`")
    axes = range(first, first + len(indices)) if isinstance(first, int) else (first,)
    return read.operation(name, [read.term(given["x"]), read.term(given["updates"]), *indices], axis=tuple(axes))


def _position_of(name: str, read: Operands, given: Given) -> Term:
    axis = None if given["axis"].kind == "none" else (read.axis(given["axis"], 0),)
    return read.operation(name, [read.term(given["x"])], axis=axis, keepdims=flag(given, "keepdims", False))


def _root(name: str, read: Operands, given: Given) -> Term:
    if "ord" in given and given["ord"].kind != "none":
        remedy = "write `norm(x, axis=...)` for the root of the sum of squares, and other norms with `abs`"
        raise RulewrightError("the second argument of `norm` is NumPy's `ord`, and is not supported", remedy)
    attrs = {"axis": read.axes(given["axis"]), "keepdims": flag(given, "keepdims", False)}
    return read.operation("sqrt", [read.operation(name, [read.term(given["x"])], **attrs)])


def _einsum(read: Operands, given: Given) -> Term:
    written, operands = given["subscripts"], given["operands"].children
    text = written.text[1:-1].replace(" ", "")
    if written.kind != "string" or not _SUBSCRIPTS.fullmatch(text):
        remedy = 'write them as in `einsum("ij,jk->ik", A, B)`'
        raise RulewrightError("cannot read the subscripts of `einsum`", remedy, written.place)
    inputs, _, output = with_output(text).partition("->")
    if inputs.count(",") + 1 != len(operands):
        problem = f"`einsum` has subscripts for {inputs.count(',') + 1} arrays, and is given {len(operands)}"
        raise RulewrightError(problem, "separate those of each array with a comma", written.place)
    for letter in filter(str.isalpha, output):
        if output.count(letter) > 1 or letter not in inputs:
            remedy = "name each axis of the result once, by a letter of an operand"
            raise RulewrightError(f"the output of `einsum` cannot have this `{letter}`", remedy, written.place)
    return make("einsum", tuple(_arrays(read, "einsum", operands)), Attrs(data=text))


def _numbers(read: Operands, node: Node) -> tuple[int, ...]:
    axes = read.axes(node)
    if axes is None or not all(isinstance(axis, int) for axis in axes):
        raise RulewrightError("the axes of `tensordot` must be whole numbers", "write `([1], [0])`", node.place)
    return tuple(axis for axis in axes if isinstance(axis, int))


def _tensordot(read: Operands, given: Given) -> Term:
    node = given["axes"]
    if node.kind == "tuple":
        pairs = tuple(_numbers(read, side) for side in node.children)
    else:
        count = 2 if node.is_left_out else _numbers(read, node)[0]
        pairs = (tuple(range(-count, 0)), tuple(range(count))) if 0 <= count <= limits.RANK else ()
    if len(pairs) != 2 or len(pairs[0]) != len(pairs[1]):
        remedy = "write how many axes are summed, or as many of each array, as in `([1, 2], [0, 1])`"
        raise RulewrightError("cannot pair the axes of `tensordot`", remedy, node.place)
    return make("tensordot", tuple(_arrays(read, "tensordot", (given["x"], given["y"]))), Attrs(data=pairs))


def _stack(read: Operands, given: Given) -> Term:
    parts, axis = given["arrays"], (read.axis(given["axis"], 0),)
    if parts.kind != "tuple" or not parts.children:
        raise RulewrightError("`stack` takes a list of arrays", "write `stack([a, b], axis=0)`", parts.place)
    widened = [read.operation("expand_dims", [part], axis=axis) for part in _arrays(read, "concat", parts.children)]
    return read.operation("concat", widened, axis=axis)


def _some_axes(read: Operands, node: Node) -> tuple[Dim, ...]:
    axes = read.axes(node)
    if axes is None:
        raise RulewrightError("an axis is expected", "write it as in `axis=0`", node.place)
    return axes


def _squeeze(read: Operands, given: Given) -> Term:
    x = read.term(given["x"])
    if given["axis"].kind != "none":
        return read.operation("squeeze", [x], axis=read.axes(given["axis"]))
    if not read.draft and not all(isinstance(dim, int) for dim in x.shape):
        raise RulewrightError("the rank of this `squeeze` would depend on the sizes", "say which axes, with `axis=`")
    return apply("squeeze", x, axis=[at for at, dim in enumerate(x.shape) if dim == 1])


def _expand_dims(read: Operands, given: Given) -> Term:
    return read.operation("expand_dims", [read.term(given["x"])], axis=_some_axes(read, given["axis"]))


def _swapaxes(read: Operands, given: Given) -> Term:
    axes = (read.axis(given["axis1"], 0), read.axis(given["axis2"], 0))
    return read.operation("swapaxes", [read.term(given["x"])], axis=axes)


def _matrix_transpose(read: Operands, given: Given) -> Term:
    return apply("swapaxes", read.term(given["x"]), axis=(-2, -1))


def _moveaxis(read: Operands, given: Given) -> Term:
    sources, destinations = _some_axes(read, given["source"]), _some_axes(read, given["destination"])
    if len(sources) != len(destinations):
        raise RulewrightError("`moveaxis` needs a destination for each source", "give as many of each")
    return read.operation("moveaxis", [read.term(given["x"])], axis=(*sources, *destinations))


def _roll(read: Operands, given: Given) -> Term:
    x, shifts = read.term(given["x"]), [_size(read, node) for node in _items(given["shift"])]
    axes = [None if node is given["axis"] and node.kind == "none" else node for node in _items(given["axis"])]
    count = max(len(shifts), len(axes))
    if not {len(shifts), len(axes)} <= {1, count} or not (shifts and axes) or count > limits.RANK:
        raise RulewrightError("`roll` needs a shift for each axis", "give as many of each, or one for all")
    for at in range(count):
        axis = axes[at % len(axes)]
        x = read.operation("roll", [x, shifts[at % len(shifts)]], axis=axis and (read.axis(axis, 0),))
    return x


def _repeat(read: Operands, given: Given) -> Term:
    x, count = read.term(given["x"]), _size(read, given["repeats"])
    if given["axis"].kind == "none":
        return apply("repeat", flat(x), count, axis=0)
    return read.operation("repeat", [x, count], axis=(read.axis(given["axis"], 0),))


CALLS: dict[str, Callable[[Operands, Given], Term]] = {
    **{name: partial(_sliding, name) for name in (*windows.CONVOLUTIONS, *windows.POOLS)},
    **{name: partial(_scatter, name) for name in ("scatter", "scatter_add")},
    **{name: partial(_position_of, name) for name in ("argmax", "argmin")},
    "std": partial(_root, "variance"),
    "norm": partial(_root, "sumsq"),
    "take": _take,
    "take_along_axis": _take_along_axis,
    "einsum": _einsum,
    "tensordot": _tensordot,
    "stack": _stack,
    "squeeze": _squeeze,
    "expand_dims": _expand_dims,
    "swapaxes": _swapaxes,
    "matrix_transpose": _matrix_transpose,
    "moveaxis": _moveaxis,
    "roll": _roll,
    "repeat": _repeat,
}
