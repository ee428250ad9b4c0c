"""All the structure that is inferred of random matrix expressions is true of their exact values."""

from collections import Counter
from fractions import Fraction
from random import Random

import numpy as np
import pytest

from rulewright.ir.term import variables, walk
from rulewright.rewrite import Facts
from rulewright.rewrite.analysis import Analysis
from rulewright.rewrite.facts import Structure
from rulewright.rules.parse import parse_expression
from rulewright.syntax.printer import show
from rulewright_verify.reference import UNDEFINED, approximate, array_of, evaluate

DECLARED = "A[3, 3], S[3, 3], P[3, 3], L[3, 3], Q[3, 3], X[3, 2], V[3, 2], v[3], w[3], c[], d[]"
GUARD = "S == S.T and spd(P) and L == tril(L) and Q.T @ Q == eye(3) and V.T @ V == eye(2) and w > 0 and c > 0"
LEAVES = [
    *"ASPLQ",
    *("eye(3)", "diag(v)", "diag(w)", "outer(v, v)", "outer(v, w)", "zeros((3, 3))", "ones((3, 3))", "cholesky(P)"),
    *("X @ X.T", "V @ V.T", "X @ V.T", "X @ inv(X.T @ X) @ X.T"),
]
FORMS = [
    *("{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} @ {1}", "solve({0}, {1})", "{0} + {0}.T", "{0} - {0}.T"),
    *("{0}.T @ {1} @ {0}", "{0} @ {0}.T", "{0} @ {1} + {1}.T @ {0}.T", "{0} @ {1} @ {0}", "{0}.T * w @ {0}"),
    *("{0}.T", "inv({0})", "-{0}", "abs({0})", "c * {0}", "d * {0}", "{0} / d", "d * {0} * d", "{0} + c", "c - {0}"),
    *("{0} * v", "{0} / w", "reshape(w, (3, 1)) * {0}", "{0} + v", "tril({0})", "triu({0})", "tril({0}, 1)"),
    "triu({0}, 1)",
]
TOPS = ["{0}", "{0}", "kron({0}, {1})", "block_diag({0}, {1})", "X.T @ {0} @ X", "{0} @ V", "({0} @ V).T"]


def parsed(text):
    return parse_expression(f"{text} for {DECLARED} if {GUARD}")


def drawn(chance, depth, forms=FORMS):
    if not depth:
        return f"({chance.choice(LEAVES)})"
    return "(" + chance.choice(forms).format(*(drawn(chance, chance.randrange(depth)) for _ in range(2))) + ")"


def exact(array):
    return array_of(map(Fraction, array.ravel().tolist()), array.shape)


def inputs(rng):
    A, B, L = rng.integers(-2, 3, (3, 3, 3))
    Q = np.eye(3, dtype=int)[rng.permutation(3)] * rng.choice([-1, 1], 3)
    matrices = {"A": A, "S": B + B.T, "P": B @ B.T + np.eye(3, dtype=int), "L": np.tril(L), "Q": Q, "V": Q[:, :2]}
    rest = {"X": L[:, :2], "v": rng.integers(-1, 3, 3), "w": rng.integers(1, 4, 3), "c": 2, "d": rng.integers(-2, 2)}
    return {name: exact(np.asarray(value)) for name, value in (matrices | rest).items()}


def found_in(M):
    """The numbers are small and were computed exactly, so a zero is far from all else."""
    square = M.shape[0] == M.shape[1]
    symmetric = square and np.allclose(M, M.T, rtol=1e-13, atol=1e-20)
    least, slack = np.linalg.eigvalsh(M).min() if symmetric else -1, 1e-13 * abs(M).max()
    return {
        Structure.SYMMETRIC: symmetric,
        Structure.SEMIDEFINITE: symmetric and least >= -slack,
        Structure.DEFINITE: least > slack,
        Structure.LOWER: square and abs(np.triu(M, 1)).max() < 1e-20,
        Structure.UPPER: square and abs(np.tril(M, -1)).max() < 1e-20,
        Structure.INVERTIBLE: square and np.linalg.matrix_rank(M) == len(M),
        Structure.ORTHONORMAL: np.allclose(M.T @ M, np.eye(M.shape[1])),
    }


def test_inferred_structure_is_true():
    chance, rng, claims = Random(0), np.random.default_rng(0), Counter()
    for _ in range(500):
        expression, arrays, values = parsed(drawn(chance, 3, TOPS)), inputs(rng), {}
        evaluate(expression.term, {x.name: arrays[x.name] for x in variables(expression.term)}, {}, values)
        structures = Analysis(Facts(guard=expression.guard)).structures
        for node in walk(expression.term):
            if node.args and structures.of(node) and not any(x is UNDEFINED for x in values[node].flat):
                truth = found_in(np.vectorize(approximate, otypes=[float])(values[node]))
                for structure in structures.of(node):
                    assert truth[structure], f"{show(node)} is not {structure}"
                    claims[structure] += 1
    assert len(claims) == len(truth) and min(claims.values()) > 30


@pytest.mark.parametrize(
    ("text", "has", "lacks"),
    [
        ("X.T @ X + c * eye(2)", "DEFINITE", "LOWER"),
        ("X.T @ X + d * eye(2)", "SYMMETRIC", "SEMIDEFINITE"),
        ("X.T @ (inv(P) @ X)", "SEMIDEFINITE", "DEFINITE"),
        ("A @ P @ A.T + diag(w)", "DEFINITE", "UPPER"),
        ("inv(L).T @ triu(A)", "UPPER", "LOWER"),
        ("kron(P, inv(P))", "DEFINITE", "ORTHONORMAL"),
        ("Q @ V", "ORTHONORMAL", "INVERTIBLE"),
    ],
)
def test_what_is_inferred(text, has, lacks):
    expression = parsed(text)
    found = Analysis(Facts(guard=expression.guard)).structures.of(expression.term)
    assert Structure[has] in found and Structure[lacks] not in found
