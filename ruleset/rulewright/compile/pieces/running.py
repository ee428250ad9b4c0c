"""The pieces of a function as its calls find them: how far each reaches, and whether it pays."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from rulewright.compile.pieces.cutting import RESULT, cut_code, piece_code, sites_of
from rulewright.compile.pieces.flow import Flow, Nodes
from rulewright.compile.pieces.source import definition_of, holds, position_of
from rulewright.compile.pipeline import Compiled
from rulewright.compile.trace.state import (
    ACTIVE,
    Manner,
    Sites,
    TooLong,
    Untraceable,
    current,
    is_installed,
    is_needless,
)
from rulewright.compile.variants import AsWritten, ChurnError, Options, Variants
from rulewright.rewrite import Rewriter

# A piece that has been compiled this often, as for each value of an index, is taken apart.
_MOST_FORMS = 6
_MANNER = partial(Manner, spare=0.0, can_be_cut=lambda: True, is_piece=True)


class Piece(NamedTuple):
    nodes: Nodes
    inputs: list[str]
    variants: Variants
    # The keys that tell the function which statements have been run, and under which it finds a result.
    covered: dict[int, bool]
    result: int

    def given(self, variables: dict[str, Any]) -> dict[str, Any]:
        return {name: variables[name] for name in self.inputs if name in variables}


def inner_function(function: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The plain function that a call of `function` runs, and how to put another in its place."""
    kind = type(function)
    if kind is MethodType:
        return function.__func__, lambda new: MethodType(new, function.__self__)
    if kind is partial:
        inner, around = inner_function(function.func)
        return inner, lambda new: partial(around(new), *function.args, **function.keywords)
    method = next((vars(base)["__call__"] for base in kind.__mro__ if "__call__" in vars(base)), None)
    return (
        (method, lambda new: MethodType(new, function)) if type(method) is FunctionType else (function, lambda new: new)
    )


def can_be_cut(function: Any) -> bool:
    inner = inner_function(function)[0]
    return type(inner) is FunctionType and definition_of(inner.__code__) is not None


class Pieces:
    """The pieces of one function and of the helpers that it calls. Its trace was given up at `stopped`."""

    def __init__(self, function: Any, options: Options, rewriter: Rewriter | None, stopped: Sites) -> None:
        self.function, self.options, self.rewriter, self.stopped = function, options, rewriter, stopped
        self.cuts: dict[tuple[CodeType, str, bool], Cut | None] = {}
        # Whether any piece could be traced, even if it was not worth compiling.
        self.any_traced = False
        self._package = _package(inner_function(function)[0])

    def cut_of(self, function: Any, *, is_tested: bool = False) -> Cut | None:
        """None for a function of another package that is installed, and for one that cannot be cut."""
        inner = inner_function(function)[0]
        if type(inner) is not FunctionType:
            return None
        code = inner.__code__
        if (key := (code, code.co_filename, is_tested)) not in self.cuts:
            is_own = not is_installed(code.co_filename) or _package(inner) == self._package != "rulewright"
            tree = definition_of(code) if is_own else None
            self.cuts[key] = Cut(self, inner, Flow(tree, code, are_tested=is_tested)) if tree else None
        cut = self.cuts[key]
        return cut if cut and cut.scope is inner.__globals__ else None

    def in_pieces(self, function: Any, *, is_tested: bool = False) -> Any:
        """What to call in place of `function`: itself, if it has no piece that may pay."""
        cut = self.cut_of(function, is_tested=is_tested)
        code = cut and cut.code()
        if not code:
            return function
        inner, around = inner_function(function)
        cells = dict(zip(inner.__code__.co_freevars, inner.__closure__ or (), strict=True))
        new = FunctionType(
            code, inner.__globals__, None, inner.__defaults__, tuple(map(cells.__getitem__, code.co_freevars))
        )
        new.__kwdefaults__ = inner.__kwdefaults__
        return around(new)

    def compiled(self) -> Iterator[tuple[Nodes, Compiled]]:
        """The latest code of each piece."""
        for cut in filter(None, self.cuts.values()):
            yield from ((piece.nodes, piece.variants.kept[0]) for piece in cut.pieces.values() if piece.variants.kept)


def _package(function: Any) -> str:
    return str(getattr(function, "__globals__", {}).get("__name__")).partition(".")[0]


