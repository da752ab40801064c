"""What every benchmark needs: a Redis of its own, worker processes, and a way to report."""

import contextlib
import os
import platform
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from redis import Redis

from onward.private_redis import PrivateRedis, free_port

PROJECT = Path(__file__).resolve().parent.parent
_LOG_TAIL_LINES = 25


class BenchmarkError(Exception):
    """A measurement could not be made, or cannot be trusted."""


@dataclass(frozen=True)
class Process:
    """A started command and the file that holds its output."""

    popen: subprocess.Popen[bytes]
    log: Path

    def describe(self) -> str:
        """Its command, its state and the end of its output, for an error message."""
        status = self.popen.poll()
        state = "still running" if status is None else f"exited with status {status}"
        tail = self.log.read_text(errors="replace").splitlines()[-_LOG_TAIL_LINES:]
        return "\n".join([f"{self.popen.args!r}: {state}", *tail])


@dataclass(frozen=True)
class Bench:
    """A Redis on loopback TCP, and a scratch folder in which to run processes against it."""

    server: PrivateRedis
    redis: Redis
    directory: Path

    @contextlib.contextmanager
    def running(
        self, commands: Sequence[Sequence[str]], environment: Mapping[str, str] | None = None
    ) -> Iterator[list[Process]]:
        """Start the commands, and at the end kill them with all their children.

        They find the server in `ONWARD_REDIS_URL`. Neither the caller's other Onward settings nor the
        project's policy file reaches them, so that Onward runs on its defaults.
        """
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("ONWARD_")}
        ours = {"ONWARD_REDIS_URL": self.server.url, "PYTHONPATH": str(PROJECT), **(environment or {})}
        with contextlib.ExitStack() as stack:
            processes = []
            for command in commands:
                with tempfile.NamedTemporaryFile(dir=self.directory, suffix=".log", delete=False) as log:
                    popen = subprocess.Popen(
                        command,
                        cwd=self.directory,
                        env=inherited | ours,
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        start_new_session=True,
                    )
                stack.callback(_kill_group, popen)
                processes.append(Process(popen, Path(log.name)))
            yield processes

    def reset(self) -> None:
        """Empty the server, once it is certain that no earlier process is still connected to it."""
        deadline = time.monotonic() + 10
        while others := self.redis.info("clients")["connected_clients"] - 1:
            if time.monotonic() > deadline:
                raise BenchmarkError(f"{others} connections outlived the processes that were stopped.")
            time.sleep(0.01)
        self.redis.flushall()

    def describe(self) -> dict[str, str]:
        """The hardware and the software that all measurements share."""
        info = self.redis.info("server")
        valkey = info.get("valkey_version")
        return {
            "hardware": f"{_processor()}, {os.cpu_count()} cores",
            "system": f"{platform.system()} {platform.machine()}",
            "server": f"Valkey {valkey}" if valkey else f"Redis {info['redis_version']}",
        }


@contextlib.contextmanager
def open_bench(*, durable: bool = False, options: Sequence[str] = ()) -> Iterator[Bench]:
    """Start a server in a scratch folder, and remove both at the end. The arguments are the server's."""
    with (
        tempfile.TemporaryDirectory(prefix="onward-bench-") as name,
        PrivateRedis(Path(name, "redis"), port=free_port(), durable=durable, options=options) as server,
        Redis.from_url(server.url) as redis,
    ):
        yield Bench(server, redis, Path(name))


def wait_for(driver: Process, workers: Sequence[Process], timeout: float) -> None:
    """Wait until `driver` succeeds. Raise, with the logs, if it fails or is late or a worker exits."""
    deadline = time.monotonic() + timeout
    while driver.popen.poll() is None and time.monotonic() < deadline:
        if any(worker.popen.poll() is not None for worker in workers):
            break
        time.sleep(0.1)
    if driver.popen.poll() != 0:
        logs = [process.describe() for process in (driver, *workers)]
        raise BenchmarkError("\n\n".join([f"The measurement failed, or took over {timeout:.0f} s.", *logs]))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Lay out a Markdown table that also reads well in a terminal: a label, then figures."""
    widths = [max(4, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]

    def line(cells: Sequence[str]) -> str:
        figures = map(str.rjust, cells[1:], widths[1:])
        return f"| {' | '.join([cells[0].ljust(widths[0]), *figures])} |"

    return "\n".join(map(line, [header, rule, *rows]))


def _kill_group(popen: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(popen.pid, signal.SIGKILL)
    popen.wait()


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(models, platform.processor())
