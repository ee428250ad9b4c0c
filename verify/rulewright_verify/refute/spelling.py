"""Terms as NumPy source for people to read, with the language's meaning where NumPy's own differs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction

from rulewright.ir.dtypes import BFLOAT16, BOOL, INTEGER, REAL, DType
from rulewright.ir.numbers import Number, literal_text
from rulewright.ir.term import Function, Term, walk
from rulewright.ops import OPS
from rulewright.ops.expand import expand

Namer = Callable[[Term | Function], str]

# What a script defines when it needs it, each after those that it uses.
HELPERS = {
    "Fraction": "from fractions import Fraction",
    "arb": "from flint import arb, ctx  # float64 is too coarse to show this\nctx.prec = 512",
    "bfloat16": "from ml_dtypes import bfloat16",
    "erf": "import math\nerf = lambda x: np.vectorize(math.erf, otypes=[np.asarray(x).dtype])(x)",
    "wrap": "wrap = lambda x, low, bits: ((x - low) & (2**bits - 1)) + low",
    "tdiv": "tdiv = lambda x, y: x // y + ((x % y != 0) & ((x < 0) != (y < 0)))",
    "tmod": "tmod = lambda x, y: x - y * tdiv(x, y)",
    "minimum": "minimum = lambda x, y: np.where(x == y, np.where(np.signbit(x), x, y), np.minimum(x, y))  # -0.0 < 0.0",
    "maximum": "maximum = lambda x, y: np.where(x == y, np.where(np.signbit(x), y, x), np.maximum(x, y))  # -0.0 < 0.0",
    "within": "def within(x, low, high):\n    assert np.all((x >= low) & (x <= high)), 'out of range'\n    return x\n",
    "fold": """def fold(op, x, axis=None, keepdims=False, start=None):  # from left to right
    axis = tuple(range(np.ndim(x))) if axis is None else axis
    x = np.moveaxis(np.asarray(x), axis, range(len(axis)))
    result = x[(0,) * len(axis)] if start is None else np.full(x.shape[len(axis):], start, x.dtype)
    for at in np.ndindex(x.shape[:len(axis)]):
        result = op(result, x[at])
    return np.expand_dims(result, axis) if keepdims else result
""",
    "scan": """def scan(op, x, axis):
    x = np.moveaxis(np.array(x), axis, 0)
    for at in range(1, len(x)):
        x[at] = op(x[at - 1], x[at])
    return np.moveaxis(x, 0, axis)
""",
    "matmul": """def matmul(a, b):  # adds from left to right
    shape = (a @ b).shape
    a, b = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    return np.reshape(fold(np.add, a[..., None] * b[..., None, :, :], (-2,), start=0), shape)
""",
    "softmax": """def softmax(x, axis):
    grown = np.exp(x - np.max(x, axis, keepdims=True, initial=-np.inf))
    return grown / fold(np.add, grown, (axis,), True, start=0)
""",
    "pad": """def pad(x, value, before, after, axis):
    x = np.moveaxis(x, axis, 0)
    ends = [np.full((count, *x.shape[1:]), np.asarray(value)[()], x.dtype) for count in (before, after)]
    assert np.ndim(value) == 0
    return np.moveaxis(np.concatenate([ends[0], x, ends[1]]), 0, axis)
""",
    "set_slice": """def set_slice(x, block, *offsets):
    x, offsets = np.array(x), offsets + (0,) * (np.ndim(x) - len(offsets))
    spans = list(zip(offsets, np.shape(block), x.shape, strict=True))
    assert all(0 <= at <= room - size for at, size, room in spans), 'the block does not fit'
    x[tuple(slice(at, at + size) for at, size, _ in spans)] = block
    return x
