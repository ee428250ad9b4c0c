"""Applies PDLL patterns that rulewright exported to a StableHLO module, and defines the natives that they call.

    mlir-pdll -x mlir rules.pdll -o rules.mlir
    python THIS_FILE rules.mlir model.mlir > rewritten.mlir

It needs `pip install iree-base-compiler`, for the bindings of MLIR and StableHLO, and nothing of rulewright.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from iree.compiler import ir, passmanager, rewrite

# Rules that undo each other come to an end after this many rewrites for each operation.
_REWRITES_AN_OPERATION = 20
_NEUTRAL = {"add": 0, "or": 0, "multiply": 1, "and": 1}


def _shape(tensor: Any) -> list[int] | None:
    return tensor.shape if isinstance(tensor, ir.RankedTensorType) and tensor.has_static_shape else None


def _maker(x: Any) -> Any:
    return x.owner.operation if isinstance(x, ir.OpResult) else None


def _constant(x: Any) -> Any:
    """The elements of the constant that `x` is, or is a broadcast of. None if there is none."""
    while (maker := _maker(x)) is not None and maker.name == "stablehlo.broadcast_in_dim":
        x = maker.operands[0]
    return maker.attributes["value"] if maker is not None and maker.name == "stablehlo.constant" else None


def _elements(tensor: Any, number: float) -> Any:
    element = tensor.element_type
    if isinstance(element, ir.IntegerType):
        # Integers wrap. The bindings take 64 bits with a sign.
        bits, has_sign = element.width, element.width == 64 or not (element.is_unsigned or element.width == 1)
        lowest = -(2 ** (bits - 1)) * has_sign
        value = ir.IntegerAttr.get(element, (int(number) - lowest) % 2**bits + lowest)
    else:
        value = ir.FloatAttr.get(element, float(number))
    return ir.DenseElementsAttr.get_splat(tensor, value)


def _is_filled(x: Any, number: float) -> bool:
    """A float must be the very number, and not only the nearest to it."""
    found = _constant(x)
    if not isinstance(found, ir.DenseElementsAttr) or found != _elements(found.type, number):
        return False
    return isinstance(found.type.element_type, ir.IntegerType) or bool(found.get_splat_value().value == number)


def _neutral(body: str, element: Any) -> float:
    if body in _NEUTRAL:
        return _NEUTRAL[body]
    if not isinstance(element, ir.IntegerType):
        return math.inf if body == "minimum" else -math.inf
    lowest = 0 if element.is_unsigned or element.width == 1 else -(2 ** (element.width - 1))
    return int(lowest if body == "maximum" else lowest + 2**element.width - 1)


def _axes(axes: Any, x: Any) -> Any:
    return ir.DenseI64ArrayAttr.get(list(range(x.type.rank))) if isinstance(axes, ir.UnitAttr) else axes


def _is_ordinary(operation: Any) -> bool:
    """Not a comparison in the total order of floats, nor a product with a precision of its own."""
    words = " ".join(str(operation.attributes[name]) for name in _OPTIONS if name in operation.attributes)
    return "algorithm" not in operation.attributes and "TOTALORDER" not in words and "HIGH" not in words


def _is_reduction(operation: Any, body: Any, axes: Any) -> bool:
    (x, start), block = operation.operands, operation.regions[0].blocks[0]
    if [each.operation.name for each in block.operations] != [f"stablehlo.{body.value}", "stablehlo.return"]:
        return False
    step, end = block.operations
    is_plain = list(step.operands) == list(block.arguments) and list(end.operands) == list(step.results)
    is_neutral = _is_filled(start, _neutral(body.value, x.type.element_type))
    return is_plain and is_neutral and bool(operation.attributes["dimensions"] == _axes(axes, x))


def _same_size(a: Any, i: Any, b: Any, j: Any) -> bool:
    first, second = ((_shape(tensor) or [])[axis.value :][:1] for tensor, axis in ((a, i), (b, j)))
    return bool(first) and first == second


def _splat(tensor: Any, number: float) -> Any:
    return ir.Operation.create("stablehlo.constant", [tensor], [], {"value": _elements(tensor, number)}).result


def _reduce(tensor: Any, x: Any, body: Any, axes: Any) -> Any:
    scalar = ir.RankedTensorType.get([], tensor.element_type)
    operands = [x, _splat(scalar, _neutral(body.value, tensor.element_type))]
    made = ir.Operation.create("stablehlo.reduce", [tensor], operands, {"dimensions": _axes(axes, x)}, regions=1)
    block = made.regions[0].blocks.append(scalar, scalar)
    with ir.InsertionPoint(block):
        step = ir.Operation.create(f"stablehlo.{body.value}", [scalar], list(block.arguments))
        ir.Operation.create("stablehlo.return", [], [step.result])
    return made.result


_OPTIONS = ("compare_type", "precision_config")
CONSTRAINTS: dict[str, Callable[..., bool]] = {
    "HasElements": lambda tensor, allowed: (
        _shape(tensor) is not None and any(each.value == tensor.element_type for each in allowed)
    ),
    "SameElements": lambda a, b: a.element_type == b.element_type,
    "HasRank": lambda tensor, rank: _shape(tensor) is not None and tensor.rank == rank.value,
    "SameShape": lambda a, b: _shape(a) is not None and _shape(a) == _shape(b),
    "SameSize": _same_size,
    "IsConstant": lambda x: _constant(x) is not None,
    "IsSplat": lambda x, number: _is_real(x.type, number.value) and _is_filled(x, number.value),
    "HasAttribute": lambda operation, name, text: (
        name.value in operation.attributes and operation.attributes[name.value] == ir.Attribute.parse(text.value)
    ),
    "IsOrdinary": _is_ordinary,
    "IsReduction": lambda operation, *rest: _is_real(operation.result.type, 0) and _is_reduction(operation, *rest),
}
REWRITES: dict[str, Callable[..., Any]] = {
    "Parsed": lambda text: ir.Attribute.parse(text.value),
    "Retyped": lambda shape, elements: ir.RankedTensorType.get(shape.shape, elements.element_type),
    "WithAxis": lambda tensor, source, axis: ir.RankedTensorType.get(
        [*tensor.shape, source.shape[axis.value]], tensor.element_type
    ),
    "Splat": lambda tensor, number: _splat(tensor, number.value),
    "Reduce": _reduce,
}


def _is_real(tensor: Any, number: float) -> bool:
    """Whether a tensor can hold the number. The constraints of a pattern are tried in no set order."""
    element = tensor.element_type
    return isinstance(element, ir.FloatType) or (isinstance(element, ir.IntegerType) and number % 1 == 0)


def _as_constraint(function: Callable[..., bool]) -> Callable[..., bool]:
    # To MLIR, True is a failure.
    return lambda rewriter, results, args: not function(*args)


def _as_rewrite(function: Callable[..., Any]) -> Callable[..., None]:
    def native(rewriter: Any, results: Any, args: Any) -> None:
        with rewriter.ip:
            results.append(function(*args))

    return native


def prepared(module: str) -> Any:
    """JAX lowers parts of jax.numpy to calls, and writes a constant anew for each use. It needs a current context."""
    parsed = ir.Module.parse(module)
    passmanager.PassManager.parse("builtin.module(inline{default-pipeline=cse}, cse)").run(parsed.operation)
    return parsed


def rewritten(patterns: str, module: str) -> str:
    """The text of a StableHLO module after these patterns, which are given as `mlir-pdll -x mlir` writes them."""
    with ir.Context(), ir.Location.unknown():
        # The bindings do not keep the source alive, so it needs a name for as long as it is used.
        source, parsed = ir.Module.parse(patterns), prepared(module)
        compiled = rewrite.PDLModule(source)
        for name, constraint in CONSTRAINTS.items():
            compiled.register_constraint_function(name, _as_constraint(constraint))
        for name, function in REWRITES.items():
            compiled.register_rewrite_function(name, _as_rewrite(function))
        config = rewrite.GreedyRewriteConfig()
        config.enable_folding, config.max_iterations = False, 4
        config.max_num_rewrites = _REWRITES_AN_OPERATION * module.count("stablehlo.")
        # It raises if the bounds were met, and each rewrite so far is sound all the same.
        with suppress(RuntimeError):
            rewrite.apply_patterns_and_fold_greedily(parsed, compiled.freeze(), config)
        parsed.operation.verify()
        return str(parsed)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(rewritten(*(Path(name).read_text(encoding="utf-8") for name in sys.argv[1:])))