class Cut:
    """One function. Its new code asks `on[k]` whether to try site number `k`, and calls `enter` or `callee` if so."""

    locals = staticmethod(builtins.locals)

    def __init__(self, whole: Pieces, function: FunctionType, flow: Flow) -> None:
        self.whole, self.flow, self.scope, self._original = whole, flow, function.__globals__, function.__code__
        self.sites = sites_of(flow)
        self.on = [bool(site.nodes) for site in self.sites]
        self.pieces: dict[int, Piece] = {}
        self._numbers: dict[ast.AST, int] = {
            site.nodes[0]: k for k, site in enumerate(self.sites) if k and not site.is_callee
        }
        self._tested: dict[int, bool] = {}
        self._code: tuple[list[bool], CodeType | None] = ([], None)
        if (at := _culprit(flow.tree.body, whole.stopped, self._original)) is not None:
            self._switch_off([flow.tree.body[at]])

    def code(self) -> CodeType | None:
        """Sites that are off are left out, so that a tight loop runs as it is written."""
        if self._code[0] != self.on:
            on = {k for k, is_on in enumerate(self.on) if is_on}
            self._code = list(self.on), cut_code(self.flow, self._original, self.sites, on, self) if on else None
        return self._code[1]

    def callee(self, k: int, function: Any) -> Any:
        if not self.on[k]:
            return function
        found = self.whole.in_pieces(function, is_tested=self.is_tested(k))
        self.on[k] = found is not function
        return found

    def is_tested(self, k: int) -> bool:
        if k not in self._tested:
            self._tested[k] = self.flow.is_tested([self.flow.call_of(self.sites[k].nodes[0])])
        return self._tested[k]

    def enter(self, k: int, variables: dict[str, Any]) -> dict[Any, Any]:
        """Run the piece that starts at a site, and give its outputs. If there is none, give nothing."""
        try:
            while self.on[k] and ACTIVE.get() is None:
                piece = self.piece(k)
                outcome = piece.variants.call((), piece.given(variables))
                if type(outcome) is not AsWritten:
                    self.whole.any_traced = True
                    if RESULT in outcome:
                        outcome[piece.result] = outcome.pop(RESULT)
                    return outcome | piece.covered  # type: ignore[no-any-return]
                if outcome.problem is None:
                    break
                self.learn(k, piece, outcome.problem)
            return {}
        finally:
            # Before Python 3.13 the frame keeps this dict, which would keep its arrays.
            variables.clear()

    def foresee(self, node: ast.AST, variables: dict[str, Any]) -> Nodes:
        """Compile the piece that starts at a node, but do not run it. Gives the nodes that can be traced with it."""
        k = self._numbers.get(node, 0)
        while self.on[k]:
            piece = self.piece(k)
            try:
                piece.variants.compiled((), piece.given(variables), _MANNER())
            except Untraceable as problem:
                self.learn(k, piece, problem)
                if not is_needless(problem):
                    continue
            return piece.nodes
        return []

    def dry_function(self, nodes: Nodes) -> FunctionType:
        return FunctionType(piece_code(self.flow, self._original, nodes, lambda returns: None), self.scope)

    def piece(self, k: int) -> Piece:
        if k not in self.pieces:
            nodes = self.sites[k].nodes
            # A statement that is off by now is in the way, or is part of a piece that does not pay.
            end = next((at for at, node in enumerate(nodes) if not self.on[self._numbers[node]]), len(nodes))
            self.pieces[k] = self._piece(nodes[: end or 1])
        return self.pieces[k]

    def _piece(self, nodes: Nodes) -> Piece:
        is_value = isinstance(nodes[0], ast.expr)

        def on_leaving(returns: bool) -> None:
            is_last = returns and (not is_value or self.flow.is_returned(nodes[0]))
            current().goes_on = not (is_last and self._original is inner_function(self.whole.function)[0].__code__)
            current().is_tested = self.flow.are_tested if is_last else self.flow.is_tested(nodes)

        function = FunctionType(piece_code(self.flow, self._original, nodes, on_leaving), self.scope)
        variants = Variants(function, None, self.whole.options, self.whole.rewriter, _MANNER, _MOST_FORMS)
        numbers = [self._numbers[node] for node in nodes]
        return Piece(
            nodes, self.flow.inputs(nodes), variants, dict.fromkeys([] if is_value else numbers, True), -numbers[-1]
        )

    def learn(self, k: int, piece: Piece, problem: BaseException) -> None:
        """Shorten a piece that was turned down, or do without it."""
        nodes = piece.nodes
        self.pieces.pop(k, None)
        if is_needless(problem):
            self.whole.any_traced |= not getattr(problem, "idle", False)
            self._switch_off([inner for node in nodes for inner in _always_run(node)], callees=True)
            return
        self.whole.any_traced |= isinstance(problem, ChurnError | TooLong)
        at = _culprit(nodes, getattr(problem, "sites", ()), piece.variants.function.__code__)
        if at is None and len(nodes) > 1:
            self.pieces[k] = self._piece(nodes[: len(nodes) // 2])
        else:
            self._switch_off([nodes[at or 0]])

    def _switch_off(self, nodes: list[Any], *, callees: bool = False) -> None:
        chosen = set(nodes)
        for k, site in enumerate(self.sites):
            if k and site.nodes[0] in chosen and (callees or not site.is_callee):
                self.on[k] = False


def _culprit(nodes: Nodes, stopped: Sites, code: CodeType) -> int | None:
    """Which of the nodes was running when the trace of `code` was given up."""
    places = [position_of(code, offset) for each, offset in stopped if each is code]
    return next((at for at, node in enumerate(nodes) if places and holds(node, places[-1])), None)


def _always_run(node: ast.AST) -> Iterator[ast.AST]:
    """A node and its parts, less the branches that a trace of it may not have taken."""
    yield node
    for part in [node.test] if isinstance(node, ast.If | ast.IfExp) else ast.iter_child_nodes(node):
        yield from _always_run(part)
