"""The normal form of formulas: polynomials over atoms, with every sum pushed inwards as far as it goes."""

from __future__ import annotations

from functools import cached_property

from rulewright_verify.prove.scalar_form import ScalarForm
from rulewright_verify.prove.sums import Folds


class Normalizer(ScalarForm):
    """The normal form of arithmetic and logic, and that of folds. Each calls the other for its parts."""

    apart = True

    @cached_property
    def folds(self) -> Folds:
        return Folds(self, self.apart)


class JointNormalizer(Normalizer):
    """A test on indices in one summand cuts the whole sum, which suits a rule whose other side is written in pieces."""

    apart = False
