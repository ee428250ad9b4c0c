"""Terms to text that parses back to the same terms."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from itertools import count, islice
from typing import NamedTuple

from rulewright import limits
from rulewright.ir import vectors
from rulewright.ir.dtypes import BOOL, INTEGER, REAL, DType
from rulewright.ir.formula import clauses_of, formula_in, is_counter, level_of
from rulewright.ir.numbers import literal_text
from rulewright.ir.shapes import SIZE_LEAVES
from rulewright.ir.sizes import as_term, axes, is_run
from rulewright.ir.term import Dim, Shape, Term, literal, size_names, variables, walk
from rulewright.ops import COMPARISONS, OPS
from rulewright.ops.build import NONE, array_count, substitute
from rulewright.syntax.ranks import usual_ranks
from rulewright.syntax.signatures import written_name
from rulewright.syntax.subscripts import is_one_position
from rulewright.syntax.tensor_text import ARGUMENTS
from rulewright.syntax.vector_text import (
    Axis,
    Whole,
    as_tuple,
    each_axis_arguments,
    listed,
    needs_all,
    stand_in,
    takes_vectors,
)

_LAZY, _COMPARISON, _PRODUCT, _UNARY, _POWER, _ATOM = 0, 1, 7, 8, 9, 10
_PLAIN_ZEROS = 15
_LEVELS = {
    **dict.fromkeys(COMPARISONS, _COMPARISON),
    **{"or": 2, "xor": 3, "and": 4, "shl": 5, "shr": 5, "add": 6, "sub": 6},
    **dict.fromkeys(("mul", "div", "floordiv", "mod", "matmul"), _PRODUCT),
    **{"neg": _UNARY, "not": _UNARY, "pow": _POWER},
}


class _Text(NamedTuple):
    text: str
    level: int = _ATOM

    def at(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"


class _Forms(NamedTuple):
    """`bare` text of a `weak` term takes its type from a neighbour. `pinned` text has its type anywhere."""

    bare: _Text
    pinned: _Text
    weak: bool = False
    sized: bool = False


class _Printer:
    def __init__(self, roots: Sequence[Term], domain: DType, bound: Sequence[str] | None = None) -> None:
        """`bound` has the text of each bound name, inside a formula."""
        self.domain, self.bound = domain, bound
        self.forms: dict[Term, _Forms] = {}
        for node in walk(*roots):
            self.forms[node] = self._forms(node)

    def alone(self, term: Term) -> _Text:
        """The text of a term with no neighbour, which falls to the domain if it is weak."""
        forms = self.forms[term]
        return forms.bare if term.dtype is self.domain else forms.pinned

    def _forms(self, node: Term) -> _Forms:
        if node.op == "schema":
            return self._forms(stand_in(node, lambda axis: self.forms[axis].bare.text))
        if node.op == "all" and needs_all(node.args[0]):
            return self.forms[node.args[0]]
        if vectors.is_vector(node) or node.op in vectors.TESTS:
            text, level = self._vector(node)
            written = _Text(Whole(text) if vectors.is_vector(node) else text, level)
            return _Forms(written, written)
        if node.op == "literal" and node.dtype is not BOOL:
            text = _short(literal_text(node.value, node.dtype))
            signed = _UNARY if text.startswith("-") else _ATOM
            level = _PRODUCT if "/" in text else signed
            pinned = f"cast({text}, {node.dtype})"
            if isinstance(node.value, Fraction) and "/" in text:
                pinned = f"(cast({node.value.numerator}, {node.dtype}) / {node.value.denominator})"
            return _Forms(_Text(text, level), _Text(pinned), weak=True)
        size = node.args[0] if node.op == "cast" and node.dtype is not INTEGER else node
        if size.op in SIZE_LEAVES and node.dtype is not BOOL:
            text = self._size_leaf(size)
            return _Forms(_Text(text), _Text(f"cast({text}, {node.dtype})"), weak=True, sized=True)
        if node.op == "fromfunction":
            return self._formula(node)
        record = OPS[node.op]
        group = node.args[record.operands]
        weak = bool(group) and all(self.forms[arg].weak for arg in group)
        sized = weak and (node.op == "generator" or any(self.forms[arg].sized for arg in group))
        if weak and record.result == "same" and "weak" in record.accepts and not _is_named_constant(node):
            return _Forms(self._compose(node, pin=False), self._compose(node, pin=True), True, sized)
        default = INTEGER if sized and record.result == "bool" else self.domain
        # Under a conversion, as in `cast(1 + 2, int8)`, literals do not fall to the domain.
        is_converted = node.op in ("cast", "nnz")
        written = self._compose(node, pin=weak and (is_converted or group[0].dtype is not default))
        return _Forms(written, written)

    def _vector(self, node: Term) -> _Text:
        texts = [self.forms[arg].bare for arg in node.args]
        match node.op:
            case "vector":
                return _Text(listed([text.text for text in texts]))
            case "shape_of":
                return _Text(_call("shape", self.alone(node.args[0]).text))
            case "each" | "combined":
                for at, arg in enumerate(node.args):
                    # Where a set is expected, an axis stands for itself.
                    is_set = node.op == "combined" or arg not in vectors.by_axis(node)
                    if is_set and arg.op == "vector" and [item.op for item in arg.args] == ["axis"]:
                        texts[at] = self.forms[arg.args[0]].bare
                return self._spelled(stand_in(node, str), texts)
            case "picked":
                return _Text(f"{texts[0].at(_ATOM)}[{texts[1].text}]")
            case "inverse":
                return _Text(_call("argsort", texts[0].text))
            case "every":
                return _Text(_call("all", texts[0].text)) if needs_all(node) else texts[0]
            case "same_vector":
                return self._vectors(node, "==")
        return _Text(node.name)

    def _vectors(self, node: Term, symbol: str) -> _Text:
        left, right = (self.forms[arg].bare.at(_COMPARISON + 1) for arg in node.args)
        return _Text(f"{left} {symbol} {right}", _COMPARISON)

    def _size_leaf(self, size: Term) -> str:
        if size.op in vectors.SIZES:
            vector, *axis = (self.forms[arg].bare for arg in size.args)
            name = {"add": "sum", "mul": "prod"}.get(size.name, "len")
            return f"{vector.at(_ATOM)}[{axis[0].text}]" if axis else _call(name, vector.text)
        if not size.args:
            return self.bound[level_of(size)] if self.bound and is_counter(size) else size.name
        array = self.alone(size.args[0]).text
        return f"ndim({array})" if size.op == "ndim" else f"shape({array})[{size.axis}]"

    def _operands(self, node: Term, pin: bool) -> list[_Text]:
        record = OPS[node.op]
        texts = [self.forms[arg].bare for arg in node.args]
        if record.family in ("query", "call"):
            return [*map(self.alone, node.args[: array_count(node)]), *texts[array_count(node) :]]
        group = range(len(node.args))[record.operands]
        for at in range(len(group), len(node.args)) if record.by_arrays else ():
            texts[at] = texts[at] if node.args[at].dtype is INTEGER else self.forms[node.args[at]].pinned
        if pin:
            texts[group[0]] = self.forms[node.args[group[0]]].pinned
        if "bool" not in OPS[node.name if node.op == "generator" else node.op].accepts:
            for at in group:
                arg = node.args[at]
                if arg.op == "cast" and arg.args[0].dtype is BOOL and arg.dtype is self.domain.counting:
                    texts[at] = self.forms[arg.args[0]].bare
        return texts

    def _compose(self, node: Term, pin: bool) -> _Text:
        return self._spelled(node, self._operands(node, pin))

    def _spelled(self, node: Term, texts: list[_Text]) -> _Text:
        level = _LEVELS.get(node.op)
        if node.op == "not" and node.args[0].op == "same_vector":
            return self._vectors(node.args[0], "!=")
        if node.op == "not" and node.args[0].op == "same_shape":
            return self._shapes(node.args[0], "!=")
        if node.op == "same_shape":
            return self._shapes(node, "==")
        if self.bound is not None and node.op == "where" and (joined := _lazy(node, texts)):
            return joined
        if level is None:
            return _Text(self._named(node, texts))
        symbol = OPS[node.op].symbol
        if len(texts) == 1:
            return _Text(symbol + texts[0].at(_POWER if node.op == "neg" else _UNARY), level)
        left, right = level + (level in (_COMPARISON, _POWER)), level + 1
        if level < _LEVELS["add"] and level != _COMPARISON:
            # Few readers know how the bitwise operators rank, so only a chain of one of them goes unbracketed.
            left, right = level if node.args[0].op == node.op else _UNARY, _UNARY
        if level == _PRODUCT and "matmul" in (node.op, node.args[0].op):
            # The order of a matrix product is often the point of a rule, so it is spelled out.
            left = _UNARY
        return _Text(f"{texts[0].at(left)} {symbol} {texts[1].at(_UNARY if level == _POWER else right)}", level)

    def _shapes(self, node: Term, symbol: str) -> _Text:
        left, right = (self.alone(arg).text for arg in node.args)
        return _Text(f"shape({left}) {symbol} shape({right})", _COMPARISON)

    def _named(self, node: Term, texts: list[_Text]) -> str:
        words, attrs = [text.text for text in texts], node.attrs
        axis = axis_keyword(node)
        match node.op:
            case "var" | "none":
                return node.name
            case "literal":
                return str(node.value)
            case "transpose" if attrs.axis is None:
                # In `2.T` the point would belong to the number.
                return f"{texts[0].at(_ATOM + words[0][:1].isdigit())}.T"
            case "transpose":
                order = [a if isinstance(a, Whole) else str(a) for a in attrs.axis or ()]
                return _call("transpose", words[0], as_tuple(order))
            case "take" | "gather" if isinstance(node.axis, Axis):
                is_lone = node.op == "gather" and is_one_position(node.args[1])
                return _call("take", words[0], f"full((), {words[1]})" if is_lone else words[1], *axis)
            case "iota":
                return _call("iota", as_tuple(words), str(node.axis), *self._type(node.dtype, self.domain.counting))
            case _ if takes_vectors(node.op):
                return _call(node.op, *each_axis_arguments(node, words, axis))
            case "call" if "" in words:
                return self._named(node, [text if text.text else _Text("None") for text in texts])
            case "gather":
                return self._gather(node, texts)
            case "arccos" if node.args[0] is literal(-1, REAL):
                return "np.pi"
            case _ if node.op in ARGUMENTS:
                return _call(node.op, *ARGUMENTS[node.op](node, words))
            case "slice" | "take":
                return self._subscript(node, texts)
            case "broadcast_to" if _is_named_constant(node):
                name = "ones" if node.args[0].value else "zeros"
                return _call(name, as_tuple(words[1:]), *self._type(node.dtype, self.domain))
            case "broadcast_to" if node.args[0].rank == 0:
                return _call("full", as_tuple(words[1:]), words[0])
            case "eye":
                return _call("eye", *dict.fromkeys(words), *self._type(node.dtype, self.domain))
            case "arange":
                return _call("arange", *words, *self._type(node.dtype, self.domain.counting))
            case "concat":
                return _call("concat", f"[{', '.join(words)}]", *axis)
            case "block_diag":
                return _call(node.op, *words)
            case "tril" | "triu" if node.args[1] is as_term(0):
                return _call(node.op, words[0])
            case "set_slice" if len(words) == 2:
                return _call("set_slice", *words, "()")
            case "element":
                return f"{texts[0].at(_ATOM)}[{', '.join(words[1:])}]"
            case "generator":
                return self._generator(node, words)
            case "call" if node.function.written:
                by_name = dict(zip((param.name for param in node.function.params), words, strict=True))
                return _call(node.function.name, *(by_name[name] for name in node.function.written))
            case "cast":
                return _call("cast", *words, node.dtype.name)
        if OPS[node.op].family == "structure" and node.op != "set_slice":
            return _call(node.op, *_in_written_order(node, words, axis))
        name = node.function.name if node.op == "call" else node.name or written_name(node.op)
        keywords = [*axis, "keepdims=True"] if attrs.keepdims else axis
        return _call(name, *words, *keywords)

    def _formula(self, node: Term) -> _Forms:
        formula = formula_in(node)
        body = substitute(formula.body, dict(zip(formula.params, node.args, strict=False)))
        shape = [self.forms[size].bare.text for size in node.args[len(formula.params) :]]
        names = letters(node, len(shape) + sum(len(part.args) for part in walk(body) if part.op == "generator"))
        forms = _Printer([body], self.domain, names).forms[body]
        # The parser makes a formula of its own from a generator, and from a subscript inside another formula.
        if not shape and (body.op == "generator" or (body.op == "element" and self.bound is not None)):
            return forms
        head = f"lambda {', '.join(names[: len(shape)])}".rstrip()
        bare, pinned = (_Text(_call("fromfunction", f"{head}: {form.text}", as_tuple(shape))) for form in forms[:2])
        return forms._replace(bare=bare, pinned=pinned)

    def _generator(self, node: Term, words: list[str]) -> str:
        assert self.bound is not None
        clauses = [words[0]]
        for level, (*bounds, test) in clauses_of(node).items():
            start, stop, step = (self.forms[bound].bare.text for bound in bounds)
            shown = [start, stop, step] if step != "1" else [start, stop][start == "0" :]
            clauses.append(f"for {self.bound[level]} in {_call('range', *shown)}")
            clauses += [] if test is as_term(True) else [f"if {self.forms[test].bare.text}"]
        return _call(node.name, " ".join(clauses))

    def _type(self, dtype: DType, default: DType) -> list[str]:
        return [] if dtype is default else [f"dtype={dtype}"]

    def _subscript(self, node: Term, texts: list[_Text]) -> str:
        base, inner = texts[0].at(_ATOM), node.args[0]
        item = ":".join(text.text for text in texts[1:])
        item = item.removesuffix(":") if node.args[-1] is NONE else item
        if node.axis < 0:
            return f"{base}[{', '.join(['...', item, *':' * (-node.axis - 1)])}]"
        if inner.op in ("slice", "take") and inner.axis >= 0 and not _is_whole(inner) and not _is_whole(node):
            skipped = node.axis - inner.axis - (inner.op == "slice")
            if skipped >= 0:
                return f"{base.removesuffix(self._end(inner))}, {', '.join([*':' * skipped, item])}{self._end(node)}"
        return f"{base}[{', '.join([*':' * node.axis, item])}{self._end(node)}"

    def _gather(self, node: Term, texts: list[_Text]) -> str:
        # A lone number would be read as a `take`, which is ill-formed out of range.
        pairs = zip(node.args[1:], texts[1:], strict=True)
        items = [f"full((), {text.text})" if is_one_position(index) else text.text for index, text in pairs]
        if node.axis < 0:
            items = ["...", *items, *":" * (-node.axis - len(items))]
        else:
            items = [*":" * node.axis, *items, *["..."] * (self.bound is not None)]
        return f"{texts[0].at(_ATOM)}[{', '.join(items)}]"

    def _end(self, subscript: Term) -> str:
        """Inside a formula `x[k]` is undefined out of range, so one that is ill-formed there is written `x[k, ...]`."""
        return ", ...]" if self.bound is not None and subscript.op == "take" and subscript.axis == 0 else "]"

    def guard(self, guard: Term) -> str:
        done: dict[Term, _Text] = {}
        levels = {"or": 1, "and": 2, "not": 3}
        for node in walk(guard, stop=lambda n: n.op not in levels):
            level = levels.get(node.op, _ATOM)
            if node.op == "not":
                done[node] = _Text(f"not {done[node.args[0]].at(level)}", level)
            elif node.op in levels:
                left, right = (done[arg] for arg in node.args)
                done[node] = _Text(f"{left.at(level)} {node.op} {right.at(level + 1)}", level)
            else:
                whole = node.op == "all" and node.attrs.axis is None and not node.attrs.keepdims
                done[node] = _Text(self.forms[node.args[0] if whole else node].bare.text)
        return done[guard].text


def axis_keyword(node: Term) -> list[str]:
    """The text of a node's `axis` argument, if it has one."""
    axes = node.attrs.axis
    if axes is None:
        return []
    return [f"axis={axes[0] if len(axes) == 1 else axes}"]


