"""The vectorised operators against the reference evaluator, and exhaustive proofs against z3."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rulewright.ir.dtypes import BOOL, REAL, dtype_named
from rulewright.ir.numbers import coerce
from rulewright.ir.term import variables
from rulewright.ops import OPS
from rulewright.ops.build import apply, var
from rulewright.rules.parse import parse_rule
from rulewright_miner.scalar.language import is_total
from rulewright_miner.scalar.values import column, step
from rulewright_verify.exhaustive import Lanes, evaluate_lanes, prove_exhaustively, word_step
from rulewright_verify.prove import Budget, prove
from rulewright_verify.reference import UNDEFINED, UNSURE, agree, approximate, array_of, evaluate

WORDS = ["bool", "int1", "uint1", "int3", "uint4", "int8", "uint8", "int13", "uint32", "int32", "int64", "uint64"]
OTHERS = ["real", "integer", "float16", "bfloat16", "float32", "float64"]


def elements(dtype):
    if dtype is BOOL:
        return [False, True]
    numbers = [0, 1, -1, 2, -2, 3, -7]
    if dtype.is_word:
        numbers += [dtype.lowest, dtype.highest, dtype.bits - 1, dtype.bits, -dtype.bits]
    elif not dtype.is_integral:
        numbers += [0.5, -2.5, *([-0.0, np.inf, np.nan] if dtype.is_float else [])]
    return list({str(value): value for value in (coerce(number, dtype) for number in numbers)}.values())


def every_operator(dtype):
    x, y, z = (var(name, dtype) for name in "xyz")
    for op in OPS.values():
        if op.name == "cast":
            targets = WORDS if dtype.name in WORDS else WORDS + OTHERS
            yield from (apply("cast", x, dtype=dtype_named(name)) for name in targets)
        elif op.family == "elementwise" and dtype.kind in op.accepts:
            yield apply(op.name, *[var("p", BOOL) if op.name == "where" else x, y, z][: op.arity])


@pytest.mark.parametrize("name", WORDS + OTHERS)
def test_every_elementwise_operator_agrees_with_the_reference(name):
    for term in every_operator(dtype_named(name)):
        leaves = variables(term)
        columns = list(zip(*product(*(elements(leaf.dtype) for leaf in leaves)), strict=True))
        inputs = {leaf: Lanes(column(values, leaf.dtype)) for leaf, values in zip(leaves, columns, strict=True)}
        lanes = evaluate_lanes(term, inputs, word_step if name in WORDS else step)
        arrays = {leaf.name: array_of(values, [len(values)]) for leaf, values in zip(leaves, columns, strict=True)}
        expected = evaluate(term, arrays)
        values, defined = (np.broadcast_to(True if part is None else part, expected.shape) for part in lanes)
        assert defined.all() or not is_total(term), term.op
        for at, wanted in enumerate(expected):
            where = term.op, term.dtype, [values[at] for values in columns]
            assert wanted is UNSURE or defined[at] == (wanted is not UNDEFINED), where
            if wanted is not UNDEFINED and wanted is not UNSURE and term.dtype is REAL:
                assert values[at] == pytest.approx(approximate(wanted)), where
            elif wanted is not UNDEFINED and not OPS[term.op].transcendental | (term.op == "pow" and name in OTHERS):
                assert agree(values[at].item(), wanted), where
            elif wanted is not UNDEFINED and name in WORDS:
                assert values[at].item() == wanted, where


BINARY = ["({} + {})", "({} - {})", "({} * {})", "({} // {})", "({} % {})", "({} << {})", "({} >> {})", "({} & {})"]
BINARY += ["tdiv({}, {})", "minimum({}, {})", "where(a < b, {}, {})"]
expressions = st.recursive(
    st.sampled_from(["a", "b", "0", "1"]),
    lambda inner: st.builds(str.format, st.sampled_from(BINARY), inner, inner),
    max_leaves=3,
)


@given(expressions, expressions, st.sampled_from(["uint2", "int3"]))
def test_it_proves_exactly_what_z3_proves(left, right, domain):
    rule = parse_rule(f"{left} + (a - a) * b => {right} + (a - a) for a[], b[] in {domain}")
    by_solver = prove(rule, Budget(by_clock=False)).status == "proved"
    assert (prove_exhaustively(rule).status == "proved") == by_solver


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("a // a => 1", "proved"),
        ("a * 0 + 1 => a // a", "open"),
        ("where(a != 0, a // a, 1) => 1", "proved"),
        ("a => where(a != 0, a * (a // a), 0)", "proved"),
        ("a * 0 => zeros_like(1 // a)", "proved"),
    ],
)
def test_an_undefined_right_side_is_a_failure(text, status):
    assert prove_exhaustively(parse_rule(f"{text} for a[] in uint4")).status == status


def test_the_one_failing_input_is_found():
    (suspect,) = prove_exhaustively(parse_rule("(a == 201) & (b == 7) => False for a[], b[] in uint8")).suspects
    assert {name: array.item() for name, array in suspect.inputs.items()} == {"a": 201, "b": 7}


@pytest.mark.parametrize(
    "text",
    [
        "a - a => 0 in uint4",
        "a - a => 0 for a[n] in uint4",
        "a - a => 0 for a[] in uint32",
        "a - a => 0 for a[]",
        "a => 0 for a[] if a < 1 in uint4",
        "a // a <=> a * 0 + 1 for a[] in uint4",
        "a => cast(a, uint8) for a[] in uint4",
    ],
)
def test_it_declines_what_it_cannot_cover(text):
    assert prove_exhaustively(parse_rule(text)) is None
