"""A private Redis server process, for development, tests and benchmarks."""

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import signal
import socket
import stat
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self
from urllib.parse import quote

from onward.errors import ConfigError

# A socket's address holds 108 bytes on Linux and 104 on macOS, the closing NUL included.
_MAX_SOCKET_PATH = 103
_START_TIMEOUT = 120.0
_STOP_TIMEOUT = 30.0
_LOCK_TIMEOUT = 1.0
_POLL_INTERVAL = 0.005
_LOG_TAIL_LINES = 8
# Logged once the data is loaded. Unlike a PING, reading it needs no password or certificate.
_READY = "ready to accept connections"
# The server quotes a setting that it refuses, which may hold a password.
_QUOTED_SECRET = re.compile(r"^(>>> '(?:\S*(?:pass|auth)\S*|user)) .*$", re.MULTILINE | re.IGNORECASE)
_FIXED_OPTIONS = {
    "--bind": "127.0.0.1",
    "--daemonize": "no",
    "--logfile": "",
    "--loglevel": "notice",
    "--maxmemory-policy": "noeviction",
}


def find_server() -> str:
    """Return the program that `ONWARD_REDIS_SERVER` names, else the Redis or Valkey server on PATH."""
    if chosen := os.environ.get("ONWARD_REDIS_SERVER"):
        if found := shutil.which(chosen):
            return found
        raise ConfigError(f"ONWARD_REDIS_SERVER is {chosen!r}, which is not an executable program.")
    if found := shutil.which("redis-server") or shutil.which("valkey-server"):
        return found
    raise ConfigError(
        "Neither redis-server nor valkey-server is on PATH. Install one (apt install redis-server, "
        "dnf install valkey, brew install redis), or set ONWARD_REDIS_SERVER to its path."
    )


def free_port() -> int:
    """Return a loopback TCP port that nothing listens on at this moment."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port


class PrivateRedis:
    """A server that never evicts, with its data and its log (`redis.log`) in `directory`.

    Without `port` it listens only on a Unix socket that no other user can open; with one, only on
    127.0.0.1. `durable` keeps an append-only file, so that the data outlives `stop` and `kill`.
    `options` are further command-line words, such as `["--maxmemory", "8mb"]`.
    """

    def __init__(
        self, directory: Path, *, port: int | None = None, durable: bool = False, options: Sequence[str] = ()
    ) -> None:
        if fixed := sorted(_FIXED_OPTIONS.keys() & set(options)):
            raise ConfigError(f"A private Redis sets {', '.join(fixed)} itself: leave it out of the options.")
        self.directory = directory.resolve()
        self.port = port
        self._durable = durable
        self._options = tuple(options)
        self._socket = _socket_path(self.directory)
        self._log = self.directory / "redis.log"
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def url(self) -> str:
        """Where clients connect. It depends only on the directory and the port, so restarts keep it."""
        if self.port is None:
            return f"unix://{quote(str(self._socket))}"
        return f"redis://127.0.0.1:{self.port}/0"

    @property
    def pid(self) -> int:
        """The id of the server's process."""
        if self._process is None:
            raise RuntimeError(f"The Redis server of {self.directory} is not started.")
        return self._process.pid

    def start(self) -> Self:
        """Start the server, and return once it has loaded its data and accepts commands."""
        command = self._command()
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self.port is None and self._socket.parent != self.directory:
                _make_private_directory(self._socket.parent)
            with self._lock() as lock, self._log.open("ab") as log:
                log_start = log.tell()
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock],
                    umask=0o077,
                    # Ctrl-C must not reach it: workers still need it while they drain.
                    start_new_session=True,
                )
                os.ftruncate(lock, 0)
                os.write(lock, str(self._process.pid).encode())
        except OSError as error:
            raise ConfigError(f"Cannot start Redis in {self.directory}: {error}") from error
        try:
            self._wait_until_ready(self._process, log_start)
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self) -> None:
        """Shut the server down cleanly, if it runs. One that will not stop in time is killed."""
        if self._process is None:
            return
        self._process.terminate()
        self._process.send_signal(signal.SIGCONT)  # A frozen process cannot act on SIGTERM.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_TIMEOUT)
        self.kill()

    def kill(self) -> None:
        """End the server at once, as a crash would, if it runs."""
        if self._process is None:
            return
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)  # With the child that may be rewriting its file.
            self._process.wait()
        self._process = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def _command(self) -> list[str]:
        settings = {
            **_FIXED_OPTIONS,
            "--dir": str(self.directory),
            "--port": str(self.port or 0),
            "--save": "",
            "--appendonly": "yes" if self._durable else "no",
            # With "everysec", Redis acknowledges writes that it holds back while the disk is busy.
            "--appendfsync": "always",
        }
        if self.port is None:
            settings |= {"--unixsocket": str(self._socket), "--unixsocketperm": "600"}
        return [find_server(), *(word for setting in settings.items() for word in setting), *self._options]

    @contextlib.contextmanager
    def _lock(self) -> Iterator[int]:
        """Lock the directory. The server inherits the lock, which therefore lasts exactly as long as it does.

        A second server would take over the first one's socket and corrupt its append-only file.
        """
        path = self.directory / "redis.lock"
        with path.open("ab") as file:
            deadline = time.monotonic() + _LOCK_TIMEOUT  # A killed server's child may still be exiting.
            while True:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise ConfigError(
                            f"A Redis server (process {path.read_text()}) already uses {self.directory}. Stop it first."
                        ) from None
                    time.sleep(_POLL_INTERVAL)
            yield file.fileno()

    def _wait_until_ready(self, process: subprocess.Popen[bytes], log_start: int) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        while _READY not in self._read_log(log_start).lower():
            if process.poll() is not None:
                raise self._start_error(f"exited with status {process.returncode}", log_start)
            if time.monotonic() > deadline:
                raise self._start_error(f"was not ready after {_START_TIMEOUT:.0f} s", log_start)
            time.sleep(_POLL_INTERVAL)

    def _read_log(self, offset: int) -> str:
        with self._log.open("rb") as log:
            log.seek(offset)
            return log.read().decode(errors="replace")

    def _start_error(self, what: str, log_start: int) -> ConfigError:
        lines = _QUOTED_SECRET.sub(r"\1 ***'", self._read_log(log_start)).strip().splitlines()
        return ConfigError("\n".join([f"Redis {what}. The end of {self._log}:", *lines[-_LOG_TAIL_LINES:]]))


def _socket_path(directory: Path) -> Path:
    beside_data = directory / "redis.sock"
    if len(bytes(beside_data)) <= _MAX_SOCKET_PATH:
        return beside_data
    # Not TMPDIR, which may be as deep, and may differ between the server's owner and its clients.
    digest = hashlib.sha256(bytes(directory)).hexdigest()[:24]
    return Path(f"/tmp/onward-{os.getuid()}/{digest}.sock")


def _make_private_directory(path: Path) -> None:
    """Make a directory in a shared place, and refuse one in which somebody else could swap the socket."""
    path.mkdir(mode=0o700, exist_ok=True)
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise ConfigError(f"{path} must be a directory that only this user can open. Remove it and try again.")
