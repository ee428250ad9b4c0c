"""Eigenvectors and eigenvalues of matrices in which some eigenvalues coincide."""

from functools import partial

import numpy as np
import pytest

import rulewright as rw

close = partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-7, equal_nan=False)
RNG = np.random.default_rng(0)
A = np.diag([2.0, 2.0, 7.0])
D = RNG.normal(size=(3, 3))
pytestmark = pytest.mark.filterwarnings("error")


def ratio(v):
    return v[0] / v[2]


def leading(a):
    values, vectors = np.linalg.eigh(a)
    return vectors[:, np.argmax(values)]


def slope(f, a):
    return (f(a + 1e-5 * D) - f(a - 1e-5 * D)) / 2e-5


def test_the_gradient_of_a_simple_eigenvector():
    close(rw.grad(lambda a: ratio(np.linalg.eigh(a)[1][:, -1]))(A), [[0, 0, 0], [0, 0, 0], [0.2, 0, 0]])


@pytest.mark.parametrize(
    "f",
    [
        lambda a: ratio(np.linalg.eigh(a)[1][:, -1]),
        lambda a: ratio(np.linalg.eigh(a)[1].T[2] @ (D + 3)),
        lambda a: ratio(leading(a)) + leading(a)[2] ** 2,
        lambda a: np.sum(((D @ np.linalg.eigh(a)[1]) ** 2)[:2, 2:]),
        lambda a: np.sum(np.linalg.eigh(np.stack([a, 3 * a]))[1][:, 1:, -1] ** 2 * D[0, :2]),
        lambda a: np.linalg.eigvalsh(a)[-1] ** 2,
        lambda a: np.linalg.eigh(a)[0][2] * ratio(np.linalg.eigh(a)[1][:, 2]),
    ],
)
def test_what_is_simple_has_two_derivatives_in_every_mode(f):
    gradient = rw.grad(f)
    close(np.sum(gradient(A) * D), slope(f, A))
    close(rw.jvp(f)(A, D), slope(f, A))
    close(rw.hvp(f)(A, D), slope(gradient, A))
    close(rw.vjp(gradient)(A, D), slope(gradient, A))
    close(np.tensordot(rw.hessian(f)(A), D), slope(gradient, A))


def test_the_jacobian_of_a_simple_eigenvector():
    def f(a):
        return leading(a) / leading(a)[2]

    close(np.tensordot(rw.jacobian(f)(A), D), slope(f, A))


@pytest.mark.parametrize("f", [lambda v: v[1, 0], lambda v: v[0, 0], lambda v: v[1, 0] ** 2, np.sum])
def test_an_eigenvector_of_a_repeated_eigenvalue_has_no_derivative(f):
    def loss(a):
        return f(np.linalg.eigh(a)[1])

    assert np.isnan(rw.grad(loss)(A)).any()
    assert np.isnan(rw.jvp(loss)(A, D))


def test_a_simple_singular_value_beside_repeated_ones():
    for f in (lambda a: np.linalg.svd(a)[1][0], lambda a: np.linalg.norm(a, 2)):
        close(rw.grad(f)(A), np.diag([0, 0, 1]))
        close(rw.jvp(f)(A, D), D[2, 2])
