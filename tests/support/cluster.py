"""A real Redis with real worker processes for one app."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import redis

from onward.admin.inner import runtime_of, set_waiting
from onward.client.waiting import Waiting
from onward.ledger import server
from onward.ledger.config import Config
from onward.private_redis import PrivateRedis, free_port
from onward.runtime.app_runtime import Policy
from tests.support.journal import FOLDER_VARIABLE, until

ROOT = Path(__file__).parents[2]

# What an app keeps however few runs it has.
LASTING = re.compile(
    r"config(:history)?|plans(:lua)?|flows|releases.*|stats|memory|canary:.*|workers|"
    r"leases|returned|stops|breakers|drills|schedules.*|wirings"
)
# What goes away by itself, with its worker or within seconds.
PASSING = re.compile(r"sessions?:.*|reply:.*|limits|limit:[^ ]*(?<!:waiting)")


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def unsubscribe(celery):
    """Else a result that is collected after its Redis has stopped tries to reconnect, in some later test."""
    consumer = celery.backend.result_consumer
    consumer.subscribed_to.clear()
    consumer.stop()


def own_server(folder, durable):
    # Only processes are killed here. Against that, a file that is written and never synced is as safe as a synced one.
    return PrivateRedis(folder / "redis", port=free_port(), durable=durable, options=["--appendfsync", "no"])


def attach(app, url):
    """Point an app that was declared at import at a server, forgetting any earlier one."""
    runtime_of(app).url, runtime_of(app).policy = url, Policy(Config())
    for cached in ("ledger", "settings"):
        runtime_of(app).__dict__.pop(cached, None)
    set_waiting(app, Waiting(runtime_of(app)))


class Worker:
    """One `onward worker`, in a process group of its own. The commands that a child's steps run have another."""

    def __init__(self, cluster, args, env, command=None):
        self.log_path = cluster.folder / f"worker-{len(cluster.workers)}.log"
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                command or [sys.executable, "-m", "onward", "worker", *args],
                env=cluster.env | env,
                cwd=cluster.folder,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self.pid = self.process.pid

    @property
    def log(self):
        return self.log_path.read_text()

    def ready(self):
        until(lambda: " is ready" in self.log or self.process.poll() is not None, 60, "the worker's start")
        assert self.process.poll() is None, self.log
        return self

    def children(self):
        try:
            return [child.pid for child in psutil.Process(self.pid).children()]
        except psutil.NoSuchProcess:
            return []

    def signal_group(self, signum):
        """As a terminal or a supervisor does."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signum)

    def signal_all(self, signum):
        """Signal the whole worker: its own group, then the commands that its steps run."""
        if self.process.poll() is not None:
            return self.signal_group(signum)
        children = self.children()
        self.signal_group(signum)
        for child in children:
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, signum)  # it leaves the worker's group while it starts a command
                os.killpg(child, signum)

    def kill(self):
        self.signal_all(signal.SIGKILL)
        self.process.wait()

    def stop(self, timeout=40):
        """SIGTERM, and the exit code."""
        self.process.terminate()
        return self.process.wait(timeout)


class Cluster:
    """`target` is the app as `-A` names it. Without `server`, the cluster starts a Redis of its own."""

    def __init__(self, app, target, folder, *, pool="prefork", server=None, url=None, durable=False, env=None):
        self.app, self.folder, self.pool = app, folder, pool
        self.owns_server = server is None and url is None
        self.server = own_server(folder, durable) if self.owns_server else server
        if self.owns_server:
            self.server.start()
        self.url = url or self.server.url
        (folder / "journal").mkdir(exist_ok=True)
        self._journal_before = os.environ.get(FOLDER_VARIABLE)
        os.environ[FOLDER_VARIABLE] = str(folder / "journal")
        self.env = (
            os.environ | {"ONWARD_REDIS_URL": self.url, "ONWARD_APP": target, "PYTHONPATH": str(ROOT)} | (env or {})
        )
        self.workers = []
        self._url_before = runtime_of(app).url
        attach(app, self.url)

    @property
    def redis(self):
        return redis.Redis.from_url(self.url, protocol=2)

    def start_worker(self, processes=2, queues=None, *, env=None, wait=True, options=(), command=None):
        args = ["-c", str(processes), "-P", self.pool, *(["-Q", queues] if queues else []), *options]
        worker = Worker(self, args, env or {}, command)
        self.workers.append(worker)
        return worker.ready() if wait else worker

    def onward(self, *args, **options):
        """Run the command line against this cluster."""
        options = {"env": self.env, "cwd": self.folder, "capture_output": True, "text": True, "timeout": 60} | options
        return subprocess.run([sys.executable, "-m", "onward", *map(str, args)], **options)

    def live_workers(self):
        return server.live_workers(runtime_of(self.app).ledger)

    def leaked_keys(self):
        prefix = f"{self.app.name}:"
        keys = (key.decode().removeprefix(prefix) for key in self.redis.scan_iter(f"{prefix}*", count=1000))
        return sorted(key for key in keys if not LASTING.fullmatch(key) and not PASSING.fullmatch(key))

    def let_retention_pass(self):
        """Make every ended run and its submit key due for deletion. Gives how many are not deleted yet."""
        indexes = [f"{self.app.name}:expiry:{kind}" for kind in ("completed", "other", "keys")]
        with self.redis as client:
            return sum(client.zunionstore(index, {index: 0}) for index in indexes)

    def assert_no_leaks(self):
        """Discard every dead letter, let retention pass, and see that nothing of any run is left."""

        def is_clean():
            for letter in self.app.dead_letters.list():
                self.app.dead_letters.discard(letter.id)
            self.let_retention_pass()
            return not self.leaked_keys()

        with contextlib.suppress(AssertionError):
            until(is_clean, 15)
        assert not (leaked := self.leaked_keys()), leaked[:20]

    def close(self):
        for worker in self.workers:
            worker.kill()
        if self.owns_server:
            self.server.stop()
        attach(self.app, self._url_before)
        if self._journal_before:
            os.environ[FOLDER_VARIABLE] = self._journal_before

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
