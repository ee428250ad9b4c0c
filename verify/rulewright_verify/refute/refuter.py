"""The search for a counterexample to one directed rule."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import product
from random import Random

from rulewright.ir.dtypes import BOOL
from rulewright.ir.numbers import Number
from rulewright.ir.term import Term, literal, variables, walk
from rulewright.ops import COMPARISONS, OPS
from rulewright.ops.build import apply
from rulewright.ops.expand import domain_tests
from rulewright.rules.rule import Rule
from rulewright_verify.claims import claimed
from rulewright_verify.reference import UNDEFINED, Element, array_of
from rulewright_verify.refute.clarity import CLEAR, clarity
from rulewright_verify.refute.edges import conversion_edges, count_edges
from rulewright_verify.refute.layouts import Layouts, Shape, element_count
from rulewright_verify.refute.matrices import Matrices
from rulewright_verify.refute.mentions import literals, nodes_of
from rulewright_verify.refute.positions import fill_positions, lengths_indexed
from rulewright_verify.refute.shrink import shrink
from rulewright_verify.refute.steer import Steering
from rulewright_verify.refute.trial import Trial, bind_shapes, flat, is_past, is_witness, run_trial
from rulewright_verify.refute.values import STYLES, Values, as_element
from rulewright_verify.sample import Sample, flexible

# Amounts of work, in evaluated elements. One takes a few microseconds.
QUICK = 4_000
DEEP = 200_000
# Enough for a few trials at the sizes where a 16-bit count wraps.
EDGES = 2_000_000
# What choosing a layout costs.
_DRAW_WORK = 12
# The reference evaluator builds no larger array.
_MOST_ELEMENTS = 1_000_000
# How many layouts that passed the guard are kept to be used again.
_KEPT_LAYOUTS = 64
# What fills the arrays at an edge, in turn. A count is largest, or least, when all elements are alike.
_EDGE_STYLES = ("ones", "zeros", *["uniform"] * 16, "positive", "generic", "small")


class Refuter:
    """Runs trials and keeps what they showed. The same rule and seed give the same trials.

    `found` is the clearest counterexample so far, and `passed` counts the trials in which elements were compared.
    `witnessed`: some trial showed that the rule is not vacuous, with elements in the variables that are to be `filled`.
    With `undefined`, the variables hold some undefined elements. Without `grade`, `found` is simply the first.
    """

    def __init__(
        self, rule: Rule, *, seed: int = 0, largest: int = 6, undefined: bool = False, grade: bool = True
    ) -> None:
        self.rule, self.undefined, self.grade = claimed(rule), undefined, grade
        self.rng = Random(seed)
        self.layouts = Layouts(rule, self.rng, largest)
        edges = [edge for node in nodes_of(rule) if node.op == "cast" for edge in _edges_of(node)]
        self.values = Values(self.rng, [*literals(rule), *edges])
        self.leaves = self.layouts.leaves
        self.filled = flexible(self.leaves)
        self.positions = lengths_indexed(rule)
        self.needles = _needles(rule)
        self.matrices = Matrices(self.rule, self.rng)
        self.found: Trial | None = None
        self.clarity = -1
        self.passed = self.admitted = self.rounds = 0
        self.witnessed = False
        self._good_layouts: list[tuple[dict[str, Shape], dict[str, int]]] = []

    def run(self, work: int, deadline: float | None = None) -> Trial | None:
        """Search until the work is spent, `time.monotonic()` passes the deadline, or a counterexample is clear."""
        if self.clarity < CLEAR:
            for _ in self.trials(work, deadline):
                if self.clarity == CLEAR:
                    break
        return self.found

    def trials(self, work: int, deadline: float | None = None) -> Iterator[Trial]:
        spent = 0
        while spent < work and not is_past(deadline):
            shapes, sizes = self._layout()
            elements = element_count(shapes)
            spent += _DRAW_WORK
            # A rule with large literal sizes has no smaller input to offer.
            if elements > (work // 4 if self.admitted or work < DEEP else _MOST_ELEMENTS):
                continue
            trial = self._record(run_trial(self.rule, self.fill(shapes, sizes)))
            spent += trial.work + elements * (3 if self.rule.guard else 1) + self.matrices.work
            yield trial
            if not self.leaves and not sizes:
                return

    def try_edges(self, work: int, deadline: float | None = None) -> None:
        """Try the sizes at which a count wraps or rounds, each name in turn, until one gives a counterexample."""
        spent, largest = 0, min(work // 4, _MOST_ELEMENTS)
        for edge in count_edges(nodes_of(self.rule), self.positions):
            for style, (name, size) in product(_EDGE_STYLES, self.layouts.pins(edge, largest)):
                if self.found or spent >= work or is_past(deadline):
                    return
                shapes, sizes = self.layouts.draw_pinned(name, size)
                elements = element_count(shapes)
                spent += _DRAW_WORK
                if elements <= largest:
                    spent += elements + self._record(run_trial(self.rule, self.fill(shapes, sizes, style))).work

    def replay(self, samples: Iterable[Sample], vary: bool = True) -> list[Trial]:
        """Try inputs that came from elsewhere, such as a solver's models. Those that are malformed are dropped.

        With `vary`, other values are tried at the same layouts too.
        """
        trials = []
        for sample in samples:
            shapes = {name: array.shape for name, array in sample.inputs.items()}
            if (sizes := self._checked_sizes(shapes, sample.sizes)) is None:
                continue
            inputs = {}
            for leaf in self.leaves:
                elements = (self._element(x, leaf) for x in flat(sample.inputs[leaf.name]))
                inputs[leaf.name] = array_of(elements, shapes[leaf.name])
            trials.append(self._record(run_trial(self.rule, Sample(inputs, sizes))))
            if vary:
                self.explore(shapes, sizes, QUICK // 4)
        return trials

    def shrunk(self, deadline: float | None = None) -> Trial | None:
        """The counterexample, made small and plain."""
        return self.found and shrink(self.rule, self.found, deadline)

    def explore(self, shapes: dict[str, Shape], sizes: dict[str, int], work: int = QUICK) -> None:
        """Try values at one layout."""
        checked = self._checked_sizes(shapes, sizes)
        elements = element_count(shapes)
        if checked is None or elements > _MOST_ELEMENTS:
            return
        spent = 0
        while spent < max(work, min(8 * elements, DEEP)) and self.clarity < CLEAR:
            spent += _DRAW_WORK + elements + self._record(run_trial(self.rule, self.fill(shapes, checked))).work

    def fill(self, shapes: dict[str, Shape], sizes: dict[str, int], style: str = "") -> Sample:
        """A sample at one layout, steered to pass the guard."""
        rng = self.rng
        plain, style = bool(style), style or STYLES[self.rounds % len(STYLES)]
        varied = not plain and self.rounds >= len(STYLES) // 2
        self.rounds += 1
        inputs = {}
        seen: list[Number] = []
        for leaf in self.leaves:
            draw = self.values.source(rng.choice(STYLES) if varied and rng.random() < 0.25 else style, leaf.dtype)
            count, twist = math.prod(shapes[leaf.name]), rng.random() if varied else 1
            elements = [draw()] * count if twist < 0.08 else [draw() for _ in range(count)]
            if 0.08 <= twist < 0.2 and seen:
                # Ties and cancellations between variables.
                sign = rng.choice((1, -1))
                elements = [as_element(sign * seen[at % len(seen)], leaf.dtype) for at in range(count)]
            seen = elements or seen
            inputs[leaf.name] = array_of(elements, shapes[leaf.name])
        sample = Sample(inputs, sizes)
        fill_positions(self.positions, sample, rng, "last" if plain else "")
        self.matrices.shape(sample, varied)
        steering = Steering(sample, rng, self.values.any_source)
        if varied and self.needles and rng.random() < 0.3:
            steering.satisfy(rng.choice(self.needles), passes=1)
        if self.rule.guard:
            steering.satisfy(self.rule.guard)
        if self.undefined and (filled := [array for array in inputs.values() if array.size]):
            for array in rng.choices(filled, k=rng.choice((1, 1, 2))):
                array.flat[rng.randrange(array.size)] = UNDEFINED
        return sample

    def _layout(self) -> tuple[dict[str, Shape], dict[str, int]]:
        # Where few layouts are admitted, those that were are used again.
        if self._good_layouts and 3 * self.admitted < self.rounds and self.rng.random() < 0.5:
            return self.rng.choice(self._good_layouts)
        return self.layouts.draw()

    def _element(self, value: Element, leaf: Term) -> Element:
        if isinstance(value, Number):
            return as_element(value, leaf.dtype)
        return value if self.undefined and value is UNDEFINED else as_element(0, leaf.dtype)

    def _checked_sizes(self, shapes: dict[str, Shape], sizes: dict[str, int]) -> dict[str, int] | None:
        bound = bind_shapes(self.leaves, shapes)
        if bound is None:
            return None
        names = self.layouts.names
        checked = {name.name: bound[name][0] if name in bound else int(sizes.get(name.name, 0)) for name in names}
        return checked if all(checked[name.name] >= 0 for name in names if name.op == "size") else None

    def _record(self, trial: Trial) -> Trial:
        if trial.result == "outside":
            return trial
        inputs = trial.sample.inputs
        self.admitted += 1
        self.passed += trial.result == "pass"
        if is_witness(self.filled, trial):
            self.witnessed = True
            if len(self._good_layouts) < _KEPT_LAYOUTS:
                self._good_layouts.append(({name: array.shape for name, array in inputs.items()}, trial.sample.sizes))
        if trial.failed and self.clarity < CLEAR:
            grade = clarity(self.rule, trial) if self.grade else CLEAR
            if grade > self.clarity:
                self.found, self.clarity = trial, grade
        return trial


def _edges_of(cast: Term) -> list[Number]:
    """The edges of a conversion of elements, as values of its operand's type."""
    source = cast.args[0].dtype
    if source is BOOL or not variables(cast):
        return []
    return [as_element(edge, source) for edge in conversion_edges(cast)]


def _needles(rule: Rule) -> list[Term]:
    """Conditions that random values seldom meet: a tie, a zero divisor, the edge of a cast or of a domain."""
    pairs = []
    for node in walk(rule.left, rule.right):
        if node.op in (*COMPARISONS, "minimum", "maximum") and node.args[0].dtype is not BOOL:
            pairs.append((node.args[0], node.args[1]))
        elif node.op == "cast":
            pairs += [(node.args[0], literal(edge, node.args[0].dtype)) for edge in _edges_of(node)]
        elif domain := OPS[node.op].domain:
            pairs += [(node.args[0], test.args[1]) for test in domain_tests(node.args[0], domain)]
        elif OPS[node.op].partial and OPS[node.op].arity == 2 and OPS[node.op].family == "elementwise":
            # A power is undefined at a base of 0, and any other operator at a second operand of 0 or less.
            pairs.append((node.args[node.op != "pow"], literal(0, node.dtype)))
    ties = (apply("eq", *pair) for pair in pairs[:32] if variables(*pair))
    return [apply(scope, tie) for tie in ties for scope in ("any", "all")]
