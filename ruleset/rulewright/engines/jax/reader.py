"""Reading a jaxpr as terms.

A rule speaks of values alone, and the result may be differentiated afterwards. So only smooth operators are read: at a
corner or a choice, the derivative depends on the spelling.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from string import ascii_letters
from typing import Any

import jax
import numpy as np

from rulewright.engines.engine import MACHINE_TYPES
from rulewright.engines.indexing import einsum
from rulewright.engines.jax.calls import Value
from rulewright.engines.jax.graphs import Graph
from rulewright.engines.jax.library import library_operator
from rulewright.engines.reader import Reader
from rulewright.engines.terms import Subscript, padded, require, subscripted
from rulewright.ir.dtypes import FOREIGN, DType
from rulewright.ir.term import Shape, Term, literal
from rulewright.ops import NAMED, OPS
from rulewright.ops.build import apply, cast, permuted, reshaped, stretched
from rulewright.rewrite.facts import Foreign
from rulewright.rewrite.graph import uniform

_TYPES = {dtype.name: dtype for dtype in MACHINE_TYPES}
# Our operator for each primitive that is elementwise and smooth, or has no derivative at all.
_ELEMENTWISE = {op.name: op.name for op in NAMED if op.family == "elementwise" and op.transcendental}
_ELEMENTWISE |= {name: name for name in ("add", "sub", "mul", "div", "neg", "sqrt", "lt", "le", "gt", "ge", "eq", "ne")}
_ELEMENTWISE |= {"add_any": "add", "logistic": "sigmoid"}
# These are defined wherever their operands are, and neither test nor round them.
_TOTAL = {"max", "min", "abs", "select_n", "clamp", "reduce_max", "reduce_min", "stop_gradient", "copy", "split"}
_TOTAL |= {"dynamic_slice", "dynamic_update_slice", "gather", "scatter-add", "pad", "iota", "conv_general_dilated"}
# These neither test nor round floats.
_CONTINUOUS = {*_TOTAL, "reduce_window_sum", "reduce_window_max", "reduce_prod", "cumsum", "cumprod", "scatter"}
_CONTINUOUS |= {"lu", "cholesky", "triangular_solve", "qr", "svd", "eigh", "fft", "erfc", "lgamma", "digamma"}
_CONTINUOUS |= {name for name, op in _ELEMENTWISE.items() if OPS[op].continuous}
# These may jump, but do not look for a NaN or for one value.
_ROUNDING = {"argmax", "argmin", "sort", "top_k", "floor", "ceil", "round", "sign"}


class JaxReader(Reader):
    """`precision` is that of the products that are read: the one that all have, or else the default."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        products = [each for each in graph.jaxpr.eqns if each.primitive.name == "dot_general"]
        precisions = {product.params["precision"] for product in products}
        self.precision = precisions.pop() if len(precisions) == 1 else None

    def values(self) -> list[Value]:
        return [Value(at) for at in range(len(self.graph.nodes))]

    def outputs(self) -> list[Value]:
        return list(dict.fromkeys(self.graph.roots))

    def operands(self, value: Value) -> Sequence[Value]:
        return self.graph.nodes[value].operands

    def declared(self, value: Value) -> tuple[DType, Shape]:
        aval = self.graph.nodes[value].aval
        return (_TYPES[aval.dtype.name], aval.shape) if _is_plain(aval) else (FOREIGN, self.unknown_rank(value))

    def describe(self, value: Value) -> Foreign:
        equation = self.graph.nodes[value].equation
        if equation is None:
            return Foreign("part", total=True, continuous=True)
        name, watching = equation.primitive.name, _watching(equation)
        rounds = bool(watching) and watching <= _ROUNDING
        return Foreign(name, total=name in _TOTAL, continuous=not watching, rounds=rounds)

    def read(self, value: Value, operands: list[Term]) -> Term:
        equation, (dtype, shape) = self.graph.nodes[value].equation, self.declared(value)
        require(FOREIGN not in (dtype, *(x.dtype for x in operands)), "no rule has this type")
        if value in self.graph.constants:
            return self._constant(self.graph.constants[value], dtype)
        require(equation is not None and not equation.effects, "it is an input, one of several results, or an effect")
        name, params = equation.primitive.name, equation.params
        if name == "jit":
            op = library_operator(equation)
            require({x.dtype for x in operands} == {dtype}, "it converts as well")
            return apply(op, *operands, *[0] * (op in ("tril", "triu")))
        if name == "dot_general":
            require(params["precision"] == self.precision, "it has a precision of its own")
            require({x.dtype for x in operands} == {dtype}, "it widens as it adds")
        if name in _ELEMENTWISE:
            require(all(option is None for option in params.values()), "it has options")
            require(name != "div" or dtype.is_float, "it truncates")
            return _as_outer(name, operands) or _as_eye(name, operands) or apply(_ELEMENTWISE[name], *operands)
        require(name in _READERS, "it is no smooth operator of the rule language")
        return _READERS[name](*operands, result=(dtype, shape), **params)

    def _constant(self, given: Any, dtype: DType) -> Term:
        """Only its structure is read, so that one rewriting serves whatever else a closure comes to hold."""
        require(not isinstance(given, jax.core.Tracer), "its elements are not known")
        array = np.asarray(given)
        corners = array.flat[: 2 if array.size > 1 else 0]
        require(len({*corners.tolist()}) < 2 or corners.tolist() == [1, 0], "it is an input")
        term = self.constants.of_array(array, dtype)
        require(term.op != "var", "it is an input")
        return term


