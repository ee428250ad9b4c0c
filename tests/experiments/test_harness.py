import os
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import scipy.sparse

from experiments.harness import (
    Bench,
    DisagreementError,
    call_in_child,
    check_agreement,
    interleave_fresh,
    peak_bytes,
    read_table,
    run_child,
    summarise,
)
from tests.support import ROOT

EYE = scipy.sparse.eye_array(3, format="csr")
HUGE = scipy.sparse.eye_array(10**6, format="csr")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (np.array([1.0, np.nan, np.inf]), np.array([1 + 1e-12, np.nan, np.inf])),
        (np.ones(2), np.ones(2, np.float32) + 1e-6),
        ((1, {"a": 2.0}), [1, {"a": 2.0}]),
        (EYE, np.eye(3)),
        (HUGE, HUGE.tocoo()),
        ("proved", "proved"),
    ],
)
def test_results_that_agree(first, second):
    assert check_agreement({"a": first, "b": second}) is None


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (np.ones(3), np.ones((3, 1))),
        (1e-20, 2e-20),
        (1.0, np.nan),
        (np.array([np.inf, 1.0]), np.array([np.inf, 2.0])),
        (10**17, 10**17 + 1),
        ((1, 2), (1,)),
        ({"a": 1}, {"b": 1}),
        (HUGE, 2 * HUGE),
    ],
)
def test_results_that_disagree_are_not_timed(first, second):
    bench = Bench("b")
    with pytest.raises(DisagreementError, match="second disagrees with first"):
        bench.compare({"first": lambda: first, "second": lambda: second})
    assert not bench.rows["times"]


@pytest.mark.parametrize(("count", "low", "high"), [(1, 1, 1), (5, 1, 5), (9, 2, 8), (20, 6, 15), (100, 40, 61)])
def test_the_interval_is_that_of_the_sign_test(count, low, high):
    assert summarise(range(count, 0, -1)) == ((count + 1) / 2, low, high, count)


def test_contenders_take_turns_and_are_recorded():
    calls, bench = [], Bench("b")
    contenders = {name: lambda name=name: calls.append(name) if calls[-1:] != [name] else None for name in "abc"}
    timings = bench.compare(contenders, repeats=5, seconds=0, memory=True, n=3)
    assert len(calls) > 3 + 10
    assert all(each.low <= each.median <= each.high and each.repeats == 5 for each in timings.values())
    assert [(row["n"], row["contender"]) for row in bench.rows["times"]] == [(3, "a"), (3, "b"), (3, "c")]


def test_calls_that_use_up_their_input_get_a_fresh_one_in_turn():
    made = []

    def maker(name):
        made.append(name)
        return [name].pop

    runs = interleave_fresh({name: partial(maker, name) for name in "ab"}, clock="cpu", repeats=3)
    assert [sorted(made[at : at + 2]) for at in (0, 2, 4)] == [["a", "b"]] * 3
    assert {name: (result, timing.repeats) for name, (result, timing) in runs.items()} == {"a": ("a", 3), "b": ("b", 3)}


def test_peak_memory_in_process():
    assert 8e6 <= peak_bytes(lambda: np.ones(10**6).sum()) < 9e6


def test_a_child_is_not_charged_for_its_parent():
    held = np.ones(15 * 10**6)
    small = run_child([sys.executable, "-c", "print(1); raise SystemExit(3)"])
    assert (small.returncode, small.stdout) == (3, "1\n")
    assert small.peak_bytes < held.nbytes / 2
    assert run_child([sys.executable, "-c", "b'x' * 10**8"]).peak_bytes > 10**8


def test_a_child_is_stopped_at_its_limit():
    assert run_child([sys.executable, "-c", "import time; time.sleep(100)"], timeout=0.2).returncode is None


def test_a_function_runs_in_a_child():
    assert call_in_child(os.getpid)[0] != os.getpid()
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        call_in_child(divmod, 1, 0)


def test_saving_replaces_only_this_benchmark(tmp_path):
    for name, table, measured in [("one", "old", 5), ("two", "kept", None), ("one", "new", 1.5)]:
        bench = Bench(name, yardsticks=tmp_path)
        bench.record(table, file=bench.yardstick() / "a.json")
        bench.record(table, file=ROOT / "b.rules", extra=0.1 + 0.2)
        bench.target("ratio", measured, at_most=2)
        assert bench.peer("no_such_peer") is None
        bench.save(tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*.*.csv")) == ["one.new.csv", "two.kept.csv"]
    assert [(row["file"], row["extra"]) for row in read_table("one.new", tmp_path)] == [
        ("a.json", ""),
        ("b.rules", "0.3"),
    ]
    assert [(row["measured"], row["met"]) for row in read_table("targets", tmp_path)] == [("1.5", "True"), ("", "")]
    assert [row["what"] for row in read_table("skipped", tmp_path)] == ["no_such_peer"] * 2
    assert {"processor", "numpy", "mode"} <= {row["key"] for row in read_table("environment", tmp_path)}


@pytest.fixture
def checkout(tmp_path):
    """The harness with three benchmarks of its own."""
    folder = tmp_path / "experiments"
    shutil.copytree(ROOT / "experiments" / "harness", folder / "harness")
    for name in ("__init__.py", "__main__.py"):
        shutil.copy(ROOT / "experiments" / name, folder)
    sources = {
        "__init__": "",
        "broken": "def run(bench):\n    bench.compare({'a': lambda: 1, 'b': lambda: 2})",
        "light": "import os\ndef run(bench):\n    bench.target('threads', int(os.environ['NPROC']), at_least=2)",
        "long": "HEAVY = True\ndef run(bench):\n    bench.record('rows', n=1)",
    }
    (folder / "benchmarks").mkdir()
    for name, source in sources.items():
        (folder / "benchmarks" / f"{name}.py").write_text(source)
    return tmp_path


def experiments(checkout, *args):
    command = [sys.executable, "-m", "experiments", *args]
    return subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=False)


def test_a_quick_run_goes_on_after_a_failure_and_leaves_the_results_alone(checkout):
    done = experiments(checkout, "--quick")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "failed: broken")
    assert "[MISSED] threads: 1 (target >= 2)" in done.stdout
    assert {row["benchmark"] for row in read_table("environment", checkout / "build" / "quick-results")} == {"light"}
    assert not (checkout / "experiments" / "results").exists()


def test_heavy_benchmarks_run_on_request(checkout):
    assert experiments(checkout, "--heavy").returncode == 0
    assert read_table("long.rows", checkout / "experiments" / "results") == [{"n": "1"}]


@pytest.mark.parametrize(
    ("args", "message"),
    [(["ligth"], "did you mean `light`"), (["--quick", "--out", "experiments/results"], "must not replace")],
)
def test_bad_arguments(checkout, args, message):
    done = experiments(checkout, *args)
    assert done.returncode == 2
    assert message in done.stderr
