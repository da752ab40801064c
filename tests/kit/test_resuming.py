"""The journal and the wait, used directly by handlers, and the permit that a waiting step keeps."""

import json
from datetime import timedelta

import pytest

from onward import App, FinalError, Limit, Retry, TransientError, each, needs
from onward.admin.inner import runtime_of
from onward.client.report import state_of
from onward.errors import StepCancelled, UnavailableError
from onward.flows.children import child_runs
from onward.flows.resuming import Wait, resumable
from onward.ledger.constants import READ_BYTES
from onward.ledger.journals import read_journal
from onward.testing import Kit

app = App("resuming")
HOUR = 3600
calls = []  # what the next calls of `scripted` do


@pytest.fixture
def kit():
    calls.clear()
    with Kit(app) as entered:
        yield entered


def note(*values, reset=False):
    for value in values:
        resumable().journal.append(json.dumps(value).encode(), reset=reset)


def noted():
    return [json.loads(entry) for entry in resumable().journal.read()]


@app.job(retry=Retry(1, backoff=0))
def scripted() -> list:
    if calls:
        calls.pop(0)()
    return noted()


def noting(*values, then, **options):
    def call():
        note(*values, **options)
        raise then

    return call


def test_entries_outlive_waits_failures_and_replays(kit):
    calls.extend([noting(1, "é", then=Wait()), noting(2, then=TransientError()), noting(3, then=FinalError())])
    run = scripted.submit()
    assert run.wait(settled=True).steps["scripted"].attempts == 2
    calls.append(lambda: note("with the success"))
    assert run.replay().wait().value == [1, "é", 2, 3]
    assert len(read_journal(runtime_of(app).ledger, f"{run.id}|scripted")) == 5


def test_a_reset_leaves_nothing_of_the_earlier_entries(kit):
    calls.extend([noting(1, 2, 3, then=Wait()), noting(4, reset=True, then=Wait()), noting(5, then=Wait())])
    assert scripted.submit().wait().value == [4, 5]


def test_only_flushed_entries_survive_a_crash(kit):
    calls.append(lambda: (note(1), resumable().journal.flush(), note(2)))
    kit.fail(scripted, "crash", times=1, applied=True)
    assert scripted.submit().wait().value == [1]


def test_a_write_whose_reply_is_lost_or_that_arrives_again_late_counts_once(kit, monkeypatch):
    ledger, sent = runtime_of(app).ledger, []
    run = ledger.run

    def lose_first_reply(transition, *args, **options):
        reply = run(transition, *args, **options)
        if transition == "append":
            sent.append(args)
            if len(sent) == 1:
                raise UnavailableError("no reply")
        return reply

    def call():
        journal = resumable().journal
        note(1, reset=True)
        with pytest.raises(UnavailableError):
            journal.flush()
        note(2)
        journal.flush()
        note(3)
        journal.flush()
        assert run("append", *sent[0]) == 1
        note(4)
        raise Wait

    monkeypatch.setattr(ledger, "run", lose_first_reply)
    calls.append(call)
    assert scripted.submit().wait().value == [1, 2, 3, 4]


def test_an_attempt_that_has_lost_its_step_adds_nothing(kit):
    earlier = []

    def write_as_the_earlier_attempt():
        earlier[0].append(b"1")
        with pytest.raises(StepCancelled):
            earlier[0].flush()

    calls.extend([lambda: earlier.append(resumable().journal), write_as_the_earlier_attempt])
    kit.fail(scripted, "crash", times=1, applied=True)
    assert (scripted.submit().wait().value, calls) == ([], [])


