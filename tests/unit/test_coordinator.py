"""The gate and `advance`, on states that are written down. No Redis and no worker take part."""

import copy

import pytest

from onward import App, Outcome, maybe, needs
from onward.coordinator import gate
from onward.coordinator.advancing import advance
from onward.coordinator.decision import Decision
from onward.coordinator.interventions import deliver
from onward.coordinator.state import Head, Phase, Question, RunState, StepState
from onward.outcomes import Failure
from onward.statuses import Kind, RunStatus, StepStatus

NOW = 1_000_000
ERROR = Failure(Kind.FINAL, "FinalError", "no use")

app = App("coordinator")
sale = app.flow("sale", input=None, output=int)


@sale.step()
def total() -> int: ...


@total.compensate()
def recount() -> int: ...


@sale.step()
def with_tax(net: int = needs(total)) -> int: ...


@sale.step(effect=True, on_final_failure="abort")
def charge(gross: int = needs(with_tax)) -> int: ...


@charge.undo()
def refund(_: int) -> None: ...


@sale.result(deadline=1)
def reply(gross: Outcome[int] = maybe(with_tax)) -> int: ...


letter = app.flow("letter", input=None, output=int)
approved = letter.signal("approved", bool, timeout=1, default=False)


@letter.step()
def draft() -> int: ...


@letter.result(effect=True)
def send(text: int = needs(draft), yes: bool = needs(approved)) -> int: ...


def unit(status, **fields):
    return StepState(status=StepStatus(status), **fields)


def decision_on(flow, head=None, questions=None, values=None, *, rest="PENDING", **units):
    plan = flow.graph.compile()
    states = {step.name: units.get(step.name) or unit(rest) for step in plan.steps}
    run = RunState("r", NOW, Head(plan.digest, RunStatus.RUNNING, 0, **head or {}), states, questions=questions or {})
    return Decision(plan, run, (values or {}).__getitem__)


def advanced(decision):
    """The run after the decision, which must have left nothing for a second one to do."""
    advance(decision)
    again = Decision(decision.plan, copy.deepcopy(decision.run), decision.read)
    advance(again)
    assert (again.run, again.new_letters) == (decision.run, [])
    return decision.run


CONFLICT = {"price": Question("total", NOW, {})}


@pytest.mark.parametrize(
    ("state", "status", "gaps", "blockers"),
    [
        ({}, "COMPLETED", [], []),
        ({"charge": unit("NOT_TAKEN")}, "COMPLETED", [], []),
        ({"total": unit("DEGRADED")}, "COMPLETED_WITH_DEGRADATION", [], []),
        ({"total": unit("COMPENSATED"), "with_tax": unit("DEGRADED")}, "COMPLETED_WITH_COMPENSATION", [], []),
        ({"total": unit("COMPENSATED"), "with_tax": unit("SKIPPED")}, "PARTIAL", ["with_tax"], []),
        ({"charge": unit("SUCCESS", gap="on an earlier input")}, "PARTIAL", ["charge"], []),
        ({"reply": unit("SUCCESS", late=("with_tax",))}, "PARTIAL", ["with_tax"], []),
        ({"total": unit("COMPENSATING"), "charge": unit("SKIPPED")}, "COMPENSATING", ["total", "charge"], []),
        (
            {"total": unit("COMPENSATING"), "charge": unit("FAILED_FINAL", aborted=True)},
            "FAILED",
            ["total"],
            ["charge"],
        ),
        (
            {"total": unit("SKIPPED"), "charge": unit("BLOCKED", aborted=True, causes=("total",))},
            "FAILED",
            [],
            ["total"],
        ),
        ({"charge": unit("CANCELLED", write_uncertain=True)}, "FAILED", [], ["charge"]),
        ({"head": {"overdue": ("total",)}, "reply": unit("CANCELLED")}, "FAILED", [], ["total"]),
        ({"head": {"cancelled": True}, "reply": unit("CANCELLED")}, "CANCELLED", [], []),
        ({"reply": unit("RUNNING", phase=Phase.RUNNING)}, "RUNNING", [], []),
        ({"head": {"ended": True}, "reply": unit("PENDING", phase=Phase.READY)}, "COMPENSATING", [], []),
        ({"questions": CONFLICT}, "WAITING", [], []),
        ({"questions": {"price": Question("total", NOW, {}, waived=True)}}, "COMPLETED", [], []),
    ],
)
def test_the_gate(state, status, gaps, blockers):
    decision = decision_on(sale, rest="SUCCESS", **state)
    run = decision.run
    assert (gate.status(run, decision.plan), gate.gaps(run), gate.blockers(run)) == (status, gaps, blockers)


