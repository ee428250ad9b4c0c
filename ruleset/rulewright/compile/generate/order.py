"""The order in which steps run, chosen to keep few arrays alive at once."""

from __future__ import annotations

from collections.abc import Iterable

from rulewright.compile.forms import count_of
from rulewright.compile.generate.step import Step


def lean_order(depth_first: list[Step], results: list[Step]) -> list[Step]:
    """The better of two orders.

    Finishing one result before starting the next is usually best. But when a loop also totals something of each
    iterate, that would keep every iterate, so the other order runs what reads a shared array as early as it can.
    """
    depth: dict[Step, int] = {}
    urgent: set[Step] = set()
    for step in depth_first:
        depth[step] = 1 + max((depth.get(x, 0) for x in step.operands), default=0)
        if any(
            x in urgent or (x.uses > 1 and x in depth and x.plan and x.plan.memory != "view") for x in step.operands
        ):
            urgent.add(step)
    early = _after_operands([*sorted(filter(urgent.__contains__, depth_first), key=depth.__getitem__), *results])
    return min(depth_first, early, key=lambda order: _peak(order, results))


def _after_operands(steps: Iterable[Step]) -> list[Step]:
    done: dict[Step, None] = {}
    stack = list(steps)[::-1]
    while stack:
        step = stack[-1]
        if step.plan is None or step in done:
            stack.pop()
        elif missing := [x for x in step.operands if x.plan is not None and x not in done]:
            stack += reversed(missing)
        else:
            done[stack.pop()] = None
    return list(done)


def _peak(order: list[Step], results: list[Step]) -> int:
    """The most elements held at once."""
    last = {base: at for at, step in enumerate(order) for x in (step, *step.operands) for base in x.memory}
    last.update((base, len(order)) for step in results for base in step.memory)
    freed = [0] * (len(order) + 1)
    held = peak = 0
    for at, step in enumerate(order):
        if step in step.memory:
            held += count_of(step.term)
            freed[last[step]] += count_of(step.term)
        peak = max(peak, held)
        held -= freed[at]
    return peak
