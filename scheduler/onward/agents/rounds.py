"""One call of a supervisor step: catch up with the stored rounds, then ask the decider or end."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json, to_jsonable_python

from onward.agents.checks import SLACK, Review
from onward.agents.messages import Assignment, Check, Ending, Result, State, Supervision
from onward.agents.options import Role, SupervisorOptions
from onward.agents.round_log import Order, RoundLog, RoundRecord
from onward.errors import DefinitionError, FinalError, InputError
from onward.flows.children import Child, child_runs
from onward.flows.resuming import Wait, resumable
from onward.outcomes import Outcome
from onward.values import notes
from onward.values.codec import Codec
from onward.values.json_text import About, unpack
from onward.values.secrets import secrets_in

MAX_SHOWN = 4000  # bytes of one result in a state

_ANY: TypeAdapter[Any] = TypeAdapter(Any)


class Round:
    """Each call starts from the round log, so it does not matter how the call before it ended."""

    def __init__(self, options: SupervisorOptions, arguments: Mapping[str, object]) -> None:
        self._options, self._arguments = options, arguments
        self._step = step = resumable()
        self._children = child_runs()
        self._present = {name: _unwrapped(value) for name, value in arguments.items() if _has_value(value)}
        self._inputs = {name: _as_json(value) for name, value in self._present.items()}
        self._digests = {name: _digest(to_json(value)) for name, value in self._inputs.items()}
        self._log = RoundLog(step.journal.read())
        self._writers = {name for name, role in options.roles.items() if role.writes}
        if self._log.life != step.life:
            self._log.note_passed(self._writers)  # a log of release 0.1.0 has no such list
            self._log.renew(step.life, step.now)

    def open(self) -> State | Supervision:
        """The question for the decider, or the step's value. Raises `Wait` while dispatches have to run."""
        if not self._step.is_wanted:
            raise FinalError("the run no longer awaits this step")
        for record in self._log.rounds:
            self._carry_out(record)
        ending = self._ending()
        return self._supervision(ending) if ending else self._state

    def close(self, answer: object) -> Wait:
        """Check the decider's answer. What this gives stores it, and only a later call acts on it."""
        log, left = self._log, self._seconds_left()
        record = RoundRecord(at=self._step.now, basis=self._basis())
        secrets = secrets_in(self._present)
        standing = list(log.orders)
        has_time = left is None or left > 0
        Review(self._options, self._state, self._arguments, secrets, self._digests, standing, has_time).fill(
            record, answer
        )
        log.rounds.append(record)
        log.note_passed(self._writers)
        log.save(self._step.journal)
        return Wait()

    def _carry_out(self, record: RoundRecord) -> None:
        for order in record.orders:
            changed = not order.basis.items() <= self._digests.items()
            if not order.launched:
                order.kept = self._is_kept(order, changed)
                order.launched = order.kept
            order.outdated = changed and not order.kept
        orders = [order for order in record.orders if not order.outdated]
        if started := [self._launch(order) for order in orders if not order.launched]:
            self._log.save(self._step.journal)
            raise Wait(children=started, reason="waits for its dispatches")
        for order in orders:
            if order.result is None:
                child = self._child(order)
                order.result = _shortened(self._result(order, child))
                order.digest = None if child.data is None else _digest(child.data)
            if order.digest:
                self._digests[order.id] = order.digest

    def _is_kept(self, order: Order, changed: bool) -> bool:
        """Whether a dispatch of an earlier life stays as it ended: it was moved past, or its writes stand."""
        is_passed = order.run_id in self._log.passed
        if order.run_id is None or order.dispatch.role not in self._writers or not (changed or is_passed):
            return False
        child = self._child(order)
        return (is_passed and not child.taken_back) or child.has_written

    def _launch(self, order: Order) -> str:
        dispatch, graph = order.dispatch, self._role(order).graph
        inputs = {name: self._input(name) for name in dispatch.inputs}
        assignment = Assignment(goal=dispatch.goal, reason=dispatch.reason, budget=dispatch.budget, inputs=inputs)
        assignment._with_notes({name: self._notes(name) for name in inputs})
        run_id, order.replays = self._children.start(
            order.id, graph, graph.encode_input(assignment), replays=order.replays
        )
        order.run_id, order.launched = run_id, True
        return run_id

    def _input(self, name: str) -> Any:
        if name in self._inputs:
            return self._inputs[name]
        order = next(order for order in self._log.orders if order.id == name)
        return self._result(order, self._child(order)).value

    def _notes(self, name: str) -> About:
        """What the JSON of an input or of a dispatch's result does not show."""
        if name in self._present:
            return _notes_of(self._present[name])
        order = next(order for order in self._log.orders if order.id == name)
        return unpack(self._child(order).data or b"")[0]

    def _role(self, order: Order) -> Role:
        if role := self._options.roles.get(order.dispatch.role):
            return role
        raise FinalError(f"dispatch {order.id} went to {order.dispatch.role}, which is no longer among the roles")

    def _child(self, order: Order) -> Child:
        return self._children.read(order.id, self._role(order).graph)

    def _result(self, order: Order, child: Child) -> Result:
        return Result(
            id=order.id,
            role=order.dispatch.role,
            goal=order.dispatch.goal,
            status=child.status,
            trusted=child.outcome.trusted,
            value=None if child.data is None else self._role(order).shown(child.data),
            error=child.ending if child.data is None else None,
        )

    def _basis(self) -> str:
        """Changes with the step's inputs, and when a result becomes outdated. Only then is a stop reopened."""
        outdated = [order.id for record in self._log.rounds for order in record.orders if order.outdated]
        return _digest(to_json([{name: self._digests[name] for name in self._inputs}, outdated]))

    def _ending(self) -> Ending | None:
        options, rounds = self._options, self._log.rounds
        if rounds and rounds[-1].stopped and rounds[-1].basis == self._basis():
            return Ending.STOPPED
        # With nothing left to spend the decider is still asked, since it may need nothing more.
        if rounds and any(refusal.check is Check.BUDGET for refusal in rounds[-1].refusals):
            left = options.budget - self._log.spent
            if left <= SLACK or all(left + SLACK < role.cost for role in options.roles.values()):
                return Ending.OUT_OF_BUDGET
        if self._seconds_left() == 0:
            return Ending.OUT_OF_TIME
        return Ending.OUT_OF_ROUNDS if len(rounds) >= options.max_rounds else None

    def _seconds_left(self) -> float | None:
        limit = self._options.time_limit
        ends = [end for end in (self._step.deadline, limit and self._log.began + limit) if end]
        return max(0.0, min(ends) - self._step.now) if ends else None

    @cached_property
    def _state(self) -> State:
        options, log = self._options, self._log
        return State(
            round=len(log.rounds) + 1,
            rounds_left=options.max_rounds - len(log.rounds) - 1,
            budget_left=max(0, round(options.budget - log.spent, 12)),
            seconds_left=self._seconds_left(),
            roles=[role.offer for role in options.roles.values()],
            inputs=list(self._digests),
            results=[order.result for order in log.orders if order.result],
            refusals=log.rounds[-1].refusals if log.rounds else [],
        )

    def _supervision(self, ending: Ending) -> Supervision:
        log, children = self._log, self._children
        if ending is not Ending.STOPPED:
            children.leave_gap(f"it ran {ending}")
        elif missing := log.rounds[-1].missing:
            children.leave_gap(f"it stopped without: {missing}")
        results, abouts = [], {}
        for order in log.orders:
            child = self._child(order)
            results.append(self._result(order, child))
            if child.data is None:
                children.leave_gap(f"dispatch {order.id} to {order.dispatch.role} ended {child.status}")
            else:
                children.inherit(child)
                abouts[order.id] = unpack(child.data)[0]
            if order.kept and child.has_written and not order.basis.items() <= self._digests.items():
                children.leave_gap(f"dispatch {order.id} to {order.dispatch.role} wrote on earlier inputs")
        done = Supervision(ending=ending, rounds=len(log.rounds), spent=log.spent, results=results)
        return done._with_notes(abouts)


