"""The source files that an exported module carries, so that it needs no rulewright."""

from __future__ import annotations

import ast
import hashlib
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import rulewright

_ROOT = Path(rulewright.__file__).parent.parent
_IMPORT = re.compile(r"^(\s*from )rulewright\b", re.MULTILINE)


class Bundle(NamedTuple):
    """`sources` are by module name, within a `package` whose name no other code, and no other release, will have."""

    package: str
    sources: dict[str, str]


@cache
def bundle(*modules: str) -> Bundle:
    """These modules of rulewright, and those that they import."""
    needed = list(modules)
    for module in needed:
        needed += [name for name in dict.fromkeys(_imported(module)) if name not in needed]
    texts = {module: _text(module) for module in sorted(needed)}
    package = "_bundled_" + hashlib.sha256(repr(texts).encode()).hexdigest()[:12]
    # A package is carried as an empty folder, unless something is imported from its own file.
    folders = {module.rsplit(".", up)[0] for module in texts for up in range(1, module.count(".") + 1)}
    everything = dict.fromkeys(sorted(folders), "") | texts
    renamed = {name.replace("rulewright", package, 1): text for name, text in everything.items()}
    return Bundle(package, {name: _IMPORT.sub(rf"\g<1>{package}", text) for name, text in renamed.items()})


def _path(module: str) -> Path:
    path = _ROOT.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def _text(module: str) -> str:
    return _path(module).read_text(encoding="utf-8")


@cache
def _imported(module: str) -> list[str]:
    found = []
    for statement in _imports(ast.parse(_text(module))):
        source = statement.module or ""
        if source.partition(".")[0] == "rulewright":
            inner = (f"{source}.{alias.name}" for alias in statement.names)
            # Some file systems would find `offers.py` under the name of the class `Offers`.
            found += [name if name.islower() and _path(name).exists() else source for name in inner]
    return found


def _imports(node: ast.AST) -> Iterator[ast.ImportFrom]:
    """The `from` imports that may run."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ImportFrom):
            yield child
        elif isinstance(child, ast.stmt) and not (isinstance(child, ast.If) and _is_for_types(child)):
            yield from _imports(child)


def _is_for_types(branch: ast.If) -> bool:
    return ast.unparse(branch.test) == "TYPE_CHECKING"
