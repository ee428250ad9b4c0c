"""torch under the names that the workloads use for NumPy, in float64."""

from __future__ import annotations

from typing import Any

import torch
from torch import amax as max
from torch import amin as min
from torch import argmin, diag, exp, linalg, log, mean, sum, trace
from torch import clamp_min as maximum

__all__ = ["argmin", "diag", "exp", "linalg", "log", "max", "maximum", "mean", "min", "sum", "trace"]


def eye(n: int) -> Any:
    return torch.eye(n, dtype=torch.float64)


def ones(shape: Any) -> Any:
    return torch.ones(shape, dtype=torch.float64)


def zeros(shape: Any) -> Any:
    return torch.zeros(shape, dtype=torch.float64)
