import ast
import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cvc5
import jsonschema
import numpy as np
import pytest
import z3
from egglog import bindings

from rulewright.cli.main import main
from rulewright.export.as_json import schema
from rulewright.export.smt_arrays import all_of
from rulewright.export.smt_scalars import constant
from rulewright.export.targets import APPLYING, ENGINES, TARGETS, export
from rulewright.ops import NAMED
from rulewright.rules.policy import Policy
from rulewright.rules.ruleset import parse_rules
from rulewright.rules.store import LockedRuleset, load, shipped_names
from rulewright_verify.reference import UNDEFINED, evaluate
from rulewright_verify.smt_unknowns import WithUnknowns
from tests.ops.test_records import NAMED as AT_FIXED_SIZES
from tests.ops.test_records import cases
from tests.support import ROOT, some_rules

TRUE = [
    "x + zeros_like(y) => x if fits(y, x)",
    "x / x => ones_like(x)",
    "sqrt(x ** 2) => abs(x)",
    "x // y * y + x % y => x for x[], y[] in int4",
    "x // -2 => -x // 2 in integer",
    "maximum(x, nan) => x + nan in float32",
    "concat([x[:2], x[2:]], axis=0) => x for x[n]",
    "trace(A @ B) => trace(B @ A) for A[2, 3], B[3, 2]",
    "abs(x) => x for x[n] if x > 1 or x == 0",
    "ones_like(x) => x / x for x[n] if 1 / x > 0 or x == 0",
    "all(x > 0) & all(x >= 0) => all(x > 0) for x[n]",
]
FALSE = [
    "x + zeros_like(y) => x",
    "ones_like(x) => x / x",
    "x // 2 => tdiv(x, 2) in integer",
    "x + 0 => x in float32",
    "x[:7] => x for x[n]",
    "A.T => A for A[n, n]",
    "abs(x) => x for x[n] if not x < 0",
    "all(x >= 0) => all(x > 0) for x[2]",
]


def z3_answers(text):
    context = z3.Context()
    return z3.Z3_eval_smtlib2_string(context.ref(), text).split()


def cvc5_answers(text, solve=True):
    answers = []
    for query in text.split("(reset)"):
        solver = cvc5.Solver(cvc5.TermManager())
        parser = cvc5.InputParser(solver)
        parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, query if solve else query.replace("(check-sat)", ""), "q")
        while not (command := parser.nextCommand()).isNull():
            answers += command.invoke(solver, parser.getSymbolManager()).split()
    return answers


@pytest.mark.parametrize("answers", [z3_answers, cvc5_answers])
def test_solvers_accept_true_rules_and_refute_false_ones(export_text, answers):
    assert answers(export_text("\n".join(TRUE + FALSE), "smtlib").text) == ["unsat"] * len(TRUE) + ["sat"] * len(FALSE)


@pytest.mark.parametrize("name", shipped_names())
def test_shipped_rulesets_load_everywhere(name):
    locked = some_rules(name, 60)
    script = export(locked, "smtlib", Policy()).text
    assert z3_answers(script.replace("(check-sat)", "")) == cvc5_answers(script, solve=False) == []
    run_egglog(export(locked, "egglog", Policy()).text)
    jsonschema.validate(json.loads(export(locked, "json", Policy()).text), json.loads(schema()))


def test_conversions_have_their_standard_names(export_text):
    text = export_text("cast(cast(x, int8), integer) => (x + 128) % 256 - 128 in integer", "smtlib").text
    assert {"int_to_bv", "sbv_to_int"} <= {*re.findall(r"\w+", text)} and "int2bv" not in text
    assert z3_answers(text) == cvc5_answers(text) == ["unsat"]


# An inverse or a determinant has neither, and is an unknown function.
WRITTEN_OUT = [op for op in AT_FIXED_SIZES if op.formula or op.definition or not op.stacked]


@pytest.mark.parametrize(
    "name", [op.name for op in WRITTEN_OUT if op.family != "elementwise" and not op.transcendental]
)
def test_an_operator_written_out_gives_what_the_evaluator_does(name):
    checked = 0
    for term, given in cases(name)[::6]:
        script, known = WithUnknowns(), []
        for node, array in [*((x, given[x.name]) for x in term.args if x.op == "var"), (term, evaluate(term, given))]:
            elements = [(script.at(node, list(map(str, spot))), array[spot]) for spot in np.ndindex(array.shape)]
            right = [
                f"(not {x.defined})" if y is UNDEFINED else f"(and {x.defined} (= {x.value} {constant(y, node.dtype)}))"
                for x, y in elements
            ]
            known.append(all_of(right))
        checked += array.size
        claim = f"(assert {all_of(known[:-1])}) (assert (not {known[-1]})) (check-sat)"
        assert z3_answers("\n".join([*script.lines, claim])) == ["unsat"]
    assert checked


