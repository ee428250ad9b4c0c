"""A ruleset as an egglog program: a datatype, an analysis of types and shapes, and the rules.

An e-graph's merges have no direction, so a rule merges its sides only where the left is known to be defined.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from rulewright.export.egglog_terms import MOST_PARTS, Query, constructor, signature, takes_any_number
from rulewright.export.result import Claim, Export, InexpressibleError, banner, check_evidence, comment
from rulewright.export.terms import array_nodes, array_operands, check_extent, check_plain, inlined
from rulewright.ir import sizes
from rulewright.ir.dtypes import FLOATS
from rulewright.ir.formula import is_size
from rulewright.ir.term import Attrs, Shape, Term, variables
from rulewright.ops import NAMED, OPS, Op
from rulewright.ops.build import NONE, make, rebuild, requirements, var
from rulewright.ops.expand import domain_tests
from rulewright.rewrite.ranges import AVERAGES
from rulewright.rules.policy import Policy
from rulewright.rules.rule import Rule, conjuncts, tested
from rulewright.rules.store import LockedRuleset

# An operator that a rule applies at any rank is analysed up to this one.
_RANKS = 4
# Each alternative of a guard is a rule of its own, and so is each choice of ranks for an operator.
_MOST_CASES = 32
_USAGE = """
An input is (Input NAME TYPE SHAPE), and (Axis (Axis (Scalar) 2) 3) is the shape [2, 3]. A number is exact text.
State what you know with (Constant x), (Defined x), and (Holds p) for a condition that is true at every element. Then:
  (run-schedule (repeat 5 (saturate analysis) rewrites))"""
_PRELUDE = """
(datatype Shape (Scalar) (Axis Shape i64))
(datatype Bound (Open) (At i64))
(datatype Expr
  (Input String String Shape)
  (Number String String)
  (Size i64 String)
  {constructors})

(relation Has (Expr String Shape))
(relation Constant (Expr))
(relation Defined (Expr))
(relation Holds (Expr))
(relation Seen (Shape))
(relation Broadcast (Shape Shape Shape))
(ruleset analysis)
(ruleset rewrites)

(rule ((= e (Input name t s))) ((Has e t s) (Defined e)) :ruleset analysis)
(rule ((= e (Number text t))) ((Has e t (Scalar)) (Defined e) (Constant e)) :ruleset analysis)
(rule ((= e (Size n t))) ((Has e t (Scalar)) (Defined e) (Constant e)) :ruleset analysis)
(rule ((Has e t s)) ((Seen s)) :ruleset analysis)
(rule ((Seen (Axis s n))) ((Seen s)) :ruleset analysis)
(rule ((Seen s)) ((Broadcast s (Scalar) s) (Broadcast (Scalar) s s)) :ruleset analysis)
(rule ((Broadcast a b c)) ((Seen c) (Broadcast b a c)) :ruleset analysis)
(rule ((Broadcast a b c) (= x (Axis a n)) (= y (Axis b n)) (Seen x) (Seen y))
  ((Broadcast x y (Axis c n))) :ruleset analysis)
(rule ((Broadcast a b c) (= x (Axis a n)) (= y (Axis b 1)) (Seen x) (Seen y))
  ((Broadcast x y (Axis c n))) :ruleset analysis)
; A number is not zero if one of these digits is the first thing in it other than a sign, a point or a 0.
(relation Digit (String))
(Digit "1") (Digit "2") (Digit "3") (Digit "4") (Digit "5") (Digit "6") (Digit "7") (Digit "8") (Digit "9")
(rule ((= e (Div x (Number text t))) (Defined x) (Digit d)
       (= bare (replace (replace (replace (+ "^" text) "-" "") "." "") "0" "")) (!= bare (replace bare (+ "^" d) "")))
  ((Defined e)) :ruleset analysis)
