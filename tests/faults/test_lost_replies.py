"""A call whose reply is lost is sent again, and gives the answer that its first copy had."""

import re
from datetime import UTC, datetime

import pytest

from onward import App, FinalError, needs
from onward.agents import Evidence, merge
from onward.client.bulk import replay_letters
from tests.faults.proxy import Proxy
from tests.support.journal import record, until
from tests.support.runs import in_status, letters
from tests.support.script import calls, settle

app = App("lost-replies")


@pytest.fixture(scope="module")
def pool():
    return "prefork"


asking = app.flow("asking", input=None, output=bool)
approved = asking.signal("approved", bool)


@asking.result()
def answer(yes: bool = needs(approved)) -> bool:
    return yes


@app.job()
def failing() -> None:
    record()
    raise FinalError("no use")


@app.job()
def disputed() -> int:
    fields = {"claim": "price", "observed_at": datetime(2025, 1, 1, tzinfo=UTC)}
    return len(merge(Evidence(artifact_id=name, source=name, value=name, **fields) for name in "ab").facts)


@app.job()
def nightly() -> None: ...


app.schedule("nightly", run=nightly, cron="0 3 29 2 *", overlap="allow")


@pytest.fixture(scope="module", autouse=True)
def no_ticks(cluster):
    app.schedules.pause("nightly")


class LosingProxy(Proxy):
    """Loses the reply to the first call that changes a run, and what follows on its connection."""

    def __init__(self, port, *, hangs_up, meanwhile=lambda: None):
        self.hangs_up, self.meanwhile = hangs_up, meanwhile
        self.doomed, self.lost = None, False
        super().__init__(port)

    def _pump(self, source, sink, is_reply):
        super()._pump(_Watched(self, source, sink), sink, is_reply)


class _Watched:
    def __init__(self, proxy, source, sink):
        self.proxy, self.source, self.sink = proxy, source, sink

    def recv(self, size):
        proxy, data = self.proxy, self.source.recv(size)
        if proxy.doomed is None and re.search(rb"_(commit|cancel|configure|trigger_schedule)\r\n", data):
            proxy.doomed = self.sink
        elif self.source is proxy.doomed and data:
            proxy.meanwhile()
            proxy.lost = True
            return b"" if proxy.hangs_up else self.recv(size)
        return data


@pytest.fixture
def losing(cluster):
    """Gives an app on which the next change of a run loses its reply."""
    proxies = []

    def connect(hangs_up=True, **options):
        proxies.append(LosingProxy(cluster.server.port, hangs_up=hangs_up, **options))
        return App("lost-replies", proxies[-1].url)

    yield connect
    for proxy in proxies:
        proxy.__exit__()
        assert proxy.lost


@pytest.mark.parametrize("hangs_up", [True, False], ids=["the connection breaks", "the call times out"])
def test_a_signal(losing, hangs_up):
    run = asking.submit(None)
    in_status(run)
    assert losing(hangs_up).run(run.id).signal("approved", True)
    assert settle(run).value and not run.signal("approved", True)


def test_a_ruling(losing):
    run = disputed.submit()
    in_status(run)
    assert losing().run(run.id).signal("conflict:price", "a")
    assert settle(run).value == 1


def test_a_cancel(losing):
    run = asking.submit(None)
    assert losing().run(run.id).cancel()
    assert settle(run).status == "CANCELLED" and not run.cancel()


def test_a_cancel_does_not_hit_a_replay_that_came_in_between(losing):
    run = asking.submit(None)
    assert losing(meanwhile=lambda: settle(run) and run.replay()).run(run.id).cancel()
    in_status(run)
    assert run.cancel()


@pytest.mark.parametrize("from_step", [None, "failing"])
def test_a_replay_runs_once_even_if_it_has_failed_again_by_then(losing, from_step):
    run = failing.submit()
    settle(run)
    losing(meanwhile=lambda: settle(run)).run(run.id).replay(from_step=from_step)
    assert (settle(run).status, calls(run, "failing")) == ("FAILED", 2)


def test_the_replay_of_a_letter_is_counted_as_done(losing):
    run = failing.submit()
    (letter,) = until(lambda: letters(app, run))
    progress = replay_letters(losing(), [letter.id])
    assert (progress.done, progress.passed, settle(run).status, calls(run, "failing")) == (1, 0, "FAILED", 2)


def test_a_discard(losing):
    run = failing.submit()
    (letter,) = until(lambda: letters(app, run))
    losing().dead_letters.discard(letter.id)
    assert ([note.action for note in app.runs.detail(run.id).notes], letters(app, run)) == (["discarded"], [])


def test_a_trigger_starts_one_run_although_another_came_in_between(losing):
    others = []
    own = losing(meanwhile=lambda: others.append(app.schedules.trigger("nightly"))).schedules.trigger("nightly")
    assert {run.id for run in app.runs.list(flow="nightly").runs} == {own.id, others[0].id}
    assert own != others[0]


def test_a_pause_does_not_undo_the_resume_that_came_in_between(losing):
    losing(meanwhile=lambda: app.policy.resume("flow", "nightly")).policy.pause("flow", "nightly")
    assert not app.policy.paused()
