import sys
from xml.etree import ElementTree

import pytest

import rulewright as rw
from rulewright_miner import mine
from rulewright_verify import Verdicts, verify_rules


def shown(thing):
    """The text of each cell that a notebook shows."""
    page = ElementTree.fromstring(f"<div>{thing._repr_html_()}</div>")
    return [["".join(cell.itertext()) for cell in row] for row in page.iter("tr")]


def test_verdicts_are_a_table_in_which_text_stays_text():
    verdicts = verify_rules(["same: (x < y) & (y > x) => x < y", "x + zeros_like(y) => x"], suggest=True)
    frame = verdicts.to_pandas()
    assert list(frame.status) == ["proved", "refuted"] and list(frame.suggestion) == ["", "fits(y, x)"]
    assert frame.counterexample[1].startswith("the shapes differ")
    assert shown(verdicts)[1][:3] == ["same", "(x < y) & (y > x) => x < y", "proved"]
    assert ElementTree.fromstring(verdicts[0]._repr_html_()).text == str(verdicts[0])
    assert verdicts[1].to_pandas().id[0] == frame.id[1]
    assert list(Verdicts().to_pandas().columns) == list(frame.columns)


def test_a_ruleset_is_a_table_with_its_evidence(tmp_path):
    algebra = rw.load("algebra")
    frame = algebra.to_pandas()
    assert list(frame.id) == [rule.id for rule in algebra.ruleset.rules] and set(frame.status) == {"proved"}
    assert len(shown(algebra)) < len(frame) and "more rows" in algebra._repr_html_()
    (tmp_path / "new.rules").write_text("x * 1 => x\n")
    unlocked = rw.load(tmp_path / "new.rules")
    assert shown(unlocked) == [["rule", "status"], ["x * 1 => x", "not locked"]]
    assert [verdict.status for verdict in verify_rules(unlocked) + verify_rules(tmp_path / "new.rules")] == [
        "proved"
    ] * 2


def test_a_mining_result_is_a_table():
    mined = mine("bool", 2)
    assert list(mined.to_pandas().id) == [rule.id for rule in mined.ruleset.rules]
    assert len(shown(mined)) == 1 + len(mined.ruleset.rules)


def test_without_pandas_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(rw.RulewrightError, match="pip install pandas"):
        rw.load("xla").to_pandas()
