"""Expressions and whole algorithms in NumPy, written as a textbook writes them, with inputs at any size."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Array = Any
Inputs = Callable[[np.random.Generator, int], tuple[Any, ...]]


class Workload(NamedTuple):
    """`inputs(rng, n)` makes arguments whose main dimension is `n`."""

    function: Callable[..., Any]
    inputs: Inputs


def _normal(*shapes: Callable[[int], tuple[int, ...]]) -> Inputs:
    return lambda rng, n: tuple(rng.normal(size=shape(n)) for shape in shapes)


def _square(n: int) -> tuple[int, int]:
    return n, n


def _vector(n: int) -> tuple[int]:
    return (n,)


def _rank(n: int) -> int:
    return max(2, min(20, n // 8))


def expressions(xp: Any = np) -> dict[str, Workload]:
    """Short expressions that cost far more as written than they need to, over any NumPy-like module `xp`."""
    return {
        "sum(A @ B)": Workload(lambda A, B: xp.sum(A @ B), _normal(_square, _square)),
        "trace(A @ B)": Workload(lambda A, B: xp.trace(A @ B), _normal(_square, _square)),
        "diag(A @ B)": Workload(lambda A, B: xp.diag(A @ B), _normal(_square, _square)),
        "diag(v) @ X": Workload(lambda v, X: xp.diag(v) @ X, _normal(_vector, _square)),
        "(A @ B) @ v": Workload(lambda A, B, v: (A @ B) @ v, _normal(_square, _square, _vector)),
        "X * (v @ ones)": Workload(lambda X, v: X * (v @ xp.ones((1, X.shape[1]))), _normal(_square, lambda n: (n, 1))),
    }


# Each expression as an expert might write it. The quickest form of each is the yardstick.
BY_HAND: dict[str, dict[str, Callable[..., Any]]] = {
    "sum(A @ B)": {
        "sums": lambda A, B: A.sum(axis=0) @ B.sum(axis=1),
        "products with ones": lambda A, B: (np.ones(len(A)) @ A) @ (B @ np.ones(B.shape[1])),
    },
    "trace(A @ B)": {"einsum": lambda A, B: np.einsum("ij,ji->", A, B), "product": lambda A, B: (A * B.T).sum()},
    "diag(A @ B)": {"einsum": lambda A, B: np.einsum("ij,ji->i", A, B), "product": lambda A, B: (A * B.T).sum(axis=1)},
    "diag(v) @ X": {"broadcast": lambda v, X: v[:, None] * X},
    "(A @ B) @ v": {"reordered": lambda A, B, v: A @ (B @ v)},
    "X * (v @ ones)": {"broadcast": lambda X, v: X * v},
}


def als(X: Array, U: Array, V: Array) -> Any:
    """Alternating least squares: one sweep, and the regularised loss."""
    ridge = 0.1 * np.eye(U.shape[1])
    U = X @ V @ np.linalg.inv(V.T @ V + ridge)
    V = X.T @ U @ np.linalg.inv(U.T @ U + ridge)
    return U, V, np.sum((X - U @ V.T) ** 2) + 0.1 * (np.sum(U**2) + np.sum(V**2))


def gaussian_nmf(X: Array, W: Array, H: Array) -> Any:
    """Lee and Seung's multiplicative updates for the squared error."""
    H = H * (W.T @ X) / (W.T @ W @ H + 1e-9)
    W = W * (X @ H.T) / (W @ H @ H.T + 1e-9)
    return W, H


def poisson_nmf(X: Array, W: Array, H: Array) -> Any:
    """Lee and Seung's updates for the Kullback-Leibler divergence, and the objective."""
    ones = np.ones(X.shape)
    H = H * (W.T @ (X / (W @ H))) / (W.T @ ones)
    W = W * ((X / (W @ H)) @ H.T) / (ones @ H.T)
    return W, H, np.sum(W @ H) - np.sum(X * np.log(W @ H))


def conjugate_gradient(X: Array, y: Array) -> Array:
    """Ridge regression: five steps on the normal equations."""
    w = np.zeros(X.shape[1])
    r = X.T @ y
    p = r
    for _ in range(5):
        q = X.T @ X @ p + 0.1 * p
        alpha = (r @ r) / (p @ q)
        w = w + alpha * p
        following = r - alpha * q
        p = following + (following @ following) / (r @ r) * p
        r = following
    return w


def logistic_regression(X: Array, y: Array, w: Array) -> Any:
    """One step of Newton's method, and the loss before it."""
    p = 1 / (1 + np.exp(-X @ w))
    hessian = X.T @ np.diag(p * (1 - p)) @ X + 0.1 * np.eye(len(w))
    loss = -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))
    return w - np.linalg.solve(hessian, X.T @ (p - y) + 0.1 * w), loss


def k_means(X: Array, C: Array) -> Any:
    """One of Lloyd's iterations."""
    distances = np.diag(X @ X.T)[:, None] - 2 * X @ C.T + np.diag(C @ C.T)[None, :]
    members = np.eye(len(C))[np.argmin(distances, axis=1)]
    return members.T @ X / np.maximum(members.sum(axis=0), 1)[:, None], np.sum(np.min(distances, axis=1))


