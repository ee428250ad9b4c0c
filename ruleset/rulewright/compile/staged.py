"""The callable that `optimize` and the derivatives return: a cache of compiled functions, and the way back from it."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, update_wrapper
from threading import RLock
from time import perf_counter
from types import MethodType
from typing import TYPE_CHECKING, Any

from numpy.linalg import LinAlgError

from rulewright.compile.capture.world import Inlinable, Scalars
from rulewright.compile.kernels.checks import FormChangedError
from rulewright.compile.kernels.factors import IndefiniteError
from rulewright.compile.kernels.ranges import SpoiltError
from rulewright.compile.matrices import Hopes
from rulewright.compile.pipeline import Caution, Compiled, compile_recording
from rulewright.compile.recording import Transform, first_line, record
from rulewright.compile.trace.state import ACTIVE, Untraceable, current, refuse, users_line
from rulewright.errors import Place, RulewrightError
from rulewright.rewrite import Phase, Rewriter
from rulewright.rewrite.rewriter import driver_of

if TYPE_CHECKING:
    from rulewright.compile.through_jax import JaxCall
    from rulewright.engines.jax.rewriting import JaxRewriter

# A call tries each compiled form in turn, so their number is limited.
MOST_VARIANTS = 32
# Once that many have been compiled, only one in this many calls that match none is compiled; the rest run as written.
_MISSES_A_COMPILATION = 64
# Only so many are made for the structure of their arguments, so that one which keeps changing cannot use them all up.
_MOST_SPECIAL = MOST_VARIANTS // 2


@dataclass(frozen=True)
class Options:
    """`rewrite` and `share` switch rewriting and shared subexpressions off. The rest are the `Rewriter`'s."""

    rules: Any = None
    exact: bool = False
    risky: bool = False
    rewrite: bool = True
    share: bool = True
    unproved: bool = False
    phases: Sequence[Phase] | None = None
    prefer: Sequence[str] = ()
    disable: Sequence[str] = ()

    def rewriter(self) -> Rewriter | None:
        if not self.rewrite:
            return None
        if self.rules is None and self.phases is None and not self.prefer and not self.disable:
            return _default_rewriter(self.exact, self.risky, self.unproved)
        return Rewriter(
            self.rules,
            exact=self.exact,
            risky=self.risky,
            unproved=self.unproved,
            phases=self.phases,
            prefer=self.prefer,
            disable=self.disable,
        )


@cache
def _default_rewriter(exact: bool, risky: bool, unproved: bool) -> Rewriter:
    return Rewriter(exact=exact, risky=risky, unproved=unproved)


