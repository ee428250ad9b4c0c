"""What is known of a graph's values before it runs: constant arrays, and vectors that are made of sizes."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from rulewright.engines.engine import MACHINE_TYPES
from rulewright.engines.folding import ARITHMETIC, Array, computed, weights_of
from rulewright.engines.terms import DeclinedError, sizes_of
from rulewright.ir import shapes, sizes
from rulewright.ir.dtypes import BFLOAT16, FLOAT64, INTEGER, DType
from rulewright.ir.term import Dim, Shape, Term, literal, variables
from rulewright.ops import OPS
from rulewright.ops.build import apply, cast, stretched, var
from rulewright.ops.tabulate import in_numpy, tabulate
from rulewright.rewrite.facts import Known
from rulewright.rewrite.graph import ELEMENTWISE, arrays, count_uses
from rulewright.rewrite.ranges import Range

# Equal constants are one term up to this many elements. Beyond it, comparing them is not worth the time.
_LARGEST_COMPARED = 1024
# A computed constant with more elements than this is left to the engine.
_LARGEST_FOLDED = 2**16
# No shape has more axes than this.
LONGEST_SHAPE = 64
# These types hold any size.
_WIDE = frozenset({"int32", "int64", "float32", "float64"})
_ON_SIZES: dict[str, Callable[[Dim, Dim], Dim]] = {"add": sizes.add, "sub": sizes.sub, "mul": sizes.mul}


def storage(dtype: DType) -> str:
    """The NumPy type that holds the elements of a constant. One of unknown type or width is held in 64 bits."""
    if dtype.members:
        return FLOAT64.name
    return {BFLOAT16: "float32", INTEGER: "int64"}.get(dtype, dtype.name)


class Constants:
    """The leaves of one graph that stand for constant arrays or for vectors of sizes. `facts` is for the rewriter.

    A leaf in `recipes` stands for a term that no rule looks inside. With `exact`, no product is worked out.
    """

    def __init__(self, exact: bool = False) -> None:
        self.facts: dict[Term, Known] = {}
        self.recipes: dict[Term, Term] = {}
        self._exact = exact
        self._arrays: dict[Term, Array | None] = {}
        self._held: dict[Term, Shape | None] = {}
        self._leaves: dict[Hashable, Term] = {}

    def _leaf(self, key: Hashable, dtype: DType, shape: Shape, const: bool) -> Term:
        return self._leaves.setdefault((key, dtype, shape), var(f"known{len(self._leaves)}", dtype, shape, const))

    def of_array(self, given: Any, dtype: DType) -> Term:
        """The term for a constant: a literal, a uniform array, an identity matrix, or else a leaf with its bounds."""
        array = np.asarray(given, storage(dtype))
        if array.size and _is_uniform(array):
            return stretched(literal(array.flat[0].item(), dtype), array.shape)
        low, high = (array.min().item(), array.max().item()) if array.size else (0, 0)
        if not np.isfinite([float(low), float(high)]).all():
            raise DeclinedError("an infinity or a NaN stands for no real number")
        is_binary_matrix = array.ndim == 2 and (low, high) == (0, 1)
        if is_binary_matrix and array.tobytes() == np.eye(*array.shape, dtype=array.dtype).tobytes():
            return apply("eye", *array.shape, dtype=dtype)
        key = array.tobytes() if array.size <= _LARGEST_COMPARED else len(self._leaves)
        leaf = self._leaf(key, dtype, array.shape, const=True)
        self._arrays[leaf] = array
        if array.size:
            self.facts[leaf] = Known(low=low, high=high, nonzero=bool(array.all()), const=True)
        return leaf

    def of_sizes(self, dims: Shape, dtype: DType, vector: bool = True) -> Term:
        """The term for a vector of sizes, or for one size as a number."""
        if all(isinstance(dim, int) for dim in dims):
            return self.of_array(dims if vector else dims[0], dtype)
        if not vector:
            return cast(sizes.as_term(dims[0]), dtype)
        leaf = self._leaf(dims, dtype, (len(dims),), const=False)
        self._held[leaf] = dims
        if all(map(sizes.is_nonnegative, dims)):
            self.facts[leaf] = Known(low=0)
        return leaf

    def derived(self, term: Term) -> Term:
        """A leaf for what a layer computes from its parameters, or the constant that it is."""
        if (array := self.weights(term)) is not None:
            return self.of_array(array, term.dtype)
        leaf = self._leaf(term, term.dtype, term.shape, const=all(leaf.attrs.const for leaf in variables(term)))
        self.recipes[leaf] = term
        return leaf

    def weights(self, term: Term) -> Array | None:
        """Like `array`, for the weights of a layer, which may be of any size."""
        is_native = term.dtype in MACHINE_TYPES and term.dtype is not BFLOAT16
        return weights_of(term, self._arrays, products=not self._exact) if is_native else None

    def array(self, term: Term) -> Array | None:
        """The elements of a term, if it is made of constants in a way that leaves no doubt about their bits."""
        known = self._arrays
        for node in count_uses([term], lambda node: arrays(node) if node not in known and _is_foldable(node) else ()):
            if node.op == "literal":
                known[node] = np.asarray(node.value, storage(node.dtype))
            elif node not in known:
                operands = [array for arg in arrays(node) if (array := known.get(arg)) is not None]
                is_ready = _is_foldable(node) and len(operands) == len(arrays(node))
                known[node] = _folded(node, operands) if is_ready else None
        return known[term]

    def truth(self, condition: Term) -> Range | None:
        """A condition on constants alone, worked out. None if any step of it may be undefined, or is in doubt."""
        found: dict[Term, Array] = {}
        for node in count_uses([condition], arrays):
            value = self._arrays.get(node) if node.op == "var" else _computed(node, [found[x] for x in arrays(node)])
            if value is None:
                return None
            found[node] = value
        holds = int(found[condition].all())
        is_certain = not any(node.dtype.is_float and OPS[node.op].accumulates for node in found)
        return Range(holds, holds, bool(holds), certain=is_certain)

    def held(self, term: Term) -> Shape | None:
        """The elements of a scalar or a vector that is made of sizes, as programs put shapes together."""
        if term not in self._held:
            self._held[term] = self._sizes_in(term)
        return self._held[term]

    def _sizes_in(self, term: Term) -> Shape | None:
        if term.rank not in (0, 1) or not all(isinstance(dim, int) and dim <= LONGEST_SHAPE for dim in term.shape):
            return None
        if term.op in ("literal", "var"):
            array = self.array(term) if term.dtype.is_word else None
            return None if array is None else tuple(array.ravel().tolist())
        if term.dtype.name not in _WIDE:
            return None
        if term.op == "cast" and term.args[0].dtype is INTEGER:
            return (shapes.read_size(term.args[0]),)
        if term.op == "cast":
            return None if term.args[0].dtype.is_float else self.held(term.args[0])
        # A difference of sizes that were rounded to floats may be far from the difference of the sizes.
        return None if term.dtype.is_float and term.op in ("add", "sub") else self._held_by_operator(term)

    def _held_by_operator(self, term: Term) -> Shape | None:
        if term.op not in (*_ON_SIZES, "reshape", "concat", "broadcast_to", "slice", "take", "prod"):
            return None
        parts: list[Shape] = []
        for arg in arrays(term):
            part = self.held(arg)
            if part is None:
                return None
            parts.append(part)
        count = sizes.product(term.shape)
        bounds: list[Any] = sizes_of(term)
        if not isinstance(count, int) or any(isinstance(bound, Term) for bound in bounds):
            return None
        if term.op in ("slice", "take"):
            return parts[0][slice(*bounds)] if term.op == "slice" else (parts[0][bounds[0]],)
        if term.op == "prod":
            return (sizes.product(parts[0]),)
        if term.op in ("reshape", "concat"):
            return tuple(dim for part in parts for dim in part)
        spread = [part * count if len(part) == 1 else part for part in parts]
        return spread[0] if term.op == "broadcast_to" else tuple(map(_ON_SIZES[term.op], *spread))


def _is_uniform(array: Array) -> bool:
    first = array.flat[0].tobytes()
    return bool(first == array.flat[array.size - 1].tobytes() and array.tobytes() == first * array.size)


def _is_small(node: Term) -> bool:
    count = sizes.product(node.shape) if node.rank is not None else None
    return isinstance(count, int) and count <= _LARGEST_FOLDED


def _computed(node: Term, operands: list[Array]) -> Array | None:
    record, is_simple = OPS[node.op], node.op == "literal" or node.op in ELEMENTWISE
    if not (is_simple or record.formula) or record.transcendental:
        return None
    if not all(map(_is_small, (node, *arrays(node)))) or any(isinstance(size, Term) for size in sizes_of(node)):
        return None
    # An undefined float shows as an infinity or a NaN, and an undefined integer does not.
    if node.dtype not in MACHINE_TYPES or node.dtype is BFLOAT16 or (record.partial and not node.dtype.is_float):
        return None
    try:
        with np.errstate(all="raise"):
            value: Array = in_numpy(node, operands) if is_simple else tabulate(node, operands)
    except FloatingPointError:
        return None
    return value if np.isfinite(value).all() else None


def _is_foldable(node: Term) -> bool:
    if not _is_small(node):
        return False
    is_exact = node.op in ARITHMETIC and storage(node.dtype) == node.dtype.name
    return is_exact or node.op in ("reshape", "transpose", "broadcast_to", "concat")


def _folded(node: Term, operands: list[Array]) -> Array:
    try:
        with np.errstate(all="raise" if node.dtype.is_float else "ignore"):
            return computed(node, operands)
    except FloatingPointError:
        raise DeclinedError("a constant would overflow or underflow") from None
