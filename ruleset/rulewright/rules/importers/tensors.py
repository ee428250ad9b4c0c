"""Translating TASO's equations. They carry no shapes, so each gets the most general ones at which both sides exist.

The operators mean what `verify/validate_axioms.py` of jiazhihao/TASO defines, and `Iconv` what its generator does.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from rulewright.errors import RulewrightError
from rulewright.rules.importers.scalars import variable_name
from rulewright.rules.importers.tree import Draft, InexpressibleError, Node, Statement

# How many numbers each operator takes, and then how many tensors.
_ON_IMAGES = {
    "conv2d": (4, 2),
    "poolavg": (5, 1),
    "poolmax": (5, 1),
    "enlarge": (2, 1),
    "Iconv": (2, 0),
    "Cpool": (2, 0),
}
_ARITY = {"ewadd": (0, 2), "ewmul": (0, 2), "smul": (0, 2), "relu": (0, 1), "matmul": (0, 2), "transpose": (0, 1)}
_ARITY |= {"concat": (1, 2), "split_0": (1, 1), "split_1": (1, 1), **_ON_IMAGES}
_ANY_RANK = frozenset({"ewadd", "ewmul", "smul", "relu"})
_CONSTANTS = frozenset({"Imatmul", "Iewmul", "Iconv", "Cpool"})
_ACTIVATIONS = ("", "sigmoid", "relu", "tanh")
_POOLS = {"poolavg": "avg_pool", "poolmax": "max_pool"}
# Both strides, and the padding that keeps an image's size.
_SAME = [1, 1, 0]
_PLAINLY_TRUE = re.compile(r"\(\d*[13579]\) % 2 == 1|[1-9]\d* > 0")
_LETTERS = "mnkpqr"
_Equation = tuple[tuple[int, ...], tuple[int, ...]]


class _Axis(NamedTuple):
    """A sum of unknown sizes, and the two parts of the last `concat` along it, where TASO's `split` cuts.

    As text it holds `{3}` for the unknown size 3.
    """

    sizes: tuple[int, ...]
    parts: tuple[_Axis, _Axis] | None = None

    def __str__(self) -> str:
        return " + ".join(f"{{{size}}}" for size in self.sizes) or "0"


class _Tensor(NamedTuple):
    text: str
    axes: tuple[_Axis, ...]


class _Channels(NamedTuple):
    """Of a convolution: the image's, the first two axes of the weights, and the number of groups."""

    image: _Axis
    outputs: _Axis
    inputs: _Axis
    groups: _Axis


class _Shapes:
    """Unknown sizes and the equations between them. The first unknowns stand for `numbers`."""

    def __init__(self, numbers: list[int]) -> None:
        self.numbers, self.count = numbers, len(numbers)
        self.equal: list[_Equation] = []
        self.conditions: list[str] = []
        self.convolutions: list[_Channels] = []

    def number(self, value: int) -> _Axis:
        return _Axis((self.numbers.index(value),))

    def fresh(self) -> _Axis:
        self.count += 1
        return _Axis((self.count - 1,))

    def agree(self, a: _Axis, b: _Axis) -> _Axis:
        self.equal.append((a.sizes, b.sizes))
        return a if a.parts else b

    def choose_groups(self) -> None:
        """Weights with just one input channel, as `Cpool` has, work channel by channel. Others make one group."""
        first, one = self.solve()[0], self.number(1)
        for image, outputs, inputs, groups in self.convolutions:
            if tuple(first[size] for size in inputs.sizes) == one.sizes:
                self.agree(groups, self.agree(image, outputs))
                self.conditions.append(f"{image} > 0")
            else:
                self.agree(image, inputs)
                self.agree(groups, one)

    def solve(self) -> tuple[list[int], list[_Equation]]:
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
                if len(a) == len(b) and len(set(a)) == len(set(b)) == 1 and max(a[0], b[0]) >= len(self.numbers):
                    first = [min(a[0], b[0]) if size in (a[0], b[0]) else size for size in first]
                elif a or b:
                    rest.append((tuple(a), tuple(b)))
        return first, rest


