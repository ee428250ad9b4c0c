"""What every reader produces: trees in the other tool's own vocabulary."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rulewright import limits
from rulewright.errors import Place, RulewrightError
from rulewright.ir.dtypes import DType


class InexpressibleError(RulewrightError):
    """A statement is well written, but the rule language cannot say what it means."""


@dataclass(frozen=True)
class Node:
    """An operator and its operands, or with none, a name or a number."""

    head: str
    args: tuple[Node, ...] = ()
    place: Place | None = field(default=None, compare=False)
    depth: int = field(default=0, compare=False)

    def walk(self) -> Iterator[Node]:
        pending = [self]
        while pending:
            yield (current := pending.pop())
            pending += reversed(current.args)


def node(head: str, args: tuple[Node, ...], place: Place | None) -> Node:
    """An operator's node. The bound on depth is what lets the translators recurse."""
    depth = 1 + max((arg.depth for arg in args), default=0)
    check_depth(depth, place)
    return Node(head, args, place, depth)


def all_of(conditions: Sequence[Node]) -> Node | None:
    return node("&&", tuple(conditions), conditions[0].place) if len(conditions) > 1 else next(iter(conditions), None)


def check_depth(depth: int, place: Place | None) -> None:
    if depth > limits.NESTING:
        raise RulewrightError(f"the expression is nested over {limits.NESTING} deep", "split the rule", place)


@dataclass(frozen=True)
class Statement:
    """One rule or equation of the other tool. `obstacle` says why it cannot be expressed, if its reader can tell.

    A format that declares such things gives the variables that are `truths` or `constants`, and the `domains` that the
    statement is meant for, the best first.
    """

    text: str
    place: Place
    left: Node = Node("")
    right: Node = Node("")
    guard: Node | None = None
    both: bool = False
    name: str = ""
    obstacle: str = ""
    marks_variables: bool = False
    truths: frozenset[str] = frozenset()
    constants: frozenset[str] = frozenset()
    domains: tuple[DType, ...] = ()

    def nodes(self) -> Iterator[Node]:
        for root in (self.left, self.right, self.guard):
            yield from root.walk() if root else ()


# A statement is read on demand, so that one that cannot be read costs only itself.
Pending = Callable[[], Statement]


def failing(error: RulewrightError) -> Statement:
    raise error


def blank(match: re.Match[str]) -> str:
    """Spaces in the place of what matched, so that all else keeps its line and column."""
    return re.sub(r"[^\n]", " ", match[0])


class Draft(NamedTuple):
    """A statement in the rule language, with the declaration of each variable and the `def` lines that it needs."""

    left: str
    right: str
    declarations: dict[str, str]
    guard: str = ""
    definitions: tuple[str, ...] = ()


class Source:
    """A file's text, which can name the place of an offset."""

    def __init__(self, text: str, name: str) -> None:
        self.text, self.name = text, name
        self._starts = [0, *(match.end() for match in re.finditer("\n", text))]

    def place(self, offset: int) -> Place:
        line = bisect_right(self._starts, offset)
        return Place(self.name, line, offset - self._starts[line - 1] + 1)

    def lines(self, comment: str) -> Iterator[tuple[int, int]]:
        """Where each line that says something starts and ends, without what the pattern `comment` opens."""
        for start, line in zip(self._starts, self.text.split("\n"), strict=True):
            if said := re.split(comment, line, maxsplit=1)[0].rstrip():
                yield start + len(said) - len(said.lstrip()), start + len(said)

    def excerpt(self, start: int, end: int) -> str:
        return " ".join(self.text[start:end].split())


class Tokens:
    """The tokens of one stretch of a file, read one at a time."""

    def __init__(self, source: Source, pattern: re.Pattern[str], start: int, end: int) -> None:
        self.source, self.end = source, end
        self._matches = pattern.finditer(source.text, start, end)
        self._count = 0
        self.word, self.offset, self.finished = "", start, start
        self.take()

    @property
    def place(self) -> Place:
        return self.source.place(self.offset)

    def take(self) -> str:
        taken, self.finished = self.word, self.offset + len(self.word)
        match = next(self._matches, None)
        self.word, self.offset = (match[0], match.start()) if match else ("", self.end)
        self._count += 1
        if self._count > limits.STATEMENT_TOKENS:
            raise RulewrightError(f"the rule has over {limits.STATEMENT_TOKENS} tokens", "split it", self.place)
        return taken

    def expect(self, *words: str, remedy: str) -> str:
        if self.word not in words:
            raise self.surprise(f"`{words[0]}`" if words[0] else "the end of the rule", remedy)
        return self.take()

    def surprise(self, wanted: str, remedy: str) -> RulewrightError:
        found = f"`{self.word[:40]}`" if self.word else "the end of the line"
        return RulewrightError(f"expected {wanted} and found {found}", remedy, self.place)
