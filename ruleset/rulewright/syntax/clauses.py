"""The `for`, `if` and `in` clauses of a statement, and what each name in it stands for."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from rulewright import limits
from rulewright.errors import Place, RulewrightError, nearest
from rulewright.ir import sizes, vectors
from rulewright.ir.dtypes import BOOL, INTEGER, DType, dtype_named, find_dtype
from rulewright.ir.term import Dim, Shape, Term
from rulewright.ops.build import var
from rulewright.syntax.signatures import SIGNATURES
from rulewright.syntax.tokens import RESERVED, Token, number_value, outermost, split
from rulewright.syntax.tree import Node, arguments

# Functions that give sizes or positions, though the names in their arguments are arrays.
_OF_ARRAYS = ("shape", "ndim", "len", "argmax", "argmin", "argsort", "take", "take_along_axis")
_NOT_ARRAYS = ("index", "size", *vectors.KINDS)
_USAGE = "declare variables as in `X[m, n], c[], x[*s], p: bool, k: index, a: axis, const c`"


@dataclass(frozen=True)
class Declaration:
    """What `for` says of an array variable. None leaves the shape or the type open."""

    shape: Shape | None = None
    dtype: DType | None = None
    const: bool = False


@dataclass
class Names:
    """The arrays and the sizes or indices that a statement knows, and what was assumed about them."""

    arrays: dict[str, Declaration] = field(default_factory=dict)
    sizes: dict[str, Term] = field(default_factory=dict)
    assumed: set[str] = field(default_factory=set)
    # The sizes in the declared shapes, also of arrays that are not used.
    in_shapes: list[Term] = field(default_factory=list)
    # Whether a variable for axes is used, or an operator that takes a vector. Such variables are among `sizes`.
    has_vectors: bool = False

    def variable(self, name: str, domain: DType) -> Term:
        declared = self.arrays.get(name, Declaration())
        return var(name, declared.dtype or domain, declared.shape, declared.const)

    def dims(self) -> list[Term]:
        """The sizes and runs that the arrays' shapes name."""
        return [dim for declared in self.arrays.values() for dim in declared.shape or () if isinstance(dim, Term)]


def split_clauses(tokens: Sequence[Token]) -> tuple[Sequence[Token], dict[str, Sequence[Token]]]:
    """What stands before the clauses, and each clause by its keyword."""
    cuts = [*outermost(tokens, "for", "if", "in"), len(tokens)]
    for token in tokens:
        if token.text == "else":
            raise RulewrightError("`a if p else b` is not supported", "write `where(p, a, b)`", token.place)
    clauses: dict[str, Sequence[Token]] = {}
    for start, stop in pairwise(cuts):
        word = tokens[start]
        if word.text in clauses:
            raise RulewrightError(f"a second `{word.text}` clause", "merge the two", word.place)
        if stop == start + 1:
            raise RulewrightError(f"nothing follows `{word.text}`", "complete the clause or remove it", word.end)
        clauses[word.text] = tokens[start + 1 : stop]
    return tokens[: cuts[0]], clauses


def read_dtype(tokens: Sequence[Token]) -> DType:
    words = tokens[2:] if [t.text for t in tokens[:2]] in (["np", "."], ["numpy", "."]) and tokens[2:] else tokens
    try:
        return dtype_named(" ".join(token.text for token in words))
    except RulewrightError as error:
        raise error.at(tokens[0].place) from None


