"""Derivatives of NumPy functions, in forward and reverse mode and to any order."""

from rulewright.autodiff.functions import grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp

__all__ = ["grad", "hessian", "hvp", "jacobian", "jvp", "value_and_grad", "vjp"]
