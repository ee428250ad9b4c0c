"""The matrix of a linear function, as a Jacobian or a Hessian needs it: how each linear operator acts on pieces."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rulewright.autodiff.algebra import Algebra, is_zero, permutation, uniform, zeros_like
from rulewright.autodiff.arrays import reduced_axes
from rulewright.autodiff.branches import cleaned
from rulewright.autodiff.formulas import written_with_arrays
from rulewright.autodiff.gathering import flattened, numbered
from rulewright.autodiff.linalg import exponential_slope, resolve
from rulewright.autodiff.pieces import Piece, Pieces
from rulewright.autodiff.reverse import linear_nodes
from rulewright.autodiff.transposes import branch_mask, kind
from rulewright.compile.contraction import elements
from rulewright.ir import sizes
from rulewright.ir.term import Dim, Term, literal
from rulewright.ops import NAMED, OPS
from rulewright.ops.build import apply, cast, make, rebuild
from rulewright.ops.labelled import Indexed, Label, combine, indexed, matmul_labels, spread
from rulewright.ops.matrices import trace_mask
from rulewright.ops.structure import block_of, block_offsets, padded

# What one piece of an operand's derivative adds to the node's.
Action = Callable[[Pieces, Term, int, Piece], Piece]


def matrix(algebra: Algebra, output: Term, variable: Term) -> Term:
    """The array, with the output's axes and then the variable's, by which `output` is linear in `variable`."""
    lowered = _lowered(algebra, output, variable)
    pieces = Pieces(algebra, variable.shape)
    known = {variable: [pieces.identity(variable.dtype)]}
    for node in linear_nodes([lowered], [variable]):
        parts = [(at, known[operand]) for at, operand in enumerate(node.args) if operand in known]
        if parts:
            known[node] = pieces.added((new for at, old in parts for new in _through(pieces, node, at, old)), node)
    return pieces.dense(known.get(lowered, []), lowered)


def _lowered(algebra: Algebra, output: Term, variable: Term) -> Term:
    done: dict[Term, Term] = {}
    for node in linear_nodes([output], [variable]):
        new = rebuild(node, [done.get(arg, arg) for arg in node.args])
        if new.op in LOWERED:
            new = LOWERED[new.op](algebra, new)
        elif new.args and not _has_action(new):
            new = written_with_arrays(algebra, new)
        done[node] = new
    return done.get(output, output)


def _has_action(node: Term) -> bool:
    if ACTIONS.get(node.op) is _moved:
        return len(reduced_axes(node)) == 1
    return kind(node) in ACTIONS or kind(node) in DENSE


def _through(pieces: Pieces, node: Term, at: int, old: list[Piece]) -> list[Piece]:
    name = kind(node)
    # A tie through a long list of positions would be larger than the matrix that it stands for.
    if name in DENSE and (name not in ACTIONS or elements(node.shape) > elements(pieces.shape)):
        return [pieces.whole(DENSE[name](pieces.algebra, node, pieces.dense(old, node.args[at])))]
    return [ACTIONS[name](pieces, node, at, piece) for piece in old]


def _aligned(node: Term, at: int, piece: Piece) -> Piece:
    rank = len(node.args[at].shape)
    return piece.renamed({axis: axis + len(node.shape) - rank for axis in range(rank)})


def _scaled(coefficient: Callable[[Algebra, Term, int], Term | None]) -> Action:
    def action(pieces: Pieces, node: Term, at: int, piece: Piece) -> Piece:
        piece, factor = _aligned(node, at, piece), coefficient(pieces.algebra, node, at)
        return piece if factor is None else pieces.times(piece, indexed(pieces.algebra, factor, range(len(node.shape))))

    return action


def _where(pieces: Pieces, node: Term, at: int, piece: Piece) -> Piece:
    algebra, piece = pieces.algebra, _aligned(node, at, piece)
    mask = indexed(algebra, branch_mask(node, at), range(len(node.shape)))
    inside = [each for each in piece.factors if {*each.labels} <= {*mask.labels} or not algebra.prune]
    others = [each for each in piece.factors if each not in inside]
    if not algebra.is_sparse(node.args[0]):
        others = [cleaned(algebra, each, mask) for each in others]
    masked = combine(algebra, "where", mask, pieces.product(inside, node.dtype), Indexed(literal(0, node.dtype), ()))
    return pieces.times(piece._replace(factors=tuple(others)), masked)


def _cast(pieces: Pieces, node: Term, at: int, piece: Piece) -> Piece:
    return piece._replace(factors=tuple(each._replace(term=cast(each.term, node.dtype)) for each in piece.factors))


def _sum(pieces: Pieces, node: Term, at: int, piece: Piece) -> Piece:
    shape, axes = node.args[0].shape, reduced_axes(node)
    piece = pieces.summed(piece, {axis: shape[axis] for axis in axes}, node.dtype)
    kept = [axis for axis in range(len(shape)) if node.attrs.keepdims or axis not in axes]
    return piece.renamed({old: new for new, old in enumerate(kept)})


def _matmul(pieces: Pieces, node: Term, at: int, piece: Piece) -> Piece:
    labels = matmul_labels(node)
    other = indexed(pieces.algebra, node.args[1 - at], labels[1 - at])
    piece = piece.renamed(dict(enumerate(labels[at])))
    return pieces.summed(pieces.times(piece, other), {"inner": node.args[0].shape[-1]}, node.dtype)


def _transpose(pieces: Pieces, node: Term, at: int, piece: Piece) -> Piece:
    return piece.renamed({old: new for new, old in enumerate(permutation(node))})


def _moved(pieces: Pieces, node: Term, at: int, piece: Piece) -> Piece:
    """An operator that picks elements along one axis acts on each factor and tie by itself."""
    algebra, axis = pieces.algebra, reduced_axes(node)[0]
    drops_axis = len(node.shape) < len(node.args[0].shape)
    # A second array operand is what new places are filled with, and in a derivative that is zero.
    fills = node.args[OPS[node.op].operands][1:]

    def move(x: Indexed) -> Indexed:
        if axis not in x.labels:
            return x
        operands = (x.term, *(literal(0, x.term.dtype) for _ in fills), *node.args[1 + len(fills) :])
        term = make(node.op, operands, node.attrs._replace(axis=(x.labels.index(axis),)))
        return indexed(algebra, term, [label for label in x.labels if label != axis or not drops_axis])

    moved = piece.changed(move)
    if fills and not any(axis in factor.labels for factor in piece.factors):
        ones = uniform(1, node.dtype, (node.args[0].shape[axis],))
        return pieces.times(moved, move(Indexed(ones, (axis,))))
    if drops_axis:
        return moved.renamed({later: later - 1 for later in range(axis + 1, len(node.shape) + 1)})
    return moved


def _reshape(pieces: Pieces, node: Term, at: int, piece: Piece) -> Piece:
    """Axes that keep their size at either end are renamed. Whatever has one of the others is reshaped."""
    algebra = pieces.algebra
    old, new = ([pair for pair in enumerate(each.shape) if pair[1] != 1] for each in (node.args[0], node))
    names: dict[Label, Label] = {}
    for end in (0, -1):
        while old and new and old[end][1] == new[end][1]:
            names[old.pop(end)[0]] = new.pop(end)[0]
    before, after = dict(old), dict(new)

    def reshaped(x: Indexed) -> Indexed:
        rest = {label: dim for label, dim in x.extents.items() if label not in before}
        if len(rest) == len(x.labels):
            return x.renamed(names)
        term = spread(algebra, x, [*before, *rest], (*before.values(), *rest.values()))
        term = algebra.reshape(term, (*after.values(), *rest.values()))
        return indexed(algebra, term, [*after, *(names.get(label, label) for label in rest)])

    return piece.changed(reshaped)


ACTIONS: dict[str, Action] = {
    **{op.name: _moved for op in NAMED if op.moves and op.linear and op.lanewise},
    "add": _scaled(lambda algebra, node, at: None),
    "broadcast_to": _scaled(lambda algebra, node, at: None),
    "sub": _scaled(lambda algebra, node, at: literal(-1, node.dtype) if at else None),
    "neg": _scaled(lambda algebra, node, at: literal(-1, node.dtype)),
    "mul": _scaled(lambda algebra, node, at: node.args[1 - at]),
    "div": _scaled(lambda algebra, node, at: algebra.div(literal(1, node.dtype), node.args[1])),
    "where": _where,
    "cast": _cast,
    "sum": _sum,
    "matmul": _matmul,
    "transpose": _transpose,
    "reshape": _reshape,
    "gather": _moved,
}


def _solved(algebra: Algebra, node: Term, dense: Term) -> Term:
    """The input's axes join the columns of the right side."""
    operand = node.args[1]
    inputs = dense.shape[len(operand.shape) :]
    rows = max(len(operand.shape) - 1, 1)
    columns = algebra.reshape(dense, (*dense.shape[:rows], sizes.product(dense.shape[rows:])))
    return algebra.reshape(apply("solve", node.args[0], columns), node.shape + inputs)


