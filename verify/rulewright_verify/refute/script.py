"""A counterexample as lines of NumPy to paste. Only checked names and our own spellings go into them."""

from __future__ import annotations

import builtins
import keyword
import re
import unicodedata
from collections import Counter
from dataclasses import replace

import numpy as np

from rulewright.ir.dtypes import INTEGER, REAL
from rulewright.ir.formula import is_counter, level_of
from rulewright.ir.sizes import is_run
from rulewright.ir.term import Function, Term, walk
from rulewright.ops import OPS
from rulewright.ops.build import substitute, var
from rulewright.ops.expand import expand
from rulewright.rules.rule import Rule, functions_in
from rulewright_verify.counterexample import nested
from rulewright_verify.reference import UNDEFINED, Array
from rulewright_verify.refute.clarity import shows_in_float64
from rulewright_verify.refute.helpers import HELPERS
from rulewright_verify.refute.mentions import nodes_of
from rulewright_verify.refute.spelling import Spelling, is_formula_only
from rulewright_verify.refute.trial import Trial, flat

_TAKEN = frozenset({"np", "left", "right", "error", "ctx", "rulewright", *HELPERS, *dir(builtins)})
# An array with more elements is written as its commonest one, and the exceptions.
_LONG = 16
_POSITIONS = "ijk"


class _Names:
    """A distinct, harmless Python name for each variable, size and definition."""

    def __init__(self) -> None:
        self.given: dict[Term | Function, str] = {}

    def __call__(self, thing: Term | Function) -> str:
        if thing not in self.given:
            name = unicodedata.normalize("NFKC", thing.name)
            if isinstance(thing, Term) and is_counter(thing):
                name = _POSITIONS[level_of(thing) % len(_POSITIONS)]
            name = name if name.isidentifier() else "v"
            name += "_axes" * (isinstance(thing, Term) and is_run(thing))
            while keyword.iskeyword(name) or name in _TAKEN or name in self.given.values():
                name += "_"
            self.given[thing] = name
        return self.given[thing]


def numpy_script(rule: Rule, trial: Trial) -> str:
    names = _Names()
    spelling = _spelling(rule, trial, names)
    strays = [_has_strays(side, trial) for side in (rule.left, rule.right)]
    if any(strays) or any(map(is_formula_only, nodes_of(rule))):
        rule = _at_fixed_ranks(rule, trial)
    setup = [f"{names(size)} = {trial.sample.sizes[size.name]}" for size in rule.sizes]
    for leaf in rule.variables:
        setup += _assignment(names(leaf), trial.sample.inputs[leaf.name], leaf, spelling)
    definitions = [line for f in functions_in(rule.left, rule.right) for line in _definition(f, spelling, names)]
    # The copies share the set of helpers that are used.
    left = replace(spelling, lenient=strays[0]).text(rule.left)
    right = replace(spelling, lenient=strays[1] and trial.result != "undefined").text(rule.right)
    shown = {"shape": "np.shape({})", "dtype": "np.asarray({}).dtype"}.get(trial.result, "np.asarray({}).tolist()")
    lines = [f"left = {left}", f'print("left: ", {shown.format("left")})']
    ending = [f"right = {right}", f'print("right:", {shown.format("right")})']
    if trial.result == "undefined" or (trial.right is None and "fromfunction" in spelling.used):
        ending = ['with np.errstate(divide="raise", invalid="raise"):', f"    {ending[0]}", ending[1]]
    if trial.result == "undefined" or trial.right is None:
        ending = ["try:", *(f"    {line}" for line in ending), "except Exception as error:"]
        ending.append('    print("right fails:", repr(error))')
    return "\n".join(["import numpy as np", *spelling.preamble(), *definitions, *setup, *lines, *ending]) + "\n"


def _has_strays(side: Term, trial: Trial) -> bool:
    """Whether an index of a side may be out of range."""
    values = (trial.known[node] for node in walk(side) if OPS[node.op].by_arrays and node in trial.known)
    return any(x is UNDEFINED for value in values for x in value.ravel().tolist())


