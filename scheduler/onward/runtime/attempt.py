"""One attempt: from a unit that was started to the settlement that ends it."""

import logging
import random
import time
from collections.abc import Callable
from dataclasses import replace as amended
from typing import Any, NoReturn

from msgspec.structs import replace

from onward.coordinator import ladder
from onward.coordinator.admission import Verdict, admit, has_untrusted_predicate, refuse, versions
from onward.coordinator.classify import classify
from onward.coordinator.state import Move, Phase
from onward.errors import NOTHING, FinalError, InputError, StepError, StepTimeout, UnavailableError
from onward.flows.children import undo_children
from onward.flows.deploys import MisfitError
from onward.flows.plan import COMPENSATE, RECONCILE, RUN, UNDO, EdgePlan, is_forward
from onward.flows.resuming import Wait
from onward.ledger.attempts import Settlement, settlement
from onward.outcomes import Failure
from onward.runtime import guards
from onward.runtime.attempt_context import AttemptContext, attempt_id
from onward.runtime.inputs import Inputs
from onward.runtime.listing import is_streaming, list_items
from onward.statuses import Kind, StepStatus
from onward.values.secrets import secrets_in

logger = logging.getLogger("onward")

LOOK_AGAIN = 0.5
WRITE_STOPPED = Failure(Kind.UNCERTAIN, "Stopped", "it was stopped, since its worker had lost it")
BREAKER_OPEN = Failure(Kind.TRANSIENT, "BreakerOpen", "the breaker is open after repeated failures")


class NoCall(BaseException):
    """The attempt ends without calling its handler. With no move, the ledger has taken the unit back."""

    def __init__(self, move: Move | None, extras: dict[str, Any] | None = None) -> None:
        self.move, self.extras = move, extras


