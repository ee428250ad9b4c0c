"""Formulas of statistics, estimation and optimisation, typed in as a textbook prints them.

Each says what its arguments are, so that `arguments` can make them at any size and condition. `LINNEA` names those
that state the 25 application problems of Linnea (github.com/HPAC/linnea, linnea/examples/application.py), by their
numbers there. The sizes are ours, and nothing tells the optimiser of an argument's structure.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import cholesky, inv, slogdet, solve

APPLICATIONS: dict[str, Callable[..., Any]] = {}
LINNEA: dict[str, int] = {}
_KINDS: dict[str, list[str]] = {}


def _application(kinds: str, linnea: int = 0) -> Callable[[Any], Any]:
    """`kinds` has a word for each argument: what it is, and after a colon a letter for each of its sizes."""

    def register(function: Any) -> Any:
        assert len(kinds.split()) == len(inspect.signature(function).parameters)
        APPLICATIONS[function.__name__], _KINDS[function.__name__] = function, kinds.split()
        if linnea:
            LINNEA[function.__name__] = linnea
        return function

    return register


def arguments(name: str, rng: np.random.Generator, n: int, condition: float = 10.0) -> list[Any]:
    """The sizes n, m and k are `n`, half of it and an eighth. No matrix that is inverted is worse than `condition`."""
    sizes = {"n": n, "m": n // 2, "k": n // 8}
    words = (word.partition(":") for word in _KINDS[name])
    return [_draw(kind, [sizes[letter] for letter in letters], rng, condition) for kind, _, letters in words]


def _draw(kind: str, shape: list[int], rng: np.random.Generator, condition: float) -> Any:
    if kind == "any":
        return rng.normal(size=shape) / shape[-1] ** (0.5 * (len(shape) - 1))
    if kind == "ridge":
        return np.float64(1 / condition)
    if kind in ("uneven", "diffuse"):
        # One column is in other units than the rest, or one variance stands for knowing nothing.
        sizes = np.r_[condition, np.ones(shape[-1] - 1)]
        return np.diag(sizes) if kind == "diffuse" else rng.normal(size=shape) * sizes**0.5
    # A design matrix is multiplied by its transpose, which squares its condition.
    spread = np.geomspace(1, condition ** (-0.5 if kind == "design" else -1), min(shape))
    if kind in ("positive", "diagonal"):
        return rng.permutation(spread) if kind == "positive" else np.diag(rng.permutation(spread))
    left, right = (np.linalg.qr(rng.normal(size=(size, min(shape))))[0] for size in (shape[0], shape[-1]))
    if kind == "spd":
        root = left * spread**0.5
        return root @ root.T
    matrix = left * spread @ right.T
    return np.linalg.qr(matrix).R.T.copy() if kind == "lower" else matrix


def _eye(matrix: Any) -> Any:
    return np.eye(len(matrix), dtype=matrix.dtype)


# Least squares


@_application("design:nm any:n", linnea=1)
def ordinary_least_squares(X: Any, y: Any) -> Any:
    return inv(X.T @ X) @ X.T @ y


@_application("any:nk spd:n any:n", linnea=2)
def generalised_least_squares(X: Any, M: Any, y: Any) -> Any:
    return inv(X.T @ inv(M) @ X) @ X.T @ inv(M) @ y


@_application("any:nk spd:n any:n")
def generalised_by_solves(X: Any, M: Any, y: Any) -> Any:
    return solve(X.T @ solve(M, X), X.T @ solve(M, y))


@_application("any:nm positive:n any:n")
def weighted_least_squares(X: Any, w: Any, y: Any) -> Any:
    W = np.diag(w)
    return inv(X.T @ W @ X) @ X.T @ W @ y


@_application("design:nk")
def leverages(X: Any) -> Any:
    return np.diag(X @ inv(X.T @ X) @ X.T)


@_application("design:nk any:n")
def residuals(X: Any, y: Any) -> Any:
    return (_eye(X) - X @ inv(X.T @ X) @ X.T) @ y


@_application("design:nk any:n")
def sandwich_covariance(X: Any, e: Any) -> Any:
    bread = inv(X.T @ X)
    return bread @ X.T @ np.diag(e**2) @ X @ bread


@_application("any:nk design:nm any:n")
def two_stage_least_squares(X: Any, Z: Any, y: Any) -> Any:
    P = Z @ inv(Z.T @ Z) @ Z.T
    return inv(X.T @ P @ X) @ X.T @ P @ y


# Regularisation


@_application("design:nm design:mm any:n", linnea=18)
def tikhonov(A: Any, G: Any, b: Any) -> Any:
    return inv(A.T @ A + G.T @ G) @ A.T @ b


@_application("design:nm ridge: any:n", linnea=19)
def ridge(A: Any, alpha: Any, b: Any) -> Any:
    return inv(A.T @ A + alpha * _eye(A.T)) @ A.T @ b


@_application("design:kn ridge: any:k")
def wide_ridge(A: Any, alpha: Any, b: Any) -> Any:
    return inv(A.T @ A + alpha * _eye(A.T)) @ A.T @ b


@_application("design:nk ridge: any:n")
def tall_dual_ridge(A: Any, alpha: Any, b: Any) -> Any:
    return A.T @ solve(A @ A.T + alpha * _eye(A), b)


@_application("design:kn ridge: any:k")
def mean_ridge(A: Any, alpha: Any, b: Any) -> Any:
    return solve(A.T @ A / len(A) + alpha * _eye(A.T), A.T @ b / len(A))


@_application("any:nm spd:n spd:m any:n any:m", linnea=21)
def generalised_tikhonov(A: Any, P: Any, Q: Any, b: Any, x0: Any) -> Any:
    return x0 + inv(A.T @ P @ A + Q) @ (A.T @ P @ (b - A @ x0))


@_application("any:nm spd:n spd:m any:n any:m", linnea=20)
def tikhonov_with_prior(A: Any, P: Any, Q: Any, b: Any, x0: Any) -> Any:
    return inv(A.T @ P @ A + Q) @ (A.T @ P @ b + Q @ x0)


@_application("design:mn any:m any:n any:n ridge:", linnea=10)
def image_restoration(H: Any, y: Any, v: Any, u: Any, weight: Any) -> Any:
    return inv(H.T @ H + weight * _eye(H.T)) @ (H.T @ y + weight * (v - u))


@_application("design:mn any:m any:n", linnea=11)
def back_projection(H: Any, y: Any, x: Any) -> Any:
    pseudo = H.T @ inv(H @ H.T)
    return pseudo @ y + (_eye(x) - pseudo @ H) @ x


@_application("design:nn any:nn any:mn diagonal:m any:n", linnea=5)
def signal_smoothing(A: Any, B: Any, R: Any, L: Any, y: Any) -> Any:
    return inv(inv(A).T @ B.T @ B @ inv(A) + R.T @ L @ R) @ inv(A).T @ B.T @ B @ inv(A) @ y


# Filters


@_application("any:n spd:n any:kn spd:k any:k", linnea=25)
def kalman_update(x: Any, P: Any, H: Any, R: Any, z: Any) -> Any:
    K = P @ H.T @ inv(H @ P @ H.T + R)
    return x + K @ (z - H @ x), (_eye(P) - K @ H) @ P


@_application("any:n spd:n any:mn spd:m any:m", linnea=24)
def kalman_with_gain(x: Any, P: Any, H: Any, R: Any, z: Any) -> Any:
    K = P @ H.T @ inv(H @ P @ H.T + R)
    return K, x + K @ (z - H @ x), (_eye(P) - K @ H) @ P


@_application("spd:n any:mn spd:m any:m any:n", linnea=22)
def linear_estimate(C: Any, A: Any, N: Any, y: Any, x: Any) -> Any:
    return C @ A.T @ inv(A @ C @ A.T + N) @ (y - A @ x) + x


@_application("spd:n any:kn spd:k")
def joseph_form(P: Any, H: Any, R: Any) -> Any:
    K = P @ H.T @ inv(H @ P @ H.T + R)
    return (_eye(P) - K @ H) @ P @ (_eye(P) - K @ H).T + K @ R @ K.T


@_application("spd:n any:nn spd:n any:n any:n")
def smoother_step(P: Any, F: Any, Q: Any, x: Any, later: Any) -> Any:
    return x + P @ F.T @ inv(F @ P @ F.T + Q) @ (later - F @ x)


@_application("spd:n any:kn spd:k any:k any:n", linnea=23)
def information_form(C: Any, A: Any, N: Any, y: Any, x: Any) -> Any:
    return inv(A.T @ inv(N) @ A + inv(C)) @ A.T @ inv(N) @ (y - A @ x) + x


@_application("spd:n any:mn spd:m any:mk any:nk", linnea=8)
def ensemble_analysis(B: Any, H: Any, R: Any, Y: Any, X: Any) -> Any:
    return X + inv(inv(B) + H.T @ inv(R) @ H) @ H.T @ inv(R) @ (Y - H @ X)


@_application("spd:n any:nn spd:n any:nk any:nk", linnea=7)
def ensemble_of_all_states(B: Any, H: Any, R: Any, Y: Any, X: Any) -> Any:
    return X + inv(inv(B) + H.T @ inv(R) @ H) @ (Y - H @ X)


@_application("any:nk any:mn spd:m any:mk any:nk", linnea=9)
def ensemble_increment(S: Any, H: Any, R: Any, Y: Any, X: Any) -> Any:
    return S @ (H @ S).T @ inv(R + H @ S @ (H @ S).T) @ (Y - H @ X)


@_application("spd:n any:nn any:nk spd:n spd:k")
def riccati_step(P: Any, A: Any, B: Any, Q: Any, R: Any) -> Any:
    return Q + A.T @ P @ A - A.T @ P @ B @ inv(R + B.T @ P @ B) @ B.T @ P @ A


# Gaussian processes


@_application("spd:n any:mn spd:m any:n")
def gp_posterior(K: Any, cross: Any, prior: Any, y: Any) -> Any:
    return cross @ inv(K) @ y, prior - cross @ inv(K) @ cross.T


@_application("spd:n any:n")
def gp_evidence(K: Any, y: Any) -> Any:
    return -0.5 * y @ solve(K, y) - 0.5 * slogdet(K)[1]


@_application("spd:n spd:n any:n")
def gp_evidence_slope(K: Any, change: Any, y: Any) -> Any:
    return 0.5 * y @ inv(K) @ change @ inv(K) @ y - 0.5 * np.trace(inv(K) @ change)


@_application("spd:n spd:n any:n")
def gaussian_divergence(S: Any, T: Any, gap: Any) -> Any:
    return 0.5 * (np.trace(inv(T) @ S) + gap @ inv(T) @ gap - len(S) + slogdet(T)[1] - slogdet(S)[1])


@_application("spd:m any:nm")
def mahalanobis(S: Any, X: Any) -> Any:
    return np.einsum("ij,jk,ik->i", X, inv(S), X)


@_application("design:nk ridge: any:n")
def low_rank_evidence(U: Any, noise: Any, y: Any) -> Any:
    return slogdet(U @ U.T + noise * _eye(U))[1] + y @ y


@_application("spd:n any:nk")
def whitening(S: Any, X: Any) -> Any:
    return inv(cholesky(S)) @ X


# Optimisation


@_application("design:mn diagonal:n any:m any:n any:n", linnea=4)
def interior_point(A: Any, W: Any, b: Any, c: Any, x: Any) -> Any:
    return W @ A.T @ inv(A @ W @ A.T) @ (b - A @ x), W @ (A.T @ inv(A @ W @ A.T) @ A @ x - c)


@_application("design:mn diagonal:n any:m any:n", linnea=3)
def scaled_step(A: Any, W: Any, b: Any, c: Any) -> Any:
    return W @ (A.T @ inv(A @ W @ A.T) @ b - c)


@_application("any:nm any:nk ridge:", linnea=17)
def first_newton_step(A: Any, W: Any, weight: Any) -> Any:
    return (_eye(A.T) - A.T @ W @ inv(weight * _eye(W.T) + W.T @ A @ A.T @ W) @ W.T @ A) / weight


@_application("spd:n any:nn any:nk", linnea=16)
def stochastic_newton(B: Any, A: Any, W: Any) -> Any:
    return 1.25 * B @ (_eye(B) - A.T @ W @ inv(4 * _eye(W.T) + W.T @ A @ B @ A.T @ W) @ W.T @ A @ B)


@_application("any:nn spd:n any:nk any:nn", linnea=12)
def sketched_inversion(A: Any, W: Any, S: Any, X: Any) -> Any:
    return X + W @ A.T @ S @ inv(S.T @ A @ W @ A.T @ S) @ S.T @ (_eye(A) - A @ X)


@_application("any:nn spd:n any:nk any:nn", linnea=13)
def sketched_by_columns(A: Any, W: Any, S: Any, X: Any) -> Any:
    return X + (_eye(A) - X @ A.T) @ S @ inv(S.T @ A.T @ W @ A @ S) @ S.T @ A.T @ W


@_application("spd:n spd:n any:nk spd:n", linnea=14)
def sketched_both_ways(A: Any, W: Any, S: Any, X: Any) -> Any:
    T = S @ inv(S.T @ A @ W @ A @ S) @ S.T @ A @ W
    M = X @ A - _eye(A)
    return X - M @ T - (M @ T).T + T.T @ (A @ X @ A - A) @ T


@_application("spd:n any:nk spd:n", linnea=15)
def symmetric_sketch(A: Any, S: Any, X: Any) -> Any:
    P = S @ inv(S.T @ A @ S) @ S.T
    return P + (_eye(A) - P @ A) @ X @ (_eye(A) - A @ P)


@_application("spd:n any:n any:n")
def bfgs_update(H: Any, s: Any, y: Any) -> Any:
    rho = 1 / (y @ s)
    return (_eye(H) - rho * np.outer(s, y)) @ H @ (_eye(H) - rho * np.outer(y, s)) + rho * np.outer(s, s)


# Systems with structure


@_application("lower:m lower:k lower:m any:km any:mm any:mk", linnea=6)
def triangular_inversion(L00: Any, L11: Any, L22: Any, L10: Any, L20: Any, L21: Any) -> Any:
    return L10 @ inv(L00), L20 + inv(L22) @ L21 @ inv(L11) @ L10, inv(L11), -inv(L22) @ L21


@_application("general:n any:nk any:kn any:kk")
def schur_complement(A: Any, B: Any, C: Any, D: Any) -> Any:
    return D - C @ inv(A) @ B


@_application("general:n any:n any:n")
def primal_and_adjoint(A: Any, b: Any, c: Any) -> Any:
    return solve(A, b), solve(A.T, c), slogdet(A)[1]


@_application("general:n any:n")
def inverse_iteration(A: Any, x: Any) -> Any:
    for _ in range(6):
        x = solve(A, x)
        x = x / np.linalg.norm(x)
    return x


@_application("spd:n any:n")
def minimum_variance(S: Any, mean: Any) -> Any:
    weights = inv(S).sum(axis=1) / inv(S).sum()
    return weights, weights @ mean


@_application("general:m spd:m any:n")
def two_blocks(A: Any, B: Any, b: Any) -> Any:
    return inv(np.block([[A, np.zeros_like(A)], [np.zeros_like(B), B]])) @ b


@_application("design:kk design:kk any:kk")
def separable_system(A: Any, B: Any, Y: Any) -> Any:
    small = len(A) // 3
    return solve(np.kron(A[:small, :small], B), Y[:small].ravel())


@_application("spd:n any:n")
def by_cholesky_factor(S: Any, b: Any) -> Any:
    L = cholesky(S)
    return solve(L.T, solve(L, b))


@_application("lower:n any:nk")
def triangular_system(L: Any, B: Any) -> Any:
    return solve(np.tril(L), B)


@_application("positive:n any:nk any:n")
def diagonal_plus_low_rank(d: Any, U: Any, b: Any) -> Any:
    return solve(np.diag(d) + U @ U.T, b)


# Problems on which a quicker form is far less accurate, unless they are well conditioned


@_application("uneven:kn any:k")
def ridge_in_mixed_units(A: Any, b: Any) -> Any:
    return solve(A.T @ A + _eye(A.T), A.T @ b)


@_application("design:kn ridge: any:k")
def fitted_ridge(A: Any, alpha: Any, b: Any) -> Any:
    return A @ solve(A.T @ A + alpha * _eye(A.T), A.T @ b)


@_application("design:nk ridge: any:k")
def noiseless_dual_ridge(A: Any, alpha: Any, x: Any) -> Any:
    return A.T @ solve(A @ A.T + alpha * _eye(A), A @ x)


@_application("diffuse:n any:kn spd:k any:k")
def diffuse_prior(C: Any, A: Any, N: Any, y: Any) -> Any:
    return inv(inv(C) + A.T @ inv(N) @ A) @ A.T @ inv(N) @ y


@_application("general:n any:nn")
def diagonal_of_solution(A: Any, B: Any) -> Any:
    return np.diag(solve(A, A @ B + A))
