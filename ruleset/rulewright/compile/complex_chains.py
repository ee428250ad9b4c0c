"""Products of complex matrices, which no rule looks inside, put in the order that is best for real ones.

A chain is rewritten as if its factors were real. The outcome is used if it is again nothing but products, since
regrouping those is right in any ring.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rulewright.compile.forms import Form, form_of_term
from rulewright.compile.kernels.ranges import moved_product
from rulewright.compile.replay import PRODUCTS, Replay
from rulewright.compile.trees import positional
from rulewright.ir.dtypes import FLOAT64
from rulewright.ir.term import Term, walk
from rulewright.ops.build import apply, opaque, var
from rulewright.rewrite import Result, Step

_TWO_OPERANDS = positional(2)
# Python's recursion has a limit, and a longer chain is split here.
_DEEPEST = 100


def is_complex_product(node: Term) -> bool:
    replay = node.attrs.data
    if not isinstance(replay, Replay) or replay.function not in PRODUCTS or replay.tree != _TWO_OPERANDS:
        return False
    forms = [*replay.operands, replay.result]
    is_plain = all(form and form.kind is np.ndarray and len(form.shape) <= 2 and not form.ragged for form in forms)
    return is_plain and len(forms) == 3 and any(form and form.dtype.kind == "c" for form in forms)


def regrouped(top: Term, uses: Mapping[Term, int], rewrite: Callable[[Term], Result], *, risky: bool) -> Step | None:
    """The step for the chain that ends in `top`, if another order is better."""
    factors: dict[Term, tuple[Term, Form]] = {}

    def shadow(node: Term, form: Form, depth: int) -> Term:
        is_real = node.op == "matmul" and all(len(arg.shape) <= 2 for arg in node.args)
        if depth == 0 or (uses[node] == 1 and depth < _DEEPEST and (is_real or is_complex_product(node))):
            forms = map(form_of_term, node.args) if is_real else node.attrs.data.operands  # type: ignore[attr-defined]
            return apply("matmul", *(shadow(*pair, depth + 1) for pair in zip(node.args, forms, strict=True)))
        leaf = var(f"factor{len(factors)}", FLOAT64, form.shape)
        factors[leaf] = node, form
        return leaf

    chain = shadow(top, form_of_term(top), 0)
    precisions = {form.dtype.kind in "fc" and np.finfo(form.dtype).eps for _, form in factors.values()}
    if len(factors) < 3 or len(precisions) > 1:
        return None
    result = rewrite(chain)
    [root] = result.roots
    if root is chain or any(node.op not in ("var", "matmul") or not node.shape for node in walk(root)):
        return None
    for node in walk(root):
        if node.args:
            function = operator.matmul if risky or node is root else moved_product
            factors[node] = _product(function, *(factors[arg] for arg in node.args), shape=node.shape)
    return Step(result.steps[0].rule, top, factors[root][0])


def _product(function: Any, *operands: tuple[Term, Form], shape: Any) -> tuple[Term, Form]:
    terms, forms = zip(*operands, strict=True)
    form = Form(np.ndarray, np.result_type(*(each.dtype for each in forms)), shape)
    return opaque(Replay(function, _TWO_OPERANDS, forms, form, fresh=True), terms, form.element, shape, "matmul"), form
