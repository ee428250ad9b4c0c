"""NumPy as people write it gives the same values, shapes, types and classes."""

import math

import numpy as np
import pytest
import scipy.linalg
import scipy.special

from tests.compile.checking import check, lines_of, optimized

_rng = np.random.default_rng(0)
VALUES = {
    "A": _rng.normal(size=(4, 5)),
    "B": _rng.normal(size=(5, 4)),
    "S": _rng.normal(size=(4, 4)) + 4 * np.eye(4),
    "F": np.asfortranarray(_rng.normal(size=(4, 5))),
    "T": _rng.normal(size=(3, 4, 5)),
    "v": _rng.normal(size=5),
    "u": _rng.normal(size=8)[::2],
    "f": _rng.normal(size=(4, 5)).astype(np.float32),
    "h": _rng.normal(size=5).astype(np.float16),
    "i": _rng.integers(-100, 100, size=(4, 5)).astype(np.int8),
    "j": _rng.integers(0, 4, size=5),
    "w": _rng.integers(0, 255, size=5).astype(np.uint8),
    "p": _rng.random((4, 5)) < 0.5,
    "z": np.array(1.5),
    "s": np.float32(2.5),
    "c": _rng.normal(size=5) + 1j,
    "e": np.zeros((0, 5)),
    "n": np.array([np.nan, np.inf, -np.inf, -0.0, 1.0]),
}
EXPRESSIONS = lines_of("dense_calls.txt")


@pytest.mark.parametrize("exact", [False, True], ids=["default", "exact"])
@pytest.mark.parametrize("text", EXPRESSIONS, ids=lambda text: text[:40])
def test_results_are_unchanged(text, exact):
    function = eval(f"lambda {', '.join(VALUES)}: ({text})", {"np": np, "scipy": scipy, "math": math})
    check(function, *VALUES.values(), exact=exact)


def test_a_view_of_an_argument_stays_a_view():
    A = VALUES["A"]
    same, row, turned, flat = optimized(lambda A: (A, A[0], A.T, A.reshape(-1)))(A)
    assert same is A
    assert all(np.shares_memory(view, A) for view in (row, turned, flat))


def test_a_result_returned_twice_is_one_object():
    def twice(A):
        B = A + 1
        return B, B, A + 1

    first, second, third = optimized(twice)(VALUES["A"])
    assert first is second
    assert not np.shares_memory(first, third)


def test_a_copy_is_in_c_order():
    assert optimized(lambda A: (A.T * 2).copy())(VALUES["A"]).flags.c_contiguous


def test_a_library_keeps_its_own_way_with_odd_operands():
    check(np.dot, np.array([[np.nan, 1.0], [np.inf, 2.0]]), 0.0)
    check(scipy.special.softmax, np.array([1, 3, 2], np.uint8))
