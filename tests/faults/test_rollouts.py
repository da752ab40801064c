"""The newest release that has a live worker decides, also after Redis has lost everything."""

import asyncio

import pytest

from onward import App
from onward.admin.doctor import health
from onward.ledger.purging import Purged
from tests.faults import rollout
from tests.faults.rollout import app
from tests.support.cluster import attach
from tests.support.journal import until

TARGET = "tests.faults.rollout:app"
OLD = {"schedules": ["of-old"], "timeout": 100, "retries": 4, "keep": 1000, "letter_job": False}
NEW = {"schedules": ["of-new"], "timeout": 200, "retries": 9, "keep": 2000, "letter_job": True}


class Site:
    def __init__(self, cluster):
        self.cluster, self.operator = cluster, App("rollout")
        attach(self.operator, cluster.url)

    def start(self, release, *, file=True, **env):
        wanted = NEW if release == "new" else OLD
        env = {"ROLLOUT": release, "ONWARD_KEEP_COMPLETED": str(wanted["keep"]), "ONWARD_LEASE": "2"} | env
        if file:
            path = self.cluster.folder / f"{release}.toml"
            table = "[report]" if release == "other" else "[invoice]\nconcurrency = 3"
            path.write_text(f"{table}\nmax_retries = {wanted['retries']}")
            env["ONWARD_POLICY_FILE"] = str(path)
        return self.cluster.start_worker(1, env=env)

    def in_force(self):
        keep, letter_job = self.cluster.redis.hmget("rollout:config", "keep_completed", "letter_job")
        policy = {one.key: one.value for one in self.operator.policy.show() if one.target == "invoice.invoice"}
        return {
            "schedules": [one.name for one in self.operator.schedules.list()],
            "timeout": policy.get("timeout"),
            "retries": policy.get("max_retries"),
            "keep": int(keep or 0) // 1000,
            "letter_job": bool(letter_job),
        }


@pytest.fixture
def site(own_cluster):
    return Site(own_cluster)


def test_an_old_worker_that_restarts_last_changes_nothing_and_a_rollback_takes_effect_by_itself(site):
    old = site.start("old")
    assert site.in_force() == OLD
    new = site.start("new")
    assert site.in_force() == NEW
    assert old.stop() == 0
    old = site.start("old")
    app.announce()  # this process has the old code too
    assert site.in_force() == NEW

    assert new.stop() == 0
    until(lambda: site.in_force() == OLD)
    new = site.start("new")
    assert site.in_force() == NEW
    new.kill()
    until(lambda: site.in_force() == OLD)
    assert "Traceback" not in old.log


def test_a_rollback_takes_back_a_first_policy_file_and_deletes_nothing_within_the_grace_period(site):
    site.start("old", file=False, ONWARD_KEEP_COMPLETED="0", ONWARD_GRACE="3")
    before = site.in_force()
    new = site.start("new")
    run = rollout.invoice.submit()
    run.wait(30, settled=True)
    assert new.stop() == 0
    until(lambda: site.in_force() == before)
    rollout.invoice.submit().wait(30, settled=True)
    assert app.runs.counts()["COMPLETED"] == 2
    until(lambda: app.runs.counts()["COMPLETED"] == 0)


def test_workers_with_other_flows_decide_only_about_those(site):
    site.start("new")
    other = site.start("other")
    both = NEW | {"schedules": ["of-new", "reporting"]}
    assert site.in_force() == both
    site.operator.schedules.trigger("reporting").wait(30)
    assert other.stop() == 0
    until(lambda: site.in_force() == NEW)
    site.start("other")
    assert site.in_force() == both
    assert site.operator.schedules.get("reporting").fired >= 1


def test_workers_announce_themselves_in_their_order_to_a_server_that_comes_back_empty(site):
    cluster = site.cluster
    workers = [site.start("old"), site.start("new")]
    assert rollout.invoice.submit().wait(30).has_value
    order = cluster.redis.zrange("rollout:releases:order", 0, -1, withscores=True)
    for is_restart in (False, True):
        cluster.redis.flushall()
        if is_restart:
            cluster.server.kill()
            for path in (cluster.folder / "redis").glob("appendonlydir/*"):
                path.unlink()
            cluster.server.start()
        run = asyncio.run(rollout.invoice.asubmit()) if is_restart else rollout.invoice.submit()
        until(lambda: len(cluster.live_workers()) == 2 and health(app).level == "ok")
        until(lambda: site.in_force() == NEW, 2)
        assert cluster.redis.zrange("rollout:releases:order", 0, -1, withscores=True) == order
        assert run.wait(30).has_value and site.operator.submit("invoice", {}).wait(30).has_value
    assert not any("Traceback" in worker.log for worker in workers)


def test_health_fails_while_a_worker_renews_its_lease_and_cannot_announce_itself(site):
    site.start("old")
    client = site.cluster.redis
    client.pipeline().flushall().set("rollout:releases", "of the wrong type").execute()
    until(site.cluster.live_workers)
    assert (health(app).level, "lacks the flows and schedules" in health(app).message) == ("error", True)
    client.delete("rollout:releases")
    until(lambda: health(app).level == "ok")
    assert site.in_force() == OLD


def test_a_purge_spares_a_child_until_its_parent_goes(site):
    site.start("old")
    rollout.family.submit(1).wait(30, settled=True)
    assert app.runs.purge("invoice") == Purged(children=1)
    assert app.runs.purge("family") == Purged(deleted=1)
    until(lambda: not any(app.runs.counts().values()))
