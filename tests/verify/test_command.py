import json
import subprocess
import sys
from pathlib import Path

import cvc5

from rulewright_verify.cli.verify import main
from tests.support import command


def lines(capsys):
    captured = capsys.readouterr()
    return [json.loads(line) for line in captured.out.splitlines()], captured.err


def test_json_has_the_documented_keys(capsys):
    assert main(["t: sum(x) * sum(x) => sum(x * x) for x[n]", "-(-x) => x", "--json"]) == 1
    (refuted, proved), _ = lines(capsys)
    assert (refuted["name"], refuted["status"], refuted["domain"]) == ("t", "refuted", "real")
    assert refuted["seconds"] > 0
    found = refuted["counterexample"]
    assert (found["kind"], found["sizes"], found["inputs"]["x"]["shape"]) == ("value", {"n": 2}, [2])
    assert found["inputs"]["x"]["values"] == ["1", "1"]
    assert (proved["status"], proved["counterexample"]) == ("proved", None)


def test_every_bad_line_is_reported_and_the_good_ones_are_checked(tmp_path, capsys):
    path = tmp_path / "my rules.txt"
    path.write_text("a: x * 1 => x\nb: x + => x\nc: x * 2 => x\nd: foo(x) => x\n")
    assert main([str(path), "missing.rules", "x == x", "", "onnxruntime", "--json", "--jobs", "2"]) == 2
    verdicts, errors = lines(capsys)
    assert [verdict["status"] for verdict in verdicts] == ["proved", "refuted", "proved", "proved", "proved"]
    for place in (f"{path}:2:", f"{path}:4:4", "missing.rules: there is no such file", "<rule 3>:1:3", "<rule 4>"):
        assert place in errors


def test_exit_codes(tmp_path, capsys):
    (tmp_path / "empty.rules").write_text("# nothing\n")
    assert main(["trace(A @ B @ C @ D @ E) => trace(E @ A @ B @ C @ D)", "--timeout", "0.001"]) == 3
    assert main(["x => 0 if x > 0 and x < 0"]) == 1
    assert main([str(tmp_path / "empty.rules")]) == 2
    assert main([str(tmp_path)]) == 2
    assert main(["x => x", "--domain", "int99"]) == 2
    assert main(["x => x", "--emit-smt", str(tmp_path / "empty.rules")]) == 2


def test_the_installed_command_prints_assumptions_and_steps():
    done = command("verify-rule", "(A @ B).T => B.T @ A.T", "--explain", "--domain", "int8")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("proved over int8: ")
    assert "  assumed: A[" in done.stdout and "  scope: " in done.stdout and "    1. " in done.stdout


