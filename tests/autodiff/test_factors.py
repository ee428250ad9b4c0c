"""Derivatives of factorisations, against torch, and the number of factorisations that a gradient makes."""

import numpy as np
import pytest
import scipy.linalg as sl
import torch

import rulewright as rw

RNG = np.random.default_rng(0)
TL = torch.linalg


def definite(x):
    """Definite whichever triangle is read, and not symmetric, so that reading the wrong one shows."""
    unit = np.eye(x.shape[-1]) if isinstance(x, np.ndarray) else x.new_ones(x.shape[-1]).diag()
    return x @ x.mT + x / 4 + 3 * unit


def factor(x, lower):
    half = (definite(x) if lower else definite(x).mT).tril()
    return TL.cholesky(half + half.tril(-1).mT, upper=not lower)


def low_rank(x):
    return x[..., :2] @ x[..., :2, :]


def triangular_case(lower, trans, unit):
    def theirs(x):
        a = definite(x).mT if trans else definite(x)
        return TL.solve_triangular(a, x[..., :2], upper=lower == bool(trans), unitriangular=unit)

    return lambda x: sl.solve_triangular(definite(x), x[..., :2], trans, lower, unit), theirs


SQUARE, STACK, TALL, WIDE = (3, 3), (2, 3, 3), (4, 3), (3, 4)
CASES = {}
for lower in (False, True):
    CASES |= {
        f"cholesky {lower}": (
            lambda x, lower=lower: sl.cholesky(definite(x), lower, False, False),
            lambda x, lower=lower: factor(x, lower),
            [SQUARE, STACK],
        ),
        f"numpy cholesky {lower}": (
            lambda x, lower=lower: np.linalg.cholesky(definite(x), upper=not lower),
            lambda x, lower=lower: factor(x, lower),
            [STACK],
        ),
        f"cho_factor {lower}": (
            lambda x, lower=lower: sl.cho_factor(definite(x), lower)[0],
            lambda x, lower=lower: factor(x, lower) + (definite(x).triu(1) if lower else definite(x).tril(-1)),
            [SQUARE],
        ),
        f"cho_solve {lower}": (
            lambda x, lower=lower: sl.cho_solve(sl.cho_factor(definite(x), lower=lower), x[..., :2]),
            lambda x, lower=lower: torch.cholesky_solve(x[..., :2], factor(x, lower), upper=not lower),
            [SQUARE, STACK, (1, 1)],
        ),
        f"cho_solve of any triangle {lower}": (
            lambda x, lower=lower: sl.cho_solve((definite(x), lower), x[0], check_finite=False),
            lambda x, lower=lower: torch.cholesky_solve(x[:1].T, (definite(x) if lower else definite(x).T).tril())[
                :, 0
            ],
            [SQUARE],
        ),
        **{
            f"solve {kind} {lower}": (
                lambda x, lower=lower, kind=kind: sl.solve(definite(x), x, lower, assume_a=kind),
                lambda x, lower=lower: torch.cholesky_solve(x, factor(x, lower), upper=not lower),
                [SQUARE],
            )
            for kind in ("pos", "sym")
        },
        f"solve_triangular {lower}": (*triangular_case(lower, 0, False), [SQUARE]),
        f"solve_triangular turned {lower}": (*triangular_case(lower, 1, lower), [STACK]),
    }
CASES |= {
    "cho_solve of one vector": (
        lambda x: sl.cho_solve(sl.cho_factor(definite(x), True), x[0, 0]),
        lambda x: torch.cholesky_inverse(factor(x, True)) @ x[0, 0],
        [(3, 3, 3)],
    ),
    "pinv": (np.linalg.pinv, TL.pinv, [TALL, WIDE, STACK]),
    "pinv of low rank": (lambda x: sl.pinv(low_rank(x)), lambda x: TL.pinv(low_rank(x), rtol=1e-10), [TALL, WIDE]),
    "pinv hermitian": (
        lambda x: np.linalg.pinv(definite(x), hermitian=True),
        lambda x: torch.cholesky_inverse(factor(x, True)),
        [SQUARE],
    ),
    "lstsq": (lambda x: np.linalg.lstsq(x, x[:, 0] ** 2)[0], lambda x: TL.pinv(x) @ x[:, 0] ** 2, [TALL, WIDE]),
    "lstsq of SciPy": (lambda x: sl.lstsq(x, x**2)[0], lambda x: TL.pinv(x) @ x**2, [TALL, WIDE, (2, 4, 3)]),
    "lstsq of low rank": (
        lambda x: np.linalg.lstsq(low_rank(x), x**2, rcond=1e-10)[0],
        lambda x: TL.pinv(low_rank(x), rtol=1e-10) @ x**2,
        [TALL, WIDE],
    ),
    "lstsq residuals": (
        lambda x: np.linalg.lstsq(x, x**2)[1] + sl.lstsq(x, x[:, 0] ** 2)[1],
        lambda x: (r := ((x @ TL.pinv(x) @ x**2 - x**2) ** 2).sum(0)) + r[0],
        [TALL],
    ),
    "q": (lambda x: np.linalg.qr(x).Q, lambda x: TL.qr(x).Q, [TALL, WIDE, STACK]),
    "r": (lambda x: sl.qr(x, mode="economic")[1], lambda x: TL.qr(x).R, [TALL, WIDE, STACK]),
    "r alone": (lambda x: np.linalg.qr(x, "r") + sl.qr(x, mode="r")[0][:3], lambda x: 2 * TL.qr(x).R, [TALL, WIDE]),
    "expm": (sl.expm, TL.matrix_exp, [SQUARE, STACK, (1, 1)]),
    "log det": (lambda x: np.log(sl.det(definite(x))), lambda x: torch.logdet(definite(x)), [SQUARE, STACK]),
}


