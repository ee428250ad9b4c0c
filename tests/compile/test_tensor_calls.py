"""NumPy's forms of the tensor operators are traced into them, and keep their results, types and errors."""

import itertools
import random

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import torch

import rulewright as rw
from rulewright.compile.forms import Form, numpy_type
from rulewright.compile.generate.program import evaluate
from rulewright.ir.term import variables, walk
from tests.compile.checking import assert_same, check, optimized

RNG = np.random.default_rng(0)
VALUES = {
    "A": RNG.normal(size=(4, 5)),
    "T": RNG.normal(size=(3, 4, 5)),
    "v": RNG.normal(size=17),
    "f": RNG.normal(size=5).astype(np.float32),
    "n": np.array([[1.0, np.nan, 3.0, np.nan], [2.0, 2.0, -np.inf, -np.inf], [-0.0, 0.0, np.inf, np.inf]]),
    "w": RNG.integers(0, 255, size=6).astype(np.uint8),
    "p": RNG.random((4, 5)) < 0.5,
    "i": np.array([2, -1, 0, 2, -3]),
    "J": np.array([[1, -2, 0, 1, 1], [2, 2, 0, -1, 0]], np.int8),
    "u": np.array([1, 0, 1], np.uint64),
    "k": np.int32(-2),
}


def assigned(x, key, value):
    x = x * 1
    x[key] = value
    return x


def added(x, key, value):
    x = x * 1
    np.add.at(x, key, value)
    return x


MODES = ("full", "same", "valid")
TRACED = {
    "gather": [
        "A[i], A[:, J], A.T[J], T[..., i], p[i], w[u], T[:, u], v[k], A[k, k], A[[0, -1]], A[np.arange(4), i[:4]]",
        "T[i, i], T[:, J, i], T[i, :, J], T[1, :, i], T[i, 1:3], T[None, ::-1, i, None, 0], T[:, i, ..., i]",
        "np.take(A, J), A.take(i, 1), np.take(T, k, axis=-1), np.take(v, 3), np.take(A, 1, 0), np.take(A, [1, 1])",
    ],
    "take_along_axis": [
        "np.take_along_axis(A, J, 0), np.take_along_axis(A, J[:1], -1), np.take_along_axis(A, i, None)"
    ],
    "scatter": [
        "assigned(v, i, f), assigned(A, (slice(None), i), 7), assigned(T, (i, J), A[0]), assigned(w, u, w[:3])"
    ],
    "scatter_add": [
        "added(v, i, f), added(A, (..., J), 1.5), added(np.zeros((3, 5)), J, A[0]), added(w, u, w[:3])",
        "added(np.zeros((2, 3, 3), np.float32), (slice(None), i, J), f), added(np.zeros(3, int), i, 1)",
    ],
    "argmax": ["np.argmax(n), n.argmax(1), np.argmax(n, 0, keepdims=True), p.argmax(-1), v[np.argmax(v)], w.argmax(0)"],
    "argmin": ["np.argmin(n), n.argmin(axis=1), T.argmin(keepdims=True), np.argmin(T.T), v.argmin(0, keepdims=True)"],
    "argsort": ["np.argsort(n, kind='stable'), n.argsort(0, stable=True), np.argsort(p, kind='mergesort')"],
    "sort": ["np.sort(n), np.sort(n, None), np.sort(p, axis=0)"],
    "tile": ["np.tile(A, 2), np.tile(v, (2, 3)), np.tile(p, (2, 1, 0)), np.tile(T, (2, 1))"],
    "repeat": ["np.repeat(A, 2), A.repeat(3, -1), np.repeat(p, 0, axis=0), np.repeat(k, 2)"],
    "conv": [
        *(f"np.convolve(v, f, {m!r}), np.convolve(v[:2], v, {m!r}), np.convolve(w, w[:3], {m!r})" for m in MODES),
        *(f"np.correlate(v, f, {m!r}), np.correlate(v[:2], v, {m!r}), np.correlate(f, v[:5], {m!r})" for m in MODES),
        "np.convolve(v, n[2, 1:]), np.convolve(v, n[2, 1:], 'same'), np.convolve(v, n[2, 1:3], 'same')",
    ],
    "matmul": [
        "np.einsum('ijk,ij,k', T, A[:1, :4], f), np.einsum('iji,j', T[:, :, :3], A[:, 0]), np.tensordot(T, A)",
        "np.einsum(A, [30, 1], T, [2, 30, 0]), np.einsum(T, [..., 1], f, [1], [...]), np.einsum(A, [0, 1], [1])",
    ],
    "logsumexp": ["scipy.special.logsumexp(n, 1), scipy.special.logsumexp(f), scipy.special.logsumexp(T, (0, 2))"],
    "arctan2": ["np.arctan2(A, f), np.sinh(f), np.cosh(A), np.arcsin(A), np.arccos(n), np.log2(n), np.exp2(i)"],
    "block_diag": ["scipy.linalg.block_diag(A, f, 2.0)"],
    "kron": ["np.kron(A, f), np.tril(T, -1), np.triu(p), np.roll(A, 2, 1)"],
}
# These mean something that the language's operators do not.
AS_WRITTEN = [
    "np.argsort(np.tile(w, 9)), np.take(v, i * 9, mode='wrap'), np.take(v, p), A[p], A[k], A[:0, i], A[:, i[:0]], i[i]",
    "np.repeat(f, np.arange(5)), np.convolve(p[0], p[1]), np.convolve(v, v[:4], 'same'), np.convolve(v, 2.0)",
    "assigned(A, (i, slice(k)), 0.0), added(p, i, True), A[range(2)], A[i, True], v[np.nonzero(v > 0)]",
    "added(f, i, v[:5]), assigned(T, (i, slice(None), i), 0.0), assigned(w, u, v[:3] ** 2), assigned(v, i, A[:1])",
]