def letters(node: Term, how_many: int) -> list[str]:
    """Names for the positions of a formula, which no variable or size in it has."""
    taken = {leaf.name for leaf in (*variables(node), *size_names(node), *vectors.axis_variables(node))}
    every = (letter + "_" * times for times in count() for letter in "ijkpqrstuv")
    return list(islice((name for name in every if name not in taken), how_many))


def _lazy(choice: Term, texts: list[_Text]) -> _Text | None:
    """Inside a formula, a `where` that is Python's `and` or `or`."""
    test, taken, other = (text.at(_COMPARISON) for text in texts)
    if choice.args[2] is as_term(False):
        return _Text(f"{test} and {taken}", _LAZY)
    return _Text(f"{test} or {other}", _LAZY) if choice.args[1] is as_term(True) else None


def _in_written_order(node: Term, words: list[str], axis: list[str]) -> list[str]:
    """The texts of a node's operands and axis, as its signature has them."""
    record = OPS[node.op]
    arrays, sizes = iter(words[: record.arity]), iter(words[record.arity :])
    written = []
    for param in record.signature:
        if param.kind in ("axis", "axes"):
            written += [] if node.attrs.axis == (param.default,) else axis
        elif param.kind == "shape":
            written.append(as_tuple(list(sizes)))
        else:
            written.append(next(arrays if param.kind == "array" else sizes))
    return written


