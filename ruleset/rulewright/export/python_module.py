"""The Python module for an engine: the rules as data, then the rewriter's own source."""

from __future__ import annotations

from dataclasses import asdict

from rulewright import __version__
from rulewright.engines.engine import Engine
from rulewright.engines.rules import Spec
from rulewright.export.bundle import bundle
from rulewright.export.result import Export, name_of
from rulewright.export.selection import select
from rulewright.rules.policy import Policy
from rulewright.rules.store import LockedRuleset

_OPTIONAL = ("written", "shipped")
# Text from the rule file goes into the module only through `ascii`, as a string literal.
_TEMPLATE = '''\
"""Rewrite rules for {engine.title}, exported by rulewright {release}. Export again instead of editing this file.

rewrite(x)  takes {engine.takes}, and returns a rewritten copy
RULES       the same rules as {engine.rules_are}
SPECS       the rules as data, just below; the code that applies them comes after
LEFT_OUT    the rules of the ruleset that are not here, each with its id and the reason
"""

import importlib.util
import sys

__all__ = ["LEFT_OUT", "RULES", "RULESET", "SPECS", "VERSION", "rewrite"]

RULESET = {name!a}
VERSION = {version!a}

SPECS = [
{specs}]

LEFT_OUT = [
{left_out}]

# The rewriter's source files, by module.
_SOURCES = {{
{sources}}}


class _Importer:
    """Imports the modules in `_SOURCES`."""

    def __init__(self, sources):
        self.sources = sources

    def find_spec(self, name, path=None, target=None):
        return importlib.util.spec_from_loader(name, self, is_package=True) if name in self.sources else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        exec(compile(self.sources[module.__name__], module.__name__, "exec"), vars(module))

    def get_source(self, name):
        return self.sources[name]


if {package!r} not in sys.modules:
    sys.meta_path.insert(0, _Importer(_SOURCES))

import {entry} as _engine
from {package}.engines.rules import Rules, Spec
from {package}.rules.policy import Policy

_RULES = Rules([Spec(**spec) for spec in SPECS], {policy!r})
RULES = _engine.native_rules(_RULES)


def rewrite(x, *, cheaper_only=False):
    """`x` with the rules applied. With `cheaper_only`, it changes only where that saves work."""
    return _engine.rewrite(x, _RULES, cheaper_only)
'''


def python_module(locked: LockedRuleset, engine: Engine, policy: Policy) -> Export:
    specs, account = select(locked, engine, policy)
    package, sources = bundle(engine.entry, Spec.__module__)
    account.text = _TEMPLATE.format(
        engine=engine,
        release=__version__,
        name=name_of(locked),
        version=locked.ruleset.version,
        specs="".join(map(_spec_text, specs)),
        left_out="".join(f"    {(x.claim.label, x.claim.whole.id, x.reason)!a},\n" for x in account.left_out),
        sources="".join(f"    {name!r}: {_quoted(source)},\n" for name, source in sources.items()),
        package=package,
        entry=engine.entry.replace("rulewright", package, 1),
        policy=policy,
    )
    return account


def _spec_text(spec: Spec) -> str:
    lines = [f"        {key}={value!a},\n" for key, value in asdict(spec).items() if value or key not in _OPTIONAL]
    return f"    dict(\n{''.join(lines)}    ),\n"


def _quoted(source: str) -> str:
    """A literal for a source file, which reads as the file does if it can."""
    is_plain = source.isascii() and "'''" not in source
    return f"r'''{source}'''" if is_plain else ascii(source)
