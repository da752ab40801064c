"""PyMySQL's errors, alone and inside SQLAlchemy's, raised by a real MariaDB."""

import contextlib

import pymysql
import pytest
import sqlalchemy

from tests.support.failures import UNRESOLVABLE, kinds, raised_by
from tests.support.mariadb import MariaDB
from tests.support.service import refusing_port


def through_pymysql(statements, **where):
    with contextlib.closing(pymysql.connect(**where, autocommit=True)) as connection:
        for statement in statements:
            connection.cursor().execute(statement)


def through_sqlalchemy(statements, **where):
    options = {"connect_args": where, "poolclass": sqlalchemy.NullPool, "isolation_level": "AUTOCOMMIT"}
    with sqlalchemy.create_engine("mysql+pymysql://", **options).connect() as connection:
        for statement in statements:
            connection.execute(sqlalchemy.text(statement))


@pytest.fixture(scope="module")
def where(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mariadb")
    with MariaDB(folder, f"--secure-file-priv={folder}") as server:
        address = {"host": "127.0.0.1", "port": server.port, "ssl_disabled": True}
        setup = ["create database shop", "create table shop.orders (id int primary key)"]
        setup += ["insert into shop.orders values (1)", "create user clerk", "grant all on shop.* to clerk"]
        setup += ["grant file on *.* to clerk", "create user rationed with max_user_connections 1"]
        through_pymysql(setup, **address, user="root")
        yield address


@pytest.fixture(params=[through_pymysql, through_sqlalchemy])
def failure(request, where):
    """The number and the kind of the error that some statements end in."""

    def run(*statements, **options):
        error = raised_by(request.param, statements, **where | {"user": "clerk"} | options)
        kind, kind_in_write = kinds(error)
        assert kind_in_write == "uncertain"
        return getattr(error, "orig", error).args[0], kind

    return run


@pytest.fixture
def admin(where):
    with pymysql.connect(**where, user="root", autocommit=True) as connection:
        yield connection.cursor().execute


def test_a_demoted_server_is_temporary_and_another_forbidding_option_is_not(failure, admin):
    assert failure("select 1 into outfile '/not-allowed/orders'") == (1290, "final")
    admin("set global read_only = on")
    try:
        assert failure("insert into shop.orders values (2)") == (1290, "transient")
    finally:
        admin("set global read_only = off")


@pytest.mark.parametrize(
    ("statements", "number", "kind"),
    [
        (["insert into shop.orders values (1)"], 1062, "final"),
        (["select missing from shop.orders"], 1054, "final"),
        (["set session transaction read only", "insert into shop.orders values (2)"], 1792, "transient"),
        (["kill query connection_id()"], 1317, "transient"),
        (["kill connection_id()"], 1927, "transient"),
        (["set statement max_statement_time = 0.01 for select sleep(30) from shop.orders"], 1969, "timeout"),
    ],
)
def test_statements(failure, statements, number, kind):
    assert failure(*statements) == (number, kind)


def test_a_row_that_another_session_has_locked(failure, admin):
    admin("begin")
    admin("select * from shop.orders for update")
    assert failure("select * from shop.orders for update nowait") == (1205, "transient")
    admin("rollback")


def test_connecting(failure, tmp_path):
    assert failure(password="wrong") == (1045, "final")
    assert failure(host=UNRESOLVABLE) == (2003, "transient")
    assert failure(unix_socket=str(tmp_path / "socket")) == (2003, "transient")
    with refusing_port() as port:
        assert failure(port=port) == (2003, "transient")


@pytest.fixture(scope="module")
def rationed(where):
    with pymysql.connect(**where, user="rationed"):
        yield "rationed"


def test_too_many_connections(failure, rationed):
    assert failure(user=rationed) == (1226, "resource")


def test_a_connection_that_was_lost_and_is_used_again(where, admin):
    connection = pymysql.connect(**where, user="clerk")
    admin(f"kill {connection.thread_id()}")
    for _ in range(3):
        assert kinds(raised_by(connection.cursor().execute, "select 1"))[0] == "transient"
