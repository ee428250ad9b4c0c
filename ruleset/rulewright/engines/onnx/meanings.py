"""What one ONNX node means, as a term, by the specification of its opset."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from rulewright.engines.indexing import einsum, gathered
from rulewright.engines.onnx import tensors
from rulewright.engines.onnx.node import Node
from rulewright.engines.onnx.standard import has_attribute, type_with
from rulewright.engines.terms import (
    Subscript,
    at_most,
    is_safe_shift,
    padded_or_cropped,
    ranked,
    require,
    static,
    subscripted,
    with_ones,
)
from rulewright.ir import shapes
from rulewright.ir.dtypes import BOOL, FLOAT32, FOREIGN
from rulewright.ir.term import Dim, Term, literal
from rulewright.ops import NAMED, OPS
from rulewright.ops.build import apply, cast

# Bounds at least this far out are how a slice says "to the end".
_FAR = 2**31 - 1
# Runtimes compute higher powers of integers in floats.
_HIGHEST_INTEGER_POWER = 3


def meaning(node: Node) -> Term:
    require(node.op_type in _MEANINGS, "the rule language has no such operator")
    require(not node.place[0] or node.op_type == "Split", "it is a further result")
    return _MEANINGS[node.op_type](node)


def _number(term: Term) -> Any:
    """The value of a scalar constant, or None."""
    return term.value if term.op == "literal" else None


def _elementwise(op: str, node: Node) -> Term:
    require(not node.attributes, "an attribute may change the function")
    if OPS[op].arity == 2:
        # Sum, Min and Max take any number of operands.
        operands: list[Term] = node.inputs
        return reduce(partial(apply, op), operands)
    return apply(op, *node.inputs)


def _reduction(op: str, node: Node) -> Term:
    x, axes = node.inputs[0], node.ints(1, "axes")
    require(axes or not node.attributes.get("noop_with_empty_axes"), "nothing is reduced")
    if x.dtype is BOOL:
        op = {"max": "any", "min": "all"}.get(op, op)
    return apply(op, x, axis=axes or None, keepdims=bool(node.attributes.get("keepdims", 1)))


def _scan(op: str, node: Node) -> Term:
    x = node.inputs[0]
    if not has_attribute(node.op_type, node.opset, "axis"):
        require(not any(node.attributes.values()), "the rule language has no exclusive or reversed scan")
        return apply(op, x, axis=node.ints(1)[:1])
    axis = node.attributes.get("axis", -1 if node.opset >= 13 else 1)
    require(node.opset >= 13 or axis == -1 or axis + 1 == x.rank, "old opsets flatten the axes from here on")
    return apply(op, x, axis=axis)


def _div(node: Node) -> Term:
    return apply("div" if node.inputs[0].dtype.is_float else "tdiv", *node.inputs)


def _mod(node: Node) -> Term:
    truncates = node.attributes.get("fmod") or (node.inputs[0].dtype.is_float and node.opset < 28)
    return apply("tmod" if truncates else "mod", *node.inputs)


def _power(node: Node) -> Term:
    base, exponent = node.inputs
    if exponent.dtype is not base.dtype:
        require(_number(exponent) is not None and FOREIGN is not base.dtype, "the exponent has another type")
        require(base.dtype.is_float or exponent.value in range(_HIGHEST_INTEGER_POWER + 1), "it is no small integer")
        converted = literal(exponent.value if base.dtype.is_float else int(exponent.value), base.dtype)
        require(converted.value == exponent.value, "the exponent would be rounded")
        exponent = converted
    if not base.dtype.is_float:
        known = node.reader.range_of(exponent)
        require(known.low >= 0 and known.high <= _HIGHEST_INTEGER_POWER, "it is computed in floats")
    return apply("pow", base, exponent)


def _shift(node: Node) -> Term:
    count = node.inputs[1]
    require(is_safe_shift(count, node.reader.range_of(count)), "the count may be out of range")
    return apply("shl" if node.attributes["direction"] == "LEFT" else "shr", *node.inputs)


def _clip(node: Node) -> Term:
    x, *bounds = node.inputs
    bounds += [literal(node.attributes[name], x.dtype) for name in ("min", "max") if name in node.attributes]
    # A bound that is left out is the end of the type's finite range, which an infinity lies beyond.
    require(len(bounds) == 2 and all(bound and bound.shape == () for bound in bounds), "it lacks two scalar bounds")
    return apply("clip", x, *bounds)


def _cast(node: Node) -> Term:
    x = node.inputs[0]
    dtype = node.inputs[1].dtype if node.op_type == "CastLike" else type_with(node.attributes["to"])
    require(FOREIGN not in (x.dtype, dtype), "no rule has this type")
    return apply("cast", x, dtype=dtype)


def _gemm(node: Node) -> Term:
    given = node.attributes
    bias = node.operand(2)
    require(given.get("alpha", 1) == 1, "a product that scales is better left as it is")
    a = apply("transpose", node.inputs[0]) if given.get("transA") else node.inputs[0]
    b = apply("transpose", node.inputs[1]) if given.get("transB") else node.inputs[1]
    product = apply("matmul", a, b)
    if bias is None:
        return product
    require(given.get("beta", 1) == 1 and not node.reader.exact, "a fused product is better left as it is")
    require(bias.shape in (product.shape[1:], (1, *product.shape[1:])), "it adds other than a bias")
    return apply("add", product, bias)


def _einsum(node: Node) -> Term:
    text = node.attributes["equation"].replace(" ", "")
    letters = dict(zip(dict.fromkeys(filter(str.isalpha, text)), "ijk", strict=False))
    equation = "".join(letters.get(c, "?") if c.isalpha() else c for c in text)
    known = {"ii->i": "diag", "ii->": "trace", "ii": "trace", "i,j->ij": "outer", "ij,jk->ik": "matmul"}
    general = einsum(text, node.inputs)
    # Einsum broadcasts a size of 1 along the axis that it sums, and `@` does not.
    if equation not in known or (known[equation] == "matmul" and node.inputs[0].shape[1] != node.inputs[1].shape[0]):
        return general
    return apply(known[equation], *node.inputs)


def _reshape(node: Node) -> Term:
    x, dims = node.inputs[0], node.held(1)
    if dims is None:
        return apply("reshape", x, *node.inferred())
    require(all(dim == -1 or at_most(0, dim) for dim in dims), "a size may be -1")
    if 0 in dims and not node.attributes.get("allowzero"):
        dims = tuple(shapes.dim_at(x, at) if dim == 0 else dim for at, dim in enumerate(dims))
    return apply("reshape", x, *dims)


def _squeeze(node: Node) -> Term:
    x, axes = node.inputs[0], node.axes(1)
    require(axes or node.operand(1) is None, "runtimes differ on an empty list of axes")
    dropped = axes or [at for at, dim in enumerate(x.shape) if static(dim) == 1]
    return apply("reshape", x, *(dim for at, dim in enumerate(x.shape) if at not in dropped))


def _expand(node: Node) -> Term:
    x, dims = node.inputs[0], node.held(1)
    if dims is None:
        return _of_computed_shape(x, node.inputs[1], node)
    return apply("broadcast_to", x, *shapes.broadcast(ranked(x), dims))


def _constant_of_shape(node: Node) -> Term:
    fill, given = literal(0, FLOAT32), node.attributes.get("value")
    if given is not None:
        require(given.array is not None and given.array.size == 1, "the value is not at hand")
        fill = node.reader.constants.of_array(given.array.reshape(()), given.dtype)
    dims = node.held(0)
    return _of_computed_shape(fill, node.inputs[0], node) if dims is None else apply("broadcast_to", fill, *dims)


def _of_computed_shape(x: Term, sizes: Term, node: Node) -> Term:
    """`x` broadcast to sizes that are not known one by one. They may be the shape of a value of unknown rank."""
    # A negative zero is not what `zeros_like` gives, so the number is compared as a term.
    fills = {literal(0, x.dtype): "zeros_like", literal(1, x.dtype): "ones_like"} if x.op == "literal" else {}
    like = fills.get(x)
    if like and sizes.op == "opaque" and sizes.name == "Shape" and sizes.args[0].dtype is not FOREIGN:
        return cast(apply(like, sizes.args[0]), x.dtype)
    return apply("broadcast_to", x, *node.inferred())


def _slice(node: Node) -> Term:
    x, starts, ends = node.inputs[0], node.dims(1, "starts"), node.dims(2, "ends")
    axes, steps = node.axes(3) or range(len(starts)), node.ints(4) or [1] * len(starts)
    require(len(starts) == len(ends) == len(set(axes)) == len(steps), "the lists differ in length")
    items: dict[int, Subscript] = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step > 0:
            items[axis] = start, None if at_most(_FAR, end) else end, step
        else:
            items[axis] = _backward(shapes.dim_at(x, axis), static(start), end, step)
    return subscripted(x, items)


def _backward(length: Dim, start: int, end: Dim, step: int) -> Subscript:
    require(start >= -1 or at_most(-start, length), "ONNX clamps such a start in its own way")
    require(not at_most(_FAR, end), "runtimes differ on such an end")
    passes_first = isinstance(end, int) and (end <= -_FAR or at_most(length, ~end))
    return None if start == -1 or start >= _FAR else start, None if passes_first else end, step


def _gather(node: Node) -> Term:
    x, axis, held = node.inputs[0], node.attributes.get("axis", 0), node.reader.constants.held(node.inputs[1])
    if held is None or len(held) != 1:
        return gathered(x, node.inputs[1:], axis)
    positions = node.ints(1)
    if node.inputs[1].shape == ():
        return apply("take", x, positions[0], axis=axis)
    return subscripted(x, {axis: (positions[0], positions[0] + 1 or None, 1)})


def _gather_nd(node: Node) -> Term:
    x, positions = node.inputs[0], node.reader.constants.array(node.inputs[1])
    require(not node.attributes.get("batch_dims"), "each batch has positions of its own")
    # ONNX has no operator for a diagonal, and this is one way to take it.
    if x.rank == 2 and positions is not None and np.array_equal(positions, diagonal_positions(x)):
        return apply("diag", x)
    return gathered(x, tensors.coordinates(node.inputs[1]), 0)


def diagonal_positions(x: Term) -> Any:
    return np.arange(min(map(static, x.shape[:2]))).repeat(2).reshape(-1, 2)


def _pad(node: Node) -> Term:
    x, pads = node.inputs[0], node.dims(1, "pads")
    axes = node.axes(3) or range(len(x.shape))
    require(node.attributes.get("mode", "constant") == "constant", "the rule language pads with a constant")
    require(len(pads) == 2 * len(axes) and x.dtype is not FOREIGN, "the lists differ in length")
    value = node.operand(2) or literal(node.attributes.get("value", 0), x.dtype)
    return padded_or_cropped(x, value, list(zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True)))


def _range(node: Node) -> Term:
    start, limit, delta = node.inputs
    require(_number(start) == 0 and _number(delta) == 1, "it does not count from 0")
    is_whole = _number(limit) is not None and float(limit.value).is_integer()
    counts = [int(limit.value)] if is_whole else node.dims(1)
    require(len(counts) == 1 and at_most(0, counts[0]), "the count may be negative")
    return apply("arange", counts[0], dtype=limit.dtype)


def _eye(node: Node) -> Term:
    x = node.inputs[0]
    dtype = type_with(node.attributes["dtype"]) if "dtype" in node.attributes else x.dtype
    require(x.rank == 2 and dtype is not FOREIGN and not node.attributes.get("k"), "it is off the diagonal")
    return apply("eye", *x.shape, dtype=dtype)


def _by_records() -> dict[str, Callable[[Node], Term]]:
    """The operators whose records say all. Where several have one name in ONNX, it stands for the first."""
    readers = {"elementwise": _elementwise, "reduction": _reduction, "scan": _scan}
    records = [record for record in NAMED if record.onnx and record.family in readers]
    return {record.onnx: partial(readers[record.family], record.name) for record in reversed(records)}


_MEANINGS: dict[str, Callable[[Node], Term]] = {
    **_by_records(),
    **tensors.MEANINGS,
    "ReduceL1": lambda node: _reduction("sum", replace(node, inputs=[apply("abs", node.inputs[0]), *node.inputs[1:]])),
    "ReduceL2": lambda node: apply("sqrt", _reduction("sumsq", node)),
    **{f"Bitwise{OPS[op].onnx}": partial(_elementwise, op) for op in ("and", "or", "xor", "not")},
    "Identity": lambda node: node.inputs[0],
    "Sum": partial(_elementwise, "add"),
    "Reciprocal": lambda node: apply("div", literal(1, node.inputs[0].dtype), node.inputs[0]),
    "Div": _div,
    "Mod": _mod,
    "Pow": _power,
    "BitShift": _shift,
    "Clip": _clip,
    "Cast": _cast,
    "CastLike": _cast,
    "MatMul": lambda node: apply("matmul", *node.inputs),
    "Gemm": _gemm,
    "Einsum": _einsum,
    "Transpose": lambda node: apply("transpose", node.inputs[0], axis=node.attributes.get("perm")),
    "Reshape": _reshape,
    "Squeeze": _squeeze,
    "Unsqueeze": lambda node: with_ones(node.inputs[0], node.ints(1, "axes")),
    "Expand": _expand,
    "ConstantOfShape": _constant_of_shape,
    "Concat": lambda node: apply("concat", *node.inputs, axis=node.attributes["axis"]),
    "Slice": _slice,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Pad": _pad,
    "Range": _range,
    "EyeLike": _eye,
}
