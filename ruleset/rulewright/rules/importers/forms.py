"""Files of s-expressions that may span lines, as egglog's and RARE's do."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from rulewright.errors import Place, RulewrightError
from rulewright.rules.importers.tree import Source, check_depth

_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|;[^\n]*|[()]|[^\s();]+')


class Form(NamedTuple):
    """A `word`, or with none, a list of `items`."""

    word: str
    items: tuple[Form, ...]
    place: Place

    @property
    def head(self) -> str:
        return self.items[0].word if self.items else ""

    def walk(self) -> Iterator[Form]:
        yield self
        for item in self.items:
            yield from item.walk()

    def __str__(self) -> str:
        return self.word or f"({' '.join(map(str, self.items))})"


def read_forms(source: Source, opening: re.Pattern[str]) -> Iterator[Form | RulewrightError]:
    """Each outermost form, or what is wrong with it. An `opening` starts afresh, so a lost bracket costs one form."""
    starts = [0, *(match.start() for match in opening.finditer(source.text)), len(source.text)]
    for start, end in pairwise(starts):
        try:
            yield from list(_forms(source, start, end))
        except RulewrightError as error:
            yield error


def _forms(source: Source, start: int, end: int) -> Iterator[Form]:
    opened: list[tuple[Place, list[Form]]] = []
    for match in _TOKEN.finditer(source.text, start, end):
        word, place = match[0], source.place(match.start())
        if word == "(":
            check_depth(len(opened), place)
            opened.append((place, []))
        elif word.startswith(";"):
            continue
        elif not opened:
            raise RulewrightError(f"`{word[:40]}` stands outside any form", "check the brackets before it", place)
        elif word != ")":
            opened[-1][1].append(Form(word, (), place))
        else:
            place, items = opened.pop()
            if opened:
                opened[-1][1].append(Form("", tuple(items), place))
            else:
                yield Form("", tuple(items), place)
    if opened:
        raise RulewrightError("this bracket is never closed", "add its closing bracket", opened[0][0])
