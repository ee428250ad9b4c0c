"""A program that an engine can run: terms at fixed shapes in machine types, with values for their leaves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, TypeAlias

from numpy.typing import NDArray

from rulewright.engines import engine
from rulewright.ir.dtypes import BFLOAT16, BOOL, REAL, DType, dtype_named
from rulewright.ir.numbers import literal_text
from rulewright.ir.term import Term, variables
from rulewright.ops.build import rebuild, var
from rulewright.rewrite.graph import arrays, count_uses
from rulewright.syntax.printer import declaration, show
from rulewright_verify.reference import UNDEFINED, Array, array_of

Values: TypeAlias = dict[str, NDArray[Any]]
# NumPy has no bfloat16, in which to feed a program.
MACHINE_TYPES = frozenset(engine.MACHINE_TYPES) - {BFLOAT16}


class UnsupportedError(Exception):
    """The engine has no way to write or to run this program."""


@dataclass(frozen=True, eq=False)
class Program:
    """`outputs` over the variables named in `inputs`, fed at run time, and in `constants`, known at compile time.

    `variation` says how it was made from a rule. `rewritten` is the rule's right side for the first output, or None
    if the program is not an instance of the rule.
    """

    outputs: tuple[Term, ...]
    inputs: Values
    constants: Values
    variation: str = "instance"
    rewritten: Term | None = None

    @property
    def values(self) -> Values:
        return {**self.inputs, **self.constants}

    @property
    def arguments(self) -> list[Term]:
        """The variables that are fed at run time, in order of first use."""
        return [leaf for leaf in variables(*self.outputs) if leaf.name in self.inputs]

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for two programs that an engine cannot tell apart before it runs them."""
        return self.outputs, tuple((name, value.tobytes()) for name, value in sorted(self.constants.items()))

    def is_constant(self, term: Term) -> bool:
        return not any(leaf.name in self.inputs for leaf in variables(term))

    def with_outputs(self, *outputs: Term) -> Program:
        """Other outputs over the same values, less those that are no longer read."""
        used = {leaf.name for leaf in variables(*outputs)}
        inputs, constants = ({k: v for k, v in part.items() if k in used} for part in (self.inputs, self.constants))
        return replace(self, outputs=outputs, inputs=inputs, constants=constants, rewritten=None)

    def with_leaf(self, stem: str, value: NDArray[Any], constant: bool) -> tuple[Program, Term]:
        """The program with one more value, and a variable for that whose name starts with `stem`."""
        taken = self.values
        name = next(name for at in range(len(taken) + 1) if (name := f"{stem}{at or ''}") not in taken)
        leaf = var(name, dtype_named(value.dtype.name), value.shape)
        if constant:
            return replace(self, constants={**self.constants, name: value}), leaf
        return replace(self, inputs={**self.inputs, name: value}), leaf

    def __str__(self) -> str:
        """The program in the rule language, with a guard that gives the value of each uniform constant."""
        leaves = variables(*self.outputs)
        domain = next((leaf.dtype for leaf in leaves if leaf.dtype is not BOOL), self.outputs[0].dtype)
        declared = ["const " * (leaf.name in self.constants) + declaration(leaf, domain) for leaf in leaves]
        facts = [
            f"{leaf.name} == {literal_text(value.flat[0].item(), leaf.dtype)}"
            for leaf in leaves
            if (value := self.constants.get(leaf.name)) is not None and value.size and (value == value.flat[0]).all()
        ]
        words = ["; ".join(show(output, domain) for output in self.outputs)]
        words += [f"for {', '.join(declared)}"] * bool(declared) + [f"if {' and '.join(facts)}"] * bool(facts)
        return " ".join([*words, f"in {domain}"])


def shape_of(term: Term) -> tuple[int, ...]:
    """The shape of a term of a program, which is all numbers."""
    dims = tuple(dim for dim in term.shape if isinstance(dim, int))
    assert len(dims) == len(term.shape), "not a fixed shape"
    return dims


def array_nodes(*roots: Term) -> list[Term]:
    """Every node that stands for an array, operands first."""
    return list(count_uses(roots, arrays))


def with_arrays(node: Term, operands: Sequence[Term]) -> Term:
    """A node on other arrays, with the sizes that it has."""
    return rebuild(node, [*operands, *node.args[len(operands) :]])


def replaced(root: Term, old: Term, new: Term) -> Term:
    """`root` with `new` wherever `old` stands as an array."""
    done = {old: new}
    for node in array_nodes(root):
        if node not in done:
            done[node] = with_arrays(node, [done[arg] for arg in arrays(node)])
    return done[root]


def elements(value: NDArray[Any], dtype: DType) -> Array:
    """A NumPy array as the reference evaluator takes it. No real number is NaN or infinite, so those are undefined."""
    flat = value.ravel().tolist()
    if dtype is REAL:
        flat = [Fraction(x) if abs(x) < float("inf") else UNDEFINED for x in flat]
    elif dtype.is_float:
        flat = [float(x) for x in flat]
    return array_of(flat, value.shape)


def reference_inputs(leaves: list[Term], values: Mapping[str, NDArray[Any]]) -> dict[str, Array]:
    return {leaf.name: elements(values[leaf.name], leaf.dtype) for leaf in leaves}


def array_source(value: NDArray[Any]) -> str:
    """Python text for exactly this array. It needs `np`."""
    words = [{"nan": "np.nan", "inf": "np.inf", "-inf": "-np.inf"}.get(str(x), str(x)) for x in value.flat]
    dtype = f"np.{value.dtype.name}"
    if not value.ndim:
        return f"np.array({words[0]}, {dtype})"
    if len(set(words)) <= 1:
        return f"np.full({value.shape}, {words[0] if words else 0}, {dtype})"
    return f"np.array([{', '.join(words)}], {dtype})" + (f".reshape{value.shape}" if value.ndim > 1 else "")


def load(source: str) -> dict[str, Any]:
    """The names that text from one of our writers defines. Names from a rule stand in it only as checked data."""
    names: dict[str, Any] = {"__name__": "audited"}
    exec(compile(source, "<audited program>", "exec"), names)
    return names
