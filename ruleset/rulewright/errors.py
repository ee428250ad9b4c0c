"""The errors that rulewright raises for bad input."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple


class Place(NamedTuple):
    """A position in a file or an argument. Lines and columns count characters from 1; 0 means unknown."""

    source: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return ":".join(str(part) for part in self if part)


class RulewrightError(Exception):
    """Bad input: what is wrong, what to do about it, and where it is."""

    def __init__(self, problem: str, remedy: str = "", place: Place | None = None) -> None:
        super().__init__(problem, remedy, place)
        self.problem = problem
        self.remedy = remedy
        self.place = place

    def __str__(self) -> str:
        text = f"{self.problem}; {self.remedy}" if self.remedy else self.problem
        return f"{self.place}: {text}" if self.place else text

    def at(self, place: Place) -> RulewrightError:
        """This error, placed at `place` unless it already has a place."""
        return self if self.place else type(self)(self.problem, self.remedy, place)


class IllFormedError(RulewrightError):
    """An expression has no value at these shapes: they clash, or a size or an index is out of range."""


def nearest(word: str, known: Iterable[str], otherwise: str) -> str:
    """A remedy for a misspelt name: the closest known one, or `otherwise`."""
    matches = get_close_matches(word.lower(), sorted(known), n=1)
    return f"did you mean `{matches[0]}`?" if matches else otherwise


def how_many(count: int, noun: str) -> str:
    """A count with its noun, as in `1 rule` and `2 rules`."""
    return f"{count} {noun}{'s' * (count != 1)}"