def read_declarations(tokens: Sequence[Token], used: Collection[str] | None = None) -> Names:
    """What a `for` clause declares. An array that is not among the names `used` is checked, and then left out."""
    names = Names()
    places: dict[str, Place] = {}
    for part in filter(None, split(tokens, ",")):
        const = part[0].text == "const" and len(part) > 1 and part[1].kind == "name"
        head, *typed = split(part[const:], ":")
        if not head or len(typed) > 1 or not all(typed):
            raise RulewrightError("cannot read the declaration", _USAGE, part[0].place)
        name = check_name(head[0])
        if name in places:
            raise RulewrightError(f"`{name}` is declared twice", "keep one declaration", head[0].place)
        places[name] = head[0].place
        kind = typed[0][0].text.lower() if typed and len(typed[0]) == 1 else ""
        if kind in ("index", "size") and len(head) == 1:
            names.sizes[name] = sizes.index(name) if kind == "index" else sizes.size(name)
        elif kind in vectors.KINDS:
            if len(head) > 1:
                raise RulewrightError(f"`{name}: {kind}` takes no shape", "remove the brackets", head[1].place)
            names.sizes[name] = vectors.variable(kind, name)
        else:
            if kind and len(head) == 1 and not find_dtype(kind) and (hint := nearest(kind, _NOT_ARRAYS, "")):
                raise RulewrightError(f"unknown type `{kind}`", hint, typed[0][0].place)
            shape = _read_shape(head[1:]) if head[1:] else None
            names.arrays[name] = Declaration(shape, read_dtype(typed[0]) if typed else None, const)
    _check_dims(names, places)
    names.in_shapes = [dim for dim in names.dims() if not sizes.is_run(dim)]
    if used is not None:
        _check_runs(names, used)
        names.arrays = {name: declared for name, declared in names.arrays.items() if name in used}
    # An index that is also the size of an axis cannot be negative.
    names.sizes.update({dim.name: dim for dim in names.dims() if not sizes.is_run(dim)})
    return names


def _check_dims(names: Names, places: dict[str, Place]) -> None:
    in_shapes: dict[str, Term] = {}
    for array, declared in names.arrays.items():
        for dim in declared.shape or ():
            if not isinstance(dim, Term):
                continue
            # An undeclared variable `x` is `x[*x]`, so a run may share a name with its own variable only.
            own_run = sizes.is_run(dim) and dim.name == array
            taken = dim.name in names.arrays and not own_run and not _owns_run(names, dim)
            taken = taken or vectors.is_generic(names.sizes.get(dim.name, dim))
            if taken or in_shapes.setdefault(dim.name, dim) is not dim:
                raise RulewrightError(f"`{dim.name}` names two different things", "rename one", places[array])


def _owns_run(names: Names, dim: Term) -> bool:
    return sizes.is_run(dim) and dim in (names.arrays[dim.name].shape or ())


def _check_runs(names: Names, used: Iterable[str]) -> None:
    """An array with no declared shape is `x[*x]`, so a run of its name elsewhere would silently tie the two shapes."""
    runs = {dim.name for dim in names.dims() if sizes.is_run(dim)}
    for name in sorted(runs.intersection(used) - names.arrays.keys()):
        raise RulewrightError(f"`{name}` is a run of axes, not a value or a size", "rename one of them")


def check_name(token: Token) -> str:
    if token.kind != "name" or token.text in RESERVED:
        raise RulewrightError(f"`{token.text}` cannot be a name here", _USAGE, token.place)
    return token.text


def _read_shape(tokens: Sequence[Token]) -> Shape:
    if tokens[0].text != "[" or outermost(tokens, "]")[0] != len(tokens) - 1:
        raise RulewrightError("cannot read the declaration", _USAGE, tokens[0].place)
    shape = tuple(_read_dim(part) for part in split(tokens[1:-1], ",") if part)
    if sum(map(sizes.is_run, shape)) > 1:
        raise RulewrightError("a shape has two runs of axes", "use at most one `*name`", tokens[0].place)
    if len(shape) > limits.RANK:
        raise RulewrightError(f"the rank is over {limits.RANK}", "use `*s` for any rank", tokens[0].place)
    return shape


def _read_dim(tokens: Sequence[Token]) -> Dim:
    first = tokens[0]
    if len(tokens) == 2 and first.text == "*":
        return sizes.axes(check_name(tokens[1]))
    if len(tokens) == 1 and first.kind == "name":
        return sizes.size(check_name(first))
    if len(tokens) == 1 and first.kind == "number":
        value = number_value(first.text, first.place)
        if value.denominator == 1 and value <= limits.LITERAL_SIZE:
            return int(value)
    remedy = f"use a name, `*name` or a whole number up to {limits.LITERAL_SIZE:.0e}, and relate sizes with `if`"
    raise RulewrightError("cannot read this size", remedy, first.place)


def used_names(trees: Sequence[Node]) -> set[str]:
    """The names that stand for arrays or sizes. The `half` of `cast(x, half)` does not."""
    nodes = [node for tree in trees for node in tree.walk()]
    types = {arguments(node).get("dtype") for node in nodes if node.kind == "call"}
    return {node.text for node in nodes if node.kind == "name" and node not in types}


