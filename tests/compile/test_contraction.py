"""Einstein's notation as matrix products."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import rulewright as rw
from rulewright.ir.term import walk

SUBSCRIPTS = st.lists(st.sampled_from("ijklm"), max_size=3, unique=True).map("".join)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(SUBSCRIPTS, min_size=2, max_size=6), SUBSCRIPTS, st.lists(st.integers(0, 3), min_size=5, max_size=5))
def test_any_einsum_agrees_with_numpy(inputs, output, sizes):
    rng, size = np.random.default_rng(0), dict(zip("ijklm", sizes, strict=True))
    text = ",".join(inputs) + "->" + "".join(letter for letter in output if letter in "".join(inputs))
    arrays = [rng.normal(size=[size[letter] for letter in each]) for each in inputs]
    fast = rw.optimize(lambda *arrays: np.einsum(text, *arrays), rules=[])
    assert "opaque" not in {node.op for node in walk(*fast.compiled(*arrays).traced)}
    np.testing.assert_allclose(fast(*arrays), np.einsum(text, *arrays), atol=1e-12, strict=True)
    assert not any(np.shares_memory(fast(*arrays), each) for each in arrays)


def test_the_order_is_the_cheapest_and_not_the_greediest():
    """The smallest first product is A @ B, after which the whole costs two and a half times as much."""
    rng = np.random.default_rng(0)
    A, B, C = rng.normal(size=(10, 2)), rng.normal(size=(2, 10)), rng.normal(size=(10, 100))
    traced = rw.optimize(lambda A, B, C: np.einsum("ij,jk,kl", A, B, C)).compiled(A, B, C).traced
    assert [node.shape for node in walk(*traced) if node.op == "matmul"] == [(2, 100), (10, 100)]
