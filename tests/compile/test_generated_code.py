"""The generated code: what it computes for each operator, what it keeps out of memory, and how it reads."""

import ast
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special

import rulewright as rw
from rulewright.compile.forms import Form, numpy_type
from rulewright.compile.generate.program import evaluate
from rulewright.compile.generate.tensors import PLANS
from rulewright.compile.kernels.registry import REGISTRY, built_in
from rulewright.compile.seam import Options, Staged
from rulewright.ir.term import variables
from rulewright.ops import NAMED
from tests.compile.checking import assert_same, check, optimized

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(2, 300, 300))


def peak_in_arrays(function, *args):
    function(*args)
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / A.nbytes


def test_every_operator_has_a_plan():
    assert {op.name for op in NAMED} <= set(PLANS)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("relu(x) + softplus(x)", lambda x: np.maximum(x, 0) + np.log(1 + np.exp(x))),
        ("softmax(x, axis=1)", lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
        ("tdiv(x, 0.3) + tmod(x, 0.3)", lambda x: np.trunc(x / 0.3) + np.fmod(x, 0.3)),
        ("nnz(relu(x), axis=0) + sumsq(x, axis=0)", lambda x: (x > 0).sum(0) + (x * x).sum(0)),
        ("argsort(x, axis=1) + arange(3)", lambda x: x.argsort(1) + np.arange(3.0)),
        ("zeros_like(x) + ones_like(x) * cummin(x, axis=0)", lambda x: np.minimum.accumulate(x)),
    ],
)
def test_operators_that_only_rules_introduce(text, wanted):
    term, x = rw.parse_expression(f"{text} for x[2, 3] in float64").term, A[:2, :3]
    form = Form(np.ndarray, numpy_type(term.dtype), term.shape)
    assert_same(evaluate([term], [form], {variables(term)[0]: x}, exact=False)[0], wanted(x))


def test_intermediates_are_freed_and_reused():
    def chain(A, B):
        steps = [A @ B]
        for _ in range(4):
            steps.append(np.tanh(steps[-1] * 2 + A) @ B)
        return steps[-1]

    check(chain, A, B)
    assert peak_in_arrays(optimized(chain), A, B) < 2.1 < 5 < peak_in_arrays(chain, A, B)


def test_a_loop_does_not_keep_its_iterates():
    def iterate(x, target):
        losses, total = [], 0
        for _ in range(12):
            x = np.tanh(x + target)
            losses.append(np.abs(x - np.sin(target)).max())
            total = total + x
        return x, losses, total

    check(iterate, A, B)
    assert peak_in_arrays(optimized(iterate), A, B) < 5.1


@pytest.mark.parametrize(
    "function",
    [
        lambda A: A * np.ones((300, 300)) + np.zeros(A.shape) + np.full((300, 300), 2.0),
        lambda A: A + 3 * np.eye(300),
        lambda A: np.eye(300) @ A @ np.identity(300),
        lambda A: A * (A[:, :1] @ np.ones((1, 300))),
        lambda A: A - np.ones((300, 300)) @ A / 300,
    ],
)
def test_uniform_and_identity_arrays_are_never_made(function):
    check(function, A)
    assert not any(word in rw.explain(function, A).code for word in ("ones", "zeros", "full", "eye"))
    assert peak_in_arrays(optimized(function), A) < 1.2


def test_sums_of_products_need_no_temporary():
    def function(A, B):
        return np.sum(A**2), np.sum(A * B), (A * B.T).sum(), (B * A[0]).sum(axis=1, keepdims=True), np.linalg.norm(B.T)

    check(function, A, B)
    assert peak_in_arrays(optimized(function), A, B) < 0.3


def test_a_long_float32_sum_of_squares_does_not_drift():
    x = np.full(1 << 22, 0.1, np.float32)
    x[0] = 0
    assert optimized(lambda x: np.sum(x * x))(x) == pytest.approx(np.sum(x.astype(float) ** 2), rel=1e-5)


def test_sums_along_the_axes_of_large_matrices():
    check(lambda A, B: (A.sum(0), A.T.sum(0, keepdims=True), B.sum(1, keepdims=True), B[::-1].sum(1)), A, B)


def test_axpy():
    x, y = RNG.normal(size=(2, 1 << 18))
    assert "axpy" in rw.explain(lambda x, y: x - 0.3 * y, x, y).code
    check(lambda x, y: (x - 0.3 * y, y * x[0] + x), x, y)


def test_constants_are_folded_and_repeats_shared():
    def function(x):
        return np.tanh(x) * np.cos(np.linspace(0, 1, 300) * 2) + np.tanh(x)

    code = rw.explain(function, A).code
    assert (code.count("tanh"), code.count("cos")) == (1, 0)
    assert Staged(function, None, Options(share=False, rewrite=False)).compiled(A).source.count("tanh") == 2


def test_users_text_never_becomes_code():
    hostile = "x):\n    raise SystemExit  # {0} é"

    def function(np_, table, t1, **more):
        return {hostile: table[hostile] + np_ * t1 + more["np"]}, hostile, np.pad(np_, 1, mode="edge")

    args, more = (A, {hostile: B}, A + 1), {"np": B + 1, hostile: 1}
    assert_same(optimized(function)(*args, **more), function(*args, **more))
    tree = ast.parse(rw.explain(function, *args, **more).code)
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(tree))


def test_a_long_chain_needs_no_recursion():
    def function(x):
        for step in range(1500):
            x = np.sin(x) + step
        return x

    check(function, A[0])


