"""Writing terms as ONNX nodes."""

from __future__ import annotations

from typing import Any

from rulewright.engines.onnx.drafts import Draft
from rulewright.engines.onnx.meanings import diagonal_positions
from rulewright.engines.onnx.standard import END, TYPE_CODES, has_attribute, takes_type
from rulewright.engines.onnx.tensor_writer import TensorWriter
from rulewright.engines.spellings import respelled
from rulewright.engines.terms import DeclinedError, at_most, axes_of, moved_ones, ranked, sizes_of, static
from rulewright.ir.dtypes import FLOAT32, INT64
from rulewright.ir.term import Dim, Term
from rulewright.ops import OPS
from rulewright.ops.expand import definition
from rulewright.rewrite.graph import arrays, uniform

# Other words for what cannot be written as it stands, in types of these kinds. The test suite proves each.
REWORDINGS = {
    "x != y => ~(x == y)": "float int uint bool",
    "minimum(x, y) => x & y in bool": "bool",
    "maximum(x, y) => x | y in bool": "bool",
    "x // y => tdiv(x, y)": "uint",
    "x ** 2 => x * x": "int uint",
    "x ** 3 => x * x * x": "int uint",
    "A.T @ v => v @ A for A[m, n], v[m]": "float int uint",
    "diag(v) => where(cast(eye(n), bool), v, 0) for v[n]": "float int uint",
}