class Staged(Inlinable):
    """`function`, or what `transform(function, *args, **kwargs)` makes of it, compiled for each kind of call.

    With no transform, whatever goes wrong is settled by running the function as written. Traced and generated code
    have no side effects, so that is always safe.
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
        self._rewriter = self.options.rewriter()
        self._caution = Caution.NONE if self.options.risky else Caution.FLAGS
        self._hopes = Hopes()
        self._variants: list[Compiled] = []
        self._untraceable: set[Any] = set()
        self._scalars = Scalars()
        self._compilations = self._misses = 0
        self._warned: set[str] = set()
        self._lock = RLock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if ACTIVE.get() is not None:
            return self.inlined(self.function)(*args, **kwargs)
        for variant in self._variants:
            inputs = variant.match(args, kwargs)
            if inputs is not None:
                try:
                    return variant.run(*inputs)
                except Exception as error:
                    problem = error
                return self._recover(variant, problem, args, kwargs)
        return self._first_call(args, kwargs)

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

    def compiled(self, /, *args: Any, **kwargs: Any) -> Compiled:
        """The code for this call, compiled if need be."""
        try:
            return self._variant(args, kwargs)
        except Untraceable as failure:
            raise _as_error(failure) from None

    def compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Compiled:
        """New code for this call, which is not kept. Raises `Untraceable`."""
        start = perf_counter()
        with self._lock:
            recording = record(
                self.function, self.transform, args, kwargs, exact=self.options.exact, scalars=self._scalars
            )
        hopes = self._hopes._replace(arguments=self._compilations < _MOST_SPECIAL)
        return compile_recording(
            recording,
            self._rewriter,
            share=self.options.share,
            caution=self._caution,
            hopes=hopes,
            traced_in=perf_counter() - start,
        )

    def _variant(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Compiled:
        with self._lock:
            variant = next((each for each in self._variants if each.match(args, kwargs) is not None), None)
            if variant is None:
                variant = self.compile(args, kwargs)
                self._compilations += 1
                # A new list, since other threads read the old one without the lock.
                self._variants = [variant, *self._variants[: MOST_VARIANTS - 1]]
            return variant

    def _first_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.transform is not None:
            return self._transformed(args, kwargs)
        if self._untraceable and _outline(args, kwargs) in self._untraceable:
            return self.function(*args, **kwargs)
        if self.is_for_jax(args, kwargs):
            return self._through_jax(args, kwargs)
        self._misses += 1
        if self._compilations >= MOST_VARIANTS and self._misses % _MISSES_A_COMPILATION:
            self._warn_of_churn("most calls that match none of those now run as written")
            return self.function(*args, **kwargs)
        problem: BaseException
        try:
            variant = self._variant(args, kwargs)
        except RulewrightError:
            raise
        except (Untraceable, Exception) as failure:
            problem = failure
        else:
            try:
                inputs = variant.match(args, kwargs)
                if inputs is not None:
                    return variant.run(*inputs)
                problem = Untraceable("what it reads changed while it was being traced", None)
            except Exception as error:
                problem = error
            return self._recover(variant, problem, args, kwargs)
        return self._as_written(problem, args, kwargs)

    def is_for_jax(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """No argument can be JAX's unless JAX was imported."""
        if self.transform is not None or "jax" not in sys.modules:
            return False
        from rulewright.compile.through_jax import has_jax_arrays

        return has_jax_arrays(args, kwargs)

    def jax_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> JaxCall:
        """The call, traced by JAX and rewritten. Raises `Untraceable`."""
        from rulewright.compile.through_jax import JaxCall

        if self.options.exact:
            raise Untraceable("XLA does not say which bits a program gives, so `exact` allows no rule", None)
        return JaxCall(self.function, self._jax_rewriter, args, kwargs)

    @cached_property
    def _jax_rewriter(self) -> JaxRewriter:
        from rulewright.engines.jax.rewriting import JaxRewriter

        assert self._rewriter is not None
        return JaxRewriter(driver_of(self._rewriter))

    def _through_jax(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            call = self.jax_call(args, kwargs)
        except (Untraceable, Exception) as failure:
            problem = failure
        else:
            return call.result()
        return self._as_written(problem, args, kwargs)

    def _transformed(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run code that is made for this very call, whatever other threads have compiled in the meantime."""
        if self._compilations >= MOST_VARIANTS:
            self._warn_of_churn("its derivative is compiled again for each new one, which is slow")
        with self._lock:
            self._variants = [each for each in self._variants if each.match(args, kwargs) is None]
            variant = self.compiled(*args, **kwargs)
        try:
            return variant.run(*variant.match(args, kwargs) or ())
        except (SpoiltError, FloatingPointError, LinAlgError) as error:
            if not (self._is_spoilt(error) or _is_alarm(variant, error)):
                raise
            problem = error
        return self._recover(variant, problem, args, kwargs)

    def _recover(self, variant: Compiled, problem: BaseException, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Deal with an error in generated code."""
        if isinstance(problem, RulewrightError):
            raise problem
        if isinstance(problem, IndefiniteError) and variant.hopes.definite:
            self._hopes = Hopes(definite=False)
            return self._again(variant, args, kwargs)
        if self._is_spoilt(problem):
            # A fused sparse program may be far too large to run as written.
            plain = self.transform is None and not variant.is_sparse
            return (self.function if plain else self._fallback)(*args, **kwargs)
        if _is_alarm(variant, problem):
            # A flag does not say which step raised it. The function's own steps may do so in every call.
            self._caution = Caution.VALUES
            return self._again(variant, args, kwargs)
        if self.transform is not None:
            # A shape that depends on the data may have changed, and need not have been checked yet.
            return self._transformed(args, kwargs)
        if isinstance(problem, FormChangedError):
            self._variants = [each for each in self._variants if each is not variant]
            problem = Untraceable("the shape or type of a result depends on the values in an array", None)
        return self._as_written(problem, args, kwargs)

    def _again(self, variant: Compiled, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Make the call with new code in place of this."""
        with self._lock:
            self._variants = [each for each in self._variants if each is not variant]
            self._compilations -= 1
        return Staged.__call__(self, *args, **kwargs)

    def _is_spoilt(self, problem: BaseException) -> bool:
        """Rewritten code may factor other matrices than the function does, so its `LinAlgError` proves nothing."""
        is_rewritten = self._rewriter is not None and self._caution is not Caution.FALLBACK
        return isinstance(problem, SpoiltError) or (is_rewritten and isinstance(problem, LinAlgError))

    @cached_property
    def _fallback(self) -> Staged:
        """The same function with no factor moved and no product reordered."""
        fallback = Staged(self.function, self.transform, self.options)
        fallback._caution = Caution.FALLBACK
        return fallback

    def _as_written(self, problem: BaseException, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run the function itself. If it raises too, the fault was the call's, and no warning is due."""
        raised = problem.error is not None if isinstance(problem, Untraceable) else True
        if not raised:
            self._give_up(problem, args, kwargs)
        result = self.function(*args, **kwargs)
        if raised:
            self._give_up(problem, args, kwargs)
        return result

    def _give_up(self, problem: BaseException, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if len(self._untraceable) < MOST_VARIANTS**2:
            self._untraceable.add(_outline(args, kwargs))
        place = problem.place if isinstance(problem, Untraceable) else None
        self._warn_once("as written", describe(self.function, problem), place)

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


def _is_alarm(variant: Compiled, problem: BaseException) -> bool:
    """Whether the code stopped itself, and not because of the caller's own `np.errstate`."""
    return isinstance(problem, SpoiltError) or (variant.uses_flags and isinstance(problem, FloatingPointError))


def _kept_exact(function: Callable[..., Any]) -> Callable[..., Any]:
    """A caller that may round differently cannot take an exact function in. A derivative has no bits to keep."""

    def checked(*args: Any, **kwargs: Any) -> Any:
        if not (current().exact or current().transformed):
            refuse("it calls a function that was optimised with exact=True, and is not exact itself")
        return function(*args, **kwargs)

    return checked


def _name(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def describe(function: Any, problem: BaseException) -> str:
    """Why a function runs as written."""
    name = _name(function)
    if not isinstance(problem, Untraceable):
        return f"rulewright runs `{name}` as written: compiled, it raised {type(problem).__name__}: {problem}"
    where = f" at line {problem.place.line} ({problem.place})" if problem.place else ""
    return f"rulewright runs `{name}` as written: {problem.reason}{where}"


def _as_error(failure: Untraceable) -> Exception:
    remedy = "write it with NumPy calls on whole arrays, such as np.where, and with no side effects"
    return failure.error or RulewrightError(f"the function cannot be traced: {failure.reason}", remedy, failure.place)


def _outline(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Enough of a call to tell that tracing it would fail again. A wrong guess only leaves it running as written."""
    parts = [x if type(x) in (bool, str) else (type(x), getattr(x, "ndim", 0) == 0) for x in (*args, *kwargs.values())]
    return (*parts, *kwargs)
