"""`rw.optimize` on functions written with jax.numpy."""

import warnings
from collections import namedtuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

import rulewright as rw
from experiments.workloads.suite import SUITE, for_jax

N = 200
rng = np.random.default_rng(0)
A, B = (rng.normal(size=(N, N)) / N**0.5 for _ in range(2))
V = rng.normal(size=N)
# The shape of a product of two of the matrices, as a jaxpr prints it.
PRODUCT = f"[{N},{N}] = dot_general"


@pytest.fixture(autouse=True)
def in_float64_with_no_warning():
    with jax.enable_x64(), warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


def arrays(*given):
    return [jnp.asarray(x) for x in given or (A, B, V)]


def chain(a, b, v):
    return (a @ b) @ v


def assert_same(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        if isinstance(y, jax.Array):
            assert jax.typeof(x) == jax.typeof(y)
            np.testing.assert_allclose(x, y, rtol=1e-4 if y.dtype == "float32" else 1e-8, atol=1e-9)
        else:
            assert (type(x), x) == (type(y), y)


def code(function, *args):
    return str(jax.make_jaxpr(function)(*args))


def checked(function, *args):
    """The rewritten jaxpr, once the results are seen to be the same."""
    assert_same(rw.optimize(function)(*args), function(*args))
    return code(rw.optimize(function), *args)


@pytest.mark.parametrize("name", SUITE)
def test_the_workloads_keep_their_results(name):
    function, args = for_jax(name, jnp), arrays(*SUITE[name].inputs(rng, 96))
    assert_same(jax.jit(rw.optimize(function))(*args), jax.jit(function)(*args))


@pytest.mark.parametrize(
    "transform",
    [
        jax.jit,
        lambda f: jax.grad(lambda *args: jnp.tanh(f(*args)).sum(), argnums=2),
        lambda f: lambda a, b, v: jax.vmap(f, in_axes=(None, None, 0))(a, b, jnp.stack([v, 2 * v])),
        jax.checkpoint,
    ],
    ids=["jit", "grad", "vmap", "checkpoint"],
)
def test_it_composes_in_either_order(transform):
    for function in (transform(rw.optimize(chain)), rw.optimize(transform(chain))):
        assert_same(function(*arrays()), transform(chain)(*arrays()))
        assert PRODUCT not in code(function, *arrays())


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, v: jax.jit(chain)(a, b, v) + 1,
        lambda a, b, v: lax.scan(lambda x, _: (chain(a, b, x), x.sum()), v, length=3),
        lambda a, b, v: lax.cond(v[0] > 0, chain, lambda a, b, v: chain(b, a, v), a, b, v),
        lambda a, b, v: lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, chain(a, b, s[1])), (0, v)),
    ],
    ids=["jit", "scan", "cond", "while"],
)
def test_bodies_are_rewritten(function):
    assert PRODUCT in code(function, *arrays())
    assert PRODUCT not in checked(function, *arrays())


@jax.custom_vjp
def clipped(x):
    return x * 1


clipped.defvjp(lambda x: (x, None), lambda _, d: (jnp.clip(d, -0.01, 0.01),))


@pytest.mark.parametrize(
    "step",
    [
        clipped,
        lambda x: x - lax.stop_gradient(x),
        lambda x: x + lax.stop_gradient(jnp.round(x) - x),
        lambda x: jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0),
        lambda x: jnp.maximum(jnp.maximum(0 * x + x - lax.stop_gradient(x), 0), 0),
        jax.nn.relu,
    ],
)
def test_derivatives_stay_as_they_were_written(step):
    def loss(a, b, v):
        return step(jnp.tanh(v)) @ chain(a, b, v)

    assert_same(jax.grad(rw.optimize(loss), 2)(*arrays()), jax.grad(loss, 2)(*arrays()))
    assert PRODUCT not in code(rw.optimize(loss), *arrays())


def test_products_keep_their_precision():
    with jax.default_matmul_precision("highest"):
        text = checked(chain, *arrays())
    assert PRODUCT not in text
    assert text.count("precision=(Precision.HIGHEST") == 2
    assert PRODUCT in checked(lambda a, b, v: jnp.matmul(a, b, precision="highest") @ v, *arrays())


def test_a_product_that_widens_is_left():
    narrow = [x.astype("bfloat16") for x in arrays()]
    assert PRODUCT in checked(lambda a, b, v: jnp.matmul(a, b, preferred_element_type="float32") @ v, *narrow)


def test_weak_types_stay_weak_and_strong_ones_strong():
    def function(x, y):
        return x * jnp.ones((), "float64"), jnp.negative(-x), x * 1 + y

    checked(function, jnp.asarray(2.0), jnp.ones(2, "float32"))


def test_pytrees_and_plain_arguments_pass_through():
    Pair = namedtuple("Pair", "value label")

    def function(weights, v, *, steps):
        for _ in range(steps):
            v = chain(weights["a"], weights["b"], v)
        return {"out": Pair(v, "done"), "steps": steps, "none": None}

    a, b, v = arrays()
    assert_same(rw.optimize(function)({"a": a, "b": b}, v, steps=2), function({"a": a, "b": b}, v, steps=2))


def test_unknown_primitives_keys_and_effects_stay():
    seen = []

    def function(a, b, v, key):
        jax.debug.callback(lambda x: seen.append("first"), v, ordered=True)
        jax.debug.callback(lambda: seen.append("second"), ordered=True)
        return jnp.sort(v) + jnp.fft.fft(chain(a, b, v + jax.random.normal(key, (N,)))).real

    assert PRODUCT not in checked(function, *arrays(), jax.random.key(0))
    jax.effects_barrier()
    assert seen == ["first", "second"] * 2


