"""Derivatives of terms, whose shapes may be symbolic. `inputs` are variables."""

from __future__ import annotations

from collections.abc import Sequence

from rulewright.autodiff.algebra import Algebra, uniform
from rulewright.autodiff.forward import push_forward
from rulewright.autodiff.matrices import matrix
from rulewright.autodiff.reverse import tangent_variable, transpose
from rulewright.compile.contraction import elements
from rulewright.ir.term import Term


def pull_back(algebra: Algebra, outputs: Sequence[Term], inputs: Sequence[Term], seeds: Sequence[Term]) -> list[Term]:
    """The cotangent of each input, given one for each output."""
    tangents = {x: tangent_variable(x) for x in inputs}
    return transpose(algebra, push_forward(algebra, outputs, tangents), list(tangents.values()), seeds)


def gradient(algebra: Algebra, output: Term, inputs: Sequence[Term]) -> list[Term]:
    return pull_back(algebra, [output], inputs, [uniform(1, output.dtype, output.shape)])


def jacobian(algebra: Algebra, output: Term, x: Term) -> Term:
    """The derivative with the axes of `output` and then those of `x`, seeded from whichever is smaller."""
    if all(dim == 1 for dim in output.shape):
        [result] = gradient(algebra, output, [x])
        return algebra.reshape(result, output.shape + x.shape) if output.shape else result
    if elements(output.shape) >= elements(x.shape):
        tangent = tangent_variable(x)
        return matrix(algebra, push_forward(algebra, [output], {x: tangent})[0], tangent)
    seed = tangent_variable(tangent_variable(output))
    turned = matrix(algebra, pull_back(algebra, [output], [x], [seed])[0], seed)
    axes = range(len(turned.shape))
    return algebra.transpose(turned, (*axes[len(x.shape) :], *axes[: len(x.shape)]))
