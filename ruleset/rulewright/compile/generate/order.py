"""The order in which steps run, chosen to keep few arrays alive at once."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from heapq import heappop, heappush

from rulewright.compile.forms import count_of
from rulewright.compile.generate.step import Step


def lean_order(depth_first: list[Step], results: list[Step]) -> list[Step]:
    """The best of a few orders.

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
    orders = [depth_first, early]
    if any(map(_shared_target, depth_first)):
        orders.insert(0, _updating_last(depth_first))
    return min(orders, key=lambda order: _peak(order, results))


def _shared_target(step: Step) -> Step | None:
    """The array of the code's own that this step updates, if other steps read it too."""
    if step.plan is None or step.plan.overwrites is None:
        return None
    target = step.operands[step.plan.overwrites]
    return target if target.plan is not None and target.uses > 1 else None


def _updating_last(order: list[Step]) -> list[Step]:
    """The same order, but an update waits for the other readers of its array, which spares it a copy."""
    place = {step: at for at, step in enumerate(order)}
    users: dict[Step, list[Step]] = defaultdict(list)
    readers: dict[Step, set[Step]] = defaultdict(set)
    missing: Counter[Step] = Counter()
    for step in order:
        for operand in step.operands:
            users[operand].append(step)
            missing[step] += operand in place
            for base in operand.memory:
                readers[base].add(step)
    ready, waiting = [place[step] for step in order if not missing[step]], set[int]()
    done: list[Step] = []
    while ready or waiting:
        # If nothing else can run, the first update makes its copy.
        is_forced = not ready
        step = order[min(waiting) if is_forced else heappop(ready)]
        if not is_forced and (target := _shared_target(step)) and len(readers[target]) > 1:
            waiting.add(place[step])
            continue
        waiting.discard(place[step])
        done.append(step)
        freed = []
        for base in {base for operand in step.operands for base in operand.memory}:
            readers[base].remove(step)
            freed += [x for x in readers[base] if place[x] in waiting] if len(readers[base]) == 1 else []
        for user in users[step]:
            missing[user] -= 1
            freed += [user] * (not missing[user])
        for each in dict.fromkeys(freed):
            waiting.discard(place[each])
            heappush(ready, place[each])
    return done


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
