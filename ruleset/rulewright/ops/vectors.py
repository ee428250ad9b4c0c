"""The records of the generic nodes, which `ir.vectors` describes."""

from __future__ import annotations

from rulewright.ir import shapes, vectors
from rulewright.ir.shapes import Args, Need
from rulewright.ir.term import Attrs, Shape
from rulewright.ops.record import Op


def _unknown(args: Args, attrs: Attrs, need: Need) -> Shape:
    raise shapes.UnknownRankError


def _never(args: Args, attrs: Attrs, need: Need) -> Shape:
    need(False, attrs.name)
    return ()


RECORDS = [
    *(Op(name, "generic", arity=0, picks=(0, 0), result="attrs", shape_rule=shapes.scalar) for name in vectors.WORDS),
    # Their sizes may be divided by zero.
    *(
        Op(name, "generic", picks=(0, 0), result="attrs", shape_rule=shapes.scalar, partial=True)
        for name in (*vectors.VECTORS, *vectors.SIZES)
    ),
    *(
        Op(name, "generic", picks=(0, 0), result="bool", shape_rule=shapes.scalar, partial=True)
        for name in vectors.TESTS
    ),
    # It may stand for any operator, so it has every hazard.
    Op("schema", "generic", picks=(0, 0), shape_rule=_unknown, partial=True, transcendental=True, accumulates=True),
    # An instance that cannot even be built, for the reason in `attrs.name`.
    Op("ill_formed", "generic", arity=0, picks=(0, 0), result="attrs", shape_rule=_never),
]