def _at_fixed_ranks(rule: Rule, trial: Trial) -> Rule:
    """The rule at the ranks of a trial, as an index formula needs. A definition has no ranks until it is called."""
    shapes = {leaf: trial.sample.inputs[leaf.name].shape for leaf in rule.variables if leaf.rank is None}
    fixed = {leaf: var(leaf.name, leaf.dtype, shape) for leaf, shape in shapes.items()}
    sides = [substitute(side, fixed) for side in (rule.left, rule.right)]
    if any(is_formula_only(node) and node.rank is None for f in rule.functions() for node in walk(f.body)):
        sides = [expand(side, ("call",)) for side in sides]
    return Rule(sides[0], sides[1], domain=rule.domain)


def _spelling(rule: Rule, trial: Trial, names: _Names) -> Spelling:
    nodes = [node for node in nodes_of(replace(rule, guard=None)) if node.op != "fromfunction"]
    real = "float64"
    if trial.result == "value" and not shows_in_float64(rule, trial):
        powers = [node.args[1] for node in nodes if node.op == "pow"]
        are_whole = all(p.op == "literal" and p.value == int(p.value) for p in powers if p.dtype is REAL)
        has_function = any(node.op == "sqrt" or (OPS[node.op].transcendental and node.op != "pow") for node in nodes)
        real = "Fraction" if are_whole and not has_function else "arb"
    values = [(node.dtype, x) for node, array in trial.known.items() for x in array.flat]
    return Spelling(
        names,
        real=real,
        huge=any(dtype is INTEGER and isinstance(x, int) and abs(x) >= 2**62 for dtype, x in values),
        signed_zeros=any(isinstance(x, float) and str(x) == "-0.0" for _, x in values),
        strict=trial.result == "undefined",
    )


def _assignment(name: str, array: Array, leaf: Term, spelling: Spelling) -> list[str]:
    dtype = spelling.dtype(leaf.dtype)
    texts = [spelling.number(x, leaf.dtype) for x in flat(array)]
    [(usual, count)] = Counter(texts or ["0"]).most_common(1)
    if not texts or (len(texts) > _LONG and len(texts) - count <= _LONG // 2):
        places = zip(np.ndindex(array.shape), texts, strict=True)
        exceptions = [f"{name}{list(place)} = {text}" for place, text in places if text != usual]
        return [f"{name} = np.full({array.shape}, {usual}, dtype={dtype})", *exceptions]
    return [f"{name} = np.array({nested(texts, array.shape)}, dtype={dtype})"]


def _definition(function: Function, spelling: Spelling, outer: _Names) -> list[str]:
    """A `def` that insists on its declarations, since a call that breaks them is ill-formed."""
    names = _Names()
    names.given = {thing: name for thing, name in outer.given.items() if isinstance(thing, Function)}
    lines = [f"def {outer(function)}({', '.join(map(names, function.params))}):"]
    uses = [dim for param in function.params for dim in param.shape]
    for param in function.params:
        if param.op != "var":
            lines += [f"    assert {names(param)} >= 0, 'a size is negative'"] * (param.op == "size")
            continue
        if param.rank is None and len(param.shape) == 1 and uses.count(param.shape[0]) == 1:
            continue
        fresh = [isinstance(dim, Term) and dim not in names.given for dim in param.shape]
        dims = [str(dim) if isinstance(dim, int) else "*" * is_run(dim) + names(dim) for dim in param.shape]
        if any(fresh):
            # A name that is bound already is not assigned again, but checked below.
            targets = [dim if is_new else re.sub(r"[^*]+", "_", dim) for dim, is_new in zip(dims, fresh, strict=True)]
            lines.append(f"    [{', '.join(targets)}] = np.shape({names(param)})")
        if not all(fresh) or len(set(dims)) != len(dims) or not dims:
            lines.append(f"    assert list(np.shape({names(param)})) == [{', '.join(dims)}], 'a declaration is broken'")
    if function.condition:
        lines.append(f"    assert {spelling.text(function.condition, names)}, 'the condition is broken'")
    return [*lines, f"    return {spelling.text(function.body, names)}", ""]
