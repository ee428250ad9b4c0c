"""Derivatives at extreme inputs, against differences of the same code run on 4,000-bit numbers."""

from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import scipy.special
from flint import arb, ctx

import rulewright as rw
from rulewright.cli.main import main

# Enough to see a step of 2**-100 twice in `1 + exp(-1000)`.
BITS, STEP = 4000, Fraction(1, 2**100)
FUNCTIONS = ("exp", "expm1", "log", "log1p", "sqrt", "sinh", "cosh", "tanh")
Y = np.array([[1, 0, 1], [0, 1, 0]], np.float32)
W = np.array([0.25, 0.5, 2], np.float32)
FLOATS = {name: getattr(np, name) for name in (*FUNCTIONS, "log2", "sum", "mean", "where", "concatenate")}
FLOATS |= {name: getattr(scipy.special, name) for name in ("expit", "softmax", "xlogy", "xlog1py", "entr")}
FLOATS |= {"diag": np.diag, "outer": np.outer, "tile": np.tile, "W": W, "Y": Y}
BALLS = FLOATS | {name: np.vectorize(getattr(arb, name), [object]) for name in FUNCTIONS}
BALLS |= {
    "expit": lambda x: 1 / (1 + BALLS["exp"](-x)),
    "softmax": lambda x, axis: BALLS["exp"](x) / BALLS["exp"](x).sum(axis, keepdims=True),
    "xlogy": lambda x, y: x * BALLS["log"](y),
    "xlog1py": lambda x, y: x * BALLS["log1p"](y),
    "entr": lambda x: -x * BALLS["log"](x),
    "log2": lambda x: BALLS["log"](x) / arb(2).log(),
    "W": W.astype(object),
    "Y": Y.astype(object),
}
SPELLINGS = [
    "1 / (1 + exp(-x))",
    "1.0 / (exp(x) + 1.0)",
    "exp(x) / (1 + exp(x))",
    "exp(-x) / (1 + exp(-x))",
    "1 - 1 / (1 + exp(x))",
    "(1 + exp(-x)) ** -1",
    "(1 + exp(-x)) ** -2",
    "W / (1 + exp(-x))",
    "x / (1 + exp(-1.702 * x))",
    "W * exp(x) / (1 + exp(x))",
    "W * exp(x) * (1 / (1 + exp(x)))",
    "exp(x) / (1 + exp(x)) ** 2",
    "exp(x) / (W + exp(x))",
    "1 / (1 + 3 * exp(-x))",
    "1 / (1 + 1 / exp(x))",
    "1 / (1 + 2 ** -x)",
    "1 / sqrt(1 + exp(x))",
    "(exp(x) - exp(-x)) / (exp(x) + exp(-x))",
    "(exp(2 * x) - 1) / (exp(2 * x) + 1)",
    "x / (exp(x) - 1)",
    "log(1 + exp(x))",
    "log1p(exp(-x))",
    "log1p(W * exp(x))",
    "log(2 + exp(x))",
    "log2(1 + exp(-x))",
    "x * tanh(log(1 + exp(x)))",
    "log(expit(x))",
    "log(1 - expit(x))",
    "log1p(-expit(x))",
    "log(1 / (1 + exp(-x)))",
    "log(1 - exp(x) / (1 + exp(x)))",
    "log(W * expit(x) * (1 - expit(x)))",
    "Y * log(1 / (1 + exp(-x))) + (1 - Y) * log(1 - 1 / (1 + exp(-x)))",
    "log(where(Y > 0, expit(x), 1 - expit(x)))",
    "log(expm1(x * x / 999 + 1))",
    "log(expit(x) ** Y * (1 - expit(x)) ** (1 - Y))",
    "log(expit(x).prod())",
    "log(expit(x).prod(axis=1))",
    "log((1 + exp(x)).prod(axis=0))",
    "xlogy(Y, expit(x)) + xlog1py(1 - Y, -expit(x))",
    "xlogy(Y, softmax(x, axis=1))",
    "entr(softmax(x, axis=0))",
    "log(expit(x + 1) - expit(x))",
    "log(1 - 0.5 * (1 + tanh(x / 2)))",
    "(1 + exp(-x)) ** (-10 * W)",
    "exp(x) * (1 / sum(exp(x), axis=0))",
    "exp(x) * sum(exp(x)) ** -1",
    "W * (1 / sum(exp(x), axis=1))[:, None] * exp(x)",
    "log(diag(exp(x[:, :2])) / sum(exp(x), axis=1))",
    "log(sum(outer(exp(x[0]), exp(x[1]))))",
    "log(sum(tile(exp(x), 2), axis=1) + sum(exp(x).repeat(2, 1), axis=1))",
    "log(abs(1 + exp(x)))",
    "sinh(x) / cosh(x)",
    "log(cosh(x))",
    "log(1 - tanh(x) ** 2)",
    "log(exp(x[0]) + exp(x[1]))",
    "log(exp(x[0]) + exp(x[1]) + exp(-x[0]))",
    "log(0.25 * exp(x[0]) + 0.75 * exp(x[1]))",
    "exp(x[0]) / (exp(x[0]) + exp(x[1]))",
    "log(sum(exp(x)))",
    "log(sum(exp(x), axis=0))",
    "log(exp(x / 2).sum(axis=-1, keepdims=True))",
    "log(sum(exp(x.reshape(2, 1, 3) + W[:, None]), axis=(0, 1)))",
    "log(mean(exp(x), axis=1))",
    "log(1 + sum(exp(x), axis=1))",
    "log(sum(W * exp(x), axis=1))",
    "log(sum(where(Y > 0, exp(x), 0), axis=1))",
    "log(sum(concatenate([exp(x), Y + 1]), axis=0))",
    "log(0 + exp(x[0]) + exp(x[1]))",
    "log(sum([exp(x[0]), exp(x[1])], axis=0))",
    "log(exp(x[1]) @ (Y.T + 1))",
    "log(exp(x[1]) @ W + (Y + 1) @ exp(x[0]))",
    "log(exp(x) @ W)",
    "log(W[:2] @ exp(x))",
    "log(exp(x) @ (Y.T + 1))",
    "exp(x) @ W / sum(exp(x), axis=1)",
    "exp(x) / sum(exp(x))",
    "exp(x) / sum(exp(x), axis=0)",
    "exp(x) / sum(exp(x), axis=1)[:, None]",
    "(exp(x).T / sum(exp(x), axis=1)).T",
    "x - log(sum(exp(x), axis=1, keepdims=True))",
    "log(exp(x) / sum(exp(x), axis=1, keepdims=True))",
    "log((exp(x) / sum(exp(x), axis=1, keepdims=True))[[0, 1], [1, 0]])",
    "log(softmax(x, axis=1))",
    "log(softmax(x, axis=1)[0, 1])",
    "softmax(x, axis=0) * log(softmax(x, axis=0))",
]
POINTS = np.array([[[-800, 800, 0.5], [-900, -900.5, -1000]], [[900, 900.5, -100], [100, -2, 40]]])
RNG = np.random.default_rng(0)
U, V = RNG.integers(1, 9, size=(2, 2, 3)) / 4


