"""A worker is cut off from Redis for longer than its lease, and comes back. And processes that crash in a crowd."""

import asyncio
import time

import pytest

from onward import App, Limit
from tests.faults.flows import die
from tests.faults.proxy import Proxy
from tests.support.journal import entries, folder, record, seen, switch_on, until, wait_at

app = App("blips")
SHORT = {"ONWARD_LEASE": "2"}


@app.job(limit=Limit(concurrency=1))
def long_step() -> None:
    record("call")
    try:
        wait_at("go")
    finally:
        record("ended")


async def until_open(gate):
    while not (folder() / gate).exists():
        await asyncio.sleep(0.2)


@app.job(effect=True)
async def pay(n: int) -> int:
    record("written")
    await until_open("all go")
    return n


@app.job()
async def patient(n: int) -> int:
    record("call")
    await until_open("poison" if n < 0 else "all go")
    return die() if n < 0 else n


@app.job()
def quick() -> None: ...


@pytest.fixture
def proxy(own_cluster):
    with Proxy(own_cluster.server.port) as proxy:
        yield proxy


def start_behind(proxy, cluster, processes=1, **env):
    return cluster.start_worker(processes, env=SHORT | env | {"ONWARD_REDIS_URL": proxy.url})


def count(cluster, flow, status):
    return cluster.redis.zcard(f"blips:runs:{flow}:{status}")


def test_a_step_that_was_given_to_another_stops_when_its_worker_is_back(own_cluster, pool, proxy):
    cut_off = start_behind(proxy, own_cluster)
    run = long_step.submit()
    first = seen(run, "call")
    own_cluster.start_worker(1, env=SHORT)
    proxy.cut()
    seen(run, "call", 2)
    proxy.is_cut, back_at = False, time.time()
    ended = seen(run, "ended")
    assert ended["pid"] == first["pid"]
    assert ended["at"] - back_at < 3  # the benchmark measures the 1 s
    run.cancel()
    seen(run, "ended", 2)
    assert "Traceback" not in cut_off.log


def test_blips_never_fail_a_healthy_job(own_cluster, proxy):
    start_behind(proxy, own_cluster)
    own_cluster.start_worker(1, "elsewhere", env=SHORT)
    run = long_step.submit()
    for call in range(1, 5):
        seen(run, "call", call)
        proxy.cut()
        until(lambda: run.report().steps["long_step"].status != "RUNNING")
        proxy.is_cut = False
    switch_on(run, "go")
    report = run.wait(30)
    assert (report.status, report.steps["long_step"].attempts) == ("COMPLETED", 1)


def test_a_workers_own_results_settle_its_writes(own_cluster, proxy):
    own_cluster.pool = "async"
    start_behind(proxy, own_cluster)
    runs = pay.submit_many(range(1000))
    until(lambda: count(own_cluster, "pay", "RUNNING") == 1000 and entries(runs[-1]))
    own_cluster.start_worker(1, env=SHORT)
    proxy.cut()
    until(lambda: any(own_cluster.redis.hexists(key, "lost_at") for key in own_cluster.redis.keys("blips:session:*")))
    (folder() / "all go").touch()
    proxy.is_cut = False
    assert [run.wait(30).value for run in runs] == [*range(1000)]
    assert {len(entries(run)) for run in runs} == {1}
    assert not app.dead_letters.list()
    own_cluster.assert_no_leaks()


def test_bystanders_of_a_crash_start_again_together_while_the_culprit_is_found(own_cluster):
    own_cluster.pool = "async"
    own_cluster.start_worker(1)
    culprit, *bystanders = patient.submit_many(range(-1, 300))
    seen(bystanders[-1], "call")
    (folder() / "poison").touch()
    assert quick.submit().wait(30).status == "COMPLETED"
    for run in bystanders:
        seen(run, "call", 2, timeout=60)  # although none has ended
    assert culprit.wait(60).steps["patient"].error.kind == "crash"
    (folder() / "all go").touch()
    assert {run.wait(60).steps["patient"].attempts for run in bystanders} == {1}
    own_cluster.assert_no_leaks()
