"""Where the three commands start. A module is loaded only when it is called.

Each subcommand of `rulewright` has `configure(parser)` and `run(args) -> int`.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from rulewright import __version__
from rulewright.cli.run import BAD_INPUT, Parser, run

COMMANDS = {
    "simplify": ("rulewright.cli.simplify", "apply rulesets to an expression"),
    "grad": ("rulewright.cli.grad", "print the simplified derivative of an expression"),
    "list": ("rulewright.cli.listing", "show the shipped rulesets, or the rules of one"),
    "lock": ("rulewright_verify.cli.lock", "verify a rules file and write its lock"),
    "diff": ("rulewright.cli.diff", "compare two rulesets, and name the version bump"),
    "import": ("rulewright.cli.importing", "read the rules of Ruler, egg, egglog, cvc5, Halide or TASO"),
    "derives": ("rulewright_miner.cli.derives", "report how much of one ruleset follows from another"),
    "export": ("rulewright.cli.export", "write a ruleset for another engine"),
    "onnx": ("rulewright.cli.onnx", "apply rulesets to an ONNX model"),
    "audit": ("rulewright_verify.cli.audit", "turn the rulesets against another optimiser"),
}


def _dispatch(argv: Sequence[str]) -> int:
    listing = "\n".join(f"  {name:10}{summary}" for name, (_, summary) in COMMANDS.items())
    top = Parser(
        prog="rulewright",
        description="Apply, version and export proved rewrite rules.",
        epilog=f"commands:\n{listing}\n\nSee also `verify-rule` and `mine-rules`.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action="version", version=f"rulewright {__version__}")
    top.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="add --help after it for its options")
    if not argv:
        top.print_help(sys.stderr)
        return BAD_INPUT
    name = top.parse_args(argv[:1]).command
    home, summary = COMMANDS[name]
    module = import_module(home)
    parser = Parser(prog=f"rulewright {name}", description=f"{summary[0].upper()}{summary[1:]}.")
    module.configure(parser)
    return int(module.run(parser.parse_intermixed_args(argv[1:])))


def _started(home: str) -> int:
    """Loads a command inside `run`, so that Ctrl-C ends it quietly even while its libraries are still loading."""
    return run(lambda: int(import_module(home).main()))


def verify_rule() -> int:
    return _started("rulewright_verify.cli.verify")


def mine_rules() -> int:
    return _started("rulewright_miner.cli.mine")


def main(argv: Sequence[str] | None = None) -> int:
    return run(lambda: _dispatch(sys.argv[1:] if argv is None else argv))