def test_a_closed_pipe_ends_quietly():
    program = Path(sys.executable).with_name("verify-rule")
    with subprocess.Popen([program, "xla"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


def cvc5_answers(path, seconds=20):
    terms = cvc5.TermManager()
    solver = cvc5.Solver(terms)
    solver.setOption("tlimit-per", str(1000 * seconds))
    solver.setOption("fp-exp", "true")
    parser = cvc5.InputParser(solver)
    parser.setFileInput(cvc5.InputLanguage.SMT_LIB_2_6, str(path))
    answers = []
    while not (step := parser.nextCommand()).isNull():
        answers += step.invoke(solver, parser.getSymbolManager()).split()
    return answers


def test_cvc5_checks_the_obligations_again(tmp_path, capsys):
    rules = [
        "../up: x + zeros_like(y) => x if fits(y, x)",
        "maximum(x, y) + minimum(x, y) <=> x + y",
        "sqrt(x * x) => abs(x)",
        "log(exp(x)) => x",
        "(x & y) + (x | y) => x + y in int8",
        "tmod(tmod(a, 5), 5) => tmod(a, 5) in integer",
        "maximum(x, -inf) => x in float32",
        "concat([x[:k], x[k:]], axis=0) => x for x[n], k: index",
        "sum(relu(x)) - sum(relu(-x)) => sum(x) for x[m, n]",
        "max(x + c) => max(x) + c for x[n], c[]",
    ]
    assert main([*rules, "--emit-smt", str(tmp_path / "smt"), "--json"]) == 0
    verdicts, _ = lines(capsys)
    assert sum(bool(verdict["obligations"]) for verdict in verdicts) >= len(rules) - 2
    files = sorted(tmp_path.glob("smt/*.smt2"))
    assert [str(path) for path in files] == sorted(name for verdict in verdicts for name in verdict["obligations"])
    for path in files:
        assert cvc5_answers(path) == ["unsat"], path.read_text()


def emitted(rules, folder, capsys):
    main([*rules, "--emit-smt", str(folder), "--json", "--jobs", "1"])
    return lines(capsys)[0]


def test_evidence_that_cannot_fail_says_so(tmp_path, capsys):
    rules = ["trace(A @ B) => sum(A * B.T) for A[m, n], B[n, m]", "A.T.T => A for A[m, n]", "abs(x) => maximum(x, -x)"]
    *by_normal_form, by_solver = emitted(rules, tmp_path, capsys)
    assert by_solver["obligations"] and not by_solver["by_normal_form"]
    for verdict in by_normal_form:
        assert verdict["by_normal_form"] and verdict["unrolled"]
        for name in verdict["obligations"]:
            assert ("normal form did all the work" in Path(name).read_text()) == (name not in verdict["unrolled"])
    main([rules[0], "--emit-smt", str(tmp_path)])
    assert "normal form did all the work" in capsys.readouterr().out


# A side, a true replacement, a near miss, and the clauses.
UNROLLED = [
    ("trace(A @ B)", "sum(A * B.T)", "sum(A * B)", "for A[n, n], B[n, n]"),
    ("sum(A @ B)", "sum(A, axis=0) @ sum(B, axis=1)", "sum(A, axis=1) @ sum(B, axis=0)", "for A[m, k], B[k, n]"),
    ("sum(x + y)", "sum(y + x)", "sum(x) + sum(y)", ""),
    ("x + zeros_like(y)", "x * ones_like(y)", "x", ""),
    ("cumsum(x)[-1]", "sum(x)", "sum(x[1:])", "for x[n]"),
    ("sort(x)[0]", "min(x)", "max(x)", "for x[n]"),
    ("sum(x[:k]) + sum(x[k:])", "sum(x)", "sum(x[:k]) + sum(x[k + 1:])", "for x[n], k: index"),
    ("x[:6]", "x", "x[:5]", "for x[n] if n == 6"),
    ("max(c * x)", "c * max(x)", "c * min(x)", "for x[n], c[] if c > 0"),
    ("sum(x * y)", "sum(y * x)", "sum(x * y) + 0 * sum(x // y)", "for x[n], y[n] in integer"),
    ("x + -0.0", "x", "x + 0", "in float16"),
]


def test_a_second_solver_can_fault_the_unrolled_rule(tmp_path, capsys):
    rules = [f"{left} => {right} {clauses}" for left, *rights, clauses in UNROLLED for right in rights]
    verdicts = emitted(rules, tmp_path, capsys)
    assert [verdict["status"] for verdict in verdicts] == ["proved", "refuted"] * len(UNROLLED)
    for verdict in verdicts:
        files = verdict["unrolled"]
        if verdict["status"] == "refuted":
            # One of these files is too hard, and need not be waited for.
            assert ["sat"] in (cvc5_answers(name, seconds=4) for name in files), verdict["rule"]
        else:
            assert files and all(cvc5_answers(name) == ["unsat"] for name in files), verdict["rule"]


def test_a_function_that_smtlib_lacks_never_gives_a_false_alarm(tmp_path, capsys):
    rules = [
        "sum(softmax(x)) => 1 for x[n] if n > 0",
        "sum(x.T.T) => sum(x) for x[m, n] in float32",
        "sin(x) ** 2 + cos(x) ** 2 => ones_like(x)",
    ]
    *written, left_out = emitted(rules, tmp_path, capsys)
    for verdict in written:
        assert {answer for name in verdict["unrolled"] for answer in cvc5_answers(name)} == {"unsat"}
    assert not left_out["unrolled"] and "`sin`" in left_out["not_unrolled"]
