"""Find, prove and apply rewrite rules for array programs.

The names in `__all__` are the public interface. Each is loaded on first use, so importing the package is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from rulewright.errors import RulewrightError

if TYPE_CHECKING:
    from rulewright.autodiff import grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp
    from rulewright.compile import explain, optimize, register_kernel
    from rulewright.rewrite import Phase, PythonRule, Rewriter, simplify
    from rulewright.rules.parse import parse_expression, parse_rule
    from rulewright.rules.store import load

__version__ = "0.2.0"
__all__ = [
    "Phase",
    "PythonRule",
    "Rewriter",
    "RulewrightError",
    "explain",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "load",
    "optimize",
    "parse_expression",
    "parse_rule",
    "register_kernel",
    "simplify",
    "value_and_grad",
    "vjp",
]
_HOMES = {
    **dict.fromkeys(("grad", "hessian", "hvp", "jacobian", "jvp", "value_and_grad", "vjp"), "autodiff"),
    **dict.fromkeys(("explain", "optimize", "register_kernel"), "compile"),
    **dict.fromkeys(("Phase", "PythonRule", "Rewriter", "simplify"), "rewrite"),
    **dict.fromkeys(("parse_expression", "parse_rule"), "rules.parse"),
    "load": "rules.store",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'rulewright' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"rulewright.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
