"""Large amounts of work, or of waiting, must not hold up the rest."""

import time

from onward import App, Breaker, Outcome, Retry, TransientError, each, gathered, maybe, needs
from onward.ledger.constants import READ_BYTES
from tests.support.journal import entries, folder, record, seen, switch_on, until, wait_at

app = App("backlogs")


def note(what):
    with (folder() / "order").open("a") as file:
        print(what, file=file)


def noted():
    return (folder() / "order").read_text().split() if (folder() / "order").exists() else []


@app.job()
def small(name: str, seconds: float = 0.005) -> None:
    time.sleep(seconds)
    note(name)


@app.job()
def held() -> None:
    record("call")
    wait_at("go")


@app.job(breaker=Breaker(1, reset_after=600), retry=Retry(5, backoff=0))
def flaky(n: int) -> None:
    raise TransientError("down")


wide = app.flow("wide", input=int, output=int)


@wide.step()
def numbers(count: int = wide.input) -> list[int]:
    return [*range(count)]


@wide.map()
def item(n: int = each(numbers)) -> int:
    time.sleep(0.02)
    note("item")
    return n


@wide.result()
def total(items: list[int] = needs(item)) -> int:
    return len(items)


heavy = app.flow("heavy", input=list[int], output=int)


@heavy.map()
def blob(size: int = each(heavy.input)) -> str:
    return "x" * size


@heavy.result()
def weight(blobs: list[Outcome[str]] = gathered(blob)) -> int:
    return sum(len(one.value) for one in blobs)


busy = app.flow("busy", input=None, output=float)


def branch() -> None:
    time.sleep(0.005)


BRANCHES = [busy.step(name=f"branch{number}")(branch) for number in range(2000)]


@busy.step(queue="other")
def slow() -> None:
    record("call")
    wait_at("never")


@busy.step(queue="other", deadline=1)
def join(late: Outcome[None] = maybe(slow)) -> float:
    return time.time()


@busy.result(queue="other")
def joined_at(at: float = needs(join)) -> float:
    return at


def calls_in(cluster, seconds):
    """The commands that clients send, which leaves out those of scripts."""
    with cluster.redis.monitor() as monitor:
        time.sleep(seconds)
        cluster.redis.echo("enough")
        seen = iter(monitor.next_command, None)
        sent = []
        while (command := next(seen))["command"] != "ECHO enough":
            sent += [command["command"][:60]] * (command["client_type"] != "lua")
    return [command for command in sent if not command.startswith(("CLIENT", "HELLO"))]


def test_an_idle_worker_makes_at_most_five_calls_a_second_even_with_waiters_behind_a_breaker(own_cluster, pool):
    own_cluster.start_worker(2)
    flaky.submit_many(range(2000))
    client = own_cluster.redis
    until(lambda: client.llen("backlogs:breaker:flaky.flaky:waiting") == 2000, 60)
    assert small.submit("unrelated").wait(30).status == "COMPLETED"
    calls = calls_in(own_cluster, 6)
    assert len(calls) <= 30, calls


def test_recovered_work_goes_before_the_backlog(own_cluster):
    doomed = own_cluster.start_worker(1, env={"ONWARD_LEASE": "2"})
    run = held.submit()
    seen(run, "call")
    small.submit_many({"name": "queued", "seconds": 0.03} for _ in range(2400))
    doomed.kill()
    own_cluster.start_worker(1)
    seen(run, "call", 2)
    assert len(noted()) < 400
    switch_on(run, "go")


def test_small_jobs_take_turns_with_a_large_map(own_cluster):
    own_cluster.start_worker(2)
    wide.submit(20_000)
    until(noted)
    for _ in range(5):
        before = len(noted())
        assert small.submit("small").wait(30).status == "COMPLETED"
        assert noted()[before:].index("small") < 25  # each is 20 ms


def test_low_priority_gets_a_share(own_cluster):
    small.options(priority="high").submit_many({"name": "high"} for _ in range(300))
    runs = small.options(priority="low").submit_many({"name": "low"} for _ in range(5))
    own_cluster.start_worker(1)
    assert {run.wait(30).status for run in runs} == {"COMPLETED"}
    order = noted()
    assert order[:5] == ["high"] * 5
    assert order[:100].count("low") == 5


def test_a_gather_of_large_values_is_read_in_bounded_calls(own_cluster):
    own_cluster.redis.config_set("appendonly", "no")
    own_cluster.start_worker(1)
    size, count = 2 << 20, 40
    own_cluster.redis.config_set("client-output-buffer-limit", f"normal {4 * READ_BYTES} 0 0")
    assert heavy.submit([size] * count).wait(120).value == size * count
    assert own_cluster.redis.info("stats").get("client_output_buffer_limit_disconnections", 0) == 0


def test_a_deadline_fires_while_thousands_of_steps_keep_ending(own_cluster):
    own_cluster.start_worker(2, "other")
    own_cluster.start_worker(2, "default")
    run = busy.submit(None)
    joined = until(lambda: (step := run.report().steps["join"]).has_value and step.value, 60)
    assert joined - entries(run, "call")[0]["at"] < 2.5  # the benchmark measures the 100 ms
    assert run.report().steps["branch1999"].status == "PENDING"
    run.cancel()
