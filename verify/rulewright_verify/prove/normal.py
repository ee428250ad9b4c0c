"""The normal form of formulas: polynomials over atoms, with every sum pushed inwards as far as it goes."""

from __future__ import annotations

from functools import cached_property

from rulewright_verify.prove.scalar_form import ScalarForm
from rulewright_verify.prove.sums import Folds


class Normalizer(ScalarForm):
    """The normal form of arithmetic and logic, and that of folds. Each calls the other for its parts."""

    @cached_property
    def folds(self) -> Folds:
        return Folds(self)
