"""Writing convolutions, pools, contractions and indexing by arrays as ONNX nodes."""

from __future__ import annotations

from functools import reduce
from typing import Any

from rulewright.engines.indexing import for_gather_by_elements
from rulewright.engines.layers import Layer, layer_of
from rulewright.engines.onnx.drafts import Drafter
from rulewright.engines.onnx.standard import has_attribute, takes_type
from rulewright.engines.terms import ranked, require, sizes_of, static
from rulewright.ir import shapes
from rulewright.ir.dtypes import INT64
from rulewright.ir.term import Shape, Term
from rulewright.ops import OPS
from rulewright.ops.build import apply, cast, joined, stretched
from rulewright.ops.gathers import positions_of
from rulewright.ops.windows import UNCOUNTED, window_of


def _numbers(dims: Shape) -> list[int]:
    return [static(dim) for dim in dims]


class TensorWriter(Drafter):
    def as_layer(self, node: Term) -> Layer | None:
        layer = layer_of(node, self.is_inner, uneven=True)
        if layer is None or layer.product.op != "matmul":
            return layer
        if layer.x.rank != 2 or not self._runs("Gemm", node.dtype) or not takes_type("Gemm", self.opset, node.dtype):
            return None
        return layer._replace(w=layer.w.args[0]) if self._is_turned(layer.w) else layer

    def _is_turned(self, w: Term) -> bool:
        """Whether Gemm had better transpose an operand itself."""
        return w.op == "transpose" and w.attrs.axis is None and w not in self.values and w.args[0] in self.values

    def layer(self, layer: Layer, *operands: Any) -> Any:
        term = layer.product
        if term.op == "matmul":
            return self.draft("Gemm", term.dtype, *operands, **({} if layer.w is term.args[1] else {"transB": 1}))
        window = window_of(term)
        pads = [static(pair[end]) for end in (0, 1) for pair in layer.margins]
        options = {"strides": _numbers(window.stride), "pads": pads, "dilations": _numbers(window.dilation)}
        if all(isinstance(dim, int) for dim in window.kernel):
            # It is optional, but some tools that read models insist on it.
            options["kernel_shape"] = _numbers(window.kernel)
        return self.draft(OPS[term.op].onnx, term.dtype, *operands, group=static(window.groups), **options)

    def _write_max_pool(self, term: Term, x: Any) -> Any:
        ranked(term)
        kernel, stride, padding = map(_numbers, window_of(term)[:3])
        counted = {"count_include_pad": int(term.attrs.data != UNCOUNTED)} if term.op == "avg_pool" else {}
        return self._like(term, x, kernel_shape=kernel, strides=stride, pads=padding * 2, **counted)

    def _write_argmax(self, term: Term, x: Any) -> Any:
        operand, keepdims = term.args[0], int(term.attrs.keepdims)
        if term.attrs.axis is None and operand.rank != 1:
            flat = apply(term.op, apply("reshape", operand, -1), dtype=term.dtype)
            return self.value(apply("reshape", flat, *ranked(term)) if keepdims else flat)
        found = self._like(term, x, axis=term.attrs.axis[0] if term.attrs.axis else 0, keepdims=keepdims)
        return self._converted(found, INT64, term.dtype)

    _write_avg_pool, _write_argmin = _write_max_pool, _write_argmax

    def _write_gather(self, term: Term, x: Any, *indices: Any) -> Any:
        require(self.opset >= 11 or self._are_nonnegative(term.args[1:]), "old opsets do not count from the end")
        [first, *others] = term.attrs.axis or ()
        if not others:
            return self.draft("Gather", term.dtype, x, self._positions(term.args[1]), axis=first)
        require(first == 0, "GatherND indexes the first axes")
        return self.draft("GatherND", term.dtype, x, self._coordinates(term.args[1:]))

    def _are_nonnegative(self, indices: tuple[Term, ...]) -> bool:
        return self.reader is not None and all(self.reader.range_of(index).low >= 0 for index in indices)

    def _positions(self, index: Term) -> Any:
        return self.value(index if index.dtype.name == "int32" else cast(index, INT64))

    def _coordinates(self, indices: tuple[Term, ...]) -> Any:
        box = reduce(shapes.broadcast, map(ranked, indices))
        columns = [apply("reshape", stretched(cast(index, INT64), box), *box, 1) for index in indices]
        return self.value(joined(columns, len(box)))

    def _write_take_along_axis(self, term: Term, x: Any, index: Any) -> Any:
        source, positions = for_gather_by_elements(term)
        return self.draft("GatherElements", term.dtype, self.value(source), self._positions(positions), axis=term.axis)

    def _write_scatter(self, term: Term, x: Any, updates: Any, *indices: Any) -> Any:
        require(term.axis == 0, "ScatterND indexes the first axes")
        adds = {"reduction": "add"} if term.op == "scatter_add" else {}
        require(not adds or has_attribute("ScatterND", self.opset, "reduction"), "old opsets do not add")
        return self.draft("ScatterND", term.dtype, x, self._coordinates(positions_of(term)), updates, **adds)

    _write_scatter_add = _write_scatter

    def _write_einsum(self, term: Term, *operands: Any) -> Any:
        equation = str(term.attrs.data)
        require(equation == equation.lower(), "runtimes differ on capital letters")
        return self._like(term, *operands, equation=equation)

    def _write_tile(self, term: Term, x: Any) -> Any:
        source, rank = term.args[0], len(ranked(term))
        if source.rank != rank:
            x = self.value(apply("reshape", source, *shapes.at_rank(source.shape, rank)))
        return self._like(term, x, self._sizes(sizes_of(term)))

    def _write_tril(self, term: Term, x: Any) -> Any:
        offset = self.number(self.size(sizes_of(term)[0]), INT64)
        return self._like(term, self.value(stretched(term.args[0], ranked(term))), offset, upper=int(term.op == "triu"))

    _write_triu = _write_tril

    def _write_det(self, term: Term, x: Any) -> Any:
        return self._like(term, x)
