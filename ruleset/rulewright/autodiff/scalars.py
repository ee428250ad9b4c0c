"""The derivatives of elementwise operators and calls, from text in the rule language.

There is one entry an operand. It gives the change of the result `out` when that operand, `x` or `y`, changes by `d`.
Forward mode uses it as it stands, and reverse mode transposes it.
"""

from __future__ import annotations

from collections.abc import Sequence

from rulewright.autodiff.algebra import Algebra, constant, is_zero
from rulewright.ir.term import Term, literal
from rulewright.ops import NAMED
from rulewright.ops.build import cast
from rulewright.ops.elementwise import TIE
from rulewright.ops.functions import TWO_OVER_ROOT_PI
from rulewright.ops.labelled import broadcast

_LOG_2 = "0.6931471805599453094172321214581765680755"
_LOG_10 = "2.302585092994045684017991454684364207601"
_PI = "3.141592653589793238462643383279502884197"
_NORMAL = "0.3989422804014326779399460599343818684759"  # 1 / sqrt(2 * pi)

OPERATORS = {op.name: op.derivative for op in NAMED if op.derivative}
# A constant wins a tie, so that maximum(x, 0) has the derivative of relu(x).
_AGAINST_A_CONSTANT = {
    "maximum": ("where(x > y, d, 0)", "where(y > x, d, 0)"),
    "minimum": ("where(x < y, d, 0)", "where(y < x, d, 0)"),
}
# Functions of NumPy and SciPy that are not operators of the language, by the names of their opaque nodes.
CALLS: dict[str, tuple[str, ...]] = {
    "arcsinh": ("d / sqrt(1 + x ** 2)",),
    "arccosh": ("d / sqrt((x - 1) * (x + 1))",),
    "arctanh": ("d / ((1 - x) * (1 + x))",),
    "log10": (f"d / ({_LOG_10} * x)",),
    "cbrt": ("d / (3 * out ** 2)",),
    "hypot": ("d * (x / out)", "d * (y / out)"),
    "logaddexp": ("d * sigmoid(x - y)", "d * sigmoid(y - x)"),
    "logaddexp2": (f"d * sigmoid({_LOG_2} * (x - y))", f"d * sigmoid({_LOG_2} * (y - x))"),
    "copysign": ("d * (sign(x) * sign(out))", "0"),
    "fmax": (f"where(x == out, d * {TIE}, 0)", f"where(y == out, d * {TIE}, 0)"),
    "fmin": (f"where(x == out, d * {TIE}, 0)", f"where(y == out, d * {TIE}, 0)"),
    "nan_to_num": ("where(x == out, d, 0)",),
    **dict.fromkeys(("deg2rad", "radians"), (f"d * ({_PI} / 180)",)),
    **dict.fromkeys(("rad2deg", "degrees"), (f"d * (180 / {_PI})",)),
    "special.erfc": (f"-(d * ({TWO_OVER_ROOT_PI} * exp(-x ** 2)))",),
    "special.erfinv": (f"d * (exp(out ** 2) / {TWO_OVER_ROOT_PI})",),
    "special.ndtr": (f"d * ({_NORMAL} * exp(-x ** 2 / 2))",),
    "special.log_ndtr": (f"d * ({_NORMAL} * exp(-x ** 2 / 2 - out))",),
    "special.logit": ("d / (x * (1 - x))",),
    "special.log_expit": ("d * sigmoid(-x)",),
    "special.xlogy": ("d * log(y)", "d * (x / where((x == 0) & (y == 0), 1, y))"),
    "special.xlog1py": ("d * log1p(y)", "d * (x / where((x == 0) & (y == -1), 1, 1 + y))"),
    "special.entr": ("-(d * (1 + log(x)))",),
}


def scalar_tangent(algebra: Algebra, name: str, node: Term, operands: Sequence[Term], tangents: Sequence[Term]) -> Term:
    """The tangent of an elementwise operator or call, from those of its operands."""
    texts = OPERATORS.get(name) or CALLS[name]
    if name in _AGAINST_A_CONSTANT and any(constant(x) is not None or algebra.is_number(x) for x in operands):
        texts = _AGAINST_A_CONSTANT[name]
    values = {"out": node} | {key: cast(operand, node.dtype) for key, operand in zip("xy", operands, strict=False)}
    changes = []
    for at, (text, tangent) in enumerate(zip(texts, tangents, strict=True)):
        # Even a textbook has a rule of its own for a constant exponent, which takes no logarithm of the base.
        if not (is_zero(tangent) and (algebra.prune or (name == "pow" and at == 1))):
            changes.append(algebra.formula(text, values | {"d": cast(tangent, node.dtype)}, node.dtype))
    return broadcast(algebra.total(changes or [literal(0, node.dtype)]), node.shape)
