"""What PyTensor's operators mean, as terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Constant
from pytensor.scalar import upcast

from rulewright.engines.indexing import by_arrays, einsum, gathered, scattered
from rulewright.engines.pytensor import ENGINE, FUNCTIONS
from rulewright.engines.reader import Reader
from rulewright.engines.terms import DeclinedError, Subscript, at_most, axes_of, padded, require, static, subscripted
from rulewright.ir import shapes, sizes
from rulewright.ir.dtypes import BOOL, FLOAT64, DType
from rulewright.ir.term import Dim, Term, literal
from rulewright.ops import OPS
from rulewright.ops.build import NONE, apply, cast, make, rebuild, reshaped
from rulewright.rewrite.graph import ELEMENTWISE, arrays, uniform
from rulewright.rewrite.ranges import compare

TYPES = {dtype.name: dtype for dtype in ENGINE.types}
# Our operator for the class of each scalar operator. `pt.isnan` is a function around its own.
_SCALAR_OPS = {"IsNan": "isnan", "Clip": "clip"} | {
    type(getattr(pt, name).scalar_op).__name__: op
    for op, name in FUNCTIONS.items()
    if op in ELEMENTWISE and hasattr(getattr(pt, name, None), "scalar_op")
}


def meaning(reader: Reader, node: Any, dtype: DType, operands: Sequence[Term]) -> Term:
    """The term for an Apply node whose one result has the type `dtype`."""
    op = getattr(node.op, "core_op", node.op)
    name, is_batched = type(op).__name__, op is not node.op
    if not _is_pytensors(op) or name not in _READERS or (is_batched and name not in _BATCHED):
        raise DeclinedError("it is no operator of the rule language")
    return _READERS[name](_Node(reader, node, dtype), *operands)


def _is_pytensors(op: Any) -> bool:
    return type(op).__module__.startswith("pytensor.")


class _Node:
    """An Apply node whose result has the type `dtype`. Each public method reads one kind of operator."""

    def __init__(self, reader: Reader, node: Any, dtype: DType) -> None:
        self.reader, self.node, self.dtype = reader, node, dtype
        self.op = getattr(node.op, "core_op", node.op)

    def _size(self, x: Term) -> Dim:
        held = self.reader.constants.held(x)
        if not held:
            raise DeclinedError("the size is computed")
        return held[0]

    def _shape(self, given: Sequence[Term]) -> list[Dim]:
        """These sizes if they are known not to be negative, and else the result's own."""
        held = [self.reader.constants.held(x) for x in given]
        declared = self.reader.declared(self.node.outputs[0])[1]
        return [dims[0] if dims and at_most(0, dims[0]) else own for dims, own in zip(held, declared, strict=True)]

    def _equate(self, xs: Sequence[Term], axes: range) -> None:
        """PyTensor broadcasts only the axes that are known to have size 1. All others must be equal."""
        for axis in axes:
            dims = [x.shape[axis] for x, given in zip(xs, self.node.inputs, strict=True) if given.type.shape[axis] != 1]
            for pair in pairwise(dims):
                self.reader.equate(*pair)

    def elementwise(self, *xs: Term) -> Term:
        self._equate(xs, range(self.node.outputs[0].ndim))
        name = type(self.op.scalar_op).__name__
        if not _is_pytensors(self.op.scalar_op) or name not in (*_SCALAR_OPS, *_SCALAR_READERS):
            raise DeclinedError("it is no operator of the rule language")
        if name in _SCALAR_READERS:
            return _SCALAR_READERS[name](self.dtype, *xs)
        op = _SCALAR_OPS[name]
        common = TYPES[upcast(*(x.dtype.name for x in xs))] if OPS[op].result == "bool" else self.dtype
        args = [cast(x, BOOL if op == "where" and not at else common) for at, x in enumerate(xs)]
        if op == "clip" and not compare("le", self.reader.range_of(args[1]), self.reader.range_of(args[2])):
            raise DeclinedError("PyTensor's clip is not ours when the bounds cross")
        if op in ("add", "mul"):
            return reduce(lambda a, b: apply(op, a, b), args)
        found = apply(op, *args)
        whole = self._as_mean(*args) if op == "div" else _as_min(found)
        if whole is None or sizes.product(whole.shape) != sizes.product(found.shape):
            return found
        return reshaped(whole, found.shape)

    def _as_mean(self, total: Term, count: Term) -> Term | None:
        """`mean` is written as a sum over the product of its axes' sizes."""
        inner = _below(total, "reshape")
        if inner.op != "sum" or _is_written_number(self.node.inputs[1]):
            return None
        count = _below(count, "reshape", "broadcast_to", "cast")
        counted = count.value if count.op == "literal" else count
        wanted = sizes.product(inner.args[0].shape[axis] for axis in axes_of(inner))
        return make("mean", inner.args, inner.attrs) if counted == wanted else None

    def dimshuffle(self, x: Term) -> Term:
        order = self.op.new_order
        kept = [axis for axis in order if axis != "x"]
        dropped = [axis for axis in range(len(x.shape)) if axis not in kept]
        if len(kept) == len(order) and not dropped:
            return apply("transpose", x, axis=kept)
        moved = x if kept == sorted(kept) else apply("transpose", x, axis=[*kept, *dropped])
        for axis in dropped:
            self.reader.equate(1, x.shape[axis])
        return apply("reshape", moved, *(1 if axis == "x" else x.shape[axis] for axis in order))

    def dot(self, a: Term, b: Term) -> Term:
        self._equate((a, b), range(len(a.shape) - 2))
        return apply("matmul", cast(a, self.dtype), cast(b, self.dtype))

    def reduction(self, x: Term) -> Term:
        op = type(self.op).__name__.lower()
        # A result narrower than the operand is converted after the reduction, not before it.
        if self.dtype is not BOOL and not np.can_cast(x.dtype.name, self.dtype.name):
            raise DeclinedError("the rule language has no such reduction")
        return apply(op, cast(x, self.dtype), axis=self.op.axis)

    def scan(self, x: Term) -> Term:
        if x.dtype is BOOL or (self.op.axis is None and x.rank != 1):
            raise DeclinedError("the rule language has no such scan")
        return apply("cumsum" if self.op.mode == "add" else "cumprod", cast(x, self.dtype), axis=self.op.axis or 0)

    def softmax(self, x: Term) -> Term:
        axes = range(len(x.shape)) if self.op.axis is None else np.atleast_1d(self.op.axis).tolist()
        if len(axes) != 1:
            raise DeclinedError("the rule language takes one axis")
        return apply("softmax", cast(x, self.dtype), axis=axes)

    def sort(self, x: Term, axis: Term) -> Term:
        return apply("sort", x, axis=static(self._size(axis)))

    def alloc(self, x: Term, *dims: Term) -> Term:
        value = uniform(x)
        return apply("broadcast_to", value or x, *self._shape(dims))

    def reshape(self, x: Term, shape: Term) -> Term:
        declared = self.reader.declared(self.node.outputs[0])[1]
        pairs = zip(self.reader.constants.held(shape) or declared, declared, strict=True)
        return apply("reshape", x, *(dim if dim == -1 or at_most(0, dim) else own for dim, own in pairs))

    def _subscripts(self, indices: Sequence[Term]) -> dict[int, Subscript]:
        def part(position: int | None) -> Dim | None:
            return None if position is None else self._size(indices[position])

        items: dict[int, Subscript] = {}
        for axis, item in enumerate(self.op.idx_list):
            if not isinstance(item, slice):
                items[axis] = self._size(indices[item])
            elif item != slice(None):
                items[axis] = part(item.start), part(item.stop), part(item.step)
        return items or {0: (None, None, None)}

    def subtensor(self, x: Term, *indices: Term) -> Term:
        return subscripted(x, self._subscripts(indices))

    def set_subtensor(self, x: Term, block: Term, *indices: Term) -> Term:
        items, offsets = self._subscripts(indices), []
        if not self.op.set_instead_of_inc or block.rank != x.rank:
            raise DeclinedError("it adds, or broadcasts the block")
        for axis, (length, extent) in enumerate(zip(x.shape, block.shape, strict=True)):
            item = items.get(axis, (None, None, None))
            if not isinstance(item, tuple):
                raise DeclinedError("it drops an axis")
            bounds = (NONE if bound is None else sizes.as_term(bound) for bound in item)
            first, step, count = shapes.slice_parts((x, *bounds), length)
            if step != 1 or count != extent:
                raise DeclinedError("it skips, or broadcasts the block")
            offsets.append(first)
        return apply("set_slice", x, cast(block, x.dtype), *offsets)

    def _by_arrays(self, indices: Sequence[Term]) -> tuple[list[Term], int]:
        # The operators for one vector on the first axis may have no list.
        return by_arrays(
            [item if isinstance(item, slice) else indices[item] for item in getattr(self.op, "idx_list", [0])]
        )

    def gather(self, x: Term, *indices: Term) -> Term:
        return gathered(x, *self._by_arrays(indices))

    def scatter(self, x: Term, updates: Term, *indices: Term) -> Term:
        require(not getattr(self.op, "ignore_duplicates", False), "a position that occurs twice is added once")
        require(updates.dtype is x.dtype, "it adds in another type")
        op = "scatter" if self.op.set_instead_of_inc else "scatter_add"
        return scattered(op, x, updates, *self._by_arrays(indices), broadcasts=True)

    def position(self, x: Term) -> Term:
        axes = self.op.axis
        require(axes is None or len(axes) in (1, x.rank), "the rule language takes one axis, or all")
        # `argmin` is written as `argmax(-x)`, which on integers is something else at the least one.
        op, x = ("argmin", x.args[0]) if x.op == "neg" and x.dtype.is_float else ("argmax", x)
        return apply(op, x, axis=axes if axes and len(axes) == 1 else None, dtype=self.dtype)

    def einsum(self, *xs: Term) -> Term:
        return einsum(self.op.subscripts, [cast(x, self.dtype) for x in xs])

    def on_matrices(self, *xs: Term) -> Term:
        op = _ON_MATRICES[type(self.op).__name__]
        require(all(x.dtype is self.dtype for x in xs), "it converts its operands")
        require(op != "kron" or all(x.rank == 2 for x in xs), "it takes matrices")
        require(op != "cholesky" or self.op.lower, "the rule language has the lower factor")
        if op == "solve":
            require(self.op.assume_a == "gen", "it reads only part of the matrix")
            require(self.op.b_ndim == min(len(xs[1].shape), 2), "it takes a stack of vectors")
        return apply(op, *xs)

    def padding(self, x: Term, widths: Term, *values: Term) -> Term:
        given = self.reader.constants.array(widths)
        if self.op.pad_mode != "constant" or given is None:
            raise DeclinedError("the rule language pads with a constant")
        counts = np.broadcast_to(given, (len(x.shape), 2)).tolist()
        widened = [(axis, low, high) for axis, (low, high) in enumerate(counts)]
        return padded(cast(x, self.dtype), cast(values[0], self.dtype), widened)

    def join(self, axis: Term, *xs: Term) -> Term:
        return apply("concat", *(cast(x, self.dtype) for x in xs), axis=static(self._size(axis)))

    def diag(self, x: Term) -> Term:
        rank = 1 if type(self.op).__name__ == "AllocDiag" else 2
        if self.op.offset or x.rank != rank:
            raise DeclinedError("it is off the diagonal, or batched")
        return apply("diag", x)

    def eye(self, rows: Term, columns: Term, offset: Term) -> Term:
        if not _is_number(offset, 0):
            raise DeclinedError("it is off the diagonal")
        return apply("eye", *self._shape([rows, columns]), dtype=self.dtype)

    def arange(self, start: Term, stop: Term, step: Term) -> Term:
        if not _is_number(start, 0) or not _is_number(step, 1):
            raise DeclinedError("it does not count from 0")
        return apply("arange", *self._shape([stop]), dtype=self.dtype)

    def shape(self, x: Term) -> Term:
        if type(self.op).__name__ == "Shape":
            return self.reader.measured(self.node.inputs[0], x.shape, self.dtype)
        return self.reader.measured(self.node.inputs[0], (x.shape[self.op.i],), self.dtype, vector=False)

    def vector(self, *xs: Term) -> Term:
        if not xs:
            return self.reader.constants.of_array([], self.dtype)
        return apply("concat", *(apply("reshape", cast(x, self.dtype), 1) for x in xs), axis=0)


