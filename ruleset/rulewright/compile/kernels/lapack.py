"""When to call SciPy's LAPACK. Every kernel has a way with NumPy alone."""

from __future__ import annotations

import os
import sys
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

# Importing scipy.linalg takes as long as a hundred solves with this many rows. Less work does not repay it.
_WORTH_IMPORTING = 256**3
# OpenBLAS shares no call of fewer multiplications among threads.
_UNTHREADED = 64**3


def scipy_linalg(work: float, *, threaded: bool = True, irreplaceable: bool = False) -> Any:
    """`scipy.linalg`, if it is worth calling for about this many multiplications; else None.

    SciPy's wheel has a BLAS of its own. The threads of each BLAS spin for a while after a call, and hold the other's
    up. So it gets a large call only if that is not `threaded`, or is `irreplaceable`: far quicker than NumPy's way.
    """
    if threaded and not irreplaceable and work >= _UNTHREADED and _pools_compete():
        return None
    return _imported() if "scipy.linalg" in sys.modules or work >= _WORTH_IMPORTING else None


@cache
def _imported() -> Any:
    try:
        return import_module("scipy.linalg")
    except ImportError:
        return None


@cache
def _pools_compete() -> bool:
    built: Any = np.show_config("dicts")
    is_bundled = built.get("Build Dependencies", {}).get("blas", {}).get("name") == "scipy-openblas"
    asked = os.environ.get("OPENBLAS_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return is_bundled and asked != "1" and cores != 1
