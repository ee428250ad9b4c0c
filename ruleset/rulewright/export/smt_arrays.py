"""Terms in SMT-LIB. An array is a function from its indices to an element, beside one that says if that is defined."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from rulewright.export import smt_scalars as scalars
from rulewright.export.result import InexpressibleError
from rulewright.ir import shapes, sizes
from rulewright.ir.dtypes import BOOL, REAL
from rulewright.ir.formula import counter, first_level, is_counter, is_size, level_of
from rulewright.ir.term import Dim, Shape, Term, walk
from rulewright.ops import OPS
from rulewright.ops.build import substitute
from rulewright.ops.expand import definition
from rulewright.ops.formulas import has_formula, index_formula, parts
from rulewright.rules.rule import tested

# SMT-LIB has no loops, so each point of one is written out.
_MOST_POINTS = 512
_DIVISIONS = frozenset({"div", "floordiv", "mod", "tdiv", "tmod"})


class Element(NamedTuple):
    value: str
    defined: str = "true"


def all_of(claims: Iterable[str]) -> str:
    kept = list(dict.fromkeys(claim for claim in claims if claim != "true"))
    if len(kept) > 1:
        return f"(and {' '.join(kept)})"
    return kept[0] if kept else "true"


def _either(condition: str, first: Element, second: Element) -> Element:
    return Element(*(a if a == b else f"(ite {condition} {a} {b})" for a, b in zip(first, second, strict=True)))


def applied(name: str, index: Sequence[str]) -> str:
    return f"({name} {' '.join(index)})" if index else name


def _is_small(dims: Sequence[Dim]) -> bool:
    known = [dim for dim in dims if isinstance(dim, int)]
    return len(known) == len(dims) and math.prod(known) <= _MOST_POINTS


def positions(node: Term, dims: Sequence[Dim]) -> list[tuple[str, ...]]:
    """Every index of a box that `node` has to write out."""
    if not _is_small(dims):
        raise InexpressibleError(f"SMT-LIB has no `{node.op}` over a length that is unknown or large")
    return list(itertools.product(*(map(str, range(dim)) for dim in dims if isinstance(dim, int))))


def symbol(leaf: Term) -> str:
    """A dot keeps a name apart from the solver's own, and any letter outside ASCII is written as its number."""
    letters = (c if c.isascii() and (c.isalnum() or c == "_") else f"%{ord(c):x}%" for c in leaf.name)
    return f"{leaf.op}.{''.join(letters)}"


