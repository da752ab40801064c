"""Give a failure its kind, from the exception and its chain of causes.

The outermost link that is known decides. A link leads on to what it wraps: its `__cause__`, or an exception
that it holds. An exception that was only being handled at the time, its `__context__`, counts for less:

- Outside a write it is followed, since many wrappers forget `from`, but never out of an error that looks like
  a bug in the handler.
- In a write it can only make the failure uncertain. A refused connection proves nothing if an earlier one was dropped.

A write that failed is uncertain, unless the handler names the kind itself or the error proves that nothing was
written: it is a rejection, and it shows that it answers the first and only sending of a request that writes.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from onward.coordinator.known_errors import sign_of
from onward.coordinator.known_errors.reading import dig
from onward.coordinator.known_errors.sendings import shows_only_sending
from onward.coordinator.known_errors.signs import Effect, Sign
from onward.coordinator.known_errors.waits import retry_after_of
from onward.coordinator.records import attribute, message_of, name_of, traceback_of
from onward.errors import StepCancelled, StepError, StepTimeout
from onward.outcomes import Failure
from onward.statuses import RETRYABLE, Kind

Matcher: TypeAlias = type[BaseException] | Callable[[BaseException], bool]
"""An exception type or a predicate, as `Retry` takes them."""

Rule: TypeAlias = Callable[[BaseException], Kind | None]
"""An app's own rule: the kind of an exception, or None for one that it does not know."""

_MAX_LINKS = 32
_MAX_GROUP_NESTING = 8
_HOLDERS = ("orig", "reason", "original_error", "original_exception", "inner_exception", "last_exception", "os_error")
_NOT_WRAPPERS = (
    *(ArithmeticError, AssertionError, AttributeError, ImportError, LookupError, NameError, SyntaxError),
    *(TypeError, ValueError, NotImplementedError, RecursionError, FileNotFoundError, PermissionError),
    *(SystemExit, StepCancelled, BaseExceptionGroup),
)
# A group takes the first of these that a member has.
_GRAVEST_FIRST = (Kind.UNCERTAIN, Kind.FINAL, Kind.RESOURCE, Kind.TIMEOUT, Kind.TRANSIENT, Kind.GAP)


def classify(
    error: BaseException,
    *,
    write: bool = False,
    on: Sequence[Matcher] = (),
    never: Sequence[Matcher] = (),
    rules: Sequence[Rule] = (),
    secrets: Sequence[str] = (),
) -> Failure:
    """The record of a failed attempt, with its kind.

    `never` beats `on`, which beats `rules`, which beat what is built in. In a write, `on` and `never` cannot
    change an uncertain failure.
    """
    judge = _Judge(write, on, never, rules)
    kind = judge.kind_of(error, _MAX_GROUP_NESTING)
    return Failure(
        kind=kind,
        type=name_of(error),
        message=message_of(error, secrets),
        traceback=traceback_of(error, secrets, list(judge.remarks)),
        retry_after=max(judge.waits, default=None) if kind in RETRYABLE or kind is Kind.UNCERTAIN else None,
    )


@dataclass(slots=True)
class _Judge:
    write: bool
    on: Sequence[Matcher]
    never: Sequence[Matcher]
    rules: Sequence[Rule]
    waits: list[float] = field(default_factory=list)
    remarks: dict[str, None] = field(default_factory=dict)

    def kind_of(self, error: BaseException, nesting: int) -> Kind:
        chain = _chain(error, through_context=not self.write)
        self.waits += [wait for link in chain if (wait := retry_after_of(link)) is not None]
        kind = self._by_rules(chain) or self._built_in(chain, nesting)
        if self.write and kind is Kind.UNCERTAIN:
            return kind
        if self._matches(self.never, chain):
            return Kind.FINAL
        if kind not in RETRYABLE and self._matches(self.on, chain):
            return Kind.TRANSIENT
        return kind

    def _built_in(self, chain: list[BaseException], nesting: int) -> Kind:
        last = chain[-1]
        if isinstance(last, StepError):
            named = _as_kind(attribute(last, "kind"))
            # Above it there may be a dropped connection that it does not know of.
            if named and not (self.write and any(map(_may_have_acted, chain[:-1]))):
                return named
        sign = _read(chain)
        if sign is None and isinstance(last, BaseExceptionGroup) and nesting:
            kinds = {self.kind_of(member, nesting - 1) for member in last.exceptions}
            kind = min(kinds, key=_GRAVEST_FIRST.index)
            return Kind.UNCERTAIN if self.write and _context_may_have_acted(chain) else kind
        if not self.write:
            return sign.kind if sign else Kind.FINAL
        # A group's member had siblings, which may have finished or been cancelled halfway and left no error.
        is_member = nesting < _MAX_GROUP_NESTING
        if sign is None or sign.effect is not Effect.NONE or is_member or _context_may_have_acted(chain):
            return Kind.UNCERTAIN
        return sign.kind if shows_only_sending(chain[0], _related(chain[0])) else Kind.UNCERTAIN

    def _by_rules(self, chain: list[BaseException]) -> Kind | None:
        for link in chain:
            for rule in self.rules:
                if (answer := self._ask(rule, link, _same)) is not None:
                    if kind := _as_kind(answer):
                        return kind
                    self.remarks[f"The rule {_name(rule)} named no kind of error, and was ignored."] = None
        return None

    def _matches(self, matchers: Sequence[Matcher], chain: list[BaseException]) -> bool:
        return any(
            isinstance(link, matcher) if isinstance(matcher, type) else self._ask(matcher, link, bool)
            for matcher in matchers
            for link in chain
        )

    def _ask(
        self, test: Callable[[BaseException], object], link: BaseException, read: Callable[[object], object]
    ) -> object:
        try:
            return read(test(link))
        except (Exception, SystemExit) as problem:
            self.remarks[f"{_name(test)} raised {name_of(problem)} on {name_of(link)}, and was ignored."] = None
            return None


