"""Django's stale connections are dropped around each attempt, with no recipe, on a real PostgreSQL."""

import asyncio
import os
import sys

import django
import psycopg
import pytest
from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connections, models

from onward import App, Retry
from tests.support.cluster import Cluster
from tests.support.journal import await_at, record, seen, switch_on
from tests.support.postgres import Postgres

app = App("django")
tables = {}


def set_up_django():
    brief = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "USER": "test", "HOST": "127.0.0.1"}
    brief["PORT"] = os.environ["POSTGRES_PORT"]
    settings.configure(DATABASES={"default": brief, "kept": brief | {"CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True}})
    django.setup()

    class Number(models.Model):
        class Meta:
            app_label, db_table = "shop", "numbers"

    tables["numbers"] = Number


def backend(alias):
    with connections[alias].cursor() as cursor:
        cursor.execute("select pg_backend_pid()")
        return cursor.fetchone()[0]


if "worker" in sys.argv:
    set_up_django()
    AT_IMPORT = os.getpid(), backend("kept")


@app.job(retry=Retry(0))
def since_import() -> tuple[int, int, int]:
    return *AT_IMPORT, backend("kept")


@app.job(retry=Retry(0))
def in_def(alias: str) -> int:
    return backend(alias)


@app.job(retry=Retry(0))
async def in_orm_thread(alias: str) -> int:
    return await sync_to_async(backend)(alias)


@app.job(retry=Retry(0))
async def in_any_thread(alias: str) -> int:
    return await asyncio.to_thread(backend, alias)


@app.job(retry=Retry(0))
async def iterates(pause: bool) -> int:
    count = 0
    async for _ in tables["numbers"].objects.aiterator(chunk_size=1):
        count += 1
        if pause and count == 1:
            record("paused")
            await await_at("go")
    return count


@pytest.fixture(scope="module")
def database():
    with Postgres() as postgres, psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute("create table numbers as select generate_series(1, 5) as id")
        yield connection


@pytest.fixture(scope="module", autouse=True)
def worker(database, pool, tmp_path_factory):
    env = {"POSTGRES_PORT": str(database.info.port)}
    with Cluster(app, f"{__name__}:app", tmp_path_factory.mktemp(pool), pool=pool, env=env) as cluster:
        yield cluster.start_worker(1)


def test_the_imports_connection_is_closed_so_the_app_is_imported_only_once(database, worker):
    importer, at_import, now = since_import.submit().wait(30).value
    assert importer == worker.process.pid
    assert at_import != now
    assert not database.execute("select from pg_stat_activity where pid = %s", [at_import]).rowcount


@pytest.mark.parametrize("job", [in_def, in_orm_thread, in_any_thread])
def test_an_old_or_broken_connection_is_dropped_and_a_young_one_is_kept(database, job):
    def backends(alias):
        return [job.submit(alias).wait(30).value for _ in range(6)]

    assert len(set(backends("default"))) == 6
    kept = set(backends("kept"))
    assert len(kept) < 6
    for pid in kept:
        database.execute("select pg_terminate_backend(%s, 10000)", [pid])
    assert not kept & set(backends("kept"))


def test_an_attempt_does_not_close_the_connection_that_another_iterates_over():
    paused, other = iterates.submit_many([True, False])
    seen(paused, "paused")
    assert other.wait(30).value == 5
    switch_on(paused, "go")
    assert paused.wait(30).value == 5
