"""The verdicts on the rules in Halide's C++ source. Halide itself runs each counterexample."""

from __future__ import annotations

import ast
import operator
import re
from collections import Counter
from dataclasses import replace
from functools import reduce
from typing import Any

from experiments.harness import Bench
from rulewright.errors import RulewrightError
from rulewright.ops.build import apply
from rulewright.rules.importers import Equation, import_rules
from rulewright.rules.rule import Rule, conjunction
from rulewright_verify import Verdict, verify_rules

_SIGNS: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.floordiv,
    ast.Mod: operator.mod, ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.And: operator.and_, ast.Or: operator.or_, ast.USub: operator.neg,
}  # fmt: skip


def run(bench: Bench) -> None:
    folder = bench.yardstick("halide/src")
    if folder is None:
        return
    scalar = decided = 0
    refuted: list[tuple[Equation, Verdict]] = []
    for path in sorted(folder.glob(bench.pick("Simplify_*.cpp", quick="Simplify_Mul.cpp"))):
        try:
            imported = import_rules(path, strict=False)
        except RulewrightError:
            continue
        read = [equation for equation in imported.equations if equation.rules]
        verdicts = verify_rules([equation.rules[0] for equation in read])
        counts = Counter(verdict.status for verdict in verdicts)
        vectors = sum("vectors" in equation.obstacle for equation in imported.skipped)
        rules = len(imported.equations) + len(imported.errors) - vectors
        found = {"proved": counts["proved"], "refuted": counts["refuted"], "not_imported": rules - len(read)}
        bench.record("files", file=path.name, vectors=vectors, scalar=rules, **found)
        scalar, decided = scalar + rules, decided + counts["proved"] + counts["refuted"]
        refuted += [pair for pair in zip(read, verdicts, strict=True) if pair[1].status == "refuted"]
    bench.target("scalar rules that import and are decided", 100 * decided / scalar, at_least=85, unit="%")
    _check(bench, refuted)


def _check(bench: Bench, refuted: list[tuple[Equation, Verdict]]) -> None:
    if not (halide := bench.peer("halide")):
        return
    mended = verify_rules([_without_zeros(verdict.rule) for _, verdict in refuted])
    confirmed = [_fails_in_halide(equation.text, verdict, halide) for equation, verdict in refuted]
    for (_, verdict), other, agrees in zip(refuted, mended, confirmed, strict=True):
        bench.record("false", rule=verdict.rule.name, confirmed=agrees, without_zero_constants=other.status)
    bench.target("refutations that Halide confirms", sum(confirmed), equals=len(refuted))


def _without_zeros(rule: Rule) -> Rule:
    """Halide removes `x * 0`, `x / 0` and `x % 0` before its other rules see them."""
    tests = [apply("all", apply("ne", leaf, 0)) for leaf in rule.variables if leaf.attrs.const]
    return replace(rule, guard=conjunction([*rule.terms[2:], *tests]))


def _fails_in_halide(call: str, verdict: Verdict, halide: Any) -> bool:
    """Python's parser reads the C++, and not our importer. The values are parameters, which Halide cannot simplify."""
    assert verdict.counterexample
    values = {}
    for name, value in verdict.counterexample.inputs.items():
        is_truth = value.dtype == "bool"
        values[name] = halide.Param(halide.Bool() if is_truth else halide.Int(32), name)
        values[name].set(value.values[0] == "True" if is_truth else int(value.values[0]))
    tree = ast.parse(re.sub("!(?!=)", "not ", call.replace("&&", "and").replace("||", "or")), mode="eval").body
    assert isinstance(tree, ast.Call)
    left, right, *guards = (_evaluated(_built(part, values, halide), halide) for part in tree.args)
    return left != right and all(guards)


def _built(node: ast.expr, values: dict[str, Any], halide: Any) -> Any:
    def built(*nodes: ast.expr) -> list[Any]:
        return [_built(each, values, halide) for each in nodes]

    match node:
        case ast.Constant(value=value):
            return halide.Expr(value)
        case ast.Name(id=name):
            return halide.Expr(values[name])
        case ast.UnaryOp(op=op, operand=x):
            return halide.logical_not(*built(x)) if isinstance(op, ast.Not) else -built(x)[0]
        case ast.BinOp(left=x, op=sign, right=y):
            return _SIGNS[type(sign)](*built(x, y))
        case ast.Compare(left=x, ops=[test], comparators=[y]):
            return _SIGNS[type(test)](*built(x, y))
        case ast.BoolOp(op=joint, values=parts):
            return reduce(_SIGNS[type(joint)], built(*parts))
        case ast.Call(func=ast.Name(id="fold" | "can_prove"), args=[x, *_]):
            return built(x)[0]
        case ast.Call(func=ast.Name(id="min" | "max" | "select" as name), args=args):
            return getattr(halide, name)(*built(*args))
    raise ValueError(f"no meaning is known for {ast.unparse(node)}")


def _evaluated(expression: Any, halide: Any) -> int:
    function = halide.Func()
    function[()] = halide.cast(halide.Int(32), expression)
    return int(function.realize()[()])