""",
    "fits": "fits = lambda y, x: np.ndim(y) <= np.ndim(x) and all(\n"
    "    a in (1, b) for a, b in zip(np.shape(y)[::-1], np.shape(x)[::-1]))",
}
_USES = {"tmod": "tdiv", "matmul": "fold", "softmax": "fold"}
_CHAINS = ({"add", "sub"}, {"mul", "div"})
_WRAPPING = frozenset(
    {"add", "sub", "mul", "neg", "abs", "pow", "not", "shl", "floordiv", "tdiv", "sign", "cast", "ones_like"}
    | {"sum", "prod", "cumsum", "cumprod", "matmul", "outer", "trace", "nnz", "argsort", "eye", "arange"}
)
_NOT_FINITE = {"nan": "np.nan", "inf": "np.inf", "-inf": "-np.inf"}
_WRITTEN_OUT = ("relu", "sumsq")
_PICKS = {"minimum": "minimum", "maximum": "maximum", "min": "minimum", "max": "maximum"}


@dataclass
class Spelling:
    """`real` is what stands for the reals, and `huge` asks for Python's integers.

    With `signed_zeros`, minimum and maximum order the zeros. With `strict`, every undefined operation raises.
    """

    names: Namer
    real: str = "float64"
    huge: bool = False
    signed_zeros: bool = False
    strict: bool = False
    used: set[str] = field(default_factory=set)

    def preamble(self) -> list[str]:
        used = self.used | {_USES[name] for name in self.used if name in _USES}
        return [source for name, source in HELPERS.items() if name in used]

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

    def text(self, term: Term, names: Namer | None = None) -> str:
        term = expand(term, _WRITTEN_OUT, floats_too=True)
        if self.signed_zeros:
            term = expand(term, ("clip",))
        if any(node.dtype.is_float and node.op in ("mean", "variance") for node in walk(term)):
            term = expand(term, ("mean", "variance"), floats_too=True)
        if self.real != "float64":
            term = expand(term, ("sigmoid", "softplus", "softmax", "variance"))
        texts: dict[Term, str] = {}
        for node in walk(term):
            text = self._node(node, self._operands(node, texts), names or self.names)
            if _is_odd_word(node.dtype) and node.op in _WRAPPING:
                text = f"{self._helper('wrap')}({text}, {node.dtype.lowest}, {node.dtype.bits})"
            texts[node] = text
        return texts[term]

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
        if record.family == "leaf":
            return "" if node.op == "none" else names(node)
        if node.op == "call":
            return f"{names(node.function)}({', '.join(args)})"
        if record.family == "query":
            return self._query(node, args)
        if record.family == "elementwise":
            return self._elementwise(node, args)
        if record.family == "structure":
            return self._structure(node, args)
        return self._along(node, args[0])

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
        if self._is_object(dtype) and node.op in ("round", "erf"):
            return f"np.frompyfunc({'round' if node.op == 'round' else 'arb.erf'}, 1, 1)({listed})"
        if node.op == "erf":
            return f"{self._helper('erf')}({listed})"
        if node.op == "tdiv":
            return f"np.trunc(np.divide({listed}))"
        if node.op == "sigmoid":
            return f"np.reciprocal(1 + np.exp(np.negative({listed})))"
        return f"np.logaddexp(0, {listed})" if node.op == "softplus" else f"np.{record.numpy}({listed})"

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
        single = attrs.axis is not None and len(attrs.axis) == 1
        words = [x] if attrs.axis is None else [x, f"axis={attrs.axis[0] if single else attrs.axis}"]
        words += ["keepdims=True"] * attrs.keepdims
        zeros = self.signed_zeros and dtype.is_float
        if (dtype.is_float and node.op in ("sum", "prod")) or (zeros and node.op in _PICKS):
            op = {"sum": "np.add", "prod": "np.multiply"}.get(node.op) or self._helper(_PICKS[node.op])
            start = {"sum": ", start=0", "prod": ", start=1"}.get(node.op, "")
            return f"{self._helper('fold')}({op}, {x}, {attrs.axis}, {attrs.keepdims}{start})"
        if zeros and node.op in ("cummin", "cummax"):
            return f"{self._helper('scan')}({self._helper(_PICKS[node.op[3:]])}, {x}, {node.axis})"
        if node.op == "softmax":
            return f"{self._helper('softmax')}({x}, {node.axis})"
        if node.op in ("sum", "prod", "cumsum", "cumprod") and (dtype.is_word or dtype is BOOL):
            words.append(f"dtype={self.dtype(dtype)}")
        words += ["stable=True"] * (node.op in ("sort", "argsort"))
        text = f"np.{OPS[node.op].numpy}({', '.join(words)})"
        return self._cast(text, INTEGER, node.dtype) if node.op in ("nnz", "argsort") else text

    def _structure(self, node: Term, args: list[str]) -> str:
        axis, dtype = node.attrs.axis, node.dtype
        match node.op:
            case "matmul":
                return f"{self._helper('matmul')}({', '.join(args)})" if dtype.is_float else _operator(node, args)
            case "trace" if dtype.is_float:
                return f"{self._helper('fold')}(np.add, np.diagonal({args[0]}), (-1,), start=0)"
            case "trace" if dtype.is_word:
                return f"np.trace({args[0]}, dtype={self.dtype(dtype)})"
            case "transpose" | "flip":
                return f"np.{node.op}({args[0]}{'' if axis is None else f', {axis}'})"
            case "reshape" | "broadcast_to":
                sizes = [
                    f"{self._helper('within')}({text}, 0, np.inf)" if _may_be_negative(node, arg) else text
                    for arg, text in zip(node.args[1:], args[1:], strict=True)
                ]
                return f"np.{node.op}({args[0]}, ({', '.join(sizes)}{',' * (len(sizes) == 1)}))"
            case "concat":
                return f"np.concatenate([{', '.join(args)}], axis={node.axis})"
            case "pad" | "set_slice":
                return f"{self._helper(node.op)}({', '.join(args)}{f', axis={node.axis}' if axis else ''})"
            case "slice" | "take":
                item = ":".join(args[1:]).removesuffix(":") if node.op == "slice" else args[1]
                items = [*":" * node.axis, item] if node.axis >= 0 else ["...", item, *":" * (-node.axis - 1)]
                return f"{_bracketed(node.args[0], args[0])}[{', '.join(items)}]"
            case "eye":
                return self._cast(f"np.eye({', '.join(args)}, dtype=int)", INTEGER, dtype)
            case "arange":
                return self._cast(f"np.arange(len(np.empty({args[0]})))", INTEGER, dtype)
        return f"np.{OPS[node.op].numpy}({', '.join(args)})"


def _is_odd_word(dtype: DType) -> bool:
    return dtype.is_word and dtype.bits not in (8, 16, 32, 64)


def _may_be_negative(node: Term, size: Term) -> bool:
    """NumPy's `reshape` takes any negative size for a wildcard."""
    return node.op == "reshape" and size.op != "size" and not (size.op == "literal" and size.value >= -1)


def _bracketed(node: Term, text: str) -> str:
    return f"({text})" if OPS[node.op].symbol or text.startswith("-") else text


def _operator(node: Term, args: list[str]) -> str:
    words = [_bracketed(arg, text) for arg, text in zip(node.args, args, strict=True)]
    if len(args) == 1:
        return OPS[node.op].symbol + words[0]
    if any({node.op, node.args[0].op} <= chain for chain in _CHAINS):
        words[0] = args[0]
    return f" {OPS[node.op].symbol} ".join(words)
