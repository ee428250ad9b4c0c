"""Choosing how to group several products at once, so that a part which they share is computed once.

A part also serves for its transpose. This is arithmetic on sizes alone: `rewrite/products.py` does the regrouping.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeAlias

# The numbers of some factors in a row, or of their transposes in reverse, whichever sorts first.
Key: TypeAlias = tuple[int, ...]
# The price of the product of the factors from `start` up to `split` and those from there up to `stop`.
Price: TypeAlias = Callable[[int, int, int], float]
# Marks the key of a product of which only the diagonal is wanted.
_DIAGONAL_ONLY = -1
# A further pass over the products hardly ever finds more.
_PASSES = 2


class Product(NamedTuple):
    """`letters` number the factors, and `mirrors` their transposes."""

    letters: tuple[int, ...]
    mirrors: tuple[int, ...]
    price: Price
    diagonal_only: bool = False

    def key(self, start: int, stop: int) -> tuple[Key, bool]:
        """The key of a part, and whether it reads the part in reverse."""
        forward, backward = self.letters[start:stop], self.mirrors[start:stop][::-1]
        mark = (_DIAGONAL_ONLY,) * (self.diagonal_only and stop - start == len(self.letters))
        return min(forward, backward) + mark, backward < forward


class _Part(NamedTuple):
    """How one part is made: `split` counts the factors on the left as its key reads, and `inputs` are other parts."""

    price: float
    split: int
    inputs: tuple[Key, ...]


class Grouping:
    """A cheap way to make all the products. Each is grouped in turn, given the parts that the others make."""

    def __init__(self, products: Sequence[Product]) -> None:
        self._products = sorted(products, key=lambda product: len(product.letters))
        self._spans = {
            product: {
                (start, stop): product.key(start, stop)
                for start in range(len(product.letters))
                for stop in range(start + 2, len(product.letters) + 1)
            }
            for product in products
        }
        users = Counter(key for spans in self._spans.values() for key in {key for key, _ in spans.values()})
        self._parts: dict[Key, _Part] = {}
        is_shared = any(count > 1 for count in users.values())
        # Nobody would make a shared part first if it had to bear all the cost, so one start divides that up.
        found = [self._search(shares, is_shared) for shares in (users, Counter())[not is_shared :]]
        self._parts = min(found, key=lambda parts: sum(part.price for part in parts.values()))

    def split(self, product: Product, start: int, stop: int) -> int | None:
        """None for a part that was not planned, which stands only where the rules refused to regroup."""
        key, is_reversed = self._spans[product][start, stop]
        if key not in self._parts:
            return None
        return stop - self._parts[key].split if is_reversed else start + self._parts[key].split

    def _search(self, shares: Counter[Key], refine: bool) -> dict[Key, _Part]:
        self._parts = {}
        made: dict[Product, set[Key]] = {}
        users: Counter[Key] = Counter()
        for attempt in range(1 + _PASSES * refine):
            before = dict(made)
            for product in self._products:
                users -= Counter(made.get(product, ()))
                made[product] = self._group(product, users, Counter() if attempt else shares)
                users.update(made[product])
            if made == before:
                break
        return {key: self._parts[key] for key in users}

    def _group(self, product: Product, free: Collection[Key], shares: Counter[Key]) -> set[Key]:
        """Group one product by dynamic programming, and give all the parts that it needs."""
        spans, count = self._spans[product], len(product.letters)
        # For each span, its cheapest parts that are not free, with what each adds.
        needs: dict[tuple[int, int], dict[Key, float]] = {(at, at + 1): {} for at in range(count)}
        solved: dict[Key, dict[Key, float]] = {}
        for start, stop in sorted(spans, key=lambda span: span[1] - span[0]):
            key, is_reversed = spans[start, stop]
            if key not in free and key not in solved:
                share, options = shares[key] or 1, []
                for at in range(start + 1, stop):
                    price, below = product.price(start, at, stop), needs[start, at] | needs[at, stop]
                    options.append((price / share + sum(below.values()), at, price, below))
                _, at, price, below = min(options, key=lambda option: option[:2])
                inputs = tuple(spans[span][0] for span in ((start, at), (at, stop)) if span in spans)
                self._parts[key] = _Part(price, stop - at if is_reversed else at - start, inputs)
                solved[key] = below | {key: price / share}
            needs[start, stop] = solved.get(key, {})
        found = [spans[0, count][0]]
        for key in found:
            found += [part for part in self._parts[key].inputs if part not in found]
        return set(found)