def _is_number(term: Term, value: int) -> bool:
    return term.op == "literal" and term.value == value


def _below(term: Term, *ops: str) -> Term:
    while term.op in ops:
        term = term.args[0]
    return term


def _is_written_number(value: Any) -> bool:
    """Whether this is a constant with axes added, and not a size that only happens to be known."""
    return isinstance(value.owner.inputs[0] if value.owner else value, Constant)


def _as_min(node: Term) -> Term | None:
    """`min` is written as `-max(-x)`, which on integers is something else at the least one."""
    inner = _below(node.args[0], "reshape") if node.op == "neg" else node
    if inner.op != "max" or inner.args[0].op != "neg" or not inner.dtype.is_float:
        return None
    return make("min", inner.args[0].args, inner.attrs)


def _second(dtype: DType, model: Term, value: Term) -> Term:
    """`value` in the shape of `model`, which is how `zeros_like` and `ones_like` are written."""
    shape, fill = shapes.broadcast(model.shape, value.shape), uniform(value)
    if model.dtype is dtype and model.shape == shape:
        for op, number in (("zeros_like", 0), ("ones_like", 1)):
            if fill is literal(number, dtype):
                return apply(op, model)
    return apply("broadcast_to", fill or value, *shape)


def _cast(dtype: DType, x: Term) -> Term:
    """PyTensor's padding gives floatX whatever it is given, so users cast its result back to a narrower float."""
    if OPS[x.op].moves and x.dtype is FLOAT64 and dtype.is_float:
        parts = arrays(x)
        narrow = [part.args[0] if part.op == "cast" else part for part in parts]
        if narrow[0].dtype is dtype and all(part.dtype is dtype or not part.shape for part in narrow):
            kept = (own if own.dtype is dtype else cast(part, dtype) for own, part in zip(narrow, parts, strict=True))
            return rebuild(x, [*kept, *x.args[len(parts) :]])
    return apply("cast", x, dtype=dtype)


