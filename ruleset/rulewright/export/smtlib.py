"""A ruleset as an SMT-LIB script with one query for each direction of each rule: `unsat` says that it holds."""

from __future__ import annotations

from collections.abc import Sequence

from rulewright.export.result import Export, InexpressibleError, banner, comment
from rulewright.export.smt_arrays import Script, all_of, symbol
from rulewright.export.terms import check_plain, inlined
from rulewright.ir import shapes
from rulewright.ir.term import Term, variables, walk
from rulewright.ops import OPS
from rulewright.ops.build import requirements
from rulewright.rules.rule import Rule, conjuncts, tested
from rulewright.rules.store import LockedRuleset


def smtlib_script(locked: LockedRuleset) -> Export:
    export, queries = Export(), []
    for claim, lines in export.each(locked, lambda claim: _query(claim.rule)):
        about = comment(";", f"{claim.label}, id {claim.whole.id}, {claim.status}", str(claim.rule.unnamed))
        queries.append(about + "\n".join(["(set-logic ALL)", *lines, "(check-sat)", ""]))
    head = comment(
        ";", banner(locked), "Each query asks for a counterexample to one rule, so `unsat` says that it holds."
    )
    head += comment(";", *(f"Left out: {entry}" for entry in export.left_out))
    export.text = head + "\n" + "\n(reset)\n\n".join(queries)
    return export


def _query(rule: Rule) -> list[str]:
    check_plain(rule)
    if rule.left.flaw or rule.left.dtype is not rule.right.dtype:
        raise InexpressibleError("its left side is ill-formed, or its sides differ in type")
    if all(leaf.rank is not None for leaf in rule.variables):
        script = Script()
        broken = counterexample(script, rule)
        return [*script.lines, f"(assert {broken})"]
    if any(param.rank is not None for f in rule.functions() for param in f.params):
        raise InexpressibleError("a definition declares the shape of an operand whose rank is open")
    return _at_every_rank(inlined(rule))


def _agreement(script: Script, rule: Rule, index: Sequence[str]) -> str:
    left, right = (script.at(side, index) for side in (rule.left, rule.right))
    return f"(=> {left.defined} {all_of([right.defined, f'(= {left.value} {right.value})'])})"


def counterexample(script: Script, rule: Rule) -> str:
    """A formula that says that a directed rule fails. Its variables must have fixed ranks."""
    left, right = rule.left, rule.right
    assumed = [script.size(need) for need in requirements(left)]
    if rule.guard is not None:
        if rule.guard.flaw:
            return "false"
        # A guard has to be well-formed, defined in every part, and true.
        assumed += [*map(script.size, requirements(rule.guard)), *script.at(rule.guard, [])]
    same_shape = shapes.same(left.shape, right.shape) if not right.flaw and left.dtype is right.dtype else False
    if same_shape is False:
        return all_of(assumed)
    well_formed = [script.size(need) for need in (*requirements(right), same_shape)]
    claim = all_of([*well_formed, script.everywhere(left, lambda index: _agreement(script, rule, index))])
    return all_of([*assumed, f"(not {claim})"])


def _at_every_rank(rule: Rule) -> list[str]:
    """Broadcasting treats each axis alone, and elementwise operators each element: one of each stands for all."""
    tests = [tested(atom) for atom in conjuncts(rule.guard)]
    on_shapes = [test for test in tests if test.op in shapes.TESTS]
    on_values = [test for test in tests if test not in on_shapes]
    arrays = [rule.left, rule.right, *on_values, *(arg for test in on_shapes for arg in test.args)]
    for node in walk(*arrays):
        if node.op not in ("var", "literal") and OPS[node.op].family != "elementwise":
            raise InexpressibleError(f"SMT-LIB has no `{node.op}` on arrays of any rank")
        if node.op == "var" and node.shape and (node.rank is not None or len(node.shape) > 1):
            raise InexpressibleError("SMT-LIB cannot mix arrays of any rank with those that have named axes")
    script, axis = Script(one_element=True), _OneAxis()
    assumed = [axis.broadcasts(rule.left), *(axis.test(test) for test in on_shapes)]
    held = [part for test in on_values for part in script.at(test, [])]
    same_shape = all_of([axis.broadcasts(rule.right), axis.same(rule.left, rule.right)])
    claim = all_of([same_shape, f"(=> {all_of(held)} {_agreement(script, rule, [])})"])
    return [*axis.lines, *script.lines, f"(assert {all_of(assumed)})", f"(assert (not {claim}))"]


class _OneAxis:
    """One axis of a broadcast. Each run of axes has a size there, or is absent, which counts as a size of 1."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.runs: dict[Term, str] = {}

    def _runs(self, term: Term) -> list[str]:
        found = dict.fromkeys(run for leaf in variables(term) for run in leaf.shape if isinstance(run, Term))
        for run in (run for run in found if run not in self.runs):
            name = self.runs[run] = symbol(run)
            self.lines += [f"(declare-fun {name} () Int)", f"(declare-fun {name}.present () Bool)"]
            self.lines.append(f"(assert (ite {name}.present (<= 0 {name}) (= {name} 1)))")
        return [self.runs[run] for run in found]

    def size(self, term: Term) -> str:
        result = "1"
        for name in self._runs(term):
            result = name if result == "1" else f"(ite (= {name} 1) {result} {name})"
        return result

    def absent(self, term: Term) -> str:
        return all_of(f"(not {name}.present)" for name in self._runs(term))

    def broadcasts(self, term: Term) -> str:
        names = self._runs(term)
        return all_of(f"(or (= {name} 1) (= {name} {self.size(term)}))" for name in names if len(names) > 1)

    def same(self, a: Term, b: Term) -> str:
        return f"(and (= {self.size(a)} {self.size(b)}) (= {self.absent(a)} {self.absent(b)}))"

    def test(self, query: Term) -> str:
        a, b = query.args
        fits = (
            f"(and (or (= {self.size(a)} 1) (= {self.size(a)} {self.size(b)})) (=> {self.absent(b)} {self.absent(a)}))"
        )
        return all_of([self.broadcasts(a), self.broadcasts(b), fits if query.op == "fits" else self.same(a, b)])
