"""What all three commands share: exit codes, and how they end."""

from __future__ import annotations

import argparse
import codecs
import errno
import io
import os
import re
import sys
from collections.abc import Callable
from typing import Any, TextIO

from rulewright.errors import RulewrightError
from rulewright.files import readable

OK = 0
# Something was refuted, or a check did not pass.
FAILED = 1
BAD_INPUT = 2
# Nothing failed, but not all was settled.
UNDECIDED = 3
# As a shell reports a command that SIGINT ended: 128 and the signal's number.
INTERRUPTED = 130
# The same for SIGPIPE.
CLOSED_PIPE = 141


class Parser(argparse.ArgumentParser):
    """Takes `-x => 0 - x` and `-(-x)` for arguments, not for options."""

    def _parse_optional(self, arg_string: str) -> Any:
        is_option = re.fullmatch(r"--[A-Za-z][\w-]+(=[^>].*)?|-j\d+", arg_string, re.DOTALL)
        return super()._parse_optional(arg_string) if is_option or arg_string in self._option_string_actions else None


def positive(convert: Callable[[str], float]) -> Callable[[str], Any]:
    """An argparse type for a finite number above zero."""

    def number(text: str) -> float:
        value = convert(text)
        if not 0 < value < float("inf"):
            raise argparse.ArgumentTypeError(f"{text} is not a number above 0")
        return value

    return number


def report(error: RulewrightError) -> None:
    print(error, file=sys.stderr)


def run(command: Callable[[], int]) -> int:
    """The exit code of a command. Bad input, Ctrl-C, a closed pipe and a full disk end without a traceback."""
    sys.stdout, sys.stderr = _prepared(sys.stdout), _prepared(sys.stderr)
    try:
        code = command()
        sys.stdout.flush()
    except RulewrightError as error:
        report(error)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        _drop_output()
        return CLOSED_PIPE
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        report(RulewrightError("cannot write the output: the disk is full", "free some space"))
        _drop_output()
        return BAD_INPUT
    return code


def _prepared(stream: TextIO | None) -> TextIO:
    """A stream that takes any text. Files and pipes get UTF-8 in every locale, since that is what we read back."""
    if stream is None:
        # The command was started with this stream closed.
        stream = open(os.devnull, "w", encoding="utf-8")  # noqa: SIM115
    if isinstance(stream, io.TextIOWrapper):
        if stream.isatty() and codecs.lookup(stream.encoding).name != "utf-8":
            stream.reconfigure(errors="backslashreplace")
        else:
            codecs.register_error("readable", _undecoded)
            stream.reconfigure(encoding="utf-8", errors="readable")
    return stream


def _undecoded(error: UnicodeError) -> tuple[bytes, int]:
    """What to print for the part of a path that the locale could not decode."""
    assert isinstance(error, UnicodeEncodeError)
    return readable(error.object[error.start : error.end]).encode(errors="backslashreplace"), error.end


def _drop_output() -> None:
    """Python flushes once more at exit, and would complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
