"""What exported modules get from the one rewriter: search, few edits, and nothing to install."""

import ast
import random
import subprocess
import sys

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import FunctionGraph, ancestors
from pytensor.graph.rewriting.basic import in2out

from experiments.engines.checks import exported
from experiments.engines.hosts import load_module
from rulewright.export.bundle import bundle
from rulewright.export.targets import ENGINES, export
from rulewright.ops import NAMED, OPS
from rulewright.rules.policy import Policy
from rulewright.rules.ruleset import parse_rules
from rulewright.rules.store import LockedRuleset, load

PACKAGES = {"onnxscript": {"onnx", "onnxscript"}, "pytensor": {"pytensor"}, "fx": {"torch"}}


@pytest.fixture(scope="module")
def algebra():
    return exported(load("algebra"), "pytensor", risky=False).module


def operators(*outputs):
    """The operators that compute something, by name."""
    ops = (value.owner.op for value in ancestors(outputs) if value.owner)
    names = (type(getattr(op, "scalar_op", getattr(op, "core_op", op))).__name__ for op in ops)
    return sorted(name for name in names if name != "DimShuffle")


def run(inputs, outputs, values):
    mode = pytensor.compile.Mode("py", None)
    return pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore")(*values)


@pytest.mark.parametrize("target", ENGINES)
def test_the_bundle_imports_only_the_standard_library_numpy_and_its_engine(target):
    package, sources = bundle(ENGINES[target].entry)
    imported = set()
    for tree in map(ast.parse, sources.values()):
        for_types = {id(x) for b in tree.body if isinstance(b, ast.If) for x in ast.walk(b)}
        for node in (node for node in ast.walk(tree) if id(node) not in for_types):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported.update([node.module] if isinstance(node, ast.ImportFrom) else [x.name for x in node.names])
    outside = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names - {package, "numpy"}
    assert outside and outside <= PACKAGES[target]


@pytest.mark.parametrize("target", ENGINES)
def test_each_engine_declares_the_operators_that_it_lacks(target):
    engine, field = ENGINES[target], {"onnxscript": "onnx", "fx": "torch"}.get(target, target)
    assert engine.operators | engine.written_out >= {op.name for op in NAMED if getattr(op, field)} - {"nnz"}
    assert all(OPS[name].definition for name in engine.written_out)


def test_a_module_runs_where_rulewright_cannot_be_imported(export_text, tmp_path):
    (tmp_path / "rules.py").write_text(export_text("-(-x) => x\nx * (2 ** 2) => x + 3 * x", "pytensor").text)
    blocked = ("rulewright", "rulewright_verify", "msgspec", "z3")
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked})); import rules, pytensor.tensor as pt\n"
        "x = pt.vector(); assert rules.rewrite(-(-x)) is x"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_text_from_a_rule_file_stays_text(export_text):
    text = export_text("def f(x) = x * 1 # ''' \\ {0}\nsys.exit/é: f(Rules) + 0 => Rules", "pytensor").text
    module, x = load_module(text), pt.vector()
    assert module.SPECS[0]["name"] == "sys.exit/é"
    assert module.rewrite(x * 1 + 0) is x


@pytest.mark.parametrize("size", [None, 200])
def test_a_chain_of_products_is_reordered(algebra, size):
    a, b, c, d = (pt.matrix(name, shape=(size, size)) for name in "abcd")
    v = pt.vector("v", shape=(size,))
    given = pt.tanh(a @ b @ c @ d @ v)
    result = algebra.rewrite(given)
    assert operators(result) == ["Dot"] * 4 + ["Tanh"]
    assert not any(x.owner and x.ndim == 2 and 1 not in x.type.shape for x in ancestors([result]))
    values = [np.random.default_rng(0).normal(size=(200,) * x.ndim) / 15 for x in (a, b, c, d, v)]
    np.testing.assert_allclose(*run([a, b, c, d, v], [result, given], values), atol=1e-12)


