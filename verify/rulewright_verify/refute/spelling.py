"""Terms as NumPy source for people to read, with the language's meaning where NumPy's own differs."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction

from rulewright.ir.dtypes import BFLOAT16, BOOL, INTEGER, REAL, DType
from rulewright.ir.formula import bound_name, clauses_of, counter, formula_in
from rulewright.ir.numbers import Number, literal_text
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Function, Term, variables, walk
from rulewright.ops import OPS, Op
from rulewright.ops.build import apply, array_count, requirements, substitute, transform, var
from rulewright.ops.expand import definition
from rulewright.ops.formulas import has_formula, index_formula, loop_counters
from rulewright.syntax.tensor_text import ARGUMENTS
from rulewright.syntax.vector_text import as_tuple
from rulewright_verify.refute import helpers, tensor_spelling

Namer = Callable[[Term | Function], str]

_CHAINS = ({"add", "sub"}, {"mul", "div"})
_NOT_FINITE = {"nan": "np.nan", "inf": "np.inf", "-inf": "-np.inf"}
# Kernels of ours that are one line of NumPy, so that a script need not import them.
_PLAIN_FORMS = {
    "tdiv": "np.trunc(np.divide({}))",
    "sigmoid": "np.reciprocal(1 + np.exp(np.negative({})))",
    "rsqrt": "np.reciprocal(np.sqrt({}))",
    "softplus": "np.logaddexp(0, {})",
}
# The reduction that each step of a loop makes.
_LOOPS = {"add": "sum", "mul": "prod", "minimum": "min", "maximum": "max"}
_PICKS = {"minimum": "minimum", "maximum": "maximum", "min": "minimum", "max": "maximum"}


@dataclass
class Spelling:
    """`real` is what stands for the reals, and `huge` asks for Python's integers.

    With `signed_zeros`, minimum and maximum order the zeros. With `strict`, every undefined operation raises.
    With `lenient`, an index that is out of range spoils only its own elements, where NumPy would raise.
    """

    names: Namer
    real: str = "float64"
    huge: bool = False
    signed_zeros: bool = False
    strict: bool = False
    lenient: bool = False
    used: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)

    def preamble(self) -> list[str]:
        return [*sorted(self.imports), *helpers.sources(self.used)]

    def _helper(self, name: str) -> str:
        self.used.add(name)
        return name

    def _is_object(self, dtype: DType) -> bool:
        return (dtype is REAL and self.real != "float64") or (dtype is INTEGER and self.huge)

    def dtype(self, dtype: DType) -> str:
        if self._is_object(dtype):
            return "object"
        if dtype is BFLOAT16:
            return self._helper("bfloat16")
        if dtype is REAL:
            return "np.float64"
        return "np.int64" if dtype is INTEGER or _is_odd_word(dtype) else f"np.{dtype.name}"

    def number(self, value: Number, dtype: DType) -> str:
        if isinstance(value, float):
            return _NOT_FINITE.get(str(value)) or literal_text(value, dtype)
        if isinstance(value, Fraction) and self._is_object(dtype):
            exact = f"{self._helper(self.real)}({value.numerator})"
            return exact if value.denominator == 1 else f"({exact} / {value.denominator})"
        text = literal_text(value, dtype)
        return f"({text})" if "/" in text else text

    def text(self, term: Term, names: Namer | None = None, in_formula: bool = False) -> str:
        term = transform(term, self._written_out)
        texts: dict[Term, str] = {}
        for node in walk(term):
            if in_formula and node.op == "where" and node.rank == 0:
                # The branch that is not taken may read out of range.
                text = "({1} if {0} else {2})".format(*(texts[arg] for arg in node.args))
            else:
                text = self._node(node, self._operands(node, texts), names or self.names)
            if _is_odd_word(node.dtype) and OPS[node.op].family not in ("leaf", "inner") and not OPS[node.op].moves:
                text = self._wrapped(text, node.dtype)
            texts[node] = text
        return texts[term]

    def _wrapped(self, text: str, dtype: DType) -> str:
        return f"{self._helper('wrap')}({text}, {dtype.lowest}, {dtype.bits})" if _is_odd_word(dtype) else text

    def _written_out(self, node: Term) -> Term:
        """The node by its definition, where NumPy's function is missing or would not show the language's meaning."""
        record = OPS[node.op]
        is_missing = not record.numpy and (record.exact_definition or not record.own_kernel)
        hides_order = node.dtype.is_float and record.family == "reduction" and node.op != "logsumexp"
        hides_zeros = self.signed_zeros and node.op == "clip"
        needs_floats = self._is_object(node.dtype) and (record.transcendental or node.op == "variance")
        if record.definition and node.op != "nnz" and (is_missing or hides_order or hides_zeros or needs_floats):
            return transform(definition(node, floats_too=True) or node, self._written_out)
        return node

    def _operands(self, node: Term, texts: dict[Term, str]) -> list[str]:
        """A literal goes bare beside an array, whose type NumPy then gives it."""
        record = OPS[node.op]
        beside = record.family == "elementwise" and any(arg.op != "literal" for arg in node.args[record.operands])
        beside = beside and node.args[-1].dtype not in (BOOL, BFLOAT16) and not _is_odd_word(node.args[-1].dtype)
        return [
            self.number(arg.value, arg.dtype) if beside and arg.op == "literal" else texts[arg] for arg in node.args
        ]

    def _node(self, node: Term, args: list[str], names: Namer) -> str:
        record = OPS[node.op]
        if node.op == "literal":
            text = self.number(node.value, node.dtype)
            plain = node.dtype is INTEGER or self._is_object(node.dtype)
            return text if plain else f"{self.dtype(node.dtype)}({text})"
        if node.op == "ill_formed":
            return f"{self._helper('provided')}(False, None)"
        if record.family == "leaf":
            return "" if node.op == "none" else names(node)
        if node.op == "call":
            return f"{names(node.function)}({', '.join(args)})"
        if node.op == "fromfunction" or is_formula_only(node) or (self.lenient and record.by_arrays):
            return self._formula(node, names)
        if tensor_spelling.is_spelt(node):
            count = len(args[record.operands]) if record.by_arrays and self.huge else len(args)
            return tensor_spelling.spelt(node, [*args[:count], *map("np.int64({})".format, args[count:])], self._helper)
        if record.family == "inner":
            return self._inner(node, args, names)
        if record.family == "query":
            return self._query(node, args)
        if record.family == "elementwise":
            return self._elementwise(node, args)
        if record.family == "structure":
            return self._structure(node, args)
        return self._along(node, args[0])

    def _formula(self, node: Term, names: Namer) -> str:
        """A user's formula as it was written, or the index formula of an operator that NumPy lacks."""
        conditions = []
        if node.op == "fromfunction":
            formula = formula_in(node)
            element = substitute(formula.body, dict(zip(formula.params, node.args, strict=False)))
            shape, position = node.args[len(formula.params) :], bound_name
        elif has_formula(node):
            element, shape, position = index_formula(node), tuple(map(as_term, node.shape)), counter
            conditions = [self.text(condition, names) for condition in requirements(node)]
        else:
            return f"{self._helper('provided')}(False, None)"
        head = f"lambda {', '.join(names(position(level)) for level in range(len(shape)))}".rstrip()
        body, sizes = self.text(element, names, in_formula=True), as_tuple([self.text(size, names) for size in shape])
        text = f"{self._helper('fromfunction')}({head}: {body}, {sizes}, {self.dtype(node.dtype)})"
        return f"{self._helper('provided')}({' and '.join(conditions)}, {text})" if conditions else text

    def _inner(self, node: Term, args: list[str], names: Namer) -> str:
        plain = {arg: f"int({text})" if variables(arg) else text for arg, text in zip(node.args, args, strict=True)}
        if node.op in ("element", "read"):
            index = ", ".join(plain[i] for i in node.args[1:])
            return f"{_bracketed(node.args[0], args[0])}[{index}]" if index else args[0]
        if node.op == "provided":
            return f"({args[1]} if {args[0]} else {self._helper('undefined')}())"
        if node.op == "loop":
            pairs = zip(loop_counters(node), node.args[1:], strict=True)
            clauses = [f"for {names(position)} in range({plain[extent]})" for position, extent in pairs]
        else:
            clauses = []
            for level, (*bounds, test) in clauses_of(node).items():
                clauses.append(f"for {names(bound_name(level))} in range({', '.join(map(plain.__getitem__, bounds))})")
                clauses += [] if test is as_term(True) else [f"if {args[node.args.index(test)]}"]
        reduction = apply(_LOOPS.get(node.name, node.name), var("elements", node.dtype))
        elements = f"np.array([{args[0]} {' '.join(clauses)}], {self.dtype(node.dtype)})"
        return self._wrapped(self._along(reduction, elements), node.dtype)

    def _function(self, record: Op) -> str:
        """NumPy's function, or else our own kernel."""
        if record.numpy or not record.own_kernel:
            return f"np.{record.numpy}"
        self.imports.add(f"import {record.function.__module__}")
        return f"{record.function.__module__}.{record.function.__name__}"

    def _query(self, node: Term, args: list[str]) -> str:
        if node.op == "same_shape":
            return f"np.bool(np.shape({args[0]}) == np.shape({args[1]}))"
        if node.op == "fits":
            return f"np.bool({self._helper('fits')}({', '.join(args)}))"
        return f"np.ndim({args[0]})" if node.op == "ndim" else f"np.shape({args[0]})[{node.axis}]"

    def _elementwise(self, node: Term, args: list[str]) -> str:
        record, dtype, listed = OPS[node.op], node.dtype, ", ".join(args)
        if self.strict and dtype is INTEGER and node.op in ("shl", "shr"):
            return f"np.{record.numpy}({args[0]}, {self._helper('within')}({args[1]}, 0, np.inf))"
        if node.op == "not" and dtype is BOOL:
            return f"np.logical_not({listed})"
        if record.symbol:
            return _operator(node, args)
        if node.op == "cast":
            return self._cast(args[0], node.args[0].dtype, dtype)
        if node.op in ("tdiv", "tmod") and (dtype.is_integral or self._is_object(dtype)):
            return f"{self._helper(node.op)}({listed})"
        if node.op in _PICKS and self.signed_zeros and dtype.is_float:
            return f"{self._helper(node.op)}({listed})"
        if self._is_object(dtype) and (node.op == "round" or record.arb):
            return f"np.frompyfunc({f'arb.{record.arb}' if record.arb else 'round'}, 1, 1)({listed})"
        if node.op in _PLAIN_FORMS:
            return _PLAIN_FORMS[node.op].format(listed)
        if not record.numpy and hasattr(math, node.op):
            return f"np.vectorize({self._helper('math')}.{node.op}, [{self.dtype(dtype)}])({listed})"
        return f"{self._function(record)}({listed})"

    def _cast(self, x: str, source: DType, target: DType) -> str:
        if target is REAL and self._is_object(target):
            return f"np.frompyfunc({self._helper(self.real)}, 1, 1)({x})"
        if self.strict and target.is_word and (source.is_float or source is REAL):
            x = f"{self._helper('within')}(np.trunc(np.float64({x})), {target.lowest}, {target.highest})"
        if target is INTEGER and self.huge:
            return f"np.frompyfunc(int, 1, 1)({x})"
        return f"np.asarray({x}).astype({self.dtype(target)})"

    def _along(self, node: Term, x: str) -> str:
        dtype, attrs = node.args[0].dtype, node.attrs
        words = [x]
        if attrs.axis is not None:
            words.append(f"axis={attrs.axis[0] if len(attrs.axis) == 1 else attrs.axis}")
        words += ["keepdims=True"] * attrs.keepdims
        zeros = self.signed_zeros and dtype.is_float
        if (dtype.is_float and node.op in ("sum", "prod")) or (zeros and node.op in _PICKS):
            op = {"sum": "np.add", "prod": "np.multiply"}.get(node.op) or self._helper(_PICKS[node.op])
            start = {"sum": ", start=0", "prod": ", start=1"}.get(node.op, "")
            return f"{self._helper('fold')}({op}, {x}, {attrs.axis}, {attrs.keepdims}{start})"
        if zeros and node.op in ("cummin", "cummax"):
            return f"{self._helper('scan')}({self._helper(_PICKS[node.op[3:]])}, {x}, {node.axis})"
        if node.op == "logsumexp":
            return f"{self._helper('logsumexp')}({', '.join(words)})"
        if node.op == "softmax":
            return f"{self._helper('softmax')}({x}, {node.axis})"
        if OPS[node.op].accumulates and (dtype.is_word or dtype is BOOL):
            words.append(f"dtype={self.dtype(dtype)}")
        words += ["stable=True"] * (node.op in ("sort", "argsort"))
        text = f"{self._function(OPS[node.op])}({', '.join(words)})"
        return self._cast(text, INTEGER, node.dtype) if OPS[node.op].result == "attrs" else text

    def _structure(self, node: Term, args: list[str]) -> str:
        dtype = node.dtype
        match node.op:
            case "matmul":
                return f"{self._helper('matmul')}({', '.join(args)})" if dtype.is_float else _operator(node, args)
            case "trace" if dtype.is_float:
                return f"{self._helper('fold')}(np.add, np.diagonal({args[0]}), (-1,), start=0)"
            case "trace" if dtype.is_word:
                return f"np.trace({args[0]}, dtype={self.dtype(dtype)})"
            case "inv" | "solve" | "det" | "cholesky" if dtype.is_float and dtype.bits < 32:
                # NumPy factors no short floats.
                wide = ", ".join(f"np.float64({arg})" for arg in args)
                return f"np.asarray(np.{OPS[node.op].numpy}({wide})).astype({self.dtype(dtype)})"
            case "reshape":
                sizes = [
                    f"{self._helper('within')}({text}, 0, np.inf)" if _may_be_negative(size) else text
                    for size, text in zip(node.args[1:], args[1:], strict=True)
                ]
                return f"np.reshape({args[0]}, {as_tuple(sizes)})"
            case "slice" | "take":
                item = ":".join(args[1:]).removesuffix(":") if node.op == "slice" else args[1]
                items = [*":" * node.axis, item] if node.axis >= 0 else ["...", item, *":" * (-node.axis - 1)]
                return f"{_bracketed(node.args[0], args[0])}[{', '.join(items)}]"
            case "block_diag":
                return f"{self._function(OPS[node.op])}({', '.join(args)})"
            case "eye":
                return self._cast(f"np.eye({', '.join(args)}, dtype=int)", INTEGER, dtype)
            case "arange":
                return self._cast(f"np.arange(len(np.empty({args[0]})))", INTEGER, dtype)
        return f"{self._function(OPS[node.op])}({', '.join(_arguments(node, args))})"


