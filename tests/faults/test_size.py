"""Long flows, wide flows, large values and many of everything at once."""

import pytest

from onward import App, DefinitionError
from tests.faults import large
from tests.faults.large import app  # noqa: F401
from tests.support.journal import folder, until

TARGET = "tests.faults.large:app"
# The benchmark holds scripts to 50 ms. SLOWLOG measures the wall, so a busy machine needs slack;
# a script that handled all 20,000 at once would still be far over this.
SLOW_SCRIPT_MS = 200


def cost_and_largest_message(cluster, flow, value, wanted, commands=("hset", "lpush", "rpush")):
    sizes = folder() / "message sizes"
    sizes.write_text("")
    cluster.redis.config_resetstat()
    assert flow.submit(value).wait(120).value == wanted
    stats = cluster.redis.info("commandstats")
    return sum(stats[f"cmdstat_{command}"]["calls"] for command in commands), max(map(int, sizes.read_text().split()))


def test_messages_stay_small_and_cost_is_linear(own_cluster):
    for worker in [own_cluster.start_worker(1, queue, wait=False) for queue in "ab"]:
        worker.ready()
    short, long = (cost_and_largest_message(own_cluster, flow, 0, n) for n, flow in large.chains.items())
    # Items are written in batches whose size depends on timing, but each is read by itself.
    few, many = (
        cost_and_largest_message(own_cluster, flow, [0] * 1000, [n] * 1000, ["hget"])
        for n, flow in large.stages.items()
    )
    for (small_cost, small_size), (big_cost, big_size) in ((short, long), (few, many)):
        assert big_cost < 12 * small_cost
        assert big_size < small_size + 20 < 2500


def test_what_is_past_a_limit_fails_its_step_and_not_the_worker(own_cluster):
    worker = own_cluster.start_worker(1)
    children = worker.children()
    assert "over the limit of 32 MiB" in large.text_of.submit(33 << 20).wait(60).steps["text_of"].error.message
    assert "limit of 1,000,000 a map" in large.counted.submit(1_000_001).wait(60).steps["same"].error.message

    run = large.verbose.submit()
    step = run.wait(60).steps["verbose"]
    assert (step.attempts, len(step.history())) == (41, 20)
    client = own_cluster.redis
    assert sum(client.memory_usage(key, samples=0) for key in client.keys(f"large:run:{run.id}*")) < 500_000
    assert worker.children() == children
    assert len(worker.log) < 500_000


def test_a_flow_takes_ten_thousand_steps_and_no_more():
    flow = App("limits").flow("long", input=int, output=int)

    def step() -> int:
        return 0

    for index in range(10_000):
        flow.step(name=f"step{index}")(step)
    with pytest.raises(DefinitionError, match="limit of 10,000 steps"):
        flow.step(name="one_more")(step)


def count(cluster, status):
    return cluster.redis.zcard(f"large:runs:sleeper:{status}")


def test_twenty_thousand_attempts_and_leases_expire_together_in_bounded_scripts(own_cluster):
    client, total = own_cluster.redis, 20_000
    client.config_set("appendonly", "no")
    client.config_set("slowlog-log-slower-than", SLOW_SCRIPT_MS * 1000)
    own_cluster.pool = "async"
    doomed = own_cluster.start_worker(6)
    runs = large.sleeper.submit_many(range(total))
    until(lambda: count(own_cluster, "RUNNING") == total, 90)
    assert runs[0].cancel()  # has the worker search its sessions
    until(lambda: sum(client.hlen(session) - 1 for session in client.keys("large:session:*")) == total - 1)
    (folder() / "awake").touch()
    own_cluster.start_worker(2)
    doomed.kill()
    for first in range(0, total, 1000):
        client.zadd("large:leases", {f"{number}@gone": 0 for number in range(first, first + 1000)})

    until(lambda: count(own_cluster, "COMPLETED") == total - 1, 150)
    assert [run.report().value for run in runs[1::1000]] == [*range(1, total, 1000)]
    until(lambda: client.zcard("large:leases") == 1)
    own_cluster.assert_no_leaks()
    assert [entry for entry in client.slowlog_get() if entry["command"].startswith(b"FCALL")] == []
