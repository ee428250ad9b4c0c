"""Calls of NumPy and SciPy that the language has no operator for, against differences of the calls themselves."""

import math

import numpy as np
import pytest
import scipy.linalg
from scipy import signal, special

import rulewright as rw
from rulewright.autodiff import scalars

RNG = np.random.default_rng(0)
X, D = RNG.uniform(0.1, 0.9, size=(3, 3)), RNG.normal(size=(3, 3))
ROWS, MASK = np.array([2, -1, 0, 1]), RNG.random((3, 3)) < 0.5
MODES = ("full", "same", "valid")


def positive(x):
    return x @ x.T + np.eye(3) + np.triu(x, 1)


def written(write):
    def f(x):
        y = x * 2
        write(y, np.sin(x))
        return y

    return f


def named(name):
    return getattr(special, name.removeprefix("special.")) if name.startswith("special.") else getattr(np, name)


CASES = {
    "flips": lambda x: np.fliplr(x) * np.flipud(x),
    "einsum views": lambda x: np.einsum("ii->i", x) * np.einsum("ji", x),
    "item": lambda x: x * x.sum().item(),
    "masked sum": lambda x: np.sum(x**2, axis=0, where=MASK),
    **{
        name: lambda x, name=name, texts=texts: named(name)(*(x + (name == "arccosh"), x[0] - 0.05)[: len(texts)])
        for name, texts in scalars.CALLS.items()
    },
    **{name: getattr(special, name) for name in ("gamma", "gammaln", "digamma", "expit", "erf", "logsumexp")},
    **{name: getattr(np, name) for name in ("triu", "tril", "rot90", "diagflat", "median", "ptp", "cov", "trapezoid")},
    **{
        name: lambda x, name=name: getattr(np.linalg, name)(positive(x))
        for name in ("inv", "det", "cholesky", "eigvalsh")
    },
    "log_softmax": lambda x: special.log_softmax(x, axis=1),
    "math": lambda x: math.exp(x[0, 0]) ** 2 / math.atan2(x[0, 1], 2) + math.floor(x[1, 1]),
    "rows": lambda x: x[ROWS],
    "pairs": lambda x: x[ROWS, ROWS[::-1]],
    "columns": lambda x: x[:, [0, 0, 2]],
    "fixed mask": lambda x: x[MASK],
    "mask": lambda x: x[x > 0.5],
    "argmax": lambda x: x[np.argmax(x[:, 0])],
    "take": lambda x: np.take(x, ROWS, axis=1),
    "take_along_axis": lambda x: np.take_along_axis(x, np.argsort(x, axis=1), 1),
    "sort": lambda x: np.sort(x, axis=0) * np.maximum.accumulate(x, axis=1),
    "roll, tile, repeat": lambda x: np.repeat(np.tile(np.roll(x, 1), 2), 2, axis=0),
    "diagonals": lambda x: np.diag(np.diagonal(x, 1), -1),
    "pad": lambda x: np.pad(x, 2, mode="reflect"),
    "block": lambda x: np.block([[x, np.eye(3)], [x**2, x.T]]),
    "append, insert, delete": lambda x: np.append(np.insert(np.delete(x, 1), 2, 7.0), x[0] ** 2),
    "assign": written(lambda y, z: y.__setitem__((ROWS, 0), z[ROWS[::-1], 1])),
    "assign a number": written(lambda y, z: y.__setitem__(MASK, 5.0)),
    "assign a step": written(lambda y, z: y.__setitem__(slice(None, None, 2), z[0])),
    "fill_diagonal": written(lambda y, z: np.fill_diagonal(y, z[0])),
    "add.at": written(lambda y, z: np.add.at(y, ROWS, z[0])),
    "bincount": lambda x: np.bincount([1, 1, 3], weights=x[0]),
    "solve": lambda x: np.linalg.solve(positive(x), x[0]),
    "solve a stack": lambda x: np.linalg.solve(np.stack([positive(x), positive(x.T)]), x[:, :2]),
    "slogdet": lambda x: np.multiply(*np.linalg.slogdet(x)),
    "eigh": lambda x: np.linalg.eigh(positive(x))[1] ** 2 * np.linalg.eigh(positive(x))[0],
    "nansum": lambda x: np.nansum(x + np.where(MASK, np.nan, 0), axis=0) * np.nanmean(x + np.where(MASK, np.nan, 0)),
    "average": lambda x: np.average(x, axis=0, weights=x[0]),
    "ddof": lambda x: np.std(x, ddof=2) + np.var(x, axis=0, ddof=2),
    "diff": lambda x: np.diff(x, 2, axis=0),
    "kron": lambda x: np.kron(x, x[0, :2]),
    "cross": lambda x: np.cross(x, x[0] ** 2),
    **{mode: lambda x, mode=mode: np.convolve(x[0, :2], x.ravel(), mode) for mode in MODES},
    **{f"correlate {mode}": lambda x, mode=mode: np.correlate(x[0, :2], x.ravel(), mode) for mode in MODES},
    "convolve2d": lambda x: signal.convolve2d(x, x[:2] ** 2, "same"),
    "mixed keys": lambda x: np.stack([x, x**2])[ROWS % 2, None, 1:, ROWS],
    "assign twice": written(lambda y, z: y.__setitem__((slice(None), ROWS), z[0, ROWS[::-1]])),
    "tile and repeat by axes": lambda x: np.tile(x, (2, 1, 2)) * x.repeat(2, 1) + np.repeat(x[0], [1, 2, 3]),
    "stretched einsum": lambda x: np.einsum("iji,jk->ik", np.stack([x, x**2, x.T]), x[:1]),
    "polyval": lambda x: np.polyval(x[0], x[1]),
    "norm": lambda x: np.linalg.norm(x, 3, axis=1) * np.linalg.norm(x),
    "matrix_power": lambda x: np.linalg.matrix_power(positive(x), -2) + np.linalg.multi_dot([x, x.T, x]),
    "lists": lambda x: np.outer(x @ [1.0, 2.0, 3.0], [1, 2]) * [3.0, 4.0] + np.dot([1, 0, 2], x[0]),
    "lists of traced values": lambda x: np.mean([x[0], x[1] ** 2], axis=0) + np.max([x[0, 0], 0.2]) * np.exp([x[1, 1]]),
    "quantiles": lambda x: np.quantile(x, 0.3, axis=1) * np.percentile(x, 100),
    "split": lambda x: np.split(x.ravel(), [2, 4])[1] @ np.array_split(x, 2, axis=-1)[0].T * np.hsplit(x, 3)[2],
    "meshgrid": lambda x: np.subtract(*np.meshgrid(x[0], x[1, :2])) ** 2 * np.broadcast_arrays(x[2], x[:2])[0],
    "select": lambda x: np.select([x > 0.7, x > 0.4], [x**2, 3.0], np.sin(x)),
    "interp": lambda x: np.interp(x[0], [0.1, 0.3, 0.6], x[1]),
    "logaddexp.reduce": lambda x: np.logaddexp.reduce(x, axis=1),
    "solve_triangular": lambda x: scipy.linalg.solve_triangular(positive(x), x[0], lower=True),
    "einsum": lambda x: np.einsum("ij,jk,kk->ik", x, x, x),
}


