"""The operator table: one record for each operator. Every other table is keyed by these names.

Operands, in order; a size is a rank-0 `integer` term:

    reshape(x, *sizes)  broadcast_to(x, *sizes)  eye(rows, columns)  arange(size)  concat(*xs)
    pad(x, value, before, after)  set_slice(x, block, *offsets)  take(x, position)
    slice(x, start, stop, step), with a `none` leaf for each part left out

`slice` and `take` act on one axis. `zeros`, `ones` and `full` are `broadcast_to` of a scalar. In `attrs.axis`, None
means every axis, and for `transpose` their reversal. An `opaque` node is a computation that only its maker knows: it
keeps that in `attrs.data`, and states its type and shape.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from rulewright.ir import shapes

Family = Literal["leaf", "elementwise", "reduction", "scan", "structure", "query", "call"]

FRACTIONAL = frozenset({"real", "float", "weak"})
INTEGRAL = frozenset({"integer", "int", "uint", "weak"})
NUMERIC = FRACTIONAL | INTEGRAL
BITS = INTEGRAL | {"bool"}
ANY = NUMERIC | {"bool"}


@dataclass(frozen=True)
class Op:
    """An operator.

    `operands` picks the array operands that share one type, whose kind must be in `accepts`. The result has that
    type, or is bool, or has the type in `attrs.dtype`. A `partial` operator is undefined for some defined operands
    outside the floats. The last bits of a `transcendental` one are not specified in floats. One that `accumulates`
    adds or multiplies many elements, so that in floats its result depends on their order. One that `keeps_zero`
    has one operand and gives 0 wherever that is 0, so that a sparse array stays sparse.
    """

    name: str
    family: Family
    shape: shapes.ShapeRule
    arity: int = 1
    accepts: frozenset[str] = ANY
    result: Literal["same", "bool", "attrs"] = "same"
    picks: tuple[int | None, int | None] = (None, None)
    symbol: str = ""
    numpy: str = ""
    commutative: bool = False
    partial: bool = False
    transcendental: bool = False
    accumulates: bool = False
    keeps_zero: bool = False

    @property
    def operands(self) -> slice:
        return slice(*self.picks)


def _each(
    name: str, arity: int, accepts: frozenset[str], symbol: str = "", numpy: str | None = None, **more: Any
) -> Op:
    numpy = name if numpy is None else numpy
    return Op(name, "elementwise", shapes.elementwise, arity, accepts, symbol=symbol, numpy=numpy, **more)


def _compare(name: str, symbol: str, numpy: str) -> Op:
    return _each(name, 2, ANY, symbol, numpy, result="bool", commutative=name in ("eq", "ne"))


def _function(name: str, **more: Any) -> Op:
    return _each(name, 1, FRACTIONAL, transcendental=True, **more)


def _structure(name: str, shape: shapes.ShapeRule, arrays: int | None = 1, numpy: str | None = None, **more: Any) -> Op:
    numpy = name if numpy is None else numpy
    return Op(name, "structure", shape, arrays or 0, picks=(0, arrays), numpy=numpy, **more)


_TABLE = [
    *(Op(name, "leaf", shapes.declared, 0, result="attrs") for name in ("var", "literal", "size", "index", "none")),
    _each("add", 2, NUMERIC, "+", commutative=True),
    _each("sub", 2, NUMERIC, "-", "subtract"),
    _each("mul", 2, NUMERIC, "*", "multiply", commutative=True),
    _each("div", 2, FRACTIONAL, "/", "divide", partial=True),
    _each("floordiv", 2, NUMERIC, "//", "floor_divide", partial=True),
    _each("mod", 2, NUMERIC, "%", "remainder", partial=True),
    _each("tdiv", 2, NUMERIC, numpy="", partial=True),
    _each("tmod", 2, NUMERIC, numpy="fmod", partial=True),
    _each("pow", 2, NUMERIC, "**", "power", partial=True, transcendental=True),
    _each("neg", 1, NUMERIC, "-", "negative", keeps_zero=True),
    _compare("lt", "<", "less"),
    _compare("le", "<=", "less_equal"),
    _compare("gt", ">", "greater"),
    _compare("ge", ">=", "greater_equal"),
    _compare("eq", "==", "equal"),
    _compare("ne", "!=", "not_equal"),
    _each("and", 2, BITS, "&", "bitwise_and", commutative=True),
    _each("or", 2, BITS, "|", "bitwise_or", commutative=True),
    _each("xor", 2, BITS, "^", "bitwise_xor", commutative=True),
    _each("not", 1, BITS, "~", "invert"),
    _each("shl", 2, INTEGRAL, "<<", "left_shift", partial=True),
    _each("shr", 2, INTEGRAL, ">>", "right_shift", partial=True),
    *(_each(name, 1, NUMERIC, keeps_zero=True) for name in ("abs", "sign", "floor", "ceil", "round")),
    _each("relu", 1, NUMERIC, numpy="", keeps_zero=True),
    _each("sqrt", 1, FRACTIONAL, partial=True, keeps_zero=True),
    _function("exp"),
    _function("expm1", keeps_zero=True),
    _function("sin", keeps_zero=True),
    _function("cos"),
    _function("tanh", keeps_zero=True),
    _function("log", partial=True),
    _function("log1p", partial=True, keeps_zero=True),
    _function("tan", partial=True, keeps_zero=True),
    *(_function(name, numpy="") for name in ("erf", "sigmoid", "softplus")),
    _each("minimum", 2, ANY, commutative=True),
    _each("maximum", 2, ANY, commutative=True),
    _each("isnan", 1, frozenset({"float"}), result="bool"),
    _each("isfinite", 1, frozenset({"float"}), result="bool"),
    _each("where", 3, ANY, picks=(1, None)),
    _each("clip", 3, ANY),
    _each("cast", 1, ANY, numpy="", result="attrs", partial=True, keeps_zero=True),
    _each("zeros_like", 1, ANY),
    _each("ones_like", 1, ANY),
    Op("sum", "reduction", shapes.reduction, accepts=NUMERIC, numpy="sum", accumulates=True),
    Op("prod", "reduction", shapes.reduction, numpy="prod", accumulates=True),
    Op("mean", "reduction", shapes.reduction, accepts=FRACTIONAL, numpy="mean", partial=True, accumulates=True),
    Op("variance", "reduction", shapes.reduction, accepts=FRACTIONAL, numpy="var", partial=True, accumulates=True),
    Op("min", "reduction", shapes.extreme, numpy="min"),
    Op("max", "reduction", shapes.extreme, numpy="max"),
    Op("sumsq", "reduction", shapes.reduction, accepts=NUMERIC, accumulates=True),
    Op("nnz", "reduction", shapes.reduction, result="attrs", numpy="count_nonzero"),
    Op("any", "reduction", shapes.reduction, accepts=frozenset({"bool"}), numpy="any"),
    Op("all", "reduction", shapes.reduction, accepts=frozenset({"bool"}), numpy="all"),
    Op("cumsum", "scan", shapes.along, accepts=NUMERIC, numpy="cumsum", accumulates=True),
    Op("cumprod", "scan", shapes.along, numpy="cumprod", accumulates=True),
    Op("cummin", "scan", shapes.along, numpy="minimum.accumulate"),
    Op("cummax", "scan", shapes.along, numpy="maximum.accumulate"),
    Op("sort", "scan", shapes.along, numpy="sort"),
    Op("argsort", "scan", shapes.along, result="attrs", numpy="argsort"),
    Op("softmax", "scan", shapes.along, accepts=FRACTIONAL, transcendental=True, accumulates=True),
    _structure("matmul", shapes.matmul, 2, accepts=NUMERIC, symbol="@", accumulates=True),
    _structure("outer", shapes.outer, 2, accepts=NUMERIC),
    _structure("trace", shapes.trace, accepts=NUMERIC, accumulates=True),
    _structure("transpose", shapes.transpose),
    _structure("reshape", shapes.reshape),
    _structure("broadcast_to", shapes.broadcast_to),
    _structure("flip", shapes.along),
    _structure("diag", shapes.diag),
    _structure("concat", shapes.concat, None, numpy="concatenate"),
    _structure("pad", shapes.pad, 2, numpy=""),
    _structure("set_slice", shapes.set_slice, 2, numpy=""),
    _structure("slice", shapes.sliced, numpy=""),
    _structure("take", shapes.take),
    _structure("eye", shapes.generated, 0, result="attrs"),
    _structure("arange", shapes.generated, 0, result="attrs"),
    Op("ndim", "query", shapes.scalar, result="attrs", picks=(0, 0)),
    Op("dim", "query", shapes.dim, result="attrs", picks=(0, 0)),
    Op("same_shape", "query", shapes.scalar, 2, result="bool", picks=(0, 0)),
    Op("fits", "query", shapes.scalar, 2, result="bool", picks=(0, 0)),
    Op("call", "call", shapes.declared, 0, result="attrs", picks=(0, 0)),
    Op("opaque", "call", shapes.declared, 0, result="attrs", picks=(0, 0)),
]
OPS = {op.name: op for op in _TABLE}
COMPARISONS = frozenset(op.name for op in _TABLE if op.result == "bool" and op.symbol)
# The transcendental functions of one number, in the order of the table.
FUNCTIONS = tuple(op.name for op in _TABLE if op.transcendental and op.family == "elementwise" and op.arity == 1)
KEEPING_ZERO = frozenset(op.name for op in _TABLE if op.keeps_zero)
ACCUMULATING = frozenset(op.name for op in _TABLE if op.accumulates)
