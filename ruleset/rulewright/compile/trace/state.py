"""The state of the trace in progress, and the way out of one that cannot go on."""

from __future__ import annotations

import keyword
import math
import re
import sys
import sysconfig
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np

from rulewright.compile.forms import Form, form_of, plain
from rulewright.compile.generate.layout import Layouts, has_long_axis
from rulewright.compile.generate.plan import RESERVED
from rulewright.compile.generate.program import evaluate
from rulewright.compile.generate.simplify import recognise
from rulewright.errors import Place, RulewrightError
from rulewright.ir.sizes import Condition
from rulewright.ir.term import Term, walk
from rulewright.ops import build
from rulewright.ops.build import replace_nodes

Errors = Literal["ignore", "raise"]
# The code and the offset of the running instruction, for each frame of a stack.
Sites = tuple[tuple[CodeType, int], ...]
# The kind of check and the outcome at each branch on a value.
Route = tuple[tuple[str, bool], ...]
_OURS = str(Path(__file__).parents[2])
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class Untraceable(BaseException):
    """The function did what a trace cannot record. It is no `Exception`, so that the function does not catch it.

    `scalars` are scalar inputs whose values would have let the trace go on. `error` is what NumPy raised, if it did.
    `sites` are the instructions that were running.
    """

    def __init__(
        self, reason: str, place: Place | None, scalars: Sequence[Term] = (), error: Exception | None = None
    ) -> None:
        super().__init__(reason)
        self.reason, self.place, self.scalars, self.error = reason, place, scalars, error
        self.sites: Sites = ()
        # Whether the function had by then written, printed or drawn.
        self.follows_effects = False


class NotWorthIt(Untraceable):
    """The function could be compiled, but that would not pay. An `idle` one makes no NumPy call at all."""

    def __init__(self, reason: str, *, idle: bool = False) -> None:
        super().__init__(reason, None)
        self.idle = idle


class TooLong(NotWorthIt):
    """Compiling would take at least so many `seconds`, which is too long for what a call could save."""

    def __init__(self, reason: str, seconds: float = math.inf) -> None:
        super().__init__(reason)
        self.seconds = seconds


def is_needless(problem: BaseException) -> bool:
    """Whether a function was traced to its end and does not pay, so that no part of it will."""
    return isinstance(problem, NotWorthIt) and not isinstance(problem, TooLong)


class Manner(NamedTuple):
    """How far a trace goes.

    It has `spare` seconds beyond its due. A function that `can_be_cut` is better run in pieces than followed round a
    loop that tests values. One that `is_piece` leaves its printing and logging to the code around it.
    """

    spare: float = math.inf
    # Finding out means reading the source, so it is asked only if need be.
    can_be_cut: Callable[[], bool] = lambda: False
    is_piece: bool = False


class Effect(NamedTuple):
    """A call that is put off until all else has succeeded. If it writes to an input, that is its `target`."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    target: Term | None = None


class Trace:
    """What one run of a function has recorded.

    `apply` records a library call. It is `transformed` while its graph is wanted for more than running it.
    """

    def __init__(self, apply: Callable[..., Any], *, exact: bool, manner: Manner) -> None:
        self.apply, self.exact, self.manner = apply, exact, manner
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
        # By what each one sets, so that only the last of several remains.
        self.effects: dict[Hashable, Effect] = {}
        # The memory of each input that was written to.
        self.written: dict[Term, Any] = {}
        # Where it first printed or logged.
        self.reported: Sites = ()
        # The calls that check each branch on a value, with the outcomes that they insist on.
        self.branches: dict[Term, bool] = {}
        self.branched_at: set[Sites] = set()
        # The sizes that have a name, by their values in this call, and what they must meet.
        self.sizes: dict[int, Term] = {}
        self.conditions: list[Condition] = []
        # Whether more of the function is to run on the results, and whether that may compare them.
        self.goes_on = self.is_tested = False
        # The result of each call, from which the time of the function as written is estimated.
        self.made: list[Term] = []
        # How many of those have been priced, and their seconds.
        self.work = 0, 0.0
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
        return build.var(self.name(label), form.element, form.shape, const)

    def name(self, label: str) -> str:
        """A new name, after `label` as far as that makes a harmless identifier."""
        stem = "_".join(re.findall(r"[A-Za-z0-9]+", label))[-40:].lstrip("_0123456789") or "x"
        if keyword.iskeyword(stem) or stem in RESERVED or re.fullmatch(r"[tk]\d+", stem):
            stem += "_"
        name, count = stem, len(self._names)
        while name in self._names:
            name, count = f"{stem}_{count}", count + 1
        self._names.add(name)
        return name

    def defer(self, effect: Effect, what: str, key: Hashable = None) -> None:
        """Put off a call, which takes the place of an earlier one with the same key. `what` says what it does."""
        if self.transformed:
            refuse(what)
        self.effects[object() if key is None else key] = effect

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
                leaf = node.op in ("var", "size") and node not in self.constants
                self._varies[node] = leaf or any(self._varies[arg] for arg in node.args)
        return self._varies[term]

    def unbound(self, terms: Sequence[Term]) -> Sequence[Term]:
        """These terms over the inputs alone."""
        for variable, term in reversed(self.bound.items()):
            terms = replace_nodes(terms, {variable: term})
        return terms

    def values(self, terms: Sequence[Term], forms: Sequence[Form], errors: Errors = "ignore") -> list[Any]:
        """What these terms are in the call that is being traced. `errors` is for floating-point flags."""
        terms, known = self.unbound(terms), ChainMap(self.computed, self.constants, self.inputs)
        with np.errstate(all=errors):
            found = evaluate(terms, forms, known, exact=self.exact, sizes=[*self.sizes.values()])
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
    give_up(Untraceable(reason, at or users_line(), scalars, error))


def give_up(failure: Untraceable) -> NoReturn:
    trace = current()
    failure.sites = sites()
    # Kept as well as raised, because a bare `except:` would swallow it.
    trace.failure = trace.failure or failure
    raise trace.failure


def traced_frames() -> Iterator[FrameType]:
    """The frames of the traced call that are not ours, from the innermost outwards."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and not (frame.f_code.co_name == "record" and frame.f_code.co_filename.startswith(_OURS)):
        if not frame.f_code.co_filename.startswith((_OURS, "<rulewright")):
            yield frame
        frame = frame.f_back


def sites() -> Sites:
    return tuple((frame.f_code, frame.f_lasti) for frame in traced_frames())


def users_line() -> Place | None:
    return users_place(Place(frame.f_code.co_filename, frame.f_lineno) for frame in traced_frames())


def is_installed(filename: str) -> bool:
    """Whether a file belongs to Python, to an installed library or to this package."""
    return filename.startswith((_OURS, *_LIBRARIES))


def users_place(stack: Iterable[Place]) -> Place | None:
    """The innermost line of the traced code, outside installed libraries if there is one."""
    places = [place for place in stack if not place.source.startswith((_OURS, "<rulewright"))]
    return next((place for place in places if not place.source.startswith(_LIBRARIES)), places[-1] if places else None)
