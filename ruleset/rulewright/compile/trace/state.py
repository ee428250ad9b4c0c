"""The state of the trace in progress, and the way out of one that cannot go on."""

from __future__ import annotations

import keyword
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import Any, Literal, NoReturn

import numpy as np

from rulewright.compile.forms import Form, form_of, plain
from rulewright.compile.generate.layout import Layouts, has_long_axis
from rulewright.compile.generate.plan import RESERVED
from rulewright.compile.generate.program import evaluate
from rulewright.compile.generate.simplify import recognise
from rulewright.errors import Place, RulewrightError
from rulewright.ir.term import Term, walk
from rulewright.ops import build
from rulewright.ops.build import replace_nodes

# A loop is unrolled as it is traced. Past this many calls, compiling costs more than it can win back.
MOST_CALLS = 20_000
Errors = Literal["ignore", "raise"]
_OURS = str(Path(__file__).parents[2])
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class Untraceable(BaseException):
    """The function did what a trace cannot record. It is no `Exception`, so that the function does not catch it.

    `scalars` are scalar inputs whose values would have let the trace go on. `error` is what NumPy raised, if it did.
    """

    def __init__(
        self, reason: str, place: Place | None, scalars: Sequence[Term] = (), error: Exception | None = None
    ) -> None:
        super().__init__(reason)
        self.reason, self.place, self.scalars, self.error = reason, place, scalars, error


class Trace:
    """What one run of a function has recorded.

    `apply` records a library call. It is `transformed` while its graph is wanted for more than running it.
    """

    def __init__(self, apply: Callable[..., Any], *, exact: bool) -> None:
        self.apply = apply
        self.exact = exact
        self.transformed = self.was_transformed = False
        self.inputs: dict[Term, Any] = {}
        # The inputs that are Python numbers, and so were constants until they were seen to change.
        self.numbers: set[Term] = set()
        self.constants: dict[Term, Any] = {}
        self.computed: dict[Term, Any] = {}
        # Variables that stand for other terms while a part of the function is transformed.
        self.bound: dict[Term, Term] = {}
        # Calls that may raise, and so must run even if nothing reads their results.
        self.may_raise: list[Term] = []
        # Inverses and solves. One that nothing reads is there for the error that it may raise.
        self.raise_if_unread: list[Term] = []
        # For the term of such a call, the opaque node that makes the very call that was written.
        self.as_written: dict[Term, Term] = {}
        # Calls whose shapes a transformation built on. They run so that a change in those shapes is noticed.
        self.shape_checks: list[Term] = []
        # Intermediate results of a call such as `einsum`, which NumPy itself might not have formed.
        self.unwritten: list[Term] = []
        self.ignored_errors: set[str] = set()
        self.layouts = Layouts(self.inputs, self.constants)
        self.failure: Untraceable | None = None
        self.calls = 0
        self._names: set[str] = set()
        self._varies: dict[Term, bool] = {}

    @contextmanager
    def transforming(self) -> Iterator[None]:
        """Inside this, calls are lowered to operators wherever they can be, since the graph itself is wanted."""
        before = self.exact, self.transformed, len(self.may_raise), len(self.raise_if_unread)
        self.exact, self.transformed, self.was_transformed = False, True, True
        try:
            yield
        finally:
            self.exact, self.transformed = before[:2]
            del self.may_raise[before[2] :], self.raise_if_unread[before[3] :]

    def variable(self, label: str, form: Form, const: bool = False) -> Term:
        """A new leaf, named after `label` as far as that makes a harmless identifier."""
        stem = "_".join(re.findall(r"[A-Za-z0-9]+", label))[-40:].lstrip("_0123456789") or "x"
        if keyword.iskeyword(stem) or stem in RESERVED or re.fullmatch(r"[tk]\d+", stem):
            stem += "_"
        name, count = stem, len(self._names)
        while name in self._names:
            name, count = f"{stem}_{count}", count + 1
        self._names.add(name)
        return build.var(name, form.element, form.shape, const)

    def constant(self, value: Any) -> Term:
        """The term for a value that no later call can change."""
        form = form_of(value)
        assert form is not None
        value = plain(value)
        term = recognise(value, keep_layout=self.exact)
        if term is None:
            term = self.variable(f"c{len(self.constants)}", form, const=True)
            self.constants[term] = value
        return term

    def keeps_layout(self, term: Term) -> bool:
        """Whether a copy of `term` in another layout must really be made, since that sets the order of a later sum."""
        return self.exact or (has_long_axis(term) and not self.transformed)

    def varies(self, term: Term) -> bool:
        """Whether `term` depends on an input."""
        for node in walk(term, stop=self._varies.__contains__):
            if node not in self._varies:
                leaf = node.op == "var" and node not in self.constants
                self._varies[node] = leaf or any(self._varies[arg] for arg in node.args)
        return self._varies[term]

    def unbound(self, terms: Sequence[Term]) -> Sequence[Term]:
        """These terms over the inputs alone."""
        for variable, term in reversed(self.bound.items()):
            terms = replace_nodes(terms, {variable: term})
        return terms

    def values(self, terms: Sequence[Term], forms: Sequence[Form], errors: Errors = "ignore") -> list[Any]:
        """What these terms are in the call that is being traced. `errors` is for floating-point flags."""
        terms = self.unbound(terms)
        with np.errstate(all=errors):
            found = evaluate(terms, forms, {**self.inputs, **self.constants, **self.computed}, exact=self.exact)
        self.computed.update((term, plain(value)) for term, value in zip(terms, found, strict=True) if term.args)
        return found


ACTIVE: ContextVar[Trace | None] = ContextVar("rulewright_trace", default=None)


def current() -> Trace:
    trace = ACTIVE.get()
    if trace is None:
        raise RulewrightError("a traced array was used after its trace ended", "return it from the function instead")
    return trace


def refuse(
    reason: str, *, needs: Term | None = None, error: Exception | None = None, at: Place | None = None
) -> NoReturn:
    """Give the trace up. `needs` is a term whose value was wanted."""
    trace = current()
    leaves = [node for node in walk(needs) if node in trace.inputs] if needs else []
    scalars = leaves if all(isinstance(trace.inputs[leaf], np.generic) for leaf in leaves) else []
    # Kept as well as raised, because a bare `except:` would swallow it.
    trace.failure = trace.failure or Untraceable(reason, at or users_line(), scalars, error)
    raise trace.failure


def users_line() -> Place | None:
    places = []
    frame: FrameType | None = sys._getframe()
    while frame is not None and not (frame.f_code.co_name == "record" and frame.f_code.co_filename.startswith(_OURS)):
        places.append(Place(frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return users_place(places)


def users_place(stack: Iterable[Place]) -> Place | None:
    """The innermost line of the traced code, outside installed libraries if there is one."""
    places = [place for place in stack if not place.source.startswith((_OURS, "<rulewright"))]
    return next((place for place in places if not place.source.startswith(_LIBRARIES)), places[-1] if places else None)