def is_formula_only(node: Term) -> bool:
    """Whether nothing but its index formula says how to compute a node."""
    record = OPS[node.op]
    if node.op in ARGUMENTS or tensor_spelling.is_spelt(node):
        return not tensor_spelling.is_spelt(node)
    return bool(record.formula) and not (record.numpy or record.own_kernel or node.op == "slice")


def _arguments(node: Term, args: list[str]) -> list[str]:
    """The arguments of a call, as the operator's signature arranges them."""
    count, words = array_count(node), []
    arrays, sizes = iter(args[:count]), iter(args[count:])
    for param in OPS[node.op].signature:
        if param.kind in ("array", "size", "index"):
            words.append(next(arrays if param.kind == "array" else sizes))
        elif param.kind in ("arrays", "shape", "offsets"):
            words.append(as_tuple(list(arrays if param.kind == "arrays" else sizes)))
        elif node.attrs.axis is not None:
            words.append(f"{param.name}={node.axis if param.kind == 'axis' else node.attrs.axis}")
    return words


def _is_odd_word(dtype: DType) -> bool:
    return dtype.is_word and dtype.bits not in (8, 16, 32, 64)


def _may_be_negative(size: Term) -> bool:
    """NumPy's `reshape` takes any negative size for a wildcard."""
    return size.op != "size" and not (size.op == "literal" and size.value >= -1)


def _bracketed(node: Term, text: str) -> str:
    return f"({text})" if OPS[node.op].symbol or text.startswith("-") else text


def _operator(node: Term, args: list[str]) -> str:
    words = [_bracketed(arg, text) for arg, text in zip(node.args, args, strict=True)]
    if len(args) == 1:
        return OPS[node.op].symbol + words[0]
    if any({node.op, node.args[0].op} <= chain for chain in _CHAINS):
        words[0] = args[0]
    return f" {OPS[node.op].symbol} ".join(words)
