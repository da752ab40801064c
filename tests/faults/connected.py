"""An app whose import opens connections and starts a thread. As a script, it serves itself in one of several ways."""

import asyncio
import os
import queue
import sqlite3
import sys
import threading

import django
import httpx
import psycopg
import redis
import requests
import sqlalchemy
from django.conf import settings
from django.db import connection

from onward import App, Retry
from tests.support.journal import record

if os.path.exists(os.environ.get("OUTAGE_FILE", "")):
    raise ConnectionError("the database is down")

PORT, WEB, FILE = int(os.environ["POSTGRES_PORT"]), os.environ["WEB_URL"], os.environ["SQLITE_FILE"]
DATABASE = {"NAME": "postgres", "USER": "test", "HOST": "127.0.0.1", "PORT": PORT, "CONN_MAX_AGE": 600}
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **DATABASE}})
django.setup()

app = App("connected")
raw = psycopg.connect(f"postgresql://test@127.0.0.1:{PORT}/postgres", autocommit=True)
engine = sqlalchemy.create_engine(f"postgresql+psycopg://test@127.0.0.1:{PORT}/postgres")
session, client = requests.Session(), httpx.Client(trust_env=False)
session.trust_env = False
cache = redis.Redis.from_url(os.environ["ONWARD_REDIS_URL"])
single = redis.Redis.from_url(os.environ["ONWARD_REDIS_URL"], single_connection_client=True)
local = sqlite3.connect(FILE, check_same_thread=False)
questions = queue.SimpleQueue()
greeting = "hello"


def answer_forever():
    while True:
        n, answers = questions.get()
        answers.put(n)


def ask_thread(n):
    questions.put((n, answers := queue.SimpleQueue()))
    return answers.get(timeout=10), os.getpid()


def ask_django(n):
    with connection.cursor() as cursor:
        cursor.execute("select %s::int, pg_backend_pid()", [n])
        return cursor.fetchone()


def ask_sqlalchemy(n):
    with engine.connect() as own:
        return tuple(own.exec_driver_sql(f"select {n}, pg_backend_pid()").one())


# Each gives its argument back, and what tells its connection from others.
CLIENTS = {
    "django": ask_django,
    "psycopg": lambda n: raw.execute("select %s::int, pg_backend_pid()", [n]).fetchone(),
    "sqlalchemy": ask_sqlalchemy,
    "requests": lambda n: session.get(f"{WEB}/{n}").json(),
    "httpx": lambda n: client.get(f"{WEB}/{n}").json(),
    "redis": lambda n: (int(cache.echo(n)), cache.client_id()),
    "redis_single": lambda n: (int(single.echo(n)), single.client_id()),
    "sqlite": lambda n: local.execute("select n, ? from numbers where n = ?", [os.getpid(), n]).fetchone(),
    "thread": ask_thread,
}
threading.Thread(target=answer_forever, daemon=True).start()
for ask_at_import in CLIENTS.values():
    ask_at_import(0)
one_at_a_time = threading.Lock()


@app.job(retry=Retry(0))
def ask(name: str, n: int) -> tuple[int, int, int]:
    with one_at_a_time:
        return *CLIENTS[name](n), os.getpid()


@app.job(retry=Retry(0))
async def ask_after_a_crash() -> tuple[int, int]:
    """Two of these share a process until it is killed, and then run apart from the pool."""
    if record("call") == 1:
        await asyncio.Event().wait()
    return raw.execute("select pg_backend_pid()").fetchone()[0], os.getpid()


@app.job()
def greet() -> str:
    return greeting


way = os.environ.get("SERVE")
if way == "unguarded":
    sys.exit(app.serve(processes=2))
if __name__ == "__main__":
    if way == "changed":
        greeting = "changed under the guard"
    sys.exit(app.serve(processes=2))
