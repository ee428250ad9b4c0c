"""Nodes that are not operators on arrays: leaves, questions about shapes, calls, and the parts of index formulas."""

from __future__ import annotations

from rulewright.ir import shapes
from rulewright.ir.formula import Formula
from rulewright.ir.shapes import Args, Need
from rulewright.ir.term import Attrs, Shape
from rulewright.ops.record import Op, Parameter, X, Y


def _declared(args: Args, attrs: Attrs, need: Need) -> Shape:
    return attrs.shape


def _dim(args: Args, attrs: Attrs, need: Need) -> Shape:
    shapes.along(args, attrs, need)
    return ()


def _fromfunction(args: Args, attrs: Attrs, need: Need) -> Shape:
    assert isinstance(attrs.data, Formula)
    params = attrs.data.params
    for param, arg in zip(params, args, strict=False):
        if param.op != "var":
            shapes.read_size(arg, need)
        elif arg.rank is not None:
            need(arg.rank == param.rank, "an array in a formula needs one subscript for each axis")
    return shapes.new_shape(args[len(params) :], need)


RECORDS = [
    *(
        Op(name, "leaf", arity=0, result="attrs", shape_rule=_declared)
        for name in ("var", "literal", "size", "index", "none")
    ),
    Op("ndim", "query", (X,), picks=(0, 0), result="attrs", shape_rule=shapes.scalar),
    Op("dim", "query", picks=(0, 0), result="attrs", shape_rule=_dim),
    Op("same_shape", "query", arity=2, picks=(0, 0), result="bool", shape_rule=shapes.scalar),
    Op("fits", "query", (X, Y), arity=2, picks=(0, 0), result="bool", shape_rule=shapes.scalar),
    # A user's `def`.
    Op("call", "call", arity=0, picks=(0, 0), result="attrs", shape_rule=_declared),
    # A computation that only its maker knows. It states its type and shape.
    Op("opaque", "call", arity=0, picks=(0, 0), result="attrs", shape_rule=_declared),
    # It may hold any operator, so it has every hazard. See `ir.formula` for it and the next two.
    Op(
        "fromfunction",
        "call",
        (Parameter("function", "other"), Parameter("shape", "shape")),
        hideable=True,
        arity=0,
        picks=(0, 0),
        result="attrs",
        shape_rule=_fromfunction,
        partial=True,
        transcendental=True,
        accumulates=True,
    ),
    Op("element", "inner", picks=(0, 1), shape_rule=shapes.scalar),
    Op("generator", "inner", picks=(0, 1), shape_rule=shapes.scalar),
    # See `ops.formulas` for these.
    Op("read", "inner", picks=(0, 1), shape_rule=shapes.scalar),
    Op("loop", "inner", picks=(0, 1), shape_rule=shapes.scalar),
    Op("provided", "inner", picks=(1, 2), shape_rule=shapes.scalar),
    Op("regardless", "inner", shape_rule=shapes.scalar),
]
