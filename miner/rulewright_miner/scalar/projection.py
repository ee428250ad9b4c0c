"""What a rule says about single elements."""

from __future__ import annotations

from collections.abc import Iterable
from fractions import Fraction

from rulewright.ir.dtypes import BOOL
from rulewright.ir.term import Term, literal, tree_size, variables, walk
from rulewright.ops import traits
from rulewright.ops.build import apply, inline, rebuild, var
from rulewright.rules.rule import Rule, conjunction, conjuncts, tested
from rulewright_miner.engine.solving import is_proved
from rulewright_miner.engine.trees import Condition, Equation
from rulewright_miner.operators import is_elementwise
from rulewright_miner.scalar.language import Language, has_value, is_strict, is_total
from rulewright_verify.prove import Budget

# Trees are walked by recursion and share nothing, so larger rules are left to the rewriter's e-graph.
_MOST_OPERATORS = 100
_BUDGET = Budget(2.0, by_clock=False)
_TRUE = literal(True, BOOL)


def element(term: Term, keep_calls: bool = False) -> Term | None:
    """An elementwise term over scalars, or None if it is not elementwise or could hide an undefined value."""
    if not is_elementwise(term) or tree_size(term) > _MOST_OPERATORS:
        return None
    done: dict[Term, Term] = {}
    for node in walk(term):
        if node.op == "var":
            done[node] = var(node.name, node.dtype, ())
        elif node.op in ("zeros_like", "ones_like"):
            done[node] = literal(node.op == "ones_like", node.dtype)
        else:
            done[node] = rebuild(node, [done[arg] for arg in node.args])
        if done[node].op == "call" and not keep_calls:
            body = element(inline(done[node]))
            if body is None:
                return None
            done[node] = body
    # An e-graph takes every subterm to be defined, which the branch that `where` does not take need not be.
    hidden = [branch for node in walk(done[term]) if node.op == "where" for branch in node.args[1:]]
    hidden += [arg for node in walk(done[term]) if node.op == "call" and not is_strict(node) for arg in node.args]
    return done[term] if all(map(is_total, hidden)) and tree_size(done[term]) <= _MOST_OPERATORS else None


def conditions(guard: Term | None) -> list[Term | None]:
    """What the parts of a guard ask of scalars. None stands for a part that is not about elements."""
    parts = [_on_scalars(part) for part in conjuncts(guard)]
    return [part for part in parts if part is not _TRUE]


def _on_scalars(condition: Term) -> Term | None:
    test = tested(condition)
    if test.op in ("fits", "same_shape"):
        return _TRUE if all(map(traits.is_elementwise, test.args)) else None
    if test is condition and test.op in ("or", "not") and not is_total(test):
        return None
    if test is condition and test.op in ("and", "or"):
        first, second = map(_on_scalars, test.args)
        return first and second and apply(test.op, first, second)
    # That not all elements pass a test says nothing of any one of them.
    scalar = all(leaf.rank == 0 for leaf in variables(test))
    if test is condition and test.op == "not":
        return (inner := _on_scalars(test.args[0])) and (apply("not", inner) if scalar else None)
    return element(test, keep_calls=True)


def covers_scalars(rule: Rule) -> bool:
    """Whether a rule applies to scalars: its declarations allow rank 0, and its guard is about shapes or elements."""
    return all(conditions(rule.guard)) and all(
        leaf.rank in (0, None) and len(leaf.shape) <= 1 for leaf in rule.variables
    )


def keeps_shape_and_definedness(rule: Rule) -> bool:
    """Whether a directed elementwise rule is proved true but for its values."""
    if rule.left.dtype is not rule.right.dtype or rule.right.flaw:
        return False
    scalar = all(leaf.rank == 0 for leaf in rule.variables)
    same_shape = scalar or (not rule.left.flaw and {*variables(rule.left)} == {*variables(rule.right)})
    if same_shape and is_total(rule.right):
        return True
    return is_proved(Rule(has_value(rule.left), has_value(rule.right), rule.guard, rule.domain), _BUDGET)


def equations(rules: Iterable[tuple[Rule, bool]], language: Language, keep_calls: bool = False) -> list[Equation]:
    """The rules that cover scalars, each in every direction that binds its variables and keeps it defined.

    Each rule comes with whether it is proved. If not, its values are still taken to be right.
    """
    found: dict[Equation, None] = {}
    for rule, proved in rules:
        left, right = element(rule.left, keep_calls), element(rule.right, keep_calls)
        if left is None or right is None or left is right or not covers_scalars(rule):
            continue
        if any(leaf.attrs.const for leaf in rule.variables):
            continue
        tests = list(filter(None, conditions(rule.guard)))
        guard = conjunction([apply("all", test) for test in tests])
        for start, end, sure in ((left, right, proved), (right, left, proved and rule.both)):
            bound = {*variables(end, *tests)} <= {*variables(start)}
            if bound and (sure or keeps_shape_and_definedness(Rule(start, end, guard, rule.domain))):
                numbers: dict[Term, int] = {}
                sides = language.tree(start, numbers), language.tree(end, numbers)
                found[Equation(*sides, guard=tuple(Condition.of(test, numbers) for test in tests))] = None
    return list(found)


def spellings(language: Language) -> list[Equation]:
    """That `-1` is the negation of `1`, and `1 / 3` a quotient. No rule can say so, since both sides are one term."""
    found = []
    for leaf in [template for template in language.templates if template.op == "literal"]:
        x, value = var("x", leaf.dtype, ()), leaf.value
        number = (language.number(leaf),)
        if leaf.dtype is not BOOL:
            negation = _operator(language, apply("neg", x))
            found.append(Equation((negation, number), (language.number(apply("neg", leaf)),)))
        if isinstance(value, Fraction) and value.denominator > 1:
            operands = [(language.number(literal(part, leaf.dtype)),) for part in value.as_integer_ratio()]
            found.append(Equation((_operator(language, apply("div", x, x)), *operands), number))
    return [each for equation in found for each in equation._replace(both=True).directions()]


def _operator(language: Language, term: Term) -> int:
    tree = language.tree(term, {})
    assert not isinstance(tree, int)
    return int(tree[0])
