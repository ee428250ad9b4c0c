"""Writing an expression as ONNX nodes that the model's opset has."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from rulewright.export.runtime.dims import DeclinedError, Dim, at_most, ranked, same_shape, same_size, settled, static
from rulewright.export.runtime.driver import Step, written_size
from rulewright.export.runtime.expr import Expr, axes_of, make, moved_ones, number, postorder
from rulewright.export.runtime.onnx_read import ONNX_TYPES
from rulewright.export.runtime.onnx_support import has_attribute, has_kernel, standard_problem
from rulewright.export.runtime.onnx_table import ONNX_ELEMENTWISE, ONNX_INTEGER, ONNX_REDUCTIONS
from rulewright.export.runtime.values import INTEGER_TYPES, Value, as_type, is_float

_END = 2**63 - 1
_MOVES = ("cast", "concat", "reshape", "slice", "take", "transpose", "broadcast_to", "zeros_like", "ones_like")


class Draft(NamedTuple):
    """A node that is not in the graph yet. An input is a value of the graph, or the position of an earlier draft."""

    op_type: str
    inputs: tuple[Any, ...]
    attributes: dict[str, Any]


def onnx_tensor(value: Value, dtype: str) -> Any:
    return numpy_helper.from_array(np.asarray(value, helper.tensor_dtype_to_np_dtype(ONNX_TYPES[dtype])))


def draft_onnx(step: Step, opset: int) -> list[Draft]:
    """The nodes of a step's result. The last one gives it, and is an Identity if the graph holds it already."""
    writer = _OnnxWriter(step, opset)
    result = writer.write(step.result)
    if not isinstance(result, int) or result != len(writer.drafts) - 1:
        writer.node("Identity", result)
    return _needed(writer.drafts)


def _needed(drafts: list[Draft]) -> list[Draft]:
    """The drafts that the last one reads. A uniform array, for one, is written without its operand."""
    used = {len(drafts) - 1}
    for at in reversed(range(len(drafts))):
        used.update(x for x in drafts[at].inputs if at in used and isinstance(x, int))
    places = {old: new for new, old in enumerate(sorted(used))}
    moved = ((drafts[at], [places[x] if isinstance(x, int) else x for x in drafts[at].inputs]) for at in places)
    return [draft._replace(inputs=tuple(inputs)) for draft, inputs in moved]


