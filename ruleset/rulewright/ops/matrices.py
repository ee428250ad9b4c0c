"""Products and diagonals of matrices, and arrays that are made from sizes alone."""

from __future__ import annotations

from rulewright.ir import shapes, sizes
from rulewright.ir.shapes import Args, Need
from rulewright.ir.term import Attrs, Shape
from rulewright.ops.notation import Expr, Indexed, loop, op, read, read_stretched, where
from rulewright.ops.record import DTYPE, NUMERIC, Parameter, X, Y
from rulewright.ops.structure import structure


def _matmul(args: Args, attrs: Attrs, need: Need) -> Indexed:
    a, b = args[0].shape, args[1].shape
    need(bool(a and b), "`@` does not take a scalar")
    if any(map(sizes.is_run, a[-2:] + b[-2:])):
        raise shapes.UnknownRankError
    need(sizes.eq(a[-1], b[-2] if len(b) > 1 else b[0]), "the inner sizes of `@` differ")
    batch = shapes.broadcast(a[:-2], b[:-2], need)
    rows, columns = a[-2:-1], b[-1:] if len(b) > 1 else ()

    def product(i: tuple[Expr, ...], k: tuple[Expr, ...]) -> Expr:
        cut = len(batch) + len(rows)
        left = read_stretched(args[0], (*i[:cut], *k), (*batch, *a[-2:]))
        right = read_stretched(args[1], (*i[: len(batch)], *k, *i[cut:]), (*batch, *b[-2:]))
        return left * right

    return Indexed((*batch, *rows, *columns), lambda i: loop("add", a[-1:], lambda k: product(i, k)))


def _outer(args: Args, attrs: Attrs, need: Need) -> Shape:
    return sizes.product(shapes.fixed(args[0])), sizes.product(shapes.fixed(args[1]))


def _trace(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x = args[0]
    shapes.position(x.shape, 1, need)
    return Indexed(x.shape[2:], lambda i: loop("add", [sizes.minimum(*x.shape[:2])], lambda k: read(x, k + k + i)))


def _diag(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x, shape = args[0], shapes.fixed(args[0])
    need(len(shape) in (1, 2), "`diag` takes a vector or a matrix")
    if len(shape) == 1:
        return Indexed(shape * 2, lambda i: where(op("eq", *i), read(x, i[:1]), 0))
    return Indexed((sizes.minimum(*shape),), lambda i: read(x, i * 2))


def _eye(args: Args, attrs: Attrs, need: Need) -> Indexed:
    return Indexed(shapes.new_shape(args, need), lambda i: op("cast", op("eq", *i), dtype=attrs.dtype))


def _arange(args: Args, attrs: Attrs, need: Need) -> Indexed:
    return Indexed(shapes.new_shape(args, need), lambda i: op("cast", *i, dtype=attrs.dtype))


# fmt: off
RECORDS = [
    structure(
        "matmul", _matmul, X, Y, symbol="@", accepts=NUMERIC, onnx="MatMul", accumulates=True, continuous=True,
        ring=True,
    ),
    structure(
        "outer", None, X, Y, accepts=NUMERIC, shape_rule=_outer,
        definition=lambda node, x, y: op("reshape", x, -1, 1) * op("reshape", y, 1, -1), exact_definition=True,
        cost=0.5, continuous=True, ring=True,
    ),
    structure(
        "trace", _trace, X, accepts=NUMERIC, onnx="Einsum", accumulates=True, continuous=True, ring=True,
        linear=True,
    ),
    structure("diag", _diag, X, onnx="Einsum", continuous=True, ring=True, linear=True),
    structure(
        "eye", _eye, Parameter("rows", "size"), Parameter("columns", "size", optional=True), DTYPE,
        result="attrs", onnx="EyeLike", continuous=True, ring=True,
    ),
    structure(
        "arange", _arange, Parameter("size", "size"), DTYPE, result="attrs", onnx="Range", continuous=True,
        ring=True,
    ),
]
# fmt: on
