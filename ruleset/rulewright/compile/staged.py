"""The callable that `optimize` and the derivatives return, and what it does with a call that has no code."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial, update_wrapper
from threading import Lock
from time import perf_counter
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rulewright.compile.capture.world import Inlinable
from rulewright.compile.pipeline import Compiled
from rulewright.compile.recording import Transform, first_line
from rulewright.compile.trace.state import (
    ACTIVE,
    Manner,
    NotWorthIt,
    TooLong,
    Untraceable,
    current,
    is_needless,
    refuse,
    users_line,
)
from rulewright.compile.trace.worth import HIDDEN_GAIN
from rulewright.compile.variants import MOST_VARIANTS, Args, AsWritten, ChurnError, Kwargs, Options, Variants
from rulewright.errors import Place, RulewrightError
from rulewright.rewrite.rewriter import driver_of

if TYPE_CHECKING:
    from rulewright.compile.pieces.running import Pieces
    from rulewright.compile.through_jax import JaxCall
    from rulewright.engines.jax.rewriting import JaxRewriter


class _Refusal(NamedTuple):
    """How calls of one kind run. They are traced again once there are so many `seconds` to spare."""

    pieces: Pieces | None
    seconds: float


class Staged(Inlinable):
    """`function`, or what `transform(function, *args, **kwargs)` makes of it, compiled for each kind of call.

    With no transform, a function that cannot be compiled whole runs in pieces, or else as written.
    """

    def __init__(
        self, function: Callable[..., Any], transform: Transform | None = None, options: Options | None = None
    ) -> None:
        if not callable(function):
            raise RulewrightError(
                f"this {type(function).__name__} is not a function", "pass a function of NumPy arrays"
            )
        update_wrapper(self, function, updated=())
        self.function, self.transform, self.options = function, transform, options or Options()
        self.variants = Variants(function, transform, self.options, self.options.rewriter(), self.manner)
        self._refusals: dict[Any, _Refusal] = {}
        # By the magnitude of the arguments, since that decides which pieces pay.
        self._pieces: dict[int, Pieces] = {}
        # What compiled code might have saved so far of the calls that were too long to compile.
        self._spare = 0.0
        # The kinds of call with JAX's arrays in which the function was seen to have no side effect.
        self._pure: set[Any] = set()
        self._warned: set[str] = set()
        self._lock = Lock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if ACTIVE.get() is not None:
            return self.inlined(self.function)(*args, **kwargs)
        result = self.variants.call(args, kwargs, self._missed)
        return self._without_code(result.problem, args, kwargs) if type(result) is AsWritten else result

    def inlined(self, function: Callable[..., Any]) -> Callable[..., Any]:
        transform = self.transform
        if transform is None:
            return _kept_exact(function) if self.options.exact else function

        def transformed(*args: Any, **kwargs: Any) -> Any:
            with current().transforming():
                return transform(function, *args, **kwargs)

        return transformed

    def unoptimised(self) -> Callable[..., Any]:
        """What compiling is measured against: the function, or its transformation without rewriting."""
        if self.transform is not None:
            return Staged(self.function, self.transform, replace(self.options, rewrite=False))
        return self.function.unoptimised() if isinstance(self.function, Staged) else self.function

    def manner(self) -> Manner:
        return Manner() if self.transform else Manner(self._spare, can_be_cut=partial(_can_be_cut, self.function))

    def compiled(self, /, *args: Any, **kwargs: Any) -> Compiled:
        """The code for this call, compiled if need be and however long that takes."""
        try:
            return self.variants.compiled(args, kwargs, self.manner()._replace(spare=math.inf))
        except Untraceable as failure:
            raise _as_error(failure) from None

    def pieces(self, args: Args, kwargs: Kwargs) -> Pieces | None:
        """The pieces that calls like this one have been run in."""
        refusal = self._refusals.get(_outline(args, kwargs))
        return refusal and refusal.pieces

    def new_pieces(self, problem: BaseException) -> Pieces:
        """The function, to be cut around what kept it from being compiled whole."""
        from rulewright.compile.pieces.running import Pieces

        return Pieces(self.function, self.options, self.variants.rewriter, getattr(problem, "sites", ()))

    def _missed(self, args: Args, kwargs: Kwargs) -> Any:
        if self.transform is not None:
            if self.variants.compilations >= MOST_VARIANTS:
                self._warn_of_churn("its derivative is compiled again for each new one, which is slow")
        elif (
            self._refusals and (refusal := self._refusals.get(_outline(args, kwargs))) and refusal.seconds > self._spare
        ):
            return self._run(refusal, args, kwargs)
        elif self.is_for_jax(args, kwargs):
            return self._through_jax(args, kwargs)
        return self.variants.first_call(args, kwargs)

    def _run(self, refusal: _Refusal, args: Args, kwargs: Kwargs) -> Any:
        function = refusal.pieces.in_pieces(self.function) if refusal.pieces else self.function
        if refusal.seconds == math.inf:
            return function(*args, **kwargs)
        start = perf_counter()
        result = function(*args, **kwargs)
        self._spare += HIDDEN_GAIN * (perf_counter() - start)
        return result

    def _without_code(self, problem: BaseException | None, args: Args, kwargs: Kwargs) -> Any:
        if self.transform is not None:
            if isinstance(problem, Untraceable) and _has_jax_arrays(args, kwargs):
                raise RulewrightError("these derivatives do not take JAX's arrays", "use `jax.grad`, or NumPy's arrays")
            changed = Untraceable("what it reads changed while it was being traced", None)
            raise problem if isinstance(problem, Exception) else _as_error(problem or changed)  # type: ignore[arg-type]
        if problem is None:
            return self.function(*args, **kwargs)
        if isinstance(problem, ChurnError) and not any(each.commits for each in self.variants.kept):
            self._warn_of_churn("most calls that match none of those now run as written")
            return self.function(*args, **kwargs)
        if not isinstance(problem, ChurnError) and getattr(problem, "error", problem) is not None:
            # If the function raises too, the fault was the call's, and nothing is to be learnt from it.
            result = self.function(*args, **kwargs)
            self._refuse(problem, args, kwargs)
            self._warn_if_idle(problem, None)
            return result
        refusal = self._refuse(problem, args, kwargs)
        if refusal.pieces is None:
            self._warn_if_idle(problem, None)
        result = self._run(refusal, args, kwargs)
        self._warn_if_idle(problem, refusal.pieces)
        return result

    def _refuse(self, problem: BaseException, args: Args, kwargs: Kwargs) -> _Refusal:
        pieces = None
        if has_pieces(self.function, problem) and not self.is_for_jax(args, kwargs):
            pieces = self._pieces.setdefault(_magnitude(args, kwargs), self.new_pieces(problem))
        # Each new attempt may go twice as far, so that all of them take no more than twice the last.
        refusal = _Refusal(pieces, 2 * problem.seconds if isinstance(problem, TooLong) else math.inf)
        if len(self._refusals) < MOST_VARIANTS**2:
            self._refusals[_outline(args, kwargs)] = refusal
        return refusal

    def _warn_if_idle(self, problem: BaseException, pieces: Pieces | None) -> None:
        """No warning is due if the function is better off as it is, or if some of it could be traced."""
        if not (isinstance(problem, NotWorthIt) or (pieces and pieces.any_traced)):
            self._warn_once("as written", describe(self.function, problem), getattr(problem, "place", None))

    def is_for_jax(self, args: Args, kwargs: Kwargs) -> bool:
        return self.transform is None and _has_jax_arrays(args, kwargs)

    def jax_call(self, args: Args, kwargs: Kwargs) -> JaxCall:
        """The call, traced by JAX and rewritten. Raises `Untraceable`."""
        from rulewright.compile.through_jax import JaxCall, has_effects, is_transformed

        if self.options.exact:
            raise Untraceable("XLA does not say which bits a program gives, so `exact` allows no rule", None)
        if not is_transformed(args, kwargs) and (outline := _outline(args, kwargs)) not in self._pure:
            if has_effects(self.function, args, kwargs):
                raise Untraceable("it may have side effects, or need the values of JAX's arrays", None)
            self._pure.add(outline)
        return JaxCall(self.function, self._jax_rewriter, args, kwargs)

    @cached_property
    def _jax_rewriter(self) -> JaxRewriter:
        from rulewright.engines.jax.rewriting import JaxRewriter

        assert self.variants.rewriter is not None
        return JaxRewriter(driver_of(self.variants.rewriter))

    def _through_jax(self, args: Args, kwargs: Kwargs) -> Any:
        try:
            call = self.jax_call(args, kwargs)
        except (Untraceable, Exception) as failure:
            return AsWritten(failure)
        return call.result()

    def _warn_of_churn(self, outcome: str) -> None:
        cause = "for different shapes, types or values such as a count of steps"
        message = f"rulewright has compiled `{_name(self.function)}` {MOST_VARIANTS} times, {cause}; {outcome}"
        self._warn_once("churn", message, None)

    def _warn_once(self, topic: str, message: str, place: Place | None) -> None:
        """With no place, the warning points at the function's first line, or else at the call."""
        with self._lock:
            if topic in self._warned:
                return
            self._warned.add(topic)
        place = place or first_line(self.function) or users_line()
        warnings.warn_explicit(message, UserWarning, *((place.source, place.line) if place else ("<unknown>", 0)))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        # Used as a decorator, this object has taken the name by which pickle would look for the function.
        found: Any = sys.modules.get(self.__module__)
        name: str = getattr(self, "__qualname__", "")
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (type(self), (self.function, self.transform, self.options))

    def __repr__(self) -> str:
        return f"<compiled {self.function!r}>"


