"""Which terms are held as sparse arrays, and which of them are computed only at another's stored elements."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rulewright.compile.forms import sizes_of
from rulewright.compile.replay import Replay
from rulewright.ir.dtypes import REAL
from rulewright.ir.term import Term, walk
from rulewright.ops import KEEPING_ZERO, OPS, build

_CHEAP = {"ne", "gt", "lt", "cast"}


def _is_zero(term: Term) -> bool:
    return term.op == "literal" and term.value == 0


class Sampling(NamedTuple):
    """`body` over `parameters`, at the stored elements of `source`.

    Each parameter stands for one of `operands`: an array or scalar, or the two factors of a matrix product.
    """

    source: Term
    body: Term
    parameters: list[Term]
    operands: list[tuple[Term, ...]]
    # The nodes that the body stands for, and those that it reads.
    covered: list[Term]


class Sparsity:
    """`kinds` holds the scipy.sparse class of each term that has one."""

    def __init__(self, nodes: Iterable[Term], given: Mapping[Term, type], uses: Mapping[Term, int]) -> None:
        self.kinds = dict(given)
        self._given = set(given)
        self._uses = uses
        for node in nodes:
            self.note(node)

    def note(self, node: Term) -> None:
        """Work out the kind of a node whose operands have been noted."""
        replay = node.attrs.data
        if isinstance(replay, Replay):
            if replay.result is not None and replay.result.is_sparse:
                self.kinds[node] = replay.result.kind
        elif node not in self.kinds and any(arg in self.kinds for arg in node.args) and (kind := self._kind(node)):
            self.kinds[node] = kind

    def _kind(self, node: Term) -> type | None:
        from scipy.sparse import csc_array, csr_array

        first: type = self.kinds.get(node.args[0], type)
        if node.op == "call":
            for inner in walk(build.inline(node), stop=node.args.__contains__):
                self.note(inner)
            return self.kinds.get(build.inline(node))
        if node.op == "transpose":
            return type(first((1, 1)).T)
        if node.op in ("matmul", "add", "sub"):
            alike = node.op == "matmul" or node.args[0].shape == node.args[1].shape
            return csr_array if alike and all(arg in self.kinds for arg in node.args) else None
        mask = self.zero_with(node)
        if mask is None:
            return None
        kind: type = csc_array if self.kinds[mask].__name__.startswith("csc") else csr_array
        return kind

    def zero_with(self, node: Term) -> Term | None:
        """A sparse operand such that `node` is zero wherever it is."""
        op, args = node.op, node.args
        if node in self._given or node.dtype is REAL:
            return None
        if op in ("mul", "and"):
            candidates = args
        elif (
            op in KEEPING_ZERO
            or (op == "where" and _is_zero(args[2]))
            or (op == "div" and not args[1].shape)
            or (op == "pow" and args[1].op == "literal" and args[1].value > 0)
            or (op in ("ne", "gt", "lt") and _is_zero(args[1]))
        ):
            candidates = args[:1]
        else:
            return None
        return next((x for x in candidates if x in self.kinds and x.shape == node.shape), None)

    def _is_held(self, node: Term) -> bool:
        """Whether a sparse node is built for its own sake, so that reading it beats computing it again."""
        return self.zero_with(node) is None or (self._uses.get(node, 1) > 1 and node.op not in _CHEAP)

    def sampling(self, node: Term, inputs: Mapping[Term, str]) -> Sampling:
        """`node`, which `zero_with` knows, as an expression over single elements."""
        source = self.zero_with(node)
        while source is not None and not self._is_held(source):
            source = self.zero_with(source)
        assert source is not None
        found: dict[tuple[Term, ...], Term] = {}
        done: dict[tuple[Term, bool], Term] = {}
        stack = [(node, False)]
        while stack:
            x, flipped = stack[-1]
            parts = None if x in inputs else self._parts(x, flipped, node)
            if parts is None:
                operand = self._operand(x, flipped, x in inputs)
                shape = (2,) if x.shape else ()
                done[stack.pop()] = found.setdefault(operand, build.var(f"x{len(found) + 1}", x.dtype, shape))
            elif missing := [part for part in parts if part not in done]:
                stack += missing
            else:
                args = [done[part] for part in parts]
                done[stack.pop()] = args[0] if x.op in ("transpose", "broadcast_to") else build.rebuild(x, args)
        return Sampling(source, done[node, False], list(found.values()), list(found), [x for x, _ in done])

    def _parts(self, x: Term, flipped: bool, top: Term) -> list[tuple[Term, bool]] | None:
        """What `x` is computed from element by element, or None if it is read whole."""
        if x.op == "literal":
            return []
        if x.shape != (top.shape[::-1] if flipped else top.shape):
            return None
        if x is not top and x in self.kinds and self._is_held(x):
            return None
        if x.op in ("transpose", "broadcast_to"):
            return [(x.args[0], flipped != (x.op == "transpose"))]
        return [(arg, flipped) for arg in x.args] if OPS[x.op].family == "elementwise" else None

    def _operand(self, x: Term, flipped: bool, given: bool) -> tuple[Term, ...]:
        factors: tuple[Term, ...] = (x,)
        if x.op == "outer" and not given:
            rows, columns = sizes_of(x)
            factors = build.apply("reshape", x.args[0], rows, 1), build.apply("reshape", x.args[1], 1, columns)
        elif x.op == "matmul" and not given and 1 not in x.shape:
            dense = all(len(arg.shape) == 2 and arg not in self.kinds for arg in x.args)
            factors = x.args if dense else factors
        if not flipped or not x.shape:
            return factors
        if len(x.shape) == 1:
            return (build.apply("reshape", x, *x.shape, 1),)
        turned = tuple(build.apply("transpose", factor) for factor in reversed(factors))
        self.note(turned[0])
        return turned
