"""Products as terms. Each function takes the result's type, then NumPy's own arguments."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from string import ascii_letters
from typing import Any

import numpy as np

from rulewright.compile.contraction import contracted
from rulewright.compile.dims import flattened
from rulewright.compile.trace.elementwise import typed
from rulewright.compile.trace.state import current
from rulewright.compile.trace.tracer import Tracer
from rulewright.ir.dtypes import DType
from rulewright.ir.term import Term
from rulewright.ops.build import apply
from rulewright.ops.contractions import einsum_labels
from rulewright.ops.labelled import Label


def contract(terms: Sequence[Term], labels: Sequence[Sequence[Label]], output: Sequence[Label]) -> Term:
    """A sum of products. The probe of the call has told whether an axis of size 1 may stretch."""
    pairs = (pair for term, own in zip(terms, labels, strict=True) for pair in zip(own, term.shape, strict=True))
    extents = {(label, extent) for label, extent in pairs if extent != 1}
    if len(extents) != len(dict(extents)):
        raise NotImplementedError
    return contracted(terms, labels, output)


def _letters(labels: Sequence[Any]) -> str:
    """Capitals come first, as they do in the order of an output that is left out."""
    return "".join("..." if label is ... else ascii_letters.swapcase()[label] for label in labels)


def einsum(result: DType, subscripts: Any, /, *operands: Any, optimize: Any = False, dtype: Any = None) -> Term:
    if not isinstance(subscripts, str):
        # Each operand is followed by a list of its labels, and those of the result may come last.
        lists, output = operands[::2], operands[-1:] if len(operands) % 2 == 0 else ()
        operands = (subscripts, *operands[1 : len(operands) - len(output) : 2])
        subscripts = "->".join([",".join(map(_letters, lists)), *map(_letters, output)])
    terms = [typed(x, result) for x in operands]
    labels, wanted = einsum_labels(subscripts, [len(term.shape) for term in terms])
    if len(terms) == 1 and set(labels[0]) == set(wanted):
        # With nothing to sum, NumPy returns a view.
        raise NotImplementedError
    return contract(terms, labels, wanted)


def tensordot(result: DType, a: Any, b: Any, axes: Any = 2) -> Term:
    x, y = typed(a, result), typed(b, result)
    own, other = list(range(len(x.shape))), list(range(len(x.shape), len(x.shape) + len(y.shape)))
    first, second = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(np.atleast_1d, axes)
    for i, j in zip(first, second, strict=True):
        other[j] = own[i]
    return contract([x, y], [own, other], [label for label in own + other if (own + other).count(label) == 1])


def matmul(result: DType, a: Any, b: Any, /) -> Term:
    return apply("matmul", typed(a, result), typed(b, result))


def dot(result: DType, a: Any, b: Any) -> Term:
    x, y = typed(a, result), typed(b, result)
    if not x.shape or not y.shape:
        if result.is_float and not current().transformed:
            # BLAS skips a product with zero, so that a NaN in the other operand is lost.
            raise NotImplementedError
        return apply("mul", x, y)
    return apply("matmul", x, y) if len(y.shape) <= 2 else tensordot(result, a, b, (-1, -2))


def inner(result: DType, a: Any, b: Any, /) -> Term:
    return tensordot(result, a, b, (-1, -1))


def vdot(result: DType, a: Any, b: Any, /) -> Term:
    x, y = typed(a, result), typed(b, result)
    if x.shape == y.shape and len(x.shape) > 1:
        return apply("sum", apply("mul", x, y))
    return apply("matmul", flattened(x), flattened(y))


def vecdot(result: DType, a: Any, b: Any, /) -> Term:
    x, y = typed(a, result), typed(b, result)
    if x.shape[-1] != y.shape[-1]:
        raise NotImplementedError
    return apply("sum", apply("mul", x, y), axis=-1)


def outer(result: DType, a: Any, b: Any) -> Term:
    return apply("outer", flattened(typed(a, result)), flattened(typed(b, result)))


def trace(result: DType, a: Tracer, *, dtype: Any = None) -> Term:
    return apply("trace", typed(a, result))


def multi_dot(result: DType, arrays: Sequence[Tracer]) -> Term:
    if any(x.term.dtype is not result for x in arrays) or any(len(x.form.shape) != 2 for x in arrays[1:-1]):
        raise NotImplementedError
    labels = [[at, at + 1] for at in range(len(arrays))]
    if len(arrays[0].form.shape) == 1:
        del labels[0][0]
    if len(arrays[-1].form.shape) == 1:
        del labels[-1][1]
    ends = [label for label in (0, len(arrays)) if label in labels[0] + labels[-1]]
    return contract([x.term for x in arrays], labels, ends)


def matrix_power(result: DType, a: Tracer, n: int) -> Term:
    if not 2 <= operator.index(n) <= 3:
        raise NotImplementedError
    return reduce(lambda x, y: apply("matmul", x, y), [a.term] * n)