def has_pieces(function: Any, problem: BaseException) -> bool:
    """Whether a function that is not compiled whole for this reason is run in pieces."""
    return not is_needless(problem) and _can_be_cut(function)


def _can_be_cut(function: Any) -> bool:
    # Most functions are compiled whole, and need not wait for this to load.
    from rulewright.compile.pieces.running import can_be_cut

    return can_be_cut(function)


def _has_jax_arrays(args: Args, kwargs: Kwargs) -> bool:
    """No argument can be JAX's unless JAX was imported."""
    if "jax" not in sys.modules:
        return False
    from rulewright.compile.through_jax import has_jax_arrays

    return has_jax_arrays(args, kwargs)


def _kept_exact(function: Callable[..., Any]) -> Callable[..., Any]:
    """A caller that may round differently cannot take an exact function in. A derivative has no bits to keep."""

    def checked(*args: Any, **kwargs: Any) -> Any:
        if not (current().exact or current().transformed):
            refuse("it calls a function that was optimised with exact=True, and is not exact itself")
        return function(*args, **kwargs)

    return checked


def _name(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def describe(function: Any, problem: BaseException, how: str = "as written") -> str:
    """Why a function is not compiled whole."""
    name = _name(function)
    if isinstance(problem, ChurnError):
        return f"rulewright runs `{name}` {how}: it has been compiled {MOST_VARIANTS} times"
    if not isinstance(problem, Untraceable):
        return f"rulewright runs `{name}` {how}: compiled, it raised {type(problem).__name__}: {problem}"
    where = f" at line {problem.place.line} ({problem.place})" if problem.place else ""
    return f"rulewright runs `{name}` {how}: {problem.reason}{where}"


def _as_error(failure: Untraceable) -> Exception:
    remedy = "write it with NumPy calls on whole arrays, such as np.where, and with no side effects"
    return failure.error or RulewrightError(f"the function cannot be traced: {failure.reason}", remedy, failure.place)


def _outline(args: Args, kwargs: Kwargs) -> Any:
    """Enough of a call to tell that tracing it would fail again. A wrong guess only leaves it running as written."""
    parts = [x if type(x) in (bool, str) else (type(x), getattr(x, "ndim", 0) == 0) for x in (*args, *kwargs.values())]
    return (*parts, *kwargs, _magnitude(args, kwargs))


def _magnitude(args: Args, kwargs: Kwargs) -> int:
    return sum(x.size for x in (*args, *kwargs.values()) if type(x) is np.ndarray).bit_length() // 2