def _short(number: str) -> str:
    """A long run of zeros as an exponent."""
    zeros = min(len(number) - len(number.rstrip("0")), limits.DECIMAL_EXPONENT)
    return f"{number[:-zeros]}e{zeros}" if zeros > _PLAIN_ZEROS and number.lstrip("-").isdigit() else number


def _is_whole(subscript: Term) -> bool:
    return all(arg is NONE for arg in subscript.args[1:])


def _is_named_constant(node: Term) -> bool:
    if node.op != "broadcast_to" or node.args[0].op != "literal":
        return False
    return str(node.args[0].value) in ("0", "1", "0.0", "1.0", "False", "True")


def _call(name: str, *words: str) -> str:
    return f"{name}({', '.join(words)})"


def show(term: Term, domain: DType | None = None) -> str:
    """The text of an expression, to be read in `domain`. By default that is the type of its first variable."""
    domain = domain or next((leaf.dtype for leaf in variables(term) if leaf.dtype is not BOOL), term.dtype)
    return _Printer([term], domain).alone(term).text


def show_sides(left: Term, right: Term, domain: DType) -> tuple[str, str]:
    """The text of two sides. A side of literals alone takes its type from the other."""
    printer = _Printer([left, right], domain)
    forms = printer.forms[left], printer.forms[right]
    if forms[0].weak == forms[1].weak and left.dtype is right.dtype is domain:
        return forms[0].bare.text, forms[1].bare.text
    if left.dtype is right.dtype:
        return (forms[0].pinned if forms[1].weak else forms[0].bare).text, forms[1].bare.text
    return forms[0].pinned.text, forms[1].pinned.text


