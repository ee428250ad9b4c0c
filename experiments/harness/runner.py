"""Finding benchmarks by their file names, and running each in a process of its own."""

from __future__ import annotations

import argparse
import ast
import os
import random
import subprocess
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import numpy as np

from experiments import benchmarks
from experiments.harness import environment, tables
from experiments.harness.bench import Bench
from rulewright.cli.run import FAILED, OK
from rulewright.errors import RulewrightError, nearest


def discover() -> dict[str, Path]:
    paths = (path for folder in benchmarks.__path__ for path in Path(folder).glob("[a-z]*.py"))
    return {path.stem: path for path in sorted(paths)}


def is_heavy(path: Path) -> bool:
    """Read from the text, since importing a benchmark may load its peers."""
    return "HEAVY = True" in path.read_text(encoding="utf-8").splitlines()


def choose(names: Sequence[str], heavy: bool) -> list[str]:
    """The named benchmarks; with no name, all the light ones or all the heavy ones."""
    known = discover()
    names = [name.replace("-", "_") for name in names]
    for name in names:
        if name not in known:
            raise RulewrightError(f"there is no benchmark `{name}`", nearest(name, known, "see --list"))
    return names or [name for name, path in known.items() if is_heavy(path) == heavy]


def destination(args: argparse.Namespace) -> Path:
    folder: Path = args.out or (tables.QUICK_RESULTS if args.quick else tables.RESULTS)
    if args.quick and folder.resolve() == tables.RESULTS:
        raise RulewrightError("a quick run must not replace the committed results", "choose another --out")
    return folder.resolve()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m experiments", description="Run benchmarks and write CSV files.")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all but the heavy ones")
    parser.add_argument("--quick", action="store_true", help="small sizes; writes to build/quick-results")
    parser.add_argument("--heavy", action="store_true", help="with no NAME, run the heavy benchmarks instead")
    parser.add_argument("--yardsticks", type=Path, metavar="DIR", help="other tools' published rules and results")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: experiments/results")
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall", help="cpu is steadier on a busy machine")
    parser.add_argument("--list", action="store_true", help="show the benchmarks")
    parser.add_argument("--in-process", action="store_true", help="run here, as for a profiler; threads are not fixed")
    return parser


def main(argv: Sequence[str]) -> int:
    args = _parser().parse_intermixed_args(argv)
    if args.list:
        for name, path in discover().items():
            summary = (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
            print(f"{name:24}{'(heavy) ' * is_heavy(path)}{summary}")
        return OK
    if args.yardsticks and not args.yardsticks.is_dir():
        raise RulewrightError(f"{args.yardsticks} is not a folder", "check --yardsticks")
    names, folder = choose(args.names, args.heavy), destination(args)
    if args.in_process:
        for name in names:
            _run_here(name, args, folder)
        return OK
    start = time.perf_counter()
    failed = [name for name in names if not _run_apart(name, args, folder)]
    if args.quick:
        print(f"results are in {folder}; at these sizes they say nothing about the targets")
    else:
        _summarise([name for name in names if name not in failed], folder)
    print(f"{len(names)} benchmarks took {(time.perf_counter() - start) / 60:.1f} min")
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return FAILED if failed else OK


def _run_here(name: str, args: argparse.Namespace, folder: Path) -> None:
    random.seed(environment.SEED)
    np.random.seed(environment.SEED)
    bench = Bench(name, args.quick, args.yardsticks and args.yardsticks.resolve(), args.clock)
    import_module(f"{benchmarks.__name__}.{name}").run(bench)
    bench.save(folder)


def _run_apart(name: str, args: argparse.Namespace, folder: Path) -> bool:
    options = ["--in-process", f"--out={folder}", f"--clock={args.clock}", *["--quick"] * args.quick]
    options += [f"--yardsticks={args.yardsticks.resolve()}"] if args.yardsticks else []
    variables = environment.variables()
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(tables.ROOT), variables.get("PYTHONPATH")]))
    print(name, flush=True)
    start = time.perf_counter()
    code = subprocess.run([sys.executable, "-m", "experiments", name, *options], env=variables, check=False).returncode
    print(f"  {'failed after' if code else 'done in'} {time.perf_counter() - start:.1f} s", flush=True)
    return code == 0


def _summarise(names: Sequence[str], folder: Path) -> None:
    """A missed target is a result, not a failure."""
    rows = [row for row in tables.read_table("targets", folder) if row["benchmark"] in names]
    print(f"{sum(row['met'] == 'True' for row in rows)} of {len(rows)} targets met; results are in {folder}")
    for row in rows:
        if row["met"] != "True":
            outcome = f"{row['measured'] or 'not measured'}, target {row['relation']} {row['target']}"
            print(f"  {row['benchmark']}: {row['figure']}: {outcome}")
