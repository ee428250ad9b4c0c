"""Matching the left side of one typed rule, and building its right side."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from rulewright.ir import shapes, sizes
from rulewright.ir.dtypes import INTEGER
from rulewright.ir.formula import is_size
from rulewright.ir.sizes import as_term, is_run
from rulewright.ir.term import Dim, Shape, Term, size_names, variables, walk
from rulewright.ops import OPS
from rulewright.ops.build import NONE, make
from rulewright.rewrite.fold import UNIFORM_OPS, fold, is_out_of_range
from rulewright.rewrite.graph import arrays, uniform
from rulewright.rules.rule import Rule

Binding: TypeAlias = dict[Term, Term]
Registers: TypeAlias = tuple[Term, ...]
# The forms that a subterm may take, each with its array operands. In an e-graph there are several.
Forms: TypeAlias = Callable[[Term, str], Iterable[tuple[Term, tuple[Term, ...]]]]
# What a check asks of a register: an operator, a type and rank, the term of another register, or a uniform value.
_NODE, _VARIABLE, _SAME, _UNIFORM = range(4)
# Bounds the work on a pattern with very many commutative operators.
_MOST_PARTIAL_MATCHES = 512
# Bounds the memory that a long-lived rule keeps for the sizes that it has solved.
_MOST_REMEMBERED = 1000
_ARITHMETIC = frozenset({"add", "sub", "mul", "div", "neg", "abs", "exp", "log"})


def only_form(term: Term, op: str) -> Iterable[tuple[Term, tuple[Term, ...]]]:
    return ((term, arrays(term)),) if term.op == op else ()


class _Check(NamedTuple):
    kind: int
    at: int
    pattern: Term
    # For _NODE, whether to try the operands swapped; for _VARIABLE, the rank or -1; for _SAME, the register to equal;
    # for _UNIFORM, whether only a literal will do.
    detail: int = 0


class RuleMatcher:
    """A left side as a list of checks on registers. Matching an operator appends the node and its operands.

    `commuted` names the operators whose operands may match in either order.
    """

    def __init__(self, rule: Rule, commuted: frozenset[str]) -> None:
        self.rule = rule
        self.checks: list[_Check] = []
        self.variables: dict[Term, int] = {}
        # For each operator, the register of the subterm and that of the form that matched.
        self.nodes: list[tuple[int, int]] = []
        self._sized: list[tuple[Term, int]] = []
        self._deferred: list[tuple[Term, int]] = []
        self._plan(commuted)
        # A size may stand as an operand, as the start of a `dynamic_slice` does.
        self._offsets = [(node, at) for node, at in self._deferred if node.dtype is INTEGER and _names_in(node)]
        self._names = size_names(*rule.terms)
        self._right = walk(rule.right)
        self._solved: dict[tuple[object, ...], Binding | None] = {}
        self._shaped = any(v.shape != (sizes.axes(v.name),) for v in self.variables) or _shares_runs(self.variables)

    def _plan(self, commuted: frozenset[str]) -> None:
        left = self.rule.left
        valued = {n for n in walk(left, stop=lambda n: n.op.endswith("_like") and n is not left) if n.op == "var"}
        seen: dict[Term, int] = {}
        queue, count = [(left, 0)], 1
        uniforms: list[tuple[Term, int]] = []
        # A variable under an arithmetic operator has that operator's type, so there is nothing to check.
        typed = {
            arg
            for node in walk(left)
            if node.op in _ARITHMETIC
            for arg in node.args
            if arg.shape == (sizes.axes(arg.name),)
        }
        for node, at in queue:
            if node in seen:
                self.checks.append(_Check(_SAME, at, node, seen[node]))
                continue
            seen[node] = at
            if node.op == "var":
                self.variables[node] = at
                if node not in typed:
                    self.checks.append(_Check(_VARIABLE, at, node, -1 if node.rank is None else node.rank))
            elif (value := uniform(node)) is not None and (node.op == "literal" or (at and _is_plain(node, valued))):
                self.checks.append(_Check(_UNIFORM, at, value, node.op == "literal"))
                uniforms += [] if node.op == "literal" else [(node, at)]
            elif (at or not node.args) and node.rank == 0 and not variables(node):
                self._deferred.append((node, at))
            else:
                operands = arrays(node)
                self.checks.append(_Check(_NODE, at, node, node.op in commuted and operands[0] is not operands[1]))
                self.nodes.append((at, count))
                self._sized += [(node, count)] if len(operands) < len(node.args) else []
                queue += [(operand, count + 1 + i) for i, operand in enumerate(operands)]
                count += 1 + len(operands)
        for node, at in uniforms:
            self._note_uniform(node, at)

    def _note_uniform(self, node: Term, at: int) -> None:
        """Zeros are zeros however they are written, so only the shape is left to compare."""
        if node.op == "broadcast_to":
            self._sized.append((node, at))
        elif node.args[0].op == "var" and node.args[0] not in self.variables:
            self.variables[node.args[0]] = at
        else:
            self._deferred.append((node, at))

    def matches(self, subject: Term, forms: Forms = only_form, root: Forms = only_form) -> list[Registers]:
        """Every way in which the operators and ranks of the pattern fit `subject`."""
        states: list[Registers] = [(subject,)]
        for kind, at, pattern, detail in self.checks:
            if kind == _NODE:
                states = _descend(states, at, pattern, detail, forms if at else root)
            elif kind == _VARIABLE:
                states = [s for s in states if s[at].dtype is pattern.dtype and detail in (len(s[at].shape), -1)]
            elif kind == _SAME:
                states = [s for s in states if s[at] is s[detail]]
            elif detail:
                states = [s for s in states if s[at] is pattern]
            else:
                states = [s for s in states if s[at].op in UNIFORM_OPS and uniform(s[at]) is pattern]
            if not states:
                break
        return states

    def bind(self, registers: Registers) -> Binding | None:
        """What each variable and size stands for; None unless the shapes are known to be as the rule declares."""
        binding = {variable: registers[at] for variable, at in self.variables.items()}
        if self._shaped or self._sized or self._offsets:
            key: tuple[object, ...] = (
                *[t.shape for t in binding.values()],
                *[_extents(p, registers[at]) for p, at in self._sized],
            )
            if self._offsets:
                key += tuple(registers[at] for _, at in self._offsets)
            try:
                solved = self._solved[key]
            except KeyError:
                if len(self._solved) > _MOST_REMEMBERED:
                    self._solved.clear()
                solved = self._solved[key] = self._sizes(binding, registers)
            if solved is None:
                return None
            binding.update(solved)
        elif self._names:
            return None
        for node, at in self._deferred:
            built, found = build(node, binding), registers[at]
            if built is not found and not (node.op.endswith("_like") and _is_shape(built, found.shape)):
                return None
        return binding

    def right(self, binding: Binding, exact: bool) -> Term | None:
        """None if it would bring together constants whose result the type cannot hold."""
        if self.rule.right in binding:
            return binding[self.rule.right]
        built = dict(binding)
        for node in self._right:
            if node not in built:
                built[node] = build_node(node, tuple([built[arg] for arg in node.args]), exact)
                if is_out_of_range(built[node]):
                    return None
        return built[self.rule.right]

    def _sizes(self, binding: Binding, registers: Registers) -> Binding | None:
        equations: list[tuple[Dim, Dim]] = []
        runs: dict[Dim, Shape] = {}
        for variable, term in binding.items():
            pairs = aligned(variable.shape, term.shape, runs)
            if pairs is None:
                return None
            equations += pairs
        for node, at in self._sized:
            pairs = _size_equations(node, registers[at])
            if pairs is None:
                return None
            equations += pairs
        offsets = [(node, registers[at]) for node, at in self._offsets]
        equations += [
            (node, shapes.read_size(term)) for node, term in offsets if term.dtype is INTEGER and is_size(term)
        ]
        solved = _solve(equations, binding)
        if solved is None or not all(name in solved for name in self._names):
            return None
        # A size name stands for no negative number, and a slice bound may be one.
        dims = {dim for term in registers for dim in term.shape}
        sized = (value for name, value in solved.items() if name.op == "size")
        return solved if all(value in dims or sizes.is_nonnegative(value) for value in sized) else None


def _is_shape(term: Term, shape: Shape) -> bool:
    return not term.flaw and term.shape == shape


def _is_plain(node: Term, valued: set[Term]) -> bool:
    operand = node.args[0]
    if node.op == "broadcast_to":
        return operand.op == "literal"
    return operand.op == "var" or valued.issuperset(variables(operand))


def _shares_runs(leaves: Iterable[Term]) -> bool:
    dims = [dim for leaf in leaves for dim in leaf.shape]
    return len(set(dims)) < len(dims)


def _descend(states: list[Registers], at: int, pattern: Term, swap: int, forms: Forms) -> list[Registers]:
    found: list[Registers] = []
    for state in states:
        for node, operands in forms(state[at], pattern.op):
            if node.dtype is not pattern.dtype or len(node.args) != len(pattern.args):
                continue
            if node.attrs == pattern.attrs or _same_axes(pattern, node):
                found.append((*state, node, *operands))
                if swap and operands[0] is not operands[1]:
                    found.append((*state, node, operands[1], operands[0]))
    return found[:_MOST_PARTIAL_MATCHES]


def _same_axes(pattern: Term, node: Term) -> bool:
    """At an unknown rank a pattern's axes stay as written, while the subject's are in normal form."""
    if pattern.attrs.axis is None or pattern.args[0].rank is not None or node.args[0].rank is None:
        return False
    return make(node.op, node.args, pattern.attrs) is node


def _extents(pattern: Term, node: Term) -> tuple[object, ...]:
    """All that `_size_equations` reads of a node."""
    if pattern.op in ("reshape", "broadcast_to", "eye", "arange"):
        return node.shape
    operands = arrays(node)
    return operands and operands[0].shape, node.attrs.axis, node.args[len(operands) :]


def aligned(declared: Shape, actual: Shape, runs: dict[Dim, Shape]) -> list[tuple[Dim, Dim]] | None:
    """The declared sizes paired with the actual ones. A run takes the axes that are left over."""
    run = next((at for at, dim in enumerate(declared) if is_run(dim)), None)
    if run is not None:
        end = len(actual) - (len(declared) - run - 1)
        if end < run or runs.setdefault(declared[run], actual[run:end]) != actual[run:end]:
            return None
        declared, actual = declared[:run] + declared[run + 1 :], actual[:run] + actual[end:]
    if len(declared) != len(actual) or any(map(is_run, actual)):
        return None
    return list(zip(declared, actual, strict=True))


def _size_equations(pattern: Term, node: Term) -> list[tuple[Dim, Dim]] | None:
    first = len(arrays(pattern))
    wanted = pattern.args[first:]
    if pattern.op in ("reshape", "broadcast_to", "eye", "arange"):
        # The real shape, since a program may leave a size for `reshape` to work out.
        if node.rank != len(wanted):
            return None
        pairs = list(zip(wanted, node.shape, strict=True))
        given = [(w, dim) for w, dim in pairs if not (pattern.op == "reshape" and w is as_term(-1))]
        return None if len(given) < len(pairs) and not all(sizes.lt(0, d) is True for _, d in given) else list(given)
    found = node.args[first:]
    if pattern.op == "slice" and all(step in (NONE, as_term(1)) for step in (wanted[2], found[2])):
        left_out = (as_term(0), as_term(shapes.dim_at(node.args[0], node.axis)), as_term(1))
        found = tuple(default if given is NONE else given for given, default in zip(found, left_out, strict=True))
        if any(w is NONE and given is not default for w, given, default in zip(wanted, found, left_out, strict=True)):
            return None
    elif any((w is NONE) != (given is NONE) for w, given in zip(wanted, found, strict=True)):
        return None
    return [(w, shapes.read_size(given)) for w, given in zip(wanted, found, strict=True) if w is not NONE]


def _solve(equations: Sequence[tuple[Dim, Dim]], arrays: Binding) -> Binding | None:
    """Values of the pattern's names under which every equation is known to hold."""
    solved: Binding = {}
    hard = []
    for wanted, actual in equations:
        if isinstance(wanted, int):
            if wanted != actual:
                return None
        elif wanted.op not in ("size", "index"):
            hard.append((wanted, actual))
        elif solved.setdefault(wanted, value := as_term(actual)) is not value:
            return None
    while any(_solve_for_one(wanted, actual, solved, arrays) for wanted, actual in hard):
        continue
    for wanted, actual in hard:
        if not solved.keys() >= set(_names_in(wanted)) or _size_value(wanted, {**arrays, **solved}) != actual:
            return None
    return solved