@pytest.mark.parametrize(
    ("name", "shape"), [(name, shape) for name, case in CASES.items() for shape in case[2]], ids=str
)
def test_every_mode_agrees_with_torch(name, shape):
    ours, theirs, _ = CASES[name]
    x, v = np.random.default_rng(1).normal(size=(2, *shape))
    try:
        y = ours(x)
    except ValueError:
        pytest.skip("this SciPy takes no stacks")
    u, tensor = RNG.normal(size=np.shape(y)), torch.from_numpy(x)
    jacobian = torch.autograd.functional.jacobian(theirs, tensor).numpy()
    hessian = torch.autograd.functional.hessian(lambda x: torch.sin(theirs(x)).sum(), tensor).numpy()

    def loss(x):
        return np.sum(np.sin(ours(x)))

    value, gradient = rw.value_and_grad(loss)(x)
    for got, wanted in [
        (value, loss(x)),
        (gradient, np.tensordot(np.cos(y), jacobian, np.ndim(y))),
        (rw.jvp(ours, rewrite=False)(x, v), np.tensordot(jacobian, v, x.ndim)),
        (rw.vjp(ours, rewrite=False)(x, u), np.tensordot(u, jacobian, np.ndim(y))),
        (rw.hvp(loss, rewrite=False)(x, v), np.tensordot(hessian, v, x.ndim)),
        (rw.hessian(loss, rewrite=False)(x), hessian),
    ]:
        np.testing.assert_allclose(got, wanted, rtol=1e-7, atol=1e-8 * np.abs(wanted).max(), equal_nan=False)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: sl.qr(x)[0],
        lambda x: np.linalg.qr(x, "complete").R,
        lambda x: sl.qr(x, mode="economic", pivoting=True)[1],
        lambda x: np.linalg.lstsq(x, x[:, 0] ** 2)[3],
        lambda x: sl.lstsq(x, x[:, 0] ** 2, lapack_driver="gelsy")[0],
        lambda x: sl.lstsq(np.column_stack([x, 2 * x[:, 0]]), x[:, 0] ** 2, 1e-12)[0],
        lambda x: sl.pinvh(x[:3], lower=False) + sl.pinvh(x[1:4]),
        lambda x: sl.cho_solve(sl.cho_factor(x.T @ x), [1.0, 2.0, 3.0]),
        lambda x: sl.lu_solve(sl.lu_factor(x[:3]), x[3], trans=1),
    ],
)
def test_what_torch_lacks_agrees_with_differences(f):
    x, v = np.random.default_rng(2).normal(size=(2, 5, 3))
    wanted = (f(x + 1e-6 * v) - f(x - 1e-6 * v)) / 2e-6
    np.testing.assert_allclose(np.tensordot(rw.jacobian(f)(x), v), wanted, rtol=1e-5, atol=1e-7)


def test_float32_stays_float32():
    x = RNG.normal(size=(3, 3))
    for name in ("cho_solve True", "pinv", "lstsq", "q", "expm"):
        gradient = rw.grad(lambda x, name=name: np.sum(CASES[name][0](x)))
        assert gradient(x.astype(np.float32)).dtype == np.float32
        np.testing.assert_allclose(gradient(x.astype(np.float32)), gradient(x), rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.linalg.pinv(x, 0.1),
        lambda x: sl.lstsq(x, x[0], cond=0.1)[0],
        lambda x: np.linalg.qr(x, "raw")[0],
    ],
)
def test_what_has_no_formula_is_refused(f):
    with pytest.raises(rw.RulewrightError, match="has no derivative"):
        rw.jacobian(f)(RNG.normal(size=(3, 3)))


@pytest.mark.parametrize("last", [0.0, 1.0])
def test_qr_of_dependent_columns_has_no_derivative(last):
    """With the second, rounding leaves a pivot that is tiny but not zero."""
    x, gradient = RNG.normal(size=(4, 3)), rw.grad(lambda x: np.sum(np.linalg.qr(x).Q))
    gradient(x)
    x[:, 2] = last * (x[:, 0] / 3 + x[:, 1])
    with pytest.raises(np.linalg.LinAlgError, match="dependent columns"):
        gradient(x)


