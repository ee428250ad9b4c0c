"""What a caller asks about each rule."""

from __future__ import annotations

from dataclasses import dataclass

# Seconds for one rule. Nearly all verdicts take well under one, and few that take longer ever come.
TIMEOUT = 10.0


@dataclass(frozen=True)
class Request:
    """What to find out about each rule, and how many seconds all of it may take."""

    timeout: float = TIMEOUT
    floats: bool = False
    suggest: bool = False