def _stacked(kernel: Callable[..., Term]) -> Callable[[Algebra, Term, Term], Term]:
    """For a kernel that is linear in its second operand. The input's axes go first, to make a stack of those."""

    def action(algebra: Algebra, node: Term, dense: Term) -> Term:
        axes, rank = range(len(dense.shape)), len(node.shape)
        stack = algebra.transpose(dense, (*axes[rank:], *axes[:rank]))
        return algebra.transpose(kernel(algebra, node.args[0], stack, *node.args[2:]), (*axes[-rank:], *axes[:-rank]))

    return action


def _scattered(algebra: Algebra, node: Term, dense: Term) -> Term:
    zeros = uniform(0, node.dtype, node.shape + dense.shape[len(node.args[1].shape) :])
    return rebuild(node, (zeros, dense, *node.args[2:]))


# Operators that mix elements act on the whole matrix, in which the input's axes come last.
DENSE: dict[str, Callable[[Algebra, Term, Term], Term]] = {
    "cumsum": lambda algebra, node, dense: algebra.like(node, dense),
    "gather": lambda algebra, node, dense: algebra.like(node, dense),
    "scatter_add": _scattered,
    "solve": _solved,
    "resolvent": _stacked(resolve),
    "frechet": _stacked(exponential_slope),
}