def _names_in(term: Term) -> list[Term]:
    return [node for node in walk(term) if node.op in ("size", "index")]


def _solve_for_one(wanted: Term, actual: Dim, solved: Binding, arrays: Binding) -> bool:
    """Guess the one open name of an equation as if it were linear. The guess is checked afterwards."""
    unknown = [name for name in _names_in(wanted) if name not in solved]
    if len(unknown) != 1:
        return False
    at_zero, at_one = (_size_value(wanted, {**arrays, **solved, unknown[0]: as_term(x)}) for x in (0, 1))
    slope = sizes.sub(at_one, at_zero)
    if slope == 0:
        return False
    solved[unknown[0]] = as_term(sizes.floordiv(sizes.sub(actual, at_zero), slope))
    return True


def _size_value(size: Term, binding: Binding) -> Dim:
    return shapes.read_size(build(size, binding))


def build(pattern: Term, binding: Binding) -> Term:
    """A part of a rule under a binding, with constants folded."""
    built = dict(binding)
    for node in walk(pattern):
        if node not in built:
            built[node] = build_node(node, tuple([built[arg] for arg in node.args]), True)
    return built[pattern]


def build_node(node: Term, args: tuple[Term, ...], exact: bool) -> Term:
    if not args:
        return node
    first = len(arrays(node))
    if first < len(args):
        args = (*args[:first], *(a if a is NONE or not a.args else as_term(shapes.read_size(a)) for a in args[first:]))
    term = make(node.op, args, node.attrs)
    foldable = args[0].op in UNIFORM_OPS or node.op in UNIFORM_OPS or OPS[node.op].family == "query"
    return fold(term, exact) if foldable else term