@dataclass
class _Uses:
    """The parts of some expressions, by what the place that they stand in takes."""

    shapes: list[Node] = field(default_factory=list)
    sizes: list[Node] = field(default_factory=list)
    bounds: list[Node] = field(default_factory=list)
    # Those with an entry for each axis.
    vectors: list[Node] = field(default_factory=list)
    positions: list[Node] = field(default_factory=list)
    conditions: list[Node] = field(default_factory=list)

    def add(self, node: Node) -> None:
        if node.kind == "subscript":
            self.bounds += node.children[1:]
        elif node.kind == "vector":
            self.vectors.append(node.children[0])
        elif node.kind == "generator":
            self.bounds += [child for child in node.children[1:] if child.kind != "tests"]
        elif node.kind in ("size", "index"):
            (self.sizes if node.kind == "size" else self.bounds).append(node)
        elif node.kind == "chain" and any(child.text == "shape" and child.children for child in node.children):
            self.shapes += node.children
        elif node.kind == "call":
            given = list(zip(SIGNATURES[node.text], node.children, strict=True))
            self.shapes += [child for param, child in given if param.kind in ("shape", "size")]
            self.bounds += [child for param, child in given if param.kind in ("offsets", "index", "spatial")]
            self.vectors += [child for param, child in given if param.kind == "vector"]
            self.positions += [child for param, child in given if param.kind == "positions"]
            self.conditions += [child for param, child in given if param.name == "condition"]


def classify(names: Names, trees: Sequence[Node], domain: DType, parameters: Iterable[str] = ()) -> None:
    """Decide from their use which undeclared names are sizes, indices and conditions."""
    uses = _Uses()
    for node in (node for tree in trees for node in tree.walk()):
        uses.add(node)
        names.has_vectors |= _is_about_vectors(node, names)
    known = {*names.arrays, *names.sizes, *RESERVED, *parameters}
    _assume_sizes(names, uses, known)
    _assume_types(names, uses, known | names.sizes.keys(), domain)


def _is_about_vectors(node: Node, names: Names) -> bool:
    if node.kind == "call":
        return any(param.kind == "vector" for param in SIGNATURES[node.text])
    return node.kind == "name" and node.text in names.sizes and vectors.is_generic(names.sizes[node.text])


def _assume_sizes(names: Names, uses: _Uses, known: set[str]) -> None:
    """A name in a shape is a size, and one that is only in bounds is an index."""
    in_sizes, in_bounds = _names_in(uses.shapes + uses.sizes), _names_in(uses.bounds + uses.vectors)
    # A name that is a whole shape might be meant as one, and a bound might be meant to be negative.
    doubtful = {*(node.text for node in uses.shapes if node.kind == "name"), *in_bounds}.intersection(in_sizes)
    # A lone name may have been meant as a vector.
    doubtful.update(_names_in([node for node in uses.vectors if node.kind != "tuple"]))
    names.assumed |= doubtful - known
    # The shape of an unused array never narrows an index, but its names are no arrays.
    for leaf in (*map(sizes.size, in_sizes), *map(sizes.index, in_bounds), *names.in_shapes):
        if leaf.name not in known:
            names.sizes.setdefault(leaf.name, leaf)


def _assume_types(names: Names, uses: _Uses, known: set[str], domain: DType) -> None:
    """An array of positions has integers and a condition has bools, where the domain would not do."""

    def assume(node: Node, dtype: DType) -> None:
        if node.kind == "name" and node.text not in known:
            names.arrays[node.text] = Declaration(dtype=dtype)
            names.assumed.add(node.text)

    for node in () if domain.is_integral else uses.positions:
        assume(node, INTEGER)
    pending = [] if domain is BOOL else list(uses.conditions)
    while pending:
        node = pending.pop()
        if node.kind == "call" and node.text in ("and", "or", "xor", "not") and not domain.is_integral:
            pending += node.children
        assume(node, BOOL)


def _names_in(nodes: list[Node]) -> list[str]:
    found, pending = [], list(nodes)
    while pending:
        node = pending.pop()
        if node.kind == "name":
            found.append(node.text)
        elif node.kind == "subscript" and node.depth is not None:
            # In `x[p[i]]` the name `p` is an array.
            pending += node.children[1:]
        elif not (node.kind == "call" and node.text in _OF_ARRAYS):
            pending += node.children
    return found
