from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

import rulewright as rw
from rulewright.cli.main import main
from rulewright.rules.acceptance import with_acceptance
from rulewright.rules.lock import Entry, Lock
from rulewright.rules.store import load
from rulewright_verify.cli.verify import main as verify_rule

HARD = "sum(sort(x, axis=0) * arange(n)) >= sum(x * arange(n)) => True for x[n]"


def report(path):
    """The outcome of each case, by name, after checking the counts that CI services show."""
    root = ElementTree.parse(path).getroot()
    for group in (root, *root):
        assert int(group.get("tests")) == len(group.findall(".//testcase"))
        for key, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            assert int(group.get(key)) == len(group.findall(f".//{tag}"))
    return {case.get("name"): case[0].tag.replace("system-out", "passed") for case in root.iter("testcase")}


def test_the_report_has_each_rule_and_each_bad_line_at_its_place(tmp_path):
    rules, out = tmp_path / "a <b> & \x07.rules", tmp_path / "reports" / "rules.xml"
    rules.write_text("good: x * 1 => x\nbad: x < y => y < x\nx * \x01 => x\n")
    assert verify_rule([str(rules), "x - 0 => x", "missing.rules", "--junit", str(out)]) == 2
    outcomes = {"good": "passed", "bad": "failure", "line 3": "error", "x - 0 => x": "passed", "the file": "error"}
    assert report(out) == outcomes
    bad = ElementTree.parse(out).find(".//testcase[@name='bad']")
    assert (bad.get("line"), bad[0].get("type")) == ("2", "refuted") and "to see it in NumPy" in bad[0].text


def test_the_report_never_replaces_a_rules_file(tmp_path):
    rules = tmp_path / "mine.rules"
    rules.write_text("x * 1 => x\n")
    with pytest.raises(SystemExit, match="2"):
        verify_rule(["x + 0 => x", "--junit", str(rules)])
    assert rules.read_text() == "x * 1 => x\n"


def test_an_accepted_verdict_passes_and_a_new_or_changed_rule_does_not(tmp_path, capsys):
    path, out = tmp_path / "team.rules", tmp_path / "report.xml"

    def lock(*options):
        return main(["lock", str(path), "--timeout", "0.2", "--jobs", "1", "--junit", str(out), *options])

    path.write_text(f"unit: x * 1 => x\nhard: {HARD}\n")
    assert lock() == 3 and report(out) == {"unit": "passed", "hard": "failure"}
    assert lock("--accept", "bounded", "--accept", "tested") == 0
    assert lock("--check") == 0 and report(out) == {"unit": "passed", "hard": "skipped"}
    assert [evidence is None for _, evidence in load(path).directed()] == [False, True]

    path.write_text(path.read_text() + "fast-math: x + 1 => x\n")
    assert lock("--check") == 1 and report(out) == {"the lock": "failure"}
    assert lock("--accept", "unknown") == 1
    assert report(out) == {"unit": "passed", "hard": "skipped", "fast-math": "failure"}
    assert lock("--accept", "fast-math") == 0

    path.write_text(path.read_text().replace("x + 1", "x + 2"))
    assert lock() == 1
    capsys.readouterr()
    assert lock("--accept", "fast-mat") == lock("--accept", "refuted") == lock("--accept", "hard", "--check") == 2
    assert "fast-math" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("before", "now", "kept"),
    [
        (("bounded", "sizes up to 4"), ("bounded", "sizes up to 4"), True),
        (("bounded", "sizes up to 4"), ("bounded", "sizes up to 2"), False),
        (("bounded", "sizes up to 4"), ("tested", "300 trials"), False),
        (("tested", "300 trials"), ("tested", "280 trials"), True),
        (("tested", "300 trials"), ("refuted", ""), False),
    ],
)
def test_acceptance_ends_when_the_verdict_changes(before, now, kept):
    old = Lock("team", "1.0.0", (replace(Entry("id", "name", "", *before, ""), accepted=True),))
    assert with_acceptance([Entry("id", "name", "", *now, "")], old)[0].accepted == kept


def test_the_rewriter_leaves_an_accepted_rule_out_and_uses_the_others(tmp_path):
    path = tmp_path / "team.rules"
    path.write_text("ruleset team 1.0.0\nunit: x * 1 => x in float32\nzero: x + 0 => x in float32\n")
    assert main(["lock", str(path)]) == 1
    with pytest.raises(rw.RulewrightError, match="`zero` has no proof"):
        rw.Rewriter(path)
    assert main(["lock", str(path), "--accept", "zero"]) == 0
    result = rw.Rewriter(path).rewrite([rw.parse_expression("x * 1 + 0 in float32").term])
    assert [step.rule for step in result.steps] == ["unit"]