def _placed(algebra: Algebra, block: Term, offsets: Sequence[Dim], node: Term) -> Term:
    for axis, start in enumerate(offsets):
        after = sizes.sub(sizes.sub(node.shape[axis], start), block.shape[axis])
        block = algebra.realise(padded(block, start, after, axis))
    return block


def _concat(algebra: Algebra, node: Term) -> Term:
    blocks: list[Term] = []
    start: Dim = 0
    for block in node.args:
        blocks.append(_placed(algebra, block, [*[0] * node.axis, start], node))
        start = sizes.add(start, block.shape[node.axis])
    return algebra.total(blocks)


def _set_slice(algebra: Algebra, node: Term) -> Term:
    whole, block = node.args[:2]
    covered = _placed(algebra, uniform(1, node.dtype, block.shape), block_offsets(node), node)
    outside = algebra.select(apply("eq", covered, literal(0, node.dtype)), whole)
    return algebra.add(outside, _placed(algebra, block, block_offsets(node), node))


def _diag(algebra: Algebra, node: Term) -> Term:
    x = node.args[0]
    if len(x.shape) == 1:
        return algebra.mul(x, apply("eye", *node.shape, dtype=x.dtype))
    rows = block_of(x, 0, node.shape[0], x.shape[0], axis=0)
    square = algebra.realise(block_of(rows, 0, node.shape[0], x.shape[1], axis=1))
    return algebra.linear("sum", algebra.mul(square, apply("eye", *node.shape * 2, dtype=x.dtype)), axis=1)


def _trace(algebra: Algebra, node: Term) -> Term:
    return algebra.linear("sum", algebra.mul(node.args[0], algebra.realise(trace_mask(node))), axis=(0, 1))


def _gather(algebra: Algebra, node: Term) -> Term:
    """With one vector of positions along one axis."""
    (x, *indices), axes = node.args, reduced_axes(node)
    before, picked, after = x.shape[: axes[0]], x.shape[axes[0] : axes[-1] + 1], x.shape[axes[-1] + 1 :]
    places = apply("gather", numbered(algebra, picked), *indices, axis=range(len(axes))) if indices[1:] else indices[0]
    source = algebra.reshape(x, (*before, sizes.product(picked), *after))
    return algebra.reshape(apply("gather", source, flattened(algebra, places), axis=axes[0]), node.shape)


def _scatter_add(algebra: Algebra, node: Term) -> Term:
    """With zeros to add to."""
    x, updates, *indices = node.args
    if is_zero(updates):
        return x
    return algebra.add(x, rebuild(node, (zeros_like(x), updates, *indices)))


# Operators that are first written with the others.
LOWERED: dict[str, Callable[[Algebra, Term], Term]] = {
    "concat": _concat,
    "set_slice": _set_slice,
    "diag": _diag,
    "trace": _trace,
    "gather": _gather,
    "scatter_add": _scatter_add,
    "outer": lambda algebra, node: algebra.mul(algebra.reshape(node.args[0], (node.shape[0], 1)), node.args[1]),
}