def slope(f):
    """The derivative along D, by a difference of the fourth order."""
    h = 2e-4
    return (8 * (f(X + h * D) - f(X - h * D)) - (f(X + 2 * h * D) - f(X - 2 * h * D))) / (12 * h)


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives(name):
    f = CASES[name]

    def loss(x):
        return np.sum(np.sin(f(x)))

    gradient = rw.grad(loss, rewrite=False)
    for actual, expected in [
        (rw.jvp(f, rewrite=False)(X, D), slope(f)),
        (np.sum(gradient(X) * D), slope(loss)),
        (np.tensordot(rw.hessian(loss, rewrite=False)(X), D), slope(gradient)),
    ]:
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["convolve", "correlate", "fftconvolve", "convolve2d", "correlate2d"])
def test_the_convolutions_of_scipy_keep_their_alignment(name, mode):
    function = getattr(signal, name)
    for shapes in [((5, 4), (2, 3)), ((2, 3), (5, 4))]:
        x, w, d = (RNG.normal(size=shape) for shape in (*shapes, shapes[0]))
        wanted = function(d, w, mode)
        np.testing.assert_allclose(rw.jvp(function, rewrite=False)(x, w, mode, d), wanted, atol=1e-12)
        pulled = rw.vjp(function, 1, rewrite=False)(d, w, mode, wanted)
        assert np.sum(pulled * w) == pytest.approx(np.sum(wanted**2))


def test_positions_that_are_arguments_are_read_in_each_call():
    gradient, x = rw.grad(lambda x, i: np.sum(x[i] ** 2)), np.arange(6.0).reshape(3, 2)
    assert gradient(x, np.array([1, 1, -1])).tolist() == [[0, 0], [8, 12], [8, 10]]
    assert gradient(x, np.array([0, -3, 0])).tolist() == [[0, 6], [0, 0], [0, 0]]
    with pytest.raises(IndexError):
        gradient(x, np.array([0, 3, 0]))


def test_many_reads_of_one_float32_element_do_not_drift():
    gradient = rw.grad(lambda x, i: np.sum(x[i] * np.float32(0.1)))
    assert gradient(np.arange(2, dtype=np.float32), np.arange(1 << 20) % 2)[0] == pytest.approx(0.1 * (1 << 19))


def test_singular_values_have_a_first_derivative():
    def f(x):
        return np.linalg.svd(x[:2], compute_uv=False) * np.linalg.norm(x, "nuc") + np.linalg.norm(x, 2)

    np.testing.assert_allclose(np.tensordot(rw.jacobian(f)(X), D), slope(f), rtol=1e-6)


def test_a_mask_may_select_another_number_of_elements_on_each_call():
    gradient = rw.grad(lambda x: np.mean(x[x > 0] ** 2))
    assert gradient(np.array([1.0, -1.0, 3.0])).tolist() == [1, 0, 3]
    assert gradient(np.array([-1.0, -1.0, 3.0])).tolist() == [0, 0, 6]


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.pad(x, 1, mode="mean"),
        lambda x: np.linalg.norm(x, 1),
        lambda x: np.median(x, axis=(0, 1)),
    ],
)
def test_arguments_that_are_not_covered_are_refused(f):
    with pytest.raises(rw.RulewrightError, match="has no derivative"):
        rw.jacobian(f)(X)
