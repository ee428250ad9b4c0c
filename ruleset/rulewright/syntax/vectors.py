"""Arithmetic on vectors, sets of axes and permutations, and the calls that take a number for each axis."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from itertools import pairwise

from rulewright import limits
from rulewright.errors import RulewrightError
from rulewright.ir import shapes, vectors
from rulewright.ir.dtypes import AXIS_SET, BOOL, FLAGS, INDICES, INTEGER, PERMUTATION, WEAK, DType
from rulewright.ir.formula import is_size
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Attrs, Term, walk
from rulewright.ops import OPS
from rulewright.ops.build import NONE, apply, cast, make, schema
from rulewright.ops.instantiate import Choice, instance_with_conditions
from rulewright.ops.record import Parameter
from rulewright.syntax.operands import Operands, ShapeOf, is_axis, refusal
from rulewright.syntax.signatures import written_name
from rulewright.syntax.subscripts import is_one_position
from rulewright.syntax.tree import Node, arguments
from rulewright.syntax.weak import settle, unify, weak_number

_ARITHMETIC = ("add", "sub", "mul", "floordiv", "mod", "neg", "abs", "minimum", "maximum")
_CONNECTIVES = ("and", "or", "not")
_ON_SETS = ("or", "and", "xor", "sub")
_TOTALS = {"sum": "add", "prod": "mul"}


def _node(op: str, dtype: DType, *operands: Term, name: str = "") -> Term:
    return make(op, operands, Attrs(name, dtype))


def _sized(vector: Term, node: Node) -> Term:
    if not vectors.has_length(vector):
        remedy = "combine it with one that has, as in `where(a, shape(x), 0)`"
        raise RulewrightError("this vector has no length of its own", remedy, node.place)
    return vector


def _numbers(read: Operands, node: Node) -> Term:
    """A vector of numbers, or one number for every axis."""
    if not read.is_vector(node) and node.kind != "tuple":
        return _size(read, node)
    vector = read.vector(node)
    if vector.dtype not in (INDICES, PERMUTATION):
        raise refusal(vector, "a vector of numbers", node)
    return vector


def _size(read: Operands, node: Node) -> Term:
    if node.kind == "none":
        raise RulewrightError("`None` is not a size", "write a number, a tuple or a vector", node.place)
    return read.size(node)


def listed_axes(read: Operands, node: Node) -> Term:
    """A set of axes, or the axes that are written out."""
    items = [*map(as_term, read.axes(node) or ())]
    if node.kind == "none" or any(item.dtype is PERMUTATION for item in items):
        raise RulewrightError("a set of axes is expected", "write an axis, a tuple of them, or `a: axes`", node.place)
    return items[0] if len(items) == 1 and items[0].dtype is AXIS_SET else _node("vector", INDICES, *items)


def on_vectors(read: Operands, call: Node) -> Term | None:
    """The term of a call that is about vectors, or None for a call on arrays."""
    name, given = call.text, arguments(call)
    if name == "where":
        return _where(read, *call.children)
    if any(param.kind == "vector" for param in (OPS[name].signature if name in OPS else ())):
        return _each_axis(read, name, given)
    if name == "iota":
        dtype, axis = read.dtype(given["dtype"], read.domain.counting), read.axis(given["axis"], 0)
        return apply(name, *read.sizes(given["shape"]), axis=axis, dtype=dtype)
    if name in ("any", "all") and (flags := _asked_of_each_axis(read, *call.children)):
        return _quantified(name, flags, call)
    if name in ("sum", "nnz") and read.has_vectors and _compares_vectors(read, call.children[0]):
        raise RulewrightError("a comparison of vectors cannot be counted", "write `sum(where(v == w, 1, 0))`")
    types = [read.vector(child).dtype for child in call.children if read.is_vector(child)]
    if not types:
        return None
    if name in _ON_SETS and AXIS_SET in types:
        return _node("combined", AXIS_SET, *(listed_axes(read, child) for child in call.children), name=name)
    if name in _ARITHMETIC:
        _check_operands(read, call)
        return _node("each", INDICES, *(_numbers(read, child) for child in call.children), name=name)
    if name in _CONNECTIVES:
        return _node("each", FLAGS, *(_flag(read.values.get(child), child) for child in call.children), name=name)
    first, *others = call.children
    is_alone = read.is_vector(first) and all(other.kind == "none" for other in others)
    return _of_one(read, name, first) if is_alone else None


def _check_operands(read: Operands, call: Node) -> None:
    values = [read.values.get(child) for child in call.children]
    if any(isinstance(value, Term) and value.op == "var" for value in values):
        remedy = "for an array take one entry, as in `v[a]`; for a vector declare `v: indices`"
        raise RulewrightError("an array and a vector do not mix", remedy)
    is_open = any(isinstance(value, ShapeOf) and value.array.rank is None for value in values)
    if call.text == "add" and is_open and not read.draft and any(child.kind == "tuple" for child in call.children):
        raise RulewrightError("`+` adds vectors axis by axis, and does not join them", "add an axis with `expand_dims`")


def _of_one(read: Operands, name: str, node: Node) -> Term | None:
    vector = _sized(read.vector(node), node)
    if name == "len" and vector.dtype is not FLAGS:
        return cast(_node("length", INTEGER, vector), WEAK)
    if name in _TOTALS:
        return cast(_node("folded", INTEGER, _numbers(read, node), name=_TOTALS[name]), WEAK)
    if name == "argsort":
        if vector.dtype is not PERMUTATION:
            raise refusal(vector, "a permutation", node)
        return _node("inverse", PERMUTATION, vector)
    return _quantified(name, vector, node) if name in ("any", "all") and vector.dtype is FLAGS else None


def _asked_of_each_axis(read: Operands, operand: Node, *options: Node) -> Term | None:
    """The operand of `any` or `all`, if it compares vectors. As in NumPy, `any(v == 0)` asks for one entry."""
    is_plain = read.has_vectors and all(option.kind == "none" for option in options)
    return _by_axis(read, operand) if is_plain and _compares_vectors(read, operand) else None


def _quantified(name: str, flags: Term, node: Node) -> Term:
    if name == "all":
        return on_every_axis(flags, node)
    return apply("not", on_every_axis(_node("each", FLAGS, flags, name="not"), node))


def on_every_axis(condition: Term, node: Node) -> Term:
    """A comparison of vectors as one condition. Any other term as it is."""
    return apply("all", _node("every", BOOL, _sized(condition, node))) if condition.dtype is FLAGS else condition


def _flag(value: Term | ShapeOf | None, node: Node) -> Term:
    if not isinstance(value, Term) or not (value.dtype is FLAGS or (value.dtype is BOOL and is_size(value))):
        remedy = "compare vectors with `<`, `<=`, `>` or `>=`, and join whole conditions with `and` or `or`"
        raise RulewrightError("this is not a condition on each axis", remedy, node.place)
    return value


def compared(read: Operands, op: str, left: Node, right: Node) -> Term | None:
    """A comparison in which a side is a vector. None for one of arrays, or of a shape with another or with sizes."""
    sides = [side for side in (left, right) if read.is_vector(side)]
    if not sides:
        return None
    if op not in ("eq", "ne"):
        return _node("each", FLAGS, _numbers(read, left), _numbers(read, right), name=op)
    if all(isinstance(read.values[side], ShapeOf) for side in sides):
        # `shape(x) == n` has always said that `x` is a vector of length n.
        is_number = any(side not in sides and side.kind != "tuple" for side in (left, right))
        if not (is_number and read.has_vectors):
            return None
    is_set = any(read.vector(side).dtype is AXIS_SET for side in sides)
    operands = [listed_axes(read, side) if is_set else _numbers(read, side) for side in (left, right)]
    _sized(next((operand for operand in operands if vectors.has_length(operand)), operands[0]), left)
    equal = _node("same_vector", BOOL, *operands)
    return equal if op == "eq" else apply("not", equal)


def both(a: Term, b: Term, node: Node) -> Term:
    """Two comparisons of a chain."""
    if FLAGS not in (a.dtype, b.dtype):
        return apply("and", a, b)
    if all(part.dtype is FLAGS or is_size(part) for part in (a, b)):
        return _node("each", FLAGS, a, b, name="and")
    return apply("and", on_every_axis(a, node), on_every_axis(b, node))


def _where(read: Operands, condition: Node, *branches: Node) -> Term | None:
    test = read.values.get(condition)
    is_axes = condition.kind == "tuple" or (isinstance(test, Term) and _names_axes(test))
    if not any(read.is_vector(branch) or branch.kind == "tuple" for branch in branches):
        are_numbers = all(read.term(branch).dtype is WEAK and read.term(branch).rank == 0 for branch in branches)
        is_by_axis = read.is_vector(condition) or (read.has_vectors and _compares_vectors(read, condition))
        if not (are_numbers and (is_axes or is_by_axis)):
            return None
    chooser = listed_axes(read, condition) if is_axes else _by_axis(read, condition)
    return _node("each", INDICES, chooser, *(_numbers(read, branch) for branch in branches), name="where")


def _names_axes(test: Term) -> bool:
    if test.dtype is not WEAK:
        return test.dtype is AXIS_SET
    nodes = shapes.size_nodes(test)
    return any(node.op == "axis" or (node.op == "entry" and is_axis(node)) for node in nodes)


def _is_connective(node: Node) -> bool:
    return node.kind == "call" and node.text in _CONNECTIVES


def _compares_vectors(read: Operands, node: Node) -> bool:
    if _is_connective(node):
        return any(_compares_vectors(read, child) for child in node.children)
    return node.kind == "chain" and any(map(read.is_vector, node.children))


def joints_of_tests(root: Node) -> set[Node]:
    """The `&`, `|` and `~` in the conditions of `where`, `any` and `all`."""
    tests = [node.children[0] for node in root.walk() if node.kind == "call" and node.text in ("where", "any", "all")]
    for test in tests:
        tests += test.children if _is_connective(test) else ()
    return set(filter(_is_connective, tests))


def is_by_axis_alone(read: Operands, joint: Node) -> bool:
    """Whether one of those has no value by itself, as `(v == 0) | (v > 5)` has none: its `==` is not yet by axis."""
    values = [read.values.get(child) for child in joint.children]
    return _compares_vectors(read, joint) and any(
        value is None or getattr(value, "dtype", None) is FLAGS for value in values
    )


def _by_axis(read: Operands, node: Node) -> Term:
    """A condition on vectors under `where`, `any` or `all`, in which `==` and `!=` too are asked of each axis."""
    if not _compares_vectors(read, node):
        return _flag(read.values.get(node), node)
    if _is_connective(node):
        return _node("each", FLAGS, *(_by_axis(read, child) for child in node.children), name=node.text)
    pairs = zip(node.text.split(), pairwise(_numbers(read, child) for child in node.children), strict=True)
    tests = [
        _node("each", FLAGS, *sides, name=op) if any(map(vectors.is_vector, sides)) else apply(op, *sides)
        for op, sides in pairs
    ]
    return reduce(lambda a, b: both(a, b, node), tests)


def subscript(read: Operands, base: Node, items: Sequence[Node]) -> Term:
    """`v[a]` or `v[p]`."""
    if len(items) != 1 or items[0].kind in ("range", "ellipsis", "none", "tuple"):
        raise RulewrightError("a vector takes one subscript", "write an axis, a set of axes or a permutation")
    vector, [item] = _numbers(read, base), items
    if not read.is_vector(item):
        return cast(_node("entry", INTEGER, _sized(vector, base), as_term(read.axis(item, 0))), WEAK)
    order = read.vector(item)
    if order.dtype not in (PERMUTATION, AXIS_SET):
        raise refusal(order, "an axis, a set of axes or a permutation", item)
    return _node("picked", order.dtype if vector.dtype is PERMUTATION else INDICES, _sized(vector, base), order)


def argument(read: Operands, node: Node) -> Term:
    """What a call passes to a parameter of a `def` that is of the kind `node.kind`."""
    [child] = node.children
    if node.kind == "axis":
        return as_term(read.axis(child, 0))
    if node.kind == "axes":
        return NONE if child.kind == "none" else listed_axes(read, child)
    if node.kind == "vector":
        return _numbers(read, child)
    if child.kind == "tuple":
        return listed_axes(read, child)
    if not read.is_vector(child) or read.vector(child).dtype is not PERMUTATION:
        raise RulewrightError("a permutation is expected", "write a tuple of axes, or `p: permutation`", child.place)
    return read.vector(child)


def _each_axis(read: Operands, name: str, given: dict[str, Node]) -> Term:
    record = OPS[name]
    arrays, columns = [], []
    for param in record.signature:
        node = given[param.name]
        is_default = node.is_left_out and param.default is not None
        if param.kind == "array":
            arrays.append(weak_number(param.default or 0) if is_default else read.term(node))
        elif param.kind == "vector":
            columns.append(as_term(param.default or 0) if is_default else _column(read, param, node))
    axes = read.axes(given["axis"]) if "axis" in given else None
    return schema(name, [*unify(record, arrays, read.domain), *columns], Attrs(axis=axes))  # type: ignore[arg-type]


def _column(read: Operands, param: Parameter, node: Node) -> Term:
    if not param.at_run_time or read.is_vector(node):
        return _numbers(read, node)
    if node.kind == "tuple":
        return _node("vector", INDICES, *(_start(read, child) for child in node.children))
    start = _start(read, node)
    if start.rank == 1 and isinstance(count := start.shape[0], int) and count <= limits.RANK:
        return _node("vector", INDICES, *(apply("take", start, at, axis=0) for at in range(count)))
    return start


def _start(read: Operands, node: Node) -> Term:
    if node.kind == "none" or is_one_position(settle(read.term(node), INTEGER)):
        return _size(read, node)
    start = read.typed(node)
    if not start.dtype.is_integral:
        remedy = "declare it as in `i[]: integer`, `k: index` or `v: indices`"
        raise RulewrightError(f"a start cannot be {start.dtype}", remedy, node.place)
    return cast(start, INTEGER)


def checked(term: Term) -> Term:
    """A new term, in which each `schema` has axes of a kind that its operator takes, and is ordinary if it can be."""
    fresh = [term, *term.args] if term.op in ("sqrt", "schema") else []
    for node in fresh:
        if node.op == "schema" and node.name != "call":
            _check_axis(node.name, node.args[-1])
    return _ordinary(term) if term.op == "schema" else term


def _check_axis(name: str, axis: Term) -> None:
    types = {item.dtype for item in (axis.args if axis.op == "vector" else [axis])}
    listing = [param for param in OPS[name].signature if param.kind == "axes"]
    word = written_name(name)
    if PERMUTATION in types and (name != "transpose" or axis.op == "vector"):
        remedy = "take one of its axes, as in `p[a]`; only `transpose(x, p)` takes it whole"
        raise RulewrightError(f"`{word}` cannot take this permutation", remedy)
    if AXIS_SET in types and (name == "transpose" or len(listing) != 1):
        remedy = "declare `p: permutation`" if name == "transpose" else "declare each as in `a: axis`"
        raise RulewrightError(f"`{word}` cannot take a set of axes", remedy)


def _ordinary(term: Term) -> Term:
    """A `schema` at fixed ranks, with all its axes and entries written out, is the operator itself."""
    nodes = walk(term)
    if any(node.op in vectors.WORDS or (node.op == "schema" and node.name == "call") for node in nodes):
        return term
    arrays = term.args[:-1][OPS[term.name].operands]
    with suppress(shapes.UnknownRankError):
        given = {array: array for array in arrays if not vectors.is_generic(array)}
        result, conditions = instance_with_conditions(term, Choice({}, {}), given)
        if not conditions and not any(node.op == "ill_formed" for node in walk(result)):
            return result
    return term
