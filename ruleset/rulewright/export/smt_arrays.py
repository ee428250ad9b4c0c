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
from rulewright.ir.dtypes import INTEGER, REAL
from rulewright.ir.term import Dim, Shape, Term, walk
from rulewright.ops import OPS

_MOST_SUMMANDS = 512
_FOLDS = {"sum": "add", "prod": "mul", "min": "minimum", "max": "maximum", "any": "or", "all": "and"}
_SCANS = {"cumsum": "add", "cumprod": "mul", "cummin": "minimum", "cummax": "maximum"}


class Element(NamedTuple):
    value: str
    defined: str = "true"


def all_of(parts: Iterable[str]) -> str:
    open_parts = list(dict.fromkeys(part for part in parts if part != "true"))
    return "true" if not open_parts else open_parts[0] if len(open_parts) == 1 else f"(and {' '.join(open_parts)})"


def _either(condition: str, first: Element, second: Element) -> Element:
    return Element(*(a if a == b else f"(ite {condition} {a} {b})" for a, b in zip(first, second, strict=True)))


def applied(name: str, index: Sequence[str]) -> str:
    return f"({name} {' '.join(index)})" if index else name


def positions(dims: Sequence[Dim]) -> list[tuple[str, ...]] | None:
    """Every index of a shape, if its sizes are numbers and it is small enough to write out."""
    known = [dim for dim in dims if isinstance(dim, int)]
    if len(known) < len(dims) or math.prod(known) > _MOST_SUMMANDS:
        return None
    return list(itertools.product(*([str(i) for i in range(dim)] for dim in known)))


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

    def in_range(self, term: Term, index: Sequence[str]) -> str:
        return all_of(
            f"(and (<= 0 {i}) (< {i} {self.size(dim)}))" for i, dim in zip(index, self.shape(term), strict=True)
        )

    def everywhere(self, term: Term, claim: Callable[[Sequence[str]], str]) -> str:
        """That a claim about an index holds at every element of `term`."""
        if (spots := positions(self.shape(term))) is not None:
            return all_of(map(claim, spots))
        index = self.indices(term)
        if (body := claim(index)) == "true":
            return body
        return f"(forall ({' '.join(f'({i} Int)' for i in index)}) (=> {self.in_range(term, index)} {body}))"

    def indices(self, term: Term) -> list[str]:
        return [f"i{axis}" for axis in range(len(self.shape(term)))]

    def at(self, term: Term, index: Sequence[str]) -> Element:
        if term not in self.names:
            is_query = OPS[term.op].family == "query"
            for node in [term] if is_query else walk(term, stop=lambda node: OPS[node.op].family == "query"):
                if node not in self.names and node.op != "none":
                    self.names[node] = self.define(node)
        value, defined = self.names[term]
        return Element(applied(value, index), defined if defined == "true" else applied(defined, index))

    def define(self, node: Term) -> Element:
        index, sort = self.indices(node), scalars.sort(node.dtype)
        if node.op == "literal":
            return Element(scalars.constant(node.value, node.dtype))
        if node.op in ("var", "size", "index"):
            name = symbol(node)
            self.lines.append(f"(declare-fun {name} ({' '.join(['Int'] * len(index))}) {sort})")
            self.lines += [f"(assert (<= 0 {name}))"] if node.op == "size" else []
            return Element(name)
        value, defined = self.element(node, index)
        name, parameters = f"t{len(self.lines)}", " ".join(f"({i} Int)" for i in index)
        self.lines.append(f"(define-fun {name} ({parameters}) {sort} {value})")
        self.lines += [] if defined == "true" else [f"(define-fun {name}.defined ({parameters}) Bool {defined})"]
        return Element(name, defined if defined == "true" else f"{name}.defined")

    def element(self, node: Term, index: list[str]) -> Element:
        family = OPS[node.op].family
        if family == "elementwise":
            return self._elementwise(node, index)
        if family == "query" and not self.one_element:
            if node.op in ("dim", "ndim"):
                return Element(self.size(shapes.read_size(node)))
            compare = shapes.fits if node.op == "fits" else shapes.same
            return Element(self.size(compare(node.args[0].shape, node.args[1].shape)))
        if node.op in _FOLDS:
            return self._reduction(node, index)
        if node.op in _SCANS:
            return self._scan(node, index)
        if node.op in ("matmul", "trace"):
            return self._product(node, index)
        if family == "structure":
            return self._structure(node, index)
        raise InexpressibleError(f"SMT-LIB has no `{node.op}`")

    def _spread(self, shape: Shape, whole: Shape, index: Sequence[str]) -> list[str]:
        """Where an operand of this shape is read, when it is broadcast to `whole`."""
        last = zip(shape, whole[len(whole) - len(shape) :], index[len(index) - len(shape) :], strict=True)
        return [
            "0" if dim == 1 else i if dim == full else f"(ite (= {self.size(dim)} 1) 0 {i})" for dim, full, i in last
        ]

    def operands(self, node: Term, index: Sequence[str]) -> list[Element]:
        """The elements that an elementwise operator reads."""
        return [self.at(arg, self._spread(self.shape(arg), self.shape(node), index)) for arg in node.args]

    def _elementwise(self, node: Term, index: list[str]) -> Element:
        op, dtype = node.op, node.args[-1].dtype
        if op in ("zeros_like", "ones_like"):
            return Element(scalars.constant(op == "ones_like", dtype))
        xs = self.operands(node, index)
        values, defined = [x.value for x in xs], "true"
        if op == "where":
            chosen = _either(values[0], xs[1], xs[2])
            return Element(chosen.value, all_of([xs[0].defined, chosen.defined]))
        if op == "cast":
            value, defined = scalars.cast(values[0], dtype, node.dtype)
        elif op == "pow":
            value, defined = scalars.power(
                values[0], node.args[1].value if node.args[1].op == "literal" else None, dtype
            )
        elif op == "sqrt" and dtype is REAL:
            value, defined = self._root(node, index), f"(<= 0.0 {values[0]})"
        else:
            value = scalars.operation(op, dtype, *values)
            if OPS[op].partial and op not in ("shl", "shr") and not dtype.is_float:
                defined = f"(distinct {values[1]} {scalars.constant(0, dtype)})"
        return Element(value, all_of([*(x.defined for x in xs), defined]))

    def _root(self, node: Term, index: list[str]) -> str:
        name = f"root{len(self.lines)}"

        def law(spot: Sequence[str]) -> str:
            x, root = self.at(node.args[0], spot).value, applied(name, spot)
            return f"(=> (<= 0.0 {x}) (and (<= 0.0 {root}) (= (* {root} {root}) {x})))"

        self.lines.append(f"(declare-fun {name} ({' '.join(['Int'] * len(index))}) Real)")
        self.lines.append(f"(assert {self.everywhere(node, law)})")
        return applied(name, index)

    def summands(self, node: Term, dims: Sequence[Dim]) -> list[tuple[str, ...]]:
        if (spots := positions(dims)) is None:
            raise InexpressibleError(f"SMT-LIB has no `{node.op}` over a length that is unknown or large")
        if node.dtype.is_float and OPS[node.op].accumulates and len(spots) > 1:
            raise InexpressibleError("the order of a sum or product of floats is not specified")
        return spots

    def _folded(self, node: Term, op: str, parts: list[Element]) -> Element:
        name = f"{op}{len(self.lines)}"
        # A function, since some operators name an operand twice.
        both = " ".join(f"({x} {scalars.sort(node.dtype)})" for x in "ab")
        self.lines.append(
            f"(define-fun {name} ({both}) {scalars.sort(node.dtype)} {scalars.operation(op, node.dtype, 'a', 'b')})"
        )
        values = [part.value for part in parts] or [scalars.constant(op in ("mul", "and"), node.dtype)]
        return Element(reduce(lambda a, b: f"({name} {a} {b})", values), all_of(part.defined for part in parts))

    def _reduction(self, node: Term, index: list[str]) -> Element:
        x = node.args[0]
        axes = list(range(len(x.shape)) if node.attrs.axis is None else node.attrs.axis)
        parts = []
        for position in self.summands(node, [x.shape[axis] for axis in axes]):
            kept = iter(i for axis, i in enumerate(index) if not (node.attrs.keepdims and axis in axes))
            parts.append(
                self.at(x, [position[axes.index(at)] if at in axes else next(kept) for at in range(len(x.shape))])
            )
        return self._folded(node, _FOLDS[node.op], parts)

    def _scan(self, node: Term, index: list[str]) -> Element:
        x, axis = node.args[0], node.axis
        lane = [self.at(x, [*index[:axis], k, *index[axis + 1 :]]) for (k,) in self.summands(node, [x.shape[axis]])]
        result = self._folded(node, _SCANS[node.op], lane)
        for length in range(1, len(lane)):
            head = self._folded(node, _SCANS[node.op], lane[:length])
            result = _either(f"(= {index[axis]} {length - 1})", head, result)
        return result

    def _product(self, node: Term, index: list[str]) -> Element:
        a, b = node.args[0], node.args[-1]
        if node.op == "trace":
            steps = self.summands(node, [sizes.minimum(*a.shape[:2])])
            return self._folded(node, "add", [self.at(a, [k, k, *index]) for (k,) in steps])
        batch = len(node.shape) - (len(a.shape) > 1) - (len(b.shape) > 1)
        row, column = index[batch:][: len(a.shape) > 1], index[-1:][: len(b.shape) > 1]
        left, right = (self._spread(x.shape[:-2], node.shape[:batch], index[:batch]) for x in (a, b))
        pairs = [
            (self.at(a, [*left, *row, k]), self.at(b, [*right, k, *column]))
            for (k,) in self.summands(node, a.shape[-1:])
        ]
        products = [
            Element(scalars.operation("mul", node.dtype, x.value, y.value), all_of([x.defined, y.defined]))
            for x, y in pairs
        ]
        return self._folded(node, "add", products)

    def _structure(self, node: Term, index: list[str]) -> Element:
        x, zero = node.args[0], Element(scalars.constant(0, node.dtype))
        match node.op:
            case "transpose":
                order = node.attrs.axis or range(len(index))[::-1]
                return self.at(x, [index[list(order).index(axis)] for axis in range(len(index))])
            case "broadcast_to":
                return self.at(x, self._spread(x.shape, node.shape, index))
            case "flip":
                axes = range(len(index)) if node.attrs.axis is None else node.attrs.axis
                return self.at(
                    x, [f"(- {self.size(x.shape[at])} 1 {i})" if at in axes else i for at, i in enumerate(index)]
                )
            case "reshape":
                return self._reshaped(node, index)
            case "diag":
                return self.at(x, index * 2) if len(index) == 1 else _either("(= i0 i1)", self.at(x, index[:1]), zero)
            case "eye":
                return _either("(= i0 i1)", Element(scalars.constant(1, node.dtype)), zero)
            case "arange":
                return Element(*scalars.cast("i0", INTEGER, node.dtype))
            case "set_slice":
                offsets = [*map(self.size, node.args[2:]), *["0"] * len(index)]
                inner = [f"(- {i} {offset})" for i, offset in zip(index, offsets, strict=False)]
                return _either(self.in_range(node.args[1], inner), self.at(node.args[1], inner), self.at(x, index))
        return self._along(node, index)

    def _reshaped(self, node: Term, index: list[str]) -> Element:
        x, flat = node.args[0], "0"
        old, new = [d for d in x.shape if d != 1], [(d, i) for d, i in zip(node.shape, index, strict=True) if d != 1]
        if old == [dim for dim, _ in new]:
            kept = iter(i for _, i in new)
            return self.at(x, ["0" if dim == 1 else next(kept) for dim in x.shape])
        for dim, i in new:
            flat = f"(+ (* {flat} {self.size(dim)}) {i})"
        inner = []
        for dim in reversed(x.shape):
            inner.append(f"(mod {flat} {self.size(dim)})")
            flat = f"(div {flat} {self.size(dim)})"
        return self.at(x, inner[::-1])

    def _along(self, node: Term, index: list[str]) -> Element:
        x, axis = node.args[0], node.axis

        def read(array: Term, position: str) -> Element:
            return self.at(array, [*index[:axis], position, *index[axis + (node.op != "take") :]])

        if node.op == "take":
            chosen = self.size(node.args[1])
            return read(x, f"(ite (< {chosen} 0) (+ {chosen} {self.size(x.shape[axis])}) {chosen})")
        if node.op == "slice":
            first, step, _ = shapes.slice_parts(node.args, x.shape[axis])
            return read(x, f"(+ {self.size(first)} (* {self.size(step)} {index[axis]}))")
        if node.op == "pad":
            inner = f"(- {index[axis]} {self.size(node.args[2])})"
            within = f"(and (<= 0 {inner}) (< {inner} {self.size(x.shape[axis])}))"
            return _either(within, read(x, inner), self.at(node.args[1], []))
        ends = list(itertools.accumulate([part.shape[axis] for part in node.args], sizes.add))
        result = read(x, index[axis])
        for part, start in zip(node.args[1:], map(self.size, ends), strict=False):
            result = _either(f"(< {index[axis]} {start})", result, read(part, f"(- {index[axis]} {start})"))
        return result