_SCALAR_READERS: dict[str, Callable[..., Term]] = {
    "Cast": _cast,
    "Identity": lambda dtype, x: x,
    "Sqr": lambda dtype, x: apply("pow", x, literal(2, dtype)),
    "Reciprocal": lambda dtype, x: apply("div", literal(1, dtype), cast(x, dtype)),
    "Second": _second,
}
_ON_MATRICES = {"MatrixInverse": "inv", "Det": "det", "Solve": "solve", "Cholesky": "cholesky"}
_ON_MATRICES |= {"KroneckerProduct": "kron", "BlockDiagonal": "block_diag"}
# These mean on a stack what ours do.
_BATCHED = {"Dot", *_ON_MATRICES} - {"KroneckerProduct"}
_READERS: dict[str, Callable[..., Term]] = {
    **dict.fromkeys(_ON_MATRICES, _Node.on_matrices),
    **dict.fromkeys(("AdvancedSubtensor", "AdvancedSubtensor1"), _Node.gather),
    **dict.fromkeys(("AdvancedIncSubtensor", "AdvancedIncSubtensor1"), _Node.scatter),
    "Argmax": _Node.position,
    "Einsum": _Node.einsum,
    "Elemwise": _Node.elementwise,
    "DimShuffle": _Node.dimshuffle,
    "Dot": _Node.dot,
    **dict.fromkeys(("Sum", "Prod", "Max", "Min", "Any", "All"), _Node.reduction),
    "CumOp": _Node.scan,
    "Softmax": _Node.softmax,
    "SortOp": _Node.sort,
    "Alloc": _Node.alloc,
    "Reshape": _Node.reshape,
    "Subtensor": _Node.subtensor,
    "IncSubtensor": _Node.set_subtensor,
    "Pad": _Node.padding,
    "Join": _Node.join,
    **dict.fromkeys(("AllocDiag", "ExtractDiag"), _Node.diag),
    "Eye": _Node.eye,
    "ARange": _Node.arange,
    **dict.fromkeys(("Shape", "Shape_i"), _Node.shape),
    "MakeVector": _Node.vector,
    **dict.fromkeys(("ScalarFromTensor", "TensorFromScalar"), lambda node, x: x),
}
