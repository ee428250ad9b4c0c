"""Every export target, by name."""

from __future__ import annotations

from rulewright.engines import onnx, pytensor, torch
from rulewright.export.as_json import json_document
from rulewright.export.egglog import egglog_program
from rulewright.export.pdll import pdll_patterns
from rulewright.export.pytest_module import pytest_module
from rulewright.export.python_module import python_module
from rulewright.export.result import Export
from rulewright.export.smtlib import smtlib_script
from rulewright.rules.policy import Policy
from rulewright.rules.store import LockedRuleset

ENGINES = {"onnxscript": onnx.ENGINE, "pytensor": pytensor.ENGINE, "fx": torch.ENGINE}
# These apply rules, so they take only what the numerics policy allows. The others describe a ruleset as it is.
APPLYING = (*ENGINES, "egglog", "pdll")
TARGETS = (*APPLYING, "smtlib", "json", "hypothesis")


def export(locked: LockedRuleset, target: str, policy: Policy, schema_name: str = "ruleset.schema.json") -> Export:
    if target in ENGINES:
        return python_module(locked, ENGINES[target], policy)
    if target == "egglog":
        return egglog_program(locked, policy)
    if target == "pdll":
        return pdll_patterns(locked, policy)
    if target == "hypothesis":
        return pytest_module(locked)
    return smtlib_script(locked) if target == "smtlib" else json_document(locked, schema_name)
