"""What the first release promised still holds. Additions and stronger evidence are allowed."""

import shutil
import sqlite3
from contextlib import closing
from functools import cache
from importlib import import_module

import numpy as np
import pytest

import rulewright as rw
from rulewright_miner import mine
from rulewright_miner.jobs.codec import decode
from tests.frozen import record
from tests.frozen.corrections import MISREAD_TEXTS, RESTATED_RULES, WITHDRAWN_CLAIMS
from tests.support import ROOT

PROGRAMS = record.programs()
# Rewriting may change the rounding, so results are compared relative to their norm.
TOLERANCE = 1e-9
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


@cache
def entries(source):
    loaded = rw.load(ROOT / source if "/" in source else source)
    return {rule.name: (rule, entry) for rule, entry in loaded.entries()}


def find(key):
    source, name = key.split(" ")
    return entries(source)[name]


def test_every_rule_keeps_its_name_and_its_id():
    changed = {key for key, released in record.frozen("ids").items() if find(key)[0].id != released}
    assert changed == set(RESTATED_RULES)


def test_a_rule_given_as_text_keeps_its_id():
    rules = {rw.parse_rule(text): released for text, released in record.frozen("texts").items()}
    assert {rule.name for rule, released in rules.items() if rule.id != released} <= set(MISREAD_TEXTS)


@pytest.mark.parametrize("name", ["elements", "arrays"])
def test_a_job_file_opens_whole_and_its_spec_gives_the_same_rules(tmp_path, name):
    spec = record.HERE / "jobs" / f"{name}.toml"
    shutil.copy(spec.with_suffix(".job"), tmp_path)
    mine(spec, out=tmp_path / f"{name}.rules")
    now, released = (rw.load(path).ruleset.rules for path in (tmp_path / f"{name}.rules", spec.with_suffix(".rules")))
    assert [rule.id for rule in now] == [rule.id for rule in released]
    # Another version starts afresh, so every result is read here, once the search has loaded their classes.
    with closing(sqlite3.connect(shutil.copy(spec.with_suffix(".job"), tmp_path))) as database:
        results = [decode(value) for (value,) in database.execute("SELECT value FROM results")]
    assert len(results) > 3


def implies(claim, released):
    """A proof in floats that needs fewer fast-math flags is the stronger."""
    what, *flags = claim.split("+")
    released_what, *released_flags = released.split("+")
    return what == released_what and set(flags) <= set(released_flags)


def test_every_lock_claims_what_it_did():
    lost = {}
    for key, released in record.frozen_claims("locks").items():
        _, entry = find(key)
        assert entry is not None and entry.status == "proved", key
        claims = record.claims(entry)
        missing = {old for old in released if not any(implies(new, old) for new in claims)}
        if missing and key not in RESTATED_RULES:
            lost[key] = missing
    assert lost == {key: set(claims) for key, (claims, _) in WITHDRAWN_CLAIMS.items()}


@pytest.mark.parametrize("name", record.frozen("results"))
def test_a_benchmark_program_gives_the_same_result(name):
    found, released = record.sketches(PROGRAMS[name]()), record.frozen("results")[name]
    assert [sketch[:2] for sketch in found] == [sketch[:2] for sketch in released]
    for (_, _, numbers), (_, _, expected) in zip(found, released, strict=True):
        np.testing.assert_allclose(numbers, expected, rtol=0, atol=TOLERANCE * expected[0])


def broken_calls(released, present):
    """The parameters over which a call that the released signature took would fail, or mean something else."""
    places = {name: (at, kind, default) for at, (name, kind, default) in enumerate(present)}
    kinds = {kind for _, kind, _ in present}
    broken = []
    for at, (name, kind, default) in enumerate(released):
        if kind in VARIADIC:
            kept = kind in kinds
        elif name in places:
            new_at, new_kind, new_default = places[name]
            same_place = kind not in POSITIONAL or new_at == at
            kept = same_place and new_kind in (kind, "POSITIONAL_OR_KEYWORD") and default in (None, new_default)
        else:
            kept = False
        if not kept:
            broken.append(name)
    known = {name for name, _, _ in released}
    required = [name for name, kind, default in present if default is None and kind not in VARIADIC]
    return broken + [name for name in required if name not in known]


@pytest.mark.parametrize("module", record.MODULES)
def test_a_public_module_keeps_its_names_and_signatures(module):
    home = import_module(module)
    for key, released in record.frozen("surface").items():
        if key.startswith(f"{module}:"):
            name, _, member = key.split(":")[1].partition(".")
            assert name in home.__all__, key
            value = getattr(home, name)
            if member:
                assert member in record.members(value), key
                value = getattr(value, member, None)
            assert broken_calls(released, record.parameters(value)) == [], key


@pytest.mark.parametrize("command", record.COMMANDS)
def test_a_command_keeps_its_options(command):
    assert set(record.frozen("options")[command]) - set(record.options(command)) == set()
