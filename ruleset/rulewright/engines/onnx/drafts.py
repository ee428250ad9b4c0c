"""Nodes that are valid at an opset and that no graph holds yet, and those for constants and sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rulewright.engines.constants import storage
from rulewright.engines.folding import Array
from rulewright.engines.onnx.reader import OnnxReader
from rulewright.engines.onnx.standard import TYPE_CODES, Tensor, has_attribute, has_form, has_kernel, takes_type
from rulewright.engines.terms import DeclinedError
from rulewright.engines.writer import Writer
from rulewright.ir.dtypes import BFLOAT16, FLOAT64, INT64, DType
from rulewright.ir.term import Dim, Term
from rulewright.ops import OPS
from rulewright.rewrite.graph import arrays, count_uses


@dataclass(eq=False)
class Draft:
    """A node. An input is a draft or a value of the graph. An attribute may be a `Tensor` or a `DType`."""

    op_type: str
    inputs: tuple[Any, ...]
    attributes: dict[str, Any]

    def plain_attributes(self, tensor: Callable[[Tensor], Any] = Tensor.proto) -> dict[str, Any]:
        """The attributes as `onnx.helper` takes them."""
        plain = dict(self.attributes)
        for name, given in self.attributes.items():
            if isinstance(given, Tensor | DType):
                plain[name] = tensor(given) if isinstance(given, Tensor) else TYPE_CODES[given]
        return plain


def drafts_in(values: Iterable[Any]) -> list[Draft]:
    """The drafts that these values need, operands first."""
    needed = count_uses(values, lambda value: value.inputs if isinstance(value, Draft) else ())
    return [value for value in needed if isinstance(value, Draft)]


class Drafter(Writer):
    """With the reader of a graph it is `cautious`, and declines valid nodes that onnxruntime lacks or gets wrong."""

    def __init__(self, opset: int, reader: OnnxReader | None = None) -> None:
        super().__init__(reader.constants if reader else None)
        self.opset, self.reader, self.cautious = opset, reader, reader is not None
        self._with_shape: dict[tuple[Dim | None, ...], Any] = {}

    def provide(self, term: Term, value: Any) -> None:
        super().provide(term, value)
        self._with_shape.setdefault(term.shape, value)

    def _runs(self, op_type: str, dtype: DType) -> bool:
        """Whatever runs the graph has the kernels that it uses, and if one is for bfloat16, it has those as a rule."""
        if self.reader is None or has_kernel(op_type, self.opset, dtype) or (op_type, dtype) in self.reader.rare:
            return True
        return dtype is BFLOAT16 and any(rare is BFLOAT16 for _, rare in self.reader.rare)

    def draft(self, op_type: str, dtype: DType, *inputs: Any, **attributes: Any) -> Draft:
        """A node that works on elements of this type."""
        is_valid = has_form(op_type, self.opset, (True,) * len(inputs), tuple(attributes))
        if not is_valid or not takes_type(op_type, self.opset, dtype):
            raise DeclinedError(f"opset {self.opset} has no such {op_type} on {dtype}")
        if not self._runs(op_type, dtype):
            raise DeclinedError(f"onnxruntime has no {op_type} on {dtype}")
        if self.opset < 11 and min(attributes.get("axes", [attributes.get("axis", 0)])) < 0:
            raise DeclinedError("old opsets do not count axes from the end")
        return Draft(op_type, inputs, attributes)

    def _like(self, term: Term, *inputs: Any, **attributes: Any) -> Draft:
        """The node that the record of the term's operator names."""
        return self.draft(OPS[term.op].onnx, arrays(term)[-1].dtype, *inputs, **attributes)

    def _with_axes(self, op_type: str, dtype: DType, x: Any, axes: Sequence[int], **attributes: Any) -> Draft:
        """Axes were an attribute before they became an operand."""
        if has_attribute(op_type, self.opset, "axes"):
            return self.draft(op_type, dtype, x, axes=list(axes), **attributes)
        return self.draft(op_type, dtype, x, self._ints(axes), **attributes)

    # Constants and sizes. A size that is known only at run time is a vector of one element.

    def constant(self, array: Array, dtype: DType) -> Any:
        if self.opset < 9 and not dtype.is_float and np.all(np.abs(array.astype(float)) < 2**FLOAT64.precision):
            # A Constant holds only floats there.
            return self._converted(self.constant(array.astype(float), FLOAT64), FLOAT64, dtype)
        return self.draft("Constant", dtype, value=Tensor(dtype, array.shape, array))

    def _ints(self, numbers: Any) -> Any:
        return self.constant(np.asarray(numbers, np.int64), INT64)

    def _converted(self, value: Any, source: DType, dtype: DType) -> Any:
        return value if source is dtype else self.draft("Cast", source, value, to=dtype)

    def length(self, value: Any, axis: int) -> Any:
        return self._gathered(Draft("Shape", (value,), {}), INT64, [axis], 0)

    def _gathered(self, x: Any, dtype: DType, positions: Any, axis: int) -> Draft:
        if self.opset < 11 and np.min(positions) < 0:
            raise DeclinedError("old opsets do not count positions from the end")
        return self.draft("Gather", dtype, x, self._ints(positions), axis=axis)

    def arithmetic(self, op: str, a: Any, b: Any) -> Any:
        a, b = self._vector([a]), self._vector([b])
        if op == "floordiv":
            # Div truncates, so the remainder is taken away first.
            a = self.draft("Sub", INT64, a, self.draft("Mod", INT64, a, b))
        return self.draft("Div" if op == "floordiv" else OPS[op].onnx, INT64, a, b)

    def number(self, size: Any, dtype: DType) -> Any:
        scalar = self._ints(size) if isinstance(size, int) else self._gathered(size, INT64, 0, 0)
        return self._converted(scalar, INT64, dtype)

    def _vector(self, sizes: Sequence[Any]) -> Any:
        if all(isinstance(size, int) for size in sizes):
            return self._ints(sizes)
        parts = [self._ints([size]) if isinstance(size, int) else size for size in sizes]
        return parts[0] if len(parts) == 1 else self.draft("Concat", INT64, *parts, axis=0)

    def _sizes(self, dims: Sequence[Dim | None]) -> Any:
        dims = tuple(dims)
        if dims in self._with_shape and any(isinstance(dim, Term) for dim in dims):
            return Draft("Shape", (self._with_shape[dims],), {})
        return self._vector([self.size(dim) for dim in dims])

    def _filled(self, shape: Any, fill: Any, dtype: DType) -> Draft:
        return self.draft("ConstantOfShape", dtype, shape, value=Tensor(dtype, (1,), np.array([fill], storage(dtype))))
