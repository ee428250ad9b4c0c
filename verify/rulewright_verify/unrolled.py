"""A rule written out element by element at some small sizes, for a second solver.

The script comes from the SMT-LIB export. It passes through neither the normal form, the lemmas nor the argument about
ranks, so a fault in those can show as `sat`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from random import Random

from rulewright.export.result import InexpressibleError, comment
from rulewright.export.smtlib import counterexample
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Dim, variables, walk
from rulewright.ops import OPS
from rulewright.ops.build import substitute, var
from rulewright.ops.traits import is_elementwise
from rulewright.rules.instances import instances
from rulewright.rules.rule import Rule, conjuncts, tested
from rulewright_verify.prove import Budget, smtlib
from rulewright_verify.prove.problem import size_condition
from rulewright_verify.prove.solver import Solver
from rulewright_verify.refute.layouts import Layouts
from rulewright_verify.rings import is_ring_identity
from rulewright_verify.smt_unknowns import WithUnknowns

# How many layouts are drawn, of which those at which the rule applies are candidates.
_DRAWS = 120
# The most ordinary cases. One with empty arrays is added, and one in which the shapes differ.
_CASES = 4
# The most elements of an array in a case, unless every case has more.
_ELEMENTS_IF_POLYNOMIAL = 12
# Solvers are far slower on a rule that divides, compares or rounds.
_ELEMENTS_OTHERWISE = 4
# A rule about any axes is taken at the first of these ranks at which it applies, among this many choices.
_RANKS, _CHOICES = (3, 4, 5), 2_000
_INSTANCES, _CASES_OF_INSTANCE = 8, 2
# The solver's work, in seconds, for learning whether a rule holds whatever its unknown functions are.
_SCREENING = 2.0


def unrolled(rule: Rule) -> list[str]:
    """Scripts that are `sat` if a directed rule fails at the sizes that they name.

    Raises InexpressibleError if there are none whose answers would say anything about the rule.
    """
    scripts = []
    for about, case in _cases_of_instances(rule) if rule.is_schema else _cases(rule):
        script = WithUnknowns()
        fails = counterexample(script, case)
        text = comment(";", about) + "\n".join([*script.lines, f"(assert {fails})", ""])
        if script.unknowns and not _is_unsatisfiable(text):
            functions = ", ".join(dict.fromkeys(f"`{op}`" for op in script.unknowns.values()))
            raise InexpressibleError(f"SMT-LIB lacks {functions}, and taking that as unknown leaves the rule open")
        scripts.append(f"(set-logic ALL)\n{text}(check-sat)\n")
    if not scripts:
        raise InexpressibleError("no small sizes were found at which it applies")
    return scripts


def _is_unsatisfiable(text: str) -> bool:
    solver = Solver(Budget(_SCREENING, by_clock=False))
    return solver.check(smtlib.Script(text, {}), "", _SCREENING, "tactics").status == "unsat"


def _cases_of_instances(rule: Rule) -> Iterator[tuple[str, Rule]]:
    """Cases from a few of the instances of a rule about any axes that have a low rank."""
    for rank in _RANKS:
        if found := list(instances(rule, rank, limit=_CHOICES)):
            break
    for instance, choice in Random(0).sample(found, min(len(found), _INSTANCES)):
        values = [f"{leaf.name} = {_shown(value)}" for leaf, value in choice.values.items()]
        yield from ((", ".join([*values, about]), case) for about, case in _cases(instance)[:_CASES_OF_INSTANCE])


def _shown(value: int | tuple[Dim, ...]) -> str:
    if isinstance(value, int):
        return str(value)
    return f"[{', '.join(str(entry) if isinstance(entry, int) else entry.name for entry in value)}]"


def _cases(rule: Rule) -> list[tuple[str, Rule]]:
    """The rule at some layouts that pass the guard's conditions on sizes, each after a description."""
    cases = dict(_layouts(rule))
    elements = {about: _most_elements(case) for about, case in cases.items()}
    fewest = min(filter(None, elements.values()), default=0)
    if _is_pointwise(rule):
        chosen = [about for about in cases if elements[about] == fewest][:1]
    else:
        most = _ELEMENTS_IF_POLYNOMIAL if is_ring_identity(rule) else _ELEMENTS_OTHERWISE
        small = [about for about in cases if elements[about] <= max(most, fewest)]
        # An empty array, such as a slice that misses, hides most faults and shows a few.
        ranked = sorted(small, key=lambda about: sum(0 in node.shape for node in walk(cases[about].left)))
        chosen = ranked[:_CASES] + ranked[-1:]
        # Axes of size 1 hide faults too, so one case has none but those that are declared, however large that makes it.
        roomy = [about for about, case in cases.items() if _short_axes(case) == _short_axes(rule)]
        chosen += [] if set(roomy) & set(chosen) else sorted(roomy, key=elements.__getitem__)[:1]
    # Where the shapes differ there are no values to compare, so the size of the case does not matter.
    chosen += [about for about, case in cases.items() if case.right.flaw or case.left.shape != case.right.shape][:1]
    return [(about, cases[about]) for about in dict.fromkeys(chosen)]


def _short_axes(rule: Rule) -> int:
    return sum(dim in (0, 1) for leaf in rule.variables for dim in leaf.shape)


def _is_pointwise(rule: Rule) -> bool:
    """Whether the rule and its guard treat each element alone, so that more elements would only repeat the question."""
    on_values = [test for test in map(tested, conjuncts(rule.guard)) if OPS[test.op].family != "query"]
    return not rule.sizes and all(map(is_elementwise, [rule.left, rule.right, *on_values]))


def _layouts(rule: Rule) -> Iterator[tuple[str, Rule]]:
    layouts = Layouts(rule, Random(0))
    for _ in range(_DRAWS):
        shapes, sizes = layouts.draw()
        binding = {leaf: as_term(sizes[leaf.name]) for leaf in rule.sizes}
        binding |= {leaf: var(leaf.name, leaf.dtype, shapes[leaf.name]) for leaf in rule.variables}
        left, right = substitute(rule.left, binding), substitute(rule.right, binding)
        guard = rule.guard and substitute(rule.guard, binding)
        if not left.flaw and (guard is None or size_condition(guard) is not False):
            about = [f"{name} has shape {shape}" for name, shape in shapes.items()]
            about += [f"{name} = {size}" for name, size in sizes.items()]
            yield ", ".join(about) or "There are no variables.", replace(rule, left=left, right=right, guard=guard)


def _most_elements(case: Rule) -> int:
    """The size of the largest array on the left, or 0 if a variable is empty."""
    counts = {node: prod(dim for dim in node.shape if isinstance(dim, int)) for node in walk(case.left)}
    return max(counts.values()) if all(counts[leaf] for leaf in variables(case.left)) else 0
