"""Products as terms. Each function takes the result's type, then NumPy's own arguments."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import reduce
from itertools import combinations
from math import prod
from typing import Any, NamedTuple

import numpy as np

from rulewright.compile.forms import sizes_of
from rulewright.compile.trace.elementwise import typed
from rulewright.compile.trace.state import current
from rulewright.compile.trace.tracer import Tracer
from rulewright.ir.dtypes import DType
from rulewright.ir.term import Term
from rulewright.ops.build import apply


def reshaped(x: Term, shape: Sequence[int]) -> Term:
    return x if tuple(shape) == x.shape else apply("reshape", x, *shape)


def permuted(x: Term, order: Sequence[int]) -> Term:
    return x if list(order) == sorted(order) else apply("transpose", x, axis=order)


class _Factor(NamedTuple):
    """A term with a label on each axis."""

    term: Term
    labels: tuple[Hashable, ...]

    def arranged(self, labels: Sequence[Hashable]) -> Term:
        return permuted(self.term, [self.labels.index(label) for label in labels if label in self.labels])

    def summed(self, keep: set[Hashable]) -> _Factor:
        axes = [at for at, label in enumerate(self.labels) if label not in keep]
        kept = tuple(label for label in self.labels if label in keep)
        return _Factor(apply("sum", self.term, axis=axes), kept) if axes else self


def contract(terms: Sequence[Term], labels: Sequence[Sequence[Hashable]], output: Sequence[Hashable]) -> Term:
    """A sum of products in Einstein's notation, as matrix products with the smallest results first."""
    size: dict[Hashable, int] = {}
    factors = []
    for term, own in zip(terms, labels, strict=True):
        for label, extent in zip(own, sizes_of(term), strict=True):
            if size.setdefault(label, extent) != extent:
                raise NotImplementedError
        if len(set(own)) < len(own) and len(own) != 2:
            raise NotImplementedError
        factors.append(
            _Factor(term, tuple(own)) if len(set(own)) == len(own) else _Factor(apply("diag", term), (own[0],))
        )

    def needed(*without: int) -> set[Hashable]:
        return {*output, *(label for at, f in enumerate(factors) if at not in without for label in f.labels)}

    def result_size(pair: tuple[int, int]) -> int:
        return prod(size[label] for label in needed(*pair) & {*factors[pair[0]].labels, *factors[pair[1]].labels})

    factors = [factor.summed(needed(at)) for at, factor in enumerate(factors)]
    while len(factors) > 1:
        i, j = min(combinations(range(len(factors)), 2), key=result_size)
        factors[i] = _multiplied(factors[i], factors[j], needed(i, j), size)
        del factors[j]
    return factors[0].arranged(output)


def _multiplied(a: _Factor, b: _Factor, keep: set[Hashable], size: dict[Hashable, int]) -> _Factor:
    batch = [label for label in a.labels if label in b.labels and label in keep]
    inner = [label for label in a.labels if label in b.labels and label not in keep]
    left = [label for label in a.labels if label not in b.labels]
    right = [label for label in b.labels if label not in a.labels]
    if not inner or not (left or right or len(a.labels) == 1):
        labels = (*a.labels, *right)
        x, y = (
            reshaped(f.arranged(labels), [size[label] if label in f.labels else 1 for label in labels])
            if f.labels != labels[len(labels) - len(f.labels) :]
            else f.term
            for f in (a, b)
        )
        return _Factor(apply("mul", x, y), labels).summed(keep)

    def merged(group: list[Hashable]) -> list[int]:
        return [prod(size[label] for label in group)] if group or batch else []

    stack = [size[label] for label in batch]
    x = reshaped(a.arranged(batch + left + inner), stack + merged(left) + merged(inner))
    y = reshaped(b.arranged(batch + inner + right), stack + merged(inner) + merged(right))
    labels = (*batch, *left, *right)
    return _Factor(reshaped(apply("matmul", x, y), [size[label] for label in labels]), labels)


def einsum(result: DType, subscripts: str, /, *operands: Any, optimize: Any = False, dtype: Any = None) -> Term:
    terms = [typed(x, result) for x in operands]
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")

    def labelled(text: str, rank: int) -> list[Hashable]:
        before, dots, after = text.partition("...")
        return [*before, *range(len(before) + len(after) - rank if dots else 0, 0), *after]

    labels = [labelled(text, len(term.shape)) for text, term in zip(inputs.split(","), terms, strict=True)]
    run = sorted({label for own in labels for label in own if isinstance(label, int)})
    if not arrow:
        output = "..." + "".join(sorted(c for c, count in Counter(inputs).items() if count == 1 and c.isalpha()))
    wanted = labelled(output, len(output.replace("...", "")) + len(run))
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


def _flat(value: Any, dtype: DType) -> Term:
    x = typed(value, dtype)
    return reshaped(x, [prod(sizes_of(x))])


def vdot(result: DType, a: Any, b: Any, /) -> Term:
    x, y = typed(a, result), typed(b, result)
    if x.shape == y.shape and len(x.shape) > 1:
        return apply("sum", apply("mul", x, y))
    return apply("matmul", _flat(a, result), _flat(b, result))


def vecdot(result: DType, a: Any, b: Any, /) -> Term:
    x, y = typed(a, result), typed(b, result)
    if x.shape[-1] != y.shape[-1]:
        raise NotImplementedError
    return apply("sum", apply("mul", x, y), axis=-1)


def outer(result: DType, a: Any, b: Any) -> Term:
    return apply("outer", _flat(a, result), _flat(b, result))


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
