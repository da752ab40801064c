"""A server that fills up, and one that makes room by evicting without saying so."""

import asyncio

import pytest
import redis

from onward import ConfigError, RedisFullError
from onward.admin.doctor import diagnose, health
from onward.admin.inner import sender_of
from onward.ledger.memory import seconds_until_full
from onward.private_redis import PrivateRedis, free_port
from tests.faults import flows
from tests.faults.flows import TARGET, app
from tests.faults.proxy import Proxy
from tests.support.cluster import Cluster
from tests.support.journal import until

MIB = 1 << 20
REFUSAL = r"has evicted keys.*noeviction.*onward doctor --resume-submits"


def finding(name):
    return next(one for one in diagnose(app) if one.name == name)


@pytest.fixture
def hiding(tmp_path):
    """A cluster behind a proxy that hides the policy and the count of evictions, and a client that goes past it."""
    with (
        PrivateRedis(tmp_path / "redis", port=(port := free_port())) as server,
        Proxy(port, hidden=("maxmemory_policy", "evicted_keys")) as proxy,
        Cluster(app, TARGET, tmp_path, url=proxy.url) as cluster,
    ):
        sender_of(app)._server_checked = False  # the module's app has met other servers
        yield cluster, redis.Redis.from_url(server.url, protocol=2)


def evict_beyond(admin, room, policy="allkeys-lru"):
    admin.config_set("maxmemory", admin.info("memory")["used_memory"] + room, "maxmemory-policy", policy)


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-lru"])
def test_a_hidden_eviction_stops_submits_with_no_worker_and_after_a_loss_of_all_data(hiding, policy):
    _, admin = hiding
    flows.echo.submit("x")
    admin.flushall()
    evict_beyond(admin, 8 * MIB, policy)
    accepted = []
    with pytest.raises(ConfigError if policy == "allkeys-lru" else (ConfigError, RedisFullError)):
        while len(accepted) < 5000:
            accepted.append(flows.echo.submit("x" * 5000))
    assert len(accepted) > 1000
    assert finding("eviction").level == "error"
    admin.config_set("maxmemory", 0)
    with pytest.raises(ConfigError, match=REFUSAL):
        asyncio.run(flows.echo.asubmit("x"))
    assert admin.exists(*(f"faults:run:{run.id}" for run in accepted)) > 0.9 * len(accepted)


def test_a_hidden_policy_is_unknown_and_submits_go_on_when_an_operator_says_so(hiding):
    cluster, admin = hiding
    worker = cluster.start_worker(1)
    assert flows.echo.submit("x").wait(30).value == "x"
    for found in (finding("eviction"), health(app)):
        assert (found.level, "policy is unknown" in found.message) == ("warning", True)

    evict_beyond(admin, 8 * MIB)
    with pytest.raises(ConfigError, match=REFUSAL):
        for _ in range(300):
            flows.echo.submit_many(["x" * 5000] * 20)
    admin.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")
    with pytest.raises(ConfigError, match=REFUSAL):
        flows.echo.submit("x")
    admin.delete("faults:flows")  # as if that had been evicted
    until(lambda: admin.hexists("faults:flows", "five") and "has evicted keys" in worker.log)
    assert (finding("eviction").level, health(app).level) == ("error", "warning")

    assert "policy is unknown" in " ".join(cluster.onward("doctor", "--resume-submits", "--json").stdout.split())
    assert flows.echo.submit("again").wait(30).value == "again"
    until(lambda: app.runs.purge() and not any(app.runs.counts().values()))
    assert worker.process.poll() is None


def test_the_count_of_evictions_gives_away_a_policy_that_was_changed_for_a_moment(own_cluster):
    own_cluster.start_worker(1)
    admin = own_cluster.redis
    until(lambda: admin.exists("faults:memory"))
    admin.set("someone else's", "x" * 4 * MIB, ex=1000)
    evict_beyond(admin, -2 * MIB, "volatile-lru")
    until(lambda: admin.info("stats")["evicted_keys"])
    with pytest.raises(ConfigError, match="set it to noeviction"):
        app.resume_submits()
    admin.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")
    until(lambda: admin.hexists("faults:config", "evicted_at"))
    with pytest.raises(ConfigError, match=REFUSAL):
        flows.echo.submit("x")
    app.resume_submits()
    assert flows.echo.submit("x").wait(30).value == "x"
    assert finding("eviction").level == "ok"


def test_the_doctor_says_when_the_server_will_be_full(own_cluster):
    own_cluster.redis.config_set("maxmemory", 200 * MIB)
    own_cluster.start_worker(1)
    assert (finding("memory").level, app.overview.memory().full_in) == ("ok", None)
    until(lambda: flows.echo.submit("x" * 100_000).wait(30) and app.overview.memory().full_in)
    found = finding("memory")
    assert (found.level, "full in about" in found.message, "runs purge" in found.message) == ("warning", True, True)


@pytest.mark.parametrize(
    ("size_at", "seconds"),
    [
        (lambda t: 500 + t % 20, None),
        (lambda t: 900 - t / 10, None),
        (lambda t: 100 + t / 36, 800 * 36),
        (lambda t: 100 + max(t - 3300, 0), 600),
        (lambda t: t / 4 if t < 3500 else 100, None),
        (lambda t: 900 if t < 3500 else t - 3400, 800),
    ],
    ids=["steady", "falling", "slow", "sudden", "purged", "rising after a purge"],
)
def test_the_forecast(size_at, seconds):
    assert seconds_until_full([(t, size_at(t)) for t in range(0, 3601, 5)], 1000) == pytest.approx(seconds)