class Script:
    """With `one_element`, every array is taken at one position, and so has no indices."""

    def __init__(self, one_element: bool = False) -> None:
        self.one_element = one_element
        self.lines: list[str] = []
        self.names: dict[Term, Element] = {}

    def shape(self, term: Term) -> Shape:
        return () if self.one_element else term.shape

    def size(self, dim: Dim | bool) -> str:
        return self.at(sizes.as_term(dim), []).value

    def indices(self, term: Term) -> list[str]:
        return [f"i{axis}" for axis in range(len(self.shape(term)))]

    def everywhere(self, term: Term, claim: Callable[[Sequence[str]], str]) -> str:
        """That a claim about an index holds at every element of `term`."""
        if _is_small(self.shape(term)):
            return all_of(map(claim, positions(term, self.shape(term))))
        index = self.indices(term)
        if (body := claim(index)) == "true":
            return body
        inside = all_of(f"(< (- 1) {i} {self.size(dim)})" for i, dim in zip(index, term.shape, strict=True))
        return f"(forall ({' '.join(f'({i} Int)' for i in index)}) (=> {inside} {body}))"

    def at(self, term: Term, index: Sequence[str]) -> Element:
        if term not in self.names:
            for node in walk(term, stop=lambda node: node in self.names or OPS[node.op].family == "query"):
                if node not in self.names and node.op != "none":
                    self.names[node] = self.define(node)
        value, defined = self.names[term]
        return Element(applied(value, index), defined if defined == "true" else applied(defined, index))

    def define(self, node: Term) -> Element:
        """Write a node's functions, and return their names."""
        index, sort = self.indices(node), scalars.sort(node.dtype)
        if node.op == "literal":
            return Element(scalars.constant(node.value, node.dtype))
        if node.op in ("var", "size", "index"):
            self.lines.append(f"(declare-fun {symbol(node)} ({' '.join(['Int'] * len(index))}) {sort})")
            self.lines += [f"(assert (<= 0 {symbol(node)}))"] if node.op == "size" else []
            return Element(symbol(node))
        value, defined = self.element(node, index)
        name, parameters = f"t{len(self.lines)}", " ".join(f"({i} Int)" for i in index)
        self.lines.append(f"(define-fun {name} ({parameters}) {sort} {value})")
        if defined == "true":
            return Element(name)
        self.lines.append(f"(define-fun {name}.defined ({parameters}) Bool {defined})")
        return Element(name, f"{name}.defined")

    def element(self, node: Term, index: list[str]) -> Element:
        record = OPS[node.op]
        if (body := definition(node)) is not None:
            return self.at(body, index)
        if node.op == "sqrt" and node.dtype is REAL:
            return self._root(node, index)
        if record.family == "elementwise":
            return self.elementwise(node, self._operands(node, index))
        if record.family == "query":
            return Element(self.size(shapes.read_query(node)))
        if (test := tested(node)) is not node and test.dtype is BOOL:
            # A quantifier serves at any size, where a loop would have to be written out.
            holds = self.everywhere(test, lambda spot: self.at(test, spot).value)
            return Element(holds, self.everywhere(test, lambda spot: self.at(test, spot).defined))
        if has_formula(node):
            return self._formula(node, index)
        raise InexpressibleError(f"SMT-LIB has no `{node.op}`")

    def _operands(self, node: Term, index: Sequence[str]) -> list[Element]:
        """The elements that an elementwise operator reads."""
        found = []
        for arg in node.args:
            start = len(index) - len(self.shape(arg))
            axes = zip(self.shape(arg), self.shape(node)[start:], index[start:], strict=True)
            found.append(self.at(arg, [self._stretched(*axis) for axis in axes]))
        return found

    def _stretched(self, own: Dim, whole: Dim, i: str) -> str:
        if own == 1:
            return "0"
        return i if own == whole else f"(ite (= {self.size(own)} 1) 0 {i})"

    def _root(self, node: Term, index: list[str]) -> Element:
        name = f"root{len(self.lines)}"

        def law(spot: Sequence[str]) -> str:
            x, root = self.at(node.args[0], spot).value, applied(name, spot)
            return f"(=> (<= 0.0 {x}) (and (<= 0.0 {root}) (= (* {root} {root}) {x})))"

        self.lines.append(f"(declare-fun {name} ({' '.join(['Int'] * len(index))}) Real)")
        self.lines.append(f"(assert {self.everywhere(node, law)})")
        x = self.at(node.args[0], index)
        return Element(applied(name, index), all_of([x.defined, f"(<= 0.0 {x.value})"]))

    def _formula(self, node: Term, index: list[str]) -> Element:
        formula = index_formula(node)
        if all(is_size(extent) for part in parts(formula) if part.op == "loop" for extent in part.args[1:]):
            return self._part(node, formula, index)
        # The length of a loop depends on the position, as in `cumsum`, so each position has a formula of its own.
        result = Element(scalars.constant(0, node.dtype))
        for spot in positions(node, node.shape):
            is_here = all_of(f"(= {i} {at})" for i, at in zip(index, spot, strict=True))
            result = _either(is_here, self._part(node, formula, spot), result)
        return result

    def _part(self, node: Term, part: Term, counters: Sequence[str]) -> Element:
        """A part of a node's index formula, with the text of each counter in scope."""
        if is_size(part):
            return Element(self.size(part))
        if is_counter(part):
            return Element(counters[level_of(part)])
        if part.op == "read":
            return self.at(part.args[0], [self._part(node, i, counters).value for i in part.args[1:]])
        if part.op == "loop":
            return self._loop(node, part, counters)
        if (body := definition(part)) is not None:
            return self._part(node, body, counters)
        xs = [self._part(node, arg, counters) for arg in part.args]
        if part.op == "regardless":
            return Element(xs[0].value)
        if part.op == "provided":
            return Element(xs[1].value, all_of([*xs[0], xs[1].defined]))
        return self.elementwise(part, xs)

    def _loop(self, node: Term, loop: Term, counters: Sequence[str]) -> Element:
        step, dtype = loop.name, loop.dtype
        if dtype.is_float and step in ("add", "mul"):
            raise InexpressibleError("the order of a sum or product of floats is not specified")
        known = {counter(level): sizes.as_term(int(i)) for level, i in enumerate(counters) if i.isdigit()}
        spots = positions(node, [shapes.read_size(substitute(extent, known)) for extent in loop.args[1:]])
        if not spots:
            return Element(scalars.constant(step in ("mul", "minimum"), dtype))
        xs = [self._part(node, loop.args[0], [*counters[: first_level(loop)], *spot]) for spot in spots]
        # A function, since some operators name an operand twice.
        name, sort = f"{step}{len(self.lines)}", scalars.sort(dtype)
        self.lines.append(
            f"(define-fun {name} ((a {sort}) (b {sort})) {sort} {scalars.operation(step, dtype, 'a', 'b')})"
        )
        return Element(reduce(lambda a, b: f"({name} {a} {b})", (x.value for x in xs)), all_of(x.defined for x in xs))

    def elementwise(self, node: Term, xs: list[Element]) -> Element:
        """An elementwise operator on these elements of its operands."""
        op, dtype = node.op, node.args[-1].dtype
        values, defined = [x.value for x in xs], "true"
        if op in ("zeros_like", "ones_like"):
            return Element(scalars.constant(op == "ones_like", dtype))
        if op == "where":
            chosen = _either(values[0], xs[1], xs[2])
            return Element(chosen.value, all_of([xs[0].defined, chosen.defined]))
        if op == "cast":
            value, defined = scalars.cast(values[0], dtype, node.dtype)
        elif op == "pow":
            exponent = node.args[1].value if node.args[1].op == "literal" else None
            value, defined = scalars.power(values[0], exponent, dtype)
        else:
            value = scalars.operation(op, dtype, *values)
            if op in _DIVISIONS and not dtype.is_float:
                defined = f"(distinct {values[1]} {scalars.constant(0, dtype)})"
        return Element(value, all_of([*(x.defined for x in xs), defined]))
