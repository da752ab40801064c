"""Each rung of the ladder, with no worker and no Redis."""

import pytest

from onward.coordinator import ladder
from onward.coordinator.state import Phase, StepState
from onward.flows.plan import COMPENSATE, FALLBACK, RECONCILE, RUN, UNDO, HandlerPlan, StepPlan
from onward.outcomes import Failure
from onward.statuses import Kind

FIRST, SECOND = f"{FALLBACK}:0", f"{FALLBACK}:1"


def step(*roles, retries=2, time_left=None, jitter=1, is_item=False, **options):
    """A step whose handlers all back off from 1 s up to 10 s."""
    handlers = {role: HandlerPlan(role, "default", retries, 1, 10) for role in (RUN, *roles)}
    return ladder.RetryContext(StepPlan("step", "str", handlers, **options), is_item, time_left, jitter)


def failure(kind, retry_after=None):
    return Failure(Kind(kind), "Error", "message", retry_after=retry_after)


def fail(spot, *kinds, retry_after=None, unit=None, partial=None):
    """The last move after these failures in a row."""
    for kind in kinds:
        move = ladder.fail(spot, unit or StepState(), failure(kind, retry_after), partial=partial)
        unit = move.state
    return move


def where(move):
    return move.state.status, move.state.phase, move.state.role


@pytest.mark.parametrize(
    ("role", "status"), [(RUN, "SUCCESS"), (FIRST, "DEGRADED"), (COMPENSATE, "COMPENSATED")], ids=str
)
def test_a_success_has_the_status_of_its_handler(role, status):
    move = ladder.succeed(StepState(role=role, draft="partial", error=failure("final")), b"1")
    assert (move.state.status, move.state.phase, move.state.draft, move.value) == (status, Phase.IDLE, "", b"1")
    assert (move.state.error is None) == (role == RUN)


@pytest.mark.parametrize("kind", ["transient", "timeout", "resource"])
def test_a_passing_fault_is_retried_until_the_attempts_run_out(kind):
    assert where(fail(step(), kind, kind)) == ("FAILED_RETRYABLE", Phase.DELAYED, RUN)
    assert where(fail(step(), kind, kind, kind)) == ("SKIPPED", Phase.IDLE, RUN)


@pytest.mark.parametrize("kind", ["final", "gap"])
def test_a_lasting_fault_is_not_retried(kind):
    assert where(fail(step(FIRST), kind)) == ("FAILED_RETRYABLE", Phase.READY, FIRST)


@pytest.mark.parametrize(("jitter", "delays"), [(1, [1, 2, 4, 8, 10, 10]), (0, [0.5, 1, 2, 4, 5, 5])])
def test_the_backoff_doubles_up_to_its_ceiling(jitter, delays):
    spot = step(retries=9, jitter=jitter)
    assert [fail(spot, *["transient"] * count).delay for count in range(1, 7)] == delays


@pytest.mark.parametrize("asked", [0, 0.1, 7, 10])
@pytest.mark.parametrize("failures", [1, 4])
def test_retry_after_takes_the_place_of_the_backoff(asked, failures):
    move = fail(step(FIRST, retries=9, jitter=0.3), *["resource"] * failures, retry_after=asked)
    assert (move.delay, move.state.role, move.state.phase) == (asked, RUN, Phase.DELAYED if asked else Phase.READY)


@pytest.mark.parametrize("kind", ["resource", "transient"])
def test_a_wait_beyond_max_backoff_goes_to_each_fallback_and_the_last_waits(kind):
    spot = step(FIRST, SECOND)
    moves = [fail(spot, *[kind] * count, retry_after=11) for count in (1, 2, 3)]
    assert [(move.state.role, move.delay) for move in moves] == [(FIRST, 0), (SECOND, 0), (SECOND, 11)]


@pytest.mark.parametrize(
    ("spot", "role", "kind"),
    [
        pytest.param(step(), RUN, "resource", id="no fallback"),
        pytest.param(step(COMPENSATE, repairs=True, default="1"), RUN, "resource", id="only later rungs"),
        pytest.param(step(FIRST, use_fallback=False), RUN, "resource", id="switched off"),
        pytest.param(step(FIRST, is_map=True), RUN, "resource", id="a map's list"),
        pytest.param(step(FIRST, effect=True, idempotent=True), RUN, "uncertain", id="a write in doubt"),
        *(pytest.param(step(FIRST, role), role, "resource", id=role) for role in (RECONCILE, UNDO, COMPENSATE)),
    ],
)
def test_a_wait_beyond_max_backoff_is_kept_where_no_fallback_can_take_over(spot, role, kind):
    move = fail(spot, kind, retry_after=600, unit=StepState(role=role))
    assert (move.delay, move.state.role) == (600, role)


def test_an_item_falls_back_where_its_map_does_not():
    assert fail(step(FIRST, is_map=True, is_item=True), "resource", retry_after=11).state.role == FIRST
    assert where(fail(step(FIRST, COMPENSATE, is_map=True), "final")) == ("SKIPPED", Phase.IDLE, RUN)


def test_no_retry_outlasts_the_run_unless_it_resolves_a_write():
    assert fail(step(time_left=1), "transient").state.status == "SKIPPED"
    assert fail(step(time_left=5), "resource", retry_after=6).state.status == "SKIPPED"
    assert fail(step(time_left=0.5), "resource", retry_after=0.1).delay == 0.1
    assert fail(step(time_left=0, effect=True, idempotent=True), "uncertain").delay == 1