def _has_value(argument: object) -> bool:
    return not isinstance(argument, Outcome) or argument.has_value


def _unwrapped(argument: object) -> object:
    """The value of an optional input, and of each gathered item that has one."""
    if isinstance(argument, list) and argument and isinstance(argument[0], Outcome):
        return [item.value for item in argument if item.has_value]
    return argument.value if isinstance(argument, Outcome) else argument


def _notes_of(value: object) -> About:
    try:
        return unpack(Codec[object](type(value), "an input").encode(value))[0]
    except (DefinitionError, InputError):  # its class alone does not say what it holds, as with a list of models
        return About(details=notes.details(value))


def _as_json(value: object) -> Any:
    """Secrets come out masked, and equal values the same in every process."""
    plain = _with_sorted_sets(_ANY.dump_python(value, round_trip=True))
    return to_jsonable_python(plain, bytes_mode="base64", inf_nan_mode="null")


def _with_sorted_sets(value: object) -> object:
    if isinstance(value, dict):
        return {name: _with_sorted_sets(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_sorted_sets, value))
    return sorted(map(_with_sorted_sets, value), key=repr) if isinstance(value, set | frozenset) else value


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=12).hexdigest()


def _shortened(result: Result) -> Result:
    text = to_json(result.value)
    if len(text) <= MAX_SHOWN:
        return result
    return result.model_copy(update={"value": text[:MAX_SHOWN].decode(errors="ignore"), "cut": True})
