"""Inverses and factors of stacks of matrices, with NaN for one that has none, where NumPy would raise."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Stack: TypeAlias = NDArray[Any]
# A matrix whose singular values or eigenvalues are further apart than this is taken to be singular.
_CONDITION = 1e10


def _is_whole(a: Stack) -> Stack:
    if a.ndim < 3 or a.shape[-1] != a.shape[-2]:
        raise ValueError("not a square matrix")
    return np.asarray(np.isfinite(a).all(axis=(-2, -1)))


def _only(good: Stack, a: Stack) -> Stack:
    return np.where(good[..., None, None], a, np.eye(a.shape[-1]))


def _are_positive(values: Stack) -> Stack:
    return np.asarray(values.min(axis=-1, initial=np.inf) * _CONDITION > np.abs(values).max(axis=-1, initial=0))


def _is_regular(a: Stack) -> Stack:
    whole = _is_whole(a)
    return np.asarray(whole & _are_positive(np.linalg.svdvals(_only(whole, a))))


def _is_definite(a: Stack) -> Stack:
    """Of the symmetric matrix with the same lower triangle."""
    whole = _is_whole(a)
    return np.asarray(whole & _are_positive(np.linalg.eigvalsh(_only(whole, a))))


def inv(a: Stack) -> Stack:
    good = _is_regular(a)
    return np.where(good[..., None, None], np.linalg.inv(_only(good, a)), np.nan)


def det(a: Stack) -> Stack:
    good = _is_regular(a)
    return np.where(good, np.linalg.det(_only(good, a)), np.where(_is_whole(a), 0, np.nan))


def cholesky(a: Stack) -> Stack:
    good = _is_definite(a)
    return np.where(good[..., None, None], np.linalg.cholesky(_only(good, a)), np.nan)


def spd(a: Stack) -> Stack:
    return np.where(_is_whole(a), _is_definite(a) & np.isclose(a, a.mT).all(axis=(-2, -1)), np.nan)