def test_a_product_that_another_output_needs_is_not_taken_apart(algebra):
    a, b, v = pt.matrix("a"), pt.matrix("b"), pt.vector("v")
    shared = a @ b
    assert operators(*algebra.rewrite([shared @ v, pt.exp(shared)])) == ["Dot", "Dot", "Exp"]


def test_the_nodes_above_a_change_stay_as_they_were(algebra):
    x = pt.matrix("x")
    inner = pt.sqr(pt.special.log_softmax(x * 1, axis=1))
    inner.name = "kept"
    result = algebra.rewrite(pt.reciprocal(inner + x + pt.exp(x)), cheaper_only=True)
    assert operators(result) == ["Add", "Add", "Exp", "LogSoftmax", "Reciprocal", "Sqr"]
    assert "kept" in [value.name for value in ancestors([result])]


def test_what_feeds_a_test_for_nan_keeps_its_nans(algebra):
    x = pt.vector("x")
    assert operators(algebra.rewrite(pt.exp(x * 0))) != ["Exp", "Mul"]
    for test in (pt.isnan, pt.isinf):
        assert "Mul" in operators(algebra.rewrite(test(x * 0)))


@pytest.mark.parametrize("shape", [(None, None), (2, 5), (3, 3)])
def test_a_mean_is_read_from_the_sum_and_sizes_that_pytensor_makes_of_it(module_of, shape):
    module = module_of("mean(-A) => -mean(A) for A[m, n]\nvar(-A, axis=1) => var(A, axis=1) for A[m, n]", "pytensor")
    a = pt.fmatrix("a") if None in shape else pt.tensor("a", shape=shape, dtype="float32")
    assert str(module.rewrite((-a).mean()).owner.op) == "Neg"
    assert "Neg" not in operators(module.rewrite((-a).var(axis=1)))
    given = (-a).sum() / a.shape[0].astype("float32")
    assert module.rewrite(given) is given


def test_constants_that_come_together_are_folded_unless_they_overflow(module_of):
    module, x = module_of("x * c * d => x * (c * d) for const c, const d", "pytensor"), pt.fvector("x")
    for scale, count in ((2, 1), (1e30, 2)):
        c, d = np.float32([scale, 3]), np.float32([scale, 5])
        assert operators(module.rewrite(x * c * d)) == ["Mul"] * count


def test_no_integer_is_divided_by_what_may_be_zero(module_of):
    module = module_of("where(y != 0, x * y, 0) => where(y != 0, x * y * y // y, 0) in int64", "pytensor")
    x, y = pt.lvector("x"), pt.lvector("y")
    given = pt.where(pt.neq(y, 0), x * y, 0)
    assert module.rewrite(given) is given


@pytest.mark.parametrize("rule", ["x + y => y + x", "A @ B => (B.T @ A.T).T for A[m, k], B[k, n]"])
def test_a_rule_that_would_only_feed_itself_fires_only_where_it_pays(module_of, rule):
    a, b = pt.matrices("a", "b")
    given = a @ b + a
    assert module_of(rule, "pytensor").rewrite(given) is given


def test_a_rule_does_not_fire_on_its_own_result_in_another_spelling(module_of):
    module = module_of("minimum(hi, maximum(x, lo)) => clip(x, lo, hi)", "pytensor")
    given = pt.clip(pt.vector("x"), -0.5, 0.5)
    assert module.rewrite(given) is given


def test_an_exact_module_keeps_the_bits_of_floats_and_still_rewrites_integers():
    module = load_module(export(load("algebra"), "pytensor", Policy(exact=True)).text)
    a, b, v, i = pt.matrix("a"), pt.matrix("b"), pt.vector("v"), pt.lvector("i")
    for given in (v + 0, v * 0, a @ b @ v):
        assert module.rewrite(given) is given
    assert "Add" in operators(module.rewrite(v + np.zeros(3)))
    assert module.rewrite(v * 1) is v
    assert module.rewrite(i + 0) is i


