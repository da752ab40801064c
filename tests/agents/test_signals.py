"""Signals: values that come from outside a run."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

from onward import App, FinalError, InputError, NotFoundError, Outcome, maybe, needs, one_of
from tests.support.journal import events, is_on, record, seen, switch_on, wait_at
from tests.support.runs import in_status, letters, statuses, switch_off

app = App("signals")


class Approval(BaseModel):
    by: str
    amount: int


ANN = Approval(by="ann", amount=5)

refund = app.flow("refund", input=bool, output=str)
approval = refund.signal("approval", Approval)


@refund.step(effect=True)
def reserve(held: bool = refund.input) -> int:
    record()
    if held:
        wait_at("go")
    return 1


@reserve.undo()
def release(_: int) -> None:
    record("release")


@refund.result()
def pay(_: int = needs(reserve), word: Approval = needs(approval)) -> str:
    record()
    if is_on("broken"):
        raise FinalError("the till is broken")
    return f"{word.by} {word.amount}"


def hurried(name, **options):
    flow = app.flow(name, input=None, output=str)
    answer = flow.signal("answer", str, timeout=0.3, **options)

    @flow.result()
    def said(word: str = needs(answer)) -> str:
        return word

    return flow, answer


strict, _ = hurried("strict")
lenient, _ = hurried("lenient", default="no")
deputised, deputy_answer = hurried("deputised")


@deputy_answer.fallback()
def deputy() -> str:
    record("deputy")
    wait_at("go")
    return "the deputy's yes"


optional = app.flow("optional", input=None, output=str)
comment = optional.signal("comment", str, timeout=0.3)


@optional.step()
def draft() -> None:
    record()
    wait_at("go")


@optional.result()
def publish(_: None = needs(draft), note: Outcome[str] = maybe(comment)) -> str:
    return note.value if note.ok else note.error.kind


expense = app.flow("expense", input=int, output=str)
consent = expense.signal("consent", str)


def is_large(amount: int = expense.input) -> bool:
    return amount > 100


@expense.step(when=is_large)
def reviewed(word: str = needs(consent)) -> str:
    return word


@expense.step(when=lambda amount=expense.input: amount <= 100)
def waved() -> str:
    return "waved through"


@expense.result()
def booked(how: str = one_of(reviewed, waved)) -> str:
    return how


@pytest.mark.usefixtures("cluster")
class TestOnSharedWorkers:
    def test_waiting_runs_hold_no_worker(self):
        runs = refund.submit_many([False] * 20)  # far more than there are processes
        for run in runs:
            assert in_status(run).steps["approval"].waiting == "waits for its signal"
        assert expense.submit(1).wait(20).value == "waved through"
        assert all(run.signal("approval", ANN) for run in runs)
        reports = [run.wait(20) for run in runs]
        assert {(report.status, report.value, report.trusted) for report in reports} == {("COMPLETED", "ann 5", True)}

    def test_a_signal_may_come_before_it_is_awaited(self):
        run = refund.submit(True)
        seen(run, "reserve")
        assert run.signal("approval", {"by": "bob", "amount": 7})
        assert run.report().status == "RUNNING"
        switch_on(run, "go")
        assert run.wait(20).value == "bob 7"

    def test_a_signal_does_not_start_a_delayed_run(self):
        run = refund.options(delay=3600).submit(False)
        assert run.signal("approval", ANN)
        assert expense.submit(1).wait(20).has_value
        assert (run.report().status, events(run)) == ("PENDING", [])
        run.cancel()

    def test_only_one_of_many_counts(self):
        run = refund.submit(False)
        in_status(run)
        with ThreadPoolExecutor(8) as threads:
            counted = list(threads.map(lambda n: run.signal("approval", Approval(by="x", amount=n)), range(8)))
        assert counted.count(True) == 1
        assert run.wait(20).value == f"x {counted.index(True)}"
        assert not run.signal("approval", ANN)
        assert events(run) == ["reserve", "pay"]

    @pytest.mark.parametrize("has_code", [True, False])
    def test_a_bad_signal_is_refused_and_the_run_waits_on(self, cluster, has_code):
        run = (app if has_code else App("signals", cluster.url)).run(refund.submit(False).id)
        with pytest.raises(InputError, match="amount"):
            run.signal("approval", {"by": "ann", "amount": "lots"})
        with pytest.raises(NotFoundError, match="'approval'"):
            run.signal("aproval", ANN)
        with pytest.raises(NotFoundError, match="no signal 'pay'"):
            run.signal("pay", "forged")
        in_status(run)
        assert run.signal("approval", {"by": "ann", "amount": 5})
        assert run.wait(20).value == "ann 5"

    def test_a_timeout_fails_the_run_and_a_replay_asks_again(self):
        run = strict.submit(None)
        report = run.wait(20, settled=True)
        assert (report.status, report.blockers) == ("FAILED", ["answer"])
        assert report.steps["answer"].error.kind == "timeout"
        assert not run.signal("answer", "too late")
        (letter,) = letters(app, run)
        app.policy.set("strict.answer", timeout=600)
        try:
            app.dead_letters.replay(letter.id)
            in_status(run)
            assert run.signal("answer", "yes")
            assert (run.wait(20).status, run.report().value) == ("COMPLETED", "yes")
        finally:
            app.policy.unset("strict.answer")

    def test_a_timeout_takes_the_default(self):
        report = lenient.submit(None).wait(20)
        assert (report.status, report.value, report.gaps, report.trusted) == ("PARTIAL", "no", ["answer"], False)

    def test_a_timeout_takes_the_fallback(self):
        run = deputised.submit(None)
        seen(run, "deputy")
        assert not run.signal("answer", "too late")
        assert run.report().status == "RUNNING"
        switch_on(run, "go")
        report = run.wait(20)
        assert (report.status, report.value) == ("COMPLETED_WITH_DEGRADATION", "the deputy's yes")

    def test_the_timeout_starts_when_the_signal_is_awaited(self):
        run = optional.submit(None)
        seen(run, "draft")
        lenient.submit(None).wait(20)  # takes as long as the timeout
        assert run.report().steps["comment"].status == "PENDING"
        switch_on(run, "go")
        assert (run.wait(20).value, run.report().gaps) == ("timeout", ["comment"])

    def test_nobody_is_asked_behind_a_false_when(self):
        report = expense.submit(5).wait(20)
        assert (report.status, report.value, report.trusted) == ("COMPLETED", "waved through", True)
        assert statuses(report)["consent"] == statuses(report)["reviewed"] == "NOT_TAKEN"
        run = expense.submit(500)
        in_status(run)
        run.signal("consent", "fine")
        assert run.wait(20).value == "fine"

    def test_a_waiting_run_is_cancelled_undone_and_replayed(self):
        run = refund.submit(False)
        in_status(run)
        assert run.cancel()
        assert run.wait(20, settled=True).status == "CANCELLED"
        assert not run.signal("approval", ANN)
        in_status(run.replay())
        assert run.signal("approval", ANN)
        assert run.wait(20).value == "ann 5"
        assert events(run) == ["reserve", "release", "reserve", "pay"]

    def test_a_replay_keeps_a_signal_that_came(self):
        run = refund.submit(False)
        switch_on(run, "broken")
        run.signal("approval", ANN)
        assert run.wait(20, settled=True).status == "FAILED"
        switch_off(run, "broken")
        assert run.replay().wait(20).value == "ann 5"


def test_waiting_outlives_the_workers_and_redis(own_cluster):
    worker = own_cluster.start_worker(1)
    run = refund.submit(False)
    in_status(run)
    worker.kill()
    own_cluster.server.stop()
    own_cluster.server.start()
    assert run.report().status == "WAITING"
    assert run.signal("approval", ANN)
    own_cluster.start_worker(1)
    assert run.wait(30).value == "ann 5"
    assert events(run) == ["reserve", "pay"]