FORMULAS = """
def blur(x, w, s=1) = fromfunction(lambda i: sum(x[s * i + j] * w[j] for j in range(k)), ((n - k) // s + 1,))
    for x[n], w[k], s: size if s > 0 and k <= n
blur(x + y, w, 2) => blur(x, w, 2) + blur(y, w, 2) for x[n], y[n], w[3]
fromfunction(lambda i: sum(relu(x[j]) for j in range(i + 1)), (3,)) => cumsum(relu(x)) for x[3]
fromfunction(lambda i: x[-1 - i], (n,)) => flip(x) for x[n]
blur(x, w) => blur(x, flip(w)) for x[n], w[2]
fromfunction(lambda i: max(x[j] for j in range(i + 1)), (3,)) => cummin(x) for x[3]
x => fromfunction(lambda i: x[i] + 0 * x[i + 1], (n,)) for x[n]
"""


def test_index_formulas_in_each_text_target(export_text):
    assert z3_answers(export_text(FORMULAS, "smtlib").text) == ["unsat"] * 3 + ["sat"] * 3
    unwritable = "fromfunction(lambda i: sum(x[j] for j in range(p[i])), (2,)) => x for x[2], p[2]: integer"
    unwritable += "\nfromfunction(lambda: sum(x[j] for j in range(2)), ()) => x[0] + x[1] for x[2] in float32"
    assert len(export_text(unwritable, "smtlib").left_out) == 2
    egglog = export_text(FORMULAS, "egglog")
    assert not egglog.exported and "fromfunction" in egglog.left_out[0].reason
    document = json.loads(export_text(FORMULAS, "json").text)
    jsonschema.validate(document, json.loads(schema()))
    assert "condition" in document["rules"][0]["definitions"][0]
    [formula] = [node["formula"] for node in document["rules"][4]["nodes"] if node["op"] == "fromfunction"]
    assert [formula["nodes"][formula["body"]][key] for key in ("op", "name", "level")] == ["generator", "max", 1]


@pytest.mark.parametrize("name", ["tensors-hold", "tensors-near", "axes-hold", "matrices-hold"])
def test_every_rule_about_tensors_is_written_validly_or_left_out_with_a_reason(export_text, name):
    text = (ROOT / "tests" / "corpus" / f"{name}.rules").read_text()
    smtlib, egglog = export_text(text, "smtlib"), export_text(text, "egglog")
    assert z3_answers(smtlib.text.replace("(check-sat)", "")) == []
    run_egglog(egglog.text)
    jsonschema.validate(json.loads(export_text(text, "json").text), json.loads(schema()))
    assert all(entry.reason for entry in smtlib.left_out + egglog.left_out)


TENSORS = """
conv(x, w, stride=2) + conv(x, u, stride=2) => conv(x, w + u, stride=2) for x[b, 1, n], w[o, 1, 2], u[o, 1, 2]
max_pool(relu(x), 2) => relu(max_pool(x, 2)) for x[b, c, n]
x[i][j] => x[i[j]] for x[n], i[m]: integer, j[k]: integer
einsum("ij,jk->ik", A, B) => A @ B for A[m, 2], B[2, n]
avg_pool(-x, 3, 1, 1) => -avg_pool(x, 3, 1, 1) for x[b, c, n]
einsum("ij,kj->ik", A, B) => A @ B for A[2, 2], B[2, 2]
avg_pool(x, 3, 1, 1) => avg_pool(x, 3, 1, 1, count_include_pad=False) for x[b, c, n]
scatter(x, i, u)[i] => u for x[n], i[2]: integer, u[2]
"""


def test_tensor_operators_keep_their_options_in_each_text_target(export_text):
    assert z3_answers(export_text(TENSORS, "smtlib").text) == ["unsat"] * 5 + ["sat"] * 3
    rules = json.loads(export_text(TENSORS, "json").text)["rules"]
    options = [node["option"] for rule in rules for node in rule["nodes"] if "option" in node]
    assert options == ["ab,bc->ac", "ab,cb->ac", "uncounted"]
    uses = """
    (let $x (Input "x" "real" (Axis (Axis (Axis (Scalar) 1) 2) 6)))
    (let $a (Input "a" "real" (Axis (Axis (Scalar) 2) 2)))
    (let $halves (Axis (Axis (Axis (Scalar) 2) 2) 0)) (let $thirds (Axis (Axis (Axis (Scalar) 3) 3) 0))
    (MaxPool (Relu $x) $halves) (MaxPool (Relu $x) $thirds) (Einsum2 $a $a "ab,bc->ac") (Einsum2 $a $a "ab,cb->ac")
    (run-schedule (repeat 2 (saturate analysis) rewrites))
    (check (= (MaxPool (Relu $x) $halves) (Relu (MaxPool $x $halves))) (= (Einsum2 $a $a "ab,bc->ac") (Matmul $a $a)))
    (fail (check (MaxPool $x $thirds))) (fail (check (= (Einsum2 $a $a "ab,cb->ac") (Matmul $a $a))))
    """
    run_egglog(export_text("\n".join(TENSORS.splitlines()[:6]), "egglog").text + uses)


