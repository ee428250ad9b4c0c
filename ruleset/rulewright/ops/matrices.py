"""Products and diagonals of matrices, and arrays that are made from sizes alone."""

from __future__ import annotations

from rulewright.ir import shapes, sizes
from rulewright.ir.shapes import Args, Need
from rulewright.ir.term import Attrs, Shape, Term
from rulewright.ops.notation import Expr, Indexed, Operand, loop, op, read, read_stretched, where
from rulewright.ops.record import DTYPE, NUMERIC, Parameter, X, Y
from rulewright.ops.structure import padded, structure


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


def _matmul_tangent(node: Term, dx: Expr, dy: Expr) -> Expr:
    return op("matmul", dx, node.args[1]) + op("matmul", node.args[0], dy)


def _outer_tangent(node: Term, dx: Expr, dy: Expr) -> Expr:
    def product(x: Operand, y: Operand) -> Expr:
        return op("reshape", x, node.shape[0], 1) * op("reshape", y, node.shape[1])

    return product(dx, node.args[1]) + product(node.args[0], dy)


def _trace(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x = args[0]
    shapes.position(x.shape, 1, need)
    return Indexed(x.shape[2:], lambda i: loop("add", [sizes.minimum(*x.shape[:2])], lambda k: read(x, k + k + i)))


def trace_mask(node: Term) -> Expr:
    """Ones at the elements that a `trace` sums, shaped to broadcast against its operand."""
    rows, columns, *rest = node.args[0].shape
    return op("reshape", op("eye", rows, columns, dtype=node.dtype), rows, columns, *[1] * len(rest))


def _diag(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x, shape = args[0], shapes.fixed(args[0])
    need(len(shape) in (1, 2), "`diag` takes a vector or a matrix")
    if len(shape) == 1:
        return Indexed(shape * 2, lambda i: where(op("eq", *i), read(x, i[:1]), 0))
    return Indexed((sizes.minimum(*shape),), lambda i: read(x, i * 2))


def _diag_transpose(node: Term, at: int, ct: Expr) -> Operand:
    shape = node.args[0].shape
    result: Operand = op("diag", ct)
    for axis, dim in enumerate(shape):
        result = padded(result, 0, sizes.sub(dim, node.shape[0]), axis)
    return result


def _eye(args: Args, attrs: Attrs, need: Need) -> Indexed:
    return Indexed(shapes.new_shape(args, need), lambda i: op("cast", op("eq", *i), dtype=attrs.dtype))


def _arange(args: Args, attrs: Attrs, need: Need) -> Indexed:
    return Indexed(shapes.new_shape(args, need), lambda i: op("cast", *i, dtype=attrs.dtype))


# fmt: off
RECORDS = [
    structure(
        "matmul", _matmul, X, Y, symbol="@", accepts=NUMERIC, onnx="MatMul", accumulates=True, continuous=True,
        ring=True, stacked=True, tangent=_matmul_tangent,
    ),
    structure(
        "outer", None, X, Y, accepts=NUMERIC, shape_rule=_outer, tangent=_outer_tangent,
        definition=lambda node, x, y: op("reshape", x, -1, 1) * op("reshape", y, 1, -1), exact_definition=True,
        cost=0.5, continuous=True, ring=True,
    ),
    structure(
        "trace", _trace, X, accepts=NUMERIC, onnx="Einsum", accumulates=True, continuous=True, ring=True,
        linear=True, transpose=lambda node, at, ct: op("broadcast_to", ct * trace_mask(node), *node.args[0].shape),
    ),
    structure("diag", _diag, X, transpose=_diag_transpose, onnx="Einsum", continuous=True, ring=True, linear=True),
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
