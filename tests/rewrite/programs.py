"""Rulesets with stated evidence, and random programs, for the rewriter's tests."""

from fractions import Fraction

from rulewright.ir.numbers import coerce
from rulewright.ir.term import variables
from rulewright.rewrite import Facts, Known, Rewriter
from rulewright.rules.lock import Direction, Entry, Lock
from rulewright.rules.parse import parse_expression
from rulewright.rules.ruleset import parse_rules
from rulewright.rules.store import LockedRuleset
from rulewright.syntax.printer import show
from rulewright_verify.reference import array_of


def proved(text, **evidence):
    """Rules with a lock that says what the test supposes of their proofs."""
    ruleset = parse_rules(text)
    entries = [Entry(r.id, r.name, str(r), "proved", "", "", (Direction(**evidence),) * 2) for r in ruleset.rules]
    return LockedRuleset(ruleset, Lock("", "", tuple(entries)))


def rewrite(text, rules=None, sparse="", **options):
    expression = parse_expression(text)
    leaves = {leaf: Known(sparse=True) for leaf in variables(expression.term) if leaf.name in sparse.split()}
    return Rewriter(rules, **options).rewrite([expression.term], Facts(leaves, expression.guard))


def after(text, rules=None, **options):
    return show(rewrite(text, rules, **options).roots[0], parse_expression(text).domain)


def unchanged(text, rules=None, **options):
    return rewrite(text, rules, **options).roots[0] is parse_expression(text).term


SIZES = "mnk"
_SCALARS = ["c", "d", "0", "1", "2", "(-1)"]


class Writer:
    """Random text of a given shape, which is a string of size names. It repeats itself, so that nodes are shared."""

    def __init__(self, random, fractional=True):
        self.random, self.fractional = random, fractional
        self.declared = {"c": "", "d": ""}
        self.written = {}

    def program(self, domain, sizes=None):
        body = self.term(self.random.choice(["", "m", "mn", "nn"]), 4)
        dims = {name: ", ".join(str((sizes or {}).get(d, d)) for d in shape) for name, shape in self.declared.items()}
        for name, size in (sizes or {}).items():
            body = body.replace(f"<{name}>", str(size))
        body = body.replace("<m>", "m").replace("<n>", "n").replace("<k>", "k")
        return f"{body} for {', '.join(f'{name}[{d}]' for name, d in dims.items())} in {domain}"

    def leaf(self, shape):
        pick = self.random.choice
        name = f"{pick('ab')}_{shape}"
        self.declared[name] = shape
        dims = "".join(f"<{d}>, " for d in shape)
        constants = [f"ones(({dims}))", f"zeros(({dims}))", f"zeros_like({name})"] if shape else _SCALARS
        square = [f"eye(<{shape[0]}>)"] * 3 if len(set(shape)) < len(shape) else []
        return pick([name] * 9 + constants + square)

    def term(self, shape, depth):
        earlier = self.written.setdefault(shape, [])
        if earlier and self.random.random() < 0.2:
            return self.random.choice(earlier)
        if depth == 0 or self.random.random() < 0.08:
            return self.leaf(shape)
        form = self.random.choice(self.forms(shape))
        parts = [self.term(part, depth - 1) for part in form[1:]]
        earlier.append(f"({form[0].format(*parts)})")
        return earlier[-1]

    def forms(self, s):
        j = self.random.choice(SIZES)
        found = [(f"{{}} {op} {{}}", s, other) for op in "+-*" for other in (s, s[1:], "")]
        found += [("-{}", s), ("{} ** 2", s), ("abs({})", s), ("maximum({}, {})", s, ""), ("{0} - {0}", s)]
        found += [("where({} > 0, {}, {})", s, s, ""), ("({} != 0) * {}", s, s), ("{1} * {0} + {2} * {0}", s, s, s)]
        if self.fractional:
            found += [("{} / {}", s, ""), ("{} / {}", s, s), ("where({0} != 0, {1} / {0}, 0)", s, s), ("sqrt({})", s)]
        if len(s) == 2:
            found += [("{} @ {}", s[0] + j, j + s[1])] * 8 + [("{}.T", s[::-1]), ("outer({}, {})", *s)] * 2
            found += [("{}[:, None] * {}", s[0], s), (f"broadcast_to({{}}, (<{s[0]}>, <{s[1]}>))", s[1])]
            found += [("diag({})", s[0])] * 4 * (s[0] == s[1])
        elif s:
            found += [("{} @ {}", s + j, j), ("{} @ {}", j, j + s), ("diag({})", s + s)] * 3
            found += [("sum({}, axis=0)", j + s), ("sum({}, axis=1)", s + j)] * 2
        else:
            found += [("sum({})", j + "n"), ("sum({})", j), ("trace({})", j + j), ("{} @ {}", j, j)] * 4
        return found


def inputs_for(term, sizes, random, values=(0, 0, 1, -1, 2, 3, -2, 5)):
    found = {}
    for leaf in variables(term):
        shape = [dim if isinstance(dim, int) else sizes[dim.name] for dim in leaf.shape]
        count = 1
        for dim in shape:
            count *= dim
        picks = (random.choice(values) for _ in range(count))
        found[leaf.name] = array_of(
            (coerce(v if isinstance(v, float) else Fraction(v), leaf.dtype) for v in picks), shape
        )
    return found