def test_smtlib_needs_no_solver(tmp_path):
    code = (
        "import sys; from rulewright.cli.main import main; main(); print({'z3', 'rulewright_verify'} & {*sys.modules})"
    )
    line = [sys.executable, "-c", code, "export", "aegir", "--to", "smtlib", "--out", tmp_path / "a.smt2"]
    assert subprocess.run(line, capture_output=True, text=True, check=True).stdout.endswith("set()\n")


def run_egglog(text):
    graph = bindings.EGraph()
    # The bindings keep a copy of the text for each expression in it, which takes gigabytes unless it comes in parts.
    for part in re.split(r"\n(?=\(rule )", text):
        graph.run_program(*graph.parse_program(part))


def test_egglog_merges_only_under_shapes_types_and_definedness(export_text):
    rules = (
        "x + zeros_like(y) => x if fits(y, x)\nx / x => ones_like(x)\nA.T.T => A for A[m, n]\nB.T.T => B for B[m, n]"
    )
    inputs = """
    (let $m (Input "m" "real" (Axis (Axis (Scalar) 2) 3))) (let $v (Input "v" "real" (Axis (Scalar) 3)))
    (let $i (Input "i" "int8" (Scalar)))
    (Add $m (ZerosLike $v)) (Add $v (ZerosLike $m)) (Add $i (ZerosLike $i)) (Div $m $m) (Div $v $v)
    (Transpose (Transpose $m "all") "all") (Holds (Ne $m (Number "0" "real")))
    (run-schedule (repeat 3 (saturate analysis) rewrites))
    (check (= (Add $m (ZerosLike $v)) $m) (= (Div $m $m) (OnesLike $m)) (= (Transpose (Transpose $m "all") "all") $m))
    (fail (check (= (Add $v (ZerosLike $m)) $v))) (fail (check (= (Add $i (ZerosLike $i)) $i)))
    (fail (check (= (Div $v $v) (OnesLike $v))))
    """
    run_egglog(export_text(rules, "egglog").text + inputs)


def test_json_comes_with_a_schema_that_knows_every_operator(tmp_path):
    assert main(["export", "aegir", "--to", "json", "--out", str(tmp_path / "a.json")]) == 0
    document = json.loads((tmp_path / "a.json").read_text())
    written = json.loads((tmp_path / document["$schema"]).read_text())
    assert set(written["$defs"]["node"]["properties"]["op"]["enum"]) > {"var", "call", *(op.name for op in NAMED)}
    assert [rule["id"] for rule in document["rules"]] == [rule.id for rule in load("aegir").ruleset.rules]


def test_the_ruleset_is_never_the_output(tmp_path):
    path = tmp_path / "a.rules"
    path.write_text("x * 1 => x")
    assert main(["export", str(path), "--to", "json", "--out", str(path)]) == 2
    assert path.read_text() == "x * 1 => x"


@pytest.mark.parametrize("target", APPLYING)
def test_exact_takes_no_unproved_rule_about_floats(target):
    unlocked = LockedRuleset(parse_rules("x + 0 => x in float32"), None)
    assert export(unlocked, target, Policy(unproved=True)).exported
    assert not export(unlocked, target, Policy(unproved=True, exact=True)).exported


def test_names_stay_text(export_text):
    """Each of these is a word of egglog or SMT-LIB, or a name that the generated text has for itself."""
    rules = "ruleset rule/é 1.0.0\ncheck-sat/é: e * 1 + (rule + é) * t0 * s => e + (rule + é) * t0 * s  # ) (exit)"
    assert z3_answers(export_text(rules, "smtlib").text) == ["unsat"]
    x = '(Input "x" "real" (Scalar))'
    rest = f"(Mul (Mul (Add {x} {x}) {x}) {x})"
    run_egglog(
        export_text(rules, "egglog").text + f'(let $e (Add (Mul {x} (Number "1" "real")) {rest}))'
        f"(run-schedule (saturate analysis) rewrites) (check (= $e (Add {x} {rest})))"
    )
    assert json.loads(export_text(rules, "json").text)["rules"][0]["name"] == "check-sat/é"


@pytest.mark.parametrize("target", TARGETS)
def test_a_file_name_cannot_break_out_of_its_place(target):
    """A ruleset with no name takes that of its file, which may hold anything."""
    name = 'a"""\'\n(exit)\rimport stranger\u2028{0}'
    ruleset = replace(parse_rules("x * 1 => x"), path=Path(f"{name}.rules"))
    text = export(LockedRuleset(ruleset, None), target, Policy(unproved=True)).text
    assert not any(line.startswith(("(exit)", "import stranger")) for line in text.splitlines())
    if target in ENGINES:
        assert name in [node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant)]
