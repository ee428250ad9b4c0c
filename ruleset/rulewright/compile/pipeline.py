"""From a recording to a compiled function: facts, rewriting, folding and code generation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from rulewright.compile.capture.guards import Matcher
from rulewright.compile.capture.outside import with_draws
from rulewright.compile.dims import is_fixed
from rulewright.compile.forms import Form, count_of, is_sparse_class, numpy_type, sizes_of, sparse_kinds
from rulewright.compile.generate.dense import assigned
from rulewright.compile.generate.layout import laid_as_written, library_operands, same_layouts
from rulewright.compile.generate.program import Output, Writer
from rulewright.compile.generate.safeguards import Safeguards
from rulewright.compile.generate.simplify import delay_broadcast, foldable, recognise
from rulewright.compile.generate.sparsity import Sparsity
from rulewright.compile.generate.tensors import without_repeated_checks
from rulewright.compile.kernels.checks import is_identity, is_uniform
from rulewright.compile.kernels.registry import REGISTRY
from rulewright.compile.marks import marks_of
from rulewright.compile.matching import SHORTEST, inputs_read, matcher
from rulewright.compile.matrices import Finding, Hopes, findings, raising_parts, swap_checks, with_written_calls
from rulewright.compile.openings import opened
from rulewright.compile.recording import Recording
from rulewright.compile.trace.branches import compared
from rulewright.compile.trace.state import Errors, Route, TooLong, Trace
from rulewright.compile.trace.worth import copying_seconds, out_of_proportion, work_of
from rulewright.ir.term import Term, walk
from rulewright.ops import build
from rulewright.ops.build import rebuilt, replace_nodes
from rulewright.rewrite import Facts, Known, Result, Rewriter
from rulewright.rewrite.accuracy import Safeguard
from rulewright.rewrite.analysis import Analysis
from rulewright.rewrite.cost import CostModel
from rulewright.rewrite.sparse import Storage
from rulewright.rewrite.watch import Watch

# What checking a fact about an argument's values costs in each call, in nanoseconds.
_CHECK_CALL = 4000
# And what it costs for each element.
_CHECK_ELEMENT = 0.6
# A check that takes less than this share of a call is not worth rewriting twice to weigh.
_SLIGHT_CHECK = 0.1


class Caution(Enum):
    """How code guards against the overflow, underflow and NaN that rewriting could bring about."""

    # It does not, since the caller takes the risk.
    NONE = auto()
    # It stops at the first floating-point flag.
    FLAGS = auto()
    # It looks at each result that rewriting made, for a function that raises flags of its own.
    VALUES = auto()
    # It makes no such result.
    FALLBACK = auto()


@dataclass
class Compiled:
    """A function compiled for one kind of call.

    `match(args, kwargs)` gives the arguments of `run`, or None if the call is of another kind. `traced` and `roots`
    are the results before and after rewriting. `notes` are remarks for `explain`.
    """

    match: Matcher
    run: Callable[..., Any]
    source: str
    traced: list[Term]
    roots: list[Term]
    rewriting: Result | None
    notes: list[str]
    seconds: dict[str, float]
    # Whether `run` raises at any floating-point flag, harmless or not.
    uses_flags: bool
    is_sparse: bool
    hopes: Hopes
    # Whether `run` gives a function that is still to be called, for the effects and the result.
    commits: bool
    draws: bool
    path: Route
    # The labels of the sizes that it serves any values of.
    sizes: frozenset[str]
    # Estimated seconds: of a call as written, and of what the code saves of that.
    work: float
    gain: float
    # Why a call would not have waited for this code.
    too_long: TooLong | None


def compile_recording(
    recording: Recording, rewriter: Rewriter | None, *, share: bool, caution: Caution, hopes: Hopes, traced_in: float
) -> Compiled:
    start, trace = perf_counter(), recording.trace
    traced = [x.term for x in recording.outputs if isinstance(x, Output)]
    # A view of an argument stays as written, and so stays a view in just the same cases.
    views = [x.term for x in recording.outputs if isinstance(x, Output) and x.borrowed]
    own = [x.term for x in recording.outputs if isinstance(x, Output) and not x.borrowed]
    # A call that may raise is a root, since it must run even if a rule drops all that reads it.
    in_views = set(walk(*views))
    calls = [x for x in dict.fromkeys([*trace.may_raise, *trace.unbound(trace.shape_checks)]) if x not in in_views]
    calls += _unread(trace.raise_if_unread, [*traced, *calls, *trace.branches])
    watchers = [compared(x) for x in own if x.dtype.is_float] if trace.is_tested else []
    given = [*own, *trace.branches, *calls, *watchers]
    job = _Rewriting(recording, with_written_calls(trace, given, caution is Caution.FALLBACK), caution, hopes)
    new = dict(zip(given, job.run(rewriter) if rewriter else job.roots, strict=True))
    rewritten = perf_counter()

    outputs = [
        replace(x, term=new[x.term]) if isinstance(x, Output) and not x.borrowed else x for x in recording.outputs
    ]
    results, branches = [x.term for x in outputs if isinstance(x, Output)], [new[x] for x in trace.branches]
    raising = [part for call in calls for part in raising_parts(new[call])]
    effects = [*without_repeated_checks(_unread(raising, [*branches, *results]), results), *job.tests]
    nodes = walk(*branches, *results, *effects)
    inputs = inputs_read(recording, nodes)
    constants = {x: trace.constants[x] for x in nodes if x in trace.constants}
    writer = Writer(inputs, constants, exact=trace.exact, share=share, safeguards=job.safeguards)
    program = writer.write(outputs, recording.tree, effects, trace.ignored_errors, branches, recording.ending)
    draws = len(recording.world.inputs.draws)
    saved = 1e-9 * (job.result.cost_before - job.result.cost_after) if job.result and _asks_gain(trace) else 0.0
    compiled = Compiled(
        match=matcher(recording, list(inputs), job.checks, walk(*given, *views), nodes),
        run=with_draws(program.function, draws) if draws else program.function,
        source=program.source,
        traced=traced,
        roots=results,
        rewriting=job.result,
        notes=job.notes,
        seconds={"trace": traced_in, "rewrite": rewritten - start, "generate": perf_counter() - rewritten},
        uses_flags=job.safeguards.uses_flags,
        is_sparse=bool(writer.kinds),
        hopes=hopes,
        commits=bool(recording.ending.functions),
        draws=bool(draws),
        too_long=out_of_proportion(trace, 0.0) if not trace.was_transformed else None,
        path=tuple((check.name, outcome) for check, outcome in trace.branches.items()),
        sizes=recording.world.inputs.size_labels(),
        work=work_of(trace) if _asks_gain(trace) else 0.0,
        gain=saved - copying_seconds(trace, nodes),
    )
    recording.world.release()
    return compiled


def _asks_gain(trace: Trace) -> bool:
    """Only then may the code be turned down, so only then is it worth the time to estimate."""
    return bool(trace.manner.is_piece or trace.effects)


def _unread(calls: Sequence[Term], results: Sequence[Term]) -> list[Term]:
    """The calls that neither a result nor a later one of them reads."""
    read, unread = set(walk(*results)), []
    for call in reversed(calls):
        if call not in read:
            unread.append(call)
            read.update(walk(call, stop=read.__contains__))
    return unread


class _Rewriting:
    """Rewrites `roots`. `checks` are the conditions on inputs' values that the outcome rests on."""

    def __init__(self, recording: Recording, roots: list[Term], caution: Caution, hopes: Hopes) -> None:
        self.world, self.trace, self.roots = recording.world, recording.trace, roots
        self.caution, self.hopes = caution, hopes
        self.known: dict[Term, Known] = {}
        self.safeguards = Safeguards(as_written=frozenset() if self.trace.was_transformed else laid_as_written(roots))
        if caution is Caution.FALLBACK:
            self.safeguards = replace(self.safeguards, unfused=self._unfused(roots))
        self.result: Result | None = None
        self.checks: list[str] = []
        # Calls that the code makes only to check itself.
        self.tests: list[Term] = []
        self.notes: list[str] = []

    def run(self, rewriter: Rewriter) -> list[Term]:
        if self.trace.exact:
            return self._exactly(rewriter)
        start, general = self._use_structure(rewriter)
        start, self.result = self._use_values(rewriter, general) or (start, general)
        return self._guarded(start, self.result)

    def _guarded(self, start: Sequence[Term], result: Result) -> list[Term]:
        """The finished roots, with `safeguards` set for them."""
        marks = {}
        if self.caution in (Caution.FLAGS, Caution.VALUES):
            unwritten = self._folded(self.trace.unwritten, keep_patterns=True)
            marks = marks_of(start, result, unwritten, flags=self.caution is Caution.FLAGS)
            self.tests = self._finished(checks) if (checks := swap_checks(start, result.steps)) else []
        finished = self._finished([*result.roots, *marks], "raise" if marks else "ignore")
        roots, marked = finished[: len(result.roots)], map(assigned, finished[len(result.roots) :])
        self.safeguards = replace(
            self.safeguards,
            marks=dict(zip(marked, marks.values(), strict=True)),
            thorough=self.caution is Caution.VALUES,
            unfused=self._unfused(roots),
            facts=None if self.caution is Caution.FALLBACK else self._facts(roots),
        )
        return roots

    def _unfused(self, roots: Sequence[Term]) -> frozenset[Term]:
        """The sums whose terms must be rounded before they are added."""
        nodes = walk(*roots)
        sums = frozenset(node for node in nodes if node.op in ("sum", "sumsq"))
        if not sums or self.caution is Caution.FALLBACK:
            return sums
        sparse = dict.fromkeys(sparse_kinds(self.trace.inputs, self.trace.constants), Known(sparse=True))
        watch = Watch(risky=self.caution is Caution.NONE, is_mask=Storage(Facts(sparse), count_of).is_pattern)
        return sums.intersection(watch.levels(roots, nodes))

    def _rewrite(self, rewriter: Rewriter, roots: Sequence[Term]) -> tuple[list[Term], Result]:
        """The roots as the rewriter got them, and what it made of them."""
        roots = self._folded(roots, keep_patterns=True)
        safeguard = Safeguard.DERIVATIVE if self.trace.was_transformed else Safeguard.CHECKS
        if self.caution is Caution.FALLBACK:
            safeguard = Safeguard.FALLBACK
        facts = self._facts(roots)

        def rewrite(*terms: Term) -> Result:
            return rewriter.rewrite(terms, facts, _safeguard=safeguard, _hopeful=self.hopes.definite)

        is_dense = not any(known.sparse for known in facts.leaves.values())
        if self.trace.exact or self.caution is Caution.FALLBACK or not is_dense:
            return roots, rewrite(*roots)
        start, steps = opened(roots, rewrite, risky=self.caution is Caution.NONE)
        result = rewrite(*start)
        if not steps:
            return roots, result
        costs = partial(CostModel(facts, Analysis(facts)).total, roots), lambda: result.cost_after
        return roots, Result(result.roots, [*steps, *result.steps], result.declined, result.stopped, costs)

    def _exactly(self, rewriter: Rewriter) -> list[Term]:
        before = [*((root,) for root in self.roots), *library_operands(self.roots)]
        _, self.result = self._rewrite(rewriter, [term for group in before for term in group])
        new = iter(self._finished(self.result.roots))
        after = [tuple(next(new) for _ in group) for group in before]
        if same_layouts(self.trace.layouts, before, after):
            return [group[0] for group in after[: len(self.roots)]]
        self.result = None
        self.notes.append("no rule was applied, because rewriting would change how an array lies in memory")
        return self.roots

    def _use_structure(self, rewriter: Rewriter) -> tuple[list[Term], Result]:
        """Rewrite for arguments that are symmetric, triangular and so on, if that pays for checking each call."""
        is_free = self.hopes.arguments and self.caution is not Caution.FALLBACK
        found = findings(self.trace, self.roots) if is_free else []
        found = [finding for finding in found if finding.leaf in self.world.inputs.sources]
        if not found:
            return self._rewrite(rewriter, self.roots)
        checking = sum(_CHECK_CALL + _CHECK_ELEMENT * finding.reads for finding in found)
        roots = replace_nodes(self.roots, {finding.leaf: finding.term for finding in found})
        self.known = known = {term: fact for finding in found for term, fact in finding.known.items()}
        start, special = self._rewrite(rewriter, roots)
        if checking > _SLIGHT_CHECK * special.cost_after or not special.steps:
            self.known = {}
            plain, general = self._rewrite(rewriter, self.roots)
            if special.cost_after + checking > (1 - _SLIGHT_CHECK) * general.cost_after:
                return plain, general
        self.roots, self.known = roots, known
        for finding in found:
            self._require(finding)
        return start, special

    def _require(self, finding: Finding) -> None:
        source = self.world.inputs.sources[finding.leaf]
        self.checks.append(f"{self.world.guards.constant(finding.test)}({source.code})")
        self.notes.append(f"`{source.label}` is {finding.what}, which each call checks")

    def _use_values(self, rewriter: Rewriter, general: Result) -> tuple[list[Term], Result] | None:
        """Specialise on inputs that are all zeros, all ones or an identity, if that pays for checking each call."""
        found = {}
        for leaf in walk(*general.roots):
            is_given = leaf.shape and leaf in self.world.inputs.sources and is_fixed(leaf.shape)
            term = recognise(self.trace.inputs[leaf]) if is_given else None
            if term is not None and (term.op == "eye" or term.args[0].value in (0, 1)):
                found[leaf] = term
        checking = sum(_CHECK_CALL + _CHECK_ELEMENT * count_of(leaf) for leaf in found)
        if not found or general.cost_after < 4 * checking:
            return None
        start, special = self._rewrite(rewriter, replace_nodes(self.roots, found))
        if special.cost_after + 2 * checking > 0.75 * general.cost_after:
            return None
        name = self.world.guards.constant
        for leaf, term in found.items():
            source = self.world.inputs.sources[leaf]
            if term.op == "eye":
                what = "an identity matrix"
                self.checks.append(f"{name(is_identity)}({source.code})")
            else:
                what = "all ones" if term.args[0].value else "all zeros"
                self.checks.append(f"{name(is_uniform)}({source.code}, {name(term.args[0].value)})")
            self.notes.append(f"`{source.label}` is {what}, which each call checks")
        return start, special

    def _facts(self, roots: Sequence[Term]) -> Facts:
        leaves = dict(self.known) | dict.fromkeys(self.world.inputs.sizes.values(), Known(low=SHORTEST))
        for node in walk(*roots):
            value: Any = self.trace.inputs.get(node, self.trace.constants.get(node))
            if is_sparse_class(type(value)):
                leaves[node] = Known(sparse=True, expected_nnz=value.nnz, const=node in self.trace.constants)
            elif node in self.trace.constants:
                leaves[node] = _known_of(value)
        return Facts(leaves)

    def _folded(self, roots: Sequence[Term], keep_patterns: bool = False, errors: Errors = "ignore") -> list[Term]:
        roots = rebuilt(roots, delay_broadcast)
        parts = foldable(roots, scalars_only=self.trace.exact, keep_patterns=keep_patterns)
        sparse = self._sparsity(parts).kinds
        parts = [part for part in parts if part not in sparse]
        if not parts:
            return roots
        forms = [Form(np.ndarray, numpy_type(part.dtype), sizes_of(part)) for part in parts]
        try:
            values = self.trace.values(parts, forms, errors)
        except Exception:
            # Left in the code, the same error comes up in the call, where it belongs.
            return roots
        constants = {part: self.trace.constant(np.array(value)) for part, value in zip(parts, values, strict=True)}
        return rebuilt(roots, delay_broadcast, constants)

    def _sparsity(self, roots: Sequence[Term]) -> Sparsity:
        return Sparsity(walk(*roots), sparse_kinds(self.trace.inputs, self.trace.constants), {})

    def _finished(self, roots: Sequence[Term], errors: Errors = "ignore") -> list[Term]:
        """The roots as the generator wants them: folded, and with each `def` that has no kernel written out."""
        while calls := [node for node in walk(*roots) if node.op == "call"]:
            kinds = self._sparsity(roots).kinds
            bodies = {
                call: build.inline(call)
                for call in calls
                if not REGISTRY.registered(
                    call.function.name, next((kinds[x] for x in call.args if x in kinds), np.ndarray)
                )
            }
            if not bodies:
                break
            roots = replace_nodes(roots, bodies)
        return self._folded(roots, errors=errors)


def _known_of(constant: Any) -> Known:
    if constant.dtype.kind not in "iuf" or not constant.size or not np.isfinite(constant).all():
        return Known(const=True)
    low, high = constant.min().item(), constant.max().item()
    return Known(const=True, low=low, high=high, nonzero=bool(constant.all()), nnz=int(np.count_nonzero(constant)))