def test_each_fallback_has_its_own_attempts_and_a_gap_hides_no_fault():
    spot = step(FIRST, SECOND, retries=1)
    assert [fail(spot, *["transient"] * count).state.role for count in range(1, 5)] == [RUN, FIRST, FIRST, SECOND]
    assert fail(spot, "final", "gap").state.error.kind == "final"
    assert fail(step(FIRST, use_fallback=False), "final").state.status == "SKIPPED"


def test_a_repair_follows_the_fallbacks_and_offers_the_draft_or_else_the_default():
    spot = step(FIRST, COMPENSATE, repairs=True, default='"usual"')
    move = fail(spot, "final", "final")
    assert (*where(move), move.value) == ("COMPENSATING", Phase.READY, COMPENSATE, b'"usual"')
    assert fail(spot, "final", "final", partial=b'"half"').value == b'"half"'
    assert fail(step(COMPENSATE, repairs=True, use_compensation=False), "final").state.status == "SKIPPED"


def test_a_clean_up_runs_after_the_step_has_ended():
    move = fail(step(COMPENSATE, aborts=True), "final")
    assert where(move) == ("FAILED_FINAL", Phase.READY, COMPENSATE)
    assert where(ladder.succeed(move.state, None)) == ("FAILED_FINAL", Phase.IDLE, COMPENSATE)


@pytest.mark.parametrize(
    ("options", "status", "draft"),
    [({}, "SKIPPED", "partial"), ({"on_final_failure": "abort", "aborts": True}, "FAILED_FINAL", "")],
)
def test_a_repair_that_gives_up_leaves_the_draft_unless_the_step_aborts(options, status, draft):
    unit = fail(step(COMPENSATE, repairs=True, **options), "final", "final", partial=b"1").state
    assert (unit.status, unit.draft, unit.stuck.kind) == (status, draft, "final")


@pytest.mark.parametrize(
    ("options", "status", "value"),
    [
        ({}, "SKIPPED", None),
        ({"default": "0"}, "SKIPPED", b"0"),
        ({"aborts": True, "default": "0"}, "FAILED_FINAL", None),
        ({"aborts": True, "is_map": True, "is_item": True}, "FAILED_FINAL", None),
        ({"aborts": True, "is_map": True, "is_item": True, "min_ok": 0.5}, "SKIPPED", None),
    ],
)
def test_the_last_rung_skips_or_aborts(options, status, value):
    move = fail(step(**options), "final")
    assert (move.state.status, move.state.aborted, move.value) == (status, status == "FAILED_FINAL", value)


def test_a_crash_runs_again_at_once_and_only_a_charged_third_is_final():
    spot, crash = step(retries=0), failure("crash")
    assert where(ladder.lose(spot, StepState(crashes=1), crash, charged=True)) == ("FAILED_RETRYABLE", Phase.READY, RUN)
    assert ladder.lose(spot, StepState(crashes=2), crash, charged=False).state.phase is Phase.READY
    assert ladder.lose(spot, StepState(crashes=2), crash, charged=True).state.status == "SKIPPED"


def test_a_write_in_doubt_never_falls_back_or_is_skipped():
    blind, idempotent = step(FIRST, effect=True), step(FIRST, effect=True, idempotent=True)
    for move in (
        fail(blind, "uncertain"),
        ladder.lose(blind, StepState(), failure("crash"), charged=False),
        fail(idempotent, "uncertain", "final"),
        fail(step(FIRST, RECONCILE, effect=True), "uncertain", "transient", "transient", "transient"),
    ):
        assert (move.state.status, move.state.aborted, move.state.error.kind) == ("FAILED_FINAL", True, "uncertain")


def test_a_reconciler_that_finds_the_write_answers_for_the_handler_that_made_it():
    spot = step(FIRST, RECONCILE, effect=True)
    for kinds, status in ((["uncertain"], "SUCCESS"), (["final", "uncertain"], "DEGRADED")):
        move = fail(spot, *kinds)
        assert where(move) == ("FAILED_RETRYABLE", Phase.READY, RECONCILE)
        assert ladder.succeed(move.state, b"1").state.status == status


@pytest.mark.parametrize(
    ("retries", "asked", "role", "delay"), [(2, None, RUN, 1), (2, 7, RUN, 7), (2, 11, FIRST, 0), (0, None, FIRST, 0)]
)
def test_a_write_that_had_not_happened_goes_on_as_its_error_asked(retries, asked, role, delay):
    spot = step(FIRST, RECONCILE, effect=True, retries=retries)
    move = ladder.not_written(spot, fail(spot, "uncertain", retry_after=asked).state)
    assert (move.state.role, move.delay) == (role, delay)


def test_an_undo_is_retried_and_leaves_the_write_standing_if_it_gives_up():
    spot, written = step(UNDO, effect=True), ladder.succeed(StepState(), b"1").state
    written.role = UNDO
    assert where(fail(spot, "transient", unit=written)) == ("SUCCESS", Phase.DELAYED, UNDO)
    stuck = fail(spot, "final", unit=written).state
    assert (stuck.status, stuck.phase, stuck.stuck.kind) == ("SUCCESS", Phase.IDLE, "final")
    assert ladder.succeed(written, None).state.status == "UNDONE"


def test_work_that_never_began_costs_no_attempt_and_stranded_work_aborts():
    move = ladder.unstart(StepState(tries=1, error=failure("timeout")), delay=3)
    assert (*where(move), move.state.tries, move.delay) == ("FAILED_RETRYABLE", Phase.DELAYED, RUN, 1, 3)
    unit = ladder.strand(step(FIRST, default="0"), StepState(), "no worker").state
    assert (unit.status, unit.aborted, unit.error.message) == ("FAILED_FINAL", True, "no worker")