def test_a_rule_with_no_proof_fires_only_if_that_was_asked_for():
    rules, x = LockedRuleset(parse_rules("sin(x) => x")), pt.vector("x")
    modules = [load_module(export(rules, "pytensor", Policy(unproved=asked)).text) for asked in (False, True)]
    assert [module.rewrite(pt.sin(x)) is x for module in modules] == [False, True]


def test_a_deep_graph_is_read_and_written_without_recursion(algebra):
    x = start = pt.lscalar("x")
    for _ in range(600):
        x = (x.reshape((1,))[0] + start) * 1
    assert "Mul" not in operators(algebra.rewrite(x, cheaper_only=True))


def test_rules_that_undo_each_other_end_in_pytensors_own_driver(module_of):
    module = module_of("x - y => x + -y\nx + -y => x - y\nexp(x) => exp(x * 1)", "pytensor")
    x = pt.vector("x")
    fgraph = FunctionGraph(outputs=[pt.exp(x - pt.sin(x))])
    for _ in range(30):
        in2out(*module.RULES, ignore_newtrees=False).rewrite(fgraph)
    assert len(operators(*fgraph.outputs)) < 8


def random_graph(chance):
    """Inputs, their values, and outputs that share some of their nodes."""
    sizes = {"m": 3, "n": chance.choice([1, 4])}
    shapes = ["mn", "nn", "mn", "n", "m", ""]
    inputs = [pt.tensor(shape=[chance.choice([None, sizes[name]]) for name in shape]) for shape in shapes]
    pool = list(zip(inputs, shapes, strict=True))
    unary = [pt.neg, pt.abs, pt.tanh, pt.sqr, pt.arcsinh, pt.zeros_like, pt.ones_like, lambda x: x * 1, lambda x: x + 0]
    unary += [lambda x: 2 * x, lambda x: x / 3, lambda x: pt.maximum(x, 0), lambda x: x * 0, lambda x: x - x]
    for _ in range(chance.randint(4, 14)):
        (x, a), (y, b) = chance.choice(pool[-4:]), chance.choice(pool)
        forms = [lambda x=x, a=a: (chance.choice(unary)(x), a)]
        if a.endswith(b):
            forms += [lambda x=x, y=y, a=a: (chance.choice([pt.add, pt.sub, pt.mul])(x, y), a)] * 2
        if a and b and a[-1] == b[0]:
            forms += [lambda x=x, y=y, a=a, b=b: (x @ y, a[:-1] + b[1:])] * 3
        if a:
            forms += [lambda x=x, a=a: (x.T, a[::-1]), lambda x=x, a=a: (x.sum(0), a[1:])]
            forms += [lambda x=x, a=a: (x.mean(-1), a[:-1]), lambda x=x, a=a: (x / x.shape[0], a)]
        if len(a) == 1:
            forms += [lambda x=x, a=a: (pt.diag(x), a * 2), lambda x=x, a=a: (pt.outer(x, x), a * 2)]
        pool.append(chance.choice(forms)())
    draws = np.random.default_rng(chance.randrange(99))
    values = [draws.normal(size=[sizes[name] for name in shape]) for shape in shapes]
    return inputs, values, [pool[-1][0], chance.choice(pool[6:])[0]]


def test_random_graphs_keep_their_results(algebra):
    changed = 0
    for seed in range(40):
        inputs, values, given = random_graph(random.Random(seed))
        try:
            wanted = run(inputs, given, values)
        except ValueError:
            # PyTensor refuses to broadcast an axis that only turns out to be 1.
            continue
        result = algebra.rewrite(given, cheaper_only=bool(seed % 2))
        changed += operators(*result) != operators(*given)
        for found, expected in zip(run(inputs, result, values), wanted, strict=True):
            np.testing.assert_allclose(found, expected, 1e-9, 1e-9, err_msg=f"seed {seed}", strict=True)
    assert changed >= 20