def test_many_and_large_entries_are_read_in_bounded_pages(kit, monkeypatch):
    large = "x" * (READ_BYTES // 2)
    calls.extend([noting(*[large] * 5, *range(5000), then=Wait()), noting(then=FinalError())])
    run = scripted.submit()
    run.wait()
    ledger, sizes = runtime_of(app).ledger, []
    real = ledger.run

    def measure(*args):
        reply = real(*args)
        sizes.append(sum(len(entry or b"") for entry in reply))
        return reply

    monkeypatch.setattr(ledger, "run", measure)
    entries = read_journal(ledger, f"{run.id}|scripted")
    monkeypatch.undo()
    assert list(map(json.loads, entries)) == [*[large] * 5, *range(5000)]
    assert max(sizes) < READ_BYTES + len(large) and len(sizes) < 20


counting = app.flow("counting", input=list[int], output=list[list[int]])


@counting.map()
def count(to: int = each(counting.input)) -> list[int]:
    if len(so_far := noted()) == to:
        return so_far
    note(to)
    raise Wait(seconds=HOUR, reason="counts")


@counting.result()
def counted(numbers: list[list[int]] = needs(count)) -> list[list[int]]:
    return numbers


def test_each_item_has_its_own_journal_and_its_own_time(kit):
    began = kit.now
    assert counting.submit([1, 3, 0]).wait().value == [[1], [3, 3, 3], []]
    assert timedelta(hours=3) <= kit.now - began < timedelta(hours=3, seconds=1)


def test_a_wait_for_a_time_shows_its_reason_and_is_cancelled_with_no_further_call(kit):
    calls.append(noting(then=Wait(seconds=HOUR, reason="sleeps")))
    run = scripted.submit()
    kit.advance(60)
    assert "sleeps" in run.report().steps["scripted"].waiting
    run.cancel()
    assert (run.wait(settled=True).status, len(kit.calls(scripted))) == ("CANCELLED", 1)


@app.job()
def nap(seconds: int) -> int:
    if not noted():
        note("asleep")
        raise Wait(seconds=seconds)
    return seconds


racing = app.flow("racing", input=dict, output=bool)
go = racing.signal("go", bool, timeout=1, default=False)


@racing.step()
def racer(awaited: dict = racing.input) -> None:
    if not noted():
        note("started")
        graph, naps = nap.graph, awaited.pop("naps", ())
        children = [child_runs().start(f"{hours}", graph, graph.encode_input(hours * HOUR)).id for hours in naps]
        raise Wait(children=children, **awaited)


racer.children = [nap.graph]


@racing.result()
def raced(_: None = needs(racer), yes: bool = needs(go)) -> bool:
    return yes


@pytest.mark.parametrize(
    ("awaited", "signalled_at", "hours"),
    [
        ({"naps": [2, 4]}, 1, 4),
        ({"naps": [2, 4], "any_child": True}, 1, 2),
        ({"naps": [2, 4], "seconds": 3 * HOUR}, 1, 3),
        ({"naps": [2], "seconds": 3 * HOUR, "signal": "go"}, 5, 2),
        ({"naps": [4], "seconds": 3 * HOUR, "signal": "go"}, 1, 1),
        ({"seconds": 3 * HOUR, "signal": "go"}, 5, 3),
        ({"signal": "go"}, 5, 5),
        ({"signal": "go"}, 0, 0),
    ],
)
def test_the_first_of_a_time_children_and_a_signal_ends_a_wait(kit, awaited, signalled_at, hours):
    began, run = kit.now, racing.submit(awaited)
    if signalled_at:
        kit.advance(signalled_at * HOUR)
    run.signal("go", True)
    kit.advance(9 * HOUR)
    report = run.wait(settled=True)
    woken = state_of(report.steps["racer"]).started / 1000 - began.timestamp()
    assert (report.has_value, len(kit.calls(racer)), round(woken)) == (True, 2, hours * HOUR)


def test_a_run_that_waits_only_for_a_signal_is_waiting_and_can_be_cancelled(kit):
    asking, busy = racing.submit({"signal": "go", "seconds": HOUR}), racing.submit({"signal": "go", "naps": [1]})
    kit.advance(1)
    assert (asking.report().status, busy.report().status) == ("WAITING", "RUNNING")
    asking.cancel()
    kit.advance(2 * HOUR)
    assert (asking.report().status, [call.run_id for call in kit.calls(racer)].count(asking.id)) == ("CANCELLED", 1)


def test_a_wait_for_an_unknown_signal_fails(kit):
    assert "cannot wait for the signal 'og'" in str(racing.submit({"signal": "og"}).wait().steps["racer"].error)


def one_at_a_time(name, *, is_map):
    flow = app.flow(name, input=list[int], output=bool, timeout=5 * HOUR)

    def whole(seconds: list[int] = flow.input) -> int:
        return seconds[0]

    def item(seconds: int = each(flow.input)) -> int:
        return seconds

    declare = flow.child_map if is_map else flow.child
    step = declare(nap, name="step", limit=Limit(concurrency=1))(item if is_map else whole)

    @flow.result()
    def done(_: object = needs(step)) -> bool:
        return True

    return flow


LIMITED = [one_at_a_time("single", is_map=False), one_at_a_time("mapped", is_map=True)]


@pytest.mark.parametrize("flow", LIMITED, ids=["step", "map"])
@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("success", "COMPLETED"),
        ("crash", "COMPLETED"),
        ("crashes", "FAILED"),
        ("failure", "FAILED"),
        ("cancel", "CANCELLED"),
        ("timeout", "FAILED"),
    ],
)
def test_a_child_step_keeps_its_permit_until_it_ends_in_any_way(kit, flow, ending, status):
    def counts():
        return next((one.running, one.waiting) for one in app.limits() if f"{flow.graph.name}.step" in one.steps)

    first = flow.submit([9 * HOUR if ending == "timeout" else 2 * HOUR])
    kit.advance(HOUR)
    second = flow.submit([1])
    kit.advance(60)
    assert (counts(), second.report().steps["step"].children) == ((1, 1), [])
    if ending == "cancel":
        first.cancel()
    elif ending == "failure":
        kit.fail(nap, times=1)
    elif ending.startswith("crash"):
        kit.fail(f"{flow.graph.name}.step", "crash", times=1 if ending == "crash" else 3)
    assert first.wait(settled=True).status == status
    second.wait(settled=True)
    assert counts() == (0, 0)
    kit.restore()
    assert flow.submit([1]).wait().value
