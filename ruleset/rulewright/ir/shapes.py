"""What shape rules are made of: reading sizes, finding axes, broadcasting.

A shape rule returns the result's shape and tells `need` each condition under which the node is well-formed. The same
rule serves numbers and size names. One that cannot see past a run of axes raises `UnknownRankError`.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeAlias

from rulewright.errors import IllFormedError, RulewrightError
from rulewright.ir import sizes, vectors
from rulewright.ir.dtypes import BOOL, INTEGER
from rulewright.ir.sizes import Condition, both, either, eq, is_run, le, lt, negate
from rulewright.ir.term import Attrs, Dim, Shape, Term, intern, order_key, walk

Need: TypeAlias = Callable[[Condition, str], None]
Args: TypeAlias = tuple[Term, ...]
ShapeRule: TypeAlias = Callable[[Args, Attrs, Need], Shape]

_SIZE_ARITHMETIC: dict[str, Callable[..., Dim]] = {
    "add": sizes.add,
    "sub": sizes.sub,
    "mul": sizes.mul,
    "floordiv": sizes.floordiv,
    "mod": sizes.mod,
    "minimum": sizes.minimum,
    "maximum": sizes.maximum,
    "neg": lambda a: sizes.sub(0, a),
    "abs": lambda a: sizes.maximum(a, sizes.sub(0, a)),
    "where": sizes.select,
}
_SIZE_TESTS: dict[str, Callable[..., Condition]] = {
    "eq": eq,
    "ne": lambda a, b: negate(eq(a, b)),
    "le": le,
    "lt": lt,
    "ge": lambda a, b: le(b, a),
    "gt": lambda a, b: lt(b, a),
    "and": both,
    "or": either,
    "not": negate,
}
# What these operators mean when their operands are conditions, and not sizes.
_ON_CONDITIONS: dict[str, Callable[..., Condition]] = {
    "where": lambda p, a, b: either(both(p, a), both(negate(p), b)),
    "minimum": both,
    "maximum": either,
}
SIZE_LEAVES = ("size", "index", "dim", "ndim", "axis", *vectors.SIZES)
SIZE_OPS = frozenset({*_SIZE_ARITHMETIC, *_SIZE_TESTS, *SIZE_LEAVES, "pow", "literal"})


class UnknownRankError(Exception):
    """The answer depends on the length of a run of axes."""


def ignore(condition: Condition, problem: str) -> None:
    """A `Need` for callers that want only the shape."""


def insist(condition: Condition, problem: str) -> None:
    """A `Need` that raises if a condition fails at every size."""
    if condition is False:
        raise IllFormedError(problem)


def read_size(term: Term, need: Need = ignore) -> Dim:
    """A size expression in normal form: a number if it has no names."""
    if term.op == "literal":
        return int(term.value)
    value, is_defined = _read_formula(term)
    need(is_defined, "a size is undefined")
    return value


def size_nodes(term: Term) -> list[Term]:
    """As `walk`, but a size such as `shape(x)[0]` is a leaf, whose array is not looked at."""
    return walk(term, stop=lambda node: node.op in SIZE_LEAVES)


@lru_cache(maxsize=4096)
def _read_formula(term: Term) -> tuple[Dim, Condition]:
    values: dict[Term, Dim] = {}
    defined: dict[Term, Condition] = {}
    for node in size_nodes(term):
        operands = [values.get(arg, arg) for arg in node.args]
        values[node] = _read_node(node, operands)
        defined[node] = _is_defined(node.op, operands, [defined.get(arg, True) for arg in node.args])
    return values[term], defined[term]


def _is_defined(op: str, operands: list[Any], parts: list[Condition]) -> Condition:
    if op == "where":
        return both(parts[0], either(negate(operands[0]), parts[1]), either(operands[0], parts[2]))
    if op in ("floordiv", "mod"):
        return both(negate(eq(operands[1], 0)), *parts)
    return both(op != "pow" or le(0, operands[1]), *parts)


def _read_node(node: Term, operands: list[Dim]) -> Dim:
    if node.op == "literal":
        # Numbers compared with each other take the domain's type, in which they may wrap or round.
        if node.dtype not in (INTEGER, BOOL):
            raise RulewrightError(f"a size depends on numbers of type {node.dtype}", "compare a size name instead")
        assert isinstance(node.value, int)
        return node.value
    if node.op == "ndim":
        return node if (rank := node.args[0].rank) is None else rank
    if node.op == "dim":
        return dim_at(node.args[0], node.axis)
    if node.op == "pow" and isinstance(operands[1], int) and operands[1] >= 0:
        return sizes.product([operands[0]] * operands[1])
    if node.op in ("and", "or", "not") and node.dtype is INTEGER:
        return _bitwise(node, *operands)
    if node.op in _ON_CONDITIONS and node.dtype is BOOL:
        return _ON_CONDITIONS[node.op](*operands)
    rule = _SIZE_ARITHMETIC.get(node.op) or _SIZE_TESTS.get(node.op)
    return rule(*operands) if rule else node


def _bitwise(node: Term, a: Dim, b: Dim = 0) -> Dim:
    """`&`, `|` or `~` on numbers, where they work by bit and are not the connectives of the same names."""
    if node.op == "not":
        return sizes.sub(-1, a)
    if isinstance(a, int) and isinstance(b, int):
        return a & b if node.op == "and" else a | b
    return sizes.node(node.op, a, b)


def dim_at(array: Term, axis: int) -> Dim:
    """The size of one axis; a `dim` term if a run of axes hides it."""
    with suppress(UnknownRankError, IndexError):
        dim = array.shape[position(array.shape, axis, ignore)]
        if isinstance(dim, int) or not dim.args or not any(map(is_run, walk(dim))):
            return dim
    return intern("dim", (array,), Attrs(axis=(axis,)), INTEGER, (), array.flaw)


def position(shape: Shape, axis: int, need: Need) -> int:
    """Where `axis` lies in the tuple `shape`."""
    if any(map(is_run, shape[: axis + 1] if axis >= 0 else shape[axis:])):
        raise UnknownRankError
    need(-len(shape) <= axis < len(shape), f"there is no axis {axis} at rank {len(shape)}")
    return axis if axis >= 0 or axis < -len(shape) else axis + len(shape)


def positions(shape: Shape, axes: tuple[int, ...] | None, need: Need) -> list[int]:
    if axes is None:
        return list(range(len(shape)))
    found = [position(shape, axis, need) for axis in axes]
    need(len(set(found)) == len(found), "an axis is repeated")
    return found


def fixed(term: Term) -> Shape:
    if term.rank is None:
        raise UnknownRankError
    return term.shape


def replaced(shape: Shape, at: int, *dims: Dim) -> Shape:
    return (*shape[:at], *dims, *shape[at + 1 :])


def at_rank(shape: Shape, rank: int) -> Shape:
    """`shape` with the leading axes of size 1 that bring it up to this rank."""
    return (*[1] * (rank - len(shape)), *shape)


def new_shape(args: Args, need: Need) -> Shape:
    dims = tuple(read_size(arg, need) for arg in args)
    for dim in dims:
        need(le(0, dim), "a size is negative")
    return dims


def broadcast(a: Shape, b: Shape, need: Need = ignore) -> Shape:
    """The shape that `a` and `b` broadcast to."""
    if a == b or not b:
        return a
    tail: list[Dim] = []
    while a and b and not is_run(a[-1]) and not is_run(b[-1]):
        x, y, a, b = a[-1], b[-1], a[:-1], b[:-1]
        if x != y:
            need(either(eq(x, y), eq(x, 1), eq(y, 1)), "the shapes do not broadcast")
        tail.append(sizes.broadcast(x, y))
    if a and b and a != b:
        a = (intern("axes", tuple(sorted(_sources(a) | _sources(b), key=order_key)), _BROADCAST, INTEGER),)
    return (*(a or b), *reversed(tail))


_BROADCAST = Attrs(data="broadcast")


def _sources(shape: Shape) -> set[Term]:
    if len(shape) == 1 and isinstance(run := shape[0], Term) and run.attrs == _BROADCAST:
        return set(run.args)
    return {sizes.node("shape", *shape)}


def fits(inner: Shape, outer: Shape) -> Condition:
    """When `inner` broadcasts into `outer`. With runs of axes, False means only "not known"."""
    conditions: list[Condition] = []
    while inner and outer and not is_run(inner[-1]) and not is_run(outer[-1]):
        x, y, inner, outer = inner[-1], outer[-1], inner[:-1], outer[:-1]
        conditions.append(either(eq(x, y), eq(x, 1)))
    if inner and inner != outer:
        conditions.append(bool(outer) and _sources(inner) <= _sources(outer))
    return both(*conditions)


def same(a: Shape, b: Shape) -> Condition:
    """When two shapes are equal. With runs of axes, False means only "not known"."""
    if len(a) != len(b):
        return False
    return both(*(x == y if is_run(x) or is_run(y) else eq(x, y) for x, y in zip(a, b, strict=True)))


# The condition behind each operator that compares the shapes of two arrays.
TESTS: dict[str, Callable[[Shape, Shape], Condition]] = {"same_shape": same, "fits": fits}


def read_query(node: Term) -> Dim | Condition:
    """The answer to a `dim`, an `ndim` or one of the `TESTS`, in terms of sizes."""
    return TESTS[node.op](node.args[0].shape, node.args[1].shape) if node.op in TESTS else read_size(node)


def scalar(args: Args, attrs: Attrs, need: Need) -> Shape:
    return ()


def elementwise(args: Args, attrs: Attrs, need: Need) -> Shape:
    shape = args[0].shape
    for arg in args[1:]:
        shape = broadcast(shape, arg.shape, need)
    return shape


def along(args: Args, attrs: Attrs, need: Need) -> Shape:
    """The shape rule of an operator that keeps the shape, and whose axes must exist."""
    if args[0].rank is not None:
        positions(args[0].shape, attrs.axis, need)
    return args[0].shape


def slice_parts(args: Args, length: Dim, need: Need = ignore) -> tuple[Dim, Dim, Dim]:
    """The first position, step and count of a `slice` with these operands, on an axis of this length."""
    start, stop, given = (None if arg.op == "none" else read_size(arg, need) for arg in args[1:])
    step = 1 if given is None else given
    need(negate(eq(step, 0)), "the step of a slice is zero")
    first, count = sizes.slice_range(length, start, stop, step)
    return first, step, count