def function_of(text):
    names = {"np": np, "scipy": scipy, "assigned": assigned, "added": added}
    return eval(f"lambda {', '.join(VALUES)}: ({text},)", names)


@pytest.mark.parametrize(("name", "text"), [(name, text) for name, texts in TRACED.items() for text in texts])
def test_a_call_becomes_its_operator(name, text):
    function = function_of(text)
    for exact in (False, True):
        check(function, *VALUES.values(), exact=exact)
    operators = {node.op for node in walk(*rw.optimize(function).compiled(*VALUES.values()).traced)}
    assert name in operators
    assert "opaque" not in operators
    code = rw.explain(function, *VALUES.values()).code
    assert "tabulate" not in code
    assert "require_positions" not in code


@pytest.mark.parametrize("text", AS_WRITTEN)
def test_other_calls_keep_their_meaning(text):
    check(function_of(text), *VALUES.values())


def test_keys_of_every_form():
    parts = [slice(None), slice(1, None, 2), None, ..., 1, "i", "J"]
    keys = [
        key for count in (2, 3, 4) for key in itertools.product(parts, repeat=count) if {"i", "J"} & {*map(str, key)}
    ]
    keys = [key for key in keys if key.count(...) < 2]

    def function(x, i, J):
        return [x[tuple({"i": i, "J": J}.get(str(part), part) for part in key)] for key in chosen]

    chosen = random.Random(0).sample(keys, 150)
    check(function, RNG.normal(size=(3, 4, 5, 6)), VALUES["i"], VALUES["J"])


@pytest.mark.parametrize("bad", [4, -5, 2**62])
@pytest.mark.parametrize(
    "function",
    [
        lambda A, i: A[i],
        lambda A, i: (A[i], A)[1],
        lambda A, i: A[i] * 0,
        lambda A, i: A.T.take(i, 1)[:0],
        lambda A, i: (A[:, i], A[i].shape),
        lambda A, i: np.take_along_axis(A, i[:, None], 0).shape,
        lambda A, i: assigned(A, i, 1.0),
        lambda A, i: added(np.zeros(4), i, A[0, :2]),
        lambda A, i: added(A, i, 1.0).shape,
    ],
)
def test_a_position_out_of_range_raises_though_its_element_is_not_needed(function, bad):
    A, fast = VALUES["A"], optimized(function)
    check(function, A, np.array([3, -4]))
    fast(A, np.array([3, -4]))
    with pytest.raises(IndexError) as expected:
        function(A, np.array([0, bad]))
    for each in (fast, optimized(function)):
        with pytest.raises(IndexError) as raised:
            each(A, np.array([0, bad]))
        assert str(raised.value) == str(expected.value)


