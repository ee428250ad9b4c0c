"""Results as bytes. Reading them builds our own records and arrays, and can call nothing else."""

from __future__ import annotations

import dataclasses
import io
import pickle
import sys
import zlib
from enum import Enum
from typing import Any

import msgspec

_BUILDERS = {
    "builtins": {"bytearray", "complex", "frozenset", "range", "set", "slice"},
    "fractions": {"Fraction"},
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
    "rulewright.ir.dtypes": {"dtype_named"},
    "rulewright.ir.term": {"_from_rows"},
}
_OURS = ("rulewright", "rulewright_verify", "rulewright_miner")
# Records that earlier job files know under another name, and where they are.
_MOVED = {
    "rulewright_miner.findings.Proved": "rulewright_miner.engine.ledger.Proved",
    "rulewright_miner.findings.Undecided": "rulewright_miner.engine.ledger.Undecided",
    "rulewright_miner.scalar.language.Equation": "rulewright_miner.engine.trees.Equation",
    "rulewright_miner.arrays.explain.Pattern": "rulewright_miner.arrays.explain.Identity",
    "rulewright_miner.arrays.space.Tree": "rulewright_miner.arrays.space.Form",
}


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if moved := _MOVED.get(f"{module}.{name}"):
            module, name = moved.rsplit(".", 1)
        if name in _BUILDERS.get(module, ()):
            return super().find_class(module, name)
        found = getattr(sys.modules.get(module), name, None)
        if isinstance(found, type) and found.__module__.partition(".")[0] in _OURS and _is_record(found):
            return found
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


def _is_record(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or issubclass(kind, tuple | Enum | msgspec.Struct)


def encode(value: object) -> bytes:
    return zlib.compress(pickle.dumps(value, protocol=5), 1)


def decode(data: bytes) -> Any:
    """The value in `data`. ValueError if it is damaged, which zlib's checksum reveals, or is not plain data."""
    try:
        return _Reader(io.BytesIO(zlib.decompress(data))).load()
    except Exception as error:
        raise ValueError(str(error)) from None
