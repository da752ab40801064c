"""The errors of real drivers, and of Django and SQLAlchemy around them, raised by a real PostgreSQL."""

import asyncio
import contextlib
import socket

import asyncpg
import django.conf
import django.db.utils
import psycopg
import psycopg2
import psycopg2.pool
import psycopg_pool
import pytest
import sqlalchemy

from tests.support.failures import UNRESOLVABLE, kinds, raised_by
from tests.support.journal import until
from tests.support.postgres import Postgres
from tests.support.service import refusing_port

pytestmark = pytest.mark.filterwarnings("ignore:Accessing the database during app initialization")


def through_dbapi(connect):
    def run(statements, **where):
        with contextlib.closing(connect(**where)) as connection:
            connection.autocommit = True
            for statement in statements:
                connection.cursor().execute(statement)

    return run


def through_async_psycopg(statements, **where):
    async def run():
        async with await psycopg.AsyncConnection.connect(**where, autocommit=True) as connection:
            for statement in statements:
                await connection.execute(statement)

    asyncio.run(run())


def through_asyncpg(statements, dbname, connect_timeout, **where):
    async def run():
        connection = await asyncpg.connect(database=dbname, timeout=connect_timeout, **where)
        try:
            for statement in statements:
                await connection.execute(statement)
        finally:
            connection.terminate()

    asyncio.run(run())


def through_sqlalchemy(driver):
    def run(statements, **where):
        options = {"connect_args": where, "poolclass": sqlalchemy.NullPool, "isolation_level": "AUTOCOMMIT"}
        with sqlalchemy.create_engine(f"postgresql+{driver}://", **options).connect() as connection:
            for statement in statements:
                connection.execute(sqlalchemy.text(statement))

    return run


def through_django(statements, dbname, **where):
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": dbname, "OPTIONS": where}
    connection = django.db.utils.ConnectionHandler({"default": database})["default"]
    with contextlib.closing(connection), connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)


DRIVERS = {
    "psycopg": through_dbapi(psycopg.connect),
    "async psycopg": through_async_psycopg,
    "psycopg2": through_dbapi(psycopg2.connect),
    "asyncpg": through_asyncpg,
    "sqlalchemy on psycopg": through_sqlalchemy("psycopg"),
    "sqlalchemy on psycopg2": through_sqlalchemy("psycopg2"),
    "django": through_django,
}


@pytest.fixture(scope="module", autouse=True)
def django_settings():
    """Default settings, which the tests after these do not see."""
    settings = django.conf.settings
    before, settings._wrapped = settings._wrapped, django.conf.UserSettingsHolder(django.conf.global_settings)
    yield
    settings._wrapped = before


@pytest.fixture(scope="module")
def server():
    with Postgres() as started:
        with psycopg.connect(started.url, autocommit=True) as admin:
            admin.execute("create table orders (id int primary key); insert into orders values (1)")
            admin.execute("create role rationed login connection limit 0")
            admin.execute("create role guarded login password 'dummy'")
        rules = started.data / "pg_hba.conf"
        rules.write_text("host all guarded 127.0.0.1/32 scram-sha-256\n" + rules.read_text())
        started.stop()
        yield started.start()


@pytest.fixture(scope="module")
def standbys():
    """A server that answers reads while it recovers, and one that answers nothing."""
    with Postgres() as hot, Postgres() as cold:
        for one, setting in ((hot, "on"), (cold, "off")):
            one.stop()
            (one.data / "standby.signal").touch()
            one.settings["hot_standby"] = setting
            one.start(wait=one is hot)
        until(lambda: "entering standby mode" in (cold.folder / "log").read_text())
        yield hot, cold


def kind_of(driver, port, *statements, **where):
    usual = {"host": "127.0.0.1", "port": port, "user": "test", "dbname": "postgres", "connect_timeout": 30}
    kind, kind_in_write = kinds(raised_by(DRIVERS[driver], statements, **usual | where))
    assert kind_in_write == "uncertain"
    return kind


@pytest.fixture(params=DRIVERS)
def driver(request):
    return request.param


def test_a_server_that_cannot_be_reached(driver, tmp_path):
    with refusing_port() as port:
        assert kind_of(driver, port) == "transient"
        assert kind_of(driver, port, host=str(tmp_path)) == "transient"
        assert kind_of(driver, port, host=UNRESOLVABLE) == "transient"


def test_a_connect_timeout():
    async def all_at_once(port):  # libpq waits two seconds at least
        return await asyncio.gather(*(asyncio.to_thread(kind_of, one, port, connect_timeout=2) for one in DRIVERS))

    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert asyncio.run(all_at_once(silent.getsockname()[1])) == ["timeout"] * len(DRIVERS)


def test_too_many_connections():
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Postgres(max_connections=2, superuser_reserved_connections=1))
        stack.enter_context(psycopg.connect(server.url, autocommit=True)).execute("create role plain login")
        second = stack.enter_context(psycopg.connect(server.url))
        assert {kind_of(driver, server.port) for driver in DRIVERS} == {"resource"}
        second.close()  # The slot that this frees is reserved for a superuser.
        assert {kind_of(driver, server.port, user="plain") for driver in DRIVERS} == {"resource"}


def test_a_roles_own_limit_on_connections(driver, server):
    assert kind_of(driver, server.port, user="rationed") == "resource"


@pytest.mark.parametrize(
    "where", [{"user": "stranger"}, {"dbname": "missing"}, {"user": "guarded", "password": "wrong"}], ids=str
)
def test_a_wrong_login_is_final(driver, server, where):
    assert kind_of(driver, server.port, **where) == "final"


def test_a_server_in_recovery(driver, standbys):
    hot, cold = standbys
    assert kind_of(driver, cold.port) == "transient"
    assert kind_of(driver, hot.port, target_session_attrs="read-write") == "transient"
    assert kind_of(driver, hot.port, "create table orders (id int)") == "transient"
    assert kind_of(driver, hot.port, "select pg_current_wal_lsn()") == "transient"


@pytest.mark.parametrize(
    ("statements", "kind"),
    [
        (["insert into orders values (1)"], "final"),
        (["select * from missing"], "final"),
        (["select 'connection refused: too many clients'::int"], "final"),
        (["set default_transaction_read_only = on", "insert into orders values (2)"], "transient"),
        (["select pg_terminate_backend(pg_backend_pid()), pg_sleep(30)"], "transient"),
        (["set statement_timeout = 1", "select pg_sleep(30)"], "timeout"),
        (["do $$ begin raise deadlock_detected; end $$"], "transient"),
        (["do $$ begin raise serialization_failure; end $$"], "transient"),
    ],
    ids=lambda part: part[-1] if isinstance(part, list) else part,
)
def test_statements(driver, server, statements, kind):
    assert kind_of(driver, server.port, *statements) == kind


def test_a_pool_with_no_connection_to_spare(server):
    with psycopg_pool.ConnectionPool(server.url, min_size=1, open=True) as pool, pool.connection():
        assert kinds(raised_by(pool.getconn, timeout=0.01))[0] == "timeout"
    with contextlib.closing((older := psycopg2.pool.SimpleConnectionPool(1, 1, server.url)).getconn()):
        assert kinds(raised_by(older.getconn))[0] == "resource"
