"""Matrices with a pattern: triangles, diagonal blocks and Kronecker products."""

from __future__ import annotations

from functools import reduce
from typing import Any

from rulewright.ir import shapes, sizes
from rulewright.ir.shapes import Args, Need, at_rank
from rulewright.ir.term import Attrs, Dim, Term
from rulewright.ops.notation import Expr, Indexed, Operand, index_at, inside, op, read, read_stretched, where
from rulewright.ops.record import NUMERIC, FormulaRule, Op, Parameter, X, Y
from rulewright.ops.structure import block_of, structure, summed_to


def _triangle(keeps: str) -> FormulaRule:
    """`keeps` compares a column with the row's place on the diagonal `k`. As in NumPy, a vector stands for each row."""

    def formula(args: Args, attrs: Attrs, need: Need) -> Indexed:
        x, k = args[0], shapes.read_size(args[1], need)
        need(bool(x.shape), "a scalar has no triangle")
        if any(map(sizes.is_run, x.shape[-2:])):
            raise shapes.UnknownRankError
        shape = x.shape * 2 if len(x.shape) == 1 else x.shape
        return Indexed(shape, lambda i: where(op(keeps, i[-1], i[-2] + k), read(x, i[-len(x.shape) :]), 0))

    return formula


def _kron(args: Args, attrs: Attrs, need: Need) -> Indexed:
    rank = max(len(shapes.fixed(arg)) for arg in args)
    pairs = list(zip(*(at_rank(arg.shape, rank) for arg in args), strict=True))

    def element(i: tuple[Expr, ...]) -> Expr:
        places = [index_at(position, pair) for position, pair in zip(i, pairs, strict=True)]
        x, y = (read(arg, [place[at] for place in places[rank - len(arg.shape) :]]) for at, arg in enumerate(args))
        return x * y

    return Indexed(tuple(sizes.mul(*pair) for pair in pairs), element)


def _block_diag(args: Args, attrs: Attrs, need: Need) -> Indexed:
    """As in SciPy, a scalar or a vector is a block of one row, and axes before the last two broadcast."""
    if any(sizes.is_run(dim) for arg in args for dim in arg.shape[-2:]):
        raise shapes.UnknownRankError
    blocks = [at_rank(arg.shape[-2:], 2) for arg in args]
    batch = reduce(lambda a, b: shapes.broadcast(a, b, need), (arg.shape[:-2] for arg in args))

    def element(i: tuple[Expr, ...], at: int = 0) -> Operand:
        if at == len(args):
            return 0
        *lead, row, column = i
        rows, columns = blocks[at]
        own = read_stretched(args[at], i, (*batch, rows, columns))
        return where(inside((row, column), blocks[at]), own, element((*lead, row - rows, column - columns), at + 1))

    return Indexed((*batch, *(reduce(sizes.add, extents) for extents in zip(*blocks, strict=True))), element)


def _triangle_transpose(node: Term, at: int, ct: Expr) -> Operand:
    return summed_to(op(node.op, ct, node.args[1]), node.shape, node.args[0].shape)


def _kron_transpose(node: Term, at: int, ct: Expr) -> Operand:
    """Each axis is split in two, one for each operand, and those of the other operand are summed over."""
    rank = len(node.shape)
    split = [dim for pair in zip(*(at_rank(arg.shape, rank) for arg in node.args), strict=True) for dim in pair]
    other = op("reshape", node.args[1 - at], *(1 if axis % 2 == at else dim for axis, dim in enumerate(split)))
    products = op("reshape", ct, *split) * other
    total = op("sum", products, axis=tuple(range(1 - at, 2 * rank, 2))) if rank else products
    return op("reshape", total, *node.args[at].shape)


def _block_diag_transpose(node: Term, at: int, ct: Operand) -> Operand:
    blocks = [at_rank(arg.shape[-2:], 2) for arg in node.args]
    for axis in (-2, -1):
        earlier: list[Dim] = [0, *(block[axis] for block in blocks[:at])]
        start = reduce(sizes.add, earlier)
        ct = block_of(ct, start, blocks[at][axis], node.shape[axis], axis)
    return summed_to(ct, (*node.shape[:-2], *blocks[at]), node.args[at].shape)


def _record(name: str, formula: FormulaRule, *signature: Parameter, **fields: Any) -> Op:
    usual: dict[str, Any] = {"linear": True}
    return structure(name, formula, *signature, hideable=True, continuous=True, ring=True, **usual | fields)


_DIAGONAL = Parameter("k", "index", optional=True, default=0)
RECORDS = [
    _record("tril", _triangle("le"), X, _DIAGONAL, onnx="Trilu", transpose=_triangle_transpose, stacked=True),
    _record("triu", _triangle("ge"), X, _DIAGONAL, onnx="Trilu", transpose=_triangle_transpose, stacked=True),
    _record(
        "kron",
        _kron,
        X,
        Y,
        accepts=NUMERIC,
        linear=False,
        multilinear=True,
        transpose=_kron_transpose,
        cost=0.5,
        pytensor="linalg.kron",
    ),
    _record(
        "block_diag",
        _block_diag,
        Parameter("blocks", "arrays", spread=True),
        transpose=_block_diag_transpose,
        numpy="",
        own_kernel=True,
        pytensor="linalg.block_diag",
    ),
]
