"""`rulewright onnx`: apply rulesets to an ONNX model, and check the result before writing it."""

from __future__ import annotations

import argparse
import sys
import zipfile
from collections import defaultdict
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rulewright.cli.options import add_policy_options, check_output, policy_of, with_evidence
from rulewright.cli.run import FAILED, OK
from rulewright.engines.edits import Applied
from rulewright.engines.onnx import ENGINE
from rulewright.engines.rules import Rules, Spec
from rulewright.errors import Place, RulewrightError, how_many
from rulewright.export.selection import select
from rulewright.rewrite.offers import DEFAULTS, FOR_MODELS
from rulewright.rules.store import SHIPPED, LockedRuleset, load

if TYPE_CHECKING:
    from rulewright.engines.onnx.models.files import ModelFile
    from rulewright.engines.onnx.models.fusions import Rewritten
    from rulewright.engines.onnx.models.running import Comparison, Feed

_SHOWN_PLACES = 3


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="IN.onnx", help="the model, which is never changed")
    add("out", type=Path, metavar="OUT.onnx", help="where to write the rewritten model")
    add(
        "--rules", action="append", metavar="FILE_OR_NAME", help="a ruleset to use in place of the defaults; repeatable"
    )
    add("--inputs", type=Path, metavar="FILE.npz", help="inputs, by name, to compare on in place of made-up ones")
    add_policy_options(parser)


def run(args: argparse.Namespace) -> int:
    _require("onnx", "onnxruntime")
    from rulewright.engines.onnx.models import files, fusions

    source = files.read_model(args.model)
    rulesets = [load(name) for name in args.rules or [SHIPPED / f"{name}.rules" for name in (*DEFAULTS, *FOR_MODELS)]]
    check_output(args.out, rulesets, args.inputs)
    files.check_destination(source, args.out)
    feed = _read_inputs(args.inputs, source.model) if args.inputs else None
    rules = _rules(rulesets, args)
    result = fusions.rewrite_model(source, rules)
    _list_steps(result.steps, rules)
    if result.spared:
        print(f"left alone what onnxruntime fuses into {', '.join(result.spared)}")
    if found := _compared(source, result, feed, args):
        if found.problem:
            print(f"{found.problem}; nothing was written. Try --exact, or fewer rules", file=sys.stderr)
            return FAILED
        print(_agreement(found))
    files.write_model(source, result.model, args.out)
    print(f"{args.out}: {len(result.model.graph.node)} nodes, from {len(source.model.graph.node)}")
    return OK


def _compared(source: ModelFile, result: Rewritten, feed: Feed | None, args: argparse.Namespace) -> Comparison | None:
    """How the outputs of the two models compare. None, after a warning, if onnxruntime cannot run a sound input."""
    from rulewright.engines.onnx.models import files, running

    folder = source.path.parent
    try:
        return running.compare(source.model, result.model, folder, exact=args.exact, types=result.types, feed=feed)
    except running.RuntimeRefusalError as refusal:
        if feed is not None:
            problem = f"onnxruntime cannot run the model: {refusal}"
            raise RulewrightError(problem, "check the inputs", Place(str(args.inputs))) from None
        source.refuse_for(files.type_problem(source.model))
        warning = f"warning: the outputs were NOT compared, since onnxruntime cannot run the input: {refusal}"
        print(warning, "if it needs inputs of a special kind, give them with --inputs", sep="\n", file=sys.stderr)
        return None


def _require(*packages: str) -> None:
    for package in packages:
        try:
            import_module(package)
        except ImportError:
            remedy = f'run `python -m pip install {" ".join(packages)}`, or `pip install ".[onnx]"` in a checkout'
            raise RulewrightError(f"`rulewright onnx` needs {package}, which is not installed", remedy) from None


def _rules(rulesets: list[LockedRuleset], args: argparse.Namespace) -> Rules:
    policy, specs = policy_of(args), list[Spec]()
    for locked in rulesets:
        selected, account = select(with_evidence(locked, policy), ENGINE, policy)
        specs += selected
        for entry in account.left_out if args.rules else ():
            print(f"left out {entry}")
    return Rules(specs, policy)


def _read_inputs(path: Path, model: Any) -> dict[str, Any]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            feed = dict(archive)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise RulewrightError("cannot read the inputs", "save them with numpy.savez", Place(str(path))) from None
    names = [value.name for value in model.graph.input]
    if stray := sorted(set(feed) - set(names)):
        raise RulewrightError(
            f"the model has no input `{stray[0]}`", f"its inputs are {', '.join(names)}", Place(str(path))
        )
    return feed


def _list_steps(steps: list[Applied], rules: Rules) -> None:
    texts = {spec.label: f"{spec.name}: {spec.text}" if spec.name else spec.text for spec in reversed(rules.specs)}
    places = defaultdict(list)
    for step, value in steps:
        places[texts.get(step.rule, step.rule)].append(value)
    for text, values in places.items():
        shown = ", ".join(map(repr, values[:_SHOWN_PLACES])) + ", ..." * (len(values) > _SHOWN_PLACES)
        print(f"{len(values):4} x {text}\n       at {shown}")
    if not steps:
        print("no rule fired")


def _agreement(found: Comparison) -> str:
    runs = how_many(found.runs, "input")
    stand_ins = f", with made-up values for {', '.join(found.replaced)}" if found.replaced else ""
    return f"outputs agree under onnxruntime on {runs}{stand_ins} (largest difference {found.error:.2g})"