def test_a_matrix_that_is_not_definite_raises():
    with pytest.raises(np.linalg.LinAlgError):
        rw.grad(lambda x: np.sum(sl.cholesky(x)))(np.array([[1.0, 2.0], [2.0, 1.0]]))


@pytest.fixture
def factorisations(monkeypatch):
    """The names of the calls that factor a whole matrix, in NumPy's LAPACK or SciPy's."""
    calls = []

    def counting(module, name):
        real = getattr(module, name)

        def counted(a, *args, **kwargs):
            calls.extend([name] * (len(a) == N))
            return real(a, *args, **kwargs)

        monkeypatch.setattr(module, name, counted)

    for name in ("solve", "solve1", "inv", "det", "slogdet", "cholesky_lo", "cholesky_up"):
        counting(np.linalg._umath_linalg, name)
    for name in ("dpotrf", "dgetrf", "dgesv", "dposv"):
        counting(sl.lapack, name)
    return calls


def by_cholesky(S, r):
    L = np.linalg.cholesky(S)
    return np.sum(sl.solve_triangular(L, r, lower=True) ** 2) + 2 * np.sum(np.log(np.diag(L)))


def by_cho_factor(S, r):
    c = sl.cho_factor(S)
    return r @ sl.cho_solve(c, r) + 2 * np.sum(np.log(np.diag(c[0])))


N = 70
DENSITIES = {
    "inv, slogdet": lambda S, r: r @ np.linalg.inv(S) @ r + np.linalg.slogdet(S)[1],
    "inv, det": lambda S, r: r.T @ (np.linalg.inv(S) @ r) + np.log(np.linalg.det(S)),
    "solve, slogdet": lambda S, r: r @ np.linalg.solve(S, r) + np.linalg.slogdet(S).logabsdet,
    "solve, det": lambda S, r: np.dot(r, sl.solve(S, r)) + np.log(sl.det(S)),
    "det with the constant": lambda S, r: r @ np.linalg.solve(S, r) + np.log((2 * np.pi) ** N * np.linalg.det(S)),
    "slogdet of a multiple": lambda S, r: r @ np.linalg.solve(S, r) + np.multiply(*np.linalg.slogdet(2 * np.pi * S)),
    "det of a multiple": lambda S, r: r @ np.linalg.inv(S) @ r + np.log(np.linalg.det(S * 2 * np.pi)),
    "root of det of a multiple": lambda S, r: r @ sl.solve(S, r) + 2 * np.log(np.sqrt(np.linalg.det(2 * np.pi * S))),
    "root of det": lambda S, r: r @ np.linalg.inv(S) @ r - 2 * np.log(1 / np.sqrt(np.linalg.det(S))),
    "cholesky": by_cholesky,
    "cho_factor": by_cho_factor,
}


@pytest.mark.parametrize("derivative", [rw.grad, rw.value_and_grad])
@pytest.mark.parametrize("name", DENSITIES)
def test_the_gradient_of_a_gaussian_factors_its_covariance_once(name, derivative, factorisations):
    def density(S, mean, y):
        return -0.5 * DENSITIES[name](S, y - mean)

    def process(scales, distances, y):
        return density(scales[0] * np.exp(-distances / scales[1]) + scales[2] * np.eye(N), 0.0, y)

    points, mean, y = RNG.normal(size=(3, N))
    distances, scales = (points[:, None] - points) ** 2, np.array([1.5, 0.7, 0.9])
    K = np.exp(-distances / scales[1])
    S = scales[0] * K + scales[2] * np.eye(N)
    inverse = np.linalg.inv(S)

    def slopes(function, argnums, *args):
        compiled = derivative(function, argnums)
        compiled(*args)
        factorisations.clear()
        result = compiled(*args)
        assert len(factorisations) == 1
        if derivative is rw.value_and_grad:
            assert result[0] == pytest.approx(function(*args))
        return result[1] if derivative is rw.value_and_grad else result

    by_S, by_mean = slopes(density, (0, 1), S, mean, y)
    alpha = inverse @ (y - mean)
    np.testing.assert_allclose(by_S + by_S.T, np.outer(alpha, alpha) - inverse, atol=1e-10)
    np.testing.assert_allclose(by_mean, alpha, atol=1e-10)
    weights = (np.outer(inverse @ y, inverse @ y) - inverse) / 2
    wanted = [np.sum(weights * each) for each in (K, scales[0] * K * distances / scales[1] ** 2, np.eye(N))]
    np.testing.assert_allclose(slopes(process, 0, scales, distances, y), wanted, rtol=1e-8)


def test_a_determinant_out_of_range_has_its_logarithm_and_gradient():
    S = definite(RNG.normal(size=(N, N))) * 1e-9
    value, gradient = rw.value_and_grad(lambda S: np.log(np.linalg.det(S)))(S)
    assert value == pytest.approx(np.linalg.slogdet(S)[1])
    np.testing.assert_allclose(gradient, np.linalg.inv(S).T, rtol=1e-6)
