"""What a measurement depends on: seeds, threads, versions and hardware."""

from __future__ import annotations

import os
import platform
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

SEED = 0
THREADS = 1

# NPROC and PJRT_NPROC size XLA's thread pools.
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NPROC",
    "PJRT_NPROC",
)
_ALWAYS_RECORDED = ("rulewright", "numpy", "scipy", "z3-solver")
_PEERS = ("cvc5", "dask", "egglog", "jax", "jaxlib", "numba", "pytensor", "torch")
_ONNX_PEERS = ("onnx", "onnxruntime", "onnxscript", "onnxsim", "onnxslim")


def variables() -> dict[str, str]:
    """The environment of a benchmark's process. Libraries read these as they load, so they are set before it starts."""
    return {
        **os.environ,
        **dict.fromkeys(_THREAD_VARIABLES, str(THREADS)),
        "XLA_FLAGS": f"--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads={THREADS}",
        "JAX_PLATFORMS": "cpu",
        "JAX_ENABLE_X64": "1",
        "PYTHONHASHSEED": str(SEED),
        # An installed package has its bytecode. Without it, a checkout would time the compiler at every start.
        "PYTHONDONTWRITEBYTECODE": "",
    }


def describe() -> dict[str, object]:
    """The hardware, and the versions of the libraries and peers that are installed."""
    facts: dict[str, object] = {
        "date": datetime.now(UTC).date().isoformat(),
        "processor": _processor(),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "memory_gib": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30, 1),
        "system": f"{platform.system()} {platform.machine()}",
        "threads": os.environ.get("OPENBLAS_NUM_THREADS", "default"),
        "seed": SEED,
        "python": platform.python_version(),
    }
    installed = {name: _version(name) for name in (*_ALWAYS_RECORDED, *_PEERS, *_ONNX_PEERS)}
    return facts | {name: version for name, version in installed.items() if version}


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or "unknown")
