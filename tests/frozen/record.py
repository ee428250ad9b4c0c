"""Describes the installed rulewright through its public surface. Run as a script, it writes the frozen files."""

import csv
import inspect
import json
import re
import subprocess
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

import rulewright as rw
from experiments.workloads.derivatives import PROBLEMS
from experiments.workloads.suite import SUITE

HERE = Path(__file__).parent
MODULES = (
    "rulewright",
    "rulewright.compile",
    "rulewright.rewrite",
    "rulewright.rules.importers",
    "rulewright_verify",
    "rulewright_miner",
)
SUBCOMMANDS = ("simplify", "grad", "list", "lock", "diff", "import", "derives", "export", "onnx", "audit")
COMMANDS = ("verify-rule", "mine-rules", "rulewright", *(f"rulewright {name}" for name in SUBCOMMANDS))
# Large enough that rewriting pays, so that the results are those of rewritten programs.
WORKLOAD_SIZE = 200
PROBLEM_SCALE = 0.1
# A wrong element changes every random projection, so a few of them stand for a whole array.
PROJECTIONS = 3


def frozen(name):
    return json.loads((HERE / f"{name}.json").read_text(encoding="utf-8"))


def frozen_claims(name):
    """The claims on each rule, from a file that groups the rules with equal claims."""
    return {rule: claims.split(", ") for claims, rules in frozen(name).items() for rule in rules}


def rule_ids(loaded):
    return {rule.name: rule.id for rule, _ in loaded.entries()}


def claims(entry):
    """What a lock's entry says, as words. `<` marks the backward direction."""
    found = [entry.status, *entry.scope.split(", ")]
    for mark, direction in zip(("", "<"), entry.directions, strict=False):
        words = list(direction.also_in)
        if direction.allows_undefined:
            words.append("allows_undefined")
        if direction.floats:
            words += ["+".join((dtype, *flags)) for dtype, flags in direction.floats.exact.items()]
            if direction.floats.risky:
                words.append("risky")
        found += [mark + word for word in words]
    return found


def programs():
    """Each benchmark program and derivative, as a call with its seeded arguments."""
    calls = {name: partial(_optimised, workload) for name, workload in SUITE.items()}
    for make in PROBLEMS:
        problem = make(np.random.default_rng(0), PROBLEM_SCALE)
        calls |= {f"{kind} of {problem.name}": partial(_derivative, problem, kind) for kind in problem.kinds}
    return calls


def _optimised(workload):
    return rw.optimize(workload.function)(*workload.inputs(np.random.default_rng(0), WORKLOAD_SIZE))


def _derivative(problem, kind):
    loss, argnums = partial(problem.loss, np), tuple(range(problem.wrt))
    if kind == "hvp":
        return rw.hvp(loss, argnums)(*problem.arguments, problem.directions(kind))
    if kind == "hessian":
        return rw.hessian(loss)(*problem.arguments)
    return rw.grad(loss, argnums)(*problem.arguments)


def sketches(result):
    """For each array of a result: its type, shape and norm, and its products with seeded random arrays."""
    found = []
    for array in map(np.asarray, result if isinstance(result, tuple) else (result,)):
        weights = np.random.default_rng(0).normal(size=(PROJECTIONS, array.size))
        numbers = [float(np.linalg.norm(array.ravel())), *(weights @ array.ravel()).tolist()]
        found.append([array.dtype.name, list(array.shape), numbers])
    return found


def parameters(value):
    """Each parameter's name, kind and default, in order. A default that is no plain value is only marked."""
    if not callable(value) or inspect.ismethoddescriptor(value):
        return []
    if inspect.isclass(value) and issubclass(value, Exception) and not inspect.isfunction(value.__init__):
        return []
    return [[each.name, each.kind.name, _default(each)] for each in inspect.signature(value).parameters.values()]


def _default(parameter):
    if parameter.default is parameter.empty:
        return None
    plain = isinstance(parameter.default, bool | int | float | str | tuple | None)
    return repr(parameter.default) if plain else "..."


def members(cls):
    """The names of a class's methods, properties and fields."""
    fields = [name for base in cls.__mro__ for name in inspect.get_annotations(base)]
    return sorted(name for name in {*dir(cls), *fields} if not name.startswith("_"))


def options(command):
    """What a command's usage line offers: `--flag`, `--option=` if it takes a value, and `--option=choice`."""
    name, *words = command.split()
    program = Path(sys.executable).with_name(name)
    usage = subprocess.run([program, *words, "--help"], capture_output=True, text=True, check=True).stdout
    found = set()
    for line in re.findall(r"^  (-\S.*?)(?:  |$)", usage, re.MULTILINE):
        spellings = re.findall(r"(?:^|, )(--?[\w-]+)", line)
        takes_value = " " in line.split(", ")[-1]
        choices = re.search(r"\{(.*?)\}", line)
        found |= {spelling + "=" * takes_value for spelling in spellings}
        if choices:
            found |= {f"{spellings[-1]}={choice}" for choice in choices[1].split(",")}
    return sorted(found)


def _surface(manual):
    found = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            found[f"{module.__name__}:{name}"] = parameters(value)
            for member in members(value) if inspect.isclass(value) else ():
                if re.search(rf"[.`]{member}\b", manual) and not hasattr(Exception, member):
                    found[f"{module.__name__}:{name}.{member}"] = parameters(getattr(value, member, None))
    return found


def _write(name, table):
    """One entry a line, so that a change shows in a diff."""
    lines = ",\n".join(f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}" for key, value in table.items())
    (HERE / f"{name}.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


def main(root):
    shipped = sorted(path.stem for path in root.glob("ruleset/rulewright/rules/shipped/*.rules"))
    files = sorted([*root.glob("tests/corpus/*.rules"), *root.glob("examples/*.rules")])
    sources = {name: name for name in shipped} | {path.relative_to(root).as_posix(): path for path in files}
    ids = {f"{key} {name}": id for key, source in sources.items() for name, id in rule_ids(rw.load(source)).items()}
    assert len(ids) == sum(len(list(rw.load(source).entries())) for source in sources.values())
    _write("ids", ids)

    alike = {}
    for name in shipped:
        for rule, entry in rw.load(name).entries():
            alike.setdefault(", ".join(claims(entry)), []).append(f"{name} {rule.name}")
    _write("locks", alike)

    verdicts = {}
    with open(root / "experiments/results/verification.rules.csv", encoding="utf-8") as table:
        for row in csv.DictReader(table):
            scope = row["scope"].split(", ") if row["status"] == "proved" else []
            verdicts.setdefault(", ".join([row["status"], *scope]), []).append(f"{row['file']} {row['rule']}")
    _write("verdicts", verdicts)

    _write("results", {name: sketches(call()) for name, call in programs().items()})
    _write("surface", _surface("\n".join(path.read_text(encoding="utf-8") for path in root.glob("docs/*.md"))))
    _write("options", {command: options(command) for command in COMMANDS})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