def show_guard(guard: Term, domain: DType = REAL) -> str:
    return _Printer([guard], domain).guard(guard)


def show_dim(dim: Dim) -> str:
    if isinstance(dim, Term) and is_run(dim):
        return f"*{dim.name}" if dim.name else "..."
    return show(as_term(dim), INTEGER) if not any(map(is_run, walk(as_term(dim)))) else "?"


def show_shape(shape: Shape) -> str:
    return f"[{', '.join(map(show_dim, shape))}]"


def declaration(leaf: Term, domain: DType, shape: bool = True) -> str:
    """One variable as it stands after `for`."""
    text = "const " * leaf.attrs.const + leaf.name + (show_shape(leaf.shape) if shape else "")
    return text if leaf.dtype is domain else f"{text}: {leaf.dtype}"


def show_declarations(roots: Sequence[Term], domain: DType) -> str:
    """What must stand after `for` for these terms to parse back. The first is the left side."""
    leaves = variables(*roots)
    needs_rank = usual_ranks(roots[0], roots[1:])
    shared = {dim for leaf in leaves for dim in leaf.shape if leaf.shape != (axes(leaf.name),)}
    words = []
    for leaf in leaves:
        is_open = leaf.shape == (axes(leaf.name),) and leaf not in needs_rank and leaf.shape[0] not in shared
        if (text := declaration(leaf, domain, shape=not is_open)) != leaf.name:
            words.append(text)
    shaping = [n for n in walk(*roots) if n.op in ("reshape", "broadcast_to", "eye", "arange")]
    in_shapes = {*size_names(*leaves), *size_names(*(a for n in shaping for a in n.args[OPS[n.op].arity :]))}
    in_shapes &= {*size_names(roots[0])}
    words += [f"{s.name}: {s.op}" for s in size_names(*roots) if s.op == "index" or s not in in_shapes]
    words += [f"{leaf.name}: {vectors.WORDS[leaf.op]}" for leaf in vectors.axis_variables(*roots)]
    return ", ".join(words)


def show_clauses(sides: Sequence[Term], guard: Term | None, domain: DType) -> list[str]:
    """The `for`, `if` and `in` clauses that these sides need."""
    declarations = show_declarations([*sides, guard] if guard else sides, domain)
    clauses = [f"for {declarations}"] if declarations else []
    clauses += [f"if {show_guard(guard, domain)}"] if guard else []
    return clauses if domain is REAL else [*clauses, f"in {domain}"]
