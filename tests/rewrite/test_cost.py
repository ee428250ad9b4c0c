"""The forms that the default rules reach, and those that they decline."""

from itertools import pairwise
from random import Random

import pytest

from rulewright.ir.term import walk
from rulewright.rewrite import Rewriter
from rulewright.rewrite.gain import gain, work
from rulewright.rules.parse import parse_expression, parse_rule
from tests.rewrite.programs import after, rewrite, unchanged

N = 1500
SQUARE = f"for A[{N}, {N}], B[{N}, {N}], X[{N}, {N}], u[{N}], v[{N}], y[{N}, 1] in float64"
LOW_RANK = "for X[2000, 1500], W[2000, 1500], U[2000, 20], D[2000, 20], V[1500, 20], H[20, 1500] in float64"


@pytest.mark.parametrize(
    ("program", "best"),
    [
        ("sum(A @ B)", "sum(A, axis=0) @ sum(B, axis=1)"),
        ("trace(A @ B)", "sum(A * B.T)"),
        ("diag(A @ B)", "sum(A * B.T, axis=1)"),
        ("diag(v) @ X", f"reshape(v, ({N}, 1)) * X"),
        ("(A @ B) @ v", "A @ (B @ v)"),
        (f"X * (y @ ones((1, {N})))", "X * y"),
        ("(A @ B + X) @ v", "A @ (B @ v) + X @ v"),
        (f"X.T @ (X @ eye({N}))", "X.T @ X"),
        ("X.T @ diag(u) @ X @ v", "(u * (X @ v)) @ X"),
        ("A @ X + B @ X", "(A + B) @ X"),
        ("sum(A @ B @ X)", "sum(A, axis=0) @ B @ sum(X, axis=1)"),
        ("sum(A @ B) + trace(A @ B)", "sum(A, axis=0) @ sum(B, axis=1) + sum(A * B.T)"),
        ("(A @ B)[3, 4]", "A[3] @ B[:, 4]"),
    ],
)
def test_square_matrices(program, best):
    assert_as_good(f"{program} {SQUARE}", f"{best} {SQUARE}")


@pytest.mark.parametrize(
    ("program", "best"),
    [
        ("2 * (D @ V.T) @ V", "D @ (2 * (V.T @ V))"),
        ("-(2 * -(D @ V.T)) @ V", "D @ (2 * (V.T @ V))"),
        ("H * (U.T @ X) / (U.T @ (U @ H) + 1e-9)", "H * (U.T @ X) / (U.T @ U @ H + 1e-9)"),
        ("U @ H / sum(U @ H, axis=1, keepdims=True) @ V", "U @ (H @ V) / (U @ sum(H, axis=1, keepdims=True))"),
        ("diag(U @ D.T)", "sum(U * D, axis=1)"),
    ],
)
def test_low_rank_matrices(program, best):
    assert_as_good(f"{program} {LOW_RANK}", f"{best} {LOW_RANK}")


def test_sums_are_taken_apart_on_request():
    assert_as_good(f"(A + 3 * eye({N})) @ v {SQUARE}", f"A @ v + 3 * v {SQUARE}", risky=True)
    assert_as_good(f"-2 * (X - U @ V.T) @ V {LOW_RANK}", f"2 * (U @ (V.T @ V) - X @ V) {LOW_RANK}", risky=True)


def assert_as_good(program, best, **options):
    result = rewrite(program, **options)
    assert work(result.roots[0]) <= 1.02 * work(parse_expression(best).term), result.report()
    assert result.cost_after <= 1.02 * rewrite(best).cost_before
    assert all(step.proved for step in result.steps)


def test_size_names_count_as_large():
    assert after("sum(A @ B) for A[m, k], B[k, n]") == after("sum(A @ B)") == "sum(A, axis=0) @ sum(B, axis=1)"
    assert unchanged("sum(A @ B) for A[m, k], B[k, n] if m < 4 and k < 4 and n < 4")


def test_a_rewrite_that_would_lose_is_declined_with_the_reason():
    result = rewrite("sum(A @ B) for A[4, 4], B[4, 4] in float64")
    assert not result.steps
    assert any(item.rule == "sum-matmul" and "would cost" in item.why for item in result.declined)


def test_a_product_that_is_needed_anyway_is_reused():
    roots = [parse_expression(f"{text} {SQUARE}").term for text in ("A @ B", "trace(A @ B)")]
    result = Rewriter().rewrite(roots)
    assert list(result.roots) == roots
    assert any("other nodes need" in item.why for item in result.declined)


@pytest.mark.parametrize("length", [5, 12, 30])
def test_a_chain_gets_the_textbook_order(length):
    random = Random(length)
    edges = [random.choice([60, 200, 700, 2500]) for _ in range(length + 1)]
    least = {(i, i + 1): 0 for i in range(length)}
    for span in range(2, length + 1):
        for i in range(length - span + 1):
            j = i + span
            least[i, j] = min(least[i, k] + least[k, j] + edges[i] * edges[k] * edges[j] for k in range(i + 1, j))
    shapes = ", ".join(f"A{i}[{m}, {n}]" for i, (m, n) in enumerate(pairwise(edges)))
    result = rewrite(" @ ".join(f"A{i}" for i in range(length)) + f" for {shapes} in float64")
    assert work(result.roots[0]) <= 1.05 * least[0, length]
    assert {step.rule for step in result.steps} <= {"matmul-associate"}


@pytest.mark.parametrize(
    ("program", "fused"),
    [
        ("sum(W * (X - U @ V.T) ** 2)", "sum(where(W != 0, W * (X - U @ V.T) ** 2, 0))"),
        ("W * sigmoid(U @ V.T)", "where(W != 0, W * sigmoid(U @ V.T), 0)"),
        ("(W / (U @ V.T)) @ V", "where(W != 0, W / (U @ V.T), 0) @ V"),
        ("((W != 0) * (U @ V.T - W)) @ V", "where(W != 0, U @ V.T - W, 0) @ V"),
        (
            "sum(W * log(U @ H)) + sum(W / (U @ H))",
            "sum(where(W != 0, W * log(U @ H), 0)) + sum(where(W != 0, W / (U @ H), 0))",
        ),
    ],
)
def test_sparse_weights_are_fused_and_dense_ones_are_not(program, fused):
    assert after(f"{program} {LOW_RANK}", sparse="W") == fused
    assert all(node.op != "where" for node in walk(rewrite(f"{program} {LOW_RANK}").roots[0]))
    assert unchanged(f"{fused} {LOW_RANK}", sparse="W")


@pytest.mark.parametrize(
    ("program", "pruned"),
    [
        ("u * ones((9,)) + zeros((9,)) * exp(v)", "u"),
        ("zeros((9,)) + ones((9,)) + zeros((9,))", "ones((9,))"),
        ("A @ zeros((9, 9)) @ v + u", "u"),
        ("sum(A * 0, axis=0) - v", "-v"),
        ("A @ eye(9)[2]", "A[:, 2]"),
        ("A * broadcast_to(2 * sum(u), (9, 9)) * 0.5", "A * sum(u)"),
    ],
)
def test_zeros_and_ones_are_pruned(program, pruned):
    assert after(f"{program} for A[9, 9], u[9], v[9] in float64") == pruned


def test_a_slice_costs_no_more_than_its_axis():
    rule = parse_rule("(A @ B)[i:j] => A[i:j] @ B for A[m, k], B[k, n], i: index, j: index")
    assert gain(rule).text == "m*k*n -> m*k*n"