(rule ((= e (Div x y)) (Defined x) (Holds (Ne y (Number "0" t)))) ((Defined e)) :ruleset analysis)
(rule ((= e (Pow x (Number "2" t))) (Defined x)) ((Defined e)) :ruleset analysis)
(rule ((= e (Cast x t)) (Has x "bool" s) (Defined x)) ((Defined e)) :ruleset analysis)
"""


def egglog_program(locked: LockedRuleset, policy: Policy) -> Export:
    export, rules, forms = Export(), dict[str, str](), dict[tuple[Term, Attrs], None]()
    for claim, texts in export.each(locked, lambda claim: _rewrites(claim, policy)):
        about = comment(";", f"{claim.label}, id {claim.whole.id}", str(claim.rule.unnamed))
        # egglog refuses the same rule twice.
        rules[texts[0]] = rules.get(texts[0], "") + about
        rules |= {text: "" for text in texts[1:] if text not in rules}
        forms |= dict.fromkeys(form for node in array_nodes(*inlined(claim.rule).terms[:2]) for form in _forms(node))
    counts = [(r, n) for r in NAMED for n in (range(1, MOST_PARTS + 1) if takes_any_number(r) else [r.arity])]
    analysis = [rule for record in NAMED if record.family == "elementwise" for rule in _elementwise(record)]
    analysis += [rule for form in forms for rule in _shape_rule(*form)]
    export.text = "\n".join(
        [
            comment(";", banner(locked), *_USAGE.splitlines(), *(f"Left out: {entry}" for entry in export.left_out)),
            _PRELUDE.format(constructors="\n  ".join(itertools.starmap(signature, counts))),
            *dict.fromkeys(analysis),
            *(f"\n{about}{text}" for text, about in rules.items()),
            "",
        ]
    )
    return export


def _rule(facts: list[str], actions: str, ruleset: str = "analysis") -> str:
    gap = "\n       " if ruleset == "rewrites" else " "
    return f"(rule ({gap.join(dict.fromkeys(facts))})\n  ({actions}) :ruleset {ruleset})"


def _rewrites(claim: Claim, policy: Policy) -> list[str]:
    check_evidence(claim, policy)
    check_plain(claim.rule)
    rule = inlined(claim.rule)
    check_extent(*rule.terms)
    if not rule.left.args:
        raise InexpressibleError("its left side has no operator, so it would match everywhere")
    if rule.left is rule.right:
        raise InexpressibleError("with its definitions written out, its two sides are the same")
    cases = _cases(rule.guard) if rule.guard else [[]]
    if rule.guard and len(cases) > 1 and not _is_total(rule.guard, rule.left):
        raise InexpressibleError("one alternative of its guard may be undefined or ill-formed, which spoils the other")
    allows_undefined = bool(claim.evidence and claim.evidence.allows_undefined)
    return [_rewrite(rule, atoms, allows_undefined) for atoms in cases]


def _rewrite(rule: Rule, atoms: list[Term], allows_undefined: bool) -> str:
    """The rule under one alternative of its guard."""
    query = Query()
    head = [f"(= e {query.expr(rule.left, binding=True)})", "(Defined e)", "(Has e t s)"]
    for leaf in variables(rule.left):
        name = query.name(leaf)
        head.append(f'(Has {name} "{leaf.dtype}" {query.shape(leaf.shape, binding=True)})')
        if leaf.attrs.const:
            head.append(f"(Constant {name})")
        if not allows_undefined:
            head.append(f"(Defined {name})")
    head += [f"(>= {query.name(leaf)} 0)" for leaf in rule.sizes if leaf.op == "size"]
    for atom in atoms:
        _condition(query, atom)
    right = query.expr(rule.right)
    if loose := next((leaf for leaf in rule.sizes if leaf not in query.bound), None):
        raise InexpressibleError(f"`{loose.name}` stands only inside arithmetic, which egglog cannot match")
    return _rule([*head, *query.facts], f"(union e {right})", "rewrites")


def _cases(guard: Term) -> list[list[Term]]:
    """A guard as alternatives, each a list of conditions."""
    if guard.op not in ("and", "or") or _on_sizes(guard):
        return [[guard]]
    left, right = map(_cases, guard.args)
    cases = left + right if guard.op == "or" else [a + b for a in left for b in right]
    if len(cases) > _MOST_CASES:
        raise InexpressibleError("its guard has too many alternatives")
    return cases


def _is_total(guard: Term, left: Term) -> bool:
    """Whether each alternative is sure to be defined and well-formed wherever `left` is well-formed."""
    matched = array_nodes(left)
    broadcast = [_shapes(node) for node in matched if OPS[node.op].family == "elementwise"]

    def is_well_formed(node: Term) -> bool:
        family = OPS[node.op].family
        if family == "elementwise":
            return len(_shapes(node)) <= 1 or _shapes(node) in broadcast
        is_whole = family == "reduction" and node.attrs.axis is None and _takes_any_size(node)
        return family == "leaf" or is_whole or node.op in ("fits", "same_shape", "ndim") or node in matched

    alternatives = [part for part in conjuncts(guard) if part.op == "or"]
    return all(not OPS[node.op].partial and is_well_formed(node) for node in array_nodes(*alternatives))


def _takes_any_size(reduction: Term) -> bool:
    vector = var("x", reduction.args[0].dtype, ["n"])
    return not requirements(rebuild(reduction, [vector, *reduction.args[1:]]))


def _shapes(node: Term) -> set[Shape]:
    """The shapes that have to broadcast together in an elementwise node."""
    return {arg.shape for arg in node.args} - {()}


def _on_sizes(guard: Term) -> bool:
    if guard.op in ("and", "or", "not", "all"):
        return all(map(_on_sizes, guard.args))
    return is_size(guard)


def _condition(query: Query, atom: Term) -> None:
    test = tested(atom)
    if _on_sizes(atom):
        query.require(atom)
    elif test.op in ("fits", "same_shape"):
        at = len(query.facts)
        inner, outer = f"inner{at}", f"{'outer' if test.op == 'fits' else 'inner'}{at}"
        arrays = [query.expr(arg) for arg in test.args]
        query.facts += [f"(Has {arrays[0]} first{at} {inner})", f"(Has {arrays[1]} second{at} {outer})"]
        query.facts.append(f"(Broadcast {inner} {outer} {outer})")
    elif atom.op == "not":
        raise InexpressibleError("egglog cannot establish that a condition fails")
    else:
        query.facts.append(f"(Holds {query.expr(test)})")


def _elementwise(record: Op) -> Iterator[str]:
    xs = ["x", "y", "z"][: record.arity]
    node = f"(= e ({constructor(record.name)} {' '.join(xs)}{' to' * (record.result == 'attrs')}))"
    types = ['"bool"' if record.name == "where" and x == "x" else "t" for x in xs]
    facts = [f"(Has {x} {dtype} s{x})" for x, dtype in zip(xs, types, strict=True)]
    facts += ["(Broadcast sx sy sxy)", "(Broadcast sxy sz sxyz)"][: record.arity - 1]
    result = {"same": "t", "bool": '"bool"', "attrs": "to"}[record.result]
    yield _rule([node, *facts], f"(Has e {result} s{''.join(xs)})")
    yield _rule([node, *(f"(Constant {x})" for x in xs)], "(Constant e)")
    defined = [node, *(f"(Defined {x})" for x in xs)]
    if not record.partial:
        yield _rule(defined, "(Defined e)")
    elif record.name not in ("shl", "shr"):
        yield from (_rule([*defined, f'(Has e "{dtype}" s)'], "(Defined e)") for dtype in FLOATS)
    if record.domain:
        tests = domain_tests(var("x"), record.domain)
        holds = [f'(Holds ({constructor(test.op)} x (Number "{test.args[1].value}" t)))' for test in tests]
        yield _rule([node, *holds], "(Defined e)")


def _forms(node: Term) -> Iterator[tuple[Term, Attrs]]:
    """A node's operator on variables whose every size has a name, at each of its ranks; and its axes as written."""
    arrays = array_operands(node)
    if OPS[node.op].family in ("leaf", "elementwise", "query"):
        return
    choices = [range(_RANKS + 1) if arg.rank is None else [arg.rank] for arg in arrays]
    given = [
        arg if arg is NONE or (node.op == "reshape" and arg is sizes.as_term(-1)) else sizes.index(f"i{at}")
        for at, arg in enumerate(node.args[len(arrays) :])
    ]
    if node.op == "slice" and node.args[3].op == "literal":
        given[2] = node.args[3]
    for ranks in itertools.islice(itertools.product(*choices), _MOST_CASES):
        dims = ([f"d{at}_{axis}" for axis in range(rank)] for at, rank in enumerate(ranks))
        leaves = [var(f"a{at}", arg.dtype, shape) for at, (arg, shape) in enumerate(zip(arrays, dims, strict=True))]
        form = make(node.op, (*leaves, *given), node.attrs)
        if not form.flaw:
            yield form, node.attrs


def _shape_rule(form: Term, written: Attrs) -> Iterator[str]:
    query, arrays = Query(), array_operands(form)
    node = f"(= e {query.expr(form, written=written)})"
    head = [node, *(f'(Has {query.name(x)} "{x.dtype}" {query.shape(x.shape)})' for x in arrays)]
    for need in requirements(form):
        query.require(need)
    shape = query.shape(form.shape)
    yield _rule([*head, *query.facts], f'(Has e "{form.dtype}" {shape})')
    if OPS[form.op].partial and form.op not in AVERAGES:
        return
    if form.op in AVERAGES and not form.dtype.is_float:
        for dim in arrays[0].shape:
            query.require(sizes.as_term(sizes.lt(0, dim)))
    yield _rule([*head, *query.facts, *(f"(Defined {query.name(x)})" for x in arrays)], "(Defined e)")