def _is_plain(aval: Any) -> bool:
    """False for keys, references, complex numbers, symbolic sizes, and types that say how an array is sharded."""
    if type(aval) is not jax.core.ShapedArray or aval.dtype.name not in _TYPES:
        return False
    is_static = all(isinstance(dim, int) for dim in aval.shape)
    return is_static and aval == jax.core.ShapedArray(aval.shape, aval.dtype, weak_type=aval.weak_type)


def _watching(equation: Any) -> set[str]:
    """The primitives, of an equation or within it, to which the last bits of a float may matter."""
    name, inner = equation.primitive.name, list(jax.extend.core.jaxprs_in_params(equation.params))
    if inner and name != "custom_linear_solve":
        return {found for jaxpr in inner for each in jaxpr.eqns for found in _watching(each)}
    if not any(_is_float(atom.aval) for atom in equation.invars) or inner:
        return set()
    is_smooth = name in _READERS and all(_is_float(variable.aval) for variable in equation.outvars)
    return set() if is_smooth or name in _CONTINUOUS else {name}


def _is_float(aval: Any) -> bool:
    return hasattr(aval, "dtype") and bool(jax.dtypes.issubdtype(aval.dtype, np.inexact))


def _as_outer(name: str, xs: list[Term]) -> Term | None:
    """`jnp.outer` multiplies a column by a row."""
    if name != "mul" or any(x.op != "reshape" or x.args[0].rank != 1 for x in xs):
        return None
    u, v = (x.args[0] for x in xs)
    return apply("outer", u, v) if [x.shape for x in xs] == [(*u.shape, 1), (1, *v.shape)] else None


def _as_eye(name: str, xs: list[Term]) -> Term | None:
    """`jnp.eye` compares the number of each row, with an offset of 0, and that of each column."""
    if name != "eq":
        return None
    rows, columns = xs
    if rows.op == "add" and uniform(rows.args[1]) is literal(0, rows.dtype):
        rows = rows.args[0]
    is_grid = [(x.op, x.rank, x.attrs.axis) for x in (rows, columns)] == [("iota", 2, (0,)), ("iota", 2, (1,))]
    if not is_grid or rows.shape != columns.shape or rows.dtype.name not in ("int32", "int64"):
        return None
    return apply("eye", *rows.shape, dtype=_TYPES["bool"])


def _converted(x: Term, *, result: tuple[DType, Shape], **_: Any) -> Term:
    if x.op == "eye":
        return apply("eye", *x.shape, dtype=result[0])
    require(result[0].is_float or not x.dtype.is_float, "XLA saturates where NumPy leaves the result open")
    return cast(x, result[0])


