"""The one harness of every benchmark: agreement, timing, memory, targets and tidy CSV."""

from experiments.harness.agreement import DisagreementError, check_agreement
from experiments.harness.bench import Bench
from experiments.harness.memory import Child, call_in_child, peak_bytes, run_child
from experiments.harness.tables import CORPUS, RESULTS, ROOT, read_table
from experiments.harness.timing import Timing, geometric_mean, interleave_fresh, summarise

__all__ = [
    "CORPUS",
    "RESULTS",
    "ROOT",
    "Bench",
    "Child",
    "DisagreementError",
    "Timing",
    "call_in_child",
    "check_agreement",
    "geometric_mean",
    "interleave_fresh",
    "peak_bytes",
    "read_table",
    "run_child",
    "summarise",
]
