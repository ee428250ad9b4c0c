"""Proving a rule's guard from the facts. What is not known to be true does not hold."""

from __future__ import annotations

from rulewright.errors import IllFormedError
from rulewright.ir import shapes, sizes
from rulewright.ir.dtypes import INTEGER
from rulewright.ir.term import Term, variables, walk
from rulewright.ops import COMPARISONS, OPS
from rulewright.ops.build import inline, requirements
from rulewright.rewrite.analysis import MIRROR, Analysis
from rulewright.rewrite.graph import ELEMENTWISE, arrays
from rulewright.rewrite.match import Binding, build, build_node
from rulewright.rewrite.ranges import Bound, Range, compare, of_number, of_truth
from rulewright.rewrite.structure import claim, equates_matrices
from rulewright.rules.rule import Rule, conjuncts, tested

# How surely a guard holds: not known to, with floats read as reals, or of the floats themselves.
UNKNOWN, AS_REALS, CERTAIN = range(3)


class Guard:
    """The guard of one typed rule. `pins` holds the variables that it requires to have one value throughout."""

    def __init__(self, rule: Rule) -> None:
        self.pins: dict[Term, Bound] = {}
        self._bounds: list[tuple[Term, str, Range, Term]] = []
        self._fits: list[tuple[Term, Term, Term]] = []
        self._others: list[Term] = []
        # Conditions that the structure of matrices may decide.
        self.structural: list[Term] = []
        self._on_left = set(walk(rule.left))
        for condition in conjuncts(rule.guard):
            self._sort(condition)

    def _sort(self, condition: Term) -> None:
        """The commonest conditions are decided without building a term."""
        test = tested(condition)
        if test.op == "fits" and all(arg.op == "var" for arg in test.args):
            self._fits.append((test.args[0], test.args[1], condition))
            return
        if test.op in COMPARISONS:
            for op, (a, b) in ((test.op, test.args), (MIRROR[test.op], test.args[::-1])):
                if b.op != "literal" or not (bound := of_number(b.value)).defined:
                    continue
                if op == "eq" and a.op == "nnz" and a.attrs.axis is None and b.value == 0 and not a.dtype.is_word:
                    a = a.args[0]
                if a.op == "var":
                    self._bounds.append((a, op, bound, condition))
                    if op == "eq":
                        self.pins[a] = bound.low
                    return
        if claim(condition) or equates_matrices(condition):
            self.structural.append(condition)
        else:
            self._others.append(condition)

    def holds(self, binding: Binding, analysis: Analysis) -> int:
        """CERTAIN; AS_REALS if it holds with floats read as reals; or UNKNOWN."""
        verdict = CERTAIN
        hard = list(self._others)
        for variable, op, bound, condition in self._bounds:
            known = analysis.of(binding[variable])
            if known.defined and compare(op, known, bound):
                verdict = verdict if known.certain else AS_REALS
            elif analysis.stated:
                hard.append(condition)
            else:
                return UNKNOWN
        for condition in self.structural:
            built = build(condition, binding)
            kinds = {binding[variable].dtype.kind for variable in variables(condition)}
            if not built.flaw and kinds <= {"real", "float"} and analysis.structures.holds(built):
                verdict = AS_REALS if "float" in kinds else verdict
            else:
                hard.append(condition)
        for inner, outer, condition in self._fits:
            a, b = binding[inner].shape, binding[outer].shape
            if a and a != b and shapes.fits(a, b) is not True and (a, b) not in analysis.fitting:
                hard.append(condition)
        for condition in hard:
            truth = self._evaluate(condition, binding, analysis)
            if truth is None or not truth.defined or truth.low < 1:
                return UNKNOWN
            verdict = verdict if truth.certain else AS_REALS
        return verdict

    def _evaluate(self, condition: Term, binding: Binding, analysis: Analysis) -> Range | None:
        """The truth of a condition, or None unless it is known to be well-formed."""
        terms: Binding = {}
        ranges: dict[Term, Range] = {}
        well_formed = True
        for node in walk(condition):
            term = binding.get(node) or build_node(node, tuple(terms[arg] for arg in node.args), True)
            terms[node] = term
            if term.flaw:
                return None
            if node in binding or term.op != node.op or node.op == "call" or not node.args:
                ranges[node] = analysis.of(term)
            else:
                parts = [ranges[arg] for arg in arrays(node)]
                ranges[node] = _sizes_compared(node, term) or analysis.step(term, parts, as_reals=True)
            if node.args and node not in self._on_left:
                well_formed = well_formed and is_well_formed(term, analysis)
        is_open = ranges[condition].low < 1 or not ranges[condition].certain
        is_constant = is_open and all(analysis.of(terms[leaf]).const for leaf in variables(condition))
        if is_constant and (truth := analysis.truth(terms[condition])):
            return truth
        # What the caller states is well-formed.
        was_stated = terms[condition] in analysis.stated or terms[tested(condition)] in analysis.stated
        return ranges[condition] if well_formed or was_stated else None


def _sizes_compared(pattern: Term, term: Term) -> Range | None:
    """Bounds cannot show that `n <= n + 1`, but the arithmetic of sizes can."""
    if term.op not in COMPARISONS or term.args[0].dtype is not INTEGER:
        return None
    parts = walk(pattern, stop=lambda node: node.op in shapes.SIZE_LEAVES)
    if any(node.op not in shapes.SIZE_OPS or node.op in ("floordiv", "mod", "pow", "where") for node in parts):
        return None
    truth = shapes.read_size(term)
    return Range(*of_truth(truth), certain=True) if isinstance(truth, bool) else None


def is_well_formed(term: Term, analysis: Analysis) -> bool:
    if term.op == "call":
        return inline(term).rank is not None and not requirements(term)
    if any(arg.rank is None for arg in term.args):
        if term.op in ELEMENTWISE:
            return any(all(shapes.fits(a.shape, b.shape) is True for a in term.args) for b in term.args)
        whole = OPS[term.op].family == "reduction" and term.attrs.axis is None and term.op not in ("min", "max")
        return whole or term.op in ("fits", "same_shape", "ndim")
    needed: list[sizes.Condition] = []
    try:
        OPS[term.op].shape(term.args, term.attrs, lambda condition, problem: needed.append(condition))
    except IllFormedError:
        return False
    return all(c if isinstance(c, bool) else analysis.of(c).low >= 1 for c in needed)
