"""A ruleset as JSON, for tools in other languages. `ruleset.schema.json` describes it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from rulewright.export.result import Export, claims_of, fields_of, name_of
from rulewright.ir.formula import Formula, first_level
from rulewright.ir.numbers import exact_text
from rulewright.ir.sizes import is_run
from rulewright.ir.term import Function, Term, walk
from rulewright.ops import OPS
from rulewright.rules.lock import Entry
from rulewright.rules.rule import Rule
from rulewright.rules.store import LockedRuleset

FORMAT = 1


def schema() -> str:
    """The schema's file, with the names of the operators filled in."""
    document = json.loads(files("rulewright.export").joinpath("ruleset.schema.json").read_bytes())
    names = [name for name, record in OPS.items() if name != "opaque" and record.family != "inner"]
    document["$defs"]["node"]["properties"]["op"] = {"enum": [*names, "element", "generator"]}
    return json.dumps(document, indent=2) + "\n"


def json_document(locked: LockedRuleset, schema_name: str) -> Export:
    document = {
        "$schema": schema_name,
        "format": FORMAT,
        "ruleset": name_of(locked),
        "version": locked.ruleset.version,
        "rules": [_rule(rule, entry) for rule, entry in locked.entries()],
    }
    return Export(json.dumps(document, indent=1) + "\n", list(claims_of(locked)))


def _rule(rule: Rule, entry: Entry | None) -> dict[str, Any]:
    functions = {function: at for at, function in enumerate(rule.functions())}
    nodes, (left, right, *guard) = _table(rule.terms, functions)
    return {
        "id": rule.id,
        "name": rule.name,
        "text": str(rule.unnamed),
        "domain": rule.domain.name,
        "both": rule.both,
        "status": entry.status if entry else "unverified",
        "directions": list(map(fields_of, entry.directions if entry else ())),
        "definitions": [_definition(function, functions) for function in functions],
        "nodes": nodes,
        "left": left,
        "right": right,
        "guard": guard[0] if guard else None,
    }


def _definition(function: Function, functions: dict[Function, int]) -> dict[str, Any]:
    body = _abstraction(function.params, function.body, functions, function.condition)
    return {"name": function.name, "text": function.text, **body}


def _abstraction(
    parameters: Sequence[Term], body: Term, functions: dict[Function, int], condition: Term | None = None
) -> dict[str, Any]:
    """A term over parameters, in a table of its own."""
    nodes, roots = _table([*parameters, body, *filter(None, [condition])], functions)
    found = {"nodes": nodes, "parameters": roots[: len(parameters)], "body": roots[len(parameters)]}
    return found | {"condition": roots[-1]} if condition else found


def _table(roots: Sequence[Term], functions: dict[Function, int]) -> tuple[list[dict[str, Any]], list[int]]:
    """The nodes, operands first, and the positions of the roots among them."""
    rows = {node: at for at, node in enumerate(walk(*roots))}
    return [_node(node, rows, functions) for node in rows], [rows[root] for root in roots]


def _node(node: Term, rows: dict[Term, int], functions: dict[Function, int]) -> dict[str, Any]:
    row: dict[str, Any] = {"op": node.op, "type": node.dtype.name, "args": [rows[arg] for arg in node.args]}
    if node.attrs.name and node.op != "call":
        row["name"] = node.name
    if node.op == "var":
        row["shape"] = [dim if isinstance(dim, int) else "*" * is_run(dim) + dim.name for dim in node.shape]
        row["const"] = node.attrs.const
    if node.op == "literal":
        row["value"] = exact_text(node.value)
    if node.op == "call":
        row["definition"] = functions[node.function]
    if isinstance(formula := node.attrs.data, Formula):
        row["formula"] = _abstraction(formula.params, formula.body, functions)
    elif isinstance(node.attrs.data, str | tuple):
        row["option"] = node.attrs.data
    if node.op == "generator":
        row["level"] = first_level(node)
    row |= {} if node.attrs.axis is None else {"axis": node.attrs.axis}
    return row | ({"keepdims": True} if node.attrs.keepdims else {})