class _Translator:
    """Every tensor of an equation has the same `rank`."""

    def __init__(self, shapes: _Shapes, rank: int) -> None:
        self.shapes, self.rank = shapes, rank
        self.names: dict[str, str] = {}
        self.variables: dict[str, tuple[_Axis, ...]] = {}

    def variable(self, node: Node, rank: int) -> _Tensor:
        if node.args or not node.head[0].isalpha() or node.head in _CONSTANTS:
            raise InexpressibleError(f"`{node.head[:40]}` stands where an input is expected")
        name = variable_name(node.head, self.names)
        if name not in self.variables:
            self.variables[name] = tuple(self.shapes.fresh() for _ in range(rank))
        if len(self.variables[name]) != rank:
            raise InexpressibleError(f"`{name}` is both a scalar and a tensor")
        return _Tensor(name, self.variables[name])

    def tensor(self, node: Node) -> _Tensor:
        if node.head in ("Imatmul", "matmul", "transpose") and self.rank != 2:
            raise InexpressibleError(f"`{node.head}` is for matrices, and the equation is about images")
        if node.head == "Imatmul" and not node.args:
            side = self.shapes.fresh()
            return _Tensor(f"eye({side})", (side, side))
        if node.head == "Iewmul" and not node.args:
            axes = tuple(self.shapes.fresh() for _ in range(self.rank))
            return _Tensor(f"ones(({', '.join(map(str, axes))}))", axes)
        if not node.args:
            return self.variable(node, self.rank)
        numbers, operands = _numbers(node), node.args[_ARITY[node.head][0] :]
        if node.head == "smul":
            a = self.tensor(operands[0])
            return _Tensor(f"({a.text} * {self.variable(operands[1], 0).text})", a.axes)
        tensors = [self.tensor(operand) for operand in operands]
        if node.head == "conv2d":
            return self._convolved(numbers, *tensors)
        if node.head in _ON_IMAGES:
            return self._with_kernel(node.head, numbers, *tensors)
        return self._along(node.head, numbers[0], *tensors) if numbers else self._plain(node.head, *tensors)

    def _plain(self, head: str, a: _Tensor, *others: _Tensor) -> _Tensor:
        if head == "relu":
            return _Tensor(f"relu({a.text})", a.axes)
        if head == "transpose":
            return _Tensor(f"{a.text}.T", a.axes[::-1])
        [b] = others
        if head == "matmul":
            self.shapes.agree(a.axes[1], b.axes[0])
            return _Tensor(f"({a.text} @ {b.text})", (a.axes[0], b.axes[1]))
        symbol = "+" if head == "ewadd" else "*"
        return _Tensor(f"({a.text} {symbol} {b.text})", tuple(map(self.shapes.agree, a.axes, b.axes)))

    def _along(self, head: str, axis: int, a: _Tensor, *others: _Tensor) -> _Tensor:
        if axis >= self.rank:
            raise InexpressibleError(
                f"`{head}` runs along an axis that {'a matrix' if self.rank == 2 else 'an image'} lacks"
            )
        for b in others:
            pairs = enumerate(zip(a.axes, b.axes, strict=True))
            axes = [_Axis(x.sizes + y.sizes, (x, y)) if at == axis else self.shapes.agree(x, y) for at, (x, y) in pairs]
            return _Tensor(f"concat([{a.text}, {b.text}], axis={axis})", tuple(axes))
        if (parts := a.axes[axis].parts) is None:
            raise InexpressibleError(f"`{head}` has no `concat` to tell it where to cut")
        cut = f":{parts[0]}" if head == "split_0" else f"{parts[0]}:"
        return _Tensor(
            f"{a.text}[{':, ' * axis}{cut}]", (*a.axes[:axis], parts[head == "split_1"], *a.axes[axis + 1 :])
        )

    def _slide(self, options: list[int], image: _Tensor) -> None:
        if options != _SAME:
            raise InexpressibleError("only windows with a stride of 1 and the padding SAME are imported")
        self.shapes.conditions += [f"{axis} > 0" for axis in image.axes[2:]]

    def _convolved(self, numbers: list[int], x: _Tensor, w: _Tensor) -> _Tensor:
        *options, activation = numbers
        self._slide(options, x)
        if activation >= len(_ACTIVATIONS):
            raise InexpressibleError(f"TASO has no activation {activation}")
        channels = _Channels(x.axes[1], w.axes[0], w.axes[1], self.shapes.fresh())
        self.shapes.convolutions.append(channels)
        # TASO's generator and its checker pad an even kernel on different sides.
        self.shapes.conditions += [f"({axis}) % 2 == 1" for axis in w.axes[2:]]
        padding = ", ".join(f"({axis}) // 2" for axis in w.axes[2:])
        text = f"{_ACTIVATIONS[activation]}(conv({x.text}, {w.text}, padding=({padding}), groups={channels.groups}))"
        return _Tensor(text, (x.axes[0], w.axes[0], *x.axes[2:]))

    def _with_kernel(self, head: str, numbers: list[int], *operands: _Tensor) -> _Tensor:
        rows, columns, *options = numbers
        if rows % 2 == 0 or columns % 2 == 0:
            raise InexpressibleError(f"`{head}` has an even kernel, which has no middle")
        kernel, margins = (self.shapes.number(rows), self.shapes.number(columns)), (rows // 2, columns // 2)
        if head in _POOLS:
            [x] = operands
            self._slide(options, x)
            return _Tensor(f"{_POOLS[head]}({x.text}, {rows, columns}, stride=1, padding={margins})", x.axes)
        if head == "enlarge":
            [w] = operands
            for axis, size in zip(w.axes[2:], (rows, columns), strict=True):
                self.shapes.conditions += [f"({axis}) % 2 == 1", f"{axis} <= {size}"]
            zeros = [f"{margin} - ({axis}) // 2" for margin, axis in zip(margins, w.axes[2:], strict=True)]
            return _Tensor(_centred(w.text, *zeros), (*w.axes[:2], *kernel))
        c = self.shapes.fresh()
        if head == "Iconv":
            return _Tensor(_centred(f"eye({c})[:, :, None, None]", *margins), (c, c, *kernel))
        return _Tensor(f"(ones(({c}, 1, {rows}, {columns})) / {rows * columns})", (c, self.shapes.number(1), *kernel))


def _centred(weights: str, rows: object, columns: object) -> str:
    return f"pad(pad({weights}, {rows}, {rows}, 0, axis=2), {columns}, {columns}, 0, axis=3)"


def _numbers(node: Node) -> list[int]:
    """The options of an operator, which come before its tensors."""
    if node.head not in _ARITY:
        raise InexpressibleError(f"`{node.head[:40]}` has no counterpart in the rule language")
    if len(node.args) != (count := sum(_ARITY[node.head])):
        raise RulewrightError(f"`{node.head}` takes {count} operands", "check the commas", node.place)
    options = node.args[: _ARITY[node.head][0]]
    for option in options:
        if option.args or not re.fullmatch("[0-9]{1,6}", option.head):
            raise InexpressibleError(f"`{option.head[:40]}` stands where `{node.head}` expects a small number")
    return [int(option.head) for option in options]


def translate(statement: Statement) -> Draft:
    """The equation over images if it has a window, over any one shape if it is elementwise, and else over matrices."""
    operators = [node for node in statement.nodes() if node.args]
    heads = {node.head for node in operators}
    shapes = _Shapes(sorted({1}.union(*map(_numbers, operators))))
    translator = _Translator(shapes, 2 if heads.isdisjoint(_ON_IMAGES) else 4)
    left, right = translator.tensor(statement.left), translator.tensor(statement.right)
    for a, b in zip(left.axes, right.axes, strict=True):
        shapes.agree(a, b)
    shapes.choose_groups()
    first, rest = shapes.solve()
    names = _size_names(first, shapes.numbers, translator.names)
    any_rank = _ANY_RANK.issuperset(heads) and "{" not in left.text + right.text
    declarations = {
        name: f"{name}[*s]" if any_rank and axes else f"{name}[{', '.join(names[axis.sizes[0]] for axis in axes)}]"
        for name, axes in translator.variables.items()
    }
    conditions = [*(f"{_Axis(a)} == {_Axis(b)}" for a, b in rest), *shapes.conditions]
    stated = dict.fromkeys(condition.format(*names) for condition in conditions)
    guard = " and ".join(condition for condition in stated if not _PLAINLY_TRUE.fullmatch(condition))
    return Draft(_written(left, names), _written(right, names), declarations, guard)


def _size_names(first: list[int], numbers: list[int], taken: dict[str, str]) -> list[str]:
    """The text of each unknown size: that of the `first` that it equals, which is a number or gets a new name."""
    spelled = dict(enumerate(map(str, numbers)))
    for at, size in enumerate(size for size in dict.fromkeys(first) if size >= len(numbers)):
        letter = _LETTERS[at] if at < len(_LETTERS) else f"n{at}"
        spelled[size] = variable_name(f"?{letter}", taken)
    return [spelled[size] for size in first]


def _written(side: _Tensor, names: list[str]) -> str:
    """A side with its sizes filled in, and with the padding of a known kernel as a number."""
    return re.sub(r"\((\d+)\) // 2", lambda n: str(int(n[1]) // 2), side.text.format(*names))
