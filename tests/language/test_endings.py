"""How every command ends when it cannot go on."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rulewright.cli.run import INTERRUPTED, run


def test_ctrl_c_ends_quietly(capsys):
    assert run(lambda: signal.raise_signal(signal.SIGINT)) == INTERRUPTED
    assert capsys.readouterr() == ("", "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_named():
    program = Path(sys.executable).with_name("rulewright")
    with open("/dev/full", "w") as full:
        ended = subprocess.run([program, "simplify", "x"], stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (ended.returncode, ended.stderr) == (2, "cannot write the output: the disk is full; free some space\n")