def _spread(x: Term, *, result: tuple[DType, Shape], broadcast_dimensions: Sequence[int], **_: Any) -> Term:
    shape, own = result[1], dict(zip(broadcast_dimensions, x.shape, strict=True))
    require(list(own) == sorted(own), "it transposes as well")
    ones = tuple(own.get(axis, 1) for axis in range(len(shape)))
    return stretched(x if not x.shape or (x.shape == ones[-len(own) :] and ones != shape) else reshaped(x, ones), shape)


def _reshaped(x: Term, *, result: tuple[DType, Shape], **_: Any) -> Term:
    return reshaped(x, result[1])


def _reshaped_in_order(x: Term, *, result: tuple[DType, Shape], dimensions: Any, **_: Any) -> Term:
    return reshaped(x if dimensions is None else permuted(x, dimensions), result[1])


def _product(a: Term, b: Term, *, dimension_numbers: Any, **_: Any) -> Term:
    (left, right), (left_batch, right_batch) = (map(tuple, pair) for pair in dimension_numbers)
    if not left and not left_batch and (a.rank, b.rank) == (1, 1):
        return apply("outer", a, b)
    leading = tuple(range(len(left_batch)))
    is_stack = left_batch == right_batch == leading and len(left) == 1
    if is_stack and {len(x.shape) - len(leading) for x in (a, b)} <= ({2} if leading else {1, 2}):
        # The axis that is added up comes last in one operand, and first in the other.
        turn = [*leading, len(leading) + 1, len(leading)]
        a = a if left[0] == len(a.shape) - 1 else permuted(a, turn)
        return apply("matmul", a, b if right[0] == len(leading) else permuted(b, turn))
    first, second = list(ascii_letters[: len(a.shape)]), list(ascii_letters[len(a.shape) :][: len(b.shape)])
    for mine, theirs in zip((*left, *left_batch), (*right, *right_batch), strict=True):
        second[theirs] = first[mine]
    free = [label for label in (*first, *second) if (label in first) != (label in second)]
    result = [*(first[axis] for axis in left_batch), *free]
    return einsum(f"{''.join(first)},{''.join(second)}->{''.join(result)}", [a, b])


def _sliced(x: Term, *, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Term:
    bounds = zip(start_indices, limit_indices, strides or [1] * len(x.shape), strict=True)
    items: dict[int, Subscript] = {axis: item for axis, item in enumerate(bounds) if item != (0, x.shape[axis], 1)}
    return subscripted(x, items)


def _padded(x: Term, value: Term, *, padding_config: Any, **_: Any) -> Term:
    require(padding_config and not any(gap for _, _, gap in padding_config), "it pads between the elements")
    return padded(x, value, [(axis, int(low), int(high)) for axis, (low, high, _) in enumerate(padding_config)])


def _summed(x: Term, *, axes: Sequence[int], **_: Any) -> Term:
    return apply("sum", x, axis=None if len(axes) == x.rank else axes) if axes else x


# Each takes the operands, the primitive's parameters, and the type and shape of the `result`.
_READERS: dict[str, Callable[..., Term]] = {
    "convert_element_type": _converted,
    "broadcast_in_dim": _spread,
    "reshape": _reshaped_in_order,
    "squeeze": _reshaped,
    "dot_general": _product,
    "slice": _sliced,
    "pad": _padded,
    "reduce_sum": _summed,
    "square": lambda x, **_: apply("pow", x, literal(2, x.dtype)),
    "integer_pow": lambda x, *, y, **_: apply("pow", x, literal(y, x.dtype)),
    "transpose": lambda x, *, permutation, **_: permuted(x, permutation),
    "rev": lambda x, *, dimensions, **_: apply("flip", x, axis=dimensions),
    "concatenate": lambda *xs, dimension, **_: apply("concat", *xs, axis=dimension),
    "iota": lambda *, result, dimension, **_: apply("iota", *result[1], axis=[dimension], dtype=result[0]),
}
