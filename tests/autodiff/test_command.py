"""`rulewright grad`, and pruning as rules over an existing graph."""

import pytest

import rulewright as rw
from rulewright.cli.main import main
from rulewright.syntax.printer import show
from tests.support import command

PRODUCT = "fromfunction(lambda i: sum(A[i, j] * x[j] for j in range(n)), (m,))"
RAGGED = "fromfunction(lambda i: sum(x[j] for j in range(p[i])), (n,))"


def test_the_installed_command_prints_the_derivative_last():
    done = command("rulewright", "grad", "sum(x ** 2) for x[n]", "--wrt", "x")
    assert (done.returncode, done.stdout) == (0, "2 * x\n")


@pytest.mark.parametrize(
    ("args", "lines"),
    [
        (["x ** 3"], ["assuming x[]", "3 * x ** 2"]),
        (["-cos(x)", "--order", "2"], ["assuming x[]", "cos(x)"]),
        (["x ** 3 + x * x for x[] if x == 0", "--order", "3"], ["6"]),
        (["x * x * y", "--wrt", "x", "--wrt", "y"], ["assuming x[], y[]", "2 * x"]),
        (["sum(a * x)", "--wrt", "x"], ["assuming a[n], x[n]", "a"]),
        (["sum(y) + lam * sum(x)", "--wrt", "lam"], ["assuming y[n], lam[], x[m]", "sum(x)"]),
        (["A @ x + b", "--wrt", "x"], ["assuming A[n, m], x[m], b[n]", "A"]),
        (["trace(a @ b)", "--wrt", "a"], ["assuming a[n, m], b[m, n]", "b.T"]),
        (["sum(exp(x), axis=-1)"], ["assuming x[n]", "exp(x)"]),
        (["sum(x * y) for x[n], y[m]", "--wrt", "x"], ["assuming y[n]", "y"]),
        (["sum(exp(x)) for x[*s] in float32"], ["assuming x[s]", "exp(x)"]),
        (["sum(where(p, x, 0)) for p: bool", "--wrt", "x"], ["assuming p[n]: bool, x[n]", "where(p, 1, 0)"]),
        (["sum(sin(x) * abs(y)) if y > 0", "--wrt", "x"], ["assuming x[n], y[n]", "y * cos(x)"]),
        (["def f(a) = exp(a) # grows\nsum(f(x))"], ["assuming x[n]", "exp(x)"]),
        (["sum(roll(x, 1) * x) for x[n]"], ["roll(x, 1) + roll(x, -1)"]),
        (["sum(fromfunction(lambda i: x[i] ** 2, (len(x),)))"], ["assuming x[n]", "2 * x"]),
        ([f"sum({PRODUCT}) for A[m, n], x[n]", "--wrt", "x"], ["sum(A, axis=0)"]),
        (["sum(A * y) for A[m, n], y[m, 1]", "--wrt", "y"], ["sum(A, axis=1, keepdims=True)"]),
        (["sum(x ** 2) for x[n]", "--no-prune"], ["2 * x"]),
        (["x * y for x[], y[]", "--wrt", "x", "--no-prune", "--no-rewrite"], ["0 + (0 + (0 + 1)) * y"]),
    ],
)
def test_derivatives(args, lines, capsys):
    assert main(["grad", *args]) == 0
    assert capsys.readouterr().out.splitlines() == lines


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["x * y"], "name one of x, y with --wrt"),
        (["2 + 3"], "write an expression that has one"),
        (["theta ** 2", "--wrt", "theat"], "did you mean `theta`"),
        (["x * x in int32"], "`x` is int32"),
        (["x > 0"], "the expression is bool"),
        (["x => x"], "not an expression"),
        (["sum(x[::i]) for x[n], i: index"], "step"),
        ([f"{RAGGED} for x[n], p[n]: integer", "--wrt", "x"], "cannot be bounded"),
        (["sin(x)", "--order", "1000"], "the order is over"),
        (["tanh(1 / (x + exp(x)))", "--order", "16"], "too long"),
    ],
)
def test_bad_input(args, message, capsys):
    assert main(["grad", *args]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x + exp(A @ x) @ (A * zeros((m, n))) for A[m, n], x[n]", "x"),
        ("ones((n,)) * x * 1 for x[n]", "x"),
        ("(A @ eye(n)).T @ zeros((m,)) for A[m, n]", "zeros((n,))"),
        ("sum(eye(n)[2] * x) for x[n]", "x[2]"),
        ("sum(pad(x, 3, 4, 0)) for x[n]", "sum(x)"),
    ],
)
def test_rules_prune_an_existing_graph(text, expected):
    assert show(rw.simplify(text).term) == expected
