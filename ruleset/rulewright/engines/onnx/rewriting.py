"""What an exported module calls. Only an `ir.Model` and the native rules need onnxscript."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, NoReturn

import onnx

from rulewright.engines.driver import rewrite_graph
from rulewright.engines.onnx.proto import ProtoReader, ProtoWriter
from rulewright.engines.rules import Rules


def rewrite(model: Any, rules: Rules, cheaper_only: bool) -> Any:
    if not isinstance(model, onnx.ModelProto):
        from rulewright.engines.onnx.native import through_proto

        return through_proto(model, lambda proto: rewrite(proto, rules, cheaper_only))
    reader = ProtoReader(model)
    rewrite_graph(reader, lambda: ProtoWriter(reader), rules.driver, cheaper_only)
    return reader.model


class _WithoutOnnxscript(Sequence[Any]):
    """What stands for the native rules where they cannot be made, so that `rewrite` can be used all the same."""

    def __getitem__(self, index: Any) -> NoReturn:
        raise ImportError("RULES need onnxscript: run `python -m pip install onnxscript`")

    def __len__(self) -> int:
        return self[0]


def native_rules(rules: Rules) -> Sequence[Any]:
    if find_spec("onnxscript") is None:
        return _WithoutOnnxscript()
    from rulewright.engines.onnx.native import rewrite_rules

    return rewrite_rules(rules)
