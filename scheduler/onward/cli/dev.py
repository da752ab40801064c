"""`onward dev`: a private Redis, a worker and Flower, started and stopped together."""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

import click

from onward.admin.inner import runtime_of
from onward.app import App
from onward.cli.exits import Exit, Stop, note
from onward.cli.loading import Target
from onward.cli.serving import log_level_option, max_memory_option, max_steps_option, pool_option, processes_option
from onward.cli.signals import noting_stops
from onward.ledger import server
from onward.private_redis import PrivateRedis, free_port
from onward.settings import DEV_FOLDER, DEV_URL_FILE

LOOPBACK = "127.0.0.1"
FLOWER_PORT = 5555
_POLL_INTERVAL = 0.05
_EXIT_GRACE = 10.0


@click.command()
@processes_option
@pool_option
@max_steps_option
@max_memory_option
@click.option("--port", type=click.IntRange(1, 65535), metavar="N", help="Flower's. Default: 5555, or a free one.")
@click.option("--no-flower", is_flag=True, help="Start only Redis and the worker.")
@log_level_option
def dev(
    processes: int | None,
    pool: str,
    max_steps: int | None,
    max_memory: str | None,
    port: int | None,
    no_flower: bool,
    log_level: str,
) -> None:
    """Run a private Redis, a worker and Flower, until Ctrl-C.

    The data is kept in .onward/. Programs and commands that run in this folder, or below it, find the server
    by themselves.
    """
    target = Target.given()
    app = target.code()
    _refuse_another_server(app)
    folder = _private_folder()
    with noting_stops() as stops, _lock(folder) as lock, contextlib.ExitStack() as stack:
        port = None if no_flower else _choose_port(port)
        server = stack.enter_context(PrivateRedis(folder, durable=True))
        stack.enter_context(_published(server.url, folder / DEV_URL_FILE))
        children = _Children(str(target.path), server, lock, stops)
        stack.callback(children.stop, runtime_of(app).settings.drain + _EXIT_GRACE)
        given = {"--concurrency": processes, "--max-steps": max_steps, "--max-memory": max_memory}
        options = [f"{name}={value}" for name, value in given.items() if value]
        children.start("worker", "-P", pool, "-l", log_level, *options)
        if port:
            children.start("flower", f"--address={LOOPBACK}", f"--port={port}")
        if children.watch(until=lambda: children.has_worker(app) and (not port or _answers(port))):
            pages = f"\nIts runs are at http://{LOOPBACK}:{port}/runs" if port else ""
            click.echo(f"{app.name} is ready, with its data in {DEV_FOLDER}/. Ctrl-C stops it.{pages}")
            children.watch(until=lambda: False)


class _Children:
    """The worker and Flower. Each has a session of its own, so that only `stop` stops it."""

    def __init__(self, app_path: str, server: PrivateRedis, lock: TextIO, stops: list[int]) -> None:
        self._app_path, self._server, self._lock, self._stops = app_path, server, lock, stops
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        print(server.pid, end=" ", file=lock, flush=True)

    def start(self, command: str, *options: str) -> None:
        child = self._running[command] = subprocess.Popen(
            [sys.executable, "-m", "onward", "-A", self._app_path, command, *options],
            env=os.environ | {"ONWARD_REDIS_URL": self._server.url},
            stdin=subprocess.DEVNULL,
            # If this process is killed, the next `dev` must not run beside what it left behind.
            pass_fds=[self._lock.fileno()],
            start_new_session=True,
        )
        print(child.pid, end=" ", file=self._lock, flush=True)

    def has_worker(self, app: App) -> bool:
        return any(worker.pid == self._running["worker"].pid for worker in server.live_workers(runtime_of(app).ledger))

    def watch(self, until: Callable[[], bool]) -> bool:
        """True once the condition holds, and false if told to stop first. Raises if a process exits."""
        while not self._stops:
            for command, child in self._running.items():
                if child.poll() is not None:
                    raise Stop(
                        Exit.FAILED, f"`onward {command}` exited with {child.returncode}, so the rest is stopped"
                    )
            if os.waitpid(self._server.pid, os.WNOHANG)[0]:
                raise Stop(Exit.FAILED, f"Redis exited, so the rest is stopped; see {DEV_FOLDER}/redis.log")
            if until():
                return True
            time.sleep(_POLL_INTERVAL)
        return False

    def stop(self, patience: float) -> None:
        """Let them finish, and kill what is left at a second signal or when patience is up."""
        children, deadline = self._running.values(), time.monotonic() + patience
        for child in children:
            child.terminate()
        if self._stops:
            with contextlib.suppress(OSError):  # the terminal may be gone
                note("Stopping once the running steps have finished. Ctrl-C again stops at once.")
        while len(self._stops) < 2 and time.monotonic() < deadline and any(child.poll() is None for child in children):
            time.sleep(_POLL_INTERVAL)
        for child in children:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()


def _refuse_another_server(app: App) -> None:
    # Submitters would go to that server and not to ours, and it may be production.
    if runtime_of(app).url or runtime_of(app).settings.redis_url:
        setting = "App(url=...)" if runtime_of(app).url else "ONWARD_REDIS_URL (in the environment or .env)"
        raise Stop(
            Exit.SETUP,
            f"{setting} names a Redis, and `onward dev` runs its own; remove that setting, "
            "or use that Redis with `onward worker` and `onward flower`",
        )


def _private_folder() -> Path:
    folder = Path(DEV_FOLDER)
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        folder.chmod(0o700)
        (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise Stop(Exit.SETUP, f"cannot keep data in {folder.resolve()}: {error.strerror}") from None
    return folder


@contextlib.contextmanager
def _lock(folder: Path) -> Iterator[TextIO]:
    """The file lists the processes: this one, then those that it starts."""
    path = folder / "dev.lock"
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Stop(Exit.SETUP, _in_the_way(path.read_text().split())) from None
        file.truncate(0)
        print(os.getpid(), end=" ", file=file, flush=True)
        yield file


def _in_the_way(pids: list[str]) -> str:
    if not pids or _is_alive(pids[0]):
        return f"`onward dev` already runs in this folder (process {''.join(pids[:1]) or 'starting'}); stop it first"
    return f"an `onward dev` was killed here and left processes; stop them: kill {' '.join(filter(_is_alive, pids))}"


def _is_alive(pid: str) -> bool:
    try:
        os.kill(int(pid), 0)
    except OSError:
        return False
    return True


@contextlib.contextmanager
def _published(url: str, path: Path) -> Iterator[None]:
    draft = path.with_suffix(".new")
    draft.write_text(f"{url}\n")
    draft.replace(path)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def _choose_port(chosen: int | None) -> int:
    try:
        socket.create_server((LOOPBACK, chosen or FLOWER_PORT)).close()
    except OSError as error:
        if chosen:
            reason = os.strerror(error.errno or 0)
            raise Stop(Exit.SETUP, f"Flower cannot have port {chosen} ({reason}); choose another --port") from None
        return free_port()
    return chosen or FLOWER_PORT


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