class OnnxWriter(TensorWriter):
    """Writes every operator that ONNX has."""

    def can_write(self, node: Term) -> bool:
        trial = _Trial(self.opset, self.reader)
        # A rewording may reach one level further down.
        trial.values = {part: "operand" for operand in arrays(node) for part in (operand, *arrays(operand))}
        try:
            trial.value(node)
        except DeclinedError:
            return False
        return True

    def reworded(self, node: Term) -> Term | None:
        kind = arrays(node)[-1].dtype.kind if arrays(node) else ""
        texts = tuple(text for text, kinds in REWORDINGS.items() if kind in kinds.split())
        found = next(respelled(texts, node), None) or super().reworded(node)
        return found if found or self.cautious else definition(node, floats_too=True)

    def node(self, term: Term, *operands: Any) -> Any:
        if term.dtype not in TYPE_CODES:
            raise DeclinedError("ONNX has no such type")
        write = getattr(self, f"_write_{term.op}", None) or getattr(self, f"_write_{OPS[term.op].family}", None)
        if write is None or not (OPS[term.op].onnx or hasattr(self, f"_write_{term.op}")):
            raise DeclinedError(f"ONNX has no {term.op}")
        return write(term, *operands)

    def _write_elementwise(self, term: Term, *operands: Any) -> Any:
        op_type = OPS[term.op].onnx
        if term.op in ("and", "or", "xor", "not") and term.dtype.is_word:
            return self.draft(f"Bitwise{op_type}", term.dtype, *operands)
        if op_type in ("Min", "Max") and self.opset < 8 and term.args[0].shape != term.args[1].shape:
            raise DeclinedError("it does not broadcast in old opsets")
        if term.op == "pow" and term.dtype.is_word and self.cautious:
            raise DeclinedError("runtimes compute integer powers in floats")
        if term.op == "tdiv" and term.dtype.is_float:
            raise DeclinedError("Div truncates only integers")
        return self._like(term, *operands)

    def _write_reduction(self, term: Term, x: Any) -> Any:
        keepdims = int(term.attrs.keepdims)
        if term.attrs.axis is None:
            return self._like(term, x, keepdims=keepdims)
        if not term.attrs.axis:
            raise DeclinedError("no axes would mean all of them")
        return self._with_axes(OPS[term.op].onnx, term.args[0].dtype, x, term.attrs.axis, keepdims=keepdims)

    def _write_scan(self, term: Term, x: Any) -> Any:
        if not has_attribute(OPS[term.op].onnx, self.opset, "axis"):
            return self._like(term, x, self._ints(term.axis))
        if self.opset < 13 and term.axis != len(ranked(term)) - 1:
            raise DeclinedError("old opsets flatten the axes from here on")
        return self._like(term, x, axis=term.axis)

    def _write_cast(self, term: Term, x: Any) -> Any:
        return self._like(term, x, to=term.dtype)

    def _write_mod(self, term: Term, x: Any, y: Any) -> Any:
        if term.op == "mod" and term.dtype.is_float:
            raise DeclinedError("Mod floors only on integers")
        return self._like(term, x, y, fmod=int(term.op == "tmod"))

    def _write_shl(self, term: Term, x: Any, count: Any) -> Any:
        return self._like(term, x, count, direction="LEFT" if term.op == "shl" else "RIGHT")

    def _write_clip(self, term: Term, x: Any, low: Any, high: Any) -> Any:
        if term.args[1].shape or term.args[2].shape:
            raise DeclinedError("Clip takes scalar bounds")
        return self._like(term, x, low, high)

    def _write_zeros_like(self, term: Term, x: Any) -> Any:
        is_static = all(isinstance(dim, int) for dim in term.shape) and self.cautious
        shape = self._ints(term.shape) if is_static else Draft("Shape", (x,), {})
        return self._filled(shape, term.op == "ones_like", term.dtype)

    _write_tmod, _write_shr, _write_ones_like = _write_mod, _write_shl, _write_zeros_like

    def _write_broadcast_to(self, term: Term, x: Any) -> Any:
        fill, shape = uniform(term), self._sizes(term.shape)
        if fill and self.cautious and takes_type("ConstantOfShape", self.opset, term.dtype):
            return self._filled(shape, fill.value, term.dtype)
        return self._like(term, x, shape)

    def _write_matmul(self, term: Term, a: Any, b: Any) -> Any:
        if self.cautious and term.args[0].op == "transpose" and term.args[1].rank == 1:
            raise DeclinedError("onnxruntime's optimiser miscomputes a transposed operand times a vector")
        return self._like(term, a, b)

    def _write_transpose(self, term: Term, x: Any) -> Any:
        if term.attrs.axis or term.rank:
            return self._like(term, x, perm=[axis % len(axes_of(term)) for axis in axes_of(term)])
        return self._like(term, x)

    def _write_reshape(self, term: Term, x: Any) -> Any:
        dims, moved = [dim or 0 for dim in sizes_of(term)], moved_ones(term)
        if all(dim == -1 or at_most(1, dim) for dim in dims):
            return self._like(term, x, self._sizes(dims))
        if moved is None and -1 in dims:
            return self._like(term, x, self._sizes(dims))
        if moved is None:
            # Without `allowzero`, a size of 0 would copy that of the operand.
            return self._like(term, x, self._sizes(dims), allowzero=1)
        for op_type, axes in zip(("Squeeze", "Unsqueeze"), moved, strict=True):
            x = self._with_axes(op_type, term.dtype, x, axes) if axes else x
        return x

    def _write_concat(self, term: Term, *operands: Any) -> Any:
        return self._like(term, *operands, axis=term.axis)

    def _write_slice(self, term: Term, x: Any) -> Any:
        start, stop, step = sizes_of(term)
        stride = 1 if step is None else static(step)
        if stride < 0 and start is not None and static(start) < -1:
            raise DeclinedError("ONNX clamps such a start in another way")
        first, last = (0, END) if stride > 0 else (-1, -END)
        bounds = [first if start is None else start, last if stop is None else stop, term.axis, stride]
        return self._like(term, x, *(self._sizes([bound]) for bound in bounds))

    def _write_flip(self, term: Term, x: Any) -> Any:
        axes = axes_of(term)
        backward = [-1] * len(axes)
        return self._like(term, x, *map(self._ints, (backward, [-END] * len(axes), axes, backward))) if axes else x

    def _write_take(self, term: Term, x: Any) -> Any:
        [position] = map(self.size, sizes_of(term))
        if isinstance(position, int):
            return self._gathered(x, term.dtype, position, term.axis)
        return self._like(term, x, self.number(position, INT64), axis=term.axis)

    def _write_pad(self, term: Term, x: Any, value: Any) -> Any:
        pads = [count if axis == term.axis else 0 for count in sizes_of(term) for axis in range(len(ranked(term)))]
        return self._like(term, x, self._sizes(pads), value)

    def _write_arange(self, term: Term) -> Any:
        count = self.number(self.size(term.shape[0]), INT64)
        return self._converted(self.draft("Range", INT64, self._ints(0), count, self._ints(1)), INT64, term.dtype)

    def _write_eye(self, term: Term) -> Any:
        # onnxruntime has EyeLike in few types.
        eye = self.draft("EyeLike", FLOAT32, self._filled(self._sizes(term.shape), 0, FLOAT32))
        return self._converted(eye, FLOAT32, term.dtype)

    def _diagonal(self, matrix: Term, x: Any) -> Any:
        """The elements whose first two positions are equal."""
        shape = ranked(matrix)
        if len(shape) >= 2 and all(isinstance(dim, int) for dim in shape[:2]):
            return self.draft("GatherND", matrix.dtype, x, self._ints(diagonal_positions(matrix)))
        if len(shape) != 2 or shape[0] != shape[1]:
            raise DeclinedError("Einsum takes the diagonal of a square matrix")
        return self.draft("Einsum", matrix.dtype, x, equation="ii->i")

    def _write_diag(self, term: Term, x: Any) -> Any:
        return self._diagonal(term.args[0], x)

    def _write_trace(self, term: Term, x: Any) -> Any:
        return self._with_axes("ReduceSum", term.dtype, self._diagonal(term.args[0], x), [0], keepdims=0)


class _Trial(OnnxWriter):
    """A writer for which every size is at hand."""

    def size(self, dim: Dim | None) -> Any:
        return "size" if isinstance(dim, Term) else dim
