"""When ticks fire: the real ledger and its sweep, on a clock that the test moves."""

from datetime import UTC, datetime, timedelta

import pytest

from onward import App, NotFoundError
from onward.admin.inner import runtime_of
from onward.client.releases import checked_release
from onward.ledger import workers
from onward.ledger.address import parse_url
from onward.ledger.ledger import Ledger
from onward.private_redis import PrivateRedis, free_port
from onward.runtime.releases import Announcer

START = datetime(2027, 10, 30, 23, 0, 10, tzinfo=UTC)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with PrivateRedis(tmp_path_factory.mktemp("ticks"), port=free_port()) as started:
        yield started


class Site:
    """Deploys and sweeps as workers do. It runs nothing, so a run is under way until it is cancelled."""

    def __init__(self, server):
        self.ledger = Ledger("ticks", parse_url(server.url), virtual_time=True)
        self.ledger.link.call(("FLUSHALL",))
        self.now = START
        self.go_on()

    def go_on(self, **span):
        self.now += timedelta(**span)
        self.ledger.ask("SET", "now", int(self.now.timestamp() * 1000))

    def deploy(self, **declared):
        self.app = app = App("ticks")
        runtime_of(app).ledger = self.ledger

        @app.job()
        def report(days: int = 1) -> None: ...

        for name, options in declared.items():
            app.schedule(name, run=report, **{"overlap": "allow"} | options)
        app.load()
        announcer = Announcer(
            runtime_of(app), "worker", checked_release(app._client, app.policy, app.schedules.compile())
        )
        announcer.announce()
        announcer.follow()

    def sweep(self, **span):
        """Let time pass with no worker, then have three sweep. Gives the number of runs that there are."""
        self.go_on(**span)
        for _ in range(3):
            workers.heartbeat(self.ledger, since=0, room=0)
            self.app.schedules.tend()
        return len(self.ledger.ask("KEYS", "run:*"))

    @property
    def schedule(self):
        return self.app.schedules.get("one")


@pytest.fixture
def site(server):
    return Site(server)


@pytest.fixture(params=[{"every": 60}, {"cron": "* * * * *"}], ids=["interval", "cron"])
def minutely(request):
    return request.param


def test_each_tick_fires_once_and_not_early(site, minutely):
    site.deploy(one=minutely)
    assert site.schedule.next_at == START + timedelta(seconds=50)
    assert site.sweep(seconds=49.999) == 0
    assert site.sweep(seconds=0.001) == 1
    assert [site.sweep(seconds=30) for _ in range(4)] == [1, 2, 2, 3]
    assert (site.schedule.fired, site.schedule.last_at) == (3, site.now)


def test_downtime_is_made_up_for_with_one_run(site, minutely):
    site.deploy(one=minutely)
    assert site.sweep(days=3) == 1
    assert site.sweep(seconds=1) == 1
    assert site.sweep(seconds=49) == 2


def test_missed_ticks_can_be_skipped(site, minutely):
    site.deploy(one=minutely | {"missed": "skip"})
    assert site.sweep(days=3) == 0
    assert site.schedule.skipped == 1
    assert site.sweep(seconds=50 + 29) == 1


def test_a_worker_that_dies_between_a_tick_and_its_chore_loses_nothing(site):
    site.deploy(one={"cron": "* * * * *"})
    site.go_on(seconds=50)
    workers.heartbeat(site.ledger, since=0, room=0)
    assert site.schedule.next_at == site.now + timedelta(minutes=1)
    assert site.sweep(hours=1) == 2


def test_a_tick_is_skipped_while_the_last_run_is_under_way(site, minutely):
    site.deploy(one=minutely | {"overlap": "skip"})
    assert [site.sweep(minutes=1) for _ in range(3)] == [1, 1, 1]
    assert site.schedule.skipped == 2
    site.app.run(site.schedule.last_run_id).cancel()
    assert site.sweep(minutes=1) == 2


@pytest.mark.parametrize(("cron", "runs"), [("30 2 * * *", 1), ("30 * * * *", 4)])
def test_the_night_that_the_clocks_go_back(site, cron, runs):
    site.deploy(one={"cron": cron, "zone": "Europe/Berlin"})
    assert [site.sweep(minutes=15) for _ in range(16)][-1] == runs


def test_a_pause_outlasts_deploys_and_is_not_made_up_for(site, minutely):
    site.deploy(one=minutely)
    site.app.schedules.pause("one")
    site.deploy()
    site.deploy(one=minutely)
    assert (site.schedule.paused, site.schedule.next_at) == (True, None)
    assert site.sweep(hours=1) == 0
    site.app.schedules.resume("one")
    assert site.sweep(seconds=49) == 0
    site.go_on(seconds=1)
    site.app.schedules.resume("one")
    assert site.sweep() == 1


def test_a_trigger_ignores_a_pause_and_counts_as_the_last_run(site):
    site.deploy(one={"every": 60, "overlap": "skip"})
    site.app.schedules.pause("one")
    run = site.app.schedules.trigger("one")
    assert (run.report().status, site.schedule.last_run_id) == ("PENDING", run.id)
    site.app.schedules.resume("one")
    assert site.sweep(minutes=1) == 1


def test_a_deploy_keeps_a_due_tick_and_gives_it_the_new_input(site, minutely):
    site.deploy(one=minutely)
    site.go_on(minutes=5)
    site.deploy(one=minutely | {"input": 7})
    assert site.sweep() == 1
    assert site.ledger.ask("HGET", f"run:{site.schedule.last_run_id}", "input") == b'{"days":7}'


def test_a_changed_timing_counts_from_the_deploy(site, minutely):
    site.deploy(one=minutely)
    site.deploy(one={"cron": "5 * * * *"})
    assert site.sweep(minutes=4) == 0
    assert site.sweep(minutes=1) == 1


def test_a_removed_schedule_leaves_nothing(site, minutely, caplog):
    site.deploy(one=minutely)
    site.deploy()
    assert "the schedule one is removed" in caplog.text
    assert site.ledger.ask("KEYS", "schedules*") == site.ledger.ask("KEYS", "due") == []
    assert site.sweep(hours=1) == 0


def test_the_heartbeat_asks_for_the_chore_only_while_a_schedule_lacks_its_next_tick(site):
    site.deploy(one={"cron": "* * * * *"})
    assert not workers.heartbeat(site.ledger, since=0, room=0).has_chores
    site.go_on(seconds=50)
    assert workers.heartbeat(site.ledger, since=0, room=0).has_chores
    site.app.schedules.tend()
    assert not workers.heartbeat(site.ledger, since=0, room=0).has_chores


@pytest.mark.parametrize("action", ["get", "pause", "resume", "trigger"])
@pytest.mark.parametrize("name", ["on", "one\udc80"])
def test_an_unknown_name_is_refused(site, action, name):
    site.deploy(one={"every": 60})
    with pytest.raises(NotFoundError, match="the nearest is 'one'"):
        getattr(site.app.schedules, action)(name)