class _OnnxWriter:
    def __init__(self, step: Step, opset: int) -> None:
        self.step, self.opset = step, opset
        # A model that does so is meant for a runtime that has the kernels.
        self.computes_in_bfloat16 = step.root.op not in _MOVES
        self.drafts: list[Draft] = []
        self.written: dict[Expr, Any] = {}

    def write(self, root: Expr) -> Any:
        for expr in postorder(root):
            if expr not in self.written:
                self.written[expr] = self._top(expr)
        return self.written.get(root, root.source)

    def node(self, op_type: str, *inputs: Any, on: str = "int64", **attributes: Any) -> int:
        """`on` is the element type of the operands, which the operator must take in this opset."""
        if problem := standard_problem(op_type, self.opset, on, len(inputs), attributes):
            raise DeclinedError(problem)
        if not has_kernel(op_type, self.opset, on) and not (on == "bfloat16" and self.computes_in_bfloat16):
            raise DeclinedError(f"onnxruntime has no {op_type} for {on}")
        if self.opset < 11 and min(np.ravel(attributes.get("axes", attributes.get("axis", 0)))) < 0:
            raise DeclinedError("axes count from the end only from opset 11")
        self.drafts.append(Draft(op_type, inputs, attributes))
        return len(self.drafts) - 1

    def constant(self, value: Any, dtype: str = "int64") -> int:
        value = np.asarray(value)
        if self.opset < 9 and not is_float(dtype) and np.all(np.abs(value.astype(float)) < 2**53):
            # A Constant holds only floats there.
            return self.node("Cast", self.constant(value, "float64"), on="float64", to=ONNX_TYPES[dtype])
        return self.node("Constant", on=dtype, value=onnx_tensor(value, dtype))

    def sizes(self, dims: Sequence[Dim]) -> Any:
        """A vector of sizes. Those that are not known are read from the graph."""
        dims = [settled(dim) for dim in dims]
        if all(isinstance(dim, int) for dim in dims):
            return self.constant(dims)
        parts = [self._size(dim) for dim in dims]
        return parts[0] if len(parts) == 1 else self.node("Concat", *parts, axis=0)

    def _size(self, dim: Dim) -> Any:
        return written_size(
            self.step,
            dim,
            lambda x, axis: self.node("Gather", self.node("Shape", x), self.constant([axis])),
            lambda count: self.constant([count]),
            lambda op, a, b: self.node(ONNX_ELEMENTWISE[op], a, b),
        )

    def scalar_size(self, dim: Dim | None) -> Any:
        dim = settled(dim or 0)
        return self.constant(dim) if isinstance(dim, int) else self.node("Reshape", self._size(dim), self.constant([]))

    def with_axes(self, op_type: str, x: Any, axes: Sequence[int], **more: Any) -> int:
        """Axes were an attribute before they became an operand."""
        if has_attribute(op_type, self.opset, "axes"):
            return self.node(op_type, x, axes=list(axes), **more)
        return self.node(op_type, x, self.constant(axes), **more)

    def _top(self, expr: Expr) -> Any:
        if expr.dtype not in ONNX_TYPES:
            raise DeclinedError("ONNX has no such type")
        if expr.value is not None:
            return self.constant(expr.value, expr.dtype)
        special = getattr(self, f"_write_{expr.op}", None)
        if special is not None:
            return special(expr)
        if expr.op in ONNX_REDUCTIONS:
            return self._reduction(expr)
        return self._elementwise(expr)

    def operands(self, expr: Expr) -> list[Any]:
        return [self.write(arg) for arg in expr.args]

    def _elementwise(self, expr: Expr) -> Any:
        op, on = expr.op, expr.args[-1].dtype if expr.args else ""
        op = {"minimum": "and", "maximum": "or"}.get(op, op) if on == "bool" else op
        op = "tdiv" if op == "floordiv" and on.startswith("uint") else op
        op_type = (ONNX_INTEGER.get(op) if on in INTEGER_TYPES else None) or ONNX_ELEMENTWISE.get(op)
        if op_type is None:
            raise DeclinedError(f"ONNX has no {op} on {on}")
        if op_type in ("Min", "Max") and self.opset < 8 and not same_shape(*(arg.shape for arg in expr.args)):
            raise DeclinedError("Min and Max broadcast only from opset 8")
        return self.node(op_type, *self.operands(expr), on=on)

    def _reduction(self, expr: Expr) -> Any:
        op_type = ONNX_REDUCTIONS[expr.op]
        [x] = self.operands(expr)
        more: dict[str, Any] = {"keepdims": int(expr.keepdims), "on": expr.dtype}
        if expr.axis == ():
            raise DeclinedError("no axes would mean all of them")
        return self.node(op_type, x, **more) if expr.axis is None else self.with_axes(op_type, x, expr.axis, **more)

    def _write_size(self, expr: Expr) -> Any:
        return self.node("Cast", self.scalar_size(expr.sizes[0]), to=ONNX_TYPES[expr.dtype])

    def _write_cast(self, expr: Expr) -> Any:
        return self.node("Cast", *self.operands(expr), to=ONNX_TYPES[expr.dtype])

    def _write_ne(self, expr: Expr) -> Any:
        return self.write(make("not", make("eq", *expr.args)))

    def _write_relu(self, expr: Expr) -> Any:
        if is_float(expr.dtype):
            return self._elementwise(expr)
        return self.write(make("maximum", *expr.args, number(0, expr.dtype)))

    def _write_pow(self, expr: Expr) -> Any:
        if is_float(expr.dtype):
            return self._elementwise(expr)
        if expr.args[1].shape != () or expr.args[1].fill not in (2, 3):
            raise DeclinedError("runtimes compute integer powers in floats")
        return self.write(reduce(lambda a, b: make("mul", a, b), [expr.args[0]] * int(expr.args[1].span.low)))

    def _write_mod(self, expr: Expr) -> Any:
        if expr.op == "mod" and is_float(expr.dtype):
            raise DeclinedError("Mod floors only on integers")
        return self.node("Mod", *self.operands(expr), on=expr.dtype, fmod=int(expr.op == "tmod"))

    def _write_shl(self, expr: Expr) -> Any:
        direction = "LEFT" if expr.op == "shl" else "RIGHT"
        return self.node("BitShift", *self.operands(expr), on=expr.dtype, direction=direction)

    def _write_clip(self, expr: Expr) -> Any:
        x, low, high = expr.args
        if low.shape == high.shape == () and has_kernel("Clip", self.opset, expr.dtype) and self.opset >= 11:
            return self.node("Clip", *self.operands(expr), on=expr.dtype)
        if expr is self.step.result and self.step.root.op == "minimum":
            raise DeclinedError("Clip takes scalar bounds, so nothing would change")
        return self.write(make("minimum", make("maximum", x, low), high))

    def _write_zeros_like(self, expr: Expr) -> Any:
        known = isinstance(expr.shape, tuple) and all(isinstance(settled(dim), int) for dim in expr.shape)
        shape = self.sizes(ranked(expr.shape)) if known else self.node("Shape", *self.operands(expr))
        return self._uniform(shape, as_type(expr.op == "ones_like", expr.dtype), expr.dtype)

    _write_tmod, _write_shr, _write_ones_like = _write_mod, _write_shl, _write_zeros_like

    def _uniform(self, shape: Any, fill: Value, dtype: str) -> Any:
        return self.node("ConstantOfShape", shape, on=dtype, value=onnx_tensor(fill.reshape(1), dtype))

    def _write_broadcast_to(self, expr: Expr) -> Any:
        shape = self.sizes(ranked(expr.shape))
        if expr.fill is not None:
            return self._uniform(shape, expr.fill, expr.dtype)
        return self.node("Expand", *self.operands(expr), shape, on=expr.dtype)

    def _write_cumsum(self, expr: Expr) -> Any:
        return self.node("CumSum", *self.operands(expr), self.constant(axes_of(expr)[0]), on=expr.dtype)

    def _write_softmax(self, expr: Expr) -> Any:
        [axis] = axes_of(expr)
        if self.opset < 13 and axis != expr.rank - 1:
            raise DeclinedError("old opsets flatten the axes from here on")
        return self.node("Softmax", *self.operands(expr), on=expr.dtype, axis=axis)

    def _write_matmul(self, expr: Expr) -> Any:
        a, b = expr.args
        if a.op == "transpose" and b.rank == 1 and a.rank > 1:
            # onnxruntime's optimiser gets `A.T @ v` wrong, and `v @ A` is the same.
            if a.rank > 2 or a.axis is not None:
                raise DeclinedError("onnxruntime miscomputes a transposed operand times a vector")
            a, b = b, a.args[0]
        return self.node("MatMul", self.write(a), self.write(b), on=expr.dtype)

    def _write_transpose(self, expr: Expr) -> Any:
        known = isinstance(expr.args[0].shape, tuple) and expr.args[0].shape
        perm: dict[str, Any] = {"perm": list(axes_of(expr))} if known or expr.axis else {}
        return self.node("Transpose", *self.operands(expr), **perm)

    def _write_reshape(self, expr: Expr) -> Any:
        [x], dims, moved = self.operands(expr), [settled(dim or 0) for dim in expr.sizes], moved_ones(expr)
        if all(dim == -1 or at_most(1, dim) for dim in dims):
            return self.node("Reshape", x, self.sizes(dims))
        if moved is None:
            # Without `allowzero`, a size of 0 would copy that of the operand.
            more: dict[str, Any] = {} if -1 in dims else {"allowzero": 1}
            return self.node("Reshape", x, self.sizes(dims), **more)
        for op_type, axes in zip(("Squeeze", "Unsqueeze"), moved, strict=True):
            x = self.with_axes(op_type, x, axes) if axes else x
        return x

    def _write_concat(self, expr: Expr) -> Any:
        return self.node("Concat", *self.operands(expr), axis=axes_of(expr)[0])

    def _write_slice(self, expr: Expr) -> Any:
        start, stop, step = expr.sizes
        stride = 1 if step is None else static(step)
        if stride < 0 and start is not None and static(start) < -1:
            raise DeclinedError("ONNX clamps such a start in another way")
        first, last = (0, _END) if stride > 0 else (-1, -_END)
        parts = [first if start is None else start, last if stop is None else stop, axes_of(expr)[0], stride]
        return self.node("Slice", *self.operands(expr), *(self.sizes([part]) for part in parts))

    def _write_flip(self, expr: Expr) -> Any:
        [x], axes = self.operands(expr), list(axes_of(expr))
        parts = [[-1] * len(axes), [-_END] * len(axes), axes, [-1] * len(axes)]
        return self.node("Slice", x, *map(self.constant, parts)) if axes else x

    def _write_take(self, expr: Expr) -> Any:
        if self.opset < 11 and not at_most(0, expr.sizes[0] or 0):
            raise DeclinedError("positions count from the end only from opset 11")
        return self.node("Gather", *self.operands(expr), self.scalar_size(expr.sizes[0]), axis=axes_of(expr)[0])

    def _write_pad(self, expr: Expr) -> Any:
        x, value = self.operands(expr)
        pads = [(count or 0) if at in axes_of(expr) else 0 for count in expr.sizes for at in range(expr.rank)]
        return self.node("Pad", x, self.sizes(pads), value, on=expr.dtype)

    def _write_arange(self, expr: Expr) -> Any:
        counted = self.node("Range", self.constant(0), self.scalar_size(expr.sizes[0]), self.constant(1))
        return counted if expr.dtype == "int64" else self.node("Cast", counted, to=ONNX_TYPES[expr.dtype])

    def _write_eye(self, expr: Expr) -> Any:
        eye = self.node("EyeLike", self._uniform(self.sizes(ranked(expr.shape)), as_type(0, "float32"), "float32"))
        return eye if expr.dtype == "float32" else self.node("Cast", eye, to=ONNX_TYPES[expr.dtype])

    def _write_diag(self, expr: Expr) -> Any:
        [x] = expr.args
        if x.rank == 1:
            on_diagonal = make("eye", sizes=ranked(expr.shape), dtype="bool")
            return self.write(make("where", on_diagonal, x, number(0, x.dtype)))
        if x.rank != 2 or not same_size(*ranked(x.shape)):
            raise DeclinedError("Einsum takes the diagonal of a square matrix")
        return self.node("Einsum", self.write(x), on=x.dtype, equation="ii->i")

    def _write_trace(self, expr: Expr) -> Any:
        return self.write(make("sum", make("diag", *expr.args)))