def pca(X: Array, v: Array) -> Any:
    """Three steps of the power method on the covariance, and the share of the variance explained."""
    n = len(X)
    centred = (np.eye(n) - np.ones((n, n)) / n) @ X
    covariance = centred.T @ centred / (n - 1)
    for _ in range(3):
        v = covariance @ v
        v = v / np.linalg.norm(v)
    return v, v @ covariance @ v / np.trace(covariance)


def gaussian_process(inverse: Array, slope: Array, y: Array) -> Any:
    """The derivative of the log marginal likelihood in one parameter, given the kernel's inverse and derivative."""
    return 0.5 * y @ inverse @ slope @ inverse @ y - 0.5 * np.trace(inverse @ slope)


def linear_attention(Q: Array, K: Array, V: Array) -> Array:
    scores = (np.maximum(Q, 0) + 1) @ (np.maximum(K, 0) + 1).T
    return scores @ V / np.sum(scores, axis=1, keepdims=True)


def mlp(X: Array, Y: Array, W1: Array, b1: Array, W2: Array, b2: Array) -> Any:
    """A two-layer classifier: the loss, and one step of gradient descent."""
    hidden = np.maximum(X @ W1 + b1, 0)
    logits = hidden @ W2 + b2
    grown = np.exp(logits - np.max(logits, axis=1, keepdims=True))
    P = grown / grown.sum(axis=1, keepdims=True)
    outer = (P - Y) / len(X)
    inner = outer @ W2.T * (hidden > 0)
    stepped = (
        W1 - 0.1 * X.T @ inner,
        b1 - 0.1 * inner.sum(axis=0),
        W2 - 0.1 * hidden.T @ outer,
        b2 - 0.1 * outer.sum(axis=0),
    )
    return -np.sum(Y * np.log(P)) / len(X), *stepped


def page_rank(links: Array, rank: Array) -> Array:
    """Three steps of the power method with damping."""
    n = len(rank)
    for _ in range(3):
        rank = 0.85 * links @ np.diag(1 / links.sum(axis=0)) @ rank + 0.15 / n
    return rank


def heat(u: Array) -> Array:
    """Two explicit steps of the heat equation. There is no algebra to find."""
    u = u.copy()
    for _ in range(2):
        u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return u


def _factors(rng: np.random.Generator, n: int) -> tuple[Array, ...]:
    return rng.random((n, n)) + 0.1, rng.random((n, _rank(n))) + 0.1, rng.random((_rank(n), n)) + 0.1


def _labelled(rng: np.random.Generator, n: int) -> tuple[Array, ...]:
    d = 2 * _rank(n)
    return rng.normal(size=(n, d)), rng.integers(0, 2, n).astype(float), rng.normal(size=d) / d


def _network(rng: np.random.Generator, n: int) -> tuple[Array, ...]:
    d, hidden, classes = n // 4, n // 2, _rank(n)
    shapes = (d, hidden), (hidden,), (hidden, classes), (classes,)
    labels = np.eye(classes)[rng.integers(0, classes, n)]
    return rng.normal(size=(n, d)), labels, *(rng.normal(size=shape) / n**0.5 for shape in shapes)


def _tall(n: int) -> tuple[int, int]:
    return n, _rank(n)


ALGORITHMS = {
    "ALS": Workload(als, _normal(_square, _tall, _tall)),
    "Gaussian NMF": Workload(gaussian_nmf, _factors),
    "Poisson NMF": Workload(poisson_nmf, _factors),
    "conjugate gradient": Workload(conjugate_gradient, _normal(lambda n: (n, n // 2), _vector)),
    "logistic regression": Workload(logistic_regression, _labelled),
    "k-means": Workload(k_means, _normal(_tall, lambda n: (_rank(n), _rank(n)))),
    "PCA": Workload(pca, _normal(lambda n: (n, n // 4), lambda n: (n // 4,))),
    "Gaussian process": Workload(gaussian_process, _normal(_square, _square, _vector)),
    "linear attention": Workload(linear_attention, _normal(_tall, _tall, _tall)),
    "MLP": Workload(mlp, _network),
    "PageRank": Workload(page_rank, lambda rng, n: (rng.random((n, n)), rng.dirichlet(np.ones(n)))),
    "heat equation": Workload(heat, _normal(_square)),
}


def weighted_loss(W: Array, X: Array, U: Array, V: Array) -> Any:
    return np.sum(W * (X - U @ V.T) ** 2)


def ratings(rng: np.random.Generator, n: int, count: int, rank: int) -> tuple[Array, ...]:
    """Sparse weights and ratings with one pattern of about `count` elements, and two factors."""
    from scipy.sparse import csr_array

    W = csr_array((rng.random(count), tuple(rng.integers(0, n, (2, count), np.int32))), shape=(n, n))
    X = csr_array((rng.normal(size=W.nnz), W.indices.copy(), W.indptr.copy()), shape=(n, n))
    return W, X, rng.normal(size=(n, rank)) / rank**0.5, rng.normal(size=(n, rank))
