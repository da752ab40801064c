"""Sharing a Redis, and using `app.celery` as any Celery app."""

import subprocess
import sys

import redis
from celery import Celery, chain, chord

from tests.faults.neighbours import app, make, other
from tests.support.cluster import attach, unsubscribe

TARGET = "tests.faults.neighbours:app"


def test_two_apps_and_a_users_own_celery_share_a_server_and_touch_nothing_of_each_other(own_cluster):
    attach(other, own_cluster.url)
    theirs_env = {"CELERY_BROKER_URL": own_cluster.url}
    elsewhere = own_cluster.url.removesuffix("0") + "5"
    misleading = dict.fromkeys(("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_RESULT_BACKEND"), elsewhere)
    first = own_cluster.start_worker(1, env=theirs_env, wait=False)
    second = own_cluster.start_worker(1, env=misleading | {"ONWARD_APP": "tests.faults.neighbours:other"}, wait=False)
    command = [sys.executable, "-m", "celery", "-A", "tests.faults.neighbours:celery", "worker", "-c", "1"]
    quick = ["--without-mingle", "--without-gossip"]
    theirs = subprocess.Popen([*command, *quick], env=own_cluster.env | theirs_env, stdout=subprocess.DEVNULL)
    try:
        runs = [(one.submit("where", {}, key="same"), one.name) for one in (app, other)]
        assert [run.wait(30).value for run, _ in runs] == [f"first {first.pid}", f"second {second.pid}"]
        assert [len(one.runs.list().runs) for one in (app, other)] == [1, 1]

        # A step that sends one of the user's own tasks reaches the user's own worker.
        task_id = app.submit("delegate", {}).wait(30).value
        with Celery(broker=own_cluster.url, backend=own_cluster.url, set_as_current=False) as client:
            assert client.AsyncResult(task_id).get(30) == theirs.pid
            assert len(client.control.ping(timeout=1)) == 1
    finally:
        theirs.kill()
        theirs.wait()
    assert list(own_cluster.redis.info("keyspace")) == ["db0"]
    assert not any("ERROR" in worker.log for worker in own_cluster.workers)


def test_ordinary_tasks_chains_and_chords_run_on_the_apps_celery(own_cluster, pool):
    worker = own_cluster.start_worker(2)
    fresh = make("first")
    attach(fresh, own_cluster.url)
    with fresh.celery as celery:
        add = celery.tasks["add"]
        assert add.delay([1, 2]).get(30) == 3
        assert chain(add.si([1]), add.si([2, 3]))().get(30) == 5
        assert chord([add.s([n, n]) for n in range(5)], add.s())().get(30) == 20
        unsubscribe(celery)
    assert all(key.startswith(b"first:") for key in own_cluster.redis.scan_iter())
    assert "Traceback" not in worker.log


def test_two_apps_whose_database_and_name_spell_the_same_keep_their_own_keys(own_cluster):
    for database, name in ((1, "1shop"), (11, "shop")):
        url, shop = f"{own_cluster.url.removesuffix('0')}{database}", make(name)
        attach(shop, url)
        run = shop.submit("where", {})
        with redis.Redis.from_url(url, protocol=2) as server:
            keys = [key.decode() for key in server.scan_iter()]
        assert f"{name}:run:{run.id}" in keys
        assert all(key.startswith(f"{name}:") for key in keys)