def _same(answer: object) -> object:
    return answer


def _name(test: object) -> str:
    return str(attribute(test, "__qualname__") or type(test).__name__)


def _as_kind(answer: object) -> Kind | None:
    # Only a process that died is a crash.
    return Kind(answer) if isinstance(answer, str) and answer in _GRAVEST_FIRST else None


def _wrapped(error: BaseException) -> BaseException | None:
    if isinstance(cause := attribute(error, "__cause__"), BaseException):
        return cause
    arguments = attribute(error, "args")
    held = [*(attribute(error, name) for name in _HOLDERS), *(arguments if type(arguments) is tuple else ())]
    held.append(dig(error, "kwargs", "error"))  # where botocore keeps it
    return next((one for one in held if isinstance(one, BaseException)), None)


def _chain(error: BaseException, *, through_context: bool) -> list[BaseException]:
    """The links that may decide, outermost first. It ends at an error that speaks for all beneath it."""
    chain = [error]
    while len(chain) < _MAX_LINKS and not isinstance(error, StepError | StepTimeout | BaseExceptionGroup):
        inner = _wrapped(error)
        if inner is None and through_context and _may_wrap_its_context(error):
            inner = attribute(error, "__context__")
        if not isinstance(inner, BaseException) or any(inner is link for link in chain):
            break
        chain.append(error := inner)
    return chain


def _related(error: BaseException) -> Iterator[BaseException]:
    """Every error that this one wraps or followed, however far back."""
    seen, pending = {id(error)}, [error]
    while pending:
        link = pending.pop()
        members = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        for other in (_wrapped(link), attribute(link, "__context__"), *members):
            if isinstance(other, BaseException) and id(other) not in seen:
                seen.add(id(other))
                pending.append(other)
                yield other


def _may_wrap_its_context(error: BaseException) -> bool:
    # A known error has its own reason, and what was being handled is an earlier attempt.
    return not (isinstance(error, _NOT_WRAPPERS) or attribute(error, "__suppress_context__") or _sign(error))


def _sign(error: BaseException) -> Sign | None:
    try:
        return sign_of(error)
    except (Exception, SystemExit):  # Its attributes are anybody's code.
        return None


def _may_have_acted(error: BaseException) -> bool:
    sign = _sign(error)
    return sign is not None and sign.effect is Effect.POSSIBLE


def _read(chain: list[BaseException]) -> Sign | None:
    """What the known links of a chain say together."""
    known = [(link, sign) for link in chain if (sign := _sign(link))]
    stated = [sign for _, sign in known if sign.effect is not Effect.UNSTATED]
    if not stated:
        return Sign(known[-1][1].kind, Effect.POSSIBLE) if known else None
    first, *beneath = stated
    if first.effect is Effect.NONE:
        for sign in beneath:
            # A timeout under a connect timeout is the same event. Any other fault is an earlier attempt.
            if sign.effect is Effect.POSSIBLE and not sign.kind is first.kind is Kind.TIMEOUT:
                return Sign(first.kind, Effect.POSSIBLE)
        if beneath and beneath[-1].kind is Kind.FINAL and isinstance(known[-1][0], OSError):
            return beneath[-1]  # A bad certificate, which clients report as a failure to connect.
    return first


def _context_may_have_acted(chain: list[BaseException]) -> bool:
    """Whether some error that was being handled when this chain was raised may have taken effect."""
    seen = {id(link) for link in chain}
    pending = [attribute(link, "__context__") for link in chain]
    while pending:
        earlier = pending.pop()
        if not isinstance(earlier, BaseException) or id(earlier) in seen:
            continue
        links = _chain(earlier, through_context=False)
        last = links[-1]
        sign = _read(links)
        if (sign and sign.effect is not Effect.NONE) or attribute(last, "kind") is Kind.UNCERTAIN:
            return True
        seen.update(map(id, links))
        pending += [attribute(link, "__context__") for link in links]
        if isinstance(last, BaseExceptionGroup):
            pending += last.exceptions
    return False