class Attempt(AttemptContext):
    """Call `prepare`, then the function that it gives, then `returned` or `raised`."""

    called = False
    passed_guards = False
    timed_out = False
    announced = False  # its start was reported to Flower
    kill_at = 0.0
    cost = 0.0  # how long an async handler has kept its loop busy
    arguments: dict[str, Any] = {}  # noqa: RUF012  # replaced, never changed
    move: Move | None = None
    error: Failure | None = None

    @property
    def retry_context(self) -> ladder.RetryContext:
        """What the ladder needs besides the unit's state."""
        left = None if self.run_left is None else self.run_left - (time.monotonic() - self.began)
        return ladder.RetryContext(self.bound.step, self.bound.is_item, left, random.random())

    def prepare(self) -> Callable[..., Any]:
        """Read the inputs into `arguments`, and give the function to call. May raise `NoCall`."""
        if self.bound.misfit:
            raise NoCall(self._wait_for_code(self.bound.misfit))
        try:
            return self._prepare()
        except MisfitError as error:
            raise NoCall(self._wait_for_code(str(error))) from None

    def _prepare(self) -> Callable[..., Any]:
        bound, work = self.bound, self.work
        self.read = read = Inputs(self.runtime.ledger, bound, work)
        self.trusted = read.all_trusted()
        if work.head.has_questions and read.must_await_answer():
            raise NoCall(Move(replace(work.state, status=StepStatus.PENDING, phase=Phase.IDLE)))
        if read.states and bound.is_forward:
            if work.state.delegated:  # that work was started on what it read before
                self.trusted = self.trusted and work.state.read == versions(read.states)
            else:
                work.state.read = versions(read.states)
        if bound.when and not work.state.delegated:
            self._admit(bound.when.plan.edges)
            if not bound.when.fn(**read.arguments(bound.when)):
                raise NoCall(refuse(self.retry_context, work.state, Verdict.NOT_TAKEN, [], read.states))
        if not (bound.lists_items and bound.role == UNDO) and not read.all_plain:
            self._admit(bound.edges)
        if bound.lists_items:
            self._open_map()
        if bound.plan.trial_of == work.step and bound.role == RUN:
            raise NoCall(ladder.descend(self.retry_context, work.state))
        if work.state.delegated:
            read.check_child()
        fn = bound.handler.fn
        self.arguments = read.arguments(bound.handler)
        if bound.role == UNDO:
            fn = self._prepare_undo()
        if bound.is_guarded and not work.state.delegated and not bound.node.asks_guards:
            self.pass_guards()
        return self.runtime.intercept(self, fn) if self.runtime.intercept else fn

    def _wait_for_code(self, reason: str) -> Move:
        state = self.work.state
        waited = (state.started - state.since) / 1000 if state.since else 0
        if waited > self.runtime.settings.stranded_after:
            return ladder.strand(self.retry_context, state, reason)
        move = ladder.unstart(state, delay=min(max(waited / 10, 0.05), 30), reason=reason)
        move.state.since = state.since or state.started
        return move

    def _admit(self, edges: tuple[EdgePlan, ...]) -> None:
        bound, state, states = self.bound, self.work.state, self.read.states
        verdict, blocking = admit(
            bound.step, self.read.admissible(edges), states, bound.plan.signals, is_item=bound.is_item
        )
        if verdict is Verdict.GO:
            return
        if verdict is Verdict.WAIT:
            if bound.is_item or not is_forward(state.role):
                raise NoCall(ladder.unstart(state, delay=LOOK_AGAIN, reason="waits for an input"))
            raise NoCall(Move(replace(state, status=StepStatus.PENDING, phase=Phase.IDLE, awaiting=True, waiting=0)))
        if state.role == RUN and not state.write_uncertain:
            raise NoCall(refuse(self.retry_context, state, verdict, blocking, states))
        if is_forward(state.role):
            raise NoCall(ladder.descend(self.retry_context, state))
        raise FinalError(f"{bound.handler.name} needs {', '.join(blocking) or 'a step that was not taken'}")

    def _open_map(self) -> NoReturn:
        state, read = self.work.state, self.read
        opened = replace(state, phase=Phase.OPEN, listed=True, suspect="", streaming=is_streaming(read))
        total = list_items(read)
        if state.role == RUN and (source := self.bound.node.each):
            # The items judge their other inputs themselves, but they do not see where the list came from.
            given = read.states[source.name]
            opened.untrusted = (given.untrusted and not total) if source.is_map else not given.trusted
        if state.role == RUN and has_untrusted_predicate(self.bound.step, read.states):
            opened.untrusted = True
        raise NoCall(Move(opened), {"total": total})

    def _prepare_undo(self) -> Callable[..., Any]:
        handler = self.bound.handler
        if handler.fn is undo_children or not self.work.state.answered:
            self.arguments = {"_value": None}
            return undo_children
        self.arguments[handler.given[0]] = self.own_value()
        return handler.fn

    def pass_guards(self) -> None:
        """Raise `NoCall` unless the step's limit and breaker allow a call."""
        answer, state = guards.ask(self.read), self.work.state
        if answer == "WAITS":
            raise NoCall(None)
        if answer == "OPEN":
            move = ladder.descend(self.retry_context, replace(state, error=BREAKER_OPEN))
            raise NoCall(ladder.logged(move, state, 0, BREAKER_OPEN))
        self.passed_guards = True

    def returned(self, value: object) -> Settlement | None:
        """The handler gave a value."""
        bound, state = self.bound, self.work.state
        role = state.role
        if self.timed_out and not bound.step.effect and bound.is_forward:
            return self.raised(StepTimeout())  # it swallowed the interruption
        if role == RECONCILE and value is NOTHING:
            return self._settle(ladder.not_written(self.retry_context, replace(state, gap="")), None)
        has_no_value = role == UNDO or (role == COMPENSATE and not bound.step.repairs)
        try:
            data = None if has_no_value else bound.node.codec.encode(value)
        except InputError as error:
            return self.raised(error)
        move = ladder.succeed(state, data, untrusted=not self.trusted)
        if self._child_runs:
            self._child_runs.mark(move.state)
        return self._settle(move, None)

    def raised(self, error: BaseException) -> Settlement | None:
        """`prepare` or the handler raised. Nothing that a handler raises goes any further than this."""
        work, state = self.work, self.work.state
        if isinstance(error, NoCall):
            return settlement(work, error.move, extras=error.extras) if error.move else None
        if isinstance(error, Wait):
            return self._wait(error)
        if self.cancelled and self.called and self.retry_context.is_write(state.role):
            return self._settle(ladder.lose(self.retry_context, state, WRITE_STOPPED, charged=False), WRITE_STOPPED)
        # A child run may have started although Redis did not confirm it, so the step must not move on without it.
        if self.cancelled or (isinstance(error, UnavailableError) and (not self.called or self._child_runs)):
            return settlement(work, ladder.unstart(state, delay=LOOK_AGAIN))
        if state.delegated and not self.bound.step.effect and work.abandoned and not state.closed:
            return settlement(work, Move(replace(state, status=StepStatus.PENDING, phase=Phase.IDLE, delegated=False)))
        retry_context = self.retry_context
        failure = self._classify(error, write=self.called and retry_context.is_write(state.role))
        if failure.kind is Kind.UNCERTAIN and self.bound.step.child_writes and self.bound.is_forward:
            # A write of the child run is uncertain. Until that is resolved, no fallback may act in its place.
            aborted = replace(state, status=StepStatus.FAILED_FINAL, phase=Phase.IDLE, aborted=True, draft="")
            move = Move(replace(aborted, error=amended(failure, traceback="")), "aborted")
        else:
            move = ladder.fail(retry_context, state, failure, partial=self._partial_of(error))
        where = self.label if work.item is None else f"{self.label}[{work.item}]"
        logger.warning("%s in run %s: %s (%s)", where, work.run_id, failure, move.words)
        return self._settle(move, failure)

    def handed_back(self) -> Settlement:
        """The attempt was never begun."""
        return settlement(self.work, ladder.unstart(self.work.state))

    @property
    def label(self) -> str:
        """The attempt's name for people: "flow.step"."""
        return f"{self.bound.plan.name}.{self.work.step}"

    def _wait(self, awaited: Wait) -> Settlement | None:
        if awaited.signal and (self.bound.is_item or awaited.signal not in self.bound.plan.signals):
            return self.raised(FinalError(f"{self.label} cannot wait for the signal {awaited.signal!r}"))
        self.move = move = ladder.wait(self.work.state, awaited)
        extras = self.journal.extras()
        if self.passed_guards and not move.state.delegated and (breaker := self.bound.step.breaker):
            extras["breaker"] = guards.breaker_report(breaker, None)  # the call that it let through has answered
        return settlement(self.work, move, cost=self._cost(), extras=extras)

    def _classify(self, error: BaseException, *, write: bool) -> Failure:
        retry, frames = self.bound.handler.retry, error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_globals.get("__package__") == __package__:
            frames = frames.tb_next  # leave out the worker's own frames
        if self.timed_out and not isinstance(error, StepError):
            # However the handler took the interruption, the cause is that its time was up.
            error = StepTimeout(f"no answer in {self.timeout:g} s")
        BaseException.with_traceback(error, frames)
        rules, address = self.runtime.catalog.rules, self.runtime.ledger.address
        secrets = [*secrets_in(self.arguments), address.password or "", address.sentinel_password or ""]
        failure = classify(error, write=write, on=retry.on, never=retry.never, rules=rules, secrets=secrets)
        return amended(failure, id=attempt_id(self.work.ref, self.work.state.logged))

    def _partial_of(self, error: BaseException) -> bytes | None:
        if not isinstance(error, StepError) or getattr(error, "partial", NOTHING) is NOTHING:
            return None
        try:
            return self.bound.node.codec.encode(error.partial)
        except InputError as refusal:
            logger.warning("%s in run %s: its partial value is dropped: %s", self.label, self.run_id, refusal)
            return None

    def _cost(self) -> float:
        return self.cost if self.bound.is_async else time.monotonic() - self.began

    def _settle(self, move: Move, failure: Failure | None) -> Settlement:
        bound, started, state = self.bound, self.work.state, move.state
        elapsed = time.monotonic() - self.began
        state.took = elapsed * 1000
        state.attempts += started.role == RUN and not bound.lists_items
        state.reason, state.since, state.due, state.waiting, state.delegated = "", 0, 0, -1, False
        state.suspect, state.lost = "", state.lost if failure else ()  # it has crashed no process
        if failure or started.logged or started.role != RUN:
            ladder.logged(move, started, state.took, failure)
        extras = self._journal.extras() if self._journal else None
        if self._questions and failure is None:
            extras, state.has_questions = (extras or {}) | self._questions.extras(), self._questions.any_open
        if bound.step.breaker and self.called and started.role == RUN:
            extras = (extras or {}) | {"breaker": guards.breaker_report(bound.step.breaker, failure)}
        if bound.step.effect:
            extras = (extras or {}) | {"is_write": True}
        self.move, self.error = move, failure
        cost = self.cost if bound.is_async else elapsed
        return settlement(self.work, move, failure.kind if failure else "success", cost, extras)