@pytest.mark.parametrize(
    "text",
    [
        *("A[np.array([4])].shape", "np.take(A, [20]).shape", "A[i, i[:2]]", "A[f]", "A[i, i, i]", "A.take(i, 2)"),
        *("np.take_along_axis(A, i, 0)", "np.take_along_axis(A, J, 1)", "A[:0].argmax()", "A.argmax((0, 1))"),
        *("np.tile(A, -1)", "A.repeat(-1)", "np.convolve(A, v)", "np.convolve(v[:0], v)", "np.correlate(v, f, 'x')"),
        *("assigned(v, i, v)", "assigned(w, u, 300)", "added(v, i, v)", "np.einsum('ij,j', A, v)"),
        "np.tensordot(A, f[:1], 1)",
    ],
)
def test_a_bad_call_raises_as_numpy_does(text):
    function = function_of(text)
    with pytest.raises((IndexError, ValueError, TypeError, OverflowError)) as expected:
        function(*VALUES.values())
    with pytest.raises(expected.type):
        optimized(function)(*VALUES.values())


def test_what_is_ranked_or_gathered_is_still_rewritten():
    A, B = RNG.normal(size=(2, 200, 200))
    for use in (np.argmax, lambda y: y[VALUES["i"]], lambda y: np.argsort(y, stable=True)):
        assert "A @ B" not in rw.explain(lambda A, B, x, use=use: use(A @ B @ x * 2 * 3), A, B, A[0]).code


def test_rules_match_a_gather_and_cannot_remove_its_error(tmp_path):
    rules = tmp_path / "mine.rules"
    rules.write_text(
        "(A @ B)[i] => A[i] @ B for A[m, k], B[k, n], i[p]: int64\nx[i] - x[i] => zeros((p,)) for x[n], i[p]: int64\n"
    )
    (A, B), options = RNG.normal(size=(2, 200, 200)), {"rules": rules, "unproved": True}
    rows = rw.optimize(lambda A, B, i: (A @ B)[i], **options)
    assert "A @ B" not in rw.explain(rows, A, B, VALUES["i"]).code
    assert_same(rows(A, B, VALUES["i"]), (A @ B)[VALUES["i"]])
    nothing = rw.optimize(lambda x, i: x[i] - x[i], risky=True, **options)
    assert "x[i]" not in rw.explain(nothing, A[0], VALUES["i"]).code
    with pytest.raises(IndexError):
        nothing(A[0], VALUES["i"] * 100)


def test_a_long_gather_keeps_the_layout_that_its_sum_depends_on():
    x = RNG.uniform(0.1, 0.10001, size=(100_000, 3)).astype(np.float32)
    check(lambda x, i: (np.nansum(x[:, i], 0), np.nansum(x.T.take(i, 0), 1)), x, VALUES["i"])


def test_a_log_sum_exp_near_zero_keeps_its_digits():
    x = np.array([0.0, -50.0])
    assert optimized(scipy.special.logsumexp)(x) == pytest.approx(np.exp(-50), rel=1e-12, abs=0)


F = torch.nn.functional
WINDOWS = {
    "conv(x, w, (2, 1), (1, 2), (1, 2), 2) for x[2, 4, 6, 7], w[6, 2, 3, 2]": lambda x, w: F.conv2d(
        x, w, None, (2, 1), (1, 2), (1, 2), 2
    ),
    "conv(x, w, padding=3) for x[1, 1, 4], w[1, 1, 9]": lambda x, w: F.conv1d(x, w, padding=3),
    "conv_transpose(x, w, 2, 3, 2) for x[2, 3, 6], w[3, 2, 2]": lambda x, w: F.conv_transpose1d(
        x, w, stride=2, padding=3, dilation=2
    ),
    "conv_transpose(x, w, padding=1) for x[1, 1, 6], w[1, 1, 4]": lambda x, w: F.conv_transpose1d(x, w, padding=1),
    "max_pool(x, 3, 2, 1) for x[2, 2, 5, 6]": lambda x: F.max_pool2d(x, 3, 2, 1),
    "avg_pool(x, 3, 2, 1) for x[2, 2, 5, 6]": lambda x: F.avg_pool2d(x, 3, 2, 1),
    "avg_pool(x, 2, 1, 1, count_include_pad=False) for x[1, 2, 5]": lambda x: F.avg_pool1d(x, 2, 1, 1, False, False),
}


@pytest.mark.parametrize("text", WINDOWS)
def test_the_kernels_for_windows_agree_with_torch(text):
    term = rw.parse_expression(f"{text} in float32").term
    inputs = {x: RNG.normal(size=x.shape).astype(np.float32) for x in variables(term)}
    [got] = evaluate([term], [Form(np.ndarray, numpy_type(term.dtype), term.shape)], inputs, exact=False)
    assert_same(got, WINDOWS[text](**{x.name: torch.from_numpy(value) for x, value in inputs.items()}).numpy())