def test_a_closure_that_changes_is_seen():
    held = {"scale": 1.0, "a": jnp.eye(N)}
    fast = rw.optimize(lambda b, v: chain(held["a"], b, v) * held["scale"])
    for held["scale"], held["a"] in ((1.0, jnp.eye(N)), (2.0, jnp.asarray(A)), (2.0, jnp.asarray(B))):
        assert_same(fast(*arrays(B, V)), fast.function(*arrays(B, V)))


@pytest.mark.parametrize("offset", [(), (1,)])
def test_a_library_function_is_read_only_with_its_plain_options(offset):
    assert (PRODUCT in checked(lambda a, b: jnp.trace(a @ b, *offset), *arrays(A, B))) == bool(offset)


def test_a_function_of_the_user_is_not_taken_for_the_librarys():
    @jax.jit
    def trace(x):
        return x[0, 1]

    checked(lambda a, b: trace(a @ b), *arrays(A, B))


def test_an_inverse_becomes_a_solve():
    assert "name=inv" not in checked(lambda a, v: jnp.linalg.inv(a) @ v, *arrays(A + 3 * np.eye(N), V))


def test_it_works_without_64_bits():
    with jax.enable_x64(False):
        assert PRODUCT not in checked(lambda a, b: jnp.sum(a @ b), *arrays(abs(A), abs(B)))


@pytest.mark.parametrize("function", [rw.optimize(lambda v: v if v[0] > 0 else -v), rw.optimize(abs, exact=True)])
def test_what_cannot_be_rewritten_runs_as_written_with_a_warning(function):
    with pytest.warns(UserWarning, match="as written"):
        assert_same(function(*arrays(V)), function.function(*arrays(V)))


def test_explain_gives_the_rules_the_jaxpr_and_the_gain():
    found = rw.explain(chain, *arrays(), measure=True)
    assert [step.rule for step in found.steps] == ["matvec-associate"]
    assert "dot_general" in found.code
    assert found.cost_after < found.cost_before / 5
    assert found.timing.after > 0
    assert not rw.explain(rw.optimize(chain, disable=["*associate*", "factors"]), *arrays()).steps


M = 64
ON_ONE = [
    *(jnp.transpose, jnp.negative, jnp.tanh, jnp.abs, jnp.tril, jnp.flip, jnp.square, lambda x: x * 2, lambda x: x / 3),
    lambda x: jnp.diag(jnp.diag(x)),
    lambda x: x - x.mean(axis=0),
    lambda x: x * x.sum(axis=1, keepdims=True),
    lambda x: jnp.eye(M, k=1) @ x @ jnp.eye(M),
    lambda x: jnp.ones((M, M)) @ x + jnp.trace(x),
    lambda x: jnp.outer(x[0], x[:, -1]),
    lambda x: jnp.pad(x[1:, ::2], ((1, 0), (0, M // 2))),
    lambda x: jnp.broadcast_to(x[:, 3, None], (M, M)),
    lambda x: x.reshape(4, -1, 8).transpose(2, 0, 1).reshape(M, M),
]
ON_TWO = [
    *(jnp.matmul, jnp.matmul, jnp.add, jnp.subtract, jnp.multiply, jnp.maximum),
    lambda x, y: jnp.einsum("ji,kj->ik", x, y),
    lambda x, y: jnp.einsum("bij,bkj->bik", x.reshape(M, 8, 8), y.reshape(M, 8, 8)).reshape(M, M),
    lambda x, y: jnp.tensordot(x.reshape(8, M, 8), y.reshape(8, 8, M), ((0, 2), (1, 0))),
    lambda x, y: jnp.concatenate([x[:5], y[5:]]),
]
PROGRAMS = st.recursive(
    st.integers(0, 2),
    lambda inner: st.tuples(st.sampled_from(ON_ONE), inner) | st.tuples(st.sampled_from(ON_TWO), inner, inner),
    max_leaves=5,
)


@settings(max_examples=60)
@given(PROGRAMS, st.sampled_from([jnp.sum, jnp.trace, jnp.diag, lambda x: x @ jnp.arange(1.0, M + 1)]))
def test_random_programs_keep_their_values_and_gradients(program, last):
    def value(part, xs):
        return xs[part] if isinstance(part, int) else part[0](*(value(each, xs) for each in part[1:]))

    def function(*xs):
        return jnp.sin(last(value(program, xs)) / M).sum()

    xs = arrays(*np.random.default_rng(1).normal(size=(3, M, M)) / 8)
    with jax.enable_x64():
        expected = jax.value_and_grad(function)(*xs)
        assert_same(jax.value_and_grad(rw.optimize(function))(*xs), expected)
        assert_same(rw.optimize(jax.value_and_grad(function))(*xs), expected)


class Holder:
    pass


@pytest.mark.parametrize(
    "effect",
    [
        lambda holder, table, y: setattr(holder, "y", y),
        lambda holder, table, y: holder.seen.append(y),
        lambda holder, table, y: table.update(y=y),
        lambda holder, table, y: print(y),
    ],
)
def test_a_function_with_side_effects_sees_real_arrays_once(effect, capsys):
    def history(f):
        holder, table = Holder(), {"y": jnp.zeros(2)}
        holder.seen = []
        f(holder, table)
        return repr(vars(holder)), repr(table), capsys.readouterr().out

    def function(holder, table):
        effect(holder, table, table["y"] + 1)
        return table["y"] * 2

    with pytest.warns(UserWarning, match="side effects"):
        assert history(rw.optimize(function)) == history(function)


def test_our_derivatives_point_to_those_of_jax():
    with pytest.raises(rw.RulewrightError, match=r"jax\.grad"):
        rw.grad(lambda x: jnp.sum(x**2))(jnp.ones(3))