def function(text, library):
    return eval(f"lambda x: {text}", dict(library))


def slopes(f):
    """The Jacobian of a function of balls, with the argument's axes last."""
    step = arb(STEP.numerator) / STEP.denominator

    def jacobian(x):
        units = np.eye(x.size, dtype=int).astype(object).reshape(-1, *x.shape)
        columns = [np.asarray((f(x + step * unit) - f(x - step * unit)) / (2 * step)) for unit in units]
        return np.stack(columns, -1).reshape(columns[0].shape + x.shape)

    return jacobian


def exact(f, x):
    with ctx.workprec(BITS):
        return f(np.vectorize(arb, [object])(x)).astype(float)


def weighted(f):
    def loss(x):
        y = f(x)
        return np.sum(y * (1 + np.arange(np.size(y))).reshape(np.shape(y)).astype(np.int8))

    return loss


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", SPELLINGS)
def test_every_derivative_is_right_at_the_extremes(text):
    f, judge = function(text, FLOATS), function(text, BALLS)
    dtype = (np.float32, np.float64)[SPELLINGS.index(text) % 2]
    tolerance = 100 * np.finfo(dtype).eps
    close = partial(np.testing.assert_allclose, rtol=tolerance, atol=tolerance, equal_nan=False)
    jacobian, gradient, hessian = rw.jacobian(f), rw.grad(weighted(f)), rw.hessian(weighted(f))
    for x in POINTS:
        close(jacobian(x.astype(dtype)), exact(slopes(judge), x))
        close(gradient(x.astype(dtype)), exact(slopes(weighted(judge)), x))
        close(hessian(x.astype(dtype)), exact(slopes(slopes(weighted(judge))), x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("text", ["1 / (1 + exp(-x))", "log(1 - expit(x))", "log(exp(x) / sum(exp(x), axis=0))"])
def test_products_with_a_vector_and_nested_derivatives(text, dtype):
    f, judge = function(text, FLOATS), function(text, BALLS)
    close = partial(np.testing.assert_allclose, atol=100 * np.finfo(dtype).eps, equal_nan=False)
    x = POINTS[0].astype(dtype)
    first, second = exact(slopes(judge), POINTS[0]), exact(slopes(slopes(weighted(judge))), POINTS[0])
    close(rw.jvp(f)(x, V), np.tensordot(first, V))
    close(rw.vjp(f)(x, U), np.tensordot(U, first))
    close(rw.hvp(weighted(f))(x, V), np.tensordot(second, V))
    close(rw.vjp(rw.grad(weighted(f)))(x, V), np.tensordot(second, V))


@pytest.mark.parametrize("x", [-700.0, -40.0, 40.0, 700.0])
def test_the_tails_of_a_sigmoid_keep_their_digits(x):
    for f in (scipy.special.expit, lambda x: 1 / (1 + np.exp(-x))):
        assert rw.grad(f)(x) == pytest.approx(np.exp(-abs(x)), rel=1e-12, abs=0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_slope_of_a_long_softplus(dtype):
    x = np.linspace(-800, 800, 4001).astype(dtype)
    slope = rw.grad(lambda x: np.sum(np.log1p(np.exp(x))))(x)
    np.testing.assert_array_max_ulp(slope, scipy.special.expit(x).astype(dtype), 4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_huge_and_infinite_logits(dtype):
    gradient = rw.grad(lambda x: np.log(np.sum(np.exp(x))))
    for top in (1e30, -1e30):
        assert gradient(np.array([top, top, -np.inf], dtype)).tolist() == [0.5, 0.5, 0]
    assert rw.grad(lambda x: np.log(2 + np.sum(np.exp(x))))(np.full(2, -np.inf, dtype)).tolist() == [0, 0]


@pytest.mark.parametrize(
    "f",
    [
        lambda x, w: np.log(np.sum(w * np.exp(x))),
        lambda x, w: np.log(w[0] * np.exp(x[0]) + w[1] * np.exp(x[1])),
        lambda x, w: np.log(np.exp(x) @ w),
    ],
)
def test_a_large_term_with_no_weight_does_not_drown_the_others(f):
    x, w = np.array([60, -60], np.float32), np.array([0, 3], np.float32)
    np.testing.assert_allclose(rw.grad(f)(x, w), [0, 1], rtol=1e-6)


@pytest.mark.parametrize("x", [-70, 70])
def test_a_product_whose_square_is_out_of_range_has_second_derivatives(x):
    hessian = rw.hessian(lambda x: np.log(np.exp(x) @ W[:2]))(np.full(2, x, np.float32))
    np.testing.assert_allclose(hessian, np.array([[2, -2], [-2, 2]]) / 9, rtol=1e-5)


@pytest.mark.parametrize("first, last", [(-2600, -2000), (-400, 400), (1600, 2400)])
def test_the_logarithm_of_a_running_sum(first, last):
    slope = rw.grad(lambda x: np.sum(np.log(np.cumsum(np.exp(x)))))(np.array([first, first, last], float))
    np.testing.assert_allclose(slope, [1.5, 0.5, 1])


def test_xlogy_of_a_masked_softmax():
    gradient = rw.grad(lambda x: np.sum(scipy.special.xlogy(Y[0], scipy.special.softmax(x))))
    np.testing.assert_allclose(gradient(np.array([0, -np.inf, -800])), [-1, 0, 1])


def test_a_function_that_is_stable_already_gets_no_second_shift():
    gradient = rw.grad(lambda x: np.log(np.sum(np.exp(x - x.max()))) + x.max())
    assert gradient.compiled(V).source.count("max") == 1


def test_the_command_prints_stable_names(capsys):
    assert main(["grad", "log(1 + exp(x))"]) == 0
    assert capsys.readouterr().out.splitlines()[-1] == "sigmoid(x)"


def test_a_small_factor_still_tames_a_large_ratio():
    x, w = np.array([60, -60], np.float32), np.float32(1e-30)
    slope = rw.grad(lambda x, w: w * np.exp(x[0]) / np.exp(x[1]))(x, w)
    np.testing.assert_allclose(slope, np.exp(120.0) * np.array([1e-30, -1e-30]), rtol=1e-5)