def test_a_reader_goes_on_with_a_draft_and_a_write_does_not():
    repairing = unit("COMPENSATING", phase=Phase.RUNNING, role="compensate", draft="partial")
    run = advanced(decision_on(sale, total=repairing, with_tax=unit("SUCCESS", untrusted=True)))
    assert (run.states["reply"].phase, run.states["charge"].phase, run.head.provisional) == ("ready", "", True)


def test_what_read_a_draft_runs_again_before_the_write():
    run = advanced(decision_on(sale, rest="SUCCESS", total=unit("COMPENSATED", version=2), charge=unit("PENDING")))
    assert [(one.status, one.phase) for one in run.states.values()][1:] == [
        ("PENDING", "ready"),
        ("PENDING", ""),
        ("PENDING", ""),
    ]


def test_a_write_starts_on_what_was_made_from_the_repair():
    units = {"total": unit("COMPENSATED", version=2), "with_tax": unit("SUCCESS", read={"total": 2})}
    run = advanced(decision_on(sale, {"provisional": True}, **units))
    assert (run.states["charge"].phase, run.head.provisional) == ("ready", False)


def test_the_ledger_starts_no_write_while_a_step_may_be_working_on_a_draft():
    units = {"total": unit("COMPENSATED", version=2), "with_tax": unit("RUNNING", phase=Phase.RUNNING)}
    assert advanced(decision_on(sale, {"provisional": True}, **units)).head.provisional


def test_a_write_waits_for_an_open_conflict():
    run = advanced(decision_on(sale, {"has_questions": True}, CONFLICT, rest="SUCCESS", charge=unit("PENDING")))
    assert (run.head.status, run.states["charge"].phase) == ("WAITING", "")


@pytest.mark.parametrize(("deadline", "others"), [(NOW + 1, {"RUNNING", "PENDING"}), (NOW, {"CANCELLED"})])
def test_the_deadline_of_the_result_stops_its_late_branch_and_the_write_on_it(deadline, others):
    decision = decision_on(sale, total=unit("RUNNING", phase=Phase.RUNNING), reply=unit("PENDING", deadline=deadline))
    *branch, result = advanced(decision).states.values()
    assert ({one.status for one in branch}, bool(result.phase)) == (others, deadline == NOW)
    assert (gate.blockers(decision.run), decision.wake_at) == ([], deadline * (deadline > NOW))


def test_a_failed_run_gets_one_letter_and_undoes_its_write():
    decision = decision_on(sale, rest="SUCCESS", reply=unit("FAILED_FINAL", aborted=True, error=ERROR))
    run = advanced(decision)
    assert (run.head.status, run.head.ended, run.head.settled) == ("FAILED", True, False)
    assert (run.states["charge"].role, [one.step for one in decision.new_letters]) == ("undo", ["reply"])


def test_a_cancel_lets_a_write_under_way_finish():
    writing = unit("RUNNING", phase=Phase.RUNNING)
    run = advanced(decision_on(sale, {"cancelled": True}, rest="SUCCESS", charge=writing, reply=unit("PENDING")))
    assert (run.states["charge"].halted, run.states["reply"].status, run.head.ended) == (True, "CANCELLED", False)


def test_a_signal_is_asked_for_when_its_reader_lacks_nothing_else_and_silence_answers():
    decision = decision_on(letter, draft=unit("SUCCESS"), send=unit("PENDING", awaiting=True), values={"draft": b"1"})
    run = advanced(decision)
    assert (run.head.status, decision.wake_at) == ("WAITING", NOW + 1000)
    run.now += 1000
    assert (advanced(decision).states["send"].phase, decision.value("approved")) == ("ready", b"false")


@pytest.mark.parametrize(("later", "status"), [(b"1", "SUCCESS"), (b"2", "PENDING")])
def test_an_answer_counts_for_the_values_that_its_reader_had(later, status):
    values = {"draft": b"1"}
    decision = decision_on(letter, draft=unit("SUCCESS"), values=values)
    assert deliver(decision, decision.plan.by_name["approved"], b"true", "ann")
    values["draft"] = later
    assert advanced(decision).states["approved"].status == status
