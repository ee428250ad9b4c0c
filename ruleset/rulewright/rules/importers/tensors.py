"""Translating TASO's equations. They carry no shapes, so each gets the most general ones at which both sides exist."""

from __future__ import annotations

from typing import NamedTuple

from rulewright.errors import RulewrightError
from rulewright.rules.importers.scalars import variable_name
from rulewright.rules.importers.tree import Draft, InexpressibleError, Node, Statement

_ARITY = {"ewadd": 2, "ewmul": 2, "smul": 2, "relu": 1, "matmul": 2, "transpose": 1}
_ARITY |= {"concat": 3, "split_0": 2, "split_1": 2}
_ANY_RANK = frozenset({"ewadd", "ewmul", "smul", "relu"})
_CONSTANTS = frozenset({"Imatmul", "Iewmul", "Iconv", "Cpool"})
_LETTERS = "mnkpqr"


class _Axis(NamedTuple):
    """A sum of unknown sizes, and the two parts of the last `concat` along it, where TASO's `split` cuts."""

    sizes: tuple[int, ...]
    parts: tuple[_Axis, _Axis] | None = None


class _Matrix(NamedTuple):
    """`text` holds `{3}` for the unknown size 3."""

    text: str
    axes: tuple[_Axis, ...]


def _sum(sizes: tuple[int, ...]) -> str:
    return " + ".join(f"{{{size}}}" for size in sizes)


class _Shapes:
    def __init__(self) -> None:
        self.count = 0
        self.equal: list[tuple[tuple[int, ...], tuple[int, ...]]] = []
        self.names: dict[str, str] = {}
        self.ranks: dict[str, tuple[_Axis, ...]] = {}

    def fresh(self) -> _Axis:
        self.count += 1
        return _Axis((self.count - 1,))

    def agree(self, a: _Axis, b: _Axis) -> _Axis:
        self.equal.append((a.sizes, b.sizes))
        return a if a.parts else b

    def variable(self, node: Node, rank: int) -> _Matrix:
        if node.args or not node.head[0].isalpha() or node.head in _CONSTANTS:
            raise InexpressibleError(f"`{node.head[:40]}` stands where an input is expected")
        name = variable_name(node.head, self.names)
        if name not in self.ranks:
            self.ranks[name] = tuple(self.fresh() for _ in range(rank))
        if len(self.ranks[name]) != rank:
            raise InexpressibleError(f"`{name}` is both a scalar and a tensor")
        return _Matrix(name, self.ranks[name])

    def matrix(self, node: Node) -> _Matrix:
        if node.head == "Imatmul" and not node.args:
            side = self.fresh()
            return _Matrix(f"eye({_sum(side.sizes)})", (side, side))
        if node.head == "Iewmul" and not node.args:
            rows, columns = self.fresh(), self.fresh()
            return _Matrix(f"ones(({_sum(rows.sizes)}, {_sum(columns.sizes)}))", (rows, columns))
        if not node.args:
            return self.variable(node, 2)
        if len(node.args) != _ARITY[node.head]:
            raise RulewrightError(f"`{node.head}` takes {_ARITY[node.head]} operands", "check the commas", node.place)
        if node.head in ("concat", "split_0", "split_1"):
            return self._along(node)
        a = self.matrix(node.args[0])
        if node.head == "relu":
            return _Matrix(f"relu({a.text})", a.axes)
        if node.head == "transpose":
            return _Matrix(f"{a.text}.T", a.axes[::-1])
        if node.head == "smul":
            return _Matrix(f"({a.text} * {self.variable(node.args[1], 0).text})", a.axes)
        b = self.matrix(node.args[1])
        if node.head == "matmul":
            self.agree(a.axes[1], b.axes[0])
            return _Matrix(f"({a.text} @ {b.text})", (a.axes[0], b.axes[1]))
        symbol = "+" if node.head == "ewadd" else "*"
        return _Matrix(f"({a.text} {symbol} {b.text})", tuple(map(self.agree, a.axes, b.axes)))

    def _along(self, node: Node) -> _Matrix:
        if node.args[0].head not in ("0", "1"):
            raise InexpressibleError(f"`{node.head}` runs along an axis that a matrix lacks")
        axis, a = int(node.args[0].head), self.matrix(node.args[1])
        axes = list(a.axes)
        if node.head == "concat":
            b = self.matrix(node.args[2])
            axes[1 - axis] = self.agree(a.axes[1 - axis], b.axes[1 - axis])
            axes[axis] = _Axis(a.axes[axis].sizes + b.axes[axis].sizes, (a.axes[axis], b.axes[axis]))
            return _Matrix(f"concat([{a.text}, {b.text}], axis={axis})", tuple(axes))
        if (parts := axes[axis].parts) is None:
            raise InexpressibleError(f"`{node.head}` has no `concat` to tell it where to cut")
        axes[axis], cut = parts[node.head == "split_1"], _sum(parts[0].sizes)
        return _Matrix(f"{a.text}[{':, ' * axis}{f':{cut}' if node.head == 'split_0' else f'{cut}:'}]", tuple(axes))

    def solve(self) -> tuple[list[int], list[tuple[tuple[int, ...], tuple[int, ...]]]]:
        """For each unknown the first that it equals, and the equations between sums that remain."""
        first, rest, before = list(range(self.count)), self.equal, -1
        while len(rest) != before:
            before, waiting, rest = len(rest), rest, []
            for sides in waiting:
                a, b = (sorted(first[size] for size in side) for side in sides)
                for size in list(a):
                    if size in b:
                        a.remove(size)
                        b.remove(size)
                if len(a) == len(b) and len(set(a)) == len(set(b)) == 1:
                    first = [min(a[0], b[0]) if size in (a[0], b[0]) else size for size in first]
                elif a or b:
                    rest.append((tuple(a), tuple(b)))
        return first, rest


def translate(statement: Statement) -> Draft:
    """The equation over matrices, or over tensors of any one shape if all its operators are elementwise."""
    operators = [n.head for n in statement.nodes() if n.args]
    for head in operators:
        if head not in _ARITY:
            raise InexpressibleError(f"`{head[:40]}` has no counterpart in the rule language")
    shapes = _Shapes()
    left, right = shapes.matrix(statement.left), shapes.matrix(statement.right)
    for a, b in zip(left.axes, right.axes, strict=True):
        shapes.agree(a, b)
    first, rest = shapes.solve()
    distinct = list(dict.fromkeys(first))
    letters = [_LETTERS[at] if at < len(_LETTERS) else f"n{at}" for at in map(distinct.index, first)]
    names = [variable_name(f"?{letter}", shapes.names) for letter in letters]
    any_rank = _ANY_RANK.issuperset(operators) and "{" not in left.text + right.text
    declarations = {
        name: f"{name}[*s]" if any_rank and axes else f"{name}[{', '.join(names[axis.sizes[0]] for axis in axes)}]"
        for name, axes in shapes.ranks.items()
    }
    guard = " and ".join(dict.fromkeys(f"{_sum(a) or 0} == {_sum(b) or 0}".format(*names) for a, b in rest))
    return Draft(left.text.format(*names), right.text.format(*names), declarations, guard)
