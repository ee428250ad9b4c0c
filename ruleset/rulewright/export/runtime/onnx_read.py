"""Reading an ONNX node as an expression, by the specification of its opset."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import TensorProto

from rulewright.export.runtime.dims import DeclinedError, Dim, Shape, Size, at_most, broadcast, ranked, settled, static
from rulewright.export.runtime.driver import check_shift
from rulewright.export.runtime.expr import Expr, constant, make, number, shape_vector, unknown, with_ones
from rulewright.export.runtime.onnx_table import ONNX_ELEMENTWISE, ONNX_INTEGER, ONNX_REDUCTIONS, onnx_spelling
from rulewright.export.runtime.readings import Subscript, padded, subscripted
from rulewright.export.runtime.spans import span_of_type
from rulewright.export.runtime.values import INTEGER_TYPES, MACHINE_TYPES, as_type, is_float

ONNX_TYPES = {name: getattr(TensorProto, onnx_spelling(name).upper()) for name in MACHINE_TYPES}
_TYPE_NAMES = {code: name for name, code in ONNX_TYPES.items()}
_ELEMENTWISE_OPS = {
    **{op_type: op for op, op_type in ONNX_INTEGER.items()},
    **{op_type: op for op, op_type in ONNX_ELEMENTWISE.items()},
    "Sum": "add",
}
_REDUCTION_OPS = {op_type: op for op, op_type in ONNX_REDUCTIONS.items()}
# No rule looks inside these, but they are defined wherever their operands are.
_TOTAL_NODES = {
    *("Conv", "ConvTranspose", "Gemm", "MaxPool", "AveragePool", "GlobalAveragePool", "Gather", "Split", "Tile"),
    *("LayerNormalization", "BatchNormalization", "Gelu", "LeakyRelu", "Elu", "HardSigmoid", "Einsum", "Reshape"),
    *("Squeeze", "Unsqueeze", "Slice", "Pad", "Flatten", "Expand", "Resize"),
}
# Bounds at least this far out are how a slice says "to the end".
_FAR = 2**31 - 1


def onnx_type_name(code: int) -> str:
    """Empty for a type that is not known. Any that no rule can have keeps its number."""
    return _TYPE_NAMES.get(code, f"type {code}" if code else "")


def onnx_constant(array: Any, dtype: str) -> Expr:
    if dtype not in MACHINE_TYPES:
        raise DeclinedError("no rule has this type")
    return constant(np.asarray(array, "float32" if dtype == "bfloat16" else dtype), dtype)


@dataclass
class OnnxNode:
    """A node of the standard domain. A tensor attribute is a constant. `dtype` and `shape` are as inferred."""

    op_type: str
    attributes: dict[str, Any]
    inputs: list[Any]
    opset: int
    dtype: str
    shape: Shape

    def operand(self, position: int) -> Expr | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def dims(self, position: int, attribute: str = "") -> list[Dim] | None:
        """Sizes that are an operand in new opsets and an attribute in old ones. None if they are left out."""
        given = self.operand(position)
        if given is None:
            return self.attributes.get(attribute)
        if given.holds is None:
            raise DeclinedError("the sizes are computed")
        return list(map(settled, given.holds))

    def ints(self, position: int, attribute: str = "") -> list[int]:
        return [static(dim) for dim in self.dims(position, attribute) or ()]


def read_onnx(node: OnnxNode) -> Expr:
    try:
        if node.opset < 7:
            raise DeclinedError("broadcasting had other rules")
        if node.op_type in _ELEMENTWISE_OPS:
            return _onnx_elementwise(node)
        return (_onnx_reduction if node.op_type in _REDUCTION_OPS else _ONNX_READERS[node.op_type])(node)
    except (DeclinedError, KeyError, IndexError):
        defined = node.op_type in _TOTAL_NODES and all(x.defined for x in node.inputs if x is not None)
        return unknown(node.dtype, node.shape, defined)


def _one_type(exprs: list[Expr]) -> str:
    """These operands must share a type, which tells that of one that comes from an unknown operator."""
    known = {expr.dtype for expr in exprs} - {""}
    if len(known) != 1:
        raise DeclinedError("the type is not known")
    [dtype] = known
    for expr in exprs:
        if not expr.dtype:
            expr.dtype, expr.span = dtype, span_of_type(dtype)
    return dtype


def _onnx_elementwise(node: OnnxNode) -> Expr:
    op, xs = _ELEMENTWISE_OPS[node.op_type], list(node.inputs)
    if op == "pow":
        return _onnx_power(*xs)
    dtype = _one_type(xs[op == "where" :])
    if op == "div" and not is_float(dtype):
        op = "tdiv"
    if op in ("add", "minimum", "maximum"):
        while len(xs) > 2:
            xs[:2] = [make(op, *xs[:2])]
        if len(xs) == 1:
            return xs[0]  # type: ignore[no-any-return]
    return make(op, *xs)


def _onnx_power(base: Expr, exponent: Expr) -> Expr:
    if exponent.dtype != base.dtype:
        if exponent.value is None or not np.array_equal(as_type(exponent.value, base.dtype), exponent.value):
            raise DeclinedError("the exponent has another type")
        exponent = number(exponent.value, base.dtype)
    if not is_float(base.dtype) and not 0 <= exponent.span.low <= exponent.span.high <= 3:
        raise DeclinedError("runtimes compute other integer powers in floats")
    return make("pow", base, exponent)


def _onnx_reduction(node: OnnxNode) -> Expr:
    op, x, axes = _REDUCTION_OPS[node.op_type], node.inputs[0], node.ints(1, "axes")
    if not axes and node.attributes.get("noop_with_empty_axes"):
        raise DeclinedError("nothing is reduced")
    if (op == "mean" and not is_float(x.dtype)) or (op in ("min", "max") and 0 in x.shape):
        raise DeclinedError("the rule language has no such reduction")
    parts: dict[str, Any] = {"axis": axes or None, "keepdims": bool(node.attributes.get("keepdims", 1))}
    found = make(op, x, **parts)
    if x.dtype == "bool":
        found.readings.append(make("any" if op == "max" else "all", x, **parts))
    return found


def _onnx_mod(node: OnnxNode) -> Expr:
    dtype = _one_type(node.inputs)
    return make("tmod" if node.attributes.get("fmod") or (is_float(dtype) and node.opset < 28) else "mod", *node.inputs)


def _onnx_shift(node: OnnxNode) -> Expr:
    _one_type(node.inputs)
    check_shift(node.inputs[1])
    return make("shl" if node.attributes["direction"] in ("LEFT", b"LEFT") else "shr", *node.inputs)


def _onnx_clip(node: OnnxNode) -> Expr:
    x, low, high = node.inputs[0], node.operand(1), node.operand(2)
    if node.opset < 11:
        low, high = (number(node.attributes[name], x.dtype) for name in ("min", "max"))
    if low is None or high is None:
        # A bound that is left out is the end of the type's finite range, which an infinity lies beyond.
        raise DeclinedError("a bound is left out")
    _one_type([x, low, high])
    if low.shape != () or high.shape != ():
        raise DeclinedError("the bounds are not scalars")
    return make("clip", x, low, high)


def _onnx_cast(node: OnnxNode) -> Expr:
    x = node.inputs[0]
    dtype = node.inputs[1].dtype if node.op_type == "CastLike" else onnx_type_name(node.attributes["to"])
    if not {x.dtype, dtype} <= set(MACHINE_TYPES):
        raise DeclinedError("no rule has this type")
    return make("cast", x, dtype=dtype)


def _onnx_softmax(node: OnnxNode) -> Expr:
    x, axis = node.inputs[0], node.attributes.get("axis", -1 if node.opset >= 13 else 1)
    if node.opset < 13 and axis not in (-1, x.rank - 1):
        raise DeclinedError("old opsets flatten the axes from here on")
    return make("softmax", x, axis=[axis])


def _onnx_cumulative(node: OnnxNode) -> Expr:
    if node.attributes.get("exclusive") or node.attributes.get("reverse"):
        raise DeclinedError("the rule language has no such scan")
    return make(node.op_type.lower(), node.inputs[0], axis=node.ints(1))


def _onnx_matmul(node: OnnxNode) -> Expr:
    _one_type(node.inputs[:2])
    given = node.attributes
    if node.operand(2) or given.get("alpha", 1) != 1:
        raise DeclinedError("a fused product is better left as it is")
    flags = (given.get("transA"), given.get("transB"))
    return make("matmul", *(make("transpose", x) if flag else x for x, flag in zip(node.inputs, flags, strict=False)))


def _onnx_einsum(node: OnnxNode) -> Expr:
    equation = node.attributes["equation"]
    text = (equation.decode() if isinstance(equation, bytes) else equation).replace(" ", "")
    letters = dict(zip(dict.fromkeys(filter(str.isalpha, text)), "ijk", strict=False))
    known = {"ii->i": "diag", "ii->": "trace", "ii": "trace", "i,j->ij": "outer", "ij,jk->ik": "matmul"}
    return make(known["".join(letters.get(c, "?") if c.isalpha() else c for c in text)], *node.inputs)


def _onnx_reshape(node: OnnxNode) -> Expr:
    x, wanted = node.inputs
    if wanted.holds is None:
        return make("reshape", x, sizes=ranked(node.shape))
    dims = node.dims(1) or []
    if not all(dim == -1 or at_most(0, dim) for dim in dims):
        raise DeclinedError("a size may be -1")
    copies = not node.attributes.get("allowzero")
    return make("reshape", x, sizes=[ranked(x.shape)[at] if copies and d == 0 else d for at, d in enumerate(dims)])


def _onnx_squeeze(node: OnnxNode) -> Expr:
    x, axes = node.inputs[0], node.ints(1, "axes")
    dropped = {at % x.rank for at in axes} or {at for at, dim in enumerate(x.shape) if static(dim) == 1}
    return make("reshape", x, sizes=[dim for at, dim in enumerate(x.shape) if at not in dropped])


def _onnx_expand(node: OnnxNode) -> Expr:
    x, wanted = node.inputs
    if wanted.holds is None:
        return _filled(x, wanted, node) if x.shape == () else make("broadcast_to", x, sizes=ranked(node.shape))
    found = make("broadcast_to", x, sizes=ranked(broadcast([x.shape, wanted.holds])))
    return _or_like(found, wanted)


def _filled(scalar: Expr, wanted: Expr, node: OnnxNode) -> Expr:
    shape = wanted.holds if wanted.holds is not None else wanted.shape_of.shape if wanted.shape_of else node.shape
    if isinstance(shape, tuple):
        return _or_like(make("broadcast_to", scalar, sizes=shape), wanted)
    found = replace(unknown(scalar.dtype, shape, scalar.defined), fill=scalar.fill, span=scalar.span)
    return _or_like(found, wanted)


def _or_like(found: Expr, wanted: Expr) -> Expr:
    """Zeros or ones in the shape of a value of the same type are `zeros_like` or `ones_like` of it."""
    model, fill = wanted.shape_of, "" if found.fill is None else str(found.fill.item())
    if model is None or model.dtype != found.dtype or fill not in ("0", "0.0", "False", "1", "1.0", "True"):
        return found
    if found.args and found.args[0].shape != ():
        return found
    like = make("ones_like" if found.fill else "zeros_like", model)
    like.readings.append(found)
    return like


def _onnx_constant_of_shape(node: OnnxNode) -> Expr:
    given: Any = node.attributes.get("value") or number(0, "float32")
    if given.value is None or given.value.size != 1:
        raise DeclinedError("the value is not at hand")
    return _filled(constant(given.value.reshape(()), given.dtype), node.inputs[0], node)


def _onnx_constant_node(node: OnnxNode) -> Expr:
    [(name, given)] = node.attributes.items()
    if name == "value":
        return given  # type: ignore[no-any-return]
    return number(np.array(given), {"value_float": "float32", "value_int": "int64"}[name.removesuffix("s")])


def _onnx_shape(node: OnnxNode) -> Expr:
    whole = shape_vector(node.inputs[0])
    start, end = node.attributes.get("start", 0), node.attributes.get("end")
    return whole if not start and end is None else make("slice", whole, axis=[0], sizes=[start, end, None])


def _onnx_slice(node: OnnxNode) -> Expr:
    x, starts, ends = node.inputs[0], node.dims(1, "starts") or [], node.dims(2, "ends") or []
    axes = [at % x.rank for at in node.ints(3, "axes") or range(len(starts))]
    items: dict[int, Subscript] = {}
    for axis, start, end, step in zip(axes, starts, ends, node.ints(4) or [1] * len(axes), strict=True):
        if step < 0 and static(start) < -1 and not at_most(-static(start), x.shape[axis]):
            raise DeclinedError("ONNX clamps such a start to the first element, and Python to none")
        beyond = isinstance(end, int) and (end >= _FAR if step > 0 else end <= -_FAR or at_most(x.shape[axis], ~end))
        first = None if step < 0 and (start == -1 or static(start) >= _FAR) else start
        items[axis] = first, None if beyond else end, step
    return subscripted(x, items)


def _onnx_gather(node: OnnxNode) -> Expr:
    x, axis, [position, *others] = node.inputs[0], [node.attributes.get("axis", 0)], node.ints(1) or [0, 0]
    if others:
        raise DeclinedError("several positions are taken")
    if node.inputs[1].shape == ():
        return make("take", x, axis=axis, sizes=[position])
    return make("slice", x, axis=axis, sizes=[position, position + 1 or None, None])


def _onnx_gather_nd(node: OnnxNode) -> Expr:
    """ONNX has no operator for a diagonal, and this is one way to take it."""
    x, positions = node.inputs
    diagonal = np.arange(min(map(static, ranked(x.shape)), default=0)).repeat(2).reshape(-1, 2)
    if x.rank != 2 or node.attributes.get("batch_dims") or not np.array_equal(positions.value, diagonal):
        raise DeclinedError("it does not take the diagonal")
    return make("diag", x)


def _onnx_pad(node: OnnxNode) -> Expr:
    x, pads = node.inputs[0], node.dims(1, "pads") or []
    value = node.operand(2) or number(node.attributes.get("value", 0), x.dtype)
    if node.attributes.get("mode", "constant") not in ("constant", b"constant"):
        raise DeclinedError("the rule language pads with a constant")
    axes = node.ints(3) or range(x.rank)
    return padded(x, value, list(zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True)))


def _onnx_range(node: OnnxNode) -> Expr:
    start, limit, delta = node.inputs
    if start.fill != 0 or delta.fill != 1 or (limit.holds is None and (limit.fill is None or limit.fill % 1)):
        raise DeclinedError("it does not count from 0")
    count = limit.holds[0] if limit.holds else int(limit.fill)
    return make("arange", sizes=[count if at_most(0, count) else Size()], dtype=limit.dtype)


def _onnx_eye(node: OnnxNode) -> Expr:
    if node.attributes.get("k") or node.dtype not in MACHINE_TYPES:
        raise DeclinedError("it is off the diagonal")
    return make("eye", sizes=ranked(node.inputs[0].shape), dtype=node.dtype)


def _onnx_concat(node: OnnxNode) -> Expr:
    if _one_type(node.inputs) not in (*INTEGER_TYPES, "bool") and not is_float(node.inputs[0].dtype):
        raise DeclinedError("no rule has this type")
    return make("concat", *node.inputs, axis=[node.attributes["axis"]])


_ONNX_READERS: dict[str, Callable[[OnnxNode], Expr]] = {
    "Identity": lambda node: node.inputs[0],
    "Constant": _onnx_constant_node,
    "Reciprocal": lambda node: make("div", number(1, _one_type(node.inputs)), node.inputs[0]),
    "Mod": _onnx_mod,
    "BitShift": _onnx_shift,
    "Clip": _onnx_clip,
    **dict.fromkeys(("Cast", "CastLike"), _onnx_cast),
    "Softmax": _onnx_softmax,
    **dict.fromkeys(("CumSum", "CumProd"), _onnx_cumulative),
    **dict.fromkeys(("MatMul", "Gemm"), _onnx_matmul),
    "Einsum": _onnx_einsum,
    "Transpose": lambda node: make("transpose", node.inputs[0], axis=node.attributes.get("perm")),
    "Reshape": _onnx_reshape,
    "Squeeze": _onnx_squeeze,
    "Unsqueeze": lambda node: with_ones(node.inputs[0], node.ints(1, "axes")),
    "Expand": _onnx_expand,
    "ConstantOfShape": _onnx_constant_of_shape,
    "Shape": _onnx_shape,
    "Concat": _onnx_concat,
    "Slice": _onnx_slice,
    "Gather": _onnx_gather,
    "GatherND": _onnx_gather_nd,
    "Pad": _onnx_pad,
    "Range": _onnx_range,
    "EyeLike": _onnx_eye,
}
