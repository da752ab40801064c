"""The checks that stand between a decider's answer and any work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from onward.agents.messages import Check, Decision, Dispatch, Refusal, State
from onward.agents.options import SupervisorOptions
from onward.agents.round_log import Order, RoundRecord
from onward.values.faults import describe
from onward.values.secrets import scrub

SLACK = 1e-9  # sums of fractions such as 0.1 are not exact


@dataclass(frozen=True)
class Review:
    """One round's checks. `digests` has each input that can be referred to, and `standing` the earlier orders."""

    options: SupervisorOptions
    state: State
    arguments: Mapping[str, object]
    secrets: Sequence[str]
    digests: Mapping[str, str]
    standing: Sequence[Order]
    has_time: bool

    def fill(self, record: RoundRecord, answer: object) -> None:
        """Enter an answer, or the error from building one, in its round."""
        try:
            decision = _parse(answer)
        except ValidationError as error:
            return self._refuse(record, Check.MALFORMED, describe(error, has_secrets=False))
        record.reason = self._clean(decision.reason)
        most, may_stop = self.options.max_dispatches, self.options.may_stop
        if len(decision.dispatches) > most:
            self._refuse(record, Check.MALFORMED, f"{len(decision.dispatches)} dispatches; a round takes {most}")
        elif not decision.stop:
            for dispatch in decision.dispatches:
                self._admit(record, dispatch)
        # Giving up openly is always allowed, since it leaves a gap.
        elif decision.missing or may_stop is None or may_stop.holds(self.state, self.arguments):
            record.stopped, record.missing = True, self._clean(decision.missing)
        else:
            self._refuse(record, Check.EARLY_STOP, "the work is not done: dispatch more, or say what is missing")

    def _admit(self, record: RoundRecord, asked: Dispatch) -> None:
        texts = {name: self._clean(text) for name, text in asked if isinstance(text, str)}
        dispatch = asked.model_copy(update=texts | {"inputs": [self._clean(name) for name in asked.inputs]})
        if fault := self._fault_of_role(dispatch) or self._fault_of_work(dispatch, record.orders):
            return self._refuse(record, *fault, dispatch)
        basis = {name: self.digests[name] for name in dispatch.inputs}
        record.orders.append(Order(id=f"{self.state.round}.{len(record.orders) + 1}", dispatch=dispatch, basis=basis))

    def _fault_of_role(self, dispatch: Dispatch) -> tuple[Check, str] | None:
        role = self.options.roles.get(dispatch.role)
        if role is None:
            return Check.UNKNOWN_ROLE, f"there is no role {dispatch.role!r}; choose among {list(self.options.roles)}"
        if role.permit and not role.permit.holds(dispatch, self.arguments):
            return Check.FORBIDDEN, f"{role.name} is not permitted for this dispatch"
        if dispatch.expects != role.offer.returns:
            return Check.SCHEMA, f"{role.name} returns {role.offer.returns!r}, not {dispatch.expects!r}"
        if dispatch.budget < role.cost:
            return Check.BUDGET, f"{role.name} needs a budget of at least {role.cost:g}"
        return None

    def _fault_of_work(self, dispatch: Dispatch, accepted: Sequence[Order]) -> tuple[Check, str] | None:
        for name in dispatch.inputs:
            if name not in self.digests:
                return Check.INPUT, f"there is no input {name!r}; choose among the state's inputs"
        work = _identity(dispatch)
        for order in (*self.standing, *accepted):
            if order.dispatch.role == dispatch.role and _identity(order.dispatch) == work:
                return Check.DUPLICATE, f"this is the same work as dispatch {order.id}"
        left = self.state.budget_left - sum(order.dispatch.budget for order in accepted)
        if dispatch.budget > left + SLACK or left <= SLACK:
            return Check.BUDGET, f"it asks for {dispatch.budget:g}, and {max(left, 0):g} is left"
        return None if self.has_time else (Check.TIME, "the time is up")

    def _refuse(self, record: RoundRecord, check: Check, message: str, dispatch: Dispatch | None = None) -> None:
        record.refusals.append(Refusal(check=check, message=self._clean(message)[:1000], dispatch=dispatch))

    def _clean(self, text: str) -> str:
        # A mask may be longer than its secret, and a text that fitted its field must still do so.
        cleaned = scrub(text, self.secrets)
        return cleaned[: max(len(text), 500)]


def _parse(answer: object) -> Decision:
    if isinstance(answer, ValidationError):
        raise answer
    return Decision.model_validate_json(answer) if isinstance(answer, str | bytes) else Decision.model_validate(answer)


def _identity(dispatch: Dispatch) -> tuple[list[str], set[str]]:
    return dispatch.goal.casefold().split(), set(dispatch.inputs)
