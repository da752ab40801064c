"""Schedules on real workers."""

from decimal import Decimal

from onward import App
from onward.client.report import snapshot_of
from tests.support.cluster import ROOT, Cluster, attach
from tests.support.journal import entries, folder, record, until

app = App("schedules")


@app.job()
def tick(price: Decimal) -> None:
    record(price=repr(price))


@app.job()
def stock(item: str) -> int:
    raise AssertionError("a drill does not call the primary")


@stock.fallback()
def cached_stock(item: str) -> int:
    return len(item)


app.schedule("often", run=tick, every=0.25, input={"price": Decimal("9.90")}, overlap="allow")
WEEKLY = "[weekly]\ndrill = 'stock'\ncron = '0 6 * * MON'\nzone = 'Europe/Berlin'\ninput = { item = 'tea' }\n"


def write_file(cluster, text):
    (cluster.folder / "config").mkdir(exist_ok=True)
    (cluster.folder / "config/schedules.toml").write_text(text)


def operator_of(cluster):
    operator = App("schedules")
    attach(operator, cluster.url)
    return operator


def test_each_tick_runs_once_as_workers_come_and_go(own_cluster):
    workers = [own_cluster.start_worker(1, wait=False) for _ in range(3)]
    for worker in workers:
        worker.ready()
    schedules = operator_of(own_cluster).schedules

    def fire(ticks):
        wanted = schedules.get("often").fired + ticks
        until(lambda: schedules.get("often").fired >= wanted)

    fire(4)
    for worker in workers[1:]:
        assert worker.stop() == 0
    fire(2)
    workers[0].kill()
    own_cluster.start_worker(1)
    fire(2)
    schedules.pause("often")
    fired = schedules.get("often").fired
    runs = until(lambda: len(found := list(folder().iterdir())) == fired and found)
    ticks = {snapshot_of(app.run(path.name).wait(30)).head.key for path in runs}
    assert len(ticks) == fired
    assert all(int(key.removeprefix("schedule:often:")) % 250 == 0 for key in ticks)
    assert entries(runs[0].name)[0]["price"] == "Decimal('9.90')"
    own_cluster.assert_no_leaks()


def test_a_drill_from_the_file_is_held_and_recorded_with_nobody_waiting(own_cluster):
    write_file(own_cluster, WEEKLY)
    worker = own_cluster.start_worker(1)
    operator = operator_of(own_cluster)
    assert [(one.name, one.kind, one.source, one.when) for one in operator.schedules.list()] == [
        ("often", "run", "code", "every 0.25 s"),
        ("weekly", "drill", "file", "0 6 * * MON Europe/Berlin"),
    ]
    assert operator.schedules.trigger("weekly").wait(30).status == "COMPLETED"
    until(lambda: own_cluster.redis.hlen("schedules:drills"))
    assert [(result.name, result.passed) for result in operator.drills.results()] == [
        ("stock.stock.cached_stock", True)
    ]
    assert "Traceback" not in worker.log


def test_a_bad_drill_stops_a_worker_before_it_changes_anything(own_cluster):
    write_file(own_cluster, WEEKLY.replace("'tea'", "3"))
    ended = own_cluster.onward("worker")
    assert ended.returncode != 0
    assert "schedule 'weekly'" in ended.stderr
    assert "Traceback" not in ended.stderr
    assert own_cluster.redis.dbsize() == 0


def test_the_shipped_weekly_drill_passes(tmp_path):
    examples, env = App("examples"), {"ONWARD_POLICY_FILE": str(ROOT / "config/policy.toml")}
    with Cluster(examples, "workers.app:app", tmp_path, env=env) as cluster:
        cluster.start_worker(1)
        examples.schedules.trigger("weekly-drill")
        assert [result.reason for result in until(examples.drills.results)] == [""]
