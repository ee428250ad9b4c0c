"""Writing terms as an engine's nodes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from rulewright.engines.constants import Constants
from rulewright.engines.folding import Array
from rulewright.engines.layers import Layer
from rulewright.engines.rewording import counted, in_basic_terms
from rulewright.engines.terms import DeclinedError
from rulewright.ir import shapes
from rulewright.ir.dtypes import INTEGER, DType
from rulewright.ir.sizes import is_run
from rulewright.ir.term import Dim, Term
from rulewright.ops.expand import definition
from rulewright.rewrite.graph import arrays, count_uses, uniform


class Writer(ABC):
    """Writes each term once. `values` has the engine's value for each term, and starts with those that are there."""

    def __init__(self, constants: Constants | None = None) -> None:
        """With the `constants` of a reader, what is made of them alone is written as its value."""
        self.constants = constants or Constants()
        self._folds = constants is not None
        self.values: dict[Term, Any] = {}
        # How often the rewritten program uses each term, if that is known.
        self.uses: Mapping[Term, int] = {}
        self._lengths: dict[Dim, tuple[Any, int]] = {}

    # What each engine supplies.

    @abstractmethod
    def node(self, term: Term, *operands: Any) -> Any:
        """The top operator of `term` on the values of its array operands. Its sizes come from `size`.

        After DeclinedError, the term is written as `reworded` has it.
        """

    @abstractmethod
    def constant(self, array: Array, dtype: DType) -> Any:
        """A constant. Its elements are of the type that `constants.storage` names."""

    @abstractmethod
    def length(self, value: Any, axis: int) -> Any:
        """The size of one axis of a value, at run time."""

    @abstractmethod
    def arithmetic(self, op: str, a: Any, b: Any) -> Any:
        """`add`, `sub`, `mul` or `floordiv` of two sizes, each an int or a result of `length` or of this."""

    @abstractmethod
    def number(self, size: Any, dtype: DType) -> Any:
        """A size that is known only at run time, as an array of rank 0."""

    def as_layer(self, node: Term) -> Layer | None:
        """The layer that `layer` writes for a node, if the engine has one."""
        return None

    def layer(self, layer: Layer, *operands: Any) -> Any:
        raise NotImplementedError

    def can_write(self, node: Term) -> bool:
        """False for an operator that `node` is sure to decline, so that the rewriter looks for another form."""
        return True

    def reworded(self, node: Term) -> Term | None:
        """A node that the engine lacks, in other operators. None unless that is as accurate."""
        if node.op == "nnz":
            return counted(node)
        return in_basic_terms(node) or definition(node, floats_too=node.op in ("sumsq", "variance", "rsqrt"))

    def replacement(self, old: Any, term: Term) -> Any:
        """A value for `term` that can take the place of the value `old`. Nothing is redirected yet."""
        return self.value(term)

    def commit(self, replacements: Sequence[tuple[Any, Any]]) -> None:
        """Make every user of each old value use the new one, and drop what is dead. Users come before operands."""
        raise NotImplementedError

    def discard(self) -> None:  # noqa: B027
        """Take all that was written out of the graph again."""

    # What the engines and the drivers use.

    def is_inner(self, node: Term) -> bool:
        """Whether a layer may take in a node, which it does if no other needs that. It only does so in a graph."""
        return self._folds and self.uses.get(node, 1 + (node in self.values)) == 1

    def provide(self, term: Term, value: Any) -> None:
        """Let later terms be written from a value that is there already."""
        # Some engines keep numbers apart from arrays, so those are written anew.
        if term.op != "literal" and not _is_size(term):
            self.values.setdefault(term, value)
        for axis, dim in enumerate(term.shape if term.rank is not None else ()):
            self._lengths.setdefault(dim, (value, axis))

    def value(self, term: Term) -> Any:
        """The engine's value for a term, written now unless it is there."""
        folded: dict[Term, Array] = {}
        layers: dict[Term, Layer] = {}

        def needs(node: Term) -> tuple[Term, ...]:
            if node in self.values or _is_size(node):
                return ()
            # A uniform array stays as small as it is.
            may_fold = not node.args or (self._folds and not uniform(node))
            if may_fold and (array := self.constants.array(node)) is not None:
                folded[node] = array
                return ()
            if node in self.constants.recipes:
                return (self.constants.recipes[node],)
            if layer := self.as_layer(node):
                layers[node] = layer
            if self._folds:
                self._fold_weights(_weights_of(node, layer))
            return layer.operands if layer else arrays(node)

        for node in count_uses([term], needs):
            if node in folded:
                self.values[node] = self.constant(folded[node], node.dtype)
            elif node in layers:
                self.values[node] = self.layer(layers[node], *(self.values[x] for x in layers[node].operands))
            elif node not in self.values:
                self.values[node] = self._written(node)
        return self.values[term]

    def _fold_weights(self, operands: Sequence[Term]) -> None:
        """Write as constants those that are made of constants, however large."""
        for operand in operands:
            if operand not in self.values and not uniform(operand):
                array = self.constants.weights(operand)
                if array is not None:
                    self.values[operand] = self.constant(array, operand.dtype)

    def _written(self, node: Term) -> Any:
        if _is_size(node):
            return self.number(self.size(shapes.read_size(node.args[0])), node.dtype)
        if node in self.constants.recipes:
            return self.values[self.constants.recipes[node]]
        if node.op in ("var", "opaque"):
            raise DeclinedError("it needs a value that is computed later")
        try:
            return self.node(node, *(self.values[arg] for arg in arrays(node)))
        except DeclinedError:
            body = self.reworded(node)
            if body is None:
                raise
            return self.value(body)

    def size(self, dim: Dim | None) -> Any:
        """A size as an int if it is known, and otherwise from the shapes of the values that are there."""
        if not isinstance(dim, Term):
            return dim
        if dim in self._lengths:
            return self.length(*self._lengths[dim])
        if dim.op == "literal":
            return int(dim.value)
        if dim.op == "dim" and not is_run(dim.args[0]):
            return self.length(self.value(dim.args[0]), dim.axis)
        if dim.op not in ("add", "sub", "mul", "floordiv"):
            raise DeclinedError("no value has this size")
        return self.arithmetic(dim.op, *map(self.size, dim.args))


def _weights_of(node: Term, layer: Layer | None) -> tuple[Term, ...]:
    """The operands that are weights if they are constants: those of a product, its bias, and a table."""
    if layer:
        return layer.operands[1:]
    if node.op == "add" and any(arg.op == "matmul" for arg in node.args):
        return node.args
    return {"matmul": node.args, "gather": node.args[:1]}.get(node.op, ())


def _is_size(term: Term) -> bool:
    return term.op == "cast" and term.args[0].dtype is INTEGER
