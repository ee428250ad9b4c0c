"""What the writers of engine programs share. They write Python text, so that a finding's script is what was run."""

from __future__ import annotations

from typing import Any

from rulewright.engines.writer import counted
from rulewright.ir.term import Term
from rulewright.ops.build import NONE
from rulewright.ops.expand import definition
from rulewright.rewrite.graph import arrays
from rulewright_verify.audit.program import UnsupportedError, shape_of


def sizes_of(node: Term) -> list[int | None]:
    """The operands that are sizes, with None for a slice bound that was left out."""
    return [None if arg is NONE else int(arg.value) for arg in node.args[len(arrays(node)) :]]


def axes_of(node: Term) -> tuple[int, ...]:
    return tuple(range(len(shape_of(node.args[0])))) if node.attrs.axis is None else node.attrs.axis


def in_other_words(node: Term) -> Term:
    """An operator that an engine lacks, as its users write it."""
    if node.op == "nnz":
        return counted(node)
    if (body := definition(node, floats_too=True)) is None:
        raise UnsupportedError(f"there is no `{node.op}` for {node.args[0].dtype}")
    return body


def load(source: str) -> dict[str, Any]:
    """The names that text from one of our writers defines. Names from a rule stand in it only as checked data."""
    names: dict[str, Any] = {"__name__": "audited"}
    exec(compile(source, "<audited program>", "exec"), names)
    return names