def test_exact_keeps_the_layout_of_what_is_summed():
    def function(A, B):
        return (
            (A[:, ::3] * 1).sum(),
            (A.T * np.ones(A.shape)).sum(0),
            (A + 1).T @ (A + 1),
            (B * 1).T @ B,
            A.T.copy().sum(1),
        )

    check(function, A, B, exact=True)


@pytest.fixture
def registry():
    yield
    for operator, kind in list(REGISTRY.kernels):
        rw.register_kernel(operator, kind, None, definition=True)


def recording(calls, name, kernel):
    return lambda *args, **options: (calls.append(name), kernel(*args, **options))[1]


def test_a_kernel_is_found_by_class_then_by_base_class(registry):
    calls, fast = [], optimized(lambda W, v: np.tanh(W @ v))
    dense = A[:4, :4]
    fast(sp.csr_array(dense), B[0, :4])
    rw.register_kernel("matmul", sp.sparray, recording(calls, "any sparse", lambda a, b: a @ b))
    rw.register_kernel("matmul", sp.csc_array, recording(calls, "csc", lambda a, b: a @ b))
    for kind in (sp.csr_array, sp.csc_array, sp.csr_matrix, np.array):
        assert_same(fast(kind(dense), B[0, :4]), np.tanh(dense @ B[0, :4]))
    assert calls == ["any sparse", "csc"]


def test_kernels_for_reductions_and_the_fused_mechanism(registry):
    calls, W = [], sp.csr_array(A * (A > 2))
    rw.register_kernel("max", np.ndarray, recording(calls, "max", np.max))
    rw.register_kernel("sampled", sp.sparray, recording(calls, "sampled", built_in("sampled", sp.csr_array)))
    check(lambda W, B: ((W * B).sum(), B.max(axis=0)), W, B)
    assert set(calls) == {"max", "sampled"}


def test_a_kernel_for_a_definition(registry, tmp_path):
    rules = tmp_path / "mine.rules"
    rules.write_text("def bump(x) = x * (1 - x)\nx - x * x => bump(x)\n")
    calls, fast = [], optimized(lambda x: x - x * x, rules=rules, unproved=True)
    assert_same(fast(A), A - A * A)
    rw.register_kernel("bump", np.ndarray, recording(calls, "bump", lambda x: x * (1 - x)), definition=True)
    assert_same(fast(A), A - A * A)
    assert calls == ["bump"]


def test_kernel_errors_are_clear(registry):
    with pytest.raises(rw.RulewrightError, match="did you mean `matmul`"):
        rw.register_kernel("matmull", np.ndarray, np.matmul)
    with pytest.raises(rw.RulewrightError, match="run as written"):
        rw.register_kernel("matmul", list, np.matmul)
    with pytest.raises(rw.RulewrightError, match="no kernel for `erf` on csr_array"):
        built_in("erf", sp.csr_array)
    rw.register_kernel("exp", np.ndarray, lambda x: x[0])
    with pytest.raises(rw.RulewrightError, match=r"`exp` returned float64\[300\]"):
        rw.optimize(np.exp)(A)


NAMED_ELSEWHERE = [op for op in NAMED if op.family == "elementwise" and (op.numpy or op.scipy) and op.arity == 1]


@pytest.mark.parametrize("op", NAMED_ELSEWHERE, ids=lambda op: op.name)
def test_a_function_is_traced_by_the_name_in_its_record(op):
    function = getattr(np, op.numpy) if op.numpy else getattr(scipy.special, op.scipy)
    x = np.linspace(0.1, 0.9, 5) if "float" in op.accepts else np.arange(5)
    check(lambda x: function(x), x)
    assert rw.optimize(lambda x: function(x)).compiled(x).traced[0].op != "opaque"


def test_a_structured_operator_is_traced_by_its_signature():
    for function in (lambda A: np.roll(A, 1), lambda A: np.roll(A, axis=-1, shift=-5)):
        check(function, A)
        assert rw.optimize(function).compiled(A).traced[0].op != "opaque"
    check(lambda A: np.roll(A, (1, 2), (0, 1)), A)
    check(lambda A, k: np.roll(A, k), A, np.int64(2))


def test_one_element_is_stored_by_its_index():
    def corner(A, B):
        C = A + B
        C[3, -2] = np.sum(B)
        return C

    check(corner, A, B)
    assert "[3, 298] = " in rw.explain(corner, A, B).code


def leapfrog(u, v, edge):
    u, v = u * 2, v * 2
    for step in range(4):
        u[0] = edge[step]
        u[1:] -= 0.5 * (v[1:] - v[:-1])
        v[:-1, 1:] /= 2 + u[1:, :-1] ** 2
    return u, v


def overlapping(u, v, edge):
    u = u * 2
    u[1:] += u[:-1]
    u[:, :3] = u[:, 1:4] * v[0, :3]
    before = u[2:] - v[2:]
    u[2:] = before
    return u, before


@pytest.mark.parametrize("function", [leapfrog, overlapping])
def test_blocks_that_are_updated_in_place_keep_their_values(function):
    fast = rw.optimize(function)
    for rows in (30, 31, 40):
        u, v = np.random.default_rng(rows).normal(size=(2, rows, 9))
        for got, wanted in zip(fast(u, v, u[0]), function(u, v, u[0]), strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-12)


def test_a_stencil_copies_no_array_between_its_steps():
    u = np.random.default_rng(0).normal(size=(30, 9))
    code = rw.explain(leapfrog, u, u + 1, u[0]).code
    assert "np.array(" not in code and code.count("] -= ") == code.count("] /= ") == 4
