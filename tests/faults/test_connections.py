"""What an app opens as it is imported works in each process, and is shared by none."""

import json
import os
import re
import signal
import sqlite3
import sys
import threading
from collections import defaultdict
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from onward import App
from tests.support.cluster import ROOT, Cluster, is_running
from tests.support.journal import seen, until
from tests.support.postgres import Postgres

app = App("connected")  # it submits by name, so that this process opens none of the connections
CLIENTS = ("django", "psycopg", "sqlalchemy", "requests", "httpx", "redis", "redis_single", "sqlite", "thread")
RECONNECTING = [name for name in CLIENTS if name not in ("psycopg", "redis_single", "thread")]
SCRIPT = [sys.executable, str(ROOT / "tests/faults/connected.py")]


class Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = json.dumps([int(self.path[1:]), self.client_address[1]]).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    file = tmp_path_factory.mktemp("sqlite") / "numbers.db"
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("create table numbers (n)")
        database.executemany("insert into numbers values (?)", [[n] for n in range(100)])
    with Postgres() as postgres, ThreadingHTTPServer(("127.0.0.1", 0), Echo) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{web.server_port}"
        yield {"POSTGRES_PORT": str(postgres.port), "WEB_URL": url, "SQLITE_FILE": str(file)}
        web.shutdown()


@pytest.fixture
def connected(request, servers, tmp_path):
    pool = request.getfixturevalue("pool") if "pool" in request.fixturenames else "prefork"
    with Cluster(app, "tests.faults.connected:app", tmp_path, pool=pool, env=servers) as cluster:
        yield cluster


def ask(name, n=1):
    return app.submit("ask", {"name": name, "n": n})


def assert_none_is_shared(names):
    """Ask until two processes have answered through each client."""
    users = {name: defaultdict(set) for name in names}

    def two_have_answered():
        for name, n, run in [(name, n, ask(name, n)) for n in range(4) for name in names]:
            answer, connection, process = run.wait(30).value
            assert answer == n
            users[name][connection].add(process)
        return all(len(set().union(*connections.values())) > 1 for connections in users.values())

    until(two_have_answered, 60)
    assert {len(processes) for connections in users.values() for processes in connections.values()} == {1}


def assert_is_quiet(worker):
    assert not re.search("Traceback|(WARNING|ERROR|CRITICAL)/", worker.log), worker.log


def test_each_process_has_connections_and_threads_of_its_own(connected, pool):
    worker = connected.start_worker(2)
    assert_none_is_shared(CLIENTS)
    children = worker.children()
    worker.signal_group(signal.SIGINT)
    assert worker.process.wait(30) == 0
    assert not any(map(is_running, children))
    assert_is_quiet(worker)


def test_a_replacement_that_cannot_import_the_app_says_so_and_is_tried_again(connected, pool, tmp_path):
    outage = tmp_path / "outage"
    worker = connected.start_worker(1, env={"OUTAGE_FILE": str(outage)})
    _, connection, process = ask("psycopg").wait(30).value
    outage.touch()
    os.kill(process, signal.SIGKILL)
    until(lambda: "ConnectionError: the database is down" in worker.log, 30)
    run = ask("psycopg")
    outage.unlink()
    assert run.wait(30).value[1] != connection


def test_a_worker_stops_cleanly_while_its_process_imports_the_app(connected):
    worker = connected.start_worker(1)
    worker.signal_group(signal.SIGTERM)
    assert worker.process.wait(20) == 0
    assert_is_quiet(worker)


@pytest.mark.parametrize("pool", ["async"])
def test_the_suspects_of_a_crash_have_connections_of_their_own(connected, pool):
    worker = connected.start_worker(1)
    runs = [app.submit("ask_after_a_crash", {}) for _ in range(2)]
    (shared,) = {seen(run, "call")["pid"] for run in runs}
    os.kill(shared, signal.SIGKILL)
    users = [run.wait(60).value for run in runs] + [ask("psycopg").wait(30).value[1:]]
    assert [len(set(column)) for column in zip(*users, strict=True)] == [3, 3]
    assert "Traceback" not in worker.log, worker.log


@pytest.mark.parametrize("way", ["guarded", "unguarded"])
def test_a_script_that_serves_its_app_gets_the_same(connected, way):
    worker = connected.start_worker(command=SCRIPT, env={"SERVE": way})
    assert_none_is_shared(CLIENTS)
    assert worker.stop() == 0
    assert_is_quiet(worker)


def test_a_script_that_cannot_be_imported_again_is_forked_with_its_connections_closed(connected):
    worker = connected.start_worker(command=SCRIPT, env={"SERVE": "changed"})
    assert "the script's variable 'greeting' would not be the same" in worker.log
    assert app.submit("greet", {}).wait(30).value == "changed under the guard"
    assert_none_is_shared(RECONNECTING)
    assert ask("psycopg").wait(30).steps["ask"].error.type == "OperationalError"
