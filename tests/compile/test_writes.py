"""Writes to a function's own arrays are traced, and are seen through every alias."""

import numpy as np
import pytest

from tests.compile.checking import check


def augmented(A, v):
    B = A * 2
    alias = B
    B += v
    B *= B
    B -= 1
    B /= 3
    B **= 2
    return alias


def through_views(A, v):
    B = A.copy()
    row, column, turned = B[0], B[:, 1], B.T
    row += v
    turned[2] = 7
    B[1:, ::2] *= 2
    np.flip(B)[0, 0] = -1
    B[None][0, 2] -= v
    return B, row * 1, column.sum(), turned + 0


def old_value_survives(A, v):
    B = A + 1
    before, element = B * 1, B[0, 0]
    B[0] = 0
    return before, element, B, A + 1


def keeps_its_type(A, v):
    B = A.astype(np.float32)
    B += v
    C = np.zeros(5, int)
    C[:] = v * 10
    C[0] = 2.7
    C[1] = v[1]
    return B, C


def accumulates(A, v):
    total = np.zeros(5)
    table = np.empty((4, 2))
    for at, row in enumerate(A):
        total += row * v
        table[at] = row.sum(), total.max()
    return total, table


def recurrence(A, v):
    out = np.array([1.0, 0, 0, 0, 0])
    for at in range(1, 5):
        out[at] = out[at - 1] * v[at]
    out[1:] = out[:-1]
    return out


def masks(A, v):
    B = A - v
    B[B < 0] = 0
    B[A > 1] *= 2
    B[[0, 2], [1, 1]] += 5
    B[:, v > 0] = 1
    return B


def with_out(A, v):
    B = np.empty_like(A)
    same = np.add(A, v, out=B)
    np.exp(B, B)
    np.divide(1, A, out=B, where=A > 0)
    total = np.zeros(5, np.float32)
    A.sum(axis=0, out=total)
    square = np.zeros((4, 4))
    np.matmul(A, B.T, out=square)
    np.clip(B, 0, 2, out=B)
    return same, total, square


def changing_calls(A, v):
    B = A @ A.T
    np.fill_diagonal(B, 0)
    C = v * 1
    C.sort()
    np.add.at(C, [0, 0, 1], 1)
    D = A * 1
    D[0].fill(3)
    np.copyto(D, v, where=A < 0)
    B @= B
    return B, C, D


def overlapping(A, v):
    B = A[:, :4] * 1
    B += B.T
    B -= B[0]
    return B


def scalars_rebind(A, v):
    total = v.sum()
    other = total
    total += 1
    zero_d = np.array(v[0])
    alias = zero_d
    zero_d += 1
    return total, other, alias


def after_reshape(A, v):
    B = (A + 1).reshape(2, 10)
    B += 1
    return B


def complex_numbers(A, v):
    z = v * 1j
    z += 1
    z[0] = 2
    return z


def constant_arrays(A, v):
    weights = np.arange(5.0)
    weights[0] = 9
    weights += v
    return weights, np.arange(3)


FUNCTIONS = [value for value in list(globals().values()) if getattr(value, "__module__", "") == __name__]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("exact", [False, True], ids=["default", "exact"])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_writes_to_temporaries(function, exact, order):
    rng = np.random.default_rng(1)
    check(function, np.asarray(rng.normal(size=(4, 5)), order=order), rng.normal(size=5), exact=exact)


def test_a_copy_that_a_layout_forced_does_not_become_a_view():
    def gathered(x, at):
        columns = x[:, at]
        return columns.reshape(-1).reshape(3, 3), columns

    def written(x, at):
        total = x.T + x
        total[0] = at
        return total.T.ravel().reshape(3, 3), total

    for function in (gathered, written):
        check(function, np.arange(9.0).reshape(3, 3), np.array([2, 0, 0]))
