"""An error in the middle of a sweep loses nothing, and the audit mends what was lost all the same."""

import pytest

from onward import App, Limit, Retry, TransientError, each, needs
from onward.flows.resuming import Wait
from tests.support.journal import record, seen, until, wait_at

app = App("audit")


@app.job()
def echo(n: int) -> int:
    return n


@app.job(retry=Retry(1, backoff=7))
def second_time() -> None:
    if record("call") == 1:
        raise TransientError("not yet")


@app.job(queue="doomed")
def held() -> None:
    if record("call") == 1:
        wait_at("never")


@app.job(limit=Limit(name="slow", rate="1/h"))
def limited() -> None: ...


batch = app.flow("batch", input=list[int], output=list[int])


@batch.map(concurrency=1, retry=Retry(1, backoff=7))
def item(n: int = each(batch.input)) -> int:
    if record("call") == 1 and n == 0:
        raise TransientError("not yet")
    return n


@batch.result()
def items(done: list[int] = needs(item)) -> list[int]:
    return done


asking = app.flow("asking", input=None, output=bool)
approved = asking.signal("approved", bool, timeout=5, default=False)


@asking.result()
def answer(yes: bool = needs(approved)) -> bool:
    return yes


listening = app.flow("listening", input=None, output=bool)
never = listening.signal("never", bool, timeout=0.1, default=False)


@listening.step()
def listen() -> None:
    if record("call") == 1:
        raise Wait(signal="never", seconds=7)


@listening.result()
def heard(yes: bool = needs(never), _: None = needs(listen)) -> bool:
    return yes


@pytest.mark.parametrize("key", ["ready:default:normal", "ready", "queue:default\x06\x169"])
def test_an_error_in_a_sweep_is_logged_and_loses_nothing(own_cluster, key):
    worker, client = own_cluster.start_worker(1, "other"), own_cluster.redis
    runs = [echo.options(delay=0.5).submit(n) for n in range(20)]
    client.set(f"audit:{key}", "of the wrong type")
    until(lambda: "WRONGTYPE" in worker.log)
    client.delete(f"audit:{key}")
    own_cluster.start_worker(1)
    assert [run.wait(30).value for run in runs] == [*range(20)]


def test_the_audit_mends_steps_that_have_no_timer_entry_or_owner(own_cluster):
    client = own_cluster.redis
    first, doomed = own_cluster.start_worker(2, "default"), own_cluster.start_worker(1, "doomed")
    assert limited.submit().wait(30).status == "COMPLETED"
    waiter, owned = limited.submit(), held.submit()
    until(lambda: client.exists("audit:limit:slow:waiting"))
    seen(owned, "call")
    runs = [second_time.submit(), batch.submit([0, 1, 2]), asking.submit(None), echo.options(delay=5).submit(1)]
    runs.append(listening.submit(None))
    until(lambda: sum(timer.startswith(b"unit|") for timer in client.zrange("audit:due", 0, -1)) == 3)
    until(lambda: runs[2].report().status == "WAITING")
    first.kill()
    doomed.kill()
    runs += [echo.submit(2), waiter, owned]
    for pattern in ("due", "ready*", "queue:*", "session*", "leases", "workers", "limit*"):
        client.delete(*client.keys(f"audit:{pattern}"))

    worker = own_cluster.start_worker(2, env={"ONWARD_GRACE": "0"})
    assert {run.wait(30).has_value for run in runs} == {True}
    assert all(run.id in worker.log for run in runs)
    assert "the audit mended" in worker.log
    own_cluster.assert_no_leaks()


def test_the_audit_finds_a_lost_entry_on_a_queue_that_is_never_empty(own_cluster):
    client, key = own_cluster.redis, "audit:ready:default:normal"
    lost = echo.submit(0)
    worker = own_cluster.start_worker(1, "other")

    def is_mended_behind_a_newer_entry():
        echo.submit(1).cancel()
        client.ltrim(key, -1, -1)
        return lost.id in worker.log

    until(is_mended_behind_a_newer_entry)
